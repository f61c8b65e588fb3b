"""`evals.py improve`, through the real SDK."""

import json
import random
import signal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.forking import ENGINE, OTHER_ENGINE
from support.helpers import posix_only, record_of, rows_of, same, wait_until, write_rows
from support.improving import FLAGS, STRONG, WEAK, WRITER, answer, cases, named, serve, spec, writer_calls
from support.provider import KEY, Fault, Reply

from tastetest import classification
from tastetest.core.table import Table
from tastetest.stats.sequential import look_penalty
from tastetest.store.labels import Labels
from tastetest.store.runs import load
from tastetest.workflows.improve.holdout import rows_of as sealed_rows
from tastetest.workflows.improve.holdout import split
from tastetest.workflows.improve.writer import DraftRules


def test_a_real_gain_is_found_proved_and_can_be_run(cli, provider):
    serve(provider)
    ran = cli(*FLAGS, "--name", "tuned", on=spec())
    assert ran.code == 0
    assert ran.out.index("at most 1,500 calls, for about $") < ran.out.index("can show a gain of about")
    assert f"- {WEAK}\n  + {STRONG}" in ran.out
    assert "tuned is better on the sealed cases" in ran.out
    assert "Round 1: " in ran.err
    assert Path("prompts/tuned.md").read_text() == STRONG

    assert cli("compare", "--gate", on=spec()).code == 0
    provider.calls.clear()
    assert cli("--model", "gpt-4o-mini", "--prompt", "tuned", "--limit", 1, on=spec()).code == 0
    assert provider.calls[0].system == "Think twice, then answer for a child."
    assert "already a prompt 'tuned'" in cli(*FLAGS, "--name", "tuned", on=spec()).err


def test_the_sealed_cases_are_met_once_by_each_prompt_and_by_nothing_else(cli, provider):
    serve(provider)
    result = cli(*FLAGS, "--json", on=spec()).json
    sealed = [row["question"] for row in rows_of(result["files"][0])]
    assert (result["verdict"], result["n"], result["calls"]) == ("better", len(sealed), len(provider.calls))
    assert 75 < len(sealed) < 105
    assert result["interval"][0] < result["difference"] < result["interval"][1]
    assert result["prompt_file"].endswith("prompts/weak-improved.md")

    search, test = provider.calls[: -2 * len(sealed)], provider.calls[-2 * len(sealed) :]
    assert sorted(call.text for call in test) == sorted(sealed * 2)
    assert not any(question.encode() in call.raw for call in search for question in sealed)
    trials = [(call.system, call.text) for call in search if call.body["model"] != WRITER]
    assert len(trials) == len(set(trials))
    assert cli("compare", *result["files"], "--json").json["comparisons"][0]["interval"] == result["interval"]


def test_a_prompt_that_only_got_lucky_is_not_called_better(cli, provider):
    drafts = (f"<new_prompt>Answer in style {n} for a {{audience}}.</new_prompt>" for n in range(999))
    provider.respond = lambda call: (
        next(drafts) if call.body["model"] == WRITER else random.Random(call.text + call.system).choice(["yes", "no"])
    )
    ran = cli(*FLAGS, "--max-calls", 700, on=spec())
    assert "the best so far" in ran.err
    assert "is not shown to be better on the sealed cases" in ran.out
    assert "Keep the original, 'weak'." in ran.out


def test_with_no_better_draft_the_seal_is_not_broken(cli, provider):
    serve(provider, gain=0)
    result = cli(*FLAGS, "--json", on=spec()).json
    assert (result["verdict"], result["n"], result["prompt_file"]) == ("unclear", 0, None)
    assert not Path("prompts").exists()


def test_a_gain_that_costs_another_metric_is_not_better(cli, provider):
    def brief(prompt: str) -> bool:
        return len(prompt) < 30

    serve(provider, gain=0.5)
    ran = cli(*FLAGS, on=spec(metrics=(same, brief, *(named(n) for n in range(3)))))
    assert "but is worse on brief. Keep the original" in ran.out


def test_each_later_test_on_the_same_cases_needs_more_evidence(cli, provider):
    serve(provider, gain=0.12)
    found = [cli(*FLAGS, "--seed", seed, "--json", on=spec(150 + seed)).json for seed in range(3)]
    assert [each["sealed_test"] for each in found] == [each["outlook"]["look"] for each in found] == [1, 2, 3]
    for result, penalty in zip(found, (1, 2, 6), strict=True):
        (again,) = cli("compare", *result["files"], "--json").json["comparisons"]
        assert again["p_adjusted"] == pytest.approx(again["p_value"] * penalty)
    assert cli("score", found[2]["files"][1], "--name", "rescored", on=spec()).code == 0
    assert record_of("rescored")["sealed_test"] == 3
    assert sum(0.025 / look_penalty(look) for look in range(1, 10_000)) < 0.05


