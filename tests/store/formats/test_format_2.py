"""What commit 23cac47 left on disk still works. format_2/make.py says how the stored runs were made."""

import json
import re
import time
from collections import Counter
from pathlib import Path

import anthropic
import openai
import pytest
from format_1.make import flags, step_of
from format_2 import apps
from format_2.make import COMMANDS, HERE, LABELS, agent_reply
from support.helpers import column, rows_of, write_rows
from support.old_runs import command_hash, experiments

from tastetest import Eval

BASELINES = ["baseline", "baseline_no_ids"]


@pytest.fixture
def again(cli):
    """Give a stored run's command again, with more flags or other values."""

    def run(stored, *more, **changed):
        command = COMMANDS[stored] | changed
        return cli(*flags(command), *more, on=getattr(apps, command["eval"]))

    return run


def restore(stored, days_ago=0):
    """Put a stored run in the working folder. Its journal gets new times, since an old run is not resumed unasked."""
    source, command = HERE / "runs" / stored, command_hash(COMMANDS[stored])
    at = b'"at": %d' % (time.time() - days_ago * 24 * 3600)
    for path in source.glob("*/*"):
        copy = Path(str(path.relative_to(source)).replace("COMMAND", command))
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(re.sub(rb'"at": \d+', at, path.read_bytes().replace(b"COMMAND", command.encode())))


@pytest.mark.parametrize(("right", "difference"), [(True, 0), (False, -1)])
def test_a_baseline_compares_with_a_run_made_today(right, difference, again, cli, provider):
    restore("baseline")
    provider.respond = lambda call: agent_reply(call, "new", right=right)
    assert again("baseline", name="today").code == 0
    gated = cli("compare", "baseline", "today", "--gate", "--json")
    assert gated.code in (0, 1), gated.err  # 2 would say that a grader has changed
    results = {each["metric"]: each for each in gated.json["comparisons"]}
    assert (results["accuracy"]["n"], results["clarity"]["n"]) == (3, 3)
    assert results["accuracy"]["difference"] == difference


@pytest.mark.parametrize("stored", BASELINES)
def test_a_baseline_is_scored_again_with_its_calls_and_labels(stored, cli, provider):
    restore(stored)
    seen = []

    def conversation(question: str, prediction: str, transcript: list, tool_calls: list, my_label: str = "") -> bool:
        seen.append(my_label)
        number = int(re.search(r"\d+", question)[0])
        assert [(turn.role, turn.text) for turn in transcript] == [
            ("system", apps.RULES + apps.PROMPTS["plain"]),
            ("user", question),
            ("assistant", ""),
            ("tool", f"{number}0"),
            ("assistant", prediction),
        ]
        return [(each.name, each.arguments, each.result) for each in tool_calls] == [
            ("times_ten", {"number": number}, f"{number}0")
        ]

    spec = Eval("agent", apps.WITHOUT_IDS, apps.solve_with_a_tool, [conversation], prompts=apps.PROMPTS)
    for source, name in [("baseline", "once"), ("once", "twice")]:
        seen.clear()
        ran = cli("score", source, "--name", name, on=spec)
        assert ran.code == 0, ran.err
        assert column(name, "conversation") == ["1"] * len(rows_of("baseline"))
        assert sorted(filter(None, seen)) == sorted(value for value, _ in LABELS)
    assert provider.calls == []


def test_calls_follow_ids_that_a_spreadsheet_rewrote(cli):
    restore("baseline")
    write_rows("experiments/baseline.csv", [row | {"id": f"{row['id']}.0"} for row in rows_of("baseline")[::-1]])

    def own_number(expected: str, tool_calls: list) -> bool:
        return tool_calls[0].result == expected

    spec = Eval("agent", apps.WITHOUT_IDS, apps.solve_with_a_tool, [own_number], prompts=apps.PROMPTS)
    assert cli("score", "baseline", "--name", "again", on=spec).code == 0
    assert column("again", "own_number") == ["1"] * 3


