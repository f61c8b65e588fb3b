"""Tells the calls in a log that answered its users from side calls, such as a guardrail's or a title's.

No one call shows which it is. So `CallKinds` sorts the calls into kinds, and then either the user names the kinds
that answer, or `LogSurvey` finds them from the whole log.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ..core.call import Call
from .conversation import is_question, last_question
from .records import Logged

UNCLEAR_ANSWER = "the log does not show which of its calls answered the user"
OTHER_KIND = "it has no output of its own, and its call may be a side call, as a guardrail's is"
NOT_NAMED = "none of its calls matches --answer-from"
EVERY_KIND = "all"

_DIGITS = re.compile(r"\d+")
_DATE = re.compile(r"-[\d-]{4,}$")
_KIND_CHARS = 40  # a system prompt's start is fixed, though a date or passages may follow
# An app's own words before or after the text that it fills in, as in "Write a title for this chat: ...".
_LEAD_IN = re.compile(r'[^:>"\n]{8,200}[:>]|[^:<"`\n]{25,200}')
_SHORTEST_LAST_LINE, _LONGEST_LAST_LINE = 20, 200
_TOOL_CALL = "[calls a tool]"
_FEWEST_USES, _SMALLEST_SHARE = 3, 0.03  # what is rarer may be the users' own words


class _Trait(NamedTuple):
    """Something that a call has, and that others of its kind may lack."""

    kind: str
    text: str
    prompt_hash: int = 0
    """If the trait is a whole system prompt, of which `text` is the end."""


class CallKinds:
    """Sorts calls by their span's name and their system prompt's start, or else their model.

    Calls that are alike in those are split further by a trait that only some have: the rest of the system prompt, an
    instruction around the question, or a tool call as their reply. So `add` every call before asking about any.
    """

    def __init__(self, names: Sequence[str] = ()) -> None:
        """`names` are those given to `--answer-from`."""
        self.names = names
        self._total = 0
        self._kinds: Counter[str] = Counter()
        self._traits: Counter[_Trait] = Counter()
        self._first_request: dict[_Trait, int] = {}
        self._in_several_requests: set[_Trait] = set()
        self._replied: dict[int, tuple[str, ...]] = {}  # by request, the models
        self._replied_together: Counter[frozenset[str]] = Counter()

    def add(self, call: Call, span_name: str = "") -> None:
        """Take note of a call. The later steps of a tool loop only repeat its question, and are left out."""
        if not call.messages or not is_question(call.messages[-1]):
            return
        kind = _plain_kind(call, span_name)
        self._total += 1
        self._kinds[kind] += 1
        request = hash(tuple(turn.text for turn in call.messages if turn.role != "system"))
        for trait in _traits_of(call, kind):
            self._traits[trait] += 1
            if self._first_request.setdefault(trait, request) != request:
                self._in_several_requests.add(trait)
        whole_request = hash((request, system_prompt(call)))
        models = self._replied.get(whole_request, ())
        if call.reply and call.model not in models:
            self._replied[whole_request] = (*models, call.model)
            self._replied_together.update(frozenset((call.model, other)) for other in (*models, call.model))

    def may_stand_in(self, model: str, failed_model: str) -> bool:
        """Whether a model may be another's fallback. One that also replies to most of its requests is a guard."""
        together, alone = (self._replied_together[frozenset((failed_model, other))] for other in (model, failed_model))
        return model == failed_model or 2 * together <= alone

    def kind_of(self, call: Call, span_name: str = "") -> str:
        """What sets a call apart from the app's others, in words."""
        kind = _plain_kind(call, span_name)
        texts = [trait.text for trait in self._splitting_traits(call, kind)]
        return " / ".join(filter(None, [kind, *texts]))

    def is_named(self, call: Call, span_name: str = "") -> bool:
        """Whether `--answer-from` gives a call's model, or a part of its span's name or its system prompt.

        A call that shares those with others is named by what it has and they lack.
        """
        traits = self._splitting_traits(call, _plain_kind(call, span_name))
        if own := [trait.text for trait in traits if not trait.prompt_hash]:
            return all(map(self._is_named_in, own))
        if self._is_named_in(f"{span_name.replace(call.model, '')} {system_prompt(call)}"):
            return True
        model = call.model.casefold().rpartition("/")[2]
        for name in self.names:
            text = name.strip().casefold()
            if text == span_name.casefold() or (model and text.rpartition("/")[2] in (model, _DATE.sub("", model))):
                return True
        return False

    def _is_named_in(self, text: str) -> bool:
        plain = " ".join(text.split()).casefold()
        return any(name == EVERY_KIND or " ".join(name.split()).casefold() in plain for name in self.names)

    def _splitting_traits(self, call: Call, kind: str) -> list[_Trait]:
        """The call's traits that are common in the log, and that other calls of its kind lack."""
        fewest = max(_FEWEST_USES, _SMALLEST_SHARE * self._total)
        traits = [trait for trait in _traits_of(call, kind) if trait in self._in_several_requests]
        return [trait for trait in traits if fewest <= self._traits[trait] < self._kinds[kind]]


