"""`accept` and `check`, and `score --dataset`."""

import json
import os
import shutil
import subprocess
from itertools import count
from pathlib import Path

import httpx2
import pytest
from support.helpers import ask, column, questions, same, write_rows
from support.provider import KEY, Provider, Reply

from tastetest import Eval, ToolCall, complete, final_number, judge, match_tool_calls
from tastetest.core import secrets
from tastetest.core.env import PLACEHOLDER_KEY
from tastetest.gateway.call_store import CASE_KEY_CHARS, trial_key
from tastetest.store.baselines import replies_of

APP = """\
from openai import OpenAI

client = OpenAI()
PROMPT = "Answer."
DOCUMENTS = ["opening hours", "prices and refunds"]


def answer(question: str, model: str):
    print("answering")
    found = client.embeddings.create(model="text-embedding-3-small", input=[question, *DOCUMENTS]).data
    asked, *vectors = [each.embedding for each in found]
    closeness = [sum(a * b for a, b in zip(asked, vector)) for vector in vectors]
    context = DOCUMENTS[closeness.index(max(closeness))]
    messages = [{"role": "system", "content": f"{PROMPT} {context}"}, {"role": "user", "content": question}]
    reply = client.chat.completions.create(model=model, messages=messages)
    return {"response": reply.choices[0].message.content, "retrieved_contexts": [context]}
"""
EVALS = """\
from tastetest import Eval, judge, main

from app import answer


def exact(prediction: str, expected: str) -> bool:
    return prediction == expected


helpful = judge("helpful", "Is the answer helpful?", labels=["pass", "fail"])
main(Eval("rag", "evals/cases.csv", answer, [exact, helpful]))
"""
PASS = json.dumps({"reason": "So it is.", "verdict": "pass"})


def respond(call):
    if call.protocol == "embeddings":
        return ""
    if call.schema:
        return PASS.replace("pass", "fail") if "No idea" in call.text else PASS
    number = int(call.text.split()[-1])
    is_right = "Think" in call.system or ("Guess" not in call.system and number % 3)
    return f"It is {number}, café." if is_right else "No idea"


def cases(numbers):
    return [{"question": f"prices of item {n}", "expected": f"It is {n}, café."} for n in numbers]


def git(*words):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_a_rag_eval_in_two_clones(provider, python, monkeypatch, tmp_path):
    def run(*arguments):
        process = python(*arguments, imports=("openai", "numpy", "scipy.special", "aiohttp", "genai_prices.data"))
        out, err = process.communicate()
        assert "Traceback" not in err, err
        return process.returncode, out

    def check(*flags):
        server.calls.clear()
        code, out = run("evals.py", "check", "--json", "--max-cost", "5", *flags)
        return code, json.loads(out)["evals"][0]

    provider.respond = respond
    git("init", "one")
    monkeypatch.chdir("one")
    Path("evals").mkdir()
    Path("app.py").write_text(APP)
    Path("evals.py").write_text(EVALS)
    Path(".gitignore").write_text("__pycache__/\nevals/experiments/\nevals/logs/\n*.jsonl\n")
    write_rows("evals/cases.csv", cases(range(24)))
    monkeypatch.setenv("OPENAI_ORG_ID", "org-of-one")
    assert run("evals.py", "--model", "gpt-4o-mini", "--judge-model", "gpt-4o")[0] == 0
    assert run("-m", "tastetest", "accept", "latest")[0] == 0
    git("add", ".")
    git("commit", "-m", "Accept")
    committed = git("show", "HEAD")
    assert "It is 1, café." in Path("evals/baselines/rag.replies.jsonl").read_text(encoding="utf-8")
    assert KEY not in committed and str(tmp_path) not in committed and "127.0.0.1" not in committed

    git("clone", ".", "../two")
    monkeypatch.chdir("../two")
    monkeypatch.delenv("OPENAI_ORG_ID")
    with Provider() as server:  # at another address
        server.respond = respond
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("OPENAI_API_KEY")

        edit("app.py", "answering", "an unrelated change")
        code, result = check("--html", str(tmp_path / "page.html"))
        assert (code, result["replayed"], result["sent"], server.calls) == (0, 72, 0, [])
        assert check("--metric", "latency_s", "--metric", "cost_usd")[0] == 0
        assert run("-m", "tastetest", "accept", "latest")[0] == 0
        assert git("status", "--porcelain") == " M app.py\n"

        edited = cases(range(1, 26))
        edited[2]["expected"] = "No idea"
        write_rows("evals/cases.csv", edited)
        code, result = check()
        assert (code, server.calls) == (1, [])
        assert "rows 4, 25, 26 of cases.csv" in result["gate"]["failures"][0]  # the judge sees what is expected

        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        code, result = check()
        assert code == 0, result["gate"]
        assert result["cases"] == {
            "added": ["prices of item 24", "prices of item 25"],
            "removed": ["prices of item 0"],
            "corrected": ["prices of item 3"],
            "renamed": [],
            "reworded": [],
        }
        assert len(server.calls) == result["sent"] == 2 * 3 + 1
        assert all(not each["gained"] and not each["lost"] for each in result["comparisons"])

        edit("app.py", "Answer.", "Guess.")
        code, result = check()
        assert (code, result["comparisons"][0]["verdict"]) == (1, "worse")

        edit("app.py", "Guess.", "Think first.")  # of another length, or Python may reuse its bytecode
        code, result = check()
        assert code == 0 and result["comparisons"][1]["gained"], result["gate"]
        assert run("-m", "tastetest", "accept", result["run"])[0] == 0
        git("commit", "-am", "Think")

    monkeypatch.chdir("../one")
    monkeypatch.delenv("OPENAI_API_KEY")
    git("pull", "../two")
    # The app is now imported before tastetest is.
    Path("evals.py").write_text("import app\n" + EVALS)
    provider.calls.clear()
    code, out = run("-m", "tastetest", "check")
    assert (code, provider.calls) == (0, [])
    assert "Replayed 75 calls, and sent 0." in out


