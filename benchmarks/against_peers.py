"""tastetest beside its peers, on one loopback server, taking turns.

uv run python benchmarks/against_peers.py [--rounds N] [--work NAME]... [--tool NAME]...
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import EVALS, ROOT, stand_in, timed, write_dataset
from provider import Limit

from prompt import DISCOUNT_PROMPTS

HERE = Path(__file__).resolve().parent
PYDANTIC_EVALS = ("pydantic-evals==2.85.*", "openai[aiohttp]==3.77.*")
# tool: (what to install, its script and arguments)
PEERS = {
    "pydantic-evals": (PYDANTIC_EVALS, ["with_pydantic_evals.py"]),
    "pydantic-evals tuned": (PYDANTIC_EVALS, ["with_pydantic_evals.py", "tuned"]),
    "inspect": (("inspect-ai==0.3.299", "openai==3.77.*"), ["with_inspect.py"]),
    "ragas": (("ragas==0.4.3", "langchain-community<0.4.2", "openai==3.77.*"), ["with_ragas.py"]),
}
PLAIN, OWN_CLIENT = "tastetest, plain metric", "tastetest, own client"
OURS = {
    "tastetest": EVALS,
    PLAIN: [sys.executable, HERE / "plain_evals.py"],
    OWN_CLIENT: [sys.executable, HERE / "own_client_evals.py"],
}
IMPORT = "importing ragas"
TOKENS_PER_CALL = 210  # the mean over write_dataset's rows, as the stand-in counts them


@dataclass
class Work:
    rows: int
    delay: float = 0
    limit: dict[str, Any] | None = None
    tools: tuple[str, ...] = ("tastetest", *PEERS)


WORK = {
    "10": Work(10, tools=("tastetest", PLAIN, IMPORT, *PEERS)),
    "200-slow": Work(200, 2),
    "request-limit": Work(1000, 1, {"per_second": 50}, ("tastetest", OWN_CLIENT, *PEERS)),
    "token-limit": Work(1000, 1, {"per_second": 50 * TOKENS_PER_CALL, "counts": "tokens"}),
    "no-headers": Work(1000, 1, {"per_second": 50, "headers": False}),
    "sliding": Work(1000, 1, {"per_second": 50, "sliding": True}, ("tastetest",)),
    "sliding-no-headers": Work(1000, 1, {"per_second": 50, "headers": False, "sliding": True}, ("tastetest",)),
    "20000": Work(20_000),
    "200000": Work(200_000, tools=("tastetest",)),
}


def command(tool: str, dataset: Path) -> list[Any]:
    if tool == IMPORT:
        return [sys.executable, "-c", "from ragas.metrics import discrete_metric"]
    if tool in OURS:
        return [
            *OURS[tool],
            *([] if tool == OWN_CLIENT else ["--model", "gpt-4o"]),
            "--dataset",
            dataset,
            "--out",
            dataset.parent,
        ]
    requirements, (script, *arguments) = PEERS[tool]
    environment = HERE / ".environments" / script.removesuffix(".py")
    python = environment / "bin" / "python"
    if not (environment / "ready").exists():
        subprocess.run(["uv", "venv", "-q", "--clear", "--python", sys.executable, environment], check=True)
        subprocess.run(
            ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", python, *requirements], check=True, cwd=ROOT
        )
        (environment / "ready").touch()
    return [python, HERE / "peers" / script, dataset, *arguments]


def measure(work: Work, tool: str, most_seconds: float) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as folder, stand_in() as provider:
        words = command(tool, write_dataset(Path(folder) / "cases.csv", work.rows))
        provider.delay, provider.limit = work.delay, work.limit and Limit(**work.limit)
        env = provider.env | {"BENCHMARK_PROMPT": DISCOUNT_PROMPTS["baseline"], "PYTHONPATH": str(ROOT)}
        timing = timed(words, Path(folder), env, 1200 if tool in OURS else most_seconds)
    if timing.code == -9:
        return timing.seconds, f"stopped at {most_seconds:g} s"
    counted = re.search(r"(\d+) of \d+ scored", timing.output)
    if not counted and tool != IMPORT:
        raise SystemExit(f"{tool} failed:\n{timing.output[-2000:]}")
    scored = int(counted[1]) if counted else work.rows
    notes = [f"{timing.seconds:.2f} s", f"{timing.megabytes:.0f} MB"]
    notes += [f"lost {1 - scored / work.rows:.0%} of rows"] * (scored < work.rows)
    notes += [f"{provider.refused / (provider.refused + scored):.1%} refused"] * bool(work.limit)
    return timing.seconds, ", ".join(notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", action="append", choices=WORK)
    parser.add_argument("--tool", action="append", choices=[*OURS, IMPORT, *PEERS])
    parser.add_argument("--most-seconds", type=float, default=90, help="after which a peer is stopped for good")
    arguments = parser.parse_args()
    measure(WORK["10"], "tastetest", 60)  # compiles our bytecode, as the peers' is
    for name in arguments.work or WORK:
        tools = [tool for tool in WORK[name].tools if tool in (arguments.tool or [tool])]
        results: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
        for _ in range(arguments.rounds):
            for tool in tools:
                if not any("stopped" in note for _, note in results[tool]):
                    results[tool].append(measure(WORK[name], tool, arguments.most_seconds))
        for tool, runs in results.items():
            runs.sort()
            print(f"{name:19} {tool:24} {runs[len(runs) // 2][1]}  [{runs[0][0]:.2f} to {runs[-1][0]:.2f}]", flush=True)


if __name__ == "__main__":
    main()