class LogSurvey:
    """What a whole log shows about those of its trials that have no output of their own.

    Alone, a guardrail or a title looks like an answer. So such a call is taken as one only if its kind gives the
    output of other trials, or is `main_share` of the log.
    """

    def __init__(self, main_share: float) -> None:
        self.kinds: Counter[str] = Counter()
        """How many trials may end in each kind of call."""
        self._main_share = main_share
        self._answering_kinds: set[str] = set()
        self._total = self._with_output = self._without_output = 0
        self._has_system_prompts = False

    def add(self, trial: Logged) -> None:
        """Take note of a trial."""
        if trial.problem not in ("", UNCLEAR_ANSWER):
            return
        self._total += len(trial.kinds) or bool(trial.answer)
        self.kinds.update(trial.kinds)
        self._has_system_prompts |= any(map(system_prompt, trial.calls[-1:]))
        if trial.answer:
            self._with_output += 1
            self._answering_kinds.update(trial.kinds)
        elif not trial.error:
            self._without_output += 1

    def check(self, trial: Logged) -> None:
        """Once every trial has been added, mark this one if its answer or its failure may be a side call's."""
        if trial.answer or trial.problem:
            return
        is_main_kind = self.has_one_kind or all(map(self._is_main_kind, trial.kinds))
        if not trial.error:
            trial.problem = "" if is_main_kind else OTHER_KIND
        elif self._with_output > self._without_output:  # this app logs what it answers, so here it answered nothing
            trial.may_have_answered = False
        elif not is_main_kind and trial.outcome_at is not None:
            trial.may_have_answered = True

    @property
    def has_one_kind(self) -> bool:
        """Whether no trial's call differs from another's. A model that only some records name is no difference."""
        if self._total != self.kinds.total():  # some outputs came of no call that the log shows
            return False
        if len(self.kinds) == 2 and "" in self.kinds and not self._has_system_prompts:
            return " " not in max(self.kinds)
        return len(self.kinds) < 2

    def _is_main_kind(self, kind: str) -> bool:
        return kind in self._answering_kinds or self.kinds[kind] >= self._main_share * self._total


def _plain_kind(call: Call, span_name: str) -> str:
    prompt = " ".join(system_prompt(call)[: 5 * _KIND_CHARS].split())
    name = span_name.replace(call.model, "").strip()
    described = _without_digits(prompt)[:_KIND_CHARS] or _DATE.sub("", call.model)
    return ": ".join(filter(None, [_without_digits(name), described]))


def _traits_of(call: Call, kind: str) -> Iterator[_Trait]:
    prompt = _without_digits(system_prompt(call))
    if len(prompt) > _KIND_CHARS:
        yield _Trait(kind, "..." + " ".join(prompt[-_KIND_CHARS:].split()), hash(prompt))
    question = last_question(call.messages).strip()
    if lead_in := _LEAD_IN.match(question):
        yield _Trait(kind, lead_in[0])
    before, _, last_line = question.rpartition("\n")
    if before and _SHORTEST_LAST_LINE <= len(last_line) <= _LONGEST_LAST_LINE:
        yield _Trait(kind, last_line)
    if call.reply and any(asked.result is None for asked in call.reply.tool_calls):
        yield _Trait(kind, _TOOL_CALL)


@lru_cache(maxsize=64)  # a log has few system prompts, and they are long
def _without_digits(text: str) -> str:
    return _DIGITS.sub("#", text)


def system_prompt(call: Call) -> str:
    return "\n".join(turn.text for turn in call.messages if turn.role == "system")