@pytest.fixture
def quiz(provider):
    provider.respond = lambda call: PASS if call.schema else "yes"
    return Eval("quiz", questions(8), ask, [same, judge("kind", "Is it kind?", labels=["pass", "fail"])])


def accepted(cli, spec, *flags):
    assert cli(*flags, on=spec).code == 0
    done = cli("accept", "latest", "--json", on=spec)
    assert done.code == 0, done.err
    return done.json


def test_the_default_models_are_the_baselines_when_there_is_no_key(cli, quiz, provider, monkeypatch):
    assert accepted(cli, quiz, "--repeats", 2)["replies"] == 32
    provider.calls.clear()
    monkeypatch.setenv("OPENAI_API_KEY", PLACEHOLDER_KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "")
    assert cli("check", on=quiz).code == 0
    assert cli("check", "--fresh", on=quiz).code != 0
    quiz.metrics = [same, judge("kind", "Is it very kind?", labels=["pass", "fail"])]
    done = cli("check", "--markdown", "summary.md", on=quiz)
    assert done.code == 1 and "OPENAI_API_KEY is not set" in " ".join(done.out.split())
    assert "The gate failed" in Path("summary.md").read_text()
    assert not provider.calls


def test_a_new_rubric_is_paid_once_for_both_sides(cli, quiz, provider):
    accepted(cli, quiz)
    quiz.metrics = [same, judge("kind", "Is it very kind?", labels=["pass", "fail"])]
    verdicts = iter(["fail"] * 8 + ["pass"] * 8)
    provider.respond = lambda call: PASS.replace("pass", next(verdicts))
    done = cli("check", "--json", on=quiz)
    assert (done.code, done.json["evals"][0]["sent"]) == (0, 8)
    assert cli("check", "--floor", "kind=0.5", on=quiz).code == 1


def test_only_a_fresh_check_sees_drift(cli, quiz, provider):
    accepted(cli, quiz)
    provider.respond = lambda call: PASS if call.schema else "no"
    assert cli("check", on=quiz).code == 0
    assert cli("check", "--fresh", on=quiz).code == 1


def test_a_cached_run_keeps_its_own_replies(cli, quiz, provider):
    cli(on=quiz)
    (first,) = Path("logs").glob("*.jsonl")
    cli("--cache", "--name", "cached", on=quiz)
    first.unlink()
    assert cli("accept", "cached", "--json", on=quiz).json["replies"] == 16


def test_the_variant_and_the_dataset_are_those_that_were_accepted(cli, provider):
    async def task(question: str, prompt: str, tone: str = "flat") -> str:
        return (await complete(f"{prompt} {tone} {question}")).text

    spec = Eval("quiz", questions(2), task, [same], prompts={"usual": "Answer."}, home=Path.cwd())
    Path("mine.txt").write_text("Reply.")
    flags = "--prompt", "mine.txt", "--set", "tone=warm", "--dataset", write_rows("mine.csv", questions(7))
    accepted(cli, spec, *flags, "--model", "gpt-4o")
    (result,) = cli("check", "--json", on=spec).json["evals"]
    assert (result["replayed"], result["sent"]) == (7, 0)


def test_a_task_with_no_call_just_runs(cli):
    spec = Eval("rules", questions(8), lambda question: "yes", [same])
    accepted(cli, spec)
    assert cli("check", "--max-cost", 1, on=spec).code == 0
    spec.task = lambda question: "no"
    assert cli("check", on=spec).code == 1
    spec.dataset = questions(3)
    assert "only 3 of the baseline's 8" in cli("check", on=spec).out


def test_what_cannot_be_a_baseline_is_refused(cli, quiz, provider):
    done = cli("check", on=quiz)
    assert done.code == 2 and "tastetest accept latest" in done.err
    cli("--limit", 3, on=quiz)
    assert "--limit" in cli("accept", "latest", on=quiz).err
    cli("--name", "whole", on=quiz)
    shutil.rmtree("logs")
    assert "is gone" in cli("accept", "whole", on=quiz).err
    provider.respond = lambda call: "no verdict"
    cli("--name", "unscored", on=quiz)
    assert "has no score in 8" in cli("accept", "unscored", on=quiz).err
    assert not Path("baselines").exists()


def test_old_answers_are_graded_by_todays_values(cli, provider):
    provider.respond = lambda call: "yes"
    rows = [{"id": n, **row} for n, row in enumerate(questions(4))]
    spec = Eval("quiz", rows, ask, [same])
    cli("--name", "old", on=spec)
    rows[0]["expected"], rows[1]["question"] = "no", "another question"
    done = cli("score", "old", "--dataset", write_rows("new.csv", rows[:3]), "--name", "new", "--json", on=spec)
    assert (column("new", "id"), column("new", "expected")) == (["0", "2"], ["no", "yes"])
    assert done.json["runs"][0]["scores"][0]["value"] == 0.5
    assert "Cases reworded (1): 1" in done.err and len(provider.calls) == 4


def test_json_is_all_that_is_printed(cli, provider):
    async def task(question: str) -> str:
        print("thinking")
        return await ask(question)

    spec = Eval("quiz", questions(3), task, [same])
    provider.respond = lambda call: json.dumps({"cases": questions(9)[8:]}) if call.schema else "yes"
    assert cli("--json", "--estimate", on=spec).json["models"][0]["calls"] == 3
    assert cli("--json", on=spec).json["runs"][0]["rows"] == 3
    assert len(cli("--json", "--model", "gpt-4o", "--model", "gpt-4o-mini", on=spec).json["comparisons"]) == 1
    assert len(cli("list", "--json", on=spec).json["runs"]) == 3
    assert cli("generate", "--count", 1, "--json", on=spec).json["wanted"] == 1


