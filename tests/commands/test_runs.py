import asyncio
import dataclasses
import enum
import json
import os
import re
import runpy
import signal
import sys
import threading
from pathlib import Path

import pandas
import pytest
from support.forking import EVERYTHING
from support.helpers import (
    ask,
    column,
    discount_cases,
    discount_reply,
    number_in,
    posix_only,
    questions,
    record_of,
    rows_of,
    same,
    wait_until,
    write_rows,
)
from support.provider import KEY, Fault, Reply, default_reply

from tastetest import Eval, UsageError, complete

RUN = ("--model", "gpt-4o", "--dataset", "cases.csv", "--name", "run")
QUESTIONS = questions(5)


def test_the_experiment_and_its_record(cli, provider):
    provider.respond = lambda call: Reply(discount_reply(15), delay=0.3 * ("Premium customer, 5" in call.text))
    ran = cli("--model", "gpt-4o", "--name", "gpt4_benchmark")
    assert (ran.code, ran.err) == (0, "")
    results = pandas.read_csv("experiments/gpt4_benchmark.csv")
    assert " ".join(results.columns) == (
        "id customer_profile expected_discount category repeat model prompt response discount_accuracy "
        "discount_accuracy_reason error finish_reason latency_s input_tokens output_tokens cost_usd"
    )
    assert list(results["id"]) == list(range(1, 61))
    assert (results["discount_accuracy"] == "correct").sum() == (results["expected_discount"] == 15).sum() == 4
    assert list(results["cost_usd"]) == pytest.approx(
        list(results.input_tokens * 2.5e-6 + results.output_tokens * 1e-5)
    )
    assert results["latency_s"][0] >= 0.3
    for part in (
        "6.7% (95% interval 2.6% to 15.9%), 60 of 60 scored",
        "thresholds",
        "p95",
        "cost $",
        "constant answer",
    ):
        assert part in ran.out
    record = json.loads(Path("experiments/gpt4_benchmark.json").read_text())
    assert (record["format_version"], record["prompt_text"]) == (3, provider.calls[0].system)
    assert len(list(Path("logs").glob("*.log"))) == 1


def test_qa_keeps_its_contexts_and_gives_a_pass_rate(cli, provider):
    provider.respond = lambda call: call.text
    ran = cli("--eval", "qa", "--model", "gpt-4o", "--name", "run")
    assert "keyword_hit pass rate at 0.5: 100.0%" in ran.out
    assert "25 days" in json.loads(column("run", "retrieved_contexts")[0])[0]


def test_a_matrix_gives_a_file_per_variant_and_a_verdict(cli, provider):
    provider.respond = lambda call: discount_reply(15 if "in turn" in call.system else 0)
    models, prompts = ("--model", "ft:gpt-4o:a/b:c:1", "--model", "claude-haiku-5-5"), ("baseline", "stepwise")
    ran = cli(*models, "--prompt", prompts[0], "--prompt", prompts[1], "--dataset", discount_cases(12), "--repeats", 2)
    files = list(Path("experiments").glob("*.csv"))
    assert (ran.code, len(files), len(provider.calls)) == (0, 4, 96)
    assert all(re.fullmatch(r"\d{8}-\d{6}-discount-[\w.-]+-(baseline|stepwise)\.csv", file.name) for file in files)
    assert column(files[0], "repeat") == ["1", "2"] * 12
    assert re.search(r"^Best: \S+-stepwise, discount_accuracy 100.0%", ran.out, re.MULTILINE)
    assert "per 1,000 answers" in ran.out


def test_failed_rows_stay_and_the_same_command_retries_only_those(cli, provider):
    discount_cases(10)
    provider.respond = lambda call: Fault(400, "too long") if number_in(call) >= 3 else discount_reply(15)
    ran = cli(*RUN)
    assert ran.code == 3
    assert "only 3 of 10 scored. Over all rows it lies from 30.0% to 100.0%" in ran.out
    assert column("run", "error") == [""] * 3 + ["HTTP 400: too long"] * 7
    provider.respond, provider.calls = default_reply, []
    assert cli(*RUN).code == 0
    assert sorted(map(number_in, provider.calls)) == list(range(3, 10))
    assert sorted(path.name for path in Path("experiments").iterdir()) == ["run.calls.jsonl", "run.csv", "run.json"]


def test_a_finished_experiment_is_never_overwritten(cli, provider):
    discount_cases(2)
    cli(*RUN)
    before = Path("experiments/run.csv").read_bytes()
    ran = cli(*RUN)
    assert (ran.code, len(provider.calls), Path("experiments/run.csv").read_bytes()) == (2, 2, before)


