"""Judges in words: agreement with a person, a verdict corrected by labels, and a pairwise win rate."""

from collections.abc import Iterator
from typing import Any

from ..analysis.align import Alignment, LabelValue, Rate
from ..analysis.compare import Comparison
from ..analysis.pairwise import WinRate
from ..analysis.scoreboard import Correction
from ..core.errors import listed, shorten
from .blocks import Block, Grid, Heading, p_text, plural
from .figures import change_text, means_text
from .verdict import verdict_claim

_MOST_LABELS_IN_A_GRID = 21
_DISAGREEMENTS_SHOWN = 10
_THE_JUDGE_DID = {"pass": "passed", "fail": "failed", "none": "gave no verdict on"}


def describe_alignment(result: Alignment) -> Iterator[Block]:
    """The agreement, the confusion matrix, the judge's error rates, and the disagreements to read."""
    agreement = _rate_text(Rate(result.agreement, result.agreement_interval, result.n))
    weights = " (quadratic weights)" if result.weighted else ""
    kappa = "undefined, as only one label was used" if result.kappa is None else f"{result.kappa:.4f}"
    yield Heading(f"The judge agrees with the labels on {agreement}. Cohen's kappa{weights} is {kappa}.")
    if result.unlabelled or result.unjudged:
        yield f"Left out: {plural(result.unlabelled, 'row')} not labelled, {result.unjudged:,} with no verdict."
    if result.tuned_on:
        yield f"Left out: {plural(result.tuned_on, 'labelled row')} whose case the judge was tuned on."
    if not result.is_a_sample:
        yield "These rows were picked by hand, so no figure here stands for the rest. Label some in the blind queue."
    elif result.hand_picked:
        yield f"Those not labelled include {plural(result.hand_picked, 'row')} that you picked by hand."
    names = list(map(_label_text, result.labels))
    if len(names) <= _MOST_LABELS_IN_A_GRID:
        rows = [[name, *map(str, row)] for name, row in zip(names, result.confusion, strict=True)]
        yield Grid(["label \\ judge", *names], rows)
    yield from _rates(result)
    if result.disagreements:
        yield Heading(f"{plural(len(result.disagreements), 'disagreement')} to read")
        shown = result.disagreements[:_DISAGREEMENTS_SHOWN]
        yield _disagreements_table(shown)
        if len(shown) < len(result.disagreements):
            yield "--json has them all."


def _disagreements_table(disagreements: list[dict[str, str]]) -> Grid:
    """A row for each disagreement, without the columns that are blank in all of them."""
    columns = []
    for column in disagreements[0]:
        if any(each[column] for each in disagreements):
            columns.append(column)
    rows = []
    for each in disagreements:
        rows.append([shorten(each[column], 45) for column in columns])
    return Grid(columns, rows)


def _rates(result: Alignment) -> Iterator[str]:
    """The judge's true-positive and true-negative rates, and the pass rate corrected for them."""
    if not result.passing:
        yield "For the true-positive and true-negative rates, say what passes: --pass LABEL, or --pass MARK."
        return
    passing = []
    failing = []
    for label in result.labels:
        if label in result.passing:
            passing.append(_label_text(label))
        else:
            failing.append(_label_text(label))
    yield f"Passing: {listed(passing)}"
    if failing:
        yield f"Failing: {listed(failing)}"
    if result.true_positive_rate:
        yield f"True-positive rate: {_rate_text(result.true_positive_rate)}"
    else:
        yield "True-positive rate: no row is labelled as passing"
    if result.true_negative_rate:
        yield f"True-negative rate: {_rate_text(result.true_negative_rate)}"
    else:
        yield "True-negative rate: no row is labelled as failing"
    if result.corrected_pass_rate or result.to_label:
        yield f"The judge passes {result.judge_pass_rate:.1%} of the rows."
    if result.to_label:
        yield "That cannot be corrected for its errors until each of its verdicts has been checked."
    for wanted in result.to_label:
        yield (
            f"Label at least {wanted.more} more of the {plural(wanted.rows, 'row')} that the judge "
            f"{_THE_JUDGE_DID[wanted.verdict]}, picked at random ({wanted.labelled} so far)."
        )
    if result.corrected_pass_rate:
        yield f"Corrected for its errors, the pass rate is {_rate_text(result.corrected_pass_rate)}."


