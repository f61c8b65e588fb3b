"""Pairwise judging: the sheet to put before the judge, and the win rate from its verdicts."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from statistics import fmean

from ..core.call import split_reasoning
from ..core.errors import UsageError
from ..core.run import Role, Run
from ..core.table import Table
from ..stats.intervals import ALPHA, Interval, wilson
from ..stats.paired import paired_p
from .pairing import Clusters, PairedRun, Slot, case_columns, find_clusters, group_column, pair
from .scoreboard import ByCase, case_means

ORDERS = {"base_first": ("base", "candidate"), "candidate_first": ("candidate", "base")}
_CLUSTER = "pairwise_cluster"
"""The column of the sheet that holds the runs' clusters, if they record any."""
_POINTS = {"candidate": 1.0, "tie": 0.5, "base": 0.0}
_FORFEITS = {(True, False): "candidate", (False, True): "base", (True, True): "tie"}
"""The verdict, by whether the base and the candidate crashed."""


@dataclass
class WinRate:
    """How often the judge preferred the candidate, over `n` cases."""

    base: str
    candidate: str
    n: int
    win_rate: float | None
    interval: Interval | None
    wins: int
    ties: int
    losses: int
    p_value: float
    verdict: str
    order_changed: float | None  # the share of pairs whose verdict the order changed
    unjudged: int
    unpaired: int
    clusters: int | None = None
    """How many clusters the cases fall into, where those are the unit of the test and the interval."""
    crashed: int = 0
    """How many pairs a crash decided, without the judge."""
    longer_won: int = 0
    shorter_won: int = 0
    """Of the pairs that the judge decided, how many went to the answer with more characters, and with fewer."""


@dataclass
class Pairs:
    """The answers of two runs, side by side."""

    sheet: Table
    """A row for each pair that the judge has to decide."""
    keys: list[Hashable]
    """The case of each of those rows."""
    forfeits: list[tuple[Hashable, str]]
    """The case and the verdict of each pair with a crash, which loses to an answer and ties with a crash."""
    clusters: Clusters
    unpaired: list[int]
    """How many of each run's answers have no counterpart."""


def pair_answers(base: Run, candidate: Run, limit: int | None = None) -> Pairs:
    """The pairs of answers to the same case and repeat, or the first `limit` of them."""
    for run in (base, candidate):
        if not run.columns_of(Role.ANSWER):
            run.require("response")
    paired = pair([base, candidate])
    base_rows, candidate_rows = map(_answered, paired)
    shared = [slot for slot in base_rows if slot in candidate_rows]
    if not shared:
        raise UsageError(f"{base.name} and {candidate.name} have answered no case in common. Run both on one dataset.")
    unpaired = [len(base_rows) - len(shared), len(candidate_rows) - len(shared)]
    slots = []
    forfeits = []
    base_answers = []
    candidate_answers = []
    for slot in shared[:limit]:
        base_output = base.trials[base_rows[slot]].output
        candidate_output = candidate.trials[candidate_rows[slot]].output
        if base_output.crashed or candidate_output.crashed:
            case, _ = slot
            forfeits.append((case, _FORFEITS[base_output.crashed, candidate_output.crashed]))
        else:
            slots.append(slot)
            base_answers.append(base_output.text)
            candidate_answers.append(candidate_output.text)
    if not slots:
        raise UsageError(
            f"In every pair, {base.name} or {candidate.name} crashed, so there is nothing to judge. "
            "Use `tastetest compare`, which counts a crash as a wrong answer."
        )
    cases = base.cases.take([base_rows[slot] for slot in slots])
    columns = {name: cases.get(name) for name in ("id", *case_columns(base)) if cases.find(name)}
    if not cases.find("question", "user_input"):
        columns["question"] = _questions(base, cases)
    keys = [key for key, _ in slots]
    clusters = find_clusters(paired)
    if clusters.column:
        columns[_CLUSTER] = [clusters.name(key) for key in keys]
    columns["repeat"] = [str(repeat) for _, repeat in slots]
    columns["base_response"] = base_answers
    columns["candidate_response"] = candidate_answers
    sheet = Table(cases.source, columns, cases.row_numbers)
    return Pairs(sheet, keys, forfeits, clusters, unpaired)


