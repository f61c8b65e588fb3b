"""How a run fared in its race, in a few words. A list of runs shows them, so this imports no NumPy."""

from ..core.errors import shorten
from ..core.run import RaceRecord
from .blocks import plural


def race_mark(race: RaceRecord, dropped_by: str | None = None) -> str:
    """`dropped_by` is the rival's name, where the reader knows it by another than its variant's."""
    after = f"after {plural(race.after, 'case')}"
    if race.dropped_by is not None:
        return f"dropped by {shorten(dropped_by or race.dropped_by)} {after}"
    if race.won:
        return f"the winner {after}"
    return f"still in {after}" if race.finished else f"unfinished {after}"
