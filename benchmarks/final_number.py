"""Counts how often `final_number` reads a reply's answer, beside the usual rule of taking the last number.

uv run python benchmarks/final_number.py replies.jsonl

Each line has a `question`, its `reply`, and as `answer` the number that the reply gives, whether or not that is right.
"In doubt" counts those that are read, but would pass only with a mark.
"""

import argparse
import json
import re
from collections import Counter
from functools import partial
from pathlib import Path

from tastetest import final_number
from tastetest.scoring.parsing import HelperNotes, helper_notes


def last_number(text: str) -> float | None:
    numbers = re.findall(r"-?\d[\d,]*(?:\.\d+)?", text)
    return float(numbers[-1].replace(",", "")) if numbers else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    with parser.parse_args().path.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    for read in (final_number, last_number):
        counts: Counter[str] = Counter()
        for row in rows:
            helper_notes.set(notes := HelperNotes(case=partial(row.get, "question", "")))
            number = read(row["reply"])
            if number is None:
                counts["none"] += 1
            else:
                counts["read" if number == row["answer"] else "another"] += 1
                counts["in doubt"] += number == row["answer"] and bool(notes.unsettled)
        shares = ", ".join(f"{kind} {counts[kind] / len(rows):.1%}" for kind in ("read", "in doubt", "none", "another"))
        print(f"{read.__name__:13} of {len(rows):,} replies: {shares}")


if __name__ == "__main__":
    main()