def _answered(paired: PairedRun) -> dict[Slot, int]:
    """The row of each slot that has an answer. A crash counts, as a wrong answer."""
    rows = {}
    for slot, row in paired.slots().items():
        trial = paired.run.trials[row]
        if trial.output.text or trial.output.crashed or not trial.error:
            rows[slot] = row
    return rows


def _questions(base: Run, cases: Table) -> list[str]:
    """Make questions for cases that have no such column, from their inputs less the category and expected values."""
    inputs = [name for name in case_columns(base) if name != group_column(base)]
    asked = [name for name in inputs if not name.lower().startswith(("expected", "reference"))]
    if not asked:
        raise UsageError(f"{base.name} has no column of questions for the judge to see. Name one `question`.")
    return ["\n".join(cells) for cells in zip(*map(cases.get, asked), strict=True)]


def win_rate(judged: Run, base: str, candidate: str, pairs: Pairs) -> WinRate:
    """The candidate's win rate, in which a tie counts half. `judged` is the run of `pairs.sheet`."""
    keys = list(pairs.keys)
    points: list[float | None] = []
    changed = []  # for each judged pair, whether the order of the answers changed the verdict
    for first, second in zip(*map(judged.values, ORDERS), strict=True):
        if first and second:
            points.append((_POINTS[first] + _POINTS[second]) / 2)
            changed.append(first != second)
        else:
            points.append(None)
    longer_won, shorter_won = _wins_by_length(pairs.sheet, points)
    for key, winner in pairs.forfeits:
        keys.append(key)
        points.append(_POINTS[winner])

    clusters = pairs.clusters
    by_case = case_means(keys, points)
    scores = list(by_case.values())
    leads = _leads(by_case, clusters)
    rate = fmean(scores) if scores else None
    p_value = paired_p(leads)
    # As in `compare`, a win must survive counting every gap as a loss.
    only_in_base, _ = pairs.unpaired
    gaps_as_losses = case_means(keys, [value or 0.0 for value in points])
    at_worst = _leads(gaps_as_losses, clusters) + [-0.5] * only_in_base
    if fmean(at_worst) > 0 and paired_p(at_worst) <= ALPHA:
        verdict = "better"
    elif rate is not None and rate < 0.5 and p_value <= ALPHA:
        verdict = "worse"
    else:
        verdict = "unclear"
    return WinRate(
        base,
        candidate,
        n=len(scores),
        win_rate=rate,
        interval=None if rate is None else wilson(rate, len(leads)),
        wins=sum(score > 0.5 for score in scores),
        ties=scores.count(0.5),
        losses=sum(score < 0.5 for score in scores),
        p_value=p_value,
        verdict=verdict,
        order_changed=fmean(changed) if changed else None,
        unjudged=points.count(None),
        unpaired=sum(pairs.unpaired),
        clusters=clusters.count(list(by_case)),
        crashed=len(pairs.forfeits),
        longer_won=longer_won,
        shorter_won=shorter_won,
    )


def _wins_by_length(sheet: Table, points: list[float | None]) -> tuple[int, int]:
    """How often the longer answer won, and how often the shorter. Reasoning, which the judge never saw, is left out."""
    longer = shorter = 0
    for row, point in enumerate(points):
        if point is None:
            continue
        base, candidate = (split_reasoning(sheet.columns[f"{side}_response"][row])[0] for side in ("base", "candidate"))
        agreement = (point - 0.5) * (len(candidate) - len(base))
        longer += agreement > 0
        shorter += agreement < 0
    return longer, shorter


def _leads(points: ByCase, clusters: Clusters) -> list[float]:
    """How far the candidate is ahead of a tie in each unit: a cluster, or else a case."""
    leads: defaultdict[Hashable, float] = defaultdict(float)
    for key, value in points.items():
        leads[clusters.of.get(key, key)] += value - 0.5
    return list(leads.values())
