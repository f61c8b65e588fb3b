"""`evals.py improve --rubric`, through the real SDK."""

import json
import re
from pathlib import Path

import pytest
from support.helpers import rows_of, write_rows
from support.improving import WRITER, writer_calls
from support.provider import Fault

from tastetest import Eval, complete, judge
from tastetest.analysis.align import BlindQueue, agreement_so_far
from tastetest.analysis.compare import compare
from tastetest.core.errors import UsageError
from tastetest.core.table import Table
from tastetest.store.labels import Labels
from tastetest.store.runs import load
from tastetest.store.tuning import Tuning, add_tuning, case_hashes, rows_among, tuned_on

JUDGE, APP = "gpt-4o-mini", "gpt-4.1-mini"
OLD = "Is it helpful, given {policy}? Read {transcript} and {tone}."
NEW = "Mind {tone} and {transcript}. Is it helpful, given {policy}? Fail rudeness."
TUNE = ("improve", "--rubric", "good", "--judge-model", JUDGE, "--writer-model", WRITER, "--labels", "first")


async def reply(message: str, model: str) -> dict:
    return {"response": (await complete(message, model=model)).text, "tone": "plain"}


def spec(rubric=OLD, count=70, name="good", **how):
    rows = [{"id": n, "message": f"Where is parcel {n}?", "policy": "Be kind."} for n in range(count)]
    metric = judge(name, rubric, **(how or {"labels": ["pass", "fail"]}))
    return Eval("desk", rows, reply, [metric], home=Path.cwd())


def serve(
    provider, drafts=(NEW,), passes=lambda call: "Fail rudeness" not in call.system or "Go away" not in call.text
):
    """One answer in three is rude, which the judge minds only once it is told to."""

    def respond(call):
        if call.body["model"] == WRITER:
            return f"<new_prompt>{drafts[(len(writer_calls(provider)) - 1) % len(drafts)]}</new_prompt>"
        if call.body["model"] == JUDGE and "score" in call.schema["properties"]:
            return json.dumps({"reason": "So.", "score": 7 if passes(call) else 6})
        if call.body["model"] == JUDGE:
            return json.dumps({"reason": "So.", "verdict": "pass" if passes(call) else "fail"})
        number = int(re.search(r"\d+", call.text)[0])
        return f"{'Go away' if number % 3 == 0 else 'On its way'}, says {call.body['model']}."

    provider.respond = respond


def labelled(cli, on, name="first", model=APP):
    assert cli("--model", model, "--judge-model", JUDGE, "--name", name, on=on).code == 0
    run = load(Path(f"experiments/{name}.csv"))
    changes = {}
    for row, trial in enumerate(run.trials):
        is_rude = "Go away" in trial.output.text
        changes[row] = {"label": "fail" if is_rude else "pass", "note": f"curt on {row}!" * is_rude, "drawn": True}
    Labels(run).adopt(changes)


def judge_requests(provider):
    return {call.raw for call in provider.calls if call.body["model"] == JUDGE}


def test_a_missing_rule_is_found_and_the_judge_is_asked_as_in_a_real_run(cli, provider):
    serve(provider)
    labelled(cli, spec())
    real = judge_requests(provider)
    provider.calls.clear()
    ran = cli(*TUNE, "--name", "tuned", on=spec())
    assert ran.code == 0
    assert "tuned is better on the sealed labels: agreement 50.0% to 100.0%" in ran.out
    assert re.search(r"good +100.0% of \d+ \(.*\) +0.0% of \d+", ran.out)
    assert "curt on" in writer_calls(provider)[0].text
    tuning = judge_requests(provider)

    provider.calls.clear()
    assert cli("--model", APP, "--judge-model", JUDGE, on=spec(Path("prompts/tuned.md"))).code == 0
    assert tuning == real | judge_requests(provider)


def test_answers_to_one_case_stay_on_one_side_and_the_writer_sees_no_sealed_one(cli, provider):
    serve(provider)
    labelled(cli, spec())
    labelled(cli, spec(), "second", "gpt-4.1")
    provider.calls.clear()
    result = cli(*TUNE, "second", "first", "--json", on=spec()).json
    sealed = [row["question"] for row in rows_of(result["files"][0])]
    assert (result["verdict"], result["n"]) == ("better", 2 * len(set(sealed)))
    assert result["rates"]["original"]["true_negative_rate"]["value"] == 0
    assert result["rates"]["tuned"]["true_negative_rate"]["value"] == 1
    assert not any(question in call.text for call in provider.calls[: -2 * len(sealed)] for question in sealed)


