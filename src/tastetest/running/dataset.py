"""Loading a dataset, and checking it against the functions that will read it, before any call."""

import json
import sys
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, shorten
from ..core.table import Table
from ..scoring.metric import REQUIRED, Parameter
from ..scoring.text import split_list
from ..store.columns import CONTEXTS, GROUP_COLUMNS
from ..tables import read_table

# Where a metric asks for one of ragas's names, these columns will do.
ALIASES = {
    "question": ("user_input",),
    "user_input": ("question",),
    "reference": ("expected_answer", "expected", "expected_output", "ground_truth", "reference_answer"),
    CONTEXTS: ("contexts",),
    "contexts": (CONTEXTS,),
}
_MAPPING_FIX = 'If it has another name, pass --column "NAME={column}", or columns={"NAME": "{column}"} to the Eval.'
Arguments = dict[str, Sequence[Any]]


def load_table(source: Any, expected: Iterable[str], encoding: str | None = None) -> Table:
    if isinstance(source, str | Path):
        return read_table(Path(source), expected, encoding)
    if source is None:
        raise UsageError("This eval has no dataset. Give it one, or pass --dataset FILE.")
    rows = source.to_dict("records") if hasattr(source, "columns") and hasattr(source, "to_dict") else source
    rows = [row.model_dump() if hasattr(row, "model_dump") else row for row in rows]
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise UsageError("The dataset has no rows, or rows that are not dicts. Give a list of dicts, one per case.")
    return Table.from_rows(rows, "the dataset")


def rename_columns(table: Table, wanted: Iterable[str], mapping: Mapping[str, str]) -> None:
    """Give the columns the names that the code uses, however the file spells them."""
    names = {column: name for name in wanted if name not in mapping and (column := table.find(name))}
    for name, header in mapping.items():
        column = table.find(header) or table.find(name) or table.require(header)
        if name in table.columns and name != column:
            names.setdefault(name, f"dataset_{name}")
        names[column] = name
    table.columns = {names.get(column, column): cells for column, cells in table.columns.items()}


def tidy(table: Table, by: str | None, *, keep: Iterable[str] = ()) -> str | None:
    """Remove what differs between two saves of one dataset. Returns the grouping column, if there is one."""
    by = table.find(by) if by else table.find(*GROUP_COLUMNS)
    for name, cells in table.columns.items():
        if name in ("id", by):
            table.columns[name] = [cell.strip() if name == "id" else sys.intern(cell.strip()) for cell in cells]
        elif name not in keep and any("\r" in cell for cell in cells):
            table.columns[name] = [cell.replace("\r\n", "\n").replace("\r", "\n") for cell in cells]
    return by


def bind(table: Table, parameters: Iterable[Parameter], inputs: Sequence[str] = ()) -> Arguments:
    """Each parameter's value for every row. `inputs` are the task's columns, which stand in for a question."""
    arguments: Arguments = {}
    for parameter in parameters:
        name = parameter.name
        if column := table.find(name, *ALIASES.get(name, ())):
            arguments[name] = _convert(table, column, parameter)
        elif name in ("question", "user_input") and len(inputs) == 1:
            arguments[name] = table.columns[inputs[0]]
        elif name in ("question", "user_input") and inputs:
            labelled = [[f"{column}: {cell}" for cell in table.columns[column]] for column in inputs]
            arguments[name] = ["\n".join(parts) for parts in zip(*labelled, strict=True)]
        elif parameter.default is REQUIRED:
            table.require(name, _MAPPING_FIX.replace("NAME", name))
    return arguments


def accepted_types(parameter: Parameter) -> tuple[Any, bool]:
    """The type to convert a cell to, and whether the cell may be blank."""
    annotation = parameter.annotation
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    choices = typing.get_args(annotation) if is_union else (annotation,)
    kinds = [kind for kind in choices if kind is not type(None)]
    return kinds[0], len(kinds) < len(choices) or parameter.default is not REQUIRED


def _convert(table: Table, column: str, parameter: Parameter) -> Sequence[Any]:
    cells = table.columns[column]
    kind, optional = accepted_types(parameter)
    blanks = [row for row, cell in enumerate(cells) if not cell or cell.isspace()]
    if blanks and not optional:
        fix = f"Fill it in, delete the row, or allow blanks with `{parameter.name}: ... | None`."
        raise table.error(blanks[0], column, f"the cell is empty. {fix}")

    values: list[Any]
    if kind in (str, Any):
        values = list(cells)
    elif kind in (float, int):
        values = list(table.numbers(column))
        for row, value in enumerate(values if kind is int else ()):
            if value is not None and value != int(value):
                raise table.error(row, column, f"'{shorten(cells[row])}' is not a whole number. Round it.")
            # Digits alone are read again, since a float loses those of a long integer.
            values[row] = value if value is None else int(cells[row] if cells[row].isdecimal() else value)
    else:
        read, values = _reader(kind), []
        for row, cell in enumerate(cells):
            try:
                values.append(read(cell) if cell.strip() else None)
            except ValueError as problem:
                raise table.error(row, column, f"'{shorten(cell)}' {problem}") from None
    for row in blanks:
        values[row] = None if parameter.default is REQUIRED else parameter.default
    return values


def is_list(kind: Any) -> bool:
    return (typing.get_origin(kind) or kind) in (list, Sequence, set, tuple)


def _reader(kind: Any) -> typing.Callable[[str], Any]:
    if is_list(kind) and typing.get_args(kind) in ((), (str,)):
        return split_list
    from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError

    try:
        adapter = TypeAdapter(kind)
    except PydanticSchemaGenerationError:
        raise UsageError(f"A cell cannot be converted to {kind}. Annotate the argument as str.") from None

    def read(cell: str) -> Any:
        text = cell.strip()
        try:
            if text[0] in "[{":
                return adapter.validate_python(json.loads(text))
            return adapter.validate_python(split_list(text) if is_list(kind) else text)
        except json.JSONDecodeError as error:
            raise ValueError(f"is not valid JSON ({error.msg}). Correct it.") from None
        except ValidationError as error:
            raise ValueError(f"does not fit its annotation. {error.errors()[0]['msg']}.") from None

    return read
