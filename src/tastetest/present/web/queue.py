"""The page's data for the blind queue: what to label next, and what the labels say so far."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from shlex import join
from typing import Any

from ...analysis.align import agreement_so_far
from ...store.files import short_path
from ...store.labels import LABEL, Label
from ..blocks import plural
from .selection import Selection

_SENT_AHEAD = 100


def queue_data(selection: Selection) -> dict[str, Any]:
    labels = [each.current() for each in selection.labels]
    return {
        "upcoming": selection.queue.upcoming(labels, _SENT_AHEAD),
        "size": selection.queue.size,
        "labelled": sum(label.drawn for own in labels for label in own.values()),
        "lines": list(_findings(selection, labels)),
    }


def _findings(selection: Selection, labels: Sequence[Mapping[int, Label]]) -> Iterator[str]:
    found = agreement_so_far(selection.scoreboards, labels)
    if not found:
        yield "As you label, this shows how often the scores agree with you."
        return
    low, high = found.interval
    yield (
        f"{found.metric} agrees with you on {found.agreed:,} of {plural(found.n, 'answer')}: "
        f"{found.agreed / found.n:.0%} (95% interval {low:.0%} to {high:.0%})."
    )
    yield f"It passed {found.false_passes:,} that you failed, and failed {found.false_fails:,} that you passed."
    if found.assumed_mark is not None:
        yield f"It has no pass mark, so the middle of its scale, {found.assumed_mark:g}, is taken as one."
    if len(selection.runs) > 1:
        command = join(
            [
                "tastetest",
                "compare",
                *(str(short_path(each.run.path or Path())) for each in selection.runs),
                "--truth",
                LABEL,
            ]
        )
        yield f"Label about 50 cases, and Verdict is corrected for its errors. So is: {command}"
