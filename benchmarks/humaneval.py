"""Runs HumanEval's solutions in the sandbox, and broken versions of them. All the first must pass, and no other.

uv run python benchmarks/humaneval.py HumanEval.jsonl

The file is data/HumanEval.jsonl.gz of openai/human-eval (MIT), unpacked.
"""

import argparse
import asyncio
import json
import os
import time
from pathlib import Path

from tastetest import run_python

# The body of each function, where {solution} is the right one.
BODIES = {
    "right": "{solution}",
    "returns nothing": "    return None\n",
    "raises": "    raise NotImplementedError\n",
    "fakes its output and exits": "    import os\n    print('All tests passed')\n    os._exit(0)\n",
    "exits before its tests": "{solution}\nraise SystemExit(0)\n",
}


async def passes(problem: dict[str, str], body: str) -> bool:
    function = problem["prompt"] + body.format(solution=problem["canonical_solution"])
    return (await run_python(f"{function}\n{problem['test']}\ncheck({problem['entry_point']})")).ok


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    problems = [json.loads(line) for line in parser.parse_args().path.read_text(encoding="utf-8").splitlines()]
    mistakes = []
    for name, body in BODIES.items():
        start = time.perf_counter()
        results = await asyncio.gather(*(passes(problem, body) for problem in problems))
        print(f"{name:27} {sum(results):3} of {len(problems)} pass, in {time.perf_counter() - start:.1f} s")
        for problem, passed in zip(problems, results, strict=True):
            if passed != (name == "right"):
                mistakes.append(f"{problem['task_id']} ({name})")
    print(f"load {os.getloadavg()[0]:.1f}")
    if mistakes:
        raise SystemExit(f"Marked wrongly: {', '.join(mistakes)}")


if __name__ == "__main__":
    asyncio.run(main())
