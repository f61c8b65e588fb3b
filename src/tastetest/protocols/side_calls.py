"""Tells the calls in a log that answered its users from side calls, such as a guardrail's or a title's."""

import re
from collections import Counter
from collections.abc import Sequence

from ..core.call import Call
from .records import Logged

_MAIN_KIND_SHARE = 0.9
_DIGITS = re.compile(r"\d+")
_KIND_CHARS = 40  # a system prompt's start is fixed, though a date or passages may follow
UNCLEAR_ANSWER = "the log does not show which of its calls answered the user"
OTHER_KIND = "it has no output of its own, and its call may be a side call, as a guardrail's is"
NOT_NAMED = "none of its calls matches --answer-from"


class LogSurvey:
    """What all the traces of a log show about those that have no output of their own.

    Alone in its trace, a guardrail or a title looks like an answer. So such a call is taken as one only if its kind
    gives the output of other traces, or is nearly all that the log has.
    """

    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        """How many traces may end in each kind of call."""
        self._answering_kinds: set[str] = set()
        self._total = self._with_output = self._without_output = 0

    def add(self, trace: Logged) -> None:
        """Take note of a joined trace."""
        if trace.problem not in ("", UNCLEAR_ANSWER):
            return
        self._total += len(trace.kinds) or bool(trace.answer)
        self.kinds.update(trace.kinds)
        if trace.answer:
            self._with_output += 1
            self._answering_kinds.update(trace.kinds)
        elif not trace.error:
            self._without_output += 1

    def check(self, trace: Logged) -> None:
        """Once every trace has been added, mark this one if its answer or its failure may be a side call's."""
        if trace.answer or trace.problem:
            return
        is_main_kind = all(map(self._is_main_kind, trace.kinds))
        if not trace.error:
            trace.problem = "" if is_main_kind else OTHER_KIND
        elif self._with_output > self._without_output:  # this app logs what it answers, so here it answered nothing
            trace.may_have_answered = False
        elif not is_main_kind and trace.outcome_at is not None:
            trace.may_have_answered = True

    def _is_main_kind(self, kind: str) -> bool:
        return kind in self._answering_kinds or self.kinds[kind] >= _MAIN_KIND_SHARE * self._total


def is_named(call: Call, span_name: str, names: Sequence[str]) -> bool:
    """Whether a text given to `--answer-from` is the call's model, or a part of its span's name or system prompt."""
    described = " ".join([span_name.replace(call.model, ""), *_system_prompt(call).split()]).casefold()
    model = call.model.casefold().rpartition("/")[2]
    for name in names:
        text = " ".join(name.split()).casefold()
        is_model = re.fullmatch(rf"{re.escape(text.rpartition('/')[2])}(?:-[\d-]{{4,}})?", model)  # with any date
        if (model and is_model) or text in described or text == span_name.casefold():
            return True
    return False


def kind_of(call: Call, span_name: str = "") -> str:
    """What sets a call apart from the app's others: its span's name, and its system prompt's start or its model."""
    prompt = " ".join(_system_prompt(call)[: 5 * _KIND_CHARS].split())
    name = span_name.replace(call.model, "").strip()
    described = _DIGITS.sub("#", prompt)[:_KIND_CHARS] or call.model
    return ": ".join(filter(None, [_DIGITS.sub("#", name), described]))


def _system_prompt(call: Call) -> str:
    return "\n".join(turn.text for turn in call.messages if turn.role == "system")