def test_a_stream_replays_when_the_sdk_writes_its_request_otherwise(cli, provider, monkeypatch):
    sdk = {"headers": {"x-acme-sdk-version": "1"}, "order": 1}

    def task(question: str) -> str:
        fields = [("model", "gpt-4o"), ("stream", True), ("messages", [{"role": "user", "content": question}])]
        headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", **sdk["headers"]}
        url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
        with httpx2.stream("POST", url, json=dict(fields[:: sdk["order"]]), headers=headers) as response:
            return "yes" if "yes" in "".join(response.iter_text()) else "no"

    provider.respond = lambda call: "yes"
    spec = Eval("quiz", questions(2), task, [same])
    accepted(cli, spec)
    monkeypatch.setenv("OPENAI_API_KEY", PLACEHOLDER_KEY)
    sdk.update(headers={"x-acme-sdk-version": "2"}, order=-1)
    assert cli("check", "--floor", 1, on=spec).code == 0
    sdk.update(headers={"x-route-to": "another model"})
    assert cli("check", on=spec).code == 1
    assert len(provider.calls) == 2


def test_a_corrected_case_that_fills_the_prompt_is_replayed(cli, provider):
    async def task(prompt: str) -> str:
        return (await complete(prompt)).text

    provider.respond = lambda call: "yes"
    spec = Eval("quiz", questions(4), task, [same], prompts={"usual": "Answer {question}"})
    accepted(cli, spec)
    spec.dataset[0]["expected"] = "no"
    (result,) = cli("check", "--json", on=spec).json["evals"]
    assert (result["sent"], result["cases"]["corrected"], result["gate"]["passed"]) == (0, ["question 0"], True)


def test_a_misspelt_floor_is_refused_before_any_call(cli, quiz, provider):
    accepted(cli, quiz)
    provider.calls.clear()
    done = cli("check", "--fresh", "--floor", "knid=0.5", on=quiz)
    assert (done.code, provider.calls) == (2, []) and "Did you mean 'kind'?" in done.err


def test_a_baseline_that_lost_its_replies_is_not_skipped(cli, quiz):
    accepted(cli, quiz)
    Path("baselines/quiz.replies.jsonl").unlink()
    done = cli("check", on=quiz)
    assert done.code == 2 and "quiz.replies.jsonl is missing" in " ".join(done.err.split())


def test_a_baseline_keeps_no_header_of_the_account_or_the_moment():
    passing = ["Date", "OpenAI-Organization", "x-request-id", "x-ratelimit-remaining-tokens"]
    response = {"content": "{}", "headers": dict.fromkeys([*passing, "content-type"], "x")}
    entry = {"kind": "call", "key": trial_key("c" * CASE_KEY_CHARS, "v", 1) + "-request", "response": response}
    (line,) = replies_of([entry], "v", 1)
    assert list(line["response"]["headers"]) == ["content-type"]


def checked(cli, spec, *flags):
    """One eval's JSON, and its Markdown as plain words."""
    done = cli("check", "--json", "--markdown", "summary.md", *flags, on=spec)
    assert done.code in (0, 1), done.err
    return done.json["evals"][0], Path("summary.md").read_text().replace("\\", "")


def with_defaults(model, *prompts):
    async def task(question: str, prompt: str, model: str = model) -> str:
        return (await complete(f"{prompt} {question}", model=model)).text

    return Eval("quiz", questions(8), task, [same], prompts={name: name for name in prompts})


def test_a_new_model_is_named_and_accept_says_how_the_score_moves(cli, provider):
    provider.respond = lambda call: "yes"
    accepted(cli, with_defaults("gpt-4o-mini", "ask"))
    spec = with_defaults("gpt-4o", "ask")
    assert "The model changed from gpt-4o-mini to gpt-4o." in checked(cli, spec)[1]
    provider.respond = lambda call: "no"
    assert cli("check", "--fresh", on=spec).code == 1
    assert "same: 0.0%, which was 100.0%." in cli("accept", "latest", on=spec).out


def test_only_what_a_flag_gave_is_pinned(cli, provider):
    provider.respond = lambda call: "no" if "mini" in call.model or "Guess" in call.text else "yes"
    before = with_defaults("gpt-4o", "Think")
    changed = with_defaults("gpt-4o-mini", "Think"), with_defaults("gpt-4o", "Guess", "Think")
    accepted(cli, before)
    for spec in changed:
        result, _ = checked(cli, spec)
        assert (result["sent"], result["gate"]["passed"], result["pinned"]) == (8, False, [])

    accepted(cli, before, "--model", "gpt-4o", "--prompt", "Think")
    result, text = checked(cli, with_defaults("gpt-4o-mini", "Guess", "Think"))
    assert (result["sent"], [each["default"] for each in result["pinned"]]) == (0, ["gpt-4o-mini", "Guess"])
    assert "pins model to gpt-4o, so today's default, gpt-4o-mini, was not checked" in text


def numbered(count):
    return [{"id": n, **row} for n, row in enumerate(questions(count))]


@pytest.mark.parametrize("change", ["renamed", "corrected"])
def test_a_new_id_or_space_hides_no_loss(cli, provider, change):
    async def task(question: str) -> str:
        return await ask(f"{question}{suffix}")

    provider.respond, suffix = lambda call: "no" if call.text.endswith(tuple(f"{n}!" for n in range(8))) else "yes", ""
    spec = Eval("quiz", numbered(20), task, [same])
    accepted(cli, spec)
    suffix = "!"
    for row in spec.dataset[:8]:
        row.update({"id": f"x{row['id']}"} if change == "renamed" else {"question": row["question"].replace("s", " s")})
    result, text = checked(cli, spec)
    assert (result["compared"], len(result["cases"][change]), result["gate"]["passed"]) == (20, 8, False)
    assert "same: 100.0% as committed, 20.0% today" in text