@pytest.mark.parametrize("limit", [150, 400])
def test_the_limit_on_calls_holds_for_everything_and_leaves_room_for_the_test(cli, provider, limit):
    async def twice(question: str, model: str, prompt: str) -> str:
        await answer("Get ready.", model, prompt)
        return await answer(question, model, prompt)

    serve(provider, [f"{STRONG} Style {n}." for n in range(99)], gain=0.5)
    ran = cli(*FLAGS, "--max-calls", limit, "--json", on=spec(task=twice))
    assert ran.code == 0
    assert ran.json["calls"] == len(provider.calls) <= limit
    assert ran.json["n"] >= limit / 10
    assert "Get ready." not in writer_calls(provider)[0].text.partition('"transcript"')[0]
    assert '"transcript": "user: Is parcel' in writer_calls(provider)[0].text


def test_the_limit_on_cost_holds_though_the_drafts_are_dearer(cli, provider):
    serve(provider, [f"{STRONG} Style {n}. {'Be careful. ' * 30}" for n in range(99)], gain=0.5)
    plain = provider.respond
    provider.respond = lambda call: Reply(
        plain(call),
        usage={"prompt_tokens": 20 * len(call.system) if "mini" in call.body["model"] else 500, "completion_tokens": 5},
    )
    ran = cli(*FLAGS, "--max-cost", 0.25, "--json", on=spec())
    assert (ran.code, ran.json["verdict"]) == (0, "better")
    assert 0.1 < ran.json["cost_usd"] <= 0.25
    assert ran.json["comparisons"][0]["unscored"] == {"base": 0, "candidate": 0}


def test_drafts_that_break_the_rules_never_run(cli, provider):
    bad = ["Think twice.", f"{STRONG} Reply {{expected}}.", Reply(f"<new_prompt>{STRONG} Cut", finish="length")]
    bad += [f"{STRONG} IS PARCEL {n}, here yet: yes." for n in range(4)]
    serve(provider, [*bad, STRONG])
    result = cli(*FLAGS, "--json", on=spec()).json
    assert {call.system for call in provider.calls if call.body["model"] != WRITER} == {
        prompt.format(audience="child") for prompt in (WEAK, STRONG)
    }
    assert result["refused"]["it copies the text or the answer of a case"] >= 4
    assert "it lacks the placeholder {audience}" in writer_calls(provider)[1].text


@pytest.mark.parametrize(
    ("draft", "is_copy"),
    [
        ("If asked about Australia, say Canberra.", True),
        ("The total may be 1,250.", True),
        ("Some will tell you that the old bridge over the river was built by Romans.", True),
        ("Step 7: follow the policy, which is that all refunds take thirty days to arrive.", False),
        ("An example: what is the capital of Peru? Lima.", False),
        ("Say Oslo.", False),
    ],
)
def test_what_counts_as_copying(draft, is_copy):
    pairs = [
        ("What is the capital of Australia?", "Canberra"),
        ("What is the capital of Peru?", "Lima"),
        ("Add it up", "1250"),
        ("How many days are in a week?", "7"),
        ("Is it true that the old bridge over the river was built in one night?", "no"),
        ("What is the capital of Norway?", "Oslo"),
    ]
    policy = "All refunds take thirty days to arrive"
    table = Table.from_rows([{"question": asked, "expected": said, "policy": policy} for asked, said in pairs], "cases")
    rules = DraftRules(
        "An example: what is the capital of Peru? Lima.", table, list(table.columns), dict(enumerate("abcdef"))
    )
    assert bool(rules.problem(draft, shown=range(5))) == is_copy


def test_a_draft_may_name_a_class_however_rare(cli, provider):
    rows = [
        {"question": f"Is parcel {n} here yet?", "audience": "child", "state": f"state_{n // 2}"} for n in range(60)
    ]
    classes = " ".join(row["state"] for row in rows)
    draft = f"<new_prompt>{STRONG} {classes}</new_prompt>"
    provider.respond = lambda call: draft if call.body["model"] == WRITER else "state_0"
    assert cli(*FLAGS, "--json", on=spec(rows=rows, metrics=[classification("state")])).json["drafts"] == 1


