"""Every `sh` and `python` block of the manual runs, page by page, in a new project."""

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

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
# This suite itself, timings, and installs.
NOT_RUN = re.compile(r"uv run pytest$|benchmarks/|pip install|uv add")
DISCOUNTS = rows_of(ROOT / "evals/datasets/discount_benchmark.csv")


def respond(call):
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, cli, provider, python, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    if "import ray" in text and not find_spec("ray"):
        pytest.skip("needs the ray extra")
    provider.respond = respond
    cli("new", "project")
    monkeypatch.chdir("project")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    for language, title, body in BLOCK.findall(text):
        commands = []
        if title:
            Path(title).write_text(body, encoding="utf-8")
        elif language == "python":
            commands = [["python", "-c", body]]
        elif language == "sh":
            lines = [shlex.split(line, comments=True) for line in body.replace("\\\n", "").splitlines()]
            commands = [words for words in lines if words and not NOT_RUN.search(" ".join(words))]
        for words in commands:
            if words[0] == "cd":
                monkeypatch.chdir(words[1])
                continue
            # Local models would take minutes here; test_models.py runs a real one.
            words = [word.replace("local/", "openai/") for word in words[2 if words[0] == "uv" else 0 :]]
            process = start(words, python)
            out, err = process.communicate()
            assert process.returncode == 0, f"{words}\n{out}\n{err}"
