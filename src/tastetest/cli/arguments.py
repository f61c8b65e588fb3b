"""The commands and their flags. A command's code is imported only once it is chosen."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import UsageError
from ..core.notation import Percentage
from ..store.files import script_name

if TYPE_CHECKING:
    from ..running.spec import EvalSpec

STARTERS = ("classify", "summarize", "code", "sql", "rag", "extract", "agent", "chat")
_EXAMPLES = {
    "run": """\
  uv run python evals.py --model gpt-6-luna --model claude-haiku-5-5
  uv run python evals.py --prompt baseline --prompt stepwise --until-decided
  uv run python evals.py --model gpt-6-luna --model gpt-6.2-sol --model claude-haiku-5-5 --race
  uv run python evals.py --set effort=low --set effort=high
  uv run python evals.py --dataset mine.xlsx --column "expected_discount=Remise" --estimate

other commands, each with its own --help: check, accept, score, generate, improve, compare, view, pairwise, align,
explain, list, import, new
exit codes: 0 done, 1 the gate failed, 2 wrong usage or input, 3 rows unscored, 130 interrupted""",
    "score": """\
  uv run python evals.py score evals/experiments/before.csv --name before-rescored
  uv run python evals.py score before --dataset corrected.csv
  uv run python evals.py score answers.xlsx --eval qa --answers base --answers fine_tuned""",
    "check": """\
  uv run python evals.py check
  uv run python evals.py check --fresh --max-cost 5 --floor 0.8 --markdown summary.md""",
    "accept": "  uv run tastetest accept latest",
    "generate": "  uv run python evals.py generate --eval qa --count 20",
    "improve": """\
  uv run python evals.py improve --estimate
  uv run python evals.py improve --prompt baseline --writer-model claude-sonnet-5-5 --max-cost 2 --name tuned
  uv run python evals.py improve --rubric quality --labels first second --pass 7""",
    "compare": """\
  uv run tastetest compare before after --html report.html
  uv run tastetest compare baseline.csv candidate.csv --gate --floor 0.8 --markdown summary.md
  uv run tastetest compare candidate.csv --floor accuracy=80%
  uv run tastetest compare v1.xlsx v2.xlsx --metric grade --by domain""",
    "pairwise": '  uv run tastetest pairwise before after --rubric "Which would a beginner learn more from?"',
    "explain": """\
  uv run tastetest explain latest --estimate
  uv run tastetest explain support-logs --metric quality --pass 7 --judge-model claude-sonnet-5-5 --max-cost 1""",
    "view": """\
  uv run tastetest view
  uv run tastetest view before after --html report.html""",
    "align": "  uv run tastetest align graded.csv --judge quality --truth my_grade --pass 7",
    "list": """\
  uv run tastetest list
  uv run tastetest list luna --eval discount --sort discount_accuracy""",
    "import": """\
  uv run tastetest import conversations.jsonl --name production
  uv run tastetest import traces/*.json.gz --name week-12 --sample 200""",
    "new": "  uv run tastetest new ../support-eval --task classify",
}


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals and value.strip()):
        raise argparse.ArgumentTypeError(f"write it as NAME=VALUE, not '{text}'")
    return name.strip(), value.strip()


def _direction(text: str) -> tuple[str, str]:
    metric, _, direction = text.rpartition("=")
    return metric, direction


def _metric_value(text: str) -> tuple[str, float]:
    """A floor or a margin, with the name of its metric if it has one."""
    metric, _, value = text.rpartition("=")
    try:
        number = float(value.removesuffix("%"))
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise argparse.ArgumentTypeError(f"write it as 0.8, 80% or METRIC=0.8, not '{text}'")
    if value.endswith("%"):
        return metric, Percentage(number / 100)
    return metric, number


def _repeatable(metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return {"action": "append", "default": [], "metavar": metavar, "help": f"{text} (repeatable)", **more}


def _switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


_FLAGS: dict[str, dict[str, Any]] = {
    "--eval": {"metavar": "NAME", "help": "which eval (default: the first; for list, all)"},
    "--model": _repeatable("M", "a model to test; default: a cheap one that you have a key for", dest="models"),
    "--prompt": _repeatable("P", "a prompt's name, or a text file; default: the first", dest="prompts"),
    "--set": _repeatable(
        "NAME=VALUE", "an argument of the task, or effort, temperature or max_tokens", type=_pair, dest="settings"
    ),
    "--dataset": {"metavar": "FILE", "help": "CSV, TSV, xlsx, JSON, JSON Lines or Parquet, in place of the eval's own"},
    "--column": _repeatable(
        "NAME=HEADER", "the file's header for a column that the eval needs", type=_pair, dest="columns"
    ),
    "--encoding": {"help": "of a text file that is not UTF-8, such as cp1252"},
    "--answer-from": {
        "action": "append",
        "metavar": "TEXT",
        "help": "the model, or a part of the system prompt or span name, of the calls that answer, or all (repeatable)",
    },
    "--repeats": {"type": int, "metavar": "N", "help": "separate calls per case (default: 1)"},
    "--limit": {"type": int, "metavar": "N", "help": "only the first N cases"},
    "--sample": {"type": int, "metavar": "N", "help": "N cases spread over the categories, the same in every run"},
    "--name": {"help": "the name of the file to write"},
    "--out": {"type": Path, "metavar": "DIR", "help": "the parent of experiments/ and logs/ (default: evals)"},
    "--judge-model": {"metavar": "M", "help": "the one model that grades every variant"},
    "--writer-model": {"metavar": "M", "help": "the model that drafts new prompts (default: the one under test)"},
    "--max-calls": {"type": int, "metavar": "N", "help": "of the search, the writer and the test (default: 1500)"},
    "--cache": _switch("reuse any earlier run's reply to an identical request"),
    "--fresh": _switch("start over, even if this command left an unfinished run"),
    "--resume": _switch("go on with this command's unfinished run, however old, reusing all its answers"),
    "--batch": _switch("use the provider's batch API: half price, and up to a day"),
    "--estimate": _switch("show calls and a cost range, and send no call"),
    "--max-cost": {"type": float, "metavar": "USD", "help": "stop, resumably, before this command spends more"},
    "--until-decided": _switch("stop as soon as the comparison is settled"),
    "--race": _switch("drop each variant as soon as another is shown to be better on the first metric"),
    "--seed": {
        "type": int,
        "metavar": "N",
        "help": "of --sample, and of the order of cases under --until-decided or --race (default: 0)",
    },
    "--concurrency": {"type": int, "metavar": "N", "help": "at most N rows at once per variant (default: adapts)"},
    "--timeout": {
        "type": float,
        "metavar": "S",
        "help": "seconds to wait for one reply, task or metric (default: 600)",
    },
    "--answers": _repeatable("COLUMN", "a column of answers; several are compared"),
    "--count": {"type": int, "required": True, "metavar": "N", "help": "how many cases to draft"},
    "--metric": _repeatable("M", "a column of scores; default: all that the runs share", dest="metrics"),
    "--by": {"metavar": "COLUMN", "help": "the column of categories"},
    "--pass": _repeatable("LABEL", "a label that passes, or for grades the pass mark", dest="passing"),
    "--better": _repeatable("[M=]lower", "whether 'higher' or 'lower' is better", type=_direction),
    "--ignore": _repeatable("COLUMN", "a column that is no part of the case"),
    "--cluster": {"metavar": "COLUMN", "help": "cases that share its value, such as a document, count as one unit"},
    "--same-grader": _switch("compare although a metric's code, rubric or judge changed"),
    "--gate": _switch("exit 1 on a real regression, or on anything that could not be checked"),
    "--floor": _repeatable(
        "[M=]VALUE", "the worst mean that the gate allows; implies --gate, and needs no base", type=_metric_value
    ),
    "--margin": _repeatable("[M=]VALUE", "how much worse still counts as no worse, such as 5%%", type=_metric_value),
    "--html": {"type": Path, "metavar": "FILE", "help": "write the page as one offline file"},
    "--port": {"type": int, "metavar": "N", "help": "of the page on 127.0.0.1 (default: any that is free)"},
    "--no-browser": _switch("only print the page's address"),
    "--csv": {"type": Path, "metavar": "FILE", "help": "write the runs side by side"},
    "--markdown": {"type": Path, "metavar": "FILE", "help": "write a summary for a pull request"},
    "--json": _switch("print JSON, and nothing else on standard output"),
    "--sort": {
        "default": "written",
        "metavar": "COLUMN",
        "help": "a metric, with the best last, or name, written, eval, variant, model, prompt, rows, errors or cost",
    },
    "--rubric": {"default": "Prefer the answer that is more correct, then clearer.", "help": "what makes one better"},
    "--labels": {"nargs": "+", "action": "extend", "metavar": "RUN", "help": "for --rubric: runs that you labelled"},
    "--judge": {"required": True, "metavar": "COLUMN", "help": "the judge's verdicts"},
    "--truth": {"metavar": "COLUMN", "help": "a person's labels on some rows, such as my_label from `view`"},
    "--task": {"choices": STARTERS, "help": "start from a small eval of this kind"},
    "--from": {
        "dest": "source",
        "metavar": "SOURCE",
        "help": "tastetest's wheel, folder or git URL (default: as installed)",
    },
}
# Where a flag means something else than in a run.
_OWN_HELP = {
    ("score", "--seed"): "of --sample (default: 0)",
    ("score", "--dataset"): "grade a run's answers by the expected values in this dataset",
    ("check", "--eval"): "which eval (default: all that have a baseline)",
    ("check", "--fresh"): "replay nothing, to catch a model that has drifted",
    ("check", "--judge-model"): "the model that grades both sides (default: the baseline's)",
    ("check", "--floor"): "the worst mean that the gate allows (repeatable)",
    ("check", "--html"): "write the page as one offline file; of several evals, each gets its name added",
    ("check", "--out"): "the parent of baselines/, experiments/ and logs/ (default: evals)",
    ("accept", "--out"): "the parent of baselines/ and experiments/ (default: evals)",
    ("explain", "--metric"): "a metric, or my_label, whose failures count (repeatable; default: all, and your labels)",
    ("explain", "--pass"): "a label that passes (repeatable), or a pass mark",
    ("explain", "--judge-model"): "the model that proposes the kinds and sorts the failures",
    ("import", "--name"): "the name of the experiment to write (default: that of the file)",
    ("import", "--sample"): "N conversations at random",
    ("import", "--seed"): "of --sample (default: 0)",
    ("generate", "--model"): "the model that drafts the cases (default: a cheap one that you have a key for)",
    ("generate", "--prompt"): "the prompt to write cases for: a name or a text file (default: the first)",
    ("improve", "--model"): "the model under test (default: a cheap one that you have a key for)",
    ("improve", "--prompt"): "the prompt to improve: a name or a text file (default: the first)",
    ("improve", "--seed"): "of the search; the sealed cases stay the same (default: 0)",
    ("improve", "--name"): "the name of the new prompt or rubric",
    ("improve", "--pass"): "for --rubric: the pass mark of a judge that gives grades, or a label that passes",
    ("improve", "--out"): "the parent of experiments/, logs/ and the new prompt's prompts/ (default: evals)",
}
# Where a flag takes another kind of value.
_OWN_FLAGS: dict[tuple[str, str], dict[str, Any]] = {
    ("improve", "--rubric"): {"metavar": "METRIC", "help": "tune this judge to agree with --labels, and no prompt"},
}
_READING = "--eval --column --encoding --name --out"
_COMPARING = "--metric --by --cluster --pass --better --ignore --same-grader"
_CALLING = "--fresh --resume --max-cost --concurrency --timeout"
_JUDGING = f"--judge-model --limit --cache --batch --estimate {_CALLING}"
# name: (handler, what it does, its positional argument, its flags)
_COMMANDS: dict[str, tuple[str, str, dict[str, Any] | None, str]] = {
    "run": (
        "running.run",
        "Run an eval, with a CSV for each model, prompt and setting.",
        None,
        f"--model --prompt --set --dataset --repeats {_READING} {_JUDGING} --sample --until-decided --race --seed "
        "--margin --json",
    ),
    "score": (
        "running.score",
        "Score stored answers, with no call to the model under test.",
        {"dest": "file", "metavar": "FILE", "help": "an experiment, or any sheet with answers"},
        f"--answers --dataset {_READING} {_JUDGING} --sample --seed --json",
    ),
    "check": (
        "checking.check",
        "Run each eval that has a baseline, pay only for the requests that changed, and apply the gate.",
        None,
        "--eval --fresh --max-cost --metric --floor --margin --markdown --html --json --judge-model "
        "--dataset --column --encoding --concurrency --timeout --out",
    ),
    "accept": (
        "checking.accept",
        "Make a run its eval's baseline, as files to commit.",
        {"dest": "run", "metavar": "RUN", "help": "a path, a name or latest"},
        "--json --out",
    ),
    "generate": (
        "running.generate",
        "Draft new cases for an eval, into a new file.",
        None,
        f"--count --model --prompt --dataset {_READING} {_CALLING} --json",
    ),
    "improve": (
        "running.improve",
        "Search for a better prompt or rubric, and test it on cases that the search never saw.",
        None,
        f"--prompt --model --writer-model --max-calls --set --dataset --judge-model --seed {_READING} {_CALLING} "
        "--rubric --labels --pass --estimate --json",
    ),
    "compare": (
        "reading.compare",
        "Say whether later runs are better than the first, worse, or within the noise.",
        {
            "dest": "runs",
            "nargs": "*",
            "metavar": "RUN",
            "help": "paths, names or latest, the base first (default: the last two)",
        },
        f"{_COMPARING} --truth --gate --floor --margin --html --csv --markdown --json --encoding --out",
    ),
    "pairwise": (
        "running.pairwise",
        "Have a judge choose between two runs' answers, blind and in both orders.",
        {"dest": "runs", "nargs": 2, "metavar": "RUN", "help": "the base, then the candidate"},
        f"--rubric --json --encoding --name --out {_JUDGING}",
    ),
    "explain": (
        "running.explain",
        "Have a model sort a run's failures into a few kinds, and count each.",
        {"dest": "file", "metavar": "RUN", "help": "a path, a name or latest"},
        f"--metric --pass --better --judge-model --estimate --json --encoding --out {_CALLING}",
    ),
    "align": (
        "reading.align",
        "Check a judge against a person's labels.",
        {"dest": "file", "metavar": "FILE", "help": "a sheet with both columns"},
        "--judge --truth --pass --json --encoding --out",
    ),
    "view": (
        "reading.view",
        "Read, compare and label the answers in your browser.",
        {"dest": "runs", "nargs": "*", "metavar": "RUN", "help": "paths or names, the base first; default: list all"},
        f"--port --no-browser --html {_COMPARING} --margin --encoding --out",
    ),
    "list": (
        "reading.list_experiments",
        "Show past experiments with their scores.",
        {"dest": "texts", "nargs": "*", "metavar": "TEXT", "help": "only runs with this in their name or settings"},
        "--eval --sort --json --out",
    ),
    "import": (
        "reading.import_logs",
        "Turn logged conversations or traces into an experiment.",
        {"dest": "files", "nargs": "+", "type": Path, "metavar": "FILE", "help": "JSON or JSON Lines, gzipped or not"},
        "--name --answer-from --column --sample --seed --json --encoding --out",
    ),
    "new": (
        "reading.new",
        "Start a project of your own.",
        {"dest": "folder", "type": Path, "metavar": "DIR", "help": "where to write it"},
        "--task --from",
    ),
}
_NEED_EVALS = ("run", "score", "check", "generate", "improve")


def by_metric(arguments: argparse.Namespace, flag: str) -> dict[str, float]:
    """Each `floor` or `margin` by its metric's name, or by "" if it was given none."""
    pairs = getattr(arguments, flag, None) or ()
    values = dict(pairs)
    if len(values) < len(pairs):
        raise UsageError(f"--{flag} is given twice for one metric. Give each its own, as --{flag} METRIC=VALUE.")
    return values


def parse(argv: Sequence[str], evals: Sequence["EvalSpec"]) -> argparse.Namespace:
    """Parse a command line. With `evals`, the default command is `run`. The result names its `handler`."""
    script = script_name()
    parser = argparse.ArgumentParser(
        prog=script if evals else "tastetest",
        description=f"Evaluate a prompt or a model. To run, check, score or improve: uv run python {script} --help",
        epilog="examples:\n" + "\n".join(_EXAMPLES[name] for name in _COMMANDS if name not in _NEED_EVALS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(evals=evals)
    if evals and (not argv or argv[0].startswith("-")):
        argv = ["run", *argv]
    names = [name for name in _COMMANDS if evals or name not in _NEED_EVALS]
    if argv and argv[0] in names:  # building the other commands would take longer than many a command does
        names = [argv[0]]
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in names:
        handler, summary, positional, flags = _COMMANDS[name]
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog="examples:\n" + _EXAMPLES[name].replace("evals.py", script),
            formatter_class=parser.formatter_class,
            allow_abbrev=False,
        )
        command.set_defaults(handler=handler)
        if positional:
            command.add_argument(**positional)
        for flag in flags.split():
            added = command.add_argument(flag, **_OWN_FLAGS.get((name, flag), _FLAGS[flag]))
            added.help = _OWN_HELP.get((name, flag), added.help)
    if not evals and argv[:1] and argv[0] in _NEED_EVALS:
        parser.error(f"that needs your evals: uv run python evals.py {argv[0]} ...")
    return parser.parse_args(argv or ["--help"])
