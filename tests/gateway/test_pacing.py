import asyncio
import itertools
import math
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.simulation import limit_of, run_simulated, simulate

from tastetest.core.call import Reply
from tastetest.gateway.pacing import (
    MAX_IN_FLIGHT,
    BlockedPeriod,
    History,
    Pacer,
    Rate,
    RefusalCount,
    StatedLimit,
    Usage,
    Window,
)

seeds = pytest.mark.parametrize("seed", range(3))
kinds = pytest.mark.parametrize(
    "kind", [{}, {"headers": False}, {"counts": "tokens"}], ids=["stated", "bare", "tokens"]
)


def send(rate, calls, now=0.0):
    """Send each call as soon as the rate allows, and return the times."""
    times = []
    for _ in range(calls):
        now = max(now, rate.next_at)
        rate.sent(now)
        times.append(now)
    return times


def one_in_ten(attempt, draw):
    return draw.random() < 0.1


def test_a_window_widens_only_while_it_is_full():
    window = Window(MAX_IN_FLIGHT)
    window.answered(1)
    assert window.size == 256
    for _ in range(1000):
        window.in_flight = window.size
        assert not window.has_room
        window.answered(1)
    assert window.size == MAX_IN_FLIGHT


def test_a_window_narrows_once_for_calls_that_fail_together():
    window = Window(MAX_IN_FLIGHT)
    for now in (0, 0.1, 0.9):
        window.overloaded(now, timed_out=False)
    assert window.size == 192
    window.overloaded(2, timed_out=True)
    assert window.size == 48
    window.answered(latency_s=300)
    assert window.size == 47


@given(st.integers(1, 600), st.lists(st.sampled_from(["quick", "slow", "busy", "timeout"])))
def test_a_window_stays_within_its_bounds_and_trouble_never_widens_it(most, events):
    window = Window(most)
    for now, event in enumerate(events):
        before = window.in_flight = window.size
        if event in ("quick", "slow"):
            window.answered(1 if event == "quick" else 300)
        else:
            window.overloaded(now, timed_out=event == "timeout")
        assert min(most, 4) <= window.size <= (most if event == "quick" else before)


def test_the_tightest_stated_limit_counts_and_cached_input_is_free():
    headers = {
        "anthropic-ratelimit-requests-limit": "6000",
        "anthropic-ratelimit-requests-remaining": "5000",
        "anthropic-ratelimit-input-tokens-limit": "60000",
        "anthropic-ratelimit-input-tokens-remaining": "900",
    }
    usage = Usage()
    assert usage.stated_limit(headers, in_flight=10) == StatedLimit(100, nearly_spent=False)
    usage.add(Reply("", input_tokens=1100, cache_read_tokens=1000))
    assert usage.stated_limit(headers, in_flight=5) == StatedLimit(10, nearly_spent=False)
    assert usage.stated_limit(headers, in_flight=10) == StatedLimit(10, nearly_spent=True)


@pytest.mark.parametrize("limit", ["", "many", "0", "-1", "nan", "inf"])
def test_a_limit_that_makes_no_sense_is_ignored(limit):
    headers = {"x-ratelimit-limit-requests": limit, "x-ratelimit-remaining-requests": "0"}
    assert Usage().stated_limit(headers, in_flight=1) is None


@pytest.mark.parametrize(("one_in", "is_limit"), [(1, True), (2, True), (5, False), (10, False)])
def test_only_frequent_refusals_show_a_limit(one_in, is_limit):
    count = RefusalCount()
    for call in range(100):
        count.sent()
        if call % one_in == 0:
            count.refused(sent_since=0)
    assert count.shows_limit == is_limit


def test_what_passed_between_two_refusals_is_the_refill():
    history = History()
    assert history.ran_out(0) == 0
    for call in range(42):
        history.sent(5 + call / 20)  # the 5 s in which nothing passed do not count
    history.refused(5 + 41 / 20)
    assert history.ran_out(5 + 41 / 20) == pytest.approx(20, rel=0.03)


def test_pauses_grow_and_a_long_closure_is_expected_to_recur():
    closure = BlockedPeriod(began_at=0)
    assert [closure.pause(now, spacing=0.02) for now in (0.01, 1, 58)] == [0.02, 0.5, 2]
    later = closure.next(began_at=60)
    assert [later.pause(now, spacing=0.02) for now in (61, 63, 119)] == [0.5, 55, 2]


def test_ten_calls_leave_at_once_and_the_rate_then_climbs():
    times = send(Rate(), 1000)
    assert times[:11] == [0] * 10 + [pytest.approx(1 / 50)]
    assert times[-1] < 2.5


def test_a_stated_limit_binds_only_once_it_is_nearly_spent():
    rate = Rate()
    rate.stated(5, nearly_spent=False)
    assert rate.per_second == 50
    rate.stated(5, nearly_spent=True)
    send(rate, 1000)
    assert rate.per_second == 5


@pytest.mark.parametrize(("wait", "holds_all"), [(None, False), (1, False), (30, True)])
def test_only_a_long_retry_after_holds_back_other_calls(wait, holds_all):
    rate = Rate()
    sent_at = send(rate, 20)[-1]
    rate.refused(sent_at + 0.01, sent_at, wait)
    assert rate.next_at >= 30 if holds_all else rate.next_at < 1


def test_a_rate_recovers_once_a_limit_is_gone():
    rate = Rate()
    sent_at = send(rate, 20)[-1]
    rate.refused(sent_at, sent_at, wait=3)
    assert rate.per_second < 20
    send(rate, 1000)
    assert rate.per_second > 1000


