"""Whether a run reached the end of its dataset."""

from collections.abc import Iterable

from ..core.run import Run

_RACE, _UNTIL_DECIDED = "--race", "--until-decided"


def _recorded_flag(run: Run) -> str | None:
    if run.record.race:
        return _RACE
    return _UNTIL_DECIDED if run.record.settings.get("until_decided") else None


def may_have_stopped(run: Run) -> bool:
    """Whether it stopped early, or could have and has no record to say that it did not.

    The order of its draw stays in the CSV, so this holds when the record is lost, and after `score`.
    """
    return bool(run.record.cases_not_run) or (run.could_stop_early and not _recorded_flag(run))


def may_have_raced(run: Run) -> bool:
    """Whether it ran under `--race`, or has a draw and no record to say what for."""
    return run.could_stop_early and _recorded_flag(run) != _UNTIL_DECIDED


def left_out_by_lot(run: Run, lacking: int) -> int:
    """Of so many cases that the run lacks, how many its race can have ended before drawing."""
    if not may_have_raced(run):
        return 0
    return min(lacking, run.record.cases_not_run) if run.record.race else lacking


def stopping_flag(runs: Iterable[Run]) -> str:
    """The flag that let these runs stop early, for a message. Both, where no record says which."""
    flags = {_recorded_flag(run) for run in runs if run.could_stop_early or run.record.cases_not_run}
    return (flags.pop() if len(flags) == 1 else None) or f"{_UNTIL_DECIDED} or {_RACE}"
