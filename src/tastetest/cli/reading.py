"""The commands that call no model. Each imports what it needs, so that the others start quickly."""

import shlex
import threading
import webbrowser
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, log
from ..present.blocks import Block, Heading, markdown
from ..store.files import file_name
from ..store.labels import LABEL
from ..store.runs import check_not_a_run, explaining_other_evals, load_all, locate, under_short_names
from ..tables import write_atomically, write_csv
from .arguments import by_metric
from .output import DONE, GATE_FAILED, show, show_json


def project_folder(arguments: Namespace) -> Path:
    """The folder that holds `evals/`."""
    return Path(arguments.evals[0].project) if arguments.evals else Path()


def experiments_folder(arguments: Namespace) -> Path:
    """Where a run that is given by name is looked for."""
    return Path(arguments.out or project_folder(arguments) / "evals") / "experiments"


def compare(arguments: Namespace) -> int:
    """`tastetest compare`: compare runs with the first, and apply the gate if asked."""
    from ..analysis.compare import compare as compare_runs
    from ..analysis.gate import gate_failures
    from ..analysis.overview import last_two
    from ..present import gate
    from ..present.comparison import describe_comparison
    from ..present.export import comparison_json, side_by_side

    floors = by_metric(arguments, "floor")
    options = _comparing_options(arguments)
    margins = options["margins"]
    if len(arguments.runs) == 1 and not floors:
        raise UsageError("Give two or more experiments to compare, the base first, or one with --floor.")
    given = arguments.runs
    if not given:
        given = last_two(experiments_folder(arguments))
        log.info(f"Comparing the last run, {given[1].stem}, with {given[0].stem}.")
    runs = load_all(
        given,
        experiments_folder(arguments),
        [*arguments.metrics, *filter(None, [*floors, *margins])],
        arguments.encoding,
        expected=list(filter(None, (arguments.by, arguments.cluster, arguments.truth))),
        ignore=[*arguments.ignore, *filter(None, [arguments.truth])],
    )
    for target in filter(None, (arguments.html, arguments.csv, arguments.markdown)):
        check_not_a_run(target, (run.path for run in runs if run.path))
    with explaining_other_evals(runs):
        analysis = compare_runs(runs, arguments.metrics, truth=arguments.truth, **options)
    if not arguments.truth and len(runs) > 1 and all(run.find(LABEL) for run in runs):
        log.info(f"These runs have your labels. With those of the blind queue, --truth {LABEL} corrects the verdict.")
    failures = None
    gate_verdict: Sequence[Block] = []
    if arguments.gate or floors:
        failures = gate_failures(analysis, floors)
        gate_verdict = gate.describe(failures, has_base=len(runs) > 1, has_margin=bool(margins))

    if arguments.html:
        from ..web.library import Selection
        from ..web.page import write_report

        write_report(arguments.html, Selection.of(analysis, project_folder(arguments), failures))
        log.info(f"Saved: {arguments.html}")
    if arguments.markdown:
        _write(arguments.markdown, markdown([*gate_verdict, *describe_comparison(analysis, conclusion_first=True)]))
    if arguments.csv:
        write_csv(arguments.csv, side_by_side(analysis))
        log.info(f"Saved: {arguments.csv}")
    if arguments.json:
        show_json(comparison_json(analysis, failures))
    else:
        with under_short_names(runs):
            show([*describe_comparison(analysis), *gate_verdict])
    return GATE_FAILED if failures else DONE


def align(arguments: Namespace) -> int:
    """`tastetest align`: check a judge against a person's labels."""
    from ..analysis.align import align as align_columns
    from ..present.judges import describe_alignment

    folder, judge, truth = experiments_folder(arguments), arguments.judge, arguments.truth or LABEL
    (run,) = load_all([arguments.file], folder, encoding=arguments.encoding, expected=[judge, truth])
    result = align_columns(run, judge, truth, arguments.passing)
    if arguments.json:
        show_json(asdict(result))
    else:
        show(describe_alignment(result))
    return DONE