def test_an_unfinished_experiment_that_was_edited_is_kept(cli, provider):
    discount_cases(2)
    provider.respond = lambda call: Fault(400) if number_in(call) else "15"
    cli(*RUN)
    write_rows("experiments/run.csv", [row | {"my_grade": 9} for row in rows_of("run")])
    provider.respond = default_reply
    assert cli(*RUN).code == 0
    assert column("run-earlier-1", "my_grade") == ["9", "9"]


@pytest.mark.parametrize("name", ["../up", "a:b", "CON", ".hidden", ""])
def test_a_name_must_be_a_file_name(name, cli, provider):
    assert (cli("--model", "gpt-4o", "--name", name).code, provider.calls) == (2, [])


def test_fresh_samples_unless_cache_is_given(cli, provider):
    command = ("--model", "gpt-4o", "--dataset", discount_cases(4), "--repeats", 3)
    provider.respond = lambda call: discount_reply(len(provider.calls))
    cli(*command, "--cache", "--name", "first")
    cli(*command, "--cache", "--name", "second")
    assert len(provider.calls) == len(set(column("first", "response"))) == 12
    assert rows_of("first") == rows_of("second")
    cli(*command)
    cli(*command)
    assert len(provider.calls) == 36


def test_a_reply_is_reused_only_for_an_identical_request(cli, provider):
    async def task(question: str, model: str, prompt: str) -> str:
        return (await complete(question + Path("notes.txt").read_text(), model=model, system=prompt)).text

    async def shouting(question: str, model: str, prompt: str) -> str:
        return (await task(question, model, prompt)).upper()

    def calls(function=task, model="gpt-4o", prompt="one", rows=QUESTIONS):
        provider.calls.clear()
        cli("--model", model, "--cache", on=Eval("e", rows, function, [same], prompts={"p": prompt}))
        return len(provider.calls)

    Path("notes.txt").write_text("old")
    assert (calls(), calls()) == (5, 0)
    assert (calls(prompt="two"), calls(model="gpt-6-luna"), calls(shouting)) == (5, 5, 0)
    assert calls(rows=[*QUESTIONS[:4], {"question": "new", "expected": "yes"}]) == 1
    Path("notes.txt").write_text("new")
    assert calls() == 5


@posix_only
@pytest.mark.parametrize(("stop", "code"), [("SIGKILL", -9), ("SIGINT", 130), ("SIGTERM", 130)])
def test_a_stopped_run_resumes_and_pays_only_for_what_was_in_flight(stop, code, spawn, cli, provider):
    discount_cases(40)
    provider.respond = lambda call: Reply(discount_reply(15), delay=600 * (number_in(call) >= 20))
    process = spawn(*RUN, imports=EVERYTHING)
    wait_until(lambda: sum(path.read_text().count('"call"') for path in Path().glob("logs/*.jsonl")) == 20)
    process.send_signal(getattr(signal, stop))
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == code
    with next(Path("logs").glob("*.jsonl")).open("a") as journal:
        journal.write('{"kind": "call", "key": "cut sh')
    provider.respond, provider.calls = default_reply, []
    assert cli(*RUN).code == 0
    assert sorted(map(number_in, provider.calls)) == list(range(20, 40))
    assert column("run", "discount_accuracy") == ["correct"] * 40


@posix_only
def test_a_full_disk_stops_the_run_and_loses_nothing(spawn, cli, provider, monkeypatch):
    import resource

    discount_cases(100)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    process = spawn(*RUN, imports=EVERYTHING, limits={resource.RLIMIT_FSIZE: 11_000})
    said = process.communicate()[1]
    assert (process.returncode, len(said.splitlines())) == (2, 1), said
    assert "disk space" in said
    assert not list(Path("experiments").iterdir())
    provider.calls.clear()
    assert cli(*RUN).code == 0
    assert len(provider.calls) < 85
    assert len(rows_of("run")) == 100


def test_two_runs_at_once_do_not_harm_each_other(spawn, provider):
    both_started = threading.Event()

    def respond(call):
        if len(provider.calls) >= 2 and len(list(Path("logs").glob("*.log"))) == 2:
            both_started.set()
        return discount_reply(15) if both_started.is_set() else Fault(429, headers={"retry-after": "2"})

    provider.respond = respond
    processes = [spawn("--model", "gpt-4o", "--dataset", discount_cases(5), imports=EVERYTHING) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert [column(file, "discount_accuracy") for file in Path("experiments").glob("*.csv")] == [["correct"] * 5] * 2


@posix_only
def test_a_terminal_gets_a_progress_bar(provider, tmp_path):
    import pty
    import subprocess

    from support.helpers import ROOT

    provider.delay = 0.5
    ours, theirs = pty.openpty()
    command = [sys.executable, ROOT / "evals.py", "--model", "gpt-4o", "--limit", "3", "--out", tmp_path]
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, check=True, env=os.environ | {"TERM": "xterm"})
    shown = os.read(ours, 100_000).decode()
    assert "3/3" in shown
    assert "discount_accuracy 33.3%  $" in shown


