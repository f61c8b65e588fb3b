"""`check` with nothing changed, on 500 cases with a judge, beside a run of 10 rows.

uv run python benchmarks/checking.py
"""

import json
import sys
import tempfile
from pathlib import Path

from harness import stand_in, timed

EVALS = """
from tastetest import Eval, complete, judge, main

async def answer(question: str, model: str) -> str:
    return (await complete(question, model=model)).text

main(Eval("quiz", [{"question": f"Question {n}?"} for n in range(500)], answer, [judge("clear", "Is it clear?")]))
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name, stand_in() as provider:
        folder = Path(name)
        provider.respond = lambda call: json.dumps({"reason": "So.", "score": 8}) if call.schema else "An answer."
        (folder / "evals.py").write_text(EVALS)

        def show(title: str, *flags: str, times: int = 3) -> None:
            timings = [timed([sys.executable, "evals.py", *flags], folder, provider.env) for _ in range(times)]
            best = min(timings, key=lambda timing: timing.seconds)
            if best.code:
                raise SystemExit(best.output)
            print(f"{title:18} {best.seconds:5.2f} s  (CPU {best.user_seconds + best.kernel_seconds:.2f} s)")

        show("run, 10 rows", "--limit", "10")
        show("run, 500 rows", times=1)
        show("accept", "accept", "latest", times=1)
        show("check, 500 rows", "check")


if __name__ == "__main__":
    main()