def list_experiments(arguments: Namespace) -> int:
    """`tastetest list`: show past experiments."""
    from ..present import listing

    folder = experiments_folder(arguments)
    every_run = listing.list_runs(folder)
    runs = listing.matching(listing.in_order(every_run, arguments.sort), arguments.texts, arguments.eval)
    if arguments.json:
        from ..present.export import listed_json

        show_json({"runs": list(map(listed_json, runs))})
    elif runs:
        show([listing.table(runs)])
    else:
        show([f"None of the experiments in {folder} matches." if every_run else f"No experiments in {folder} yet."])
    return DONE


def view(arguments: Namespace) -> int:
    """`tastetest view`: serve the page, or write it to a file."""
    from ..web.library import Library, Reading

    if arguments.html and arguments.port:
        raise UsageError("--html writes a file and serves nothing, so it takes no --port. Leave one out.")
    folder = experiments_folder(arguments)
    if arguments.out and not arguments.out.is_dir():
        raise UsageError(f"There is no folder {arguments.out}. Give --out the parent of experiments/.")
    given = [locate(name, folder) for name in arguments.runs]
    if arguments.margin and len(given) == 1:
        raise UsageError("A margin is measured from a base. Give two or more runs, or none to pick them in the page.")
    reading = Reading(arguments.metrics, arguments.encoding, _comparing_options(arguments))
    library = Library(folder, project_folder(arguments), given, reading)
    selection = library.select(library.given) if given else None  # so that a mistake is told here, and not in the page

    if arguments.html:
        from ..web.page import write_folder, write_report

        check_not_a_run(arguments.html, library.paths().values())
        if selection:
            write_report(arguments.html, selection, library.corrected(selection))
        else:
            write_folder(arguments.html, library)
        log.info(f"Saved: {arguments.html}")
        return DONE

    from ..web.page import serve

    def announce(address: str) -> None:
        print(address, flush=True)
        log.info("The page is at that address, on this computer only. Ctrl-C stops it.")
        if not arguments.no_browser:  # in a thread, since some browsers hold the call until they close
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve(library, arguments.port or 0, announce)
    return DONE


def import_logs(arguments: Namespace) -> int:
    """`tastetest import`: save logs as an experiment."""
    from ..core.env import load_env
    from ..present.imports import describe_import, import_json
    from ..workflows import importing

    if arguments.seed is not None and arguments.sample is None:
        raise UsageError("--seed chooses a sample. Add --sample N, or leave it out.")
    if arguments.name is None and len(arguments.files) > 1:
        raise UsageError("These files become one experiment. Give it a --name.")
    name = arguments.name
    if name is None:
        name = file_name(Path(arguments.files[0].name.removesuffix(".gz")).stem)
    load_env(project_folder(arguments))  # so that its keys are masked
    result = importing.import_logs(
        arguments.files,
        name,
        experiments_folder(arguments),
        arguments.sample,
        arguments.seed or 0,
        arguments.encoding,
        arguments.answer_from or (),
        dict(arguments.columns or ()),
    )
    if arguments.json:
        show_json(import_json(result))
    else:
        show(describe_import(result))
    return DONE


def new(arguments: Namespace) -> int:
    """`tastetest new`: write a starter project, or add an eval to a project."""
    from ..workflows.starter import write_project

    install = write_project(arguments.folder, arguments.task, arguments.source)
    written = "an eval" if install else "a project"
    show([Heading(f"Wrote {written} to {arguments.folder}. Edit prompt.py and evals.py there, then run:")])
    if not arguments.folder.samefile("."):
        print(f"cd {shlex.quote(str(arguments.folder))}")
    if install:
        print(install)  # not wrapped, so that it can be copied
    print("uv run python evals.py")
    return DONE


def _comparing_options(arguments: Namespace) -> dict[str, Any]:
    """What the user said of how to compare, as keywords of `analysis.compare`."""
    options = {name: getattr(arguments, name) for name in ("by", "cluster", "passing", "same_grader", "ignore")}
    return options | {"better": dict(arguments.better), "margins": by_metric(arguments, "margin")}


def _write(path: Path, text: str) -> None:
    with write_atomically(path) as file:
        file.write(text)
    log.info(f"Saved: {path}")
