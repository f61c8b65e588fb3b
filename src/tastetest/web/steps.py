"""The page's data on one case in full: its images, and each trial's Markdown and calls.

`static/steps.js` draws it.
"""

import base64
import binascii
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..client.files import media_type_of
from ..core.call import Attachment, Call, Message, ToolCall
from ..core.run import Run
from ..core.table import as_text
from ..store.calls import Span, split_into_spans
from .cases import dataset_folder, files_named
from .library import Selection
from .markdown import Node, markdown_tree

_SHARED_FROM_CHARS = 200
_LARGEST_FILE_BYTES = 20_000_000
_SIGNATURE_BYTES = 1500
_MOST_TURNS_SHOWN_AGAIN = 6


class Steps:
    """Collects the full data of some cases. A long text or a file is kept once, and a number stands for it."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._shared: dict[str, int] = {}
        self._cases: dict[int, dict[str, Any]] = {}
        self.size = 0
        """About how many characters the data takes."""

    def add(self, case: int) -> None:
        selection = self._selection
        trials, answers = [], []
        for each, calls, rows in zip(selection.runs, selection.calls, selection.rows, strict=True):
            answers.append({row: self._markdown(each.run.trials[row].output.text) for row in rows[case]})
            trials.append({row: self._calls(calls.of(row)) for row in rows[case]})
        place = next(place for place, rows in enumerate(selection.rows) if rows[case])
        files = self._named_files(selection.runs[place].run, selection.rows[place][case][0])
        self._cases[case] = {"files": files, "trials": trials, "markdown": answers}

    def data(self) -> dict[str, Any]:
        return {"shared": list(self._shared), "cases": self._cases}

    def _text(self, text: str) -> str | int:
        """A short text as it is, or a long one's number among the shared texts."""
        if text not in self._shared:
            self.size += len(text)
        if len(text) < _SHARED_FROM_CHARS:
            return text
        return self._shared.setdefault(text, len(self._shared))

    def _markdown(self, text: str) -> list[Node] | None:
        tree = markdown_tree(text)
        self.size += len(str(tree))
        return tree

    def _named_files(self, run: Run, row: int) -> list[dict[str, Any]]:
        project, files = self._selection.project, []
        for column in filter(run.cases.find, self._selection.inputs):
            for name, path in files_named(run.cases.get(column)[row], dataset_folder(run, project), project):
                with path.open("rb") as file:
                    kind = media_type_of(file.read(_SIGNATURE_BYTES))
                if kind and path.stat().st_size <= _LARGEST_FILE_BYTES:
                    data = base64.b64encode(path.read_bytes()).decode()
                    files.append({"name": name, "type": kind, "data": self._text(data)})
        return files

    def _attachment(self, file: Attachment) -> dict[str, Any]:
        """A file that a call sent, with its type read from its bytes. An address stays a name, and is not fetched."""
        try:
            kind = media_type_of(base64.b64decode(file.data[: _SIGNATURE_BYTES // 3 * 4], validate=True))
        except (binascii.Error, ValueError):
            kind = None
        if kind:
            return {"name": kind, "type": kind, "data": self._text(file.data)}
        return {"name": file.data[:200]}

    def _calls(self, calls: Sequence[Call]) -> list[dict[str, Any]]:
        steps = []
        tool_names: dict[str, str] = {}
        split = split_into_spans([call.messages for call in calls])
        for place, call in enumerate(calls):
            reply = call.reply
            turns = [self._turn(turn, tool_names) for turn in _new_turns(call, split[place], calls[:place])]
            step: dict[str, Any] = {"model": call.model, "metric": call.metric, "error": call.error, "turns": turns}
            if reply:
                asked = [*reply.provider_tool_calls, *reply.tool_calls]
                is_last = place + 1 == len(calls)
                if not is_last and any(turn.role == "tool" for turn in calls[place + 1].messages):
                    asked = [*reply.provider_tool_calls, *map(_without_result, reply.tool_calls)]
                step |= {
                    "reply": self._turn(Message("assistant", reply.text, reply.reasoning, asked), tool_names),
                    "ending": reply.finish_reason,
                    "latency": reply.latency_s,
                    "cost": reply.cost_usd,
                    "tokens": [reply.input_tokens, reply.output_tokens],
                }
            steps.append(step)
        return steps

    def _turn(self, turn: Message, tool_names: dict[str, str]) -> dict[str, Any]:
        tool_names.update((asked.id, asked.name) for asked in turn.tool_calls)
        return {
            "role": turn.role,
            "text": self._text(turn.text),
            "markdown": self._markdown(turn.text) if turn.role == "assistant" else None,
            "reasoning": self._text(turn.reasoning),
            "tool": tool_names.get(turn.tool_call_id, "") if turn.role == "tool" else "",
            "toolCalls": list(map(self._tool_call, turn.tool_calls)),
            "files": list(map(self._attachment, turn.files)),
        }

    def _tool_call(self, asked: ToolCall) -> dict[str, Any]:
        arguments, result = self._text(as_text(asked.arguments)), self._text(asked.result or "")
        return {"name": asked.name, "arguments": arguments, "result": result}


def _without_result(asked: ToolCall) -> ToolCall:
    """A tool call without its result, which the next step shows as one of its turns."""
    return replace(asked, result=None)


def _new_turns(call: Call, parts: Sequence[Message | Span], earlier: Sequence[Call]) -> list[Message]:
    """The turns of a call that no earlier step has shown, since a conversation is sent again whole at each step.

    A few turns that a request merely has in common with another, such as a system prompt, are shown again.
    """
    places: list[int] = []
    start = 0
    for part in parts:
        length = part.stop - part.start if isinstance(part, Span) else 1
        if length <= _MOST_TURNS_SHOWN_AGAIN:
            places += range(start, start + length)
        start += length
    known = _continued_length(call, earlier)
    return [call.messages[place] for place in places if place >= known]


def _continued_length(call: Call, earlier: Sequence[Call]) -> int:
    """How many of a call's messages are an earlier call's whole request and its reply."""
    for before in reversed(earlier):
        known = len(before.messages)
        if before.reply and known < len(call.messages) and call.messages[:known] == before.messages:
            added = call.messages[known]
            is_the_reply = added.role == "assistant" and added.text == before.reply.text
            return known + 1 if is_the_reply else known
    return 0
