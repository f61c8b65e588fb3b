"""The commands `accept` and `check`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..analysis.classes import MACRO_F1
from ..analysis.usage import Cost, find_metric
from ..core.errors import UsageError, listed, log, shorten, unknown
from ..core.run import Record
from ..core.table import column_key
from ..present.blocks import Block, Heading, markdown, plural, price_text
from ..present.listing import ListedScore, listed_run
from ..running.plan import metrics_of
from ..running.spec import EvalSpec
from ..scoring.classification import Classification
from ..store.baselines import baseline_path, read_baselines
from ..store.files import file_name, script_name, short_path
from ..store.runs import check_not_a_run, load, locate
from ..tables import write_atomically
from ..workflows import baselines
from .arguments import by_metric
from .output import DONE, GATE_FAILED, show, show_json
from .reading import experiments_folder, project_folder
from .running import execute_with_progress, options_of


def accept(arguments: Namespace) -> int:
    """`tastetest accept`: make a run its eval's baseline."""
    experiments = short_path(experiments_folder(arguments))
    path = locate(arguments.run, experiments)
    run, scores_before = listed_run(path), {}
    if run.eval and not arguments.json and (baseline := baseline_path(experiments.parent, run.eval)).exists():
        scores_before = {score.metric: f", which was {score.text}" for score in listed_run(baseline).scores}
    accepted = baselines.accept(path, experiments.parent)
    if arguments.json:
        show_json(asdict(accepted))
        return DONE
    show(
        [
            Heading(f"{accepted.run} is now the baseline of {accepted.eval}."),
            *(f"{score.metric}: {score.text}{scores_before.get(score.metric, '')}." for score in run.scores),
            f"Rows: {accepted.rows:,}. Replies: {accepted.replies:,}. Commit {Path(accepted.files[0]).parent}.",
        ]
    )
    if accepted.needs_key:
        show([baselines.SHARE_THE_KEY])
    return DONE


def check(arguments: Namespace) -> int:
    """`evals.py check`: run each eval that has a baseline, and apply the gate."""
    options = options_of(Namespace(**vars(arguments) | {"margin": []}))  # the margin is the gate's, not the run's
    folder = options.folder(project_folder(arguments))
    chosen = _with_baselines(arguments, folder)
    specs = [spec for spec, _ in chosen]
    if len(chosen) > 1 and (options.dataset or options.columns):
        raise UsageError("--dataset and --column are for one eval, and several have a baseline. Name it with --eval.")
    for target in filter(None, (arguments.html, arguments.markdown)):
        check_not_a_run(target, ())

    _check_metric_names(arguments, specs, folder)

    results, summary = [], []
    for spec, record in chosen:
        checked = baselines.check(spec, record, options, execute_with_progress)
        options = baselines.after_spending(options, checked.spent_usd)
        result, blocks, for_a_comment = _apply_gate(arguments, spec, specs, checked, folder)
        results.append(result)
        summary += for_a_comment
        if not arguments.json:
            show(blocks)
    failures = [f"{result['eval']}: {reason}" for result in results for reason in result["gate"]["failures"]]
    if len(results) > 1:
        failed = [result["eval"] for result in results if not result["gate"]["passed"]]
        overall = Heading(f"The check failed for: {listed(failed)}." if failed else "The check passed for every eval.")
        summary.insert(0, overall)
        if not arguments.json:
            show([overall])
    if arguments.markdown:
        with write_atomically(arguments.markdown) as file:
            file.write(markdown(summary))
        log.info(f"Saved: {arguments.markdown}")
    if arguments.json:
        show_json({"gate": {"passed": not failures, "failures": failures}, "evals": results})
    return GATE_FAILED if failures else DONE


def _with_baselines(arguments: Namespace, folder: Path) -> list[tuple[EvalSpec, Record]]:
    """The evals to check, each with its baseline's record."""
    evals = {spec.name: spec for spec in arguments.evals}
    records = read_baselines(folder)
    where = short_path(folder / "baselines")
    if arguments.eval:
        if arguments.eval not in evals:
            raise unknown("eval", arguments.eval, evals)
        evals = {arguments.eval: evals[arguments.eval]}
    elif orphans := records.keys() - evals.keys():
        raise UsageError(
            f"{where} has a baseline for {listed(sorted(orphans))}, and {script_name()} has no eval of that name. "
            "If another script has it, name this one's with --eval. Otherwise delete its files, and if the eval was "
            "renamed, accept a new run."
        )
    without = [name for name in evals if name not in records]
    if len(without) == len(evals):
        raise UsageError(
            f"{where} has no baseline to check against. Make one with "
            f"`uv run python {script_name()} --eval {without[0]}`, then `uv run tastetest accept latest`, "
            "and commit that folder."
        )
    if without:
        log.info(f"Not checked, for want of a baseline: {listed(without)}.")
    return [(spec, records[name]) for name, spec in evals.items() if name in records]