def test_answers_that_were_not_compared_are_not_called_unchanged(cli, provider):
    provider.respond = lambda call: "no" if "hard" in call.text else "yes"
    spec = Eval("quiz", numbered(10), ask, [same])
    accepted(cli, spec)
    for row in spec.dataset[:4]:
        row["question"] += ", but hard"
    result, text = checked(cli, spec)
    assert (result["unchanged"], result["compared"], result["changed_answers"]) == (False, 6, 0)
    assert "No answer has changed" not in text and "Compared 6 of today's 10 cases" in text
    assert "100.0% as committed, 60.0% today" in text and result["conclusion"][0] in text


def test_a_second_check_draws_nothing_again(cli, quiz, provider):
    async def reworded(question: str) -> str:
        return await ask(f"Now: {question}")

    accepted(cli, quiz)
    quiz.task = reworded
    provider.respond = lambda call: PASS if call.schema else "no"
    assert cli("check", on=quiz).code == 1
    provider.respond = lambda call: PASS if call.schema else "yes"
    assert cli("check", "--fresh", on=quiz).code == 0
    for journal in Path("logs").glob("*.jsonl"):  # CI keeps only logs/checks
        journal.unlink()
    result, _ = checked(cli, quiz)
    assert (result["sent"], result["from_earlier_checks"], result["gate"]["passed"]) == (0, 16, False)


def test_a_reply_of_an_earlier_check_is_still_luck(cli, provider):
    provider.respond = lambda call: "no" if call.text == "Now: question 0" else "yes"

    async def reworded(question: str) -> str:
        return await ask(f"Now: {question}")

    spec = Eval("quiz", questions(20), ask, [same])
    accepted(cli, spec)
    spec.task = reworded
    assert [cli("check", on=spec).code for _ in range(2)] == [0, 0]


def test_changes_of_metrics_are_listed(cli, quiz):
    def short(prediction: str) -> bool:
        return len(prediction) < 3

    accepted(cli, quiz)
    quiz.metrics = [judge("kind", "Is it very kind?", labels=["pass", "fail"]), short]
    result, text = checked(cli, quiz)
    assert [tuple(each.values()) for each in result["metrics"]] == [
        ("same", "removed", 1, None),
        ("kind", "changed", 1, 1),
        ("short", "added", None, 0),
    ]
    assert result["gate"]["passed"] and "same (metric removed): 100.0% as committed." in text
    quiz.metrics = [short]
    assert "None of the baseline's metrics is left" in checked(cli, quiz)[0]["gate"]["failures"][0]


@pytest.mark.parametrize("crashes", [True, False])
def test_a_loss_on_the_baselines_replies_fails_however_small(cli, quiz, crashes):
    async def broken(question: str) -> str:
        answer = await ask(question)
        if question == "question 3":
            return {}["x"] if crashes else "no"
        return answer

    accepted(cli, quiz)
    quiz.task = broken
    failures = checked(cli, quiz)[0]["gate"]["failures"]
    assert len(failures) == 1 + crashes
    assert "1 trial got worse on same and 0 better" in failures[0] and "question 3" in failures[0]


def test_code_that_loses_an_answer_which_may_have_been_right_fails_the_check(cli, provider):
    def is_18(prediction: str) -> bool:
        return final_number(prediction) == 18

    async def marked_only(question: str) -> str:
        answer = await ask(question)
        return answer if "Answer" in answer else "?"

    provider.respond = lambda call: "Ann has 18 cards and Bo has 7." if call.text == "question 3" else "Answer: 18"
    spec = Eval("sums", questions(12), ask, [is_18])
    accepted(cli, spec)
    spec.task = marked_only
    (failure,) = checked(cli, spec)[0]["gate"]["failures"]
    assert "1 trial got worse on is_18" in failure


def test_a_tool_that_now_fails_on_the_baselines_own_call_fails_the_check(cli, provider):
    stock = {"question 3": "yes"}

    def look_up(item: str) -> str:
        return stock[item] if item == "question 3" else "yes"

    async def agent(question: str) -> str:
        return (await complete(question, tools=[look_up], model="gpt-4o")).text

    def respond(call):
        last = call.body["messages"][-1]
        if last["role"] == "user":
            return Reply("", tool_calls=[("look_up", {"item": last["content"]})])
        return "yes" if last["content"] == "yes" else "no"

    provider.respond = respond
    spec = Eval("agent", questions(12), agent, [same])
    accepted(cli, spec)
    stock["question 3"] = "Yes, plenty."  # the model draws a new reply, which could be worse by luck
    assert checked(cli, spec)[0]["gate"]["passed"]
    stock.clear()
    for _ in range(2):
        (failure,) = checked(cli, spec)[0]["gate"]["failures"]
        assert failure.startswith("The tool look_up now fails in 1 trial")
        assert "(Error: KeyError: 'question 3')" in failure


def shop(provider, settings):
    """An agent whose tool has the name and the result in `settings`, and which calls it if the model is willing."""

    def tool(item: str) -> str:
        result = settings["result"]
        return result(item) if callable(result) else result

    async def agent(question: str) -> str:
        tool.__name__ = settings["name"]
        return (await complete(question, system=settings["system"], tools=[tool], model="gpt-4o")).text

    def called(tool_calls: list[ToolCall], expected: str) -> bool:
        return [call.name for call in tool_calls] == [expected]

    def respond(call):
        last = call.body["messages"][-1]
        if last["role"] == "user" and settings["system"] != "Be lazy.":
            return Reply("", tool_calls=[(settings["name"], {"item": last["content"]})])
        return "Done."

    provider.respond = respond
    cases = [{"id": n, "question": f"item {n}", "expected": "find"} for n in range(12)]
    return Eval("shop", cases, agent, [called])


