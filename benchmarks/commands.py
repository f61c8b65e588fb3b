"""Our other commands on small and large inputs, beside pandas merely reading the same two CSVs.

uv run python benchmarks/commands.py [ROWS]...
"""

import csv
import sys
import tempfile
from pathlib import Path

from harness import EVALS, stand_in, timed, write_dataset
from provider import Fault

TASTETEST = [sys.executable, "-m", "tastetest"]
PANDAS = "import pandas; [pandas.read_csv(f'experiments/{name}.csv') for name in 'ab']"


def add_labels(source: Path, target: Path) -> None:
    with source.open(encoding="utf-8-sig", newline="") as old, target.open("w", encoding="utf-8", newline="") as new:
        header, *rows = csv.reader(old)
        labels = ("correct", "incorrect", "incorrect", "", "")
        csv.writer(new).writerows([[*header, "mine"], *([*row, labels[n % 5]] for n, row in enumerate(rows))])


def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as name, stand_in() as provider:
        folder, healthy = Path(name), provider.respond
        run = [*EVALS, "--model", "gpt-4o", "--dataset", write_dataset(folder / "cases.csv", rows), "--name"]

        def show(title: str, *command: object, code: int = 0) -> None:
            timing = timed([*command, "--out", "."], folder, provider.env)
            if timing.code != code:
                raise SystemExit(timing.output)
            print(f"{rows:>7,} rows  {title:28} {timing.seconds:6.2f} s {timing.megabytes:5.0f} MB", flush=True)

        show("run", *run, "a")
        provider.respond = lambda call: Fault(400) if "Account 0." in call.text else healthy(call)
        show("run, one row failing", *run, "b", code=3)
        provider.respond = healthy
        show("resume for that row", *run, "b")
        show("score", *EVALS, "score", "a", "--name", "rescored")
        show("pandas reads both", sys.executable, "-c", PANDAS)
        show("compare", *TASTETEST, "compare", "a", "b")
        show("compare --html", *TASTETEST, "compare", "a", "b", "--html", "report.html")
        show("compare --csv", *TASTETEST, "compare", "a", "b", "--csv", "both.csv")
        add_labels(folder / "experiments/a.csv", folder / "labelled.csv")
        show("align", *TASTETEST, "align", "labelled.csv", "--judge", "discount_accuracy", "--truth", "mine")
        show("list (three files)", *TASTETEST, "list")
        show("--estimate", *run, "c", "--estimate")


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (200, 100_000)):
        main(size)
