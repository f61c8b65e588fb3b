"""A real Chromium and a real `tastetest view`, for the tests of the page."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, write_rows
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
AXE = ROOT / ".ci/node_modules/axe-core/axe.min.js"
PHONE = {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """A tab that fails the test on any script error, or any request that is not for the page's own data."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    context.set_default_timeout(60_000)
    faults, opened = [], []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))

    def check(request):
        address = request.url.partition("#")[0]
        if request.is_navigation_request():
            opened.append(address)
        elif not address.startswith("data:") and not (request.method == "POST" and address.startswith(tuple(opened))):
            faults.append(address)

    context.on("request", check)
    yield context.new_page()
    context.close()
    assert faults == []


@pytest.fixture
def view(tmp_path):
    """Starts `tastetest view` on the test's folder, and gives its address. `view.processes` has each server."""

    def start(*arguments):
        command = [sys.executable, "-m", "tastetest", "view", *arguments, "--no-browser", "--out", tmp_path]
        start.processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return start.processes[-1].stdout.readline().strip()

    start.processes = []
    yield start
    for process in start.processes:
        process.kill()
        process.communicate()


def experiment(name, values, **columns):
    """A bare CSV in `experiments/`. A column is a list, or one value for every row."""
    Path("experiments").mkdir(exist_ok=True)
    size = len(values)
    inputs = {"id": [f"case-{n}" for n in range(size)], "question": [f"question {n}" for n in range(size)]}
    inputs |= {key: columns.pop(key) for key in ("id", "question", "category") if key in columns}
    answers = (
        {}
        if {"completion", "actual_output"} & set(columns)
        else {"response": [f"{name} says {n}" for n in range(size)]}
    )
    every = inputs | answers | {"score": values} | columns
    rows = [{key: own[n] if isinstance(own, list) else own for key, own in every.items()} for n in range(size)]
    return write_rows(f"experiments/{name}.csv", rows)


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def serious_faults(page):
    """What axe-core finds on the screen."""
    page.evaluate(AXE.read_text(encoding="utf-8"))
    found = page.evaluate("axe.run({ preload: false })")["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    return [(each["id"], each["nodes"][0]["html"], each["nodes"][0]["failureSummary"]) for each in serious]
