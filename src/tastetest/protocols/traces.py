"""Joins the spans of a trace into one trial, and finds the call that answered the user."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ..core.call import Call, Message, Reply, ToolCall, split_reasoning
from .conversation import NO_REPLY, as_calls, is_question, last_question
from .parts import as_text
from .records import Logged
from .side_calls import NOT_NAMED, UNCLEAR_ANSWER, CallKinds, system_prompt

_CLOCK_SLACK_S = 0.001


def join_trace(spans: Sequence[Logged], kinds: CallKinds) -> Logged:
    """One trial from the spans of a trace, which may come in any order, and more than once.

    It has a `problem` if neither the log nor `--answer-from` shows which call answered the user.
    """
    parts = list({span.span or place: span for place, span in enumerate(spans)}.values())
    whole = Logged(parts[0].id, wrappers=_find_wrappers(parts))
    for part in parts:
        if part.span not in whole.wrappers:
            whole.calls += part.calls
        whole.tool_runs += part.tool_runs
        whole.metadata |= part.metadata
        whole.extras |= part.extras
    if parts[0].is_part:  # plain records come in order, and their one time may be a start or an end
        whole.calls.sort(key=_ended_at)
    whole.question, whole.answer = _own_input_and_output(parts)
    _add_history(whole)
    _add_tool_results(whole)
    span_names = {id(call): part.name for part in parts for call in part.calls}
    failure = _find_failure(parts, whole)
    if kinds.names and not whole.answer:
        _end_in_named_call(whole, kinds, span_names, failure, parts)
    elif failure:
        _end_in_failure(whole, failure)
        whole.may_have_answered = any(map(_is_an_answer, whole.calls)) and not _is_around_every_call(failure, parts)
    else:
        if whole.question and whole.answer and not any(call.reply for call in whole.calls):
            whole.calls = as_calls([Message("user", whole.question), Message("assistant", whole.answer)])
        if whole.calls:
            _find_outcome(whole)
    _add_scores(whole, parts)
    _drop_side_calls_tools(whole)
    _add_unasked_tools(whole, parts)
    whole.kinds = {kinds.kind_of(call, span_names.get(id(call), "")) for call in _possible_outcomes(whole)}
    return whole


def _add_scores(trace: Logged, parts: Sequence[Logged]) -> None:
    """Give the trace its own scores, and those of the call that answered or of a span around every call."""
    for part in sorted(parts, key=lambda part: part.is_root):
        is_outcome = bool(part.calls and trace.calls) and part.calls[0] is trace.outcome
        if part.scores and (is_outcome or _is_around_every_call(part, parts)):
            trace.scores |= part.scores


def _drop_side_calls_tools(trace: Logged) -> None:
    """Make text of a side call's reply that has the form of a tool call, as a router's has, though no tool ran."""
    if trace.problem or not trace.calls or trace.outcome_at is None:
        return
    answered = {turn.tool_call_id for call in trace.calls for turn in call.messages if turn.role == "tool"}
    for call in trace.calls:
        reply = call.reply
        if not (reply and reply.tool_calls) or system_prompt(call) == system_prompt(trace.outcome):
            continue
        if all(asked.result is None and asked.id not in answered for asked in reply.tool_calls):
            reply.text = reply.text or as_text({asked.name: asked.arguments for asked in reply.tool_calls})
            reply.tool_calls = ()


def _add_unasked_tools(trace: Logged, parts: Sequence[Logged]) -> None:
    """Count the tools' own spans if no reply calls a tool, as when the app reads an action from a reply's text."""
    replies = [call.reply for call in trace.calls if call.reply]
    if not replies or trace.has_tool_calls:
        return
    tools = sorted((part for part in parts if part.is_tool), key=lambda part: part.ended_at)
    last = trace.outcome.reply or replies[-1]
    last.provider_tool_calls = [run for part in tools for run in part.tool_runs] or ()


def _possible_outcomes(trace: Logged) -> Sequence[Call]:
    if trace.problem or not trace.calls:
        return trace.calls
    return [] if trace.outcome_at is None else [trace.outcome]


def _end_in_named_call(
    trace: Logged, kinds: CallKinds, span_names: Mapping[int, str], failure: Logged | None, parts: Sequence[Logged]
) -> None:
    """Make the last call that the user has named the outcome, unless the request failed before it answered."""
    asked = [call for call in trace.calls if kinds.is_named(call, span_names[id(call)])]
    named = []  # their places, and that of any fallback's call
    for at, call in enumerate(trace.calls):
        if any(call.messages == other.messages and kinds.may_stand_in(call.model, other.model) for other in asked):
            named.append(at)
    ends = [trace.calls[own[-1]] for own in _exchanges_in(trace.calls) if not set(own).isdisjoint(named)]
    trace.is_named, trace.exchanges = bool(named), len(ends)
    if len({kinds.kind_of(call, span_names[id(call)]) for call in ends}) > 1:
        trace.problem = UNCLEAR_ANSWER
        return
    is_answered = bool(named) and _is_an_answer(trace.calls[named[-1]])
    failed = [part for part in parts if part.error]
    is_fatal = not is_answered or any(_is_around_every_call(part, parts) for part in failed)
    if named and trace.calls[named[-1]].error and not failure:  # what replied after it was no fallback
        failure = next(part for part in parts if part.calls and part.calls[0] is trace.calls[named[-1]])
    if failure and is_fatal and (named or not all(part.calls for part in failed)):  # a side call may fail by itself
        _end_in_failure(trace, failure)
    elif named:
        trace.outcome_at = named[-1]
    else:
        trace.problem = NOT_NAMED


def _is_an_answer(call: Call) -> bool:
    """Whether the call got a reply that could go to the user as it is."""
    return bool(call.reply and call.reply.text.strip() and not call.reply.tool_calls)


def _is_around_every_call(span: Logged, parts: Sequence[Logged]) -> bool:
    parents = {part.span: part.parent for part in parts}
    return span.is_root or all(span.span in _ancestors(part.span, parents) for part in parts if part.calls)


def _find_failure(parts: Sequence[Logged], trace: Logged) -> Logged | None:
    """The span whose error left the user with no answer: the root, or one after which no model was asked with success.

    An output of the trace's own shows that the app got over any error below its root.
    """
    failed = [part for part in parts if part.error]
    for part in failed:
        if part.is_root and (part.error != NO_REPLY or not trace.answer):
            return part
    if trace.answer:
        return None
    for part in sorted(failed, key=lambda part: part.ended_at, reverse=True):
        if not _is_followed_by_a_reply(part, parts):
            return part
    return None


def _is_followed_by_a_reply(failed: Logged, parts: Sequence[Logged]) -> bool:
    """Whether a call outside a span started after it, and was answered. Without times, the log's order counts."""
    parents = {part.span: part.parent for part in parts}
    is_listed_later = False
    for part in parts:
        is_listed_later |= part is failed
        if part.error or not part.calls or not part.calls[0].reply or failed.span in _ancestors(part.span, parents):
            continue
        if failed.ended_at and part.calls[0].started_at >= failed.ended_at - _CLOCK_SLACK_S:
            return True
        if not failed.ended_at and is_listed_later:
            return True
    return False