@pytest.mark.parametrize(
    ("before", "now", "fails"),
    [
        ("3 left", "Error: no such table", True),
        ("3 left", "An error occurred while running the tool. Please try again.", True),
        ("3 left", '{"error": "no such table"}', True),
        ("3 left", "KeyError: 'x'", True),
        ("3 left", '{"status": "error", "message": "down"}', True),
        ("3 left", '{"success": false}', True),
        ("3 left", '{"host": "a", "errors": 2}', False),
        ("3 left", "Failed to look it up", True),
        ("3 left", "ERROR 2026-01-01 a line of a log", False),
        ("Error: sold out", "Error: TypeError: 'NoneType' object is not subscriptable", True),
        ("Error: TypeError: 1", "Error: TypeError: 2", False),
        ("3 left", '"Error: no such table"', True),
        ("3 left", "{'error': 'no such table'}", True),
        ("3 left", '{"ok": false, "error": "no table"}', True),
        ("3 left", "sqlite3.OperationalError: no such table", True),
        ("3 left", '{"error": "", "left": 4}', False),
        ("3 left", "Error rates are low.", False),
        ("Error: sold out", "Error: none left", False),
    ],
)
def test_a_tool_that_now_fails_is_found_though_the_prompt_changed_and_no_score_fell(cli, provider, before, now, fails):
    settings = {"name": "find", "result": before, "system": "Help."}
    spec = shop(provider, settings)
    accepted(cli, spec)
    settings |= {"result": now, "system": "Help, please."}
    failures = checked(cli, spec)[0]["gate"]["failures"]
    assert [failure.startswith("The tool find now fails in 12 trials") for failure in failures] == [True] * fails


@pytest.mark.parametrize(("system", "passes"), [("Help.", True), ("Be lazy.", False)])
def test_a_rename_in_the_code_and_the_cases_is_no_gain_and_hides_no_loss(cli, provider, system, passes):
    settings = {"name": "find", "result": "3 left", "system": "Help."}
    spec = shop(provider, settings)
    accepted(cli, spec)
    settings |= {"name": "get", "system": system}
    spec.dataset[:] = [case | {"expected": "get"} for case in reversed(spec.dataset[1:])]
    result, _ = checked(cli, spec)
    (comparison,) = result["comparisons"]
    assert (comparison["verdict"], comparison["if_right"][0], result["gate"]["passed"]) == ("unclear", 1, passes)
    assert "today's grading fails 11 of its answers that passed as committed" in " ".join(result["conclusion"])
    assert any("passed as committed" in failure for failure in result["gate"]["failures"]) != passes
    assert (len(comparison["gained"]), len(comparison["lost"])) == (0, 0 if passes else 11)


def test_a_renamed_tool_that_never_works_fails_the_check(cli, provider):
    settings = {"name": "find", "result": "3 left", "system": "Help."}
    spec = shop(provider, settings)
    accepted(cli, spec)
    spec.dataset[:] = [case | {"expected": "get"} for case in spec.dataset]
    settings |= {"name": "get", "result": lambda item: "Error: not in stock" if item < "item 2" else "3 left"}
    assert checked(cli, spec)[0]["gate"]["passed"]  # no call that worked is the same, so those may be the model's
    settings["result"] = "Error: name 'number' is not defined"
    (failure,) = checked(cli, spec)[0]["gate"]["failures"]
    assert failure.startswith("The tool get now fails in 12 trials")


@pytest.mark.parametrize(("down", "passes"), [({3, 4}, True), (set(range(1, 12)), False)])
def test_a_tool_that_was_flaky_fails_the_check_only_if_it_is_clearly_worse(cli, provider, down, passes):
    def failing_on(items):
        return lambda item: "Error: timeout" if int(item.split()[1]) in items else "3 left"

    settings = {"name": "find", "result": failing_on({0}), "system": "Help."}
    spec = shop(provider, settings)
    accepted(cli, spec)
    settings["result"] = failing_on(down)
    assert checked(cli, spec)[0]["gate"]["passed"] == passes


@pytest.mark.parametrize(("bugs", "passes"), [((), True), (("question 3", "question 4"), False)])
def test_a_renamed_field_that_old_answers_lack_neither_fails_the_check_nor_hides_a_bug(cli, provider, bugs, passes):
    def spec_with(field, bugs=()):
        async def task(question: str) -> str:
            reply = await ask(question)
            return json.dumps({field: "lost" if question in bugs else reply})

        def right(prediction: str, expected: str) -> bool:
            return json.loads(prediction)[field] == expected

        return Eval("quiz", questions(40), task, [right])

    provider.respond = lambda call: "no" if call.body["messages"][-1]["content"] == "question 0" else "yes"
    accepted(cli, spec_with("topic"))
    spec = spec_with("label", bugs)
    del spec.dataset[0]
    result, _ = checked(cli, spec)
    assert (result["gate"]["passed"], result["comparisons"][0]["if_right"][0]) == (passes, 1)


def test_corrected_cases_fail_both_runs_where_the_new_answers_are_the_same(cli, provider):
    settings = {"name": "find", "result": "3 left", "system": "Help."}
    spec = shop(provider, settings)
    accepted(cli, spec)
    settings["system"] = "Help, please."
    spec.dataset[1:] = [case | {"expected": "get"} for case in spec.dataset[1:]]
    result, _ = checked(cli, spec)
    (failure,) = result["gate"]["failures"]
    assert result["comparisons"][0]["if_right"] is None and "expects 'get', which is not offered" in failure
    spec.dataset[0]["expected"] = "get"
    (failure,) = checked(cli, spec)[0]["gate"]["failures"]
    assert failure.startswith("Every answer now fails called")


