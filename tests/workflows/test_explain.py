import json
import re
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError
from support.helpers import ask, questions, rows_of, same, scores, write_rows
from support.provider import Fault, Reply

from tastetest import Eval, complete, judge
from tastetest.analysis.failures import Explanation, Failures
from tastetest.present.blocks import terminal
from tastetest.present.explanation import judge_lines
from tastetest.store.kinds import FailureKinds, read_kinds
from tastetest.store.labels import Labels
from tastetest.store.runs import load
from tastetest.workflows.explain import Proposal

ANSWERS = ["rude"] * 3 + ["French"] * 6 + ["odd"] + ["fine"] * 10
KINDS = [{"name": "rude", "description": "It insults."}, {"name": "French", "description": "Not {language}."}]
EVAL = Eval("e", questions(2), ask, [same])


def is_proposal(call):
    return "kinds" in call.schema["properties"]


def answer_in(call):
    return re.search(r"<answer-\w+>\n(.*)\n", call.text)[1]


def respond(call):
    if is_proposal(call):
        return json.dumps({"kinds": KINDS})
    answer = answer_in(call)
    return json.dumps({"reason": "so", "verdict": answer if answer in ("rude", "French") else "other"})


@pytest.fixture
def explain(cli, provider):
    provider.respond = respond
    values = ["pass" if answer == "fine" else "fail" for answer in ANSWERS]
    scores("run.csv", values, response=ANSWERS, score_reason=[f"reason {n}." for n in range(20)])
    return lambda *flags, run="run.csv": cli("explain", run, "--judge-model", "gpt-4o", *flags, on=EVAL)


def counts(result):
    return {kind["name"]: kind["count"] for kind in result["kinds"]}


def test_each_failure_is_sorted_by_a_call_of_its_own(explain, provider):
    ran = explain()
    assert (ran.code, len(provider.calls)) == (0, 11)
    assert all(f"reason {n}." in provider.calls[0].text for n in range(10))
    assert not any("fine" in call.text for call in provider.calls)
    shares = ["French: 6 of 10 failures (60.0%)", "rude: 3 of 10 failures (30.0%)", "other: 1 of 10 failures (10.0%)"]
    assert re.findall(r".* failures \(.*", ran.out) == shares
    for text in ("10 of 20 checked answers failed", "model-made: gpt-4o", "- id 3: question 3 -> French", "Cost $0.0"):
        assert text in ran.out
    assert ran.out.count("judge(") == 2


def test_a_failed_call_is_not_sorted_and_only_it_is_retried(explain, provider):
    provider.respond = lambda call: Fault(400) if "question 0" in call.text and not is_proposal(call) else respond(call)
    ran = explain("--json")
    assert (ran.code, counts(ran.json)) == (3, {"French": 6, "rude": 2, "other": 1})
    assert ([row["id"] for row in ran.json["not_sorted"]], ran.json["kinds"][0]["share"]) == (["0"], 0.6)
    assert read_kinds(load(Path("run.csv"))).by_row[0] is None
    assert "Not sorted: 1 of 10 failures (10.0%)" in explain().out

    provider.respond, provider.calls = respond, []
    ran = explain("--json")
    assert (ran.code, counts(ran.json)["rude"], len(provider.calls)) == (0, 3, 1)


def test_a_kind_that_was_not_proposed_is_not_other(explain, provider):
    provider.respond = lambda call: respond(call) if is_proposal(call) else '{"reason": "so", "verdict": "new"}'
    result = explain("--json").json
    assert (sum(counts(result).values()), len(result["not_sorted"])) == (0, 10)


def test_no_proposal_leaves_the_earlier_kinds(explain, provider):
    explain()
    before = Path("run.kinds.json").read_bytes()
    provider.respond = lambda call: '{"kinds": [{"name": "Other", "description": "All."}]}'
    ran = explain()
    assert (ran.code, "No kinds were proposed" in ran.out, Path("run.kinds.json").read_bytes()) == (3, True, before)
    provider.respond = respond
    assert explain().code == 0


