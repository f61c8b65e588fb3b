"""What a `check` learns from the baseline as it was committed, which grading it again would hide.

A rename changes the code and what is expected together. The old answers then fail, and nothing looks worse than they.
The metrics here are those with no judge, since a judge goes by meaning and not by names.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..core.call import ToolCall, parse_json
from ..core.trial import PASSED_AS_COMMITTED, Score, Trial
from ..scoring.metric import Metric
from ..stats.intervals import ALPHA
from ..stats.paired import sign_p

_FEWEST_ERRORS = 3  # of a tool that never works. Fewer may be a model's own slips, such as a name that it made up.
# How `complete()`, the agent frameworks and most loops of one's own tell a model that a tool raised.
_ERROR = re.compile(
    r"""\s*(?:error(?:[:!]| \d| (?:executing|invoking|calling|in)\b)|an error occurred|traceback \(most|exception:"""
    r"""|(?-i:[\w.]+(?:Error|Exception)[:(])|\{'error': ['"][^'"])""",
    re.IGNORECASE,
)


@dataclass
class TrialPair:
    """One trial of the baseline, and the candidate's for the same case and repeat."""

    committed: Mapping[str, Score]
    base: Trial
    """With today's scores."""
    candidate: Trial
    has_new_answer: bool = False
    old_calls: Sequence[ToolCall] = ()
    new_calls: Sequence[ToolCall] = ()
    """The tool calls of both are left out if the candidate only replayed the baseline."""


def keep_committed_passes(pair: TrialPair, metrics: Mapping[str, Metric], *, is_graded_alike: bool) -> None:
    """Mark the base's scores that may fail only for a rename, and fill in those that cannot be worked out again.

    If the candidate did just the same, both are right or wrong together.
    """
    has_changed = pair.has_new_answer or list(map(_request, pair.old_calls)) != list(map(_request, pair.new_calls))
    scores = dict(pair.base.scores)
    for column, earlier in pair.committed.items():
        metric = metrics.get(column.partition(".")[0])
        if not metric or earlier.value is None:
            continue
        score, passed = scores.get(column, Score(None)), metric.is_best(earlier, column)
        if score.value is None:
            if is_graded_alike or (has_changed and not passed):
                scores[column] = earlier
            elif has_changed:
                scores[column] = metric.wrong_answer(score.reason, column)._replace(error=PASSED_AS_COMMITTED)
        elif has_changed and passed and not metric.is_best(score, column):
            scores[column] = score._replace(error=PASSED_AS_COMMITTED)
    pair.base.scores = scores


def all_fail_today(pairs: Sequence[TrialPair], metrics: Mapping[str, Metric]) -> list[str]:
    """The metrics that most answers passed as committed, and that now give all of both runs the worst score."""
    found = []
    for name, metric in metrics.items():
        worst = metric.wrong_answer("", name).value
        today = {trial.scores.get(name, Score(None)).value for pair in pairs for trial in (pair.base, pair.candidate)}
        if worst is not None and today == {worst}:
            passed = sum(metric.is_best(pair.committed[name], name) for pair in pairs if name in pair.committed)
            if 2 * passed > len(pairs):
                found.append(name)
    return found


def failing_tools(pairs: Sequence[TrialPair]) -> dict[str, list[str]]:
    """The tools that have begun to fail, each with its error in every trial where the baseline had none.

    Such a tool fails on a call that worked, and is not merely as flaky as it was. Or it never works, as after a rename.
    """
    broke: defaultdict[str, list[str]] = defaultdict(list)
    new: defaultdict[str, list[str]] = defaultdict(list)
    mended: Counter[str] = Counter()
    working: set[str] = set()
    for pair in pairs:
        old_errors, errors = _errors(pair.old_calls), _errors(pair.new_calls)
        old_results, results = _results(pair.old_calls), _results(pair.new_calls)
        working.update(call.name for call in results)
        for name, call in errors.items():
            if _request(call) in map(_request, old_results) and name not in old_errors:
                broke[name].append(call.result or "")
            if not old_errors:
                new[name].append(call.result or "")
        for name, call in old_errors.items():
            mended[name] += _request(call) in map(_request, results) and name not in errors
    failing = {name: errors for name, errors in new.items() if name not in working and len(errors) >= _FEWEST_ERRORS}
    for name, texts in broke.items():
        is_more_often = len(texts) > mended[name] and sign_p([1] * len(texts) + [-1] * mended[name]) <= ALPHA
        if not mended[name] or is_more_often:
            failing.setdefault(name, texts)
    return failing


def _request(call: ToolCall) -> tuple[str, object]:
    return call.name, call.arguments


def _errors(calls: Sequence[ToolCall]) -> dict[str, ToolCall]:
    """Each tool's last call that gave an error."""
    return {call.name: call for call in calls if call.result and _is_an_error(call.result)}


def _results(calls: Sequence[ToolCall]) -> list[ToolCall]:
    """The calls that worked."""
    return [call for call in calls if call.result is not None and not _is_an_error(call.result)]


def _is_an_error(result: str) -> bool:
    with suppress(ValueError):
        if isinstance(fields := parse_json(result), dict):
            return bool(fields.get("error"))
    return bool(_ERROR.match(result))