@pytest.mark.parametrize(
    ("where", "rows", "fails"),
    [
        ("cases", (0, 1, 2, 3), True),
        ("answers", (0, 1, 2, 3), True),
        ("metric", (0, 1, 2, 3), True),
        ("cases", (0, 1, 2), False),  # one still passes
        ("cases", (4, 5), False),  # these may be corrections
        ("cases", (6, 7, 8), False),  # they never passed
        ("answers", (0, 9, 10, 11), False),
        ("cases", (0, 1, 2, 3, *range(9, 39, 2)), False),  # so many losses may fill a small group by chance
    ],
)
def test_a_change_that_fails_every_case_of_one_name_fails_the_check(cli, provider, where, rows, fails):
    def right(prediction: str, expected: str) -> bool:
        return prediction == expected

    def stricter(prediction: str, expected: str) -> bool:
        return prediction == expected and "sent" not in expected

    stricter.__name__ = "right"
    names = [f"sent {n}" for n in range(4)] + ["lost"] * 2 + ["odd"] * 3 + ["open"] * 30
    answers = [name.replace("odd", "open") for name in names]
    cases = [{"id": n, "question": f"order {n}", "expected": name} for n, name in enumerate(names)]
    provider.respond = lambda call: answers[int(call.body["messages"][-1]["content"].split()[1])]
    ending = [""]

    async def task(question: str) -> str:
        return await ask(question + ending[0])

    accepted(cli, Eval("orders", cases, task, [right]))
    for row in rows:
        if where == "cases":
            cases[row]["expected"] = "late"
        elif where == "answers":
            answers[row], ending[0] = "late", " please"
    spec = Eval("orders", cases, task, [stricter if where == "metric" else right])
    failures = checked(cli, spec)[0]["gate"]["failures"]
    assert [text.startswith("The 4 cases that had sent and passed right") for text in failures] == [True] * fails


@pytest.mark.parametrize(("renamed", "fails"), [(range(2), False), (range(12), True), (range(0, 24, 2), False)])
def test_the_losses_of_small_classes_add_up(cli, provider, renamed, fails):
    cases = [{"id": n, "question": f"{n}", "label": f"card_{'abcdefghijklmno'[n // 2]}"} for n in range(30)]
    answers = [case["label"] for case in cases]
    provider.respond = lambda call: answers[int(call.body["messages"][-1]["content"])]

    def right(prediction: str, label: str) -> bool:
        return prediction == label

    spec = Eval("cards", cases, ask, [right])
    accepted(cli, spec)
    for row in renamed:
        cases[row]["label"] += "_new"
    failures = checked(cli, spec)[0]["gate"]["failures"]
    assert [text.startswith("The 12 cases that had card_") for text in failures] == [True] * fails


@pytest.mark.parametrize("form", ["{}", '["{}"]', '[{{"name": "{}"}}]'])
@pytest.mark.parametrize(
    ("offered", "answered", "expected", "missing"),
    [
        ("fraud_report", "fraud_report", "fraud", "fraud"),
        ("fraud", "fraud", "fraud_report", "fraud_report"),
        ("fraud_report", "fraud_report", "fraud_report", None),
        ("fraud", "fraud", "billing", None),  # a correction
        ("fraud.", "billing", "fraud", None),  # it may be luck
        ("scams", "fraud", "fraud", None),  # the model does without the name
    ],
)
def test_a_half_made_rename_of_one_case_fails_the_check(cli, provider, form, offered, answered, expected, missing):
    def right(prediction: str, label: str) -> bool:
        return form.format(prediction) == label

    async def task(question: str) -> str:
        if question == "19":
            return "billing"
        return (await complete(question, system=f"Choose from billing, {names[0]}", model="gpt-4o")).text

    names = ["fraud", "fraud"]
    provider.respond = lambda call: names[1] if call.body["messages"][-1]["content"] == "0" else "billing"
    cases = [{"id": n, "question": f"{n}", "label": form.format("billing" if n else "fraud")} for n in range(20)]
    spec = Eval("cards", cases, task, [right])
    accepted(cli, spec)
    names[:], cases[0]["label"] = (offered, answered), form.format(expected)
    failures = checked(cli, spec)[0]["gate"]["failures"]
    assert [f"expects '{missing}'" in text for text in failures] == [True] * bool(missing)


def test_a_tools_word_about_a_password_is_stored_as_it_is(cli, provider):
    accepted(cli, shop(provider, {"name": "find", "result": '{"password": "required"}', "system": "Help."}))
    assert "masked" not in Path("baselines/shop.calls.jsonl").read_text()


def test_a_renamed_tool_fails_the_check_though_the_prompt_keeps_its_old_name(cli, provider):
    settings = {"name": "find", "result": "3 left", "system": "Use find."}
    spec = shop(provider, settings)
    for case in spec.dataset[1:]:
        case["expected"] = "help"
    settings["system"] = "Use find to help."
    accepted(cli, spec)
    settings["name"] = "look"
    assert any("expects 'find'" in text for text in checked(cli, spec)[0]["gate"]["failures"])


@pytest.mark.parametrize(
    ("system", "failure"), [("Say bug, or compliance if legal.", "gets 'compliance'"), ("Say bug or legal!", "")]
)
def test_a_lost_case_that_gets_a_new_name_which_no_case_expects_fails_the_check(cli, provider, system, failure):
    async def task(question: str) -> str:
        return (await complete(question, system=prompt, model="gpt-4o")).text

    prompt, first = "Say bug or legal.", "legal"
    provider.respond = lambda call: first if call.body["messages"][-1]["content"] == "0" else "bug"
    spec = Eval(
        "a", [{"id": n, "question": f"{n}", "expected": "bug" if n else "legal"} for n in range(20)], task, [same]
    )
    accepted(cli, spec)
    prompt, first = system, "compliance"
    assert [failure in text for text in checked(cli, spec)[0]["gate"]["failures"]] == [True] * bool(failure)
    spec.dataset.append({"id": 20, "question": "20", "expected": "compliance"})
    assert checked(cli, spec)[0]["gate"]["passed"]  # the class is meant, so an old case may stray into it