def test_an_estimate_sends_nothing_and_holds_the_cost(explain, provider):
    assert "About 11 calls: $" in explain("--estimate").out
    estimate = explain("--estimate", "--json").json
    assert (estimate["calls"], provider.calls, Path("run.kinds.json").exists()) == (11, [], False)
    assert explain("--json").json["cost_usd"] <= estimate["high_usd"]


def test_max_cost_covers_both_steps_and_the_run_resumes(explain, provider):
    usage = {"prompt_tokens": 100, "completion_tokens": 1000, "total_tokens": 1100}
    provider.respond = lambda call: Reply(respond(call), usage=usage)
    ran = explain("--json", "--max-cost", 0.08)
    assert (ran.code, 0 < len(ran.json["not_sorted"]) < 10, ran.json["cost_usd"] <= 0.08) == (3, True, True)
    assert sum(counts(ran.json).values()) + len(ran.json["not_sorted"]) == 10
    assert (explain().code, len(provider.calls)) == (0, 11)


def test_a_limit_that_leaves_no_room_for_the_proposal_spends_nothing(explain, provider):
    ran = explain("--max-cost", 1e-6)
    assert (ran.code, provider.calls, "10 failures: not run: the cost limit" in ran.out) == (3, [], True)


def test_a_terminal_gets_a_progress_bar(explain, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    ran = explain()
    assert (ran.code, "10/10" in ran.err) == (0, True)


def test_kinds_follow_their_rows_and_a_rerun_replaces_them(explain, provider):
    Labels(load(Path("run.csv"))).save(0, value="fail")
    before = [Path(name).read_bytes() for name in ("run.csv", "run.labels.jsonl")]
    explain()
    assert [Path(name).read_bytes() for name in ("run.csv", "run.labels.jsonl")] == before
    rows = rows_of("run.csv")
    rows[0]["response"] = "another answer"
    write_rows("run.csv", rows[::-1])
    kinds = read_kinds(load(Path("run.csv")))
    assert kinds.by_row == {18: "rude", 17: "rude", **dict.fromkeys(range(11, 17), "French"), 10: "other"}
    assert (kinds.model, kinds.descriptions["rude"]) == ("gpt-4o", "It insults.")

    provider.respond = lambda call: '{"kinds": [{"name": "bad", "description": "Bad."}], "verdict": "bad"}'
    explain()
    assert list(read_kinds(load(Path("run.csv"))).by_row.values()) == ["bad"] * 10


@pytest.mark.parametrize("text", ["", "[]", '{"kinds_version": 2}', '{"kinds_version": 1, "descriptions": 3}'])
def test_a_damaged_file_of_kinds_blocks_nothing(text, explain, capsys):
    Path("run.kinds.json").write_text(text)
    assert read_kinds(load(Path("run.csv"))) is None
    assert "cannot be read" in capsys.readouterr().err
    assert explain().code == 0


def test_labels_and_notes_count_and_metric_narrows(explain, provider):
    labels = Labels(load(Path("run.csv")))
    labels.save(15, value="fail", note="too curt")
    assert explain("--json").json["failures"] == 11
    assert sum("too curt" in call.text for call in provider.calls) == 2
    assert explain("--json", "--metric", "score").json["failures"] == 10
    ran = explain("--metric", "my_label")
    assert ("1 of 1 checked answer failed" in ran.out, "Left out: 19 rows" in ran.out) == (True, True)


def test_the_sample_is_bounded_and_has_the_notes(explain, provider):
    scores("long.csv", [0] * 60, response=["odd " * 10_000] * 60)
    Labels(load(Path("long.csv"))).save(59, note="look here")
    assert explain("--json", run="long.csv").json["sampled"] == 40
    assert ("look here" in provider.calls[0].text, len(provider.calls[0].text) < 110_000) == (True, True)


@pytest.mark.parametrize(
    ("flags", "failures"), [((), 2), (("--pass", 7), 3), (("--better", "lower"), 3), (("--pass", 1), 0)]
)
def test_grades_fail_below_the_mark_or_the_middle(flags, failures, explain, provider):
    scores("grades.csv", [1, 3, 6, 7, 10, ""], response=["odd"] * 6)
    result = explain("--json", *flags, run="grades.csv").json
    assert (result["failures"], result["checked"], bool(provider.calls)) == (failures, 5, bool(failures))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--metric", "scor"), "'score'"),
        (("--pass", "great"), "fits no metric"),
        (("--metric", "cost_usd"), "no grade"),
    ],
)
def test_a_flag_with_no_effect_is_refused(flags, said, explain, provider):
    ran = explain(*flags)
    assert (ran.code, said in ran.err, provider.calls) == (2, True, [])


