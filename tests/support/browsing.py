"""Experiments to show, keys to press and a check of accessibility, for the tests of the page."""

import base64
from pathlib import Path

from support.helpers import ROOT, wait_until, write_rows
from tastetest.store.labels import Labels
from tastetest.store.runs import load

AXE = ROOT / ".ci/node_modules/axe-core/axe.min.js"
PHONE = {"width": 360, "height": 700}
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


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


def shown_ids(page):
    return page.locator("tbody th a").evaluate_all("links => links.map(link => link.dataset.id)")


def labels_of(name):
    found = Labels(load(Path(f"experiments/{name}.csv"))).current()
    return {row: (label.value, label.note, label.drawn) for row, label in found.items()}


def wait_for(page, condition):
    wait_until(lambda: page.wait_for_timeout(10) or condition())


def wait_for_replies(page):
    """Wait until the page has had a reply to every label, and so no longer objects to being closed."""
    wait_for(page, lambda: page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))"))


def serious_faults(page):
    """What axe-core finds on the screen."""
    page.evaluate(AXE.read_text(encoding="utf-8"))
    found = page.evaluate("axe.run({ preload: false })")["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    return [(each["id"], each["nodes"][0]["html"], each["nodes"][0]["failureSummary"]) for each in serious]