@pytest.mark.parametrize(
    ("arguments", "passes"),
    [({"order": 1}, False), ({"item": 2, "order": 1}, True), ({"item": 2, "order": None}, True)],
)
def test_a_new_argument_fails_the_check_only_in_place_of_an_expected_one(cli, provider, arguments, passes):
    def agent_with(tool):
        async def agent(question: str) -> str:
            return (await complete(question, tools=[tool], model="gpt-4o")).text

        return Eval("shop", cases, agent, [right])

    def right(tool_calls: list[ToolCall], expected: list[dict]) -> bool:
        return match_tool_calls(tool_calls, expected).share == 1

    def find(item: int = 0) -> str:
        return "3 left"

    def wider(item: int = 0, order: int | None = None) -> str:
        return "3 left"

    def respond(call):
        last = call.body["messages"][-1]
        asked = first if last["content"] == "0" else {"item": 1}
        return Reply("", tool_calls=[("find", asked)]) if last["role"] == "user" else "Done."

    provider.respond, first, wider.__name__ = respond, {"item": 1}, "find"
    cases = [{"id": n, "question": f"{n}", "expected": [{"name": "find", "arguments": {"item": 1}}]} for n in range(20)]
    accepted(cli, agent_with(find))
    first = arguments
    assert checked(cli, agent_with(wider))[0]["gate"]["passed"] == passes


def test_a_free_answer_that_was_a_prompts_example_is_no_name(cli, provider):
    async def task(question: str) -> str:
        return (await complete(question, system=prompt, model="gpt-4o")).text

    prompt, answers = "Name a city, such as town0.", [f"town{n}" for n in range(20)]
    provider.respond = lambda call: answers[int(call.body["messages"][-1]["content"])]
    spec = Eval("a", [{"id": n, "question": f"{n}", "expected": f"town{n}"} for n in range(20)], task, [same])
    accepted(cli, spec)
    prompt, answers[0] = "Name a city.", "unknown"
    assert checked(cli, spec)[0]["gate"]["passed"]


@pytest.mark.parametrize("how", ["in", "str", "=="])
def test_a_metric_that_reads_a_masked_result_keeps_its_committed_score_and_is_not_scored_again(
    cli, provider, how, monkeypatch
):
    def found(tool_calls: list[ToolCall]) -> bool:
        result = tool_calls[0].result
        if how == "==":
            return result == "user | password\nalice | sunflower"
        return "sunflower" in (str(result) if how == "str" else result)

    settings = {"name": "find", "result": "user | password\nalice | sunflower", "system": "Help."}
    spec = shop(provider, settings)
    spec.metrics = [*spec.metrics, found]
    cli("--name", "first", on=spec)
    cli("score", "first", "--name", "here", on=spec)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("TASTETEST_SECRET", "the-key-of-another-machine")
        cli("score", "first", "--name", "again", on=spec)
    assert set(column("here", "found")) == {"1"}
    assert (set(column("again", "called")), set(column("again", "found"))) == ({"1"}, {""})
    cli("accept", "first", on=spec)
    assert [each["base_mean"] for each in checked(cli, spec)[0]["comparisons"]] == [1, 1]
    settings["result"] = "Nobody."
    assert not checked(cli, spec)[0]["gate"]["passed"]


def test_keys_and_passwords_in_a_tools_result_reach_no_file(cli, provider):
    hidden = [
        "sk_live_51Hq8Zr2LmX0aB7cD4eF9gH",
        "correct horse battery staple",
        "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC",
        "f1b9c3d7e5f6a2b8",
        "Zq4ab12cd9",
    ]
    pem = f"-----BEGIN PRIVATE KEY-----\n{hidden[2]}\n-----END PRIVATE KEY-----"
    result = json.dumps({"key": hidden[0], "password": hidden[1], "pem": pem, "token": "USDC-2024"})
    result += f' pwd: "Not provided" api_key={hidden[3]} <password>{hidden[4]}</password> secret=app.KEY_V2'
    spec = shop(provider, {"name": "find", "result": result, "system": "Help."})
    asks = provider.respond
    provider.respond = lambda call: (
        asks(call) if len(call.body["messages"]) < 3 else f"It says {result}, or {hidden[0][:26]}..."
    )
    accepted(cli, spec)
    assert provider.calls[-1].body["messages"][-1]["content"] == result
    assert checked(cli, spec)[0]["unchanged"]
    written = b"".join(path.read_bytes() for path in Path.cwd().rglob("*") if path.is_file())
    assert b"USDC-2024" in written and b"Not provided" in written and b"app.KEY_V2" in written
    assert hidden[0][:26].encode() not in written
    assert not [secret for secret in hidden if secret.encode() in written]


@pytest.mark.parametrize(
    "form", ['{"user": "alice", "password": "VALUE"}', "user | password\nalice | VALUE", "mysql -u alice -pVALUE"]
)
@pytest.mark.parametrize("password", ["sunflower", "hunter2"])
def test_a_plain_password_is_masked_in_the_tools_result_that_names_it(cli, provider, form, password):
    spec = shop(provider, {"name": "find", "result": form.replace("VALUE", password), "system": "Help."})
    accepted(cli, spec)
    assert password in provider.calls[-1].body["messages"][-1]["content"]
    assert checked(cli, spec)[0]["unchanged"]
    written = b"".join(path.read_bytes() for path in Path.cwd().rglob("*") if path.is_file())
    assert b"alice" in written and password.encode() not in written


def test_a_bug_in_a_tool_fails_the_check_though_only_new_cases_meet_it(cli, provider):
    settings = {"name": "find", "system": "Help."}
    settings["result"] = lambda item: "Error: NameError: name 'x' is not defined" if "new" in item else "3 left"
    spec = shop(provider, settings)
    accepted(cli, spec)
    spec.dataset.extend({"id": f"n{n}", "question": f"new {n}", "expected": "find"} for n in range(3))
    (failure,) = checked(cli, spec)[0]["gate"]["failures"]
    assert failure.startswith("The tool find now fails in 3 trials")
    settings["result"] = lambda item: "Error: no such item" if "new" in item else "3 left"
    assert checked(cli, spec)[0]["gate"]["passed"]


