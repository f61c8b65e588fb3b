"""Our other commands and the Python API on small and large inputs, beside pandas merely reading the same two CSVs.

uv run python benchmarks/commands.py [ROWS]...
"""

import csv
import shutil
import sys
import tempfile
from itertools import count
from pathlib import Path

from harness import EVALS, ROOT, stand_in, timed, write_dataset
from support.provider import Fault

TASTETEST = [sys.executable, "-m", "tastetest"]
PANDAS = "import pandas; [pandas.read_csv(f'experiments/{name}.csv') for name in 'ab']"
API_RUN = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from evals import discount
frame = discount.run("gpt-4o", dataset=sys.argv[1], name="api", out=".")
frame.to_pickle("frame.pickle")
"""
# A run against itself, so that the gate passes whatever the stand-in drew.
API_GATE_FILES = "from tastetest import assert_no_regression as gate; gate('experiments/a.csv', 'experiments/a.csv')"
API_GATE_FRAMES = """
import pandas
from tastetest import assert_no_regression
frame = pandas.read_pickle("frame.pickle")
assert_no_regression(frame, frame)
"""


def add_labels(source: Path, target: Path) -> None:
    with source.open(encoding="utf-8-sig", newline="") as old, target.open("w", encoding="utf-8", newline="") as new:
        header, *rows = csv.reader(old)
        labels = ("correct", "incorrect", "incorrect", "", "")
        csv.writer(new).writerows([[*header, "mine"], *([*row, labels[n % 5]] for n, row in enumerate(rows))])


def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as name, stand_in() as provider:
        folder, healthy = Path(name), provider.respond
        dataset = write_dataset(folder / "cases.csv", rows)
        options = ["--model", "gpt-4o", "--dataset", dataset]
        run = [*EVALS, *options, "--name"]

        def show(title: str, *command: object, code: int = 0) -> None:
            timing = timed([*command, "--out", "."], folder, provider.env)
            if timing.code != code:
                raise SystemExit(timing.output)
            cpu = timing.user_seconds + timing.kernel_seconds
            figures = f"{timing.seconds:6.2f} s {timing.megabytes:5.0f} MB  (CPU {cpu:.2f} s)"
            print(f"{rows:>7,} rows  {title:34} {figures}", flush=True)

        show("run", *run, "a")
        provider.respond = lambda call: Fault(400) if "Account 0." in call.text else healthy(call)
        # From here on, a run ends with a comparison against the one before.
        show("run, one row failing", *run, "b", code=3)
        provider.respond = healthy
        show("resume for that row", *run, "b")
        show("score", *EVALS, "score", "a", "--name", "rescored")
        show("pandas reads both", sys.executable, "-c", PANDAS)
        show("compare", *TASTETEST, "compare", "a", "b")
        show("compare --json", *TASTETEST, "compare", "a", "b", "--json")
        # A run against itself, so that the gate passes whatever the stand-in drew.
        show("compare --gate", *TASTETEST, "compare", "a", "a", "--gate")
        show("compare --html", *TASTETEST, "compare", "a", "b", "--html", "report.html")
        show("compare --csv", *TASTETEST, "compare", "a", "b", "--csv", "both.csv")
        show("view --html", *TASTETEST, "view", "a", "b", "--html", "view.html")
        add_labels(folder / "experiments/a.csv", folder / "labelled.csv")
        show("align", *TASTETEST, "align", "labelled.csv", "--judge", "discount_accuracy", "--truth", "mine")
        show("list (three files)", *TASTETEST, "list")
        show("accept", *TASTETEST, "accept", "a")
        show("--estimate", *run, "c", "--estimate")
        show("Eval.run", sys.executable, "-c", API_RUN, dataset)
        show("assert_no_regression, files", sys.executable, "-c", API_GATE_FILES)
        show("assert_no_regression, DataFrames", sys.executable, "-c", API_GATE_FRAMES)
        drafts = (f"<new_prompt>Work out the discount, with care. Draft {number}.</new_prompt>" for number in count(1))
        provider.respond = lambda call: healthy(call) if call.schema else next(drafts)
        (folder / "evals").mkdir()  # a copy of the project, since improve counts its tests there
        for file in ("evals.py", "prompt.py", "evals/handbook.md"):
            shutil.copy(ROOT / file, folder / file)
        show("improve", sys.executable, "evals.py", "improve", *options)


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (200, 100_000)):
        main(size)
