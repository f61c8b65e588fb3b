"""Seeded simulations of how often the statistics mislead. The tests run a quick version.

uv run python benchmarks/error_rates.py [TRIALS [gate|plain|lopsided|margins|documents|others ...]]
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from tastetest.analysis.compare import TWO_TESTS_PENALTY, compare
from tastetest.analysis.difference import Difference, PairedTest, assign_verdicts
from tastetest.analysis.gate import LARGE_FALL, gate_failures
from tastetest.analysis.pairing import pair
from tastetest.analysis.scoreboard import Scoreboard
from tastetest.core.run import MetricRecord, Record, Run
from tastetest.core.scale import Scale
from tastetest.core.table import Table
from tastetest.core.trial import Output, Score, Trial
from tastetest.stats.judges import corrected_pass_rate
from tastetest.stats.paired import Gaffke, sign_p
from tastetest.stats.sequential import Evidence

KINDS = ("pass/fail", "1 to 10", "3 repeats", "0 to 1")
GAIN = 0.5
TEN, UNIT, UNDECLARED = Scale(low=1, high=10), Scale(low=0, high=1), Scale()
Draw = Callable[[int, np.random.Generator], tuple[Any, Any]]
"""Gives the base's and the candidate's scores on so many cases, a column per repeat."""


def draw(kind: str, ease: Any, random: np.random.Generator) -> Any:
    """Scores, a column per repeat, for cases whose ease both runs share."""
    skill = ease[:, None] + random.normal(size=(len(ease), 3 if kind == "3 repeats" else 1))
    if kind == "0 to 1":
        return expit(skill)
    return np.clip(np.rint(7.5 + 1.4 * skill), 1, 10).astype(int) if kind == "1 to 10" else (skill > -1).astype(int)


@cache
def true_mean(kind: str, gain: float) -> float:
    random = np.random.default_rng(1)
    return float(draw(kind, random.normal(size=2_000_000) + gain, random).mean())


def run_with(scores: Any, categories: int, scale: Scale = UNDECLARED) -> Run:
    cases, repeats = np.indices(scores.shape).reshape(2, -1).tolist()
    columns: dict[str, Any] = {"id": list(map(str, cases)), "category": [str(case % categories) for case in cases]}
    trials = [
        Trial(repeat + 1, Output(), scores={"score": Score(float(score))})
        for repeat, score in zip(repeats, scores.ravel().tolist(), strict=True)
    ]
    record = Record(metrics={"score": MetricRecord("simulated", scale)})
    return Run("run", Table("run", columns, range(scores.size)), trials, record)


def simulate(kind: str, n: int, categories: int, trials: int) -> dict[str, float]:
    """False alarms between equal systems, and coverage between unequal ones, through `compare` itself."""
    random, counts = np.random.default_rng([n, categories]), Counter[str]()
    for _ in range(trials):
        ease = random.normal(size=n)
        base, twin, stronger = (run_with(draw(kind, ease + gain, random), categories) for gain in (0, 0, GAIN))
        equal = compare([base, twin])
        counts["overall"] += equal.comparisons[0].overall.verdict != "unclear"
        counts["category"] += any(group.verdict != "unclear" for group in equal.comparisons[0].groups.values())
        counts["gate"] += bool(gate_failures(equal, {}))
        unequal = compare([base, stronger])
        low, high = unequal.comparisons[0].overall.interval or (0, 0)
        counts["difference"] += low <= true_mean(kind, GAIN) - true_mean(kind, 0) <= high
        low, high = next(rank.mean.interval for rank in unequal.ranking if rank.run is base)
        counts["mean"] += low <= true_mean(kind, 0) <= high
    return {name: count / trials for name, count in counts.items()}


def said(changes: Any, width: float, bar: float) -> tuple[int, int]:
    """The side, or 0, that each statement takes at the level `bar`: the mean's, and that on most cases."""
    side = int(np.sign(round(changes.mean(), 12)))
    could_differ = abs(changes.sum()) > 1.5 * math.sqrt((changes**2).sum())  # saves time: no smaller sum gets a verdict
    on_mean = could_differ and Gaffke(changes, width).p_value <= bar
    on_cases = np.sign(changes).sum() * side > 0 and sign_p(changes) <= bar
    return side * on_mean, side * on_cases