def test_sync_tasks_run_side_by_side(cli, provider):
    together = threading.Barrier(5, timeout=30)

    def task(question):
        together.wait()
        return asyncio.run(complete(question))

    assert cli("--model", "gpt-4o", "--name", "run", on=Eval("sync", QUESTIONS, task, [same])).code == 0
    assert all(column("run", "cost_usd"))


def test_crashes_in_the_users_code_are_errors_with_one_traceback(cli, provider):
    def task(question):
        if question[-1] in "01":
            raise KeyError(KEY)
        return None if question.endswith("2") else question

    def fragile(prediction: str) -> float:
        return float("nan") if prediction.endswith("3") else 1 / 0

    ran = cli("--name", "run", on=Eval("crash", QUESTIONS, task, [fragile, same]))
    assert ran.code == 3
    assert column("run", "error") == [
        *["KeyError: '<masked:OPENAI_API_KEY:9fd7782c>'"] * 2,
        "the task returned None. Return the answer",
        "fragile: the metric gave nan, not a score. If it cannot score such an answer, use a metric that can",
        "fragile: ZeroDivisionError: division by zero",
    ]
    assert column("run", "same") == ["", "", "", "0", "0"]
    assert (ran.err.count("Traceback"), KEY in ran.err) == (2, False)


def test_a_task_cannot_swallow_a_rejected_key(cli, provider):
    async def forgiving(question):
        try:
            return await complete(question)
        except Exception:
            return "sorry"

    provider.respond = lambda call: Fault(401)
    assert cli("--model", "gpt-4o", on=Eval("e", QUESTIONS, forgiving, [same])).code == 2
    assert not list(Path("experiments").iterdir())


def test_every_column_is_saved_and_none_overwrites_another(cli):
    def task(prompt: str):
        return {"response": "yes", "error": "mine", "late": [1]} if prompt == "b" else "no"

    rows = [{"prompt": text, "expected": "yes", "response": "theirs"} for text in "ab"]
    assert cli("--name", "run", on=Eval("e", rows, task, [same])).code == 0
    wanted = {
        "dataset_prompt": "b",
        "dataset_response": "theirs",
        "response": "yes",
        "task_error": "mine",
        "late": "[1]",
    }
    assert rows_of("run")[1].items() >= wanted.items()


def test_arguments_are_converted_by_their_annotations():
    def task(count: int, ratio: float, flag: bool, tags: list[str], facts: dict[str, int], note: str | None, absent=3):
        return repr([count, ratio, flag, tags, facts, note, absent])

    row = {
        "count": "2.0",
        "ratio": "1,5",
        "flag": "YES",
        "tags": '["a;b"]',
        "facts": {"x": 1},
        "note": "",
        "expected": 1,
    }
    assert Eval("e", [row], task, [same]).run()["response"][0] == "[2, 1.5, True, ['a;b'], {'x': 1}, None, 3]"
    with pytest.raises(UsageError, match="row 1, column 'flag'"):
        Eval("e", [row | {"flag": "perhaps"}], task, [same]).run()


@pytest.mark.parametrize("kind", ["dicts", "frame", "ragas"])
def test_an_eval_runs_from_python_inside_a_running_loop(kind, provider):
    from ragas import Dataset

    data = {"dicts": QUESTIONS, "frame": pandas.DataFrame(QUESTIONS), "ragas": Dataset("d", "inmemory", data=QUESTIONS)}
    provider.respond = lambda call: "yes" if call.body["model"] == "gpt-4o" else "no"

    async def notebook_cell():
        return Eval("e", data[kind], ask, [same]).run(["gpt-4o", "gpt-6-luna"], repeats=2)

    results = asyncio.run(notebook_cell())
    assert results.groupby("model")["same"].mean().to_dict() == {"gpt-4o": 1, "gpt-6-luna": 0}
    assert [len(rows_of(path)) for path in results.attrs["paths"]] == [10, 10]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--eval", "tutr"], "Did you mean 'tutor'"),
        (["--prompt", "stepwize"], "Did you mean 'stepwise'"),
        (["--repeats", "0"], "above zero"),
        (["--repeats", "100000000"], "over the limit of 5,000,000"),
        (["--max-cost", "inf"], "above zero"),
        (["--fresh", "--resume"], "do not go together"),
        (["--fresh", "--cache"], "do not go together"),
        (["--resume"], "no unfinished run"),
        (["--dataset", "nowhere.csv"], "no file nowhere.csv"),
        (["--model", "gpt-4o"], "given twice"),
    ],
)
def test_wrong_usage(arguments, said, cli, provider):
    ran = cli("--model", "gpt-4o", *arguments)
    assert (ran.code, provider.calls) == (2, [])
    assert said in ran.err


