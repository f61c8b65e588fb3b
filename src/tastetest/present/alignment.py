"""A judge's agreement with a person, in words."""

from collections.abc import Iterator

from ..analysis.align import Alignment, LabelValue, Rate
from ..core.errors import listed, shorten
from .blocks import Block, Grid, Heading, plural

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
        keys = [key for key in shown[0] if any(row[key] for row in shown)]
        yield Grid(keys, [[shorten(row[key], 45) for key in keys] for row in shown])
        if len(shown) < len(result.disagreements):
            yield "--json has them all."


def _rates(result: Alignment) -> Iterator[str]:
    if not result.passing:
        yield "For the true-positive and true-negative rates, say what passes: --pass LABEL, or --pass MARK."
        return
    positive, negative = result.true_positive_rate, result.true_negative_rate
    yield f"Passing: {listed(_label_text(label) for label in result.labels if label in result.passing)}"
    if failing := [_label_text(label) for label in result.labels if label not in result.passing]:
        yield f"Failing: {listed(failing)}"
    yield f"True-positive rate: {_rate_text(positive) if positive else 'no row is labelled as passing'}"
    yield f"True-negative rate: {_rate_text(negative) if negative else 'no row is labelled as failing'}"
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
