"""How often a case passes every time, in words and for scripts."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from ..analysis.scoreboard import Reliability
from .blocks import case_list, plural


def describe_reliability(subject: str, result: Reliability, questions: Mapping[Hashable, str]) -> Iterator[str]:
    """pass^k and the flaky cases. `subject` is the name of the metric, or of the run."""
    low, high = result.rate.interval
    yield (
        f"{subject} passes all {result.k} repeats in {result.rate.value:.1%} of cases "
        f"(pass^{result.k}; 95% interval {low:.1%} to {high:.1%})."
    )
    if result.flaky:
        yield f"{subject} is flaky on {plural(len(result.flaky), 'case')}: {case_list(result.flaky, questions)}"


def reliability_json(result: Reliability | None) -> dict[str, Any] | None:
    """One run's entry under `pass_k` in the JSON of `compare`."""
    if result is None:
        return None
    return {"k": result.k, "rate": result.rate.value, "interval": result.rate.interval, "flaky": result.flaky}
