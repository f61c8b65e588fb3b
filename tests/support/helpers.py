"""Small datasets, tasks and metrics, and readers of what a run wrote."""

import csv
import json
import os
import time
from pathlib import Path

import pytest

from tastetest import complete

ROOT = Path(__file__).parents[2]


posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits or terminals")


def wait_until(condition):
    deadline = time.monotonic() + 45
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def rows_of(name):
    path = Path(name) if str(name).endswith(".csv") else Path("experiments") / f"{name}.csv"
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(name, header):
    return [row[header] for row in rows_of(name)]


def write_rows(path, rows, **dialect):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return os.fspath(path)


def discount_cases(count, path="cases.csv"):
    cases = [
        {"id": n, "customer_profile": f"customer {n}", "expected_discount": 15, "category": f"group {n % 4}"}
        for n in range(count)
    ]
    return write_rows(path, cases)


def questions(count):
    return [{"question": f"question {n}", "expected": "yes"} for n in range(count)]


def same(prediction: str, expected: str) -> bool:
    return prediction == expected


async def ask(question: str) -> str:
    return (await complete(question)).text


def record_of(name):
    return json.loads(Path(f"experiments/{name}.json").read_text(encoding="utf-8"))


def everything_written():
    """The text of every file below the working folder."""
    return "".join(path.read_text(errors="replace") for path in Path().rglob("*") if path.is_file())


def number_in(call):
    return int(call.text.split()[-1])


def discount_reply(value):
    return json.dumps({"reason": "so", "discount_percentage": value})


def scores(path, values, groups=None, metric="score", **columns):
    """A bare experiment CSV, with a row for each of `values`."""
    rows = [{"id": n, "question": f"question {n}", metric: value} for n, value in enumerate(values)]
    for name, cells in {"category": groups, **columns}.items():
        for row, cell in zip(rows, cells or (), strict=False):
            row[name] = cell
    return write_rows(path, rows)
