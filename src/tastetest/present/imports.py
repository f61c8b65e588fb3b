"""The result of `import`, in words and as JSON."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import listed, shorten
from ..core.run import Overview
from ..core.secrets import MASKED, mask
from .blocks import Block, Heading, plural

_NAMED = 10
_KINDS_SHOWN, _KIND_CHARS = 5, 100


@dataclass
class Imported:
    """What an import wrote, and what it could not read."""

    path: Path
    found: int = 0
    """How many conversations there were to sample from."""
    rows: int = 0
    calls: int = 0
    tool_calls: int = 0
    crashes: int = 0
    copies: int = 0
    """How many records were left out because another file has them too, or a newer version of them."""
    renamed: int = 0
    """How many rows got a suffix, since an earlier one has their id."""
    retried: int = 0
    """How many failed requests are no row of their own, since the same one was answered soon after."""
    leaks: int = 0
    """How many replies held a secret."""
    metadata: list[str] = field(default_factory=list)
    metadata_left_out: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The place of each record that has no row, and why."""
    incomplete: list[tuple[str, str]] = field(default_factory=list)
    """The same for the traces that have a row, and lack a part."""
    several: list[tuple[str, str]] = field(default_factory=list)
    """The same for the traces that hold several conversations."""
    doubtful: list[tuple[str, str]] = field(default_factory=list)
    """The same for the rows that get no score, since the log does not show whether their user got an answer."""
    fix: str = ""
    """How to show which calls answer the user, if that was unclear in some conversations."""
    named: int = 0
    """How many conversations `--answer-from` matched."""
    not_named: int = 0
    kinds_named: Counter[str] = field(default_factory=Counter)
    kinds_left_out: Counter[str] = field(default_factory=Counter)
    overview: Overview | None = None


def describe_import(result: Imported) -> list[Block]:
    """What was imported, and the first few things that could not be read."""
    rows = plural(result.rows, "conversation")
    if result.rows < result.found:
        rows = f"{result.rows:,} of {plural(result.found, 'conversation')}"
    calls = f"{plural(result.calls, 'model call')} and {plural(result.tool_calls, 'tool call')}"
    blocks: list[Block] = [Heading(f"Imported {rows}, with {calls}.")]
    if result.overview:
        for score in result.overview.scores:
            if score.value is not None:
                blocks.append(f"{score.metric}: {score.value:{'.1%' if score.pass_fail else '.3g'}}, as logged.")
    if result.copies:
        blocks.append(f"Records that are in two files, and count once: {result.copies:,}.")
    if result.renamed:
        blocks.append(
            f"Kept, though an earlier row has the same id, or with none the same question: {result.renamed:,}. "
            "To let each question count once in a verdict, compare with --cluster question."
        )
    if result.retried:
        blocks.append(f"Failed requests that count as retried, since the same was soon answered: {result.retried:,}.")
    if result.crashes:
        blocks.append(f"{result.crashes:,} ended in an error or with no reply, and will score as failures.")
    if result.not_named:
        kinds = f" They are {_commonest(result.kinds_left_out)}." if result.kinds_left_out else ""
        blocks.append(mask(f"Left out, as nothing in them matches --answer-from: {result.not_named:,}.{kinds}"))
    if len(result.kinds_named) > 1:
        blocks.append(mask(f"--answer-from matches several kinds of call: {_commonest(result.kinds_named)}."))
    if result.leaks:
        blocks.append(f"{result.leaks:,} had a secret in the reply, which now reads {MASKED}...>.")
    if result.metadata:
        blocks.append(f"Metadata: {', '.join(result.metadata)}.")
    if result.metadata_left_out:
        left_out = listed(result.metadata_left_out)
        blocks.append(
            f"Fields that are nested or did not fit: {left_out}. --column NAME=FIELD.INNER keeps a part of one."
        )
    blocks.append(f"Saved: {result.path}. To read it: tastetest view {result.path.stem}")
    notices = {"Skipped": result.skipped, "Read only in part": result.incomplete}
    notices["Conversations that may or may not have failed"] = result.doubtful
    notices["Traces with several conversations"] = result.several
    for title, problems in notices.items():
        if problems:
            blocks.append(Heading(f"{title}: {len(problems):,}"))
            blocks += [mask(f"{place}: {problem}.") for place, problem in problems[:_NAMED]]
        if len(problems) > _NAMED:
            blocks.append(f"And {len(problems) - _NAMED:,} more, which --json lists.")
        if problems and problems is result.skipped:
            blocks.append("No score counts these, and they may have gone worse than the rest.")
    if result.fix:
        blocks.append(mask(result.fix))
    return blocks


def how_to_name(kinds: Counter[str], *, of_traces: bool) -> str:
    """How to use `--answer-from`, given how often each kind of call is in the log."""
    fix = (
        f"Some may be side calls, such as a guardrail's. The commonest kinds of call are {_commonest(kinds)}. "
        "Name each that answers the user with --answer-from TEXT, where TEXT is its model, or a part of its system "
        "prompt or span name that no other has. For a kind with a /, give words that follow that. "
        "If every kind answers, pass --answer-from all."
    )
    if of_traces:
        fix += " Or log the app's own input and output, on the trace or on an `invoke_agent` span around the calls."
    return fix


def _commonest(kinds: Counter[str]) -> str:
    shown = kinds.most_common(_KINDS_SHOWN)
    return ", ".join(f"{shorten(kind, _KIND_CHARS) or 'no system prompt'!r} ({count:,})" for kind, count in shown)


def import_json(result: Imported) -> dict[str, Any]:
    """The same as JSON, with everything that could not be read."""
    scores = result.overview.scores if result.overview else []
    return {
        "name": result.path.stem,
        "path": str(result.path),
        "found": result.found,
        "rows": result.rows,
        "copies": result.copies,
        "retried": result.retried,
        "calls": result.calls,
        "tool_calls": result.tool_calls,
        "replies_with_secrets": result.leaks,
        "scores": {score.metric: score.value for score in scores},
        "metadata": result.metadata,
        "skipped": [{"place": place, "problem": problem} for place, problem in result.skipped],
        "incomplete": [{"place": place, "problem": problem} for place, problem in result.incomplete],
        "not_matched": result.not_named,
        "doubtful": [{"place": place, "problem": problem} for place, problem in result.doubtful],
        "several_conversations": [{"place": place, "problem": problem} for place, problem in result.several],
    }
