"""Where one variant's run is saved."""

from contextlib import ExitStack, suppress
from pathlib import Path

from ..analysis.overview import overview
from ..core.errors import UsageError
from ..core.run import Run
from ..core.trial import Trial
from ..core.variant import Variant
from ..running.plan import Plan
from ..store.calls import CallsWriter, case_names
from ..store.labels import Labels
from ..store.runs import save, store_overview
from .stored import labels_to_carry


class Destination:
    """Its calls go to disk as its trials finish."""

    def __init__(self, stack: ExitStack, plan: Plan, variant: Variant, path: Path) -> None:
        self._path = path
        self._calls = CallsWriter(stack, path.parent)
        stored, self._stored_calls = plan.stored.get(variant.name), plan.stored_calls
        self._stored, self._options = stored, plan.options
        self._case_names = case_names(plan.cases, [trial.repeat for trial in stored.trials] if stored else None)

    def keep_calls(self, case: int, trial: Trial) -> None:
        earlier = self._stored_calls.behind_answer(case) if self._stored_calls else None
        self._calls.add(self._case_names[case], trial.repeat, trial.calls, trial.output.shape, earlier)
        trial.calls = ()

    def publish(self, run: Run) -> None:
        labels = labels_to_carry(self._stored, self._options) if self._stored else {}
        save(run, self._path)
        if labels:
            Labels(run).adopt(labels)
        self._calls.publish(self._path)
        with suppress(UsageError, OSError):  # without it, `list` reads the CSV
            store_overview(self._path, run.record, overview(run))