@pytest.mark.parametrize("is_inverted", [False, True])
def test_a_rubric_that_passes_everything_never_wins(cli, provider, is_inverted):
    def passes(call):
        is_rude = "Go away" in call.text
        if "Pass all" in call.system:
            return True
        if is_inverted:
            return is_rude
        return not is_rude and int(re.search(r"parcel (\d+)", call.text)[1]) % 4 == 0  # right on half of all

    serve(provider, [f"{OLD} Pass all."], passes)
    labelled(cli, spec())
    result = cli(*TUNE, "--json", on=spec()).json
    assert result["verdict"] == "unclear"
    assert bool(result["files"]) == is_inverted


def test_tuned_labels_never_measure_the_judge(cli, provider):
    serve(provider)
    labelled(cli, spec())
    labelled(cli, spec(), "second", "gpt-4.1")
    sealed = cli(*TUNE, "--name", "tuned", "--json", on=spec()).json["n"]
    assert cli("align", "first", "--judge", "good", "--json", on=spec()).json["n"] == 70  # the original saw none

    edited = spec(NEW.replace("Mind", "Please mind") + " Be brief.", name="renamed")
    for name, on in {"saved": spec(Path("prompts/tuned.md")), "edited": edited}.items():
        cli("score", "first", "--judge-model", JUDGE, "--name", name, on=on)
        aligned = cli("align", name, "--judge", on.metrics[0].name, "--json", on=on).json
        assert (aligned["n"], aligned["tuned_on"], aligned["hand_picked"]) == (sealed, 70 - sealed, 0)
    assert "the judge was tuned on" in cli("align", "edited", "--judge", "renamed", on=edited).out

    cli("score", "second", "--judge-model", JUDGE, "--name", "other", on=edited)
    command = ("compare", "edited", "other", "--truth", "my_label")
    truth = cli(*command, "--json", on=edited).json["comparisons"][0]["truth"]
    assert truth["labelled"] == {"base": sealed, "candidate": sealed}
    assert f"{2 * (70 - sealed)} labels on cases that the judge was tuned on" in cli(*command, on=edited).out

    run = load(Path("experiments/edited.csv"))
    analysis, labels = compare([run]), [Labels(run).current()]
    queue = BlindQueue(analysis.runs)
    assert queue.size == queue.labelled(labels) == len(queue.upcoming([{}], 99)) == sealed
    assert agreement_so_far(analysis.scoreboards, labels).n == sealed


def test_drafts_keep_the_placeholders_and_grades_need_a_pass_mark(cli, provider):
    serve(provider, [NEW.replace("{transcript}", "it"), f"{NEW} See {{secret.key}}.", NEW])
    graded = spec(scale=(1, 10))
    labelled(cli, graded)
    assert "as in --pass 7" in cli(*TUNE, on=graded).err
    assert "does not divide" in cli(*TUNE, "--pass", 11, on=graded).err
    result = cli(*TUNE, "--pass", 7, "--json", on=graded).json
    assert result["verdict"] == "better"
    assert list(result["refused"]) == ["it lacks the placeholder {transcript}", "it adds the placeholder {secret.key}"]
    assert "7 or more is a pass" in writer_calls(provider)[0].system


def test_what_cannot_work_is_refused_before_any_call(cli, provider):
    serve(provider)
    labelled(cli, spec(count=45))
    provider.calls.clear()
    for arguments, fix in [
        (TUNE, "15 one labelled fail. Tuning a rubric needs at least 20 of each. Label more in"),
        (TUNE[:-2], "--labels RUN"),
        (("improve", "--labels", "first"), "--rubric METRIC"),
        ((*TUNE, "--model", APP), "--judge-model chooses"),
        ((*TUNE, "--rubric", "god"), "good"),
    ]:
        ran = cli(*arguments, on=spec())
        assert ran.code == 2
        assert fix in " ".join(ran.err.split())
    assert not provider.calls


