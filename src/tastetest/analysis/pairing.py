"""Which rows of different experiments are the same case: by id, or else by content, never by position."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache

from ..core.errors import UsageError, listed, shorten
from ..core.numbers import read_number
from ..store.record import CALL_COLUMNS, DRAW, VARIANT_COLUMNS
from ..tables import column_key
from .experiment import Experiment

_INPUT = re.compile(r"^(?:expected|reference|gold|groundtruth|target|userinput|query$|input$|text$|question$)|attendu")
_OUTPUT = re.compile(r"response|reponse|answer|output|predict|completion|score|grade|reason$")
_ASIDE = re.compile(r"column\d+|unnamed\d+|index|notes?|comments?|(?:experiment|run)(?:name|id)?|timestamp")
_OURS = {column_key(name) for name in (*VARIANT_COLUMNS, *CALL_COLUMNS, DRAW)}
_BOOLEANS = {"true": "true", "vrai": "true", "wahr": "true", "false": "false", "faux": "false", "falsch": "false"}


def case_columns(experiment: Experiment, ignore: Collection[str] = ()) -> list[str]:
    """The columns that describe the case, as opposed to what a run made of it."""
    keys = {name: column_key(name) for name in experiment.table.columns}
    skipped = {"id", *map(column_key, (*ignore, *experiment.metrics))}
    names = [name for name, key in keys.items() if key not in skipped]
    places = {key: place for place, key in enumerate(keys.values())}
    if places.keys() >= {"repeat", "finishreason"} and 0 < places["repeat"] < places["finishreason"]:
        return [name for name in names if places[keys[name]] < places["repeat"]]
    names = [name for name in names if not _ASIDE.fullmatch(keys[name])]
    # In other people's files, a `prompt` column may be the input; what follows an output is output too.
    outputs = [name for name in names if not _INPUT.search(keys[name]) and _OUTPUT.search(keys[name])]
    end = min((places[keys[name]] for name in outputs), default=len(places))
    inputs = [n for n in names if _INPUT.search(keys[n]) or (places[keys[n]] < end and keys[n] not in _OURS)]
    return inputs or [name for name in names if keys[name] == "prompt"]


@lru_cache(maxsize=4096)
def _canonical(cell: str) -> str:
    """What is left of a cell after a trip through a spreadsheet."""
    text = " ".join(unicodedata.normalize("NFKC", cell).split()).lstrip("'")
    if len(text) < 30:
        with suppress(ValueError):
            return f"{read_number(text, 'either'):.15g}"
    return _BOOLEANS.get(text.casefold(), text)


def pair(experiments: Sequence[Experiment], ignore: Collection[str] = ()) -> list[Sequence[Hashable]]:
    """For each experiment, each row's case. Rows that share a case within one experiment are its repeats."""
    own = [{column_key(name): name for name in case_columns(each, ignore)} for each in experiments]
    shared = [key for key in own[0] if all(key in columns for columns in own)]
    ids = [each.table.ids() for each in experiments]
    if any(found is None for found in ids):
        return _by_content(experiments, [[columns[key] for key in shared] for columns in own])

    keys: list[Sequence[Hashable]] = [found or [] for found in ids]
    for each, found in zip(experiments, keys, strict=True):
        each.table.check_unique(each.table.require("id"), list(zip(found, each.table.get("repeat"), strict=True)))
    if any(set(found) != set(keys[0]) for found in keys):
        # A spreadsheet turns the id 007 into 7.
        bare = [[re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", str(key)) for key in found] for found in keys]
        if all(len(set(short)) == len(set(found)) for short, found in zip(bare, keys, strict=True)):
            keys = list(bare)
    for other, other_keys, columns in zip(experiments[1:], keys[1:], own[1:], strict=True):
        for key in shared:
            if own[0][key] != experiments[0].by:
                _check_same(experiments[0], keys[0], own[0][key], other, other_keys, columns[key])
    return keys


def _by_content(experiments: Sequence[Experiment], columns: Sequence[list[str]]) -> list[Sequence[Hashable]]:
    if not columns[0]:
        if len(experiments) == 1:
            return [range(len(experiments[0].table))]
        raise UsageError(
            "These files share no `id` column and no column of inputs, and rows are never paired by position. "
            "Add an `id` column to each."
        )
    cells = [[each.table.columns[name] for name in names] for each, names in zip(experiments, columns, strict=True)]
    keys: list[Sequence[Hashable]] = [list(zip(*own, strict=True)) for own in cells]
    for each, found, names in zip(experiments, keys, columns, strict=True):
        if not each.table.find("repeat") and 2 * len(set(found)) < len(found):
            raise UsageError(
                f"{each.table.source}: the columns {listed(names)} do not tell its rows apart. "
                "Add an `id` column, or a `repeat` column if they really are repeats."
            )
    if any(set(found) != set(keys[0]) for found in keys[1:]):
        keys = [list(zip(*(map(_canonical, column) for column in own), strict=True)) for own in cells]
    return keys


def _check_same(
    base: Experiment,
    keys: Sequence[Hashable],
    name: str,
    other: Experiment,
    other_keys: Sequence[Hashable],
    column: str,
) -> None:
    expected = dict(zip(keys, base.table.columns[name], strict=True))
    for row, (key, cell) in enumerate(zip(other_keys, other.table.columns[column], strict=True)):
        before = expected.get(key, cell)
        if cell != before and _canonical(cell) != _canonical(before):
            raise other.table.error(
                row,
                column,
                f"the id '{shorten(str(key))}' is a different case here ('{shorten(cell, 40)}') than in {base.name} "
                f"('{shorten(before, 40)}'). Run both on one dataset, or give a changed case a new id. "
                f'If this column is no part of the case, pass --ignore "{column}".',
            )
