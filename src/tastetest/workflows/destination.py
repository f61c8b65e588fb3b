"""Where one variant's run is saved."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from ..analysis.overview import overview
from ..core.errors import UsageError
from ..core.run import Run, Variant
from ..core.secrets import mask
from ..core.table import Table
from ..core.trial import PLAIN_TEXT, Trial
from ..running.plan import Plan
from ..store.calls import CallsWriter, case_names
from ..store.labels import Labels
from ..store.runs import save, store_overview
from ..store.trial_names import CaseAliases
from .stored import labels_to_carry


class Destination:
    """Its calls go to disk as its trials finish."""

    def __init__(self, stack: ExitStack, plan: Plan, variant: Variant, path: Path) -> None:
        self._path = path
        self._calls = CallsWriter(stack, path.parent)
        stored, self._stored_calls = plan.stored.get(variant.name), plan.stored_calls
        self._stored, self._options = stored, plan.options
        repeats = [trial.repeat for trial in stored.trials] if stored else None
        self._case_names = plan.cases.ids() or case_names(_as_written(plan.cases), repeats)
        self._aliases = CaseAliases(plan.cases)

    def keep_calls(self, case: int, trial: Trial) -> None:
        earlier = self._stored_calls.behind_answer(case) if self._stored_calls else []
        calls, shape = [*(earlier or ()), *trial.calls], trial.output.shape
        if calls or earlier is None or shape not in (None, PLAIN_TEXT):
            self._calls.add(
                self._case_names[case],
                trial.repeat,
                calls,
                shape,
                answer=trial.output.text,
                aliases=self._aliases.of(case),
                lost=earlier is None,
            )
        trial.calls = ()

    def publish(self, run: Run) -> None:
        labels = labels_to_carry(self._stored, self._options) if self._stored else {}
        save(run, self._path)
        if labels:
            Labels(replace(run, cases=_as_written(run.cases))).adopt(labels)
        self._calls.publish(self._path)
        with suppress(UsageError, OSError):  # without it, `list` reads the CSV
            store_overview(self._path, run.record, overview(run))


def _as_written(cases: Table) -> Table:
    """The cases as the CSV holds them, since a row's name is worked out again from there."""
    return replace(cases, columns={name: list(map(mask, cells)) for name, cells in cases.columns.items()})
