"""Why a trial went wrong, and what a repeated command learns from how it ended last time.

The cause is something outside the app, the model's reply, or a bug in the task. Only the first is retried, since
retrying after a bad reply would keep the good outcomes and redraw the others.
"""

import asyncio
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.call import Call
from ..core.errors import Halted, log
from ..core.hashing import digest, fingerprint
from ..core.run import Purpose
from ..core.secrets import Masked, restore
from ..core.trial import WENT_ON_WITHOUT, Output
from ..gateway.call_store import CallStore
from ..gateway.gateway import NoKey
from ..gateway.scope import CannotReplay, Scope, as_stored
from ..store.journal import Journal
from .dataset import files_in
from .plan import Plan
from .results import purpose_of
from .user_code import Result, TimedOut

_FIRST_TRIALS = 10
_OUR_OWN_ENDINGS = (Halted, TimedOut, CannotReplay, NoKey, asyncio.CancelledError, KeyboardInterrupt)
# By name, since each library has its own. These cover the connections that we do not see, such as a database's.
_OUTSIDE_ERRORS = {
    *("ConnectionError", "TimeoutError", "gaierror", "SSLError"),
    *("TransportError", "ClientConnectionError", "ClientPayloadError", "ProtocolError", "IncompleteRead"),
}
_STOPPED, _ANSWERED = "first-trials-crashed", "later-trial-answered"


def missed_reply(scope: Scope) -> str | None:
    """The row's error, if the code returned although a reply that it needed never reached it.

    A task may handle a request that the model refuses for good, such as one that is too long. That is
    its own behaviour, and is scored, unless another model then answers in place of the one under test.
    """
    traffic, is_task = scope.traffic, scope.metric is None
    if traffic.held_back:
        why = next(iter(traffic.held_back.values()))
        return f"{WENT_ON_WITHOUT} {why}"
    if not traffic.missed and all(_is_answered(call) and not _fallback_model(call) for call in traffic.calls):
        return None
    needed = traffic.calls
    if is_task:
        needed = [call for call in needed if purpose_of(call, scope.model) is Purpose.TESTED]
    for call in needed:
        fallback = _fallback_model(call)
        if fallback:
            return f"{WENT_ON_WITHOUT} {call.model}: the provider had {fallback} answer in its place"

    missed = {id(call) for call, _ in traffic.missed}
    answered = [call for call in traffic.calls if _is_answered(call) and id(call) not in missed]
    for call, why in traffic.missed:
        if not _was_sent_again(call, answered):
            return f"{WENT_ON_WITHOUT} {call.model}: {why}"

    # The rest were refused for good. A task may handle that itself, but not by having another model stand in.
    tested_model_answered = any(map(_is_answered, needed))
    for call in needed:
        if _is_answered(call) or _was_sent_again(call, answered):
            continue
        later_models = _models_that_answered_after(call, answered)
        if call.model in later_models:
            continue  # the code has tried another way with the same model, such as a shorter prompt
        another_model_stood_in = bool(later_models) and not tested_model_answered
        if another_model_stood_in or not is_task:
            return f"{WENT_ON_WITHOUT} {call.model}: {call.error}"
    return None


def _models_that_answered_after(call: Call, answered: Sequence[Call]) -> set[str]:
    return {other.model for other in answered if not other.kind and other.started_at >= call.started_at}


def crashed_on_replies(error: BaseException, scope: Scope) -> bool:
    """Whether the task failed although all that it asked for arrived, which makes it a wrong answer."""
    traffic = scope.traffic
    if isinstance(error, _OUR_OWN_ENDINGS) or not (traffic.calls or traffic.hosts) or traffic.has_just_failed:
        return False
    arrived = [call for call in traffic.calls if call.reply]
    if not all(call.reply or _was_sent_again(call, arrived) for call in traffic.calls):
        return False
    return not missed_reply(scope) and not _has_outside_cause(error)