def _end_in_failure(trace: Logged, failure: Logged) -> None:
    """Make an error the trace's outcome. Its question is its own, the failed call's, or else its first call's."""
    trace.answer, trace.error, trace.outcome_at = "", failure.error, None
    if not trace.calls and trace.question:
        trace.calls = [Call("", "", [Message("user", trace.question)], {}, 0, error=failure.error)]
    for place, call in enumerate(trace.calls):
        if failure.calls and call is failure.calls[0] and not call.reply and call.messages:
            trace.outcome_at = place
            return
    if trace.calls and not trace.question:
        trace.question = last_question(trace.calls[0].messages)


def _own_input_and_output(parts: Sequence[Logged]) -> tuple[str, str]:
    """What the app was asked and what it said, by the outermost span that states either and is around every call.

    An agent that has only some of the calls may be a guardrail, or another agent's helper.
    """
    parents = {part.span: part.parent for part in parts}
    with_calls = [part for part in parts if part.calls]
    answered = [part for part in with_calls if any(call.reply for call in part.calls)]
    above_calls = [_ancestors(part.span, parents) for part in answered or with_calls]
    around = {}
    for part in parts:
        if not (part.question or part.answer):
            continue
        if part.is_root or all(part.span in above for above in above_calls):
            around[part.span] = part
    around = {span: part for span, part in around.items() if part.answer} or around
    stated = set()
    for part in around.values():
        if around.keys().isdisjoint(_ancestors(part.span, parents)):
            stated.add((part.question, part.answer))
    if len(stated) != 1:
        return "", ""
    return stated.pop()


def _ancestors(span: str, parents: Mapping[str, str]) -> set[str]:
    found: set[str] = set()
    while parents.get(span) and parents[span] not in found:
        span = parents[span]
        found.add(span)
    return found


def _add_history(trace: Logged) -> None:
    """Complete the requests of which only the new turns were logged."""
    history = []
    if trace.question:
        history.append(Message("user", trace.question))
    for call in trace.calls:
        if not any(turn.role == "user" for turn in call.messages):
            system = [turn for turn in call.messages if turn.role == "system" and turn not in history]
            new = [turn for turn in call.messages if turn.role != "system"]
            call.messages = [*system, *history, *new]
        if call.reply:
            history = [*call.messages, Message("assistant", call.reply.text, tool_calls=call.reply.tool_calls)]


def _find_outcome(trace: Logged) -> None:
    """Mark the call that answered the user, or say that the log does not show it.

    A query's rewrite, a title and a guardrail look like any other call, whatever their place, length or prompt.
    """
    exchanges = _exchanges_in(trace.calls)
    trace.exchanges = len(exchanges)
    places = _gave_the_output(trace)
    if places:
        trace.outcome_at = places[-1]
    elif len(exchanges) == 1 or _waits_for_the_others(trace.calls, exchanges[0]):
        trace.outcome_at = exchanges[0][-1]
    elif trace.question and trace.answer:
        trace.outcome_at = None
    else:
        trace.problem = UNCLEAR_ANSWER


