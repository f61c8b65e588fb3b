"""What a `check` learns from the baseline as it was committed, which grading it again would hide.

A rename changes the code and what is expected together. The old answers then fail, and nothing looks worse than they.
The metrics here are those with no judge, since a judge goes by meaning and not by names.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from math import comb, log

from ..analysis.gate import HalfRename, LostGroups
from ..core.call import Call, ToolCall, parse_json
from ..core.secrets import LOST_RESULT
from ..core.table import as_text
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
_FEWEST_LOST = 3  # cases. Fewer may be corrections, or luck.
_NAME = re.compile(r"[^\W\d][\w./&-]*(?: [\w./&-]+){0,3}")
_QUOTED = re.compile(r"""[\[{,:] ?["']([^"']*)["']""")
_WORD = re.compile(r"\w[\w-]*")

ToolCalls = Sequence[ToolCall]


class Request:
    """What a trial's task told the model."""

    def __init__(self, calls: Sequence[Call]) -> None:
        settings = [as_text(call.settings) for call in calls]
        self.declared = {name for text in settings for name in _names(text)}
        """The names of its tools and their arguments, and of its schema's fields and choices."""
        prompts = [turn.text for call in calls for turn in call.messages if turn.role in ("system", "user")]
        self._texts = prompts + settings
        self.is_empty = not calls

    def has(self, name: str) -> bool:
        """Whether a name is anywhere in it."""
        return any(_has_word(text, name) for text in self._texts)


@dataclass
class TrialPair:
    """One trial of the baseline, and the candidate's for the same case and repeat."""

    committed: Mapping[str, Score]
    base: Trial
    """With today's scores."""
    candidate: Trial
    case: int
    cells: Sequence[str]
    """Those of its case as committed, but for the question."""
    new_cells: Sequence[str]
    """The same columns today. Empty where one is gone."""
    old_request: Callable[[], Request]
    new_request: Callable[[], Request]
    """Each is read only when asked for."""
    has_new_answer: bool = False
    old_calls: ToolCalls = ()
    new_calls: ToolCalls = ()

    def is_lost(self, metric: Metric, column: str) -> bool:
        """Whether it passed as committed, and the candidate has a score that falls short."""
        score = self.candidate.scores.get(column, Score(None))
        passed = metric.is_best(self.committed.get(column, Score(None)), column)
        return passed and score.value is not None and not metric.is_best(score, column)


def keep_committed_passes(pair: TrialPair, metrics: Mapping[str, Metric], graded_alike: Container[str]) -> None:
    """Mark the base's scores that may fail only for a rename, and fill in those that cannot be worked out again.

    If the candidate did just the same, both are right or wrong together. The columns in `graded_alike` have the
    same metric and case as then.
    """
    has_changed = pair.has_new_answer or list(map(_request, pair.old_calls)) != list(map(_request, pair.new_calls))
    scores = dict(pair.base.scores)
    for column in {**pair.committed, **scores}:
        metric = metrics.get(column.partition(".")[0])
        score, earlier = scores.get(column, Score(None)), pair.committed.get(column, Score(None))
        lacks_a_secret = LOST_RESULT in score.error
        if not metric or ((metric.needs_judge or earlier.value is None) and not lacks_a_secret):
            continue
        passed = lacks_a_secret or metric.is_best(earlier, column)  # a new or changed metric might have passed it
        if score.value is None:
            if column in graded_alike or (has_changed and not passed):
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


def lost_groups(pairs: Sequence[TrialPair], metrics: Mapping[str, Metric]) -> list[LostGroups]:
    """For each metric, the groups of cases with one cell or word that passed as committed and now never do.

    A class or a tool may have too few cases to move the mean. They count if chance would seldom so gather the losses.
    """
    found = []
    groups = cache(lambda: _groups({pair.case: pair.cells for pair in pairs}))
    for name, metric in metrics.items():
        passed, passes_now = {pair.case for pair in pairs}, set()
        for pair in pairs:
            score = pair.candidate.scores.get(name, Score(None))
            if score.value is None or not metric.is_best(pair.committed.get(name, Score(None)), name):
                passed.discard(pair.case)
            if metric.is_best(score, name):
                passes_now.add(pair.case)
        lost = len(passed - passes_now)
        if lost < _FEWEST_LOST:
            continue
        sizes = sorted(len(cases & passed) for cases in groups())
        names: list[str] = []
        gathered: set[int] = set()
        all_lost = 0.0  # the logarithm of the chance that the losses include all those
        is_beyond_chance = False
        for cases in sorted(groups(), key=lambda cases: -len(cases & passed)):
            own = cases & passed
            if len(own) < 2 or cases & passes_now or own & gathered:
                continue
            names.append(groups()[cases])
            for case in own:
                all_lost += log((lost - len(gathered)) / (len(passed) - len(gathered)))
                gathered.add(case)
            ways = comb(len(sizes) - bisect_left(sizes, len(own)), len(names))  # to pick so many groups, as large
            is_beyond_chance |= len(gathered) >= _FEWEST_LOST and log(ways) + all_lost <= log(ALPHA)
        if is_beyond_chance:
            found.append(LostGroups(name, names, len(gathered)))
    return found


def half_renames(pairs: Sequence[TrialPair], metrics: Mapping[str, Metric], cells: Iterable[str]) -> list[HalfRename]:
    """For each metric, the names on which a lost case and the model's prompt or tools no longer agree.

    That takes no luck, so one case counts. `cells` are those of all today's cases.
    """

    @cache
    def was_offered(name: str) -> bool:
        return all(pair.old_request().has(name) or pair.old_request().is_empty for pair in pairs)

    @cache
    def holds_offered_names(column: int) -> bool:  # unlike free answers, of which a few are a prompt's examples
        named = [names for pair in pairs if (names := _names(pair.cells[column]))]
        return 2 * sum(any(map(was_offered, names)) for names in named) > len(named)

    expected = cache(lambda: {name for cell in set(cells) for name in _names(cell)})
    found = {}
    for name, metric in metrics.items():
        for pair in pairs:
            if not pair.is_lost(metric, name) or pair.old_request().is_empty:
                continue
            for column in filter(holds_offered_names, range(len(pair.cells))):
                offered = set(filter(was_offered, _names(pair.cells[column])))
                missing = _no_longer_offered(pair, column, offered)
                for each in missing:
                    found[name, each] = HalfRename(name, each, is_expected=True)
                if not missing:
                    for each in sorted(_newly_answered(pair, offered) - expected()):
                        found[name, each] = HalfRename(name, each, is_expected=False)
    return list(found.values())


def _no_longer_offered(pair: TrialPair, column: int, offered: set[str]) -> list[str]:
    """What a case expects today, as or in place of its `offered` names, and today's request lacks."""
    old, new = _names(pair.cells[column]), _names(pair.new_cells[column])
    wanted = offered & new
    if offered - new:
        wanted |= new - old
    request = pair.new_request()
    if offered & pair.old_request().declared:  # then it does not help that a prompt still has the word
        wanted = {name for name in wanted if name not in offered or name in pair.old_request().declared}
        return sorted(wanted - request.declared)
    return sorted(name for name in wanted if not request.has(name))


def _newly_answered(pair: TrialPair, offered: set[str]) -> set[str]:
    """The names that only today's request offers, in a new answer or its tool calls that lack an `offered` one."""
    names = _names(pair.candidate.output.text.strip(" .\n"))
    for call in pair.new_calls:
        names.add(call.name.casefold())
        names.update(name.casefold() for name, value in call.arguments.items() if value is not None)
    used = names | {name for call in pair.new_calls for name in _names(as_text(call.arguments))}
    if not offered - used - {"name", "arguments"}:  # those two are the keys of an expected call
        return set()
    return {name for name in names if pair.new_request().has(name) and not pair.old_request().has(name)}


@lru_cache(maxsize=1024)  # most trials share a prompt
def _has_word(text: str, name: str) -> bool:
    return bool(re.search(rf"(?:(?<![\w-])|(?<=\\n)){re.escape(name)}(?![\w-])", text.casefold()))


def _names(cell: str) -> set[str]:
    """The names that a cell consists of: itself, the items of its list, or the keys and texts of its JSON."""
    items = _QUOTED.findall(cell) if cell.startswith(("[", "{")) else re.split("[,;|]", cell)
    return {item.strip().casefold() for item in items if _NAME.fullmatch(item.strip())}


def _groups(cells: Mapping[int, Sequence[str]]) -> dict[frozenset[int], str]:
    """The sets of cases that share a cell, or a word in one column, each with the first such text."""
    cases: defaultdict[tuple[int, str], set[int]] = defaultdict(set)
    for case, own_cells in cells.items():
        for column, cell in enumerate(own_cells):
            for text in filter(None, [cell, *_WORD.findall(cell)]):
                cases[column, text].add(case)
    return {frozenset(own): text for (_, text), own in reversed(cases.items())}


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
