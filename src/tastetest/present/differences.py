"""What differs between the variants of some runs."""

from collections.abc import Iterator, Sequence

from ..analysis.overview import settings_of
from ..core.errors import listed, shorten
from ..core.run import Run
from .blocks import Block, Grid, Heading
from .word_diff import as_prompt_text, word_diff

NOT_SET = "-"
_MOST_DIFF_LINES = 4


def differences(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Each of model, prompt, other settings, dataset, repeats and judge that differs, with a value for each run.

    Prompts or datasets that share a name and not their content are told apart by a version number.
    """
    records, settings = [run.record for run in runs], list(map(settings_of, runs))
    prompts = [own.pop("prompt", "") for own in settings]
    values = {
        "model": [own.pop("model", "") for own in settings],
        "prompt": _versions(prompts, [as_prompt_text(record.prompt_text) for record in records]),
    }
    values |= {name: [own.get(name, "") for own in settings] for each in settings for name in each}
    of_the_run = {
        "repeats": [str(len({trial.repeat for trial in run.trials})) for run in runs],
        "judge": [run.judge_model for run in runs],
    }
    hashes = [record.dataset_hash for record in records]
    if len(set(hashes) - {""}) > 1:  # a file's name says nothing: `score` records that of the experiment
        of_the_run = {"dataset": _versions([_dataset(run) for run in runs], hashes), **of_the_run}
    values |= {f"{name} of the run" if name in values else name: own for name, own in of_the_run.items()}
    return {name: [value or NOT_SET for value in own] for name, own in values.items() if len(set(own)) > 1}


def _dataset(run: Run) -> str:
    settings = run.record.settings
    part = [f"--{flag} {settings[flag]}" for flag in ("limit", "sample") if settings.get(flag)]
    return " ".join([run.record.dataset, *part])


def _versions(names: Sequence[str], contents: Sequence[str]) -> list[str]:
    """Each name, numbered where it stands for several contents. An empty content is one that is not known."""
    pairs = list(zip(names, contents, strict=True))
    known = {name: list(dict.fromkeys(text for own, text in pairs if own == name and text)) for name in names}
    return [
        f"{name} (version {known[name].index(content) + 1})" if content and len(known[name]) > 1 else name
        for name, content in pairs
    ]


def describe_differences(runs: Sequence[Run]) -> Iterator[Block]:
    """The settings that differ, and the words that changed in the prompt."""
    differing = differences(runs)
    if not differing:
        if all(run.record.eval for run in runs):
            yield Heading("The runs have the same model, prompt and settings.")
        return
    yield Heading(f"What differs: {listed(differing)}")
    if len(runs) == 2:
        for name, (before, after) in differing.items():
            yield f"{name}: {shorten(before)} -> {shorten(after)}"
    elif untold := {name: own for name, own in differing.items() if not _is_in_names(own, runs)}:
        cells = zip(runs, *untold.values(), strict=True)
        yield Grid(["", *untold], [[run.name, *(shorten(value, 40) for value in own)] for run, *own in cells])
    yield from _prompt_changes(runs, differing.get("prompt", []))


def _is_in_names(values: Sequence[str], runs: Sequence[Run]) -> bool:
    return all(value in run.name for value, run in zip(values, runs, strict=True))


def _prompt_changes(runs: Sequence[Run], names: Sequence[str]) -> Iterator[str]:
    """Each other prompt against the base's, in a few lines between them."""
    base, *texts = (as_prompt_text(run.record.prompt_text) for run in runs)
    changed = {text: name for text, name in zip(texts, names[1:], strict=False) if base and text and text != base}
    shown = list(changed.items())[:_MOST_DIFF_LINES]
    for text, name in shown:
        label = f"{shorten(name, 24)}: " if len(runs) > 2 else ""
        for line in word_diff(base, text, most=_MOST_DIFF_LINES // len(shown), width=96 - len(label)):
            yield label + line