def gate_rates(kind: str, n: int, trials: int, categories: int = 5) -> tuple[float, float]:
    """False verdicts on the mean, and failures of the gate, between identical systems.

    It applies the gate's rule to the changes directly, which is far quicker than `simulate`.
    """
    random, false, failed = np.random.default_rng(n), 0, 0
    width = 9 if kind == "1 to 10" else 1
    group_bar = 0.05 / categories / (1 if kind == "pass/fail" else TWO_TESTS_PENALTY)
    for _ in range(trials):
        ease = random.normal(size=n)
        changes = draw(kind, ease, random).mean(axis=1) - draw(kind, ease, random).mean(axis=1)
        whole = said(changes, width, 0.05)
        groups = [said(own, width, group_bar) for own in np.array_split(changes, categories) if own.sum() < 0]
        false += whole[0] != 0
        failed += any(-1 in sides for sides in (whole, *groups)) or changes.mean() <= -LARGE_FALL * width
    return false / trials, failed / trials


def lopsided(step: tuple[float, float], jump: tuple[float, float], share: float) -> Draw:
    """Equal means: `share` of the cases make the `jump`, as many make the `step` as offset it, and the rest stay.

    Each is a pair of scores, the base's and the candidate's.
    """
    stepping = share * (jump[0] - jump[1]) / (step[1] - step[0])

    def scores(n: int, random: np.random.Generator) -> tuple[Any, Any]:
        kinds = np.digitize(random.random(n), [share, share + stepping])
        pairs = np.array([jump, step, (step[0], step[0])])[kinds]
        return pairs[:, :1], pairs[:, 1:]

    return scores


def flaky(repeats: int) -> Draw:
    """Equal pass rates: the base always fails a tenth of the cases, and the candidate fails a tenth of all tries."""
    return lambda n, random: (np.tile(random.random((n, 1)) < 0.9, repeats), random.random((n, repeats)) < 0.9)


def graded_gain(n: int, random: np.random.Generator) -> tuple[Any, Any]:
    """Grades of 1 to 10 that gain 0.7, with a standard deviation of 1.3 once rounded."""
    base = random.integers(4, 7, size=(n, 1))
    return base, np.clip(base + np.rint(random.normal(0.7, 1.268, size=(n, 1))), 1, 10)


def changing(*kinds: tuple[float, float, float]) -> Draw:
    """Each kind of case is its share, the base's score and the candidate's. The last kind takes what is left."""
    table = np.array(kinds)

    def scores(n: int, random: np.random.Generator) -> tuple[Any, Any]:
        rows = table[np.digitize(random.random(n), table[:-1, 0].cumsum())]
        return rows[:, 1:2], rows[:, 2:]

    return scores


def stronger(kind: str) -> Draw:
    """A candidate that is better by GAIN, on one of KINDS."""

    def scores(n: int, random: np.random.Generator) -> tuple[Any, Any]:
        ease = random.normal(size=n)
        return draw(kind, ease, random), draw(kind, ease + GAIN, random)

    return scores


LOPSIDED = {
    "1 to 10: 52.5% gain 1, 7.5% lose 7": (lopsided((8, 9), (8, 1), 0.075), TEN),
    "The same, scale undeclared": (lopsided((8, 9), (8, 1), 0.075), UNDECLARED),
    "Its mirror, scale undeclared": (lopsided((3, 2), (3, 10), 0.075), UNDECLARED),
    "1 to 10: 80% gain 1, 20% lose 4": (lopsided((6, 7), (6, 2), 0.2), TEN),
    "1 to 10: 90% gain 1, 10% lose 9": (lopsided((8, 9), (10, 1), 0.1), TEN),
    "1 to 5, undeclared: 60% gain 1, 15% lose 4": (lopsided((4, 5), (5, 1), 0.15), UNDECLARED),
    "0 to 1: 95% gain 0.05, 5% lose 0.95": (lopsided((0.9, 0.95), (0.95, 0), 0.05), UNIT),
    "0 to 100, undeclared: 64% gain 10, 8% lose 80": (lopsided((80, 90), (80, 0), 0.08), UNDECLARED),
}
FLAKY = {
    "Pass/fail, 3 repeats: steady against flaky": (flaky(3), UNDECLARED),
    "Pass/fail, 10 repeats: steady against flaky": (flaky(10), UNDECLARED),
}
BETTER = {
    "1 to 10: a gain of 0.7, sd 1.3": (graded_gain, TEN),
    "The same, scale undeclared": (graded_gain, UNDECLARED),
    "Pass/fail: 76% to 86%": (stronger("pass/fail"), UNDECLARED),
    "The same, 3 repeats": (stronger("3 repeats"), UNDECLARED),
}
AT_THE_MARGIN = {
    "Pass/fail, 5 points: 5% lose": (changing((0.05, 1, 0), (0.95, 1, 1)), UNIT, 0.05),
    "Pass/fail, 5 points: 15% lose, 10% gain": (changing((0.15, 1, 0), (0.1, 0, 1), (0.75, 1, 1)), UNIT, 0.05),
    "Pass/fail, 10 points: 12% lose, 2% gain": (changing((0.12, 1, 0), (0.02, 0, 1), (0.86, 1, 1)), UNIT, 0.1),
    "1 to 10, 0.45: 5% lose 9": (changing((0.05, 10, 1), (0.95, 8, 8)), TEN, 0.45),
    "1 to 10, 0.5: 10% lose 8, 30% gain 1": (changing((0.1, 9, 1), (0.3, 7, 8), (0.6, 8, 8)), TEN, 0.5),
}
DOCUMENTS = {
    "40 of 5": [5] * 40,
    "8 of 25": [25] * 8,
    "12 of 1 to 60": [1, 1, 2, 2, 3, 5, 8, 10, 15, 20, 30, 60],
    "40 of 1 to 20": [1, 2, 2, 5, 20] * 8,
}