def test_a_tool_that_a_model_makes_up_in_a_case_or_two_does_not_fail_the_check(cli, provider):
    settings = {"name": "find", "result": "3 left", "system": "Help."}
    spec = shop(provider, settings)
    accepted(cli, spec)
    asks, settings["system"] = provider.respond, "Help, please."

    def respond(call):
        if call.body["messages"][-1]["content"] in ("item 1", "item 2"):
            return Reply("", tool_calls=[("search", {})])
        return asks(call)

    provider.respond = respond
    assert checked(cli, spec)[0]["gate"]["passed"]


def test_an_answer_that_holds_a_token_of_an_earlier_run_keeps_its_committed_score(cli, provider, monkeypatch):
    draw = count()

    async def task(question: str) -> str:
        token = f"session-token-of-this-run-{next(draw):04}"
        messages = [
            {"role": "user", "content": question},
            {"role": "tool", "tool_call_id": "a", "content": json.dumps({"token": token})},
        ]
        await httpx2.AsyncClient().post(
            f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
            json={"model": "gpt-4o", "messages": messages},
            headers={"authorization": f"Bearer {KEY}"},
        )
        return f"Use {token}."

    def brief(prediction: str) -> bool:
        return len(prediction) < 40

    spec = Eval("quiz", questions(8), task, [brief])
    accepted(cli, spec)
    monkeypatch.setattr(secrets, "_registry", secrets._Registry())
    result, _ = checked(cli, spec)
    (comparison,) = result["comparisons"]
    assert (result["gate"]["passed"], comparison["base_mean"], comparison["if_right"]) == (True, 1, None)


def test_a_tools_error_with_a_password_reads_the_same_the_first_time_and_later(cli, provider):
    def fail(item):
        raise RuntimeError("login failed: {'password': 'Wq7!xk29Lp'}")

    spec = shop(provider, {"name": "find", "result": fail, "system": "Help."})
    cli("--concurrency", "1", on=spec)
    (error,) = {call.body["messages"][-1]["content"] for call in provider.calls if len(call.body["messages"]) > 2}
    assert "login failed" in error and "Wq7" not in error


def test_a_secret_that_the_model_never_saw_is_not_put_into_its_stored_answer(cli, provider, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "shop-5d1e9f70b3a8c246")

    def fail(item):
        raise RuntimeError(f"refused {os.environ['SHOP_TOKEN']}")

    def keeps_quiet(prediction: str) -> bool:
        return "refused" in prediction and os.environ["SHOP_TOKEN"] not in prediction

    spec = shop(provider, {"name": "find", "result": fail, "system": "Help."})
    spec.metrics, asks = [keeps_quiet], provider.respond
    provider.respond = lambda call: (
        asks(call) if len(call.body["messages"]) < 3 else call.body["messages"][-1]["content"]
    )
    cli("--name", "run", on=spec)
    cli("score", "run", "--name", "again", on=spec)
    assert column("run", "keeps_quiet") == column("again", "keeps_quiet") == ["1"] * 12


def test_tokens_that_a_tool_made_stop_neither_a_later_check_nor_score(cli, provider, monkeypatch):
    draw = count()
    settings = {"name": "find", "system": "Help."}
    settings["result"] = lambda item: json.dumps({"token": f"test-access-token-of-run-{next(draw)}"})
    spec = shop(provider, settings)
    accepted(cli, spec)
    monkeypatch.setattr(secrets, "_registry", secrets._Registry())  # as in a new process
    assert cli("score", "latest", "--name", "again", on=spec).code == 0
    assert column("again", "called") == ["1"] * 12
    assert checked(cli, spec)[0]["gate"]["passed"]


def test_a_reply_that_repeats_a_tools_token_needs_no_other_token_to_be_replayed(cli, provider, monkeypatch):
    settings = {"name": "find", "system": "Help."}
    settings["result"] = lambda item: json.dumps({"token": f"test-access-token-of-order-{item.split()[1]}"})
    spec = shop(provider, settings)
    asks = provider.respond
    provider.respond = lambda call: (
        asks(call) if len(call.body["messages"]) < 3 else call.body["messages"][-1]["content"]
    )
    accepted(cli, spec)
    monkeypatch.setattr(secrets, "_registry", secrets._Registry())
    spec.dataset.reverse()
    result, _ = checked(cli, spec, "--concurrency", "1")
    assert (result["sent"], result["gate"]["passed"]) == (0, True)


def test_what_is_unchanged_meets_any_margin_unless_it_is_drawn_again(cli, quiz):
    accepted(cli, quiz)
    result, _ = checked(cli, quiz, "--margin", "5%")
    assert (result["gate"]["passed"], result["comparisons"][0]["no_worse"]) == (True, True)
    assert cli("check", "--margin", "5%", "--fresh", on=quiz).code == 1


def test_a_missing_key_is_no_bug_in_the_task(cli, provider, monkeypatch):
    async def task(question: str) -> str:
        return await ask(f"{await ask(question)} {ending}")

    spec, ending = Eval("quiz", questions(12), task, [same]), "."
    accepted(cli, spec)
    ending = "!"
    monkeypatch.setenv("OPENAI_API_KEY", PLACEHOLDER_KEY)
    (failure,) = checked(cli, spec)[0]["gate"]["failures"]
    assert "OPENAI_API_KEY is not set" in failure


def test_an_answer_with_a_masked_secret_is_unchanged(cli, provider):
    provider.respond = lambda call: f"The key is {KEY}"
    spec = Eval("quiz", questions(3), ask, [same])
    accepted(cli, spec)
    result, text = checked(cli, spec)
    assert result["unchanged"] and "No answer has changed." in text
    assert cli("check", "--fresh", on=spec).code == 0
    assert not [path for path in Path().rglob("*.jsonl") if KEY in path.read_text()]
