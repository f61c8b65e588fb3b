"""How many trials run at once."""

import asyncio
from functools import partial

import pytest

from tastetest.running.concurrency import Load


@pytest.mark.parametrize(("uses_httpx_pool", "fewest"), [(True, [64, 32, 32]), (False, [128, 128, 128])])
def test_fewer_trials_run_at_once_only_while_the_users_loop_has_no_time_to_spare(uses_httpx_pool, fewest):
    times = [0.0, 0.0, 0.0]
    load = Load([partial(times.__getitem__, place) for place in range(3)])

    def after_a_second(of_thread, of_process):
        times[:] = times[0] + 1, times[1] + of_thread, times[2] + of_process
        return load.most_trials(uses_httpx_pool=uses_httpx_pool)

    assert after_a_second(0.1, 8) == 512  # other threads, as of a local model
    assert [after_a_second(0.9, 1) for _ in range(5)] == [256, 128, *fewest]
    if uses_httpx_pool:
        assert after_a_second(0.8, 0.9) == after_a_second(0.8, 0.9) == after_a_second(0.9, 1) == 64
    assert after_a_second(0.3, 0.4) == after_a_second(0.9, 1) == 512


@pytest.mark.parametrize(
    ("limit", "cpu_share", "step_s", "left"),
    [(32, 1, 0.01, 8), (32, 0.1, 0.01, 24), (64, 1, 0.01, 32), (32, 1, 0.2, 16)],
    ids=["busy", "idle", "not-lowest", "slow"],
)
def test_trials_start_in_groups_only_while_that_wastes_no_cpu(limit, cpu_share, step_s, left):
    state = {"now": 0.0, "cpu": 0.0, "running": 32}

    def process_cpu():
        return state["cpu"]

    def end_some():
        state.update(now=state["now"] + step_s, cpu=state["cpu"] + cpu_share * step_s, running=state["running"] - 8)

    def running():
        asyncio.get_running_loop().call_soon(end_some)
        return state["running"]

    async def wait():
        await load.wait_for_group(running)
        return state["running"]

    load = Load([lambda: state["now"], process_cpu, process_cpu])
    while load.most_trials(uses_httpx_pool=True) > limit:
        state.update(now=state["now"] + 1, cpu=state["cpu"] + 1)
    assert asyncio.run(wait()) == left
