"""The commands that may call a model. Each imports what only it needs, so that a plain run starts quickly."""

import sys
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..analysis.usage import Cost
from ..core.errors import Halted, UsageError, log, unknown
from ..core.extras import require_extra
from ..core.run import Purpose, Run
from ..present.blocks import Block, Heading, plural, price_text, terminal
from ..present.summary import since_last_run, summarise, summarise_many
from ..running.plan import Plan, plan_run
from ..running.spec import EvalSpec, Options
from ..store.record import read_record
from ..store.runs import load_all, locate
from ..workflows.execute import Outcome, execute, start_race
from .arguments import by_metric
from .output import DONE, UNSCORED, ProgressBar, show, show_json
from .reading import experiments_folder, project_folder

if TYPE_CHECKING:
    from ..workflows.improve.preparing import Job


def run(arguments: Namespace) -> int:
    """`evals.py`: run an eval, and print its results."""
    plan = plan_run(_chosen_eval(arguments), options_of(arguments))
    margins = {} if plan.options.race else plan.options.margins  # a race keeps its own, in its records
    if margins:
        from ..running.race import check_margins  # it imports NumPy

        check_margins(plan)
    if arguments.estimate:
        return _estimate(plan, as_json=arguments.json)
    return _report(execute_with_progress(plan), margins, as_json=arguments.json)


def score(arguments: Namespace) -> int:
    """`evals.py score`: score stored answers."""
    from ..workflows.stored import plan_regrading, plan_scoring, todays_cases

    file = locate(arguments.file, experiments_folder(arguments))
    record = read_record(file)  # an experiment knows which eval it came from
    spec = _chosen_eval(arguments, record.eval if record else None)
    options = options_of(arguments)
    if arguments.dataset and arguments.answers:
        raise UsageError("--dataset grades a run's own answers, so it takes no --answers. Leave one out.")
    if arguments.dataset:
        plan, changes = plan_regrading(
            spec, replace(options, dataset=file, columns={}, encoding=None), todays_cases(spec, options)
        )
        if plan is None:
            raise UsageError(f"{arguments.dataset} has none of the cases of {file}. Give the dataset that it ran on.")
        for sentence in changes.sentences():
            log.info(sentence)
    else:
        plan = plan_scoring(spec, replace(options, dataset=file), arguments.answers)
    if arguments.estimate:
        return _estimate(plan, as_json=arguments.json)
    return _report(execute_with_progress(plan), as_json=arguments.json)


def pairwise(arguments: Namespace) -> int:
    """`tastetest pairwise`: have a judge choose between the answers of two runs."""
    from ..analysis import pairwise as pairs
    from ..analysis.usage import purpose_cost
    from ..present.judges import describe_pairwise
    from ..scoring.judge import preference
    from ..workflows.stored import plan_pairwise

    base, candidate = load_all(arguments.runs, experiments_folder(arguments), encoding=arguments.encoding)
    metrics = [preference(name, arguments.rubric, order) for name, order in pairs.ORDERS.items()]
    options, name = options_of(arguments), f"{base.name}-{candidate.name}"
    answers = pairs.pair_answers(base, candidate, options.limit)
    plan = plan_pairwise(answers.sheet, metrics, options, name, project_folder(arguments))
    if arguments.estimate:
        return _estimate(plan, as_json=arguments.json)
    outcome = execute_with_progress(plan)
    (saved,) = outcome.runs
    result = pairs.win_rate(saved, base.name, candidate.name, answers)
    cost = purpose_cost(saved, Purpose.JUDGE)
    if arguments.json:
        price = {"cost_usd": cost.usd, "cost_is_partial": cost.is_partial}
        show_json(asdict(result) | {"judge_model": plan.judge_model, **price, "file": str(saved.path)})
    else:
        show([*describe_pairwise(result), f"Judge {plan.judge_model}, cost {price_text(cost)}", f"Saved: {saved.path}"])
    return _exit_code(outcome)


def explain(arguments: Namespace) -> int:
    """`tastetest explain`: sort a run's failures into kinds."""
    from ..analysis.failures import find_failures
    from ..present.explanation import describe_explanation, describe_outlook, explanation_json, outlook_json
    from ..workflows.explain import Explainer

    (run,) = load_all([arguments.file], experiments_folder(arguments), arguments.metrics, arguments.encoding)
    failures = find_failures(run, arguments.metrics, arguments.passing, dict(arguments.better))
    progress = ProgressBar if sys.stderr.isatty() else None
    explainer = Explainer(failures, options_of(arguments), project_folder(arguments), progress)
    if arguments.estimate:
        if arguments.json:
            show_json(outlook_json(failures, explainer.estimate()))
        else:
            show(describe_outlook(failures, explainer.estimate()))
        return DONE
    result = explainer.explain()
    if arguments.json:
        show_json(explanation_json(result))
    else:
        show(describe_explanation(result))
    if result.halted:
        log.warning(f"Stopped: {result.halted}.")
    if result.not_sorted:
        log.warning(f"Not sorted: {plural(len(result.not_sorted), 'failure')}. The same command retries those.")
        return UNSCORED
    return DONE


