"""The commands that may call a model."""

import sys
from argparse import Namespace
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path

from ..analysis.experiment import Experiment, load_all, locate
from ..core.errors import UsageError, log, unknown
from ..present.blocks import Block, Grid, Heading, dollars, plural
from ..present.summary import summarise
from ..running.eval import Eval
from ..running.options import Options
from ..running.plan import Plan, plan_run
from ..running.runner import Outcome, execute
from ..store.record import JUDGE_COST
from . import DONE, UNSCORED
from .output import show, show_json
from .reading import experiments_folder


def _options(arguments: Namespace) -> Options:
    given = {item.name: getattr(arguments, item.name, None) for item in fields(Options)}
    given["columns"] = dict(given["columns"] or ())
    return Options(**{name: value for name, value in given.items() if value is not None})


def _eval(arguments: Namespace) -> Eval:
    evals: dict[str, Eval] = {each.name: each for each in arguments.evals}
    name = arguments.eval or next(iter(evals))
    if name not in evals:
        raise unknown("eval", name, evals)
    return evals[name]


def run(arguments: Namespace) -> int:
    plan = plan_run(_eval(arguments), _options(arguments))
    return _estimate(plan) if arguments.estimate else _report(plan, _execute(plan))


def score(arguments: Namespace) -> int:
    from ..workflows.stored import plan_scoring

    file = locate(arguments.file, experiments_folder(arguments))
    if arguments.eval is None:  # an experiment knows which eval it came from
        from ..store.record import read_record

        record = read_record(file)
        arguments.eval = next((each.name for each in arguments.evals if record and each.name == record.eval), None)
    plan = plan_scoring(_eval(arguments), replace(_options(arguments), dataset=file), arguments.answers)
    return _estimate(plan) if arguments.estimate else _report(plan, _execute(plan))


def pairwise(arguments: Namespace) -> int:
    from ..analysis import pairwise as pairs
    from ..scoring.judge import preference
    from ..workflows.stored import plan_pairwise

    folder = experiments_folder(arguments)
    base, candidate = load_all(arguments.runs, folder, encoding=arguments.encoding)
    sheet, unpaired = pairs.pair_answers(base, candidate)
    metrics = [preference(name, arguments.rubric, order) for name, order in pairs.ORDERS.items()]
    options = replace(_options(arguments), out=folder.parent)
    plan = plan_pairwise(sheet.head(options.limit), metrics, options, f"{base.name}-{candidate.name}")
    if arguments.estimate:
        return _estimate(plan)
    outcome = _execute(plan)
    (saved,) = outcome.results
    judged = Experiment(saved.path.stem, saved.table, saved.record)
    result, costs = pairs.win_rate(judged, base.name, candidate.name, unpaired), judged.figures(JUDGE_COST)
    cost = sum(costs) if costs else None
    if arguments.json:
        show_json(asdict(result) | {"judge_model": plan.judge_model, "cost_usd": cost, "file": str(saved.path)})
    else:
        show([*pairs.describe(result), f"Judge {plan.judge_model}, cost {dollars(cost)}", f"Saved: {saved.path}"])
    return _exit_code(outcome)


def generate(arguments: Namespace) -> int:
    from ..workflows.generate import generate as draft

    drafts = draft(_eval(arguments), _options(arguments), arguments.count)
    short = drafts.written < arguments.count
    blocks: list[Block] = [Heading(f"Drafted {'only ' * short}{drafts.written} of {plural(arguments.count, 'case')}.")]
    if drafts.rejected:
        blocks.append(f"Set aside: {', '.join(f'{count} {why}' for why, count in drafts.rejected.items())}.")
    if short:
        blocks.append("The count could not be reached. Try a stronger --model, or give the dataset more varied rows.")
    if drafts.path:
        blocks.append("These rows are model-written, and so are their expected values. Review them before use.")
        blocks += [f"Cost {dollars(drafts.cost_usd or None)}", f"Saved: {drafts.path}"]
    show(blocks)
    return UNSCORED if short else DONE


def _execute(plan: Plan) -> Outcome:
    if not sys.stderr.isatty():
        return execute(plan)
    from .progress import progress_bar

    return execute(plan, partial(progress_bar, plan))


def _report(plan: Plan, outcome: Outcome) -> int:
    runs = [
        Experiment(variant.label or plan.name, result.table, result.record)
        for variant, result in zip(plan.variants, outcome.results, strict=True)
    ]
    blocks = [block for each in runs for block in summarise(each)]
    if len(runs) > 1:
        from ..analysis.compare import compare
        from ..present.verdicts import describe

        if len({variant.model for variant in plan.variants}) == 1:
            runs = [replace(each, name=each.record.prompt or each.name) for each in runs]
        try:
            blocks += describe(compare(runs))
        except UsageError as question:
            paths = " ".join(str(Path(each.table.source)) for each in runs)
            blocks += [Heading("Not compared yet."), str(question), f"Then: tastetest compare {paths}"]
    show(blocks)
    return _exit_code(outcome)


def _exit_code(outcome: Outcome) -> int:
    if outcome.halted:
        log.warning(f"Stopped: {outcome.halted}.")
    if outcome.unscored:
        retry = "The same command retries only those." if outcome.retryable else "They have no answer to score."
        log.warning(f"Unscored: {plural(outcome.unscored, 'row')}, kept in the CSV. {retry}")
    return UNSCORED if outcome.unscored else DONE


def _estimate(plan: Plan) -> int:
    from ..workflows.estimate import REPLY_TOKENS, estimate

    estimates = estimate(plan)

    def cost(ends: tuple[float, float] | None) -> str:
        return " to ".join(map(dollars, ends)) if ends else "no known price" if estimates else "no known cost"

    known = [each.cost for each in estimates.values() if each.cost]
    overall = (sum(low for low, _ in known), sum(high for _, high in known)) if known else None
    calls = round(sum(each.calls for each in estimates.values()))
    partly = ", not counting the models with no known price" * (0 < len(known) < len(estimates))
    rows = [
        [name + " (judge)" * judging, f"{each.calls:,.0f}", cost(each.cost)]
        for (name, judging), each in estimates.items()
    ]
    blocks: list[Block] = [Heading(f"About {plural(calls, 'call')}: {cost(overall)}{partly}. Nothing was spent.")]
    if rows:
        blocks.append(Grid(["model", "calls", "cost"], rows))
        blocks.append(
            f"The range is for replies of {REPLY_TOKENS[0]} to {REPLY_TOKENS[1]:,} tokens; --max-cost sets a limit."
        )
    if any(judging for _, judging in estimates):
        blocks.append(
            "A judged metric counts as one call per row. One that works in steps, like Faithfulness, makes more."
        )
    if plan.task and not plan.task_calls_model:
        trials = len(plan.table) * plan.options.repeats * len(plan.variants)
        blocks.append(
            f"The task would run {plural(trials, 'time')}. It does not call complete(), so its cost is not known."
        )
    show(blocks)
    return DONE