def test_it_estimates_keeps_to_its_limits_and_resumes(cli, provider, no_backoff):
    serve(provider)
    labelled(cli, spec())
    provider.calls.clear()
    expected = cli(*TUNE, "--estimate", "--max-calls", 250, "--json", on=spec()).json
    assert expected["labels"] == {"pass": 46, "fail": 24}
    assert expected["tested"] == expected["sealed"]
    assert "too little" in cli(*TUNE, "--max-cost", 0.0001, on=spec()).err
    assert not provider.calls

    respond = provider.respond
    provider.respond = lambda call: Fault(402) if "Fail rudeness" in call.system else respond(call)
    assert cli(*TUNE, "--max-cost", 1, on=spec()).err.count("has no credit") == 1
    paid = {call.raw for call in provider.calls if "Fail rudeness" not in call.system}
    provider.calls.clear()
    provider.respond = respond
    result = cli(*TUNE, "--max-cost", 1, "--json", on=spec()).json
    assert (result["verdict"], result["sealed_test"]) == ("better", 1)
    assert 0 < result["cost_usd"] < 1
    assert paid.isdisjoint(call.raw for call in provider.calls)


@pytest.mark.parametrize(("column", "answer"), [("messages", []), ("transcript", [("assistant", "It is gone.")])])
def test_conversations_that_end_alike_are_different_cases(cli, provider, column, answer):
    rows = []
    for n in range(60):
        turns = [("user", f"Cancel order {n}."), ("assistant", "Are you sure?"), ("user", "Yes"), *answer]
        messages = json.dumps([{"role": role, "content": text} for role, text in turns])
        label = "pass" if n % 2 else "fail"
        rows.append({"question": "Yes", column: messages, "response": f"Order {n} is gone.", "my_label": label})
    write_rows(Path("first.csv"), rows)
    logs = Eval("logs", metrics=[judge("good", "Is it right?", labels=["pass", "fail"])], home=Path.cwd())
    assert 25 < cli(*TUNE, "--estimate", "--json", on=logs).json["sealed"] < 50


def test_a_rubric_in_a_file_is_the_same_grader_as_its_text():
    Path("rubric.md").write_bytes(b"\xef\xbb\xbfIs it kind?\r\nBe strict.\r\n")
    assert judge("kind", Path("rubric.md")).hash == judge("kind", "Is it kind?\nBe strict.").hash
    with pytest.raises(UsageError, match="cannot be read"):
        judge("kind", Path("missing.md"))


def questions(numbers, column="question"):
    return Table.from_rows([{column: f"Where is parcel {n}?"} for n in numbers], "cases")


def tune_on(numbers):
    cases = case_hashes(questions(numbers), ["question"])
    add_tuning(Path.cwd(), Tuning("good", "Is it right?", NEW, [{"columns": ["question"], "cases": cases}]))


def labelled_sheet(name, numbers, label=lambda n: "pass" if n % 2 else "fail", **more):
    rows = []
    for n in numbers:
        rows.append({"question": f"Where is parcel {n}?", "response": f"At {n}.", "my_label": label(n), **more})
    return write_rows(Path(name), rows)


@pytest.mark.parametrize("name", ["good", "renamed"])
def test_a_csv_without_its_record_still_leaves_out_the_tuned_cases(cli, provider, name):
    serve(provider)
    tune_on(range(10))
    on = spec(NEW, count=30, name=name)
    labelled(cli, on)
    labelled_sheet("plain.csv", range(30), exact="pass")
    Path("experiments/first.json").unlink()
    ran = cli("align", "first", "--judge", name, "--json", on=on)
    assert (ran.json["n"], ran.json["tuned_on"]) == (20, 10)
    assert "has no record" in ran.err
    assert cli("align", "plain.csv", "--judge", "exact", "--json", on=on).json["n"] == 30


def test_a_tuning_follows_the_judges_name_and_the_questions_text():
    tune_on([1])
    found = tuned_on(Path.cwd(), "good", "Something else altogether.")
    assert rows_among(questions(range(3), "asked"), found) == {1}
    assert not tuned_on(Path.cwd(), "other", "Something else altogether.")


def test_earlier_tunings_stay_open_and_an_answer_labelled_both_ways_is_left_out(cli):
    logs = Eval("logs", metrics=[judge("good", "Is it right? Be fair.", labels=["pass", "fail"])], home=Path.cwd())
    labelled_sheet("first.csv", range(80))
    labelled_sheet("second.csv", range(4), lambda n: "pass")
    assert cli(*TUNE, "second.csv", "--estimate", "--json", on=logs).json["labels"] == {"pass": 40, "fail": 38}
    tune_on(range(80))
    assert "fall among the sealed ones" in " ".join(cli(*TUNE, "--estimate", on=logs).err.split())
