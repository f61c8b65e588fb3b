"""The commands that only read experiments."""

import gc
from argparse import Namespace
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from ..analysis.experiment import load, load_all
from ..core.errors import UsageError, log, shorten
from ..present.blocks import Block, Grid, Heading, dollars
from ..present.typeset import markdown
from ..tables import write_atomically, write_csv
from .exit_codes import DONE, GATE_FAILED
from .output import show, show_json


def experiments_folder(arguments: Namespace) -> Path:
    project = arguments.evals[0].project if arguments.evals else Path()
    return Path(arguments.out or project / "evals") / "experiments"


def compare(arguments: Namespace) -> int:
    gc.disable()  # nothing here makes cycles, and collecting a million cells takes a third of the time
    from ..analysis import compare as comparing
    from ..analysis.gate import gate_failures
    from ..present import verdicts

    expected = [*arguments.metrics, *filter(None, [arguments.by])]
    runs = load_all(arguments.runs, experiments_folder(arguments), expected, arguments.encoding)
    for target in filter(None, (arguments.html, arguments.csv, arguments.markdown)):
        ours = target.suffix == ".csv" and target.with_suffix(".json").exists()
        if target.exists() and (ours or any(target.samefile(run.table.source) for run in runs)):
            raise UsageError(f"{target} is an experiment, and is never overwritten. Choose another file.")
    analysis = comparing.compare(
        runs,
        arguments.metrics,
        by=arguments.by,
        passing=arguments.passing,
        better=dict(arguments.better),
        ignore=arguments.ignore,
    )
    failures = gate_failures(analysis, dict(arguments.floor)) if arguments.gate or arguments.floor else None
    gate: list[Block] = []
    if failures is not None:
        gate = [Heading("The gate failed." if failures else "The gate passed: no regression was shown."), *failures]

    if arguments.html:
        from ..present.report import render

        _write(arguments.html, render(analysis, failures))
    if arguments.markdown:
        _write(arguments.markdown, markdown([*gate, *verdicts.describe(analysis)]))
    if arguments.csv:
        from ..present.side_by_side import side_by_side

        write_csv(arguments.csv, side_by_side(analysis))
        log.info(f"Saved: {arguments.csv}")
    if arguments.json:
        passed = {} if failures is None else {"gate": {"passed": not failures, "failures": failures}}
        show_json(verdicts.as_json(analysis) | passed)
    else:
        show([*verdicts.describe(analysis), *gate])
    return GATE_FAILED if failures else DONE


def _write(path: Path, text: str) -> None:
    with write_atomically(path) as file:
        file.write(text)
    log.info(f"Saved: {path}")


def align(arguments: Namespace) -> int:
    from ..analysis import align as aligning

    columns = arguments.judge, arguments.truth
    (sheet,) = load_all([arguments.file], experiments_folder(arguments), columns, arguments.encoding)
    result = aligning.align(sheet, *columns, arguments.passing)
    if arguments.json:
        show_json(asdict(result))
    else:
        show(aligning.describe(result))
    return DONE


def list_experiments(arguments: Namespace) -> int:
    from ..present.summary import headline_scores

    folder = experiments_folder(arguments)
    rows = []
    for path in sorted(folder.glob("*.csv"), key=lambda path: path.stat().st_mtime):
        when = f"{datetime.fromtimestamp(path.stat().st_mtime):%Y-%m-%d %H:%M}"
        try:
            run = load(path)
            costs = run.figures("cost_usd")
            scores = headline_scores(run) + " (stopped early)" * bool(run.record.cases_not_run)
            variant = " ".join(run.table.get(name)[0] for name in ("model", "prompt"))
            rows.append([path.stem, when, variant, f"{len(run.table):,}", dollars(sum(costs)) if costs else "", scores])
        except UsageError as error:
            rows.append([path.stem, when, "", "", "", shorten(str(error), 110)])
    show(
        [
            Grid(["name", "written", "variant", "rows", "cost", "scores"], rows)
            if rows
            else f"No experiments in {folder} yet."
        ]
    )
    return DONE