class FirstTrials:
    """Stops a run whose first trials all crash in the same place, since that looks like a bug in the task."""

    def __init__(self, plan: Plan, journal: Journal, halt: Callable[[Halted], None]) -> None:
        self._journal, self._halt = journal, halt
        self._count = min(_FIRST_TRIALS, len(plan.cases) * plan.options.repeats)
        self._crashes_to_go = self._count * len(plan.variants)
        self._started: Counter[str] = Counter()
        self._watched: set[str] = set()
        self._crash_site: object = None
        self._is_watching = not journal.has_own(_ANSWERED)
        self._stopped_before = journal.has_own(_STOPPED)
        self.found_a_bug = False

    def must_wait(self, variant: str) -> bool:
        """Whether to start no more trials yet. After such a stop, nothing is paid for until the first ones pass."""
        return self._stopped_before and self._is_watching and self._started[variant] >= self._count

    def start(self, variant: str, trial: str) -> None:
        """Note that a trial starts. The first to start are watched, not the first to end, since crashing is quick."""
        self._started[variant] += 1
        if self._started[variant] <= self._count:
            self._watched.add(trial)

    def answered(self) -> None:
        """Note that the task has given an answer."""
        if self.found_a_bug:  # so it was the replies after all, and the same command goes on
            self._journal.set_flag(_ANSWERED)
        self._is_watching = self.found_a_bug = False

    def failed(self, trial: str, crash: BaseException | None) -> None:
        """Note a trial for which the task gave no new answer. `crash` is set if it crashed on its replies."""
        if not self._is_watching or trial not in self._watched:
            return
        site = _crash_site(crash)
        self._crash_site = self._crash_site or site
        self._crashes_to_go -= 1
        if crash is None or site != self._crash_site:
            self._is_watching = False
        elif not self._crashes_to_go:
            self._is_watching = False
            self.found_a_bug = True
            self._journal.set_flag(_STOPPED)
            self._halt(
                Halted(
                    "the first trials all crashed alike, which looks like a bug in the task. Fix it, and the same "
                    "command reuses the replies. If the replies are to blame, catch the error and return them"
                )
            )


def _crash_site(crash: BaseException | None) -> tuple[type, list[tuple[str, int | None]]]:
    """The exception's type, and the file and line of each frame of its traceback."""
    lines = []
    if crash:
        for frame in traceback.extract_tb(crash.__traceback__):
            lines.append((frame.filename, frame.lineno))
    return type(crash), lines


def _is_answered(call: Call) -> bool:
    return call.reply is not None and not call.error


def _fallback_model(call: Call) -> str:
    return call.reply.answered_by if call.reply else ""


def _was_sent_again(call: Call, answered: Sequence[Call]) -> bool:
    """Whether the same model answered the same messages, perhaps with more after them."""
    count = len(call.messages)
    return any(other.model == call.model and other.messages[:count] == call.messages for other in answered)


def _has_outside_cause(error: BaseException) -> bool:
    """Whether an exception, or one that led to it, is a failed connection, a timeout or a server's error."""
    causes = [error]
    for cause in causes:  # the list grows as earlier causes are found
        if _OUTSIDE_ERRORS.intersection(kind.__name__ for kind in type(cause).__mro__):
            return True
        status = _http_status(cause)
        if isinstance(status, int) and (status == 429 or status >= 500):
            return True
        earlier = [cause.__cause__, cause.__context__]
        if isinstance(cause, BaseExceptionGroup):
            earlier += cause.exceptions
        causes += [each for each in earlier if each and each not in causes]
    return False


def _http_status(error: BaseException) -> object:
    """The status in the error of an HTTP library, which has the response or is one. The app's own status is ignored."""
    is_a_response = hasattr(error, "url") or hasattr(error, "request_info")
    response = error if is_a_response else getattr(error, "response", None)
    return getattr(response, "status_code", None) or getattr(response, "status", None)