def overall(scoreboard: Scoreboard) -> Difference:
    base, candidate = (each.by_case() for each in scoreboard.runs)
    result = PairedTest(scoreboard, base, candidate, {}, sequential=False, runs=scoreboard.runs).on(list(base))
    assign_verdicts([(result, scoreboard)])
    return result


def results(scores: Draw, scale: Scale, n: int, trials: int) -> Iterator[Difference]:
    """The overall result of each trial."""
    random = np.random.default_rng(n)
    for _ in range(trials):
        runs = pair([run_with(own, 1, scale) for own in scores(n, random)], ["score"])
        yield overall(Scoreboard("score", runs))


def verdict_rates(scores: Draw, scale: Scale, n: int, trials: int) -> tuple[float, float]:
    """How often there is a verdict on the mean, and how often either statement says `better`."""
    found = list(results(scores, scale, n, trials))
    return sum(each.verdict != "unclear" for each in found) / trials, sum(
        each.shows("better") for each in found
    ) / trials


def false_passes(scores: Draw, scale: Scale, margin: float, n: int, trials: int) -> float:
    """How often a candidate that is worse by exactly `margin` is shown to be within it."""
    bounds = [each.interval[0] for each in results(scores, scale, n, trials) if each.interval]
    return sum(bound >= -margin for bound in bounds) / trials


def false_category_verdicts(scores: Draw, scale: Scale, size: int, categories: int, trials: int) -> float:
    """How often any of the categories, each of `size` cases, gets a verdict."""
    random, false = np.random.default_rng(size), 0
    for _ in range(trials):
        runs = [run_with(own, categories, scale) for own in scores(size * categories, random)]
        false += any(group.verdict != "unclear" for group in compare(runs).comparisons[0].groups.values())
    return false / trials


def draw_documents(graded: bool, sizes: Any, gain: float, random: np.random.Generator) -> Any:
    """One system's scores, where it suits some documents more than others (sd 1 in logits)."""
    chance = expit(1 + gain + np.repeat(random.normal(size=len(sizes)), sizes))[:, None]
    return 1 + random.binomial(9, chance) if graded else random.binomial(1, chance)


def simulate_documents(graded: bool, sizes: list[int], trials: int) -> dict[str, float]:
    """Verdicts between equal and unequal systems, by case and by cluster, and the coverage by cluster."""
    random, counts = np.random.default_rng(len(sizes)), Counter[str]()
    base_mean, better_mean = (draw_documents(graded, [1] * 500_000, gain, random).mean() for gain in (0, 1))
    documents = np.repeat(np.arange(len(sizes)), sizes).astype(str).tolist()
    for _ in range(trials):
        scores = [draw_documents(graded, sizes, gain, random) for gain in (0, 0, 1)]
        base, twin, better = pair([run_with(own, 1, TEN if graded else UNDECLARED) for own in scores], ["score"])
        cluster_of = dict(zip(base.keys, documents, strict=True))
        for name, runs in (("false", [base, twin]), ("found", [base, better])):
            counts[f"{name} by case"] += overall(Scoreboard("score", runs)).verdict != "unclear"
            scoreboard = Scoreboard("score", runs, cluster_of=cluster_of)
            result = overall(scoreboard)
            counts[name] += result.verdict != "unclear"
        low, high = result.interval or (0, 0)
        counts["difference"] += low <= better_mean - base_mean <= high
        mean = scoreboard.overall(scoreboard.runs[0])
        counts["mean"] += mean is not None and mean.interval[0] <= base_mean <= mean.interval[1]
    return {name: count / trials for name, count in counts.items()}


