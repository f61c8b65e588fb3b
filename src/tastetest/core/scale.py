"""What a metric's values mean: which label passes, which direction is better, and how far they range."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from .errors import UsageError, listed, unknown
from .table import Table, as_text

_PASSING = {"correct", "pass", "passed", "true", "yes", "y", "good", "right", "ok", "valid", "success"}
_PASSING |= {"vrai", "oui", "wahr", "ja", "verdadero"}  # what a spreadsheet makes of True
_FAILING = {"incorrect", "fail", "failed", "false", "no", "n", "bad", "wrong", "ko", "invalid", "failure"}
_FAILING |= {"faux", "non", "falsch", "nein", "falso", "partial"}
_YES_OR_NO = {"yes", "y", "true", "vrai", "oui", "wahr", "ja", "verdadero"}
_YES_OR_NO |= {"no", "n", "false", "faux", "non", "falsch", "nein", "falso"}
_UNSCORED = {"", "n/a", "#n/a", "na", "nan", "none", "null", "error", "-"}
USAGE_METRICS = ("steps", "input_tokens", "output_tokens", "cost_usd", "latency_s", "first_token_s")
"""What a trial took. Each can be compared like a metric, and less is better."""
_MAY_BE_A_FAULT = re.compile(
    r"err(?:or|eur)|loss|latenc|cost|toxi|halluc|perplex|distance|penalt|refus|harm|bias|violat|mistake|noise"
    r"|unsafe|leak|(?:^|[_.])(?:wer|cer|mae|mse|rmse|rank|time|duration|length|tokens|fail\w*|wrong|incorrect)(?:[_.]|$)"
)


def label_key(cell: str) -> str:
    """What two spellings of a label share: `Pass.` is `pass`."""
    return unicodedata.normalize("NFKC", cell).strip().rstrip(".").casefold()


def is_known_label(cell: str) -> bool:
    """Whether this is one of the usual words for a pass or a fail."""
    return label_key(cell) in _PASSING or label_key(cell) in _FAILING


@dataclass
class Scale:
    """Labels, or numbers from `low` to `high`. Whatever is None is not known."""

    labels: list[str] = field(default_factory=list)
    passing: list[str] = field(default_factory=list)
    low: float | None = None
    high: float | None = None
    pass_at: float | None = None
    lower_is_better: bool | None = None
    pass_fail: bool | None = None
    """Whether its numbers are declared as 1 for a pass and 0 for a fail, which are shown as a percentage."""

    def told(self, passing: float | str | Sequence[str] | None, better: str | None) -> "Scale":
        """This scale with what the user said of it: a pass mark or passing labels, and a direction."""
        if better not in (None, "higher", "lower"):
            raise UsageError(f"A metric is better when 'higher' or 'lower', not '{better}'.")
        scale = replace(self, lower_is_better=better == "lower") if better else self
        if passing is None:
            return scale
        if isinstance(passing, int | float):
            return replace(scale, pass_at=passing)
        labels = [passing] if isinstance(passing, str) else list(passing)
        for label in labels:
            if self.labels and label_key(label) not in map(label_key, self.labels):
                raise unknown("label", label, self.labels)
        return replace(scale, passing=labels)

    @property
    def below_a_thousand(self) -> bool:
        """Whether no score has a thousands mark, which settles that `1,250` is 1.25."""
        return self.high is not None and self.high < 1000

    def is_score(self, cell: str) -> bool:
        """False for a blank, and for what people type in place of one, such as `N/A`."""
        return cell in self.labels or cell.strip().casefold() not in _UNSCORED

    def label_values(self, metric: str, seen: Iterable[str] = ()) -> dict[str, float]:
        """1 for each label that passes and 0 for the others, by `label_key`.

        Unless the user has said which pass, it asks while any label, declared or `seen`, is not a known one:
        beside `excellent`, even `good` may not be good enough.
        """
        labels = {label_key(label) for label in (*self.labels, *seen)}
        passing = {label_key(label) for label in self.passing}
        plain = all(map(is_known_label, labels))
        # "yes" is good news for `is_polite` and bad news for `hallucinated`.
        two_edged = bool(labels & _YES_OR_NO) and self.lower_is_better is None and _may_be_a_fault(metric)
        if not passing and (two_edged or not plain):
            raise UsageError(
                f"Which label of '{metric}' passes: {listed(sorted(labels))}? All the others fail. Say it with "
                f'passing={{"{metric}": ["LABEL"]}} in the Eval or, for `compare`, with --pass LABEL once for each.'
            )
        good = passing or (_FAILING if self.lower_is_better else _PASSING)
        return {label: float(label in good) for label in labels}

    def number(self, metric: str, value: float | str) -> float:
        """A score's value as a number: a label counts 1 if it passes, and else 0."""
        return self.label_values(metric)[label_key(as_text(value))] if self.labels else float(value)

    def direction(self, metric: str) -> int:
        """For numbers: 1 when higher is better and -1 when lower is. Asks when the name suggests either."""
        if self.lower_is_better is not None:
            return -1 if self.lower_is_better else 1
        if metric in USAGE_METRICS:
            return -1
        if _may_be_a_fault(metric):
            raise UsageError(
                f"Is a higher '{metric}' better or worse? Say it with "
                f'better={{"{metric}": "lower"}} (or "higher") in the Eval or, for `compare`, with '
                f"--better {metric}=lower."
            )
        return 1


def _may_be_a_fault(metric: str) -> bool:
    return bool(_MAY_BE_A_FAULT.search(metric.casefold()))


def read_scores(table: Table, column: str, scale: Scale) -> tuple[list[float | None], bool]:
    """Scores that are text as numbers, None where unscored, and whether they were labels (now 1 or 0)."""
    cells = table.columns[column]
    distinct = dict.fromkeys(cells)
    unscored = {cell for cell in distinct if not scale.is_score(cell)}
    scored = [cell for cell in distinct if cell not in unscored]
    if scale.labels or scale.passing or (scale.low is None and scored and not any(map(has_digit, scored))):
        values = scale.label_values(column, scored)
        by_cell = {cell: values[label_key(cell)] for cell in scored}
        return [by_cell.get(cell) for cell in cells], True
    numbers = table.numbers(column, blank=unscored, measured=scale.below_a_thousand)
    if (scale.high or 1) <= 1 and any("%" in cell for cell in scored):  # 0.75, shown by a spreadsheet as 75%
        numbers = [n / 100 if n and "%" in cell else n for n, cell in zip(numbers, cells, strict=True)]
    return numbers, False


def has_digit(cell: str) -> bool:
    """Whether a cell could be meant as a number."""
    return any(map(str.isdigit, cell))