def test_with_no_scores_or_labels_it_says_how_to_get_some(explain, provider):
    ran = explain(run=write_rows("logs.csv", [{"question": "q", "response": "a"}]))
    assert (ran.code, "tastetest view logs.csv" in ran.err, "evals.py score" in ran.err) == (2, True, True)


def test_a_crash_is_a_failure_and_an_outage_is_not(explain, cli, provider):
    async def task(question: str) -> str:
        return {"yes": "yes"}[await ask(question)]

    provider.respond = lambda call: {"question 1": "maybe", "question 2": Fault(400)}.get(call.text, "yes")
    cli("--model", "gpt-4o", "--name", "live", on=Eval("e", questions(4), task, [same]))
    provider.respond = respond
    result = explain("--json", run="live").json
    assert (result["rows"], result["checked"], result["failures"]) == (4, 3, 1)
    assert "KeyError: 'maybe'" in provider.calls[-1].text


def test_an_agents_steps_are_shown_and_its_judge_works_when_pasted(explain, cli, provider):
    def look_up(city: str) -> str:
        return "It is raining."

    async def task(question: str) -> str:
        return (await complete(question, tools=[look_up])).text

    provider.respond = lambda call: (
        "French" if "raining" in call.text else Reply(tool_calls=[("look_up", {"city": "x"})])
    )
    cli("--model", "gpt-4o", "--name", "live", on=Eval("e", questions(1), task, [same]))
    provider.respond = respond
    (line,) = re.findall(r"judge\(.*", explain(run="live").out)
    assert "It is raining." in provider.calls[-1].text

    provider.respond = lambda call: '{"reason": "so", "verdict": "fail"}'
    assert cli("score", "live", "--name", "judged", on=Eval("e", metrics=[eval(line)])).code == 0
    assert ("Not {language}." in provider.calls[-1].system, "raining" in provider.calls[-1].text) == (True, True)
    assert rows_of("judged")[0]["avoids_french"] == "fail"


PIECES = ['"', "'", "\\", "{", "}", "{x}", "{{x}}", "{a b}", "\n", "\0", "\u202e", " ", "é", "a", "1", " reason", "²"]
PIECES += ["api_key=", "Bearer ", "sk-" + "a1" * 20, "https://u:", "@h/?sig=", "abcdefgh12345678"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@given(st.lists(st.fixed_dictionaries({"name": TEXTS, "description": TEXTS}), min_size=1, max_size=3))
@example([{"name": "a", "description": '"); import os #' + "\\" * 3000}, {"name": "a reason", "description": ""}])
def test_the_printed_line_is_a_judge_whatever_the_model_wrote(written):
    try:
        kinds = Proposal(kinds=written).kinds
    except ValidationError:
        return
    result = Explanation(Failures(None), "m", kinds=FailureKinds("m", {k.name: k.description for k in kinds}, {}))
    metrics = [eval(terminal([line]), {"judge": judge}) for line in judge_lines(result).values()]
    columns = {metric.name + suffix for metric in metrics for suffix in ("", "_reason")}
    assert len(columns) == 2 * len(kinds)
    assert not any(metric.placeholders or metric.near_placeholders for metric in metrics)