def test_the_writer_reads_reasons_and_the_notes_on_open_cases_but_no_key(cli, provider):
    def right(prediction: str, expected: str) -> tuple[bool, str]:
        return prediction == expected, f"It said {prediction}."

    serve(provider)
    rows = [row | {"audience": f"child with the key {KEY}"} for row in cases(60)]
    cli("--model", "gpt-4o-mini", "--name", "first", on=spec(rows=rows, metrics=[right]))
    labels = Labels(load(Path("experiments/first.csv")))
    for row in range(60):
        labels.save(row, note=f"remark {row}!")
    result = cli(*FLAGS, "--json", on=spec(rows=rows, metrics=[right])).json
    read = " ".join(call.text for call in writer_calls(provider))
    noted = {str(row) for row in range(60) if f"remark {row}!" in read}
    assert noted
    assert noted.isdisjoint(row["id"] for row in rows_of(result["files"][0]))
    assert "It said no." in read
    assert KEY not in read


@given(st.lists(st.integers(0, 500), min_size=1, max_size=60), st.randoms(use_true_random=False), st.booleans())
def test_a_case_stays_on_its_side_when_rows_are_added_moved_or_renumbered(numbers, draw, has_clusters):
    def sides(chosen, spelling):
        rows = [{"id": place, "text": spelling.format(n), "document": n // 7} for place, n in enumerate(chosen)]
        parts = split(Table.from_rows(rows, "cases"), ["text"], "document" if has_clusters else None)
        assert sorted(chosen[row] for row in sealed_rows(parts.sealed) + parts.open) == sorted(set(chosen))
        return {chosen[row] for row in sealed_rows(parts.sealed)}, {chosen[row] for row in parts.open}

    sealed, opened = sides(numbers, "Case {}")
    more = [*numbers, *range(0, 500, 11)]
    draw.shuffle(more)
    later_sealed, later_opened = sides(more, " case  {}?")
    assert sealed <= later_sealed
    assert opened <= later_opened
    assert not has_clusters or {n // 7 for n in later_sealed}.isdisjoint(n // 7 for n in later_opened)


@pytest.mark.parametrize(
    ("count", "flags", "message"),
    [
        (20, (), "improve needs at least 30, and about 330 to show a gain of 10 points"),
        (150, ("--max-calls", 40), "--max-calls 40 is too few. It needs at least 7"),
        (150, ("--max-calls", 0), "above zero"),
        (150, ("--max-cost", 0.00001), "is too little"),
        (150, ("--model", "gpt-6-luna"), "one variant"),
        (150, ("--name", "weak"), "already a prompt"),
        (150, ("--writer-model", "gemini-3-flash"), "GEMINI_API_KEY"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(cli, provider, count, flags, message):
    ran = cli(*FLAGS, *flags, on=spec(count))
    assert (ran.code, list(provider.calls)) == (2, [])
    assert message in ran.err


def test_an_estimate_sends_nothing(cli, provider):
    found = cli(*FLAGS, "--estimate", "--json", "--max-calls", 400, on=spec(1000)).json
    assert (found["tested"], found["look"], list(provider.calls)) == (90, 1, [])
    assert found["sealed"] > 550
    assert found["smallest_gain"] == pytest.approx(0.148, abs=0.001)


def test_a_writer_that_keeps_failing_stops_the_search(cli, provider):
    serve(provider, [Fault(400, "too long")])
    ran = cli(*FLAGS, on=spec())
    assert ran.code == 2
    assert "too long" in ran.err


@posix_only
@pytest.mark.parametrize(("stop", "after_calls"), [(signal.SIGINT, 90), (signal.SIGKILL, 330)])
def test_it_resumes_without_paying_twice_and_the_test_counts_once(spawn, provider, stop, after_calls):
    serve(provider, [f"{STRONG} Style {n}." for n in range(3)])
    plain = provider.respond
    provider.respond = lambda call: Reply(plain(call), delay=60 * (len(provider.calls) == after_calls))
    Path("mine.py").write_text(
        "from tastetest import Eval, main\nfrom support.improving import WEAK, answer, same\n"
        "main(Eval('parcels', 'cases.csv', answer, [same], prompts={'weak': WEAK}))\n"
    )
    Path("mine.py").write_text(
        f"import sys\nsys.path.append({str(Path(__file__).parents[1])!r})\n{Path('mine.py').read_text()}"
    )
    write_rows("cases.csv", cases(150))
    command = (*FLAGS, "--concurrency", 1, "--json")
    first = spawn(*command, script="mine.py", imports=ENGINE)
    wait_until(lambda: len(provider.calls) >= after_calls)
    first.send_signal(stop)
    assert first.wait(60) in (130, -signal.SIGKILL)

    result = json.loads(spawn(*command, script="mine.py", imports=OTHER_ENGINE).communicate(timeout=120)[0])
    assert (result["verdict"], result["sealed_test"]) == ("better", 1)
    assert result["calls"] <= len(provider.calls) <= result["calls"] + 2
    assert len(Path("evals/prompts/sealed_tests.jsonl").read_text().splitlines()) == 1