def generate(arguments: Namespace) -> int:
    """`evals.py generate`: draft new cases."""
    from ..workflows.generate import generate as draft

    drafts = draft(_chosen_eval(arguments), options_of(arguments), arguments.count)
    falls_short = drafts.written < drafts.wanted
    if arguments.json:
        result = {**vars(drafts), "file": drafts.path and str(drafts.path)}
        del result["path"]
        show_json(result)
        return UNSCORED if falls_short else DONE
    written = f"only {drafts.written}" if falls_short else drafts.written
    blocks: list[Block] = [Heading(f"Drafted {written} of {plural(drafts.wanted, 'case')}.")]
    if drafts.rejected:
        reasons = [f"{count} {why}" for why, count in drafts.rejected.items()]
        blocks.append(f"Set aside: {', '.join(reasons)}.")
    if falls_short:
        blocks.append("The count could not be reached. Try a stronger --model, or give the dataset more varied rows.")
    if drafts.path:
        blocks.append("These rows are model-written, and so are their expected values. Review them before use.")
        cost = Cost(drafts.cost_usd or None, drafts.cost_is_partial)
        blocks += [f"Cost {price_text(cost)}", f"Saved: {drafts.path}"]
    show(blocks)
    return UNSCORED if falls_short else DONE


def improve(arguments: Namespace) -> int:
    """`evals.py improve`: search for a better prompt."""
    require_extra("improve", "The improve command")
    from ..present import improvement
    from ..workflows.improve.improving import improve as carry_out
    from ..workflows.improve.preparing import outlook

    job = _improve_job(arguments)
    expected = outlook(job)
    if arguments.estimate and arguments.json:
        show_json(asdict(expected))
    elif arguments.json:
        log.info(terminal(improvement.outlook(expected)))
    else:
        show(improvement.outlook(expected))
    if arguments.estimate:
        return DONE

    try:
        result = carry_out(job, lambda step: log.info(improvement.step_line(step)))
    except Halted as why:
        log.warning(f"Stopped: {why}. Replies so far are kept, and the same command resumes.")
        return UNSCORED
    if arguments.json:
        show_json(improvement.as_json(result, expected))
    else:
        print()
        show(improvement.describe(result))
    unscored = 0
    if result.analysis:
        for tested in result.analysis.runs:
            unscored += sum(not trial.scored for trial in tested.run.trials)
    if unscored:
        log.warning(f"Unscored in the final test: {plural(unscored, 'row')}. Their `error` column says why.")
        return UNSCORED
    return DONE


def _improve_job(arguments: Namespace) -> "Job":
    """The job of improving a prompt, or with `--rubric` a judge."""
    from ..workflows.improve.preparing import prepare
    from ..workflows.improve.rubric import prepare_rubric

    options, writer, max_calls = options_of(arguments), arguments.writer_model, arguments.max_calls
    if arguments.rubric is None:
        if arguments.labels or arguments.passing:
            raise UsageError("--labels and --pass are for tuning a judge. Name it with --rubric METRIC.")
        return prepare(_chosen_eval(arguments), options, writer, max_calls)
    if not arguments.labels:
        raise UsageError("--rubric needs your labels. Name the runs that have them with --labels RUN.")
    if options.models or options.prompts or options.settings or options.dataset:
        raise UsageError(
            "--rubric runs only the judge, on stored answers. Leave out --model, --prompt, --set and --dataset. "
            "--judge-model chooses the judge."
        )
    files = [locate(name, experiments_folder(arguments)) for name in arguments.labels]
    record = read_record(files[0])
    spec = _chosen_eval(arguments, record.eval if record else None)
    return prepare_rubric(spec, options, arguments.rubric, files, arguments.passing, writer, max_calls)


def options_of(arguments: Namespace) -> Options:
    """The Options that the flags give. A flag that was left out keeps its default."""
    given = {item.name: getattr(arguments, item.name, None) for item in fields(Options)}
    given["columns"] = dict(given["columns"] or ())
    settings: dict[str, list[str]] = {}
    for name, value in given["settings"] or ():
        settings.setdefault(name, []).append(value)
    given["settings"] = settings
    given["margin"] = by_metric(arguments, "margin")
    return Options(**{name: value for name, value in given.items() if value is not None})


