"""What a `check` learns from the baseline as it was committed, which grading it again would hide.

A rename changes the code and what is expected together. The old answers then fail, and nothing looks worse than they.
The metrics here are those with no judge, since a judge goes by meaning and not by names.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from ..analysis.gate import HalfMadeRename
from ..core.call import ToolCall, parse_json
from ..core.trial import PASSED_AS_COMMITTED, Score, Trial
from ..scoring.metric import Metric
from ..stats.intervals import ALPHA
from ..stats.paired import sign_p

# On calls that the baseline did not make. Fewer may be a model's own slips, such as a name that it made up.
_FEWEST_ERRORS = 3
# How `complete()`, the agent frameworks and most loops of one's own tell a model that a tool raised.
_ERROR = re.compile(
    r"""\W*(?:failed to\b|error(?:[:!]| \d{3}\b| (?:executing|invoking|calling|in)\b)"""
    r"""|an error occurred|traceback \(most|exception:"""
    r"""|(?-i:[\w.]+(?:Error|Exception)[:(])|(?<=\{')error': ['"][^'"])""",
    re.IGNORECASE,
)
# Exceptions that come of a bug, where others may be a tool's way to say "not found".
_BUG = re.compile(r"\b(?:Name|Type|Attribute|Import|ModuleNotFound|UnboundLocal|Syntax|Operational|Programming)Error\b")

ToolCalls = Sequence[ToolCall]


@dataclass
class TrialPair:
    """One trial of the baseline, and the candidate's for the same case and repeat."""

    committed: Mapping[str, Score]
    base: Trial
    """With today's scores."""
    candidate: Trial
    case: int
    retired: Collection[str] = ()
    """The names that its case had, and that are gone from the dataset."""
    has_new_answer: bool = False
    old_calls: ToolCalls = ()
    new_calls: ToolCalls = ()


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


def half_made_renames(pairs: Sequence[TrialPair], metrics: Mapping[str, Metric]) -> list[HalfMadeRename]:
    """The names that were replaced in every case, where those cases passed as committed and now never do.

    One such case may be a correction, so it takes two.
    """
    found = []
    for name, metric in metrics.items():
        passed: defaultdict[str, set[int]] = defaultdict(set)
        still_passing: set[str] = set()
        for pair in pairs:
            for old_name in pair.retired:
                if metric.is_best(pair.candidate.scores.get(name, Score(None)), name):
                    still_passing.add(old_name)
                elif metric.is_best(pair.committed.get(name, Score(None)), name):
                    passed[old_name].add(pair.case)
        by_cases: dict[frozenset[int], str] = {}  # a cell and its word are one rename
        for old_name in sorted(passed.keys() - still_passing, key=lambda text: (len(text), text)):
            by_cases.setdefault(frozenset(passed[old_name]), old_name)
        found += [HalfMadeRename(name, old_name, len(cases)) for cases, old_name in by_cases.items() if len(cases) > 1]
    return found


def failing_tools(trials: Sequence[tuple[ToolCalls, ToolCalls]]) -> dict[str, list[str]]:
    """The tools that have begun to fail, each with its error in every such trial, given each trial's old and new calls.

    Such a tool fails on a call that worked, and is not merely as flaky as it was. Or, whatever its name and arguments,
    it raises for a bug that the baseline never met, or never works.
    """
    old_bugs = {bug for old, _ in trials for call in old for bug in _BUG.findall(_error(call))}
    broke: defaultdict[str, list[str]] = defaultdict(list)  # by tool: errors on calls that worked
    new_errors: defaultdict[str, list[str]] = defaultdict(list)  # and in trials that had none, or not for such a bug
    mended: Counter[str] = Counter()
    working: set[str] = set()
    for old, new in trials:
        for name, error in _broken(old, new).items():
            broke[name].append(error)
        mended.update(_broken(new, old).keys())
        working.update(call.name for call in new if call.result is not None and not _error(call))
        for name, error in {call.name: _error(call) for call in new if _error(call)}.items():
            if not any(map(_error, old)) or set(_BUG.findall(error)) - old_bugs:
                new_errors[name].append(error)
    failing = {}
    for name, errors in new_errors.items():
        if name in working:
            errors = [error for error in errors if set(_BUG.findall(error)) - old_bugs]
        if len(errors) >= _FEWEST_ERRORS:
            failing[name] = errors
    for name, errors in broke.items():
        is_more_often = len(errors) > mended[name] and sign_p([1] * len(errors) + [-1] * mended[name]) <= ALPHA
        if not mended[name] or is_more_often:
            failing[name] = max(errors, failing.get(name, []), key=len)
    return failing


def _broken(before: ToolCalls, after: ToolCalls) -> dict[str, str]:
    """By tool, an error in `after` on a call that always worked `before`."""
    errors = {}
    for call in filter(_error, after):
        same = [each for each in before if _request(each) == _request(call) and each.result is not None]
        if same and not any(map(_error, same)):
            errors[call.name] = _error(call)
    return errors


def _request(call: ToolCall) -> tuple[str, object]:
    return call.name, call.arguments


def _error(call: ToolCall) -> str:
    """A call's result if that is an error, and else empty."""
    return call.result if call.result and _is_an_error(call.result) else ""


@lru_cache(maxsize=256)  # each result is asked about several times, and may be long JSON
def _is_an_error(result: str) -> bool:
    with suppress(ValueError, RecursionError):
        if isinstance(fields := parse_json(result), dict):
            has_failed = fields.get("status") == "error" or fields.get("success") is False
            lists_errors = isinstance(fields.get("errors"), list) and fields["errors"]
            return bool(has_failed or lists_errors or fields.get("error"))
    return bool(_ERROR.match(result))
