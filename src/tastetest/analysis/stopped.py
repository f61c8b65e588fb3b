"""Whether a run reached the end of its dataset."""

from ..core.run import Run


def may_have_stopped(run: Run) -> bool:
    """Whether it stopped early, or could have and has no record to say that it did not.

    The order of its draw stays in the CSV, so this holds when the record is lost, and after `score`.
    """
    return bool(run.record.cases_not_run) or (run.could_stop_early and not run.record.settings.get("until_decided"))
