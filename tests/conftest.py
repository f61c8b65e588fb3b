import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings
from support.helpers import ROOT
from support.provider import Provider

from tastetest.cli import run_command
from tastetest.gateway.providers import PROVIDERS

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
        if on is None:
            import evals

        chosen = [on] if on else [evals.discount, evals.qa, evals.tutor]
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
        command = [sys.executable, script, *map(str, arguments), "--out", tmp_path]
        processes.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