@pytest.mark.parametrize("stored", [*BASELINES, "unfinished", "unfinished_own"])
def test_a_run_is_listed_and_shown_with_its_steps(stored, cli):
    restore(stored)
    (path,) = experiments()
    listed = cli("list")
    assert (listed.code, path.stem in listed.out) == (0, True)

    assert cli("view", path.stem, "--html", "report.html").code == 0
    blocks = re.findall(r'data-name="([a-z]+)[^"]*">(.*?)</script>', Path("report.html").read_text(encoding="utf-8"))
    data = {name: json.loads(text) for name, text in blocks}
    (steps, *_) = data["steps"]["cases"]["0"]["trials"][0].values()
    assert steps[0]["turns"][-1]["text"] == "What is 1 times ten?"
    assert rows_of(path)[0]["response"] in [step["reply"]["text"] for step in steps]
    assert ("Too terse." in json.dumps(data["labels"])) == (stored in BASELINES)


def test_a_finished_run_serves_the_cache(again, provider):
    restore("baseline")
    assert (again("baseline", "--cache", name="today").code, provider.calls) == (0, [])
    for header in ("response", "clarity_reason", "cost_usd", "judge_cost_usd"):
        assert column("today", header) == column("baseline", header)


MISSING = {
    "unfinished": {
        (2, "judge"): 1,
        (3, "solution"): 1,
        (3, "judge"): 1,
        (4, "draft"): 2,
        (4, "solution"): 1,
        (4, "judge"): 1,
    },
    "unfinished_own": {(3, "solution"): 1, (4, "draft"): 1, (4, "solution"): 1},
}


@pytest.mark.parametrize(("days_ago", "more"), [(0, ()), (30, ("--resume",))], ids=["at once", "after a month"])
@pytest.mark.parametrize("stored", MISSING)
def test_an_unfinished_run_pays_only_for_what_is_missing(stored, days_ago, more, again, provider):
    restore(stored, days_ago)
    (path,) = experiments()
    before = rows_of(path)

    assert again(stored, *more).code == 0
    assert Counter(map(step_of, provider.calls)) == MISSING[stored]
    assert experiments() == [path]
    assert column(path, "accuracy") == ["correct"] * 4
    assert column(path, "response")[:2] == [row["response"] for row in before[:2]]
    assert not list(Path("logs").glob("*.unfinished.jsonl"))


def submit(stored):
    """Leave with the provider the batch that the stored run submitted, and return its id."""
    requests = json.loads((HERE / "runs" / stored / "submitted.json").read_text())
    if stored == "batch_anthropic":
        with anthropic.Anthropic() as client:
            return client.messages.batches.create(requests=requests).id
    with openai.OpenAI() as client:
        file = client.files.create(file=("batch.jsonl", "\n".join(map(json.dumps, requests)).encode()), purpose="batch")
        return client.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h").id


@pytest.mark.parametrize("more", [("--batch",), ()], ids=["with the flag", "without"])
@pytest.mark.parametrize("stored", ["batch_openai", "batch_anthropic"])
def test_an_open_batch_is_collected_and_not_submitted_again(stored, more, again, provider):
    restore(stored, days_ago=3)
    batch = submit(stored)
    (journal,) = Path("logs").glob("*.jsonl")
    journal.write_text(re.sub(r"batch-\d+", batch, journal.read_text()))  # the provider chooses the id
    provider.calls.clear()

    assert again(stored, *more).code == 0
    assert (provider.calls, list(provider.batches)) == ([], [batch])
    assert column("run", "accuracy") == ["correct"] * 2


def test_a_stored_run_becomes_a_baseline(cli, provider):
    restore("baseline_no_ids")
    assert cli("accept", "baseline", on=apps.no_ids).code == 0
    provider.respond = lambda call: agent_reply(call, "new")
    checked = cli("check", "--json", on=apps.no_ids)
    assert checked.code == 0, checked.err
    assert (checked.json["evals"][0]["sent"], provider.calls) == (0, [])
