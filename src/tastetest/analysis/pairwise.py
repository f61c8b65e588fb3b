"""Pairwise judging: the sheet to put before the judge, and the win rate from its verdicts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from ..core.errors import UsageError
from ..present.blocks import Block, Heading, p_text, plural
from ..present.side_by_side import answer_column, slots
from ..present.verdicts import claim
from ..stats.intervals import ALPHA, Interval, wilson
from ..stats.paired import paired_p
from ..tables import Table
from .experiment import Experiment
from .measure import by_case
from .pairing import case_columns, pair

ORDERS = {"base_first": ("base", "candidate"), "candidate_first": ("candidate", "base")}
_POINTS = {"candidate": 1.0, "tie": 0.5, "base": 0.0}


@dataclass
class WinRate:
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


def pair_answers(base: Experiment, candidate: Experiment) -> tuple[Table, list[int]]:
    """A row for each pair of answers, and how many of each run's answers have no counterpart."""
    runs = (base, candidate)
    answers = [run.table.columns[run.table.require(answer_column(run))] for run in runs]
    answered = [
        {slot: row for slot, row in slots(keys).items() if texts[row] or not errors[row]}
        for keys, texts, errors in zip(pair(runs), answers, (run.table.get("error") for run in runs), strict=True)
    ]
    shared = [slot for slot in answered[0] if slot in answered[1]]
    if not shared:
        raise UsageError(f"{base.name} and {candidate.name} have answered no case in common. Run both on one dataset.")
    cases = base.table.take([answered[0][slot] for slot in shared])
    inputs = case_columns(base)
    columns = {name: cases.get(name) for name in ("id", *inputs) if cases.find(name)}
    if not cases.find("question", "user_input"):
        asked = [name for name in inputs if name != base.by and not name.lower().startswith(("expected", "reference"))]
        if not asked:
            raise UsageError(f"{base.name} has no column of questions for the judge to see. Name one `question`.")
        columns["question"] = ["\n".join(cells) for cells in zip(*map(cases.get, asked), strict=True)]
    columns["repeat"] = [str(repeat) for _, repeat in shared]
    for side, texts, rows in zip(("base", "candidate"), answers, answered, strict=True):
        columns[f"{side}_response"] = [texts[rows[slot]] for slot in shared]
    left_out = [len(answered[0]) - len(shared), len(answered[1]) - len(shared)]
    return Table(base.table.source, columns, cases.row_numbers), left_out


def win_rate(judged: Experiment, base: str, candidate: str, unpaired: Sequence[int]) -> WinRate:
    """A tie counts half. `unpaired` is as `pair_answers` gives it."""
    verdicts = list(zip(*map(judged.table.get, ORDERS), strict=True))
    points = [fmean(_POINTS[side] for side in both) if all(both) else None for both in verdicts]
    keys = pair([judged], ["base_response", "candidate_response"])[0]
    scores = list(by_case(keys, points).values())
    outcomes = Counter((score > 0.5) - (score < 0.5) for score in scores)
    rate, p_value = fmean(scores) if scores else None, paired_p([score - 0.5 for score in scores])
    # As in `compare`, a win must survive counting every gap as a loss.
    at_worst = [score - 0.5 for score in by_case(keys, points, 0.0).values()] + [-0.5] * unpaired[0]
    better = fmean(at_worst) > 0 and paired_p(at_worst) <= ALPHA
    worse = rate is not None and rate < 0.5 and p_value <= ALPHA
    changed = [first != second for first, second in verdicts if first and second]
    return WinRate(
        base,
        candidate,
        n=len(scores),
        win_rate=rate,
        interval=None if rate is None else wilson(rate, len(scores)),
        wins=outcomes[1],
        ties=outcomes[0],
        losses=outcomes[-1],
        p_value=p_value,
        verdict="better" if better else "worse" if worse else "unclear",
        order_changed=fmean(changed) if changed else None,
        unjudged=points.count(None),
        unpaired=sum(unpaired),
    )


def describe(result: WinRate) -> Iterator[Block]:
    if result.interval is None:
        yield Heading("Unclear: the judge gave no readable verdict.")
    else:
        said = claim(result.verdict, result.candidate, result.base)
        yield Heading(
            f"{said}: win rate {result.win_rate:.1%} (95% interval {result.interval[0]:.1%} to "
            f"{result.interval[1]:.1%}; {p_text(result.p_value)}; {plural(result.n, 'case')})."
        )
        yield f"Won {result.wins}, tied {result.ties}, lost {result.losses}. A tie counts half."
        yield f"The order of the answers changed the verdict in {result.order_changed:.1%} of pairs."
    if result.unjudged or result.unpaired:
        unjudged, unpaired = plural(result.unjudged, "pair"), plural(result.unpaired, "answer")
        yield f"Left out: {unjudged} with no verdict, {unpaired} with no counterpart."