class Answers:
    """Keeps the answers of a task that makes no visible call, since it has no replies to replay."""

    def __init__(self, journal: Journal | None, plan: Plan) -> None:
        self._journal, self._options = journal, plan.options
        self._has_warned = False

    def recall(self, trial: str, arguments: Mapping[str, Any], legacy_key: str) -> tuple[Output, float | None] | None:
        """The output and latency from the run that `--resume` takes up, unless it holds a secret we now lack."""
        journal = self._journal
        if not journal:
            return None
        found = journal.unfinished_answer(_answer_key(trial, arguments)) or journal.unfinished_answer(legacy_key)
        if found is None:
            return None
        output, latency_s = found
        try:
            return restore(output), latency_s
        except Masked:
            return None

    def remember(self, trial: str, arguments: Mapping[str, Any], output: Output, latency_s: float | None) -> None:
        """Write the answer to the journal."""
        if not self._journal:
            return
        self._journal.remember_answer(_answer_key(trial, arguments), output, latency_s)
        if self._options.cache and not self._has_warned:
            self._has_warned = True
            log.info("--cache reuses the replies of models. This task makes no visible model call, so it runs again.")


class Outcomes:
    """Notices a task that makes something else of its replies when they are replayed at once.

    It may read a clock, or take whichever reply comes first, so it has to get them again at their original pace.
    """

    def __init__(self, store: CallStore) -> None:
        self._store = store

    def has_changed(self, trial: str, result: Result, scope: Scope) -> bool:
        """Whether the task was given its replies at once, and ended otherwise than in the earlier run."""
        earlier = self._store.outcome(trial)
        return bool(earlier) and scope.was_hurried and earlier != _outcome(result, scope)

    def remember(self, trial: str, result: Result, scope: Scope) -> None:
        """Journal a hash of the task's result, unless that is just its one reply, as it is for most tasks."""
        replies = [call.reply for call in scope.calls if call.reply]
        if scope.aborted or not replies or len(replies) < len(scope.calls):
            return
        earlier = self._store.outcome(trial)
        is_the_reply = len(replies) == 1 and not result.error and result.value.text == replies[0].text
        if is_the_reply and not earlier:
            return
        outcome = _outcome(result, scope)
        if outcome != earlier:
            self._store.remember_outcome(trial, outcome)


class Hangs:
    """Remembers the code that hung and could not be stopped, so that the same command skips those rows."""

    def __init__(self, journal: Journal, plan: Plan) -> None:
        self._journal, self._plan = journal, plan
        # Now, because a fingerprint made in mid-run would take in the state of the app's objects. A sync task has a
        # thread of its own, and cannot keep the run's.
        self._task_hash = fingerprint(plan.task.function) if plan.task and plan.task.is_async else ""

    def remember(self, trial: str, metric: str | None, arguments: Mapping[str, Any]) -> None:
        """Note that this metric, or with None the task, hung in this trial."""
        self._journal.set_flag(f"{trial}-hung")
        self._journal.set_flag(self._key(trial, metric, arguments))

    def is_known(self, trial: str, metric: str | None, arguments: Mapping[str, Any]) -> bool:
        """Whether the same code hung on the same arguments and timeout, in the run that is being resumed."""
        # The first key spares every other trial the hashing.
        return self._journal.has_own(f"{trial}-hung") and self._journal.has_own(self._key(trial, metric, arguments))

    def _key(self, trial: str, metric: str | None, arguments: Mapping[str, Any]) -> str:
        metric_hashes = {bound.metric.name: bound.metric.hash for bound in self._plan.metrics}
        code = metric_hashes[metric] if metric else self._task_hash
        return f"{trial}-hung-{digest(metric, code, fingerprint(arguments), self._plan.options.limits.timeout)}"


def _answer_key(trial: str, arguments: Mapping[str, Any]) -> str:
    """The journal's key for an answer. It changes with the arguments, and when a file among them is edited."""
    changed_at = [path.stat().st_mtime_ns for path in files_in(arguments.values())]
    return f"{trial}-answer-{digest(arguments, *changed_at)}"


def _outcome(result: Result, scope: Scope) -> str:
    if result.error:
        return digest(type(result.error).__name__)[:8]
    return digest(as_stored(result.value.text, scope))[:8]
