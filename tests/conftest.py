"""The fixtures that every folder shares. Plain helpers are in `support`."""

import gc
import json
import os
import shlex
import socket
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import certifi
import pytest
from hypothesis import HealthCheck, settings
from support import forking
from support.helpers import ROOT
from support.provider import Provider

from tastetest.cli import run_command
from tastetest.gateway.providers import PROVIDERS

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=150,
    database=None,
    deadline=None,  # a busy machine is no failure
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# LiteLLM reads these when it is imported. Without them it fetches files, and loads a .env.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True", LITELLM_MODE="PRODUCTION"
)


os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin, and the workers already fill the cores
os.environ["RAYON_NUM_THREADS"] = os.environ["CANDLE_NUM_THREADS"] = "1"  # as do those of the local model
sys.dont_write_bytecode = False  # or each worker compiles every test again


def pytest_configure(config):
    """The first process keeps the fork servers, and its workers are given their address."""
    config.forks = getattr(config, "workerinput", {}).get("forks")
    if forking.CAN_FORK and not config.forks:
        servers = forking.ForkServers()
        config.add_cleanup(servers.close)
        config.forks = servers.address


def pytest_xdist_setupnodes(config, specs):
    """Fork the workers too, or each would spend as long on its imports as on a few hundred tests."""
    for spec in specs:
        if config.forks and spec.popen and not spec.python:
            spec.python = shlex.join([sys.executable, forking.__file__, config.forks])


def pytest_configure_node(node):
    node.workerinput["forks"] = node.config.forks


def pytest_collection():
    gc.disable()


def pytest_collection_finish():
    """The imports leave a million objects that never die, so the collector is told to pass them over."""
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


@pytest.fixture(autouse=True)
def late_imports_frozen():
    """The same for a library that a test imports, or each full collection would stall a later test's clock."""
    before = len(sys.modules)
    yield
    if len(sys.modules) > before + 100:
        gc.collect()
        gc.freeze()


@pytest.fixture(scope="session")
def dead_url():
    """An address where nothing answers. Its port is held, so that no other program can."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="session")
def one_certificate(tmp_path_factory):
    """A bundle of one certificate. Each HTTP client loads its bundle, and a whole one costs more than most tests."""
    first, end, _ = Path(certifi.where()).read_bytes().partition(b"-----END CERTIFICATE-----\n")
    path = tmp_path_factory.mktemp("certificates") / "one.pem"
    path.write_bytes(first + end)
    return path


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, dead_url):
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
            monkeypatch.setenv(known.url_variable, f"{dead_url}/v1")
    monkeypatch.setenv("TASTETEST_SECRET", "the-key-of-the-tests-0123456789")  # or one is made in the home folder
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # a new project's tests need none
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each subprocess compiles ragas again
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def provider(monkeypatch, one_certificate):
    monkeypatch.setenv("SSL_CERT_FILE", str(one_certificate))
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
def spawn(tmp_path, python):
    """evals.py, or another `script`, in a process of its own. With `imports` it is forked, as by `python`."""
    processes = []

    def start(*arguments, script=ROOT / "evals.py", imports=None, **options):
        if script == ROOT / "evals.py":
            pytest.importorskip("ragas")
        if imports:
            return python(script, *arguments, "--out", tmp_path, imports=imports, **options)
        command = [sys.executable, script, *map(str, arguments), "--out", tmp_path]
        processes.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def python(pytestconfig):
    """Starts `python ARGUMENTS` with `imports` already done, which is far quicker than a new interpreter."""
    processes = []

    def start(*arguments, imports=forking.ENGINE, limits=None):
        processes.append(forking.start_python(pytestconfig.forks, imports, arguments, limits))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def no_backoff(monkeypatch):
    """Retries follow at once, unless the server asks for a wait, since each draw of the jitter is 0."""
    monkeypatch.setattr("random.uniform", lambda low, high: 0)
