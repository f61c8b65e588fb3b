"""Every `sh` and `python` block of the manual runs, page by page, in a new project, and every link leads somewhere.

A block with a title is written to that file. A command must exit 0, unless it ends in a comment such as `# exits 1`.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.forking import EVERYTHING
from support.helpers import ROOT, rows_of
from support.schemas import example

from tastetest.store.labels import Labels
from tastetest.store.runs import load

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
# This suite itself, timings, and installs.
NOT_RUN = re.compile(r"uv run pytest$|benchmarks/|pip install|uv add")
DISCOUNTS = rows_of(ROOT / "evals/datasets/discount_benchmark.csv")
MESSAGES = rows_of(ROOT / "src/tastetest/starters/classify/evals/datasets/messages.csv")
TOPICS = {row["text"]: row["topic"] for row in MESSAGES}
BRUSH_OFF = "See our website."
TUNED_RUBRIC = "Fail an answer that sends the customer elsewhere."

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def respond(call):
    """A model that is right enough for the manual's gates, and wrong where a page shows a failure."""
    if call.schema and call.text in TOPICS and "Guess" not in call.system:
        return json.dumps({"topic": TOPICS[call.text]})
    if TUNED_RUBRIC in call.system and BRUSH_OFF in call.text:
        return json.dumps({"reason": "It is no help.", "verdict": "fail"})
    if not call.schema and BRUSH_OFF in call.text:  # the writer has read a disagreement with the judge
        return f"<new_prompt>{TUNED_RUBRIC}</new_prompt>"
    if call.schema and "discount_percentage" in call.schema["properties"]:  # well enough for the manual's floors
        right = next((row["expected_discount"] for row in DISCOUNTS if row["customer_profile"] in call.text), 0)
        return json.dumps({"reason": "By the rules.", "discount_percentage": float(right)})
    if call.schema and "cases" in call.schema["properties"]:
        return json.dumps({"cases": [{"question": f"Why {hash(call.text)} and {n}?"} for n in range(5)]})
    return json.dumps(example(call.schema, call.schema)) if call.schema else "An answer."


def start(words, python):
    """Python and its console scripts are forked, so that ragas and the SDKs are imported once for all the pages."""
    if words[0] == "python":
        return python(*words[1:], imports=EVERYTHING)
    if words[0] in ("tastetest", "pytest") and os.name == "posix":
        return python(shutil.which(words[0]), *words[1:], imports=EVERYTHING)
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def write_log():
    """The log that the reader brings, in which every other answer is bad."""
    with Path("chats.jsonl").open("w", encoding="utf-8") as log:
        for number in range(50):
            question = {"role": "user", "content": f"Where is order {number}?"}
            answer = {"role": "assistant", "content": BRUSH_OFF if number % 2 else "It ships today."}
            print(json.dumps({"messages": [question, answer]}), file=log)


def label(names):
    """What the reader does in `view`, which would wait for Ctrl-C."""
    for name in names:
        run = load(Path(f"evals/experiments/{name}.csv"))
        verdicts = ["fail" if trial.output.text == BRUSH_OFF else "pass" for trial in run.trials]
        Labels(run).adopt({row: {"label": verdict, "drawn": True} for row, verdict in enumerate(verdicts)})


def commands_in(language, body):
    """The words of each command in a block, with the exit code that it should give."""
    if language == "python":
        yield ["python", "-c", body], 0
    if language != "sh":
        return
    for line in body.replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if not words or NOT_RUN.search(" ".join(words)):
            continue
        if words[:2] == ["uv", "run"]:
            words = words[2:]
        stated = re.search(r"# exits (\d+)$", line)
        # Local models would take minutes here; test_models.py runs a real one.
        yield [word.replace("local/", "openai/") for word in words], int(stated[1]) if stated else 0


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_the_examples_run(page, cli, provider, python, monkeypatch):
    text = page.read_text(encoding="utf-8")
    if "import ray" in text and not find_spec("ray"):
        pytest.skip("needs the ray extra")
    if "run_python(" in text and not find_spec("eryx"):
        pytest.skip("needs the sandbox extra")
    provider.respond = respond
    cli("new", "project")
    monkeypatch.chdir("project")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    write_log()

    for language, title, body in BLOCK.findall(text):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(body, encoding="utf-8")
            continue
        for words, code in commands_in(language, body):
            if words[0] == "cd":
                monkeypatch.chdir(words[1])
            elif words[:2] == ["tastetest", "view"] and "--html" not in words:
                label(words[2:])
            else:
                process = start(words, python)
                out, err = process.communicate()
                assert process.returncode == code, f"{words}\n{out}\n{err}"