def _label_text(label: LabelValue) -> str:
    return f"{label:g}" if isinstance(label, float) else label


def _rate_text(rate: Rate) -> str:
    low, high = rate.interval
    return f"{rate.value:.1%} (95% interval {low:.1%} to {high:.1%}; {plural(rate.n, 'row')})"


def describe_pairwise(result: WinRate) -> Iterator[Block]:
    """The verdict, the tally behind it, and what was left out."""
    if result.interval is None:
        yield Heading("Unclear: the judge gave no readable verdict.")
    else:
        said = verdict_claim(result.verdict, result.candidate, result.base)
        yield Heading(
            f"{said}: win rate {result.win_rate:.1%} (95% interval {result.interval[0]:.1%} to "
            f"{result.interval[1]:.1%}; {p_text(result.p_value)}; {plural(result.n, 'case')})."
        )
        yield f"Won {result.wins}, tied {result.ties}, lost {result.losses}. A tie counts half."
        if result.clusters:
            yield f"The unit is the cluster: {plural(result.n, 'case')} in {plural(result.clusters, 'cluster')}."
        if result.crashed:
            yield f"A crash, which loses to an answer, decided {plural(result.crashed, 'pair')} without the judge."
        if result.order_changed is not None:
            yield f"The order of the answers changed the verdict in {result.order_changed:.1%} of pairs."
        unequal = result.longer_won + result.shorter_won
        if unequal:
            yield (
                f"The longer answer won {result.longer_won:,} of the {plural(unequal, 'pair')} that had a winner and "
                f"differed in length ({result.longer_won / unequal:.1%}). Judges tend to favour length."
            )
    if result.unjudged or result.unpaired:
        unjudged, unpaired = plural(result.unjudged, "pair"), plural(result.unpaired, "answer")
        yield f"Left out: {unjudged} with no verdict, {unpaired} with no counterpart."


def labelled_cases(correction: Correction) -> str:
    """On how many cases each run has labels."""
    fewest, most = min(correction.labelled.values()), max(correction.labelled.values())
    return plural(most, "case") if fewest == most else f"{fewest:,} to {most:,} cases"


def corrected_by(metric: str, correction: Correction) -> str:
    """Say where a corrected metric comes from."""
    cases = labelled_cases(correction)
    if metric != correction.judge.metric:
        return f"{metric} is your labels on {cases} of each run, carried to the rest by {correction.judge.metric}."
    return f"{metric} alone is corrected for the judge's errors, by {correction.column} on {cases} of each run."


def truth_notes(comparison: Comparison) -> Iterator[str]:
    """What the judge alone says of a corrected comparison, and how to read it. Nothing for any other."""
    correction, alone = comparison.scoreboard.correction, comparison.uncorrected
    if not (correction and alone):
        return
    judge = correction.judge
    if alone.n:
        said = f"{means_text(judge, alone)} ({change_text(judge, alone.difference)})"
        yield f"For {comparison.candidate.run.name}, {judge.metric} by the judge alone is {said}."
    left_out = sum(correction.hand_picked.values())
    if left_out:
        yield f"Left out: {plural(left_out, 'label')} picked by hand, or past a gap that the queue fills next."
    tuned_on = sum(correction.tuned_on.values())
    if tuned_on:
        yield f"Left out: {plural(tuned_on, 'label')} on cases that the judge was tuned on."
    yield "More labels narrow the interval. The cases gained and lost are the judge's, and categories get no verdict."


def truth_json(comparison: Comparison) -> dict[str, Any] | None:
    """The value of `truth` in the JSON of a comparison."""
    board, alone = comparison.scoreboard, comparison.uncorrected
    correction = board.correction
    if not (correction and alone):
        return None
    base, candidate = board.scores_of(comparison.base.run), board.scores_of(comparison.candidate.run)
    return {
        "column": correction.column,
        "labelled": {"base": correction.labelled[base], "candidate": correction.labelled[candidate]},
        "hand_picked": {"base": correction.hand_picked[base], "candidate": correction.hand_picked[candidate]},
        "tuned_on": {"base": correction.tuned_on[base], "candidate": correction.tuned_on[candidate]},
        "uncorrected": {
            "base_mean": alone.base_mean,
            "candidate_mean": alone.candidate_mean,
            "difference": alone.difference,
            "interval": alone.interval,
        },
    }