def _check_metric_names(arguments: Namespace, specs: Sequence[EvalSpec], folder: Path) -> None:
    """Refuse a misspelt metric now, and not once the calls are paid for."""
    known = [name for spec in specs for name in _metric_names(spec)]
    for name in (*arguments.metrics, *by_metric(arguments, "floor"), *by_metric(arguments, "margin")):
        if not name or column_key(name.partition(".")[0]) in map(column_key, known):
            continue
        if not any(find_metric(load(baseline_path(folder, spec.name)), name) for spec in specs):
            raise unknown("metric", name, known)


def _metric_names(spec: EvalSpec) -> list[str]:
    """The names that a flag can give an eval's metrics by."""
    metrics = metrics_of(spec)
    names = [metric.name for metric in metrics]
    if any(isinstance(metric, Classification) for metric in metrics):
        names.append(MACRO_F1)
    return names


def _apply_gate(
    arguments: Namespace, spec: EvalSpec, specs: Sequence[EvalSpec], checked: baselines.Checked, folder: Path
) -> tuple[dict[str, Any], list[Block], list[Block]]:
    """One eval's result: as JSON, for the terminal, and with its conclusion first. This also writes its page."""
    from ..analysis.compare import compare
    from ..analysis.gate import AllFailToday, FailingTool, gate_failures, worse_on_replay
    from ..present import gate
    from ..present.comparison import describe_comparison
    from ..present.export import comparison_json

    run = checked.candidate
    name = Path(run.cases.source).stem
    metrics = _metrics(checked, baseline_path(folder, spec.name))
    result: dict[str, Any] = {
        "eval": spec.name,
        "run": name,
        "file": str(run.path),
        "cases": checked.changes.named(),
        "replayed": checked.replayed,
        "from_earlier_checks": checked.from_earlier_checks,
        "sent": checked.sent,
        "cost_usd": checked.spent_usd,
        "pinned": list(map(asdict, checked.pinned)),
        "metrics": [each.as_json() for each in metrics],
        "compared": _compared(checked),
        "changed_answers": checked.changed_answers if checked.base else None,
        "unchanged": False,
    }
    title = Heading(f"Check of {spec.name}")
    facts = _facts(checked, metrics)
    if checked.base is None:
        blocks: list[Block] = [title, *facts, Heading("The gate failed."), *checked.failures]
        return {**result, "comparisons": [], "gate": {"passed": False, "failures": checked.failures}}, blocks, blocks

    foreign = {column_key(name) for each in specs for name in _metric_names(each)}
    foreign -= set(map(column_key, _metric_names(spec)))
    margins = _without(by_metric(arguments, "margin"), foreign)
    analysis = compare(
        [replace(checked.base, name="baseline"), replace(run, name="candidate")],
        list(_without(dict.fromkeys(arguments.metrics), foreign)),
        margins=margins,
        same_grader=True,  # one command has just graded both
    )
    has_same_scores = not any(
        each.gained or each.lost or each.scoreboard.passed_as_committed() for each in analysis.comparisons
    )
    if checked.is_exact and has_same_scores:  # nothing was drawn, so there is no noise to allow for
        for each in analysis.comparisons:
            each.against_margin = replace(each.against_margin, interval=(0.0, 0.0))
    failures = gate_failures(analysis, _without(by_metric(arguments, "floor"), foreign))
    failures += worse_on_replay(analysis, checked.pairs)
    failures += [FailingTool(name, errors[0], len(errors)) for name, errors in checked.tool_errors.items()]
    failures += map(AllFailToday, checked.all_fail_today)
    failures += [each for each in checked.lost_names if each.metric not in checked.all_fail_today]
    verdict = gate.describe(failures, has_margin=bool(margins))
    if arguments.html:
        from ..web.library import Selection
        from ..web.page import write_report

        page = arguments.html
        if len(specs) > 1:
            page = page.with_stem(f"{page.stem}-{file_name(spec.name)}")
        write_report(page, Selection.of(analysis, project_folder(arguments), failures))
        log.info(f"Saved: {page}")
    result |= comparison_json(analysis, failures)
    changes = checked.changes
    is_same = has_same_scores and not checked.changed_answers
    result["unchanged"] = is_same and not (changes.added or changes.removed or changes.reworded)
    advice = []
    is_new = checked.sent or checked.from_earlier_checks or changes.sentences() or not is_same
    if not failures and (is_new or any(each.change != "same" for each in metrics)):
        advice.append(f"To make this the baseline: uv run tastetest accept {name}")
    if result["unchanged"]:
        facts.append("No answer has changed.")
    else:
        facts.append(
            f"Compared {_compared(checked):,} of today's {plural(checked.cases, 'case')}. "
            f"Among those, {checked.changed_answers:,} of {plural(len(checked.pairs), 'answer')} changed."
        )
    if is_same and not any(each.no_worse is False for each in analysis.comparisons):
        result["conclusion"] = facts[-1:]
        blocks = [title, *facts, *verdict]
        return result, [*blocks, *advice], blocks
    return (
        result,
        [title, *facts, *describe_comparison(analysis), *verdict, *advice],
        [title, *verdict, *facts, *describe_comparison(analysis, conclusion_first=True)],
    )


