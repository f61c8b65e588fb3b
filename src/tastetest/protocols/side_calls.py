"""Tells the calls in a log that answered its users from side calls, such as a guardrail's or a title's.

No one call shows which it is. So calls are sorted into kinds, and either the whole log or the user says which answer.
"""

import re
from collections import Counter
from collections.abc import Sequence

from ..core.call import Call
from .conversation import last_question
from .records import Logged

UNCLEAR_ANSWER = "the log does not show which of its calls answered the user"
OTHER_KIND = "it has no output of its own, and its call may be a side call, as a guardrail's is"
NOT_NAMED = "none of its calls matches --answer-from"
EVERY_KIND = "all"

_DIGITS = re.compile(r"\d+")
_DATE = re.compile(r"-[\d-]{4,}$")
_KIND_CHARS = 40  # a system prompt's start is fixed, though a date or passages may follow
# What stands before the text that an app fills in, as in "Write a title for this chat: ...".
_LEAD_IN = re.compile(r'[^:>"\n]{8,200}[:>]|[^:<"`\n]{25,200}')
_INSTRUCTION_SHARE = 0.03  # of a log's calls. What fewer of them start with may be the users' own words


class LogSurvey:
    """What a whole log shows about those of its trials that have no output of their own.

    Alone, a guardrail or a title looks like an answer. So such a call is taken as one only if the user names its kind,
    or that kind gives the output of other trials, or is `main_share` of the log.
    """

    def __init__(self, names: Sequence[str], main_share: float) -> None:
        """`names` are those given to `--answer-from`."""
        self._names, self._main_share = names, main_share
        self._kinds: Counter[str] = Counter()
        self._answering_kinds: set[str] = set()
        self._total = self._with_output = self._without_output = 0
        self._has_system_prompts = False
        # By kind and lead-in: how many calls have it, and whether they differ in the rest, as a template's uses do.
        self._lead_ins: Counter[tuple[str, str]] = Counter()
        self._first_use: dict[tuple[str, str], int] = {}
        self._templates: set[tuple[str, str]] = set()

    def add(self, trial: Logged) -> None:
        """Take note of a trial."""
        if trial.problem not in ("", UNCLEAR_ANSWER, NOT_NAMED):
            return
        self._total += len(trial.kinds) or bool(trial.answer)
        self._kinds.update(trial.kinds)
        if trial.answer:
            self._with_output += 1
            self._answering_kinds.update(trial.kinds)
        elif not trial.error:
            self._without_output += 1
        self._has_system_prompts |= any(map(_system_prompt, trial.calls[-1:]))
        if lead_in := _kind_and_lead_in(trial):
            self._lead_ins[lead_in] += 1
            said = hash(tuple(turn.text for turn in trial.outcome.messages if turn.role != "system"))
            if self._first_use.setdefault(lead_in, said) != said:
                self._templates.add(lead_in)

    def finish(self) -> None:
        """Once every trial has been added, make a kind of each instruction that only some calls of a kind have."""
        common = {key for key in self._templates if self._lead_ins[key] >= _INSTRUCTION_SHARE * self._total}
        self._templates = {key for key in common if self._lead_ins[key] < self._kinds[key[0]]}
        for key in self._templates:
            self._kinds[key[0]] -= self._lead_ins[key]
            self._kinds[_with_instruction(*key)] = self._lead_ins[key]
        if len(self._kinds) == 2 and "" in self._kinds and not (self._has_system_prompts or self._templates):
            self._answering_kinds.update(self._kinds)  # one model, which only some records name

    @property
    def kinds(self) -> Counter[str]:
        """How many trials may end in each kind of call."""
        return +self._kinds

    def check(self, trial: Logged) -> None:
        """After `finish`, mark the trial if its answer or its failure may be a side call's."""
        if trial.answer or trial.problem not in ("", NOT_NAMED):
            return
        lead_in = _kind_and_lead_in(trial)
        if lead_in and lead_in in self._templates:
            trial.kinds = {_with_instruction(*lead_in)}
            if self._names:  # its system prompt or its model would not tell it from the other calls
                trial.is_named = _holds_any(lead_in[1], self._names)
                trial.problem = "" if trial.is_named else NOT_NAMED
        if self._names:
            return
        is_main_kind = all(map(self._is_main_kind, trial.kinds))
        if not trial.error:
            trial.problem = "" if is_main_kind else OTHER_KIND
        elif self._with_output > self._without_output:  # this app logs what it answers, so here it answered nothing
            trial.may_have_answered = False
        elif not is_main_kind and trial.outcome_at is not None:
            trial.may_have_answered = True

    def _is_main_kind(self, kind: str) -> bool:
        return kind in self._answering_kinds or self._kinds[kind] >= self._main_share * self._total


def is_named(call: Call, span_name: str, names: Sequence[str]) -> bool:
    """Whether a text given to `--answer-from` is the call's model, or a part of its span's name or system prompt."""
    if _holds_any(f"{span_name.replace(call.model, '')} {_system_prompt(call)}", names):
        return True
    model = call.model.casefold().rpartition("/")[2]
    for name in names:
        text = name.strip().casefold()
        if text == span_name.casefold() or (model and text.rpartition("/")[2] in (model, _DATE.sub("", model))):
            return True
    return False


def kind_of(call: Call, span_name: str = "") -> str:
    """What sets a call apart from the app's others: its span's name, and its system prompt's start or its model."""
    prompt = " ".join(_system_prompt(call)[: 5 * _KIND_CHARS].split())
    name = span_name.replace(call.model, "").strip()
    described = _DIGITS.sub("#", prompt)[:_KIND_CHARS] or _DATE.sub("", call.model)
    return ": ".join(filter(None, [_DIGITS.sub("#", name), described]))


def _holds_any(text: str, names: Sequence[str]) -> bool:
    plain = " ".join(text.split()).casefold()
    return any(name == EVERY_KIND or " ".join(name.split()).casefold() in plain for name in names)


def _kind_and_lead_in(trial: Logged) -> tuple[str, str] | None:
    """The kind of a trial's call and how its question starts, if that may be an instruction of the app's."""
    if trial.answer or len(trial.kinds) != 1:
        return None
    found = _LEAD_IN.match(last_question(trial.outcome.messages).lstrip())
    return (min(trial.kinds), found[0]) if found else None


def _with_instruction(kind: str, lead_in: str) -> str:
    return f"{kind} / {lead_in}".removeprefix(" / ")


def _system_prompt(call: Call) -> str:
    return "\n".join(turn.text for turn in call.messages if turn.role == "system")