def test_score_grades_an_experiment_again_with_no_call(cli, provider):
    provider.respond = lambda call: Fault(400) if call.text.endswith("4") else "=YES"
    cli("--model", "gpt-4o", "--name", "old", "--repeats", 2, on=Eval("e", QUESTIONS, ask, [same]))
    write_rows("experiments/old.csv", [row | {"my_grade": 9} for row in rows_of("old")])
    provider.calls.clear()

    def lenient(prediction: str, expected: str) -> bool:
        return prediction.lower() == f"={expected}"

    assert cli("score", "old", "--name", "new", on=Eval("e", QUESTIONS, ask, [lenient])).code == 3
    assert provider.calls == []
    assert column("new", "lenient") == ["1"] * 8 + [""] * 2
    assert "same" not in rows_of("new")[0]
    for name in ("question", "repeat", "model", "response", "error", "latency_s", "cost_usd", "my_grade"):
        assert column("new", name) == column("old", name)


def test_score_compares_columns_of_answers(cli):
    rows = [{"Expected Answer": "a b", "keywords": "b", "base": "a" * (n % 2), "tuned": "a b"} for n in range(8)]
    sheet = write_rows("sheet.csv", [{"question": n} | row for n, row in enumerate(rows)])
    ran = cli("score", sheet, "--eval", "qa", "--answers", "base", "--answers", "tuned")
    assert ran.code == 0
    assert "tuned is better than base on word_overlap: 0.250 to 1.000" in ran.out
    assert "--answers COLUMN" in cli("score", sheet, "--eval", "qa").err


def test_a_task_that_was_edited_and_reloaded_is_asked_again():
    path, answers = Path("edited.py").resolve(), []
    for word in ("old", "newer"):
        path.write_text(f"def task(question):\n    return {word!r}\n")
        task = runpy.run_path(str(path))["task"]
        answers.append(Eval("e", QUESTIONS, task, [same]).run(cache=True)["response"][0])
    assert answers == ["old", "newer"]


def test_a_metric_may_give_its_label_as_an_enum():
    Verdict = enum.StrEnum("Verdict", ["PASS"])

    def verdict(prediction):
        return Verdict.PASS

    assert set(Eval("e", QUESTIONS, lambda question: "yes", [verdict]).run()["verdict"]) == {"pass"}


@pytest.mark.parametrize(
    "value", [float("nan"), b"yes", (word for word in ["yes"]), iter(["yes"]), object(), {"response": float("nan")}]
)
def test_what_is_no_answer_is_an_error_in_its_row(value, cli):
    spec = Eval("e", QUESTIONS[:2], lambda question: value if question.endswith("1") else "yes", [same])
    assert cli("--name", "run", on=spec).code == 3
    assert column("run", "same") == ["1", ""]
    assert column("run", "error")[1].startswith("the task returned")


def test_a_prompt_can_be_a_file(cli):
    Path("p.md").write_text("\ufeffyes", encoding="utf-8")
    spec = Eval("e", QUESTIONS, lambda prompt: prompt, [same], prompts={"p": Path("p.md")}, home=Path.cwd())
    assert cli("--name", "run", on=spec).code == 0
    assert (column("run", "same"), record_of("run")["prompt_text"]) == (["1"] * 5, "yes")
    ran = cli(on=dataclasses.replace(spec, prompts={"p": Path("gone.md")}))
    assert (ran.code, "cannot be read" in ran.err) == (2, True)


def test_a_copy_of_an_eval_keeps_its_folder():
    assert dataclasses.replace(Eval("e"), name="other").home == Path(__file__).parent


def test_an_unknown_keyword_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'repeats'"):
        Eval("e", QUESTIONS, ask, [same]).run(repeat=2)


def test_a_crash_of_ours_does_not_pass_for_a_failed_gate(cli):
    ran = cli(on=Eval("e", 5, ask, [same]))
    assert (ran.code, "Traceback" in ran.err) == (2, True)
