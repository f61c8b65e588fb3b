import csv
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings
from provider import Provider

from tastetest import complete
from tastetest.cli import run_command
from tastetest.gateway.providers import PROVIDERS

ROOT = Path(__file__).parents[1]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits or terminals")
settings.register_profile("seeded", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("seeded")
# LiteLLM reads these when it is imported. Without them it fetches files, and loads a .env.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True", LITELLM_MODE="PRODUCTION"
)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test may see a real key or address, not even through .env, which a set variable overrides."""
    for variable in list(os.environ):
        if variable.startswith(("AWS_", "GOOGLE_", "GEMINI_", "VERTEX", "COHERE_", "CO_API_")):
            monkeypatch.delenv(variable)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    for known in PROVIDERS.values():
        for variable in filter(None, (known.key_variable, known.other_key_variable)):
            monkeypatch.setenv(variable, "")
        if known.url_variable:
            monkeypatch.setenv(known.url_variable, "http://127.0.0.1:9/v1")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each subprocess compiles ragas again
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def provider(monkeypatch):
    with Provider() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path):
    """The command line, over the shipped evals or over `on`, writing to the test's own folder."""

    def run(*arguments, on=None):
        if on:
            chosen = [on]
        elif arguments[:1] in [("compare",), ("list",), ("new",)] and not find_spec("ragas"):
            chosen = []
        else:
            pytest.importorskip("ragas")  # the shipped evals use it
            import evals

            chosen = [evals.discount, evals.qa, evals.tutor]
        out = [] if arguments[:1] == ("new",) else ["--out", str(tmp_path)]
        capsys.readouterr()
        code = run_command(chosen, [*map(str, arguments), *out])
        return Ran(code, *capsys.readouterr())

    return run


@pytest.fixture
def spawn(tmp_path):
    """evals.py, or another `script`, in a process of its own, for signals and limits."""
    processes = []

    def start(*arguments, script=ROOT / "evals.py", **options):
        if script == ROOT / "evals.py":
            pytest.importorskip("ragas")
        command = [sys.executable, script, *map(str, arguments), "--out", tmp_path]
        processes.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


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
