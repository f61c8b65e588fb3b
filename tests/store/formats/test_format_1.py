"""What tastetest 0.1.0 left on disk still works. format_1/make.py says how the stored runs were made."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import anthropic
import openai
import pytest
from format_1 import quiz
from format_1.make import CLAUDE, COMMANDS, HERE, flags, reply, step_of
from support.helpers import column, rows_of
from support.old_runs import command_hash, experiments

from tastetest import Eval, judge
from tastetest.core.run import Variant
from tastetest.core.table import Table
from tastetest.store.migrations import LegacyKeys

RESUME_WITHOUT_CALLS = ("--resume",)  # the flags with which a task that makes no model call reuses its answers


@pytest.fixture
def again(cli):
    """Give a stored run's command again, with more flags or other values."""

    def run(stored, *more, **changed):
        command = COMMANDS[stored] | changed
        return cli(*flags(command), *more, on=getattr(quiz, command["eval"]))

    return run


def restore(stored):
    """Put a stored run in the working folder, as if it had been left there just now."""
    source, command = HERE / "runs" / stored, command_hash(COMMANDS[stored])
    for path in source.glob("*/*"):
        copy = Path(str(path.relative_to(source)).replace("COMMAND", command))
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(path.read_bytes().replace(b"COMMAND", command.encode()))


def test_experiments_still_compare_and_score(cli):
    shutil.copytree(HERE / "experiments", "experiments")
    assert cli("compare", "before", "after", "--json").json["comparisons"][0]["n"] == 2
    assert cli("score", "before").code == 0


@pytest.mark.parametrize(("right", "code", "verdict"), [(True, 0, "unclear"), (False, 1, "worse")])
def test_a_baseline_gates_a_run_made_today(right, code, verdict, again, cli, provider):
    restore("baseline")
    provider.respond = lambda call: reply(call, "new", right=right)
    assert again("baseline", name="today").code == 0
    gated = cli("compare", "baseline", "today", "--gate", "--json")
    assert gated.code == code, gated.err
    results = {each["metric"]: (each["n"], each["verdict"]) for each in gated.json["comparisons"]}
    assert results == dict.fromkeys(["is_a_number", "accuracy", "clarity"], (8, verdict))


def is_a_number(prediction: str) -> bool:
    return True


def accuracy(prediction: str) -> str:
    return "correct"


@pytest.mark.parametrize(
    ("name", "changed"), [("is_a_number", is_a_number), ("accuracy", accuracy), ("clarity", judge("clarity", "Short?"))]
)
def test_a_baseline_still_notices_a_changed_grader(name, changed, cli, provider):
    restore("baseline")
    edited = Eval("quiz", HERE / "questions.csv", quiz.solve, [changed], prompts=quiz.PROMPTS)
    judged = ("--judge-model", CLAUDE) if name == "clarity" else ()
    assert cli("--model", "gpt-4o", *judged, "--name", "today", on=edited).code == 0
    gated = cli("compare", "baseline", "today", "--gate")
    assert (gated.code, name in gated.err, "changed" in gated.err) == (2, True, True)


def test_a_finished_run_serves_the_cache(again, provider):
    restore("baseline")
    assert (again("baseline", "--cache", name="today").code, provider.calls) == (0, [])
    for header in ("response", "clarity_reason", "latency_s", "cost_usd", "judge_cost_usd"):
        assert column("today", header) == column("baseline", header)


@pytest.mark.parametrize("stored", ["unfinished", "unfinished_named"])
def test_an_unfinished_run_pays_only_for_what_is_missing(stored, again, provider):
    restore(stored)
    (path,) = experiments()
    before = rows_of(path)
    assert [bool(row["error"]) for row in before] == [False] * 4 + [True] * 6

    assert again(stored).code == 0
    # Case 3 lacked its grade, case 4 its solution too, and case 5 everything. Each has two repeats.
    assert Counter(map(step_of, provider.calls)) == {
        (3, "judge"): 2,
        (4, "solution"): 2,
        (4, "judge"): 2,
        (5, "draft"): 4,
        (5, "solution"): 2,
        (5, "judge"): 2,
    }
    assert experiments() == [path]
    after = rows_of(path)
    assert [row["error"] for row in after] == [""] * 10
    assert [row["response"] for row in after[:6]] == [row["response"] for row in before[:6]]
    assert [{header: row[header] for header in before[0]} for row in after[:4]] == before[:4]
    assert not list(Path("logs").glob("*.unfinished.jsonl"))


def submit(stored, provider):
    """Leave with the provider the batch that 0.1.0 submitted, and return its id."""
    requests = json.loads((HERE / "runs" / stored / "submitted.json").read_text())
    if stored == "batch_anthropic":
        with anthropic.Anthropic(base_url=provider.url) as client:
            return client.messages.batches.create(requests=requests).id
    with openai.OpenAI(base_url=f"{provider.url}/v1") as client:
        lines = "\n".join(map(json.dumps, requests)).encode()
        file = client.files.create(file=("batch.jsonl", lines), purpose="batch")
        return client.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h").id


@pytest.mark.parametrize("more", [("--batch",), ()], ids=["with the flag", "without"])
@pytest.mark.parametrize("stored", ["batch_openai", "batch_anthropic"])
def test_an_open_batch_is_collected_and_not_submitted_again(stored, more, again, provider):
    restore(stored)
    batch = submit(stored, provider)
    (journal,) = Path("logs").glob("*.jsonl")
    journal.write_text(re.sub(r"batch-\d+", batch, journal.read_text()))  # the provider chooses the id
    provider.calls.clear()

    assert again(stored, *more).code == 0
    assert (provider.calls, list(provider.batches)) == ([], [batch])
    assert column("run", "accuracy") == ["correct"] * 3


def test_an_unfinished_run_that_calls_no_model_keeps_its_answers(again):
    restore("no_calls")
    (path,) = experiments()
    before = rows_of(path)

    assert again("no_calls", *RESUME_WITHOUT_CALLS).code == 0
    assert sorted(quiz.LOOKED_UP.read_text().split()) == ["7", "8"]
    assert experiments() == [path]
    assert column(path, "accuracy") == ["correct"] * 8
    assert [{header: row[header] for header in before[0]} for row in rows_of(path)[:6]] == before[:6]


def test_identical_rows_keep_their_own_old_keys():
    keys = LegacyKeys([1])
    keys.index(None, Table("cases.csv", {"question": ["Why?"] * 3}, [2, 3, 4]))
    first, second, third = (keys.trial_key(case, Variant(), 1).removesuffix("-0") for case in range(3))
    assert (second, third) == (f"{first}2", f"{first}3")