@dataclass
class _Metric:
    """A metric's score in the committed baseline and today, each on all of its own cases."""

    name: str
    change: str
    committed: ListedScore | None
    today: ListedScore | None

    def as_json(self) -> dict[str, Any]:
        committed, today = (score.value if score else None for score in (self.committed, self.today))
        return {"metric": self.name, "change": self.change, "committed": committed, "today": today}

    def sentence(self) -> str:
        figures = []
        if self.committed:
            figures.append(f"{self.committed.text} as committed")
        if self.today and self.today.value is None:
            figures.append("no score today")
        elif self.today:
            figures.append(f"{self.today.text} today")
            if self.today.unscored:
                figures.append(f"with {self.today.unscored:,} unscored")
        label = self.name if self.change == "same" else f"{self.name} (metric {self.change})"
        return f"{label}: {', '.join(figures)}."


def _metrics(checked: baselines.Checked, baseline: Path) -> list[_Metric]:
    committed = {score.metric: score for score in listed_run(baseline).scores}
    today = {score.metric: score for score in listed_run(Path(checked.candidate.cases.source)).scores}
    metrics = []
    for name in committed | today:
        change = "added" if name in today else "removed"
        if (name in committed and name in today) or change not in checked.metrics.values():
            change = "same"  # macro-F1 is no metric of the record's, and comes and goes with one that is
        metrics.append(_Metric(name, checked.metrics.get(name, change), committed.get(name), today.get(name)))
    return metrics


def _compared(checked: baselines.Checked) -> int:
    """How many cases were compared."""
    return len(set(checked.changes.rows)) if checked.base else 0


def _facts(checked: baselines.Checked, metrics: Sequence[_Metric]) -> list[str]:
    """What the check paid for, what differs from the baseline, and the scores of both."""
    calls = f"Replayed {plural(checked.replayed, 'call')}"
    if checked.from_earlier_checks:
        calls += f" ({checked.from_earlier_checks:,} from earlier checks)"
    calls += f", and sent {checked.sent:,}"
    if checked.spent_usd:
        calls += f" for {price_text(Cost(checked.spent_usd, False))}"
    facts = [f"{calls}."]
    models = [run.record.model for run in (checked.base, checked.candidate) if run]
    if all(models) and len(set(models)) > 1:
        facts.append(f"The model changed from {models[0]} to {models[1]}.")
    for each in checked.pinned:
        facts.append(
            f"The baseline pins {each.name} to {shorten(each.value)}, so today's default, {shorten(each.default)}, "
            "was not checked."
        )
    return [*facts, *checked.changes.sentences(), *(each.sentence() for each in metrics)]


def _without(values: Mapping[str, Any], metrics: set[str]) -> dict[str, Any]:
    """The items that are not about one of `metrics`, which are the `column_key`s of those of other evals."""
    return {name: value for name, value in values.items() if column_key(name.partition(".")[0]) not in metrics}