events = st.tuples(
    st.sampled_from(["send", "send", "refuse", "refuse", "answer", "state"]),
    st.sampled_from([0, 0.001, 0.05, 1, 70]),
    st.sampled_from([None, 0, 1, 30]),
)


@given(st.lists(events, min_size=20, max_size=200))
def test_no_order_of_events_stalls_a_rate_or_takes_back_a_wait(events):
    rate, now, in_flight = Rate(), 0.0, []
    for event, delay, wait in events:
        now, before = now + delay, rate.next_at
        if event == "send":
            in_flight += send(rate, 3, now)
            now = in_flight[-1]
        elif event == "refuse" and in_flight:
            rate.refused(now, in_flight.pop(0 if wait else -1), wait)
        elif event == "answer":
            rate.answered()
        elif event == "state":
            rate.stated(wait or 500, nearly_spent=delay > 0)
        assert 0 < rate.per_second < math.inf
        assert before <= rate.next_at < math.inf


def test_a_retry_goes_first_and_a_cancelled_call_keeps_no_place():
    async def run():
        pacer = Pacer(1)
        await pacer.admit()
        fresh, cancelled, retry = (asyncio.create_task(pacer.admit(first=first)) for first in (False, False, True))
        await asyncio.sleep(1)
        cancelled.cancel()
        pacer.release()
        await retry
        assert (fresh.done(), pacer.in_flight) == (False, 1)
        pacer.open()
        fresh.cancel()  # admitted, but not yet resumed
        await asyncio.sleep(1)
        assert pacer.in_flight == 1

    run_simulated(run())


def test_opening_lets_every_waiting_call_through():
    async def run():
        pacer = Pacer(2)
        calls = asyncio.gather(*(pacer.admit() for _ in range(50)))
        await asyncio.sleep(1)
        assert pacer.in_flight == 2
        pacer.open()
        await calls
        assert pacer.in_flight == 50

    run_simulated(run())


@seeds
@kinds
@pytest.mark.parametrize("callers", [32, 64, 100, 1000])
@pytest.mark.parametrize("sliding", [False, True])
def test_fifty_a_second_is_nearly_all_used(sliding, callers, kind, seed):
    outcome = simulate(1000, limit_of(50, sliding=sliding, **kind), callers=callers, seed=seed)
    floor = max(20, math.ceil(1000 / callers))
    assert outcome.answered == 1000
    assert outcome.seconds < floor * (1.15 if sliding else 1.05)
    assert outcome.refused < 40


@kinds
@pytest.mark.parametrize("per_minute", [60, 500])
@pytest.mark.parametrize("sliding", [False, True])
def test_a_limit_per_minute_loses_no_call(sliding, per_minute, kind):
    outcome = simulate(4 * per_minute, limit_of(per_minute, period=60, sliding=sliding, **kind))
    assert outcome.answered == 4 * per_minute
    assert outcome.seconds < 181 * (1.45 if sliding else 1.03)


def test_with_no_limit_the_rate_soon_reaches_thousands_a_second():
    assert simulate(5000, reply_s=0.002, trip_s=0.001).seconds < 1


@seeds
@pytest.mark.parametrize("trip_s", [0.005, 0.04])
def test_scattered_refusals_cost_only_their_own_retries(trip_s, seed):
    assert simulate(1000, refuses=one_in_ten, trip_s=trip_s, seed=seed).seconds < 7  # 4 s with none


@seeds
def test_scattered_refusals_under_a_limit_do_not_wear_the_rate_away(seed):
    assert simulate(1000, limit_of(50, headers=False), refuses=one_in_ten, seed=seed).seconds < 40


@seeds
def test_two_refusals_for_every_call_are_not_taken_for_a_limit(seed):
    assert simulate(10, reply_s=0.01, refuses=lambda attempt, draw: attempt <= 2, seed=seed).seconds < 1.2


@pytest.mark.parametrize("headers", [True, False])
@pytest.mark.parametrize(("size", "period", "reply_s"), [(50, 1, 1), (20, 1, 0.2), (300, 10, 2), (300, 60, 2)])
def test_the_last_round_of_a_sliding_window_is_seldom_spread_over_its_period(size, period, reply_s, headers):
    limits = [limit_of(size, period, sliding=True, headers=headers) for _ in range(3)]
    outcomes = [simulate(4 * size, limit, reply_s=reply_s, seed=seed) for seed, limit in enumerate(limits)]
    assert {outcome.answered for outcome in outcomes} == {4 * size}
    assert median(outcome.seconds for outcome in outcomes) < 3.75 * period + reply_s  # even spacing takes 4 periods


def changing(limit, after_calls, by):
    """A `refuses` that refuses nothing, and multiplies a window's size after so many calls."""
    calls = itertools.count()

    def change(attempt, draw):
        if next(calls) == after_calls:
            limit.left += limit.size * (by - 1)
        return False

    return change


@seeds
@pytest.mark.parametrize(("by", "most_seconds"), [(4, 35), (0.5, 95)])
def test_rounds_are_given_up_when_the_window_changes(by, most_seconds, seed):
    limit = limit_of(50, sliding=True, headers=False)
    outcome = simulate(2000, limit, refuses=changing(limit, after_calls=250, by=by), seed=seed)
    assert outcome.answered == 2000
    assert outcome.seconds < most_seconds  # rounds of 50 would take 40 s
    assert outcome.refused < 500


def test_a_spell_of_refusals_is_not_taken_for_a_long_window():
    times = []

    def for_twenty_seconds(attempt, draw):
        times.append(asyncio.get_running_loop().time())
        return 0.5 < times[-1] - times[0] < 20

    assert simulate(3000, refuses=for_twenty_seconds).seconds < 35
