"""What a judge is shown of each case, and how to say so."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..core.errors import UsageError
from ..core.table import Table, as_text
from ..scoring.judge import Judge
from .dataset import Arguments, column_for


class Material(NamedTuple):
    seen: list[str]
    """What the judge sees, in words."""
    conversations: Arguments
    """The question and the reference of each case, where the cases hold conversations."""


def judge_material(judge: Judge, cases: Table, inputs: Sequence[str], references: Sequence[Any] | None) -> Material:
    """What the judge is shown. Refuses a rubric whose placeholders could be misread."""
    for words in judge.near_placeholders:
        if cases.find(words):
            name = "_".join(words.lower().replace("-", " ").split())
            raise UsageError(f"The rubric of '{judge.name}' holds {{{words}}}. To show that column, write {{{name}}}.")
    if "answer" in judge.placeholders and (column := cases.find("answer")):
        raise UsageError(
            f"In the rubric of '{judge.name}', {{answer}} could be the task's answer or the column '{column}'. "
            "Write {prediction} for the first, or {reference} for the second."
        )
    asked = column_for(cases, "question")
    columns = [asked] if asked else inputs
    conversations = {name: list(map(_turns, cases.columns[name])) for name in columns}
    has_turns = any(any(own) for own in conversations.values())
    reference = column_for(cases, "reference", inputs)
    source = f"the reference ({reference})" if reference else None
    arguments: Arguments = {}
    if has_turns:
        references = list(references or [None] * len(cases))
        questions = []
        for row in range(len(cases)):
            parts = []
            for name, own in conversations.items():
                turns = own[row]
                if len(turns) > 1 and turns[-1][0] == "assistant" and references[row] is None:
                    references[row], turns = turns[-1][1], turns[:-1]
                    source = source or "the reference (the conversation's last turn)"
                text = "\n\n".join(f"{role}: {said}" for role, said in turns) or cases.columns[name][row]
                parts.append(text if len(columns) == 1 else f"{name}: {text}")
            questions.append("\n".join(parts))
        arguments |= {"question": questions, "reference": references}
    if "reference" in judge.placeholders and not source:
        raise UsageError(
            f"The rubric of '{judge.name}' holds {{reference}}, but {cases.source} has none. Add that column."
        )
    question = f"the {'conversation' if has_turns else 'question'} ({', '.join(columns)})"
    return Material([question, "the answer", *filter(None, [source]), *judge.extra_parts], arguments)


def _turns(cell: str) -> list[tuple[str, str]]:
    """Each turn's role and text, or nothing if the cell holds no conversation."""
    if not cell.startswith("[") or '"role"' not in cell:
        return []
    try:
        return [(str(turn["role"]), _said(turn)) for turn in json.loads(cell)]
    except (ValueError, TypeError, KeyError, RecursionError):
        return []


def _said(turn: dict[str, Any]) -> str:
    content = turn.get("content")
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text", f"[{part.get('type')}]") if isinstance(part, dict) else part for part in parts]
    return "\n".join(filter(None, map(as_text, [*texts, turn.get("tool_calls")])))
