"""The command that improves a prompt."""

from argparse import Namespace
from dataclasses import asdict

from ..core.errors import Halted, log
from ..present import improvement
from ..present.blocks import plural
from ..present.typeset import terminal
from ..workflows.improve.improving import improve as carry_out
from ..workflows.improve.preparing import outlook, prepare
from .exit_codes import DONE, UNSCORED
from .output import show, show_json
from .running import chosen_eval, given_options


def improve(arguments: Namespace) -> int:
    """`evals.py improve`."""
    job = prepare(chosen_eval(arguments), given_options(arguments), arguments.writer_model, arguments.max_calls)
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
    runs = [each.run for each in result.analysis.runs] if result.analysis else []
    if unscored := sum(not trial.scored for run in runs for trial in run.trials):
        log.warning(f"Unscored in the final test: {plural(unscored, 'row')}. Their `error` column says why.")
    return UNSCORED if unscored else DONE