def _gave_the_output(trace: Logged) -> list[int]:
    """The places of the calls whose reply is the trace's own output. None of them if they differ on the question."""
    by_question: dict[str, list[int]] = {}
    answer = split_reasoning(trace.answer)[0].strip()
    for place, call in enumerate(trace.calls):
        if answer and call.reply and split_reasoning(call.reply.text)[0].strip() == answer:
            by_question.setdefault(last_question(call.messages).strip(), []).append(place)
    if len(by_question) == 1:
        return by_question.popitem()[1]
    return by_question.get(trace.question.strip(), [])


def _exchanges_in(calls: Sequence[Call]) -> list[list[int]]:
    """The places of the calls, grouped by the question that they work on: a request, its retries and its tool loop."""
    exchanges: list[list[int]] = []
    for place, call in enumerate(calls):
        # A guardrail may have the same question, so results go first to an exchange that asked for some.
        for own in sorted(exchanges, key=lambda own: (_asks_for_tools(calls[own[-1]]), own[0]), reverse=True):
            if _continues(call, calls[own[-1]]):
                own.append(place)
                break
        else:
            exchanges.append([place])
    return exchanges


def _asks_for_tools(call: Call) -> bool:
    return bool(call.reply and call.reply.tool_calls)


def _continues(call: Call, before: Call) -> bool:
    """Whether `call` goes on with the work of `before`.

    A new question after a finished reply does not, since the app may have written it, as to ask for a title.
    """
    if call.messages == before.messages:  # a retry, unless both have a reply to choose from
        if before.reply is None or not before.reply.text:
            return True
        return call.reply is not None and call.reply.text == before.reply.text
    since = _turns_since(call, last_question(before.messages).strip())
    roles = {turn.role for turn in since}
    if before.reply and before.reply.tool_calls and "tool" in roles:
        return True
    if not since or not roles <= {"assistant", "tool"}:
        return False
    if since[-1].role == "tool":  # its tool calls were not logged
        return True
    is_same_model = bool(call.model) and call.model == before.model  # a guard's model reads the same turns
    return is_same_model and call.messages[: len(before.messages)] == before.messages


def _turns_since(call: Call, question: str) -> Sequence[Message]:
    """The turns of a request that follow this question. There are none if it lacks the question."""
    for place in reversed(range(len(call.messages))):
        if is_question(call.messages[place]) and call.messages[place].text.strip() == question:
            return call.messages[place + 1 :]
    return []


def _waits_for_the_others(calls: Sequence[Call], exchange: list[int]) -> bool:
    """Whether every other call was made between an exchange's first and its last, as by a tool that asks a model."""
    start, end = _ended_at(calls[exchange[0]]), calls[exchange[-1]].started_at
    for place, call in enumerate(calls):
        is_between = start - _CLOCK_SLACK_S <= call.started_at and _ended_at(call) <= end + _CLOCK_SLACK_S
        if place not in exchange and not (is_between and place < exchange[-1]):
            return False
    return True


def _find_wrappers(parts: Sequence[Logged]) -> set[str]:
    """The spans around another call's, since a framework and the SDK under it may each log the same call."""
    by_span = {part.span: part for part in parts if part.span and part.calls}
    children = Counter(part.parent for part in by_span.values())
    wrappers = set()
    for part in by_span.values():
        inner, outer = part.calls[0].reply, by_span.get(part.parent)
        if not inner:
            continue
        if outer and children[part.parent] == 1:
            _keep_tool_calls(inner, outer.calls[0].reply)
        while outer and outer.span not in wrappers:
            wrappers.add(outer.span)
            outer = by_span.get(outer.parent)
    return wrappers


def _keep_tool_calls(inner: Reply, outer: Reply | None) -> None:
    """Take a reply's tool calls from its wrapper, since some tracers log only the text."""
    if outer and outer.tool_calls and not inner.tool_calls:
        inner.text, inner.tool_calls = outer.text, outer.tool_calls


def _add_tool_results(trace: Logged) -> None:
    """Give a tool call that no later request answers the result in its tool's own span."""
    answered = {turn.tool_call_id for call in trace.calls for turn in call.messages if turn.role == "tool"}
    for call in trace.calls:
        if not call.reply:
            continue
        for asked in call.reply.tool_calls:
            run = _take_run(trace.tool_runs, asked)
            if run and asked.id not in answered:
                asked.result = run.result


def _take_run(runs: list[ToolCall], asked: ToolCall) -> ToolCall | None:
    """Remove and return the run that has the call's id, or else its name and arguments."""
    for place, run in enumerate(runs):
        if run.id and run.id == asked.id:
            return runs.pop(place)
    for place, run in enumerate(runs):
        if not run.id and run.name == asked.name and asked.arguments in (run.arguments, *run.arguments.values()):
            return runs.pop(place)
    return None


def _ended_at(call: Call) -> float:
    return call.started_at + ((call.reply and call.reply.latency_s) or 0)