def sequential_false_verdicts(n: int, trials: int) -> float:
    random = np.random.default_rng(0)
    runs = (random.choice([-1, 0, 1], size=n, p=[0.15, 0.7, 0.15]).tolist() for _ in range(trials))
    return sum(Evidence().add(changes).p_value <= 0.05 for changes in runs) / trials


def corrected_coverage(truth: float, labelled: int, trials: int, rows: int = 500) -> float:
    """With a lenient judge, which passes 95% of good answers and 30% of bad ones."""
    random, covered = np.random.default_rng(labelled), 0
    known = np.arange(rows) < labelled
    for _ in range(trials):
        good = random.random(rows) < truth
        passed = random.random(rows) < np.where(good, 0.95, 0.3)
        strata = [(own.sum(), (own & known).sum(), (own & known & good).sum()) for own in (passed, ~passed)]
        _, (low, high) = corrected_pass_rate(strata)
        covered += low <= truth <= high
    return covered / trials


def print_gate(trials: int) -> None:
    sizes = (10, 30, 200, 1000)
    print(f"| Identical systems | {' | '.join(f'{n:,} cases' for n in sizes)} |")
    for kind in KINDS:
        cells = ["{:.1%}, {:.1%}".format(*gate_rates(kind, n, trials)) for n in sizes]
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)


def print_plain(trials: int) -> None:
    print(
        "| Scores | Cases | False verdict | False category verdict | Gate trips | Difference covered | Mean covered |"
    )
    for kind in KINDS:
        for n in (30, 200, 1000):
            runs = [simulate(kind, n, categories, math.ceil(trials / 3)) for categories in (1, 5, 25)]
            names = ("overall", "category", "gate", "difference", "mean")
            rates = [np.mean([run[name] for run in runs]) for name in names]
            print(f"| {kind} | {n:,} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


def print_lopsided(trials: int) -> None:
    sizes = (20, 30, 60, 100)
    for title, rows in (("Equal means", LOPSIDED | FLAKY), ("A better candidate", BETTER)):
        print(f"| {title} | {' | '.join(f'{n} cases' for n in sizes)} |")
        for name, (scores, scale) in rows.items():
            rates = [verdict_rates(scores, scale, n, trials) for n in sizes]
            cells = [f"{either:.1%} ({mean:.1%})" if rows is BETTER else f"{mean:.1%}" for mean, either in rates]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    worst = max(false_category_verdicts(*next(iter(LOPSIDED.values())), size, 5, trials) for size in (20, 60))
    print(f"Lopsided grades, a false verdict in any of 5 categories of 20 or 60 cases: {worst:.1%}")


def print_margins(trials: int) -> None:
    sizes = (30, 100, 300)
    print(f"| Worse by exactly the margin | {' | '.join(f'{n} cases' for n in sizes)} |")
    for name, setting in AT_THE_MARGIN.items():
        print(f"| {name} | {' | '.join(f'{false_passes(*setting, n, trials):.1%}' for n in sizes)} |", flush=True)


def print_documents(trials: int) -> None:
    print("| Scores | Documents | False verdict | Gain found | Difference covered | Mean covered |")
    for graded in (False, True):
        for name, sizes in DOCUMENTS.items():
            rates = simulate_documents(graded, sizes, trials)
            cells = [f"{rates[each]:.1%} ({rates[f'{each} by case']:.1%})" for each in ("false", "found")]
            cells += [f"{rates[each]:.1%}" for each in ("difference", "mean")]
            print(f"| {'1 to 10' if graded else 'pass/fail'} | {name} | {' | '.join(cells)} |", flush=True)


def print_others(trials: int) -> None:
    print(f"Anytime-valid test, false verdicts in 1,000 cases: {sequential_false_verdicts(1000, 5 * trials):.1%}")
    rates = [corrected_coverage(truth, size, trials) for truth in (0.3, 0.7, 0.9) for size in (20, 50, 200)]
    print(f"Corrected pass rate covered: {min(rates):.1%} to {max(rates):.1%}")


TABLES = {
    "gate": print_gate,
    "plain": print_plain,
    "lopsided": print_lopsided,
    "margins": print_margins,
    "documents": print_documents,
    "others": print_others,
}

if __name__ == "__main__":
    for table in sys.argv[2:] or TABLES:
        TABLES[table](int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
