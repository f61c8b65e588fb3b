"""How often `compare --truth` covers the true difference, beside the judge alone and the labels alone.

uv run python benchmarks/truth_error_rates.py [TRIALS]
"""

import sys
from itertools import product

import numpy as np

from tastetest.stats.intervals import Interval
from tastetest.stats.judges import Calibration, Term, corrected_mean, could_be_random
from tastetest.stats.paired import Gaffke

# How often the judge passes a bad answer and fails a good one, for the base and then for the candidate.
JUDGES = {
    "nearly perfect": ((0.01, 0.01), (0.03, 0.01)),
    "a little in favour": ((0.05, 0.05), (0.20, 0.02)),
    "much in favour": ((0.05, 0.10), (0.60, 0.00)),
    "hard on the base": ((0.00, 0.30), (0.05, 0.00)),
    "poor": ((0.35, 0.35), (0.50, 0.25)),
}
RATES = [(0.5, 0.5), (0.5, 0.7), (0.8, 0.8), (0.8, 0.7), (0.95, 0.95), (0.85, 0.95)]


def trial(
    draw: np.random.Generator, judge: str, rates: tuple[float, float], cases: int, labels: int, paired: bool
) -> tuple[Interval, ...]:
    hardness = draw.random(cases)
    # Most cases are as hard for one run as for the other.
    truths = [np.where(draw.random(cases) < 0.8, hardness, draw.random(cases)) < rate for rate in rates]
    judged = [
        np.where(true, draw.random(cases) >= strict, draw.random(cases) < lenient).astype(float)
        for true, (lenient, strict) in zip(truths, JUDGES[judge], strict=True)
    ]
    picks = [range(labels), range(labels) if paired else range(cases - labels, cases)]
    terms = []
    for sign, true, scores, picked in zip((-1, 1), truths, judged, picks, strict=True):
        line = Calibration.fit({case: scores[case] for case in picked}, {case: float(true[case]) for case in picked})
        terms.append(Term(sign, line, dict(enumerate(map(line.predict, scores.tolist()))), 0.0))
    by_labels = (truths[1][:labels].astype(float) - truths[0][:labels]).tolist()
    return (
        corrected_mean(terms, range(cases), {}, 1.0)[0].interval,
        Gaffke((judged[1] - judged[0]).tolist(), 1).interval(),
        Gaffke(by_labels, 1).interval(),
    )


def main(trials: int) -> None:
    draw = np.random.default_rng(0)
    print("labels  judge               covered: mean, worst | judge alone | width, labels alone")
    for (labels, paired), judge in product([(50, True), (50, False), (20, True)], JUDGES):
        rows = []
        for rates, cases in product(RATES, (100, 1000)):
            ends = np.array([trial(draw, judge, rates, cases, labels, paired) for _ in range(trials)])
            true = rates[1] - rates[0]
            covered = ((ends[..., 0] <= true) & (true <= ends[..., 1])).mean(axis=0)
            rows.append([*covered, *(ends[..., 1] - ends[..., 0]).mean(axis=0)])
        mean, worst = np.mean(rows, axis=0), np.min(rows, axis=0)
        print(
            f"{labels} {'same' if paired else 'apart':5} {judge:20} {mean[0]:.1%} {worst[0]:.1%} | {mean[1]:.0%} | "
            f"{mean[3]:.3f} {mean[5]:.3f}",
            flush=True,
        )
    kinds = (draw.random(1000) < 0.9).tolist()
    refused = sum(not could_be_random(kinds, draw.choice(kinds, 50, replace=False).tolist()) for _ in range(2000))
    print(f"A random sample was taken for a hand-picked one in {refused} of 2,000 checks.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
