"""tastetest beside its peers, each on a loopback server of the same kind.

uv run python benchmarks/against_peers.py [--work NAME]... [--tool NAME]... [--rounds N] [--at-once N]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness import EVALS, ROOT, Timing, stand_in, timed, write_dataset
from support.provider import Limit

from prompt import DISCOUNT_PROMPTS

HERE = Path(__file__).resolve().parent
# tool: (its script, what to install)
PEERS = {
    "pydantic-evals": ("with_pydantic_evals.py", ("pydantic-evals==2.85.*", "openai[aiohttp]==3.77.*")),
    "inspect": ("with_inspect.py", ("inspect-ai==0.3.299", "openai==3.77.*")),
    "ragas": ("with_ragas.py", ("ragas==0.4.3", "langchain-community<0.4.2", "openai[aiohttp]==3.77.*")),
}
TUNED = {f"{peer} tuned": peer for peer in PEERS}
PLAIN, OWN_CLIENT = "tastetest, plain metric", "tastetest, own client"
OURS = {
    "tastetest": EVALS,
    PLAIN: [sys.executable, HERE / "plain_evals.py"],
    OWN_CLIENT: [sys.executable, HERE / "own_client_evals.py"],
}
IMPORT = "importing ragas"
TOKENS_PER_CALL = 210  # the mean over write_dataset's rows, as the stand-in counts them


@dataclass(frozen=True)
class Work:
    rows: int
    delay: float = 0
    limit: dict[str, Any] | None = None
    tools: tuple[str, ...] = ("tastetest", *PEERS, *TUNED)
    at_once: int = 256
    """How many calls a tuned peer makes at once."""


@dataclass(order=True)
class Result:
    seconds: float
    notes: str
    was_stopped: bool = False


def limited(*more_tools: str, **limit: Any) -> Work:
    """Tuned peers are told what fits: 50 calls a second of 1 s each are 50 at once, and a few more fill the gaps."""
    return Work(1000, 1, {"per_second": 50} | limit, ("tastetest", *more_tools, *PEERS, *TUNED), at_once=55)


WORK = {
    "10": Work(10, tools=("tastetest", PLAIN, IMPORT, *PEERS, *TUNED)),
    "200-slow": Work(200, 2),
    "request-limit": limited(OWN_CLIENT),
    "token-limit": limited(per_second=50 * TOKENS_PER_CALL, counts="tokens"),
    "no-headers": limited(headers=False),
    "sliding": limited(sliding=True),
    "sliding-no-headers": limited(sliding=True, headers=False),
    "20000": Work(20_000, tools=("tastetest", PLAIN, *PEERS, *TUNED)),
    "200000": Work(200_000, tools=("tastetest",)),
}


def python_of(peer: str) -> Path:
    """The Python of the peer's own environment, which is made when first needed."""
    script, requirements = PEERS[peer]
    environment = HERE / ".environments" / script.removesuffix(".py")
    python, ready = environment / "bin" / "python", environment / "ready"
    if not ready.exists():
        subprocess.run(["uv", "venv", "-q", "--clear", "--python", sys.executable, environment], check=True)
        subprocess.run(
            ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", python, *requirements], check=True, cwd=ROOT
        )
        ready.touch()
    return python


def command(tool: str, dataset: Path, at_once: int) -> list[Any]:
    if tool == IMPORT:
        return [sys.executable, "-c", "from ragas.metrics import discrete_metric"]
    if tool in OURS:
        model = [] if tool == OWN_CLIENT else ["--model", "gpt-4o"]
        return [*OURS[tool], *model, "--dataset", dataset, "--out", dataset.parent]
    if tool in TUNED:
        return [*command(TUNED[tool], dataset, at_once), at_once]
    return [python_of(tool), HERE / "peers" / PEERS[tool][0], dataset]


def run_once(work: Work, tool: str, most_seconds: float) -> tuple[Timing, int]:
    """The process's timing, and how many of its calls the server refused."""
    with tempfile.TemporaryDirectory() as folder, stand_in() as provider:
        words = command(tool, write_dataset(Path(folder) / "cases.csv", work.rows), work.at_once)
        provider.delay, provider.limit = work.delay, work.limit and Limit(**work.limit)
        env = provider.env | {"BENCHMARK_PROMPT": DISCOUNT_PROMPTS["baseline"]}
        if tool in OURS:
            env["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "src")])
        return timed(words, Path(folder), env, 1200 if tool in OURS else most_seconds), provider.refused


def measure(work: Work, tool: str, most_seconds: float) -> Result:
    timing, refused = run_once(work, tool, most_seconds)
    if timing.code == -9:
        return Result(timing.seconds, f"stopped at {most_seconds:g} s", was_stopped=True)
    counted = re.search(r"(\d+) of \d+ scored", timing.output)
    if not counted and tool != IMPORT:
        raise SystemExit(f"{tool} failed:\n{timing.output[-2000:]}")
    scored = int(counted[1]) if counted else work.rows
    notes = [f"{timing.seconds:.2f} s", f"{timing.user_seconds + timing.kernel_seconds:.1f} s of CPU"]
    notes.append(f"{timing.megabytes:.0f} MB")
    if scored < work.rows:
        notes.append(f"lost {1 - scored / work.rows:.0%} of rows")
    if work.limit:
        notes.append(f"{refused / (refused + scored):.1%} refused")
    return Result(timing.seconds, ", ".join([*notes, f"load {os.getloadavg()[0]:.1f}"]))


def measure_all(work: Work, tools: list[str], rounds: int, most_seconds: float) -> dict[str, list[Result]]:
    """The tools take turns, so that a slow spell of the machine falls on all of them."""
    results: dict[str, list[Result]] = {tool: [] for tool in tools}
    for tool in tools * rounds:
        if not any(result.was_stopped for result in results[tool]):
            results[tool].append(measure(work, tool, most_seconds))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", action="append", choices=WORK)
    parser.add_argument("--tool", action="append", choices=[*OURS, IMPORT, *PEERS, *TUNED], help="else the work's own")
    parser.add_argument("--rounds", type=int, help="by default 3 for 10 rows, and 1 for the longer works")
    parser.add_argument("--at-once", type=int, help="how many calls the tuned peers make at once")
    parser.add_argument("--most-seconds", type=float, default=120, help="after which a peer is stopped for good")
    arguments = parser.parse_args()
    for tool in arguments.tool or PEERS:
        if (peer := TUNED.get(tool, tool)) in PEERS:
            python_of(peer)  # so that no install overlaps a run
    measure(WORK["10"], "tastetest", 60)  # compiles our bytecode, as the peers' is
    for name in arguments.work or WORK:
        work = replace(WORK[name], at_once=arguments.at_once or WORK[name].at_once)
        rounds = arguments.rounds or (3 if work.rows <= 10 else 1)
        for tool, runs in measure_all(work, arguments.tool or list(work.tools), rounds, arguments.most_seconds).items():
            runs.sort()
            spread = f"  [{runs[0].seconds:.2f} to {runs[-1].seconds:.2f}]" if len(runs) > 1 else ""
            print(f"{name:19} {tool:24} {runs[len(runs) // 2].notes}{spread}", flush=True)


if __name__ == "__main__":
    main()