def _chosen_eval(arguments: Namespace, usual: str | None = None) -> EvalSpec:
    """The eval that `--eval` names, or else the `usual` one if there is such, or else the first."""
    evals: dict[str, EvalSpec] = {each.name: each for each in arguments.evals}
    name = arguments.eval
    if not name:
        name = usual if usual in evals else next(iter(evals))
    if name not in evals:
        raise unknown("eval", name, evals)
    return evals[name]


def execute_with_progress(plan: Plan) -> Outcome:
    """Carry out the plan, with a progress bar if there is a terminal."""
    if not sys.stderr.isatty():
        return execute(plan)
    return execute(plan, partial(ProgressBar, plan))


def _report(outcome: Outcome, margins: Mapping[str, float] | None = None, *, as_json: bool) -> int:
    """Print the summary of the runs, and return the exit code."""
    if as_json:
        show_json(_outcome_json(outcome, margins))
        return _exit_code(outcome)
    if len(outcome.runs) > 1:
        show(_summarise_and_compare(outcome.runs, margins))
        return _exit_code(outcome)
    (only,) = outcome.runs
    show(summarise(only))
    change = _since_last(only)
    if change:
        print()
        show(change)
    return _exit_code(outcome)


def _outcome_json(outcome: Outcome, margins: Mapping[str, float] | None) -> dict[str, Any]:
    """Each run's figures, and for several runs what `compare --json` gives."""
    from ..analysis.compare import compare
    from ..present.export import comparison_json, run_json

    runs = outcome.runs
    result = {"runs": list(map(run_json, runs)), "unscored": outcome.unscored, "stopped": outcome.halted}
    if len(runs) == 1:
        return result
    try:
        return result | comparison_json(compare(runs, margins=margins))
    except UsageError as question:
        return result | {"not_compared": str(question)}


def _since_last(run: Run) -> list[Block]:
    try:
        return since_last_run(run)
    except Exception as error:  # whatever is wrong with an old file, this run is done and saved
        log.debug(f"Not compared with an earlier run: {error}")
        return []


def _summarise_and_compare(runs: list[Run], margins: Mapping[str, float] | None) -> list[Block]:
    from ..analysis.compare import compare
    from ..present.comparison import describe_comparison

    named = _with_short_names(runs)
    try:
        comparison = describe_comparison(compare(named, margins=margins))
    except UsageError as question:
        paths = " ".join(str(each.path) for each in runs)
        comparison = [Heading("Not compared yet."), str(question), f"Then: tastetest compare {paths}"]
        race = runs[0].record.race
        if race:  # the question is about another metric
            return summarise_many(named) + comparison + describe_comparison(compare(named, [race.metric]))
    else:
        if len(runs) > 2:
            return summarise_many(named) + comparison
    summaries: list[Block] = []
    for each in runs:
        summaries += summarise(each)
    return summaries + comparison


def _with_short_names(runs: list[Run]) -> list[Run]:
    """The runs under the names that a comparison shows."""
    if any(each.record.variant for each in runs):
        return _named_by_what_differs(runs)
    models = {each.record.model for each in runs}
    if len(models) == 1:
        return [replace(each, name=each.record.prompt or each.name) for each in runs]
    return runs


def _named_by_what_differs(runs: list[Run]) -> list[Run]:
    """The runs, each named by those of its model, prompt and settings that are not the same in all."""
    rows = []
    for each in runs:
        settings = [f"{name}={value}" for name, value in each.record.variant.items()]
        rows.append([each.record.model, each.record.prompt, *settings])
    differing = [column for column in zip(*rows, strict=True) if len(set(column)) > 1]
    named = []
    for index, each in enumerate(runs):
        named.append(replace(each, name="-".join(str(column[index]) for column in differing)))
    return named


def _exit_code(outcome: Outcome) -> int:
    """Warn of a stop or of unscored rows, and return the exit code."""
    if outcome.halted:
        log.warning(f"Stopped: {outcome.halted}.")
    if not outcome.unscored:
        return DONE
    retry = (
        "The same command retries those."
        if outcome.retryable
        else "They have no answer to score, or one with a masked secret."
    )
    log.warning(f"Unscored: {plural(outcome.unscored, 'row')}, kept in the CSV. {retry}")
    return UNSCORED


def _estimate(plan: Plan, *, as_json: bool) -> int:
    from ..present.export import estimate_json
    from ..present.summary import describe_estimate
    from ..workflows.execute import estimate

    notes = []
    if plan.options.race:
        start_race(plan)  # it refuses what the run would
        notes.append("This is for every variant on every case, which is the most that --race can take.")
    if as_json:
        show_json(estimate_json(estimate(plan)))
    else:
        show([*describe_estimate(estimate(plan)), *notes])
    return DONE
