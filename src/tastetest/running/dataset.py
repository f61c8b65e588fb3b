"""Loading a dataset, and checking it against the functions that will read it, before any call."""

import math
import re
import sys
import typing
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any

from ..client.files import ADDRESS, media_type_of
from ..core.call import Message
from ..core.errors import UsageError, log, shorten
from ..core.hashing import digest
from ..core.notation import round_as_shown, settle_dates
from ..core.passwords import without_logged_passwords
from ..core.scale import label_key
from ..core.secret_search import mask_log
from ..core.secrets import redact
from ..core.table import Table, as_text, stored_numbers
from ..protocols.conversation import ends_with, is_conversation, is_question, own_reply, read_logged_turns, with_results
from ..protocols.parts import as_object, decoded
from ..protocols.replies import is_prefill, read_logged_reply
from ..scoring.annotations import allows_none, cell_reader, kinds_of
from ..scoring.code import PythonTests
from ..scoring.metric import REQUIRED, AnyText, Parameter
from ..scoring.text import split_list
from ..store.calls import case_names
from ..store.columns import ALL_CLASSES, ANSWER_COLUMNS, CONTEXTS, GROUP_COLUMNS, is_experiment
from ..tables import read_table
from .output import answer_text, turn_text
from .spec import Options

_MEDIA_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")
# Where a metric asks for one of ragas's names, these columns will do.
ALIASES = {
    "question": ("user_input",),
    "user_input": ("question",),
    "reference": ("expected_answer", "expected", "expected_output", "ground_truth", "reference_answer"),
    CONTEXTS: ("contexts",),
    "contexts": (CONTEXTS,),
}
_MAY_BE_A_REFERENCE = ("expected_response", "correct_answer", "gold_answer", "gold", "ideal", "target", "answer")
_PROMPTFOO_COLUMN = re.compile(r"__expected\d*")
_MAPPING_FIX = 'If it has another name, pass --column "NAME={column}", or columns={"NAME": "{column}"} to the Eval.'
_TURN = re.compile(r"""["']role["']: ?["']user["']|["']additional_kwargs["']:""")  # the second is LangChain's
CONVERSATION_COLUMNS = ("transcript", "messages")
LOG_ANSWER = "log_answer"
"""The name for a log's `answer`. It may be the app's own, and a reply that was checked against that would pass."""
TWO_ANSWERS = (
    "`answer` stands beside a reply in {beside} and alone in {alone}, where it may be the app's or the expected one. "
    "Rename it to `response` or `expected`."
)
Arguments = dict[str, Sequence[Any]]
_LABEL_COLUMNS = ("label", "class", "intent", "expected_label", "expected_category")


def load_table(source: Any, expected: Iterable[str], encoding: str | None = None) -> Table:
    """Read a dataset from a file, a list of dicts, a DataFrame or a ragas Dataset."""
    if isinstance(source, str | Path):
        return read_table(Path(source), expected, encoding)
    if source is None:
        raise UsageError("This eval has no dataset. Give it one, or pass --dataset FILE.")
    rows = source
    if hasattr(source, "columns") and hasattr(source, "to_dict"):  # a DataFrame
        named = [name for name in source.index.names if name is not None and name not in source.columns]
        rows = (source.reset_index(named) if named else source).to_dict("records")
    rows = [row.model_dump() if hasattr(row, "model_dump") else row for row in rows]
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise UsageError("The dataset has no rows, or rows that are not dicts. Give a list of dicts, one per case.")
    return Table.from_rows(rows, "the dataset", expected=expected)


def rename_columns(table: Table, wanted: Iterable[str], mapping: Mapping[str, str]) -> None:
    """Give the columns the names that the code uses, however the file spells them."""
    names = {}  # the new name of each column that gets one
    for name in wanted:
        column = table.find(name)
        if column and name not in mapping:
            names[column] = name
    for name, header in mapping.items():
        column = table.find(header) or table.find(name) or table.require(header)
        if name in table.columns and name != column:
            names.setdefault(name, f"dataset_{name}")
        names[column] = name
    for column, name in names.items():
        if _PROMPTFOO_COLUMN.fullmatch(column) and name not in mapping:
            raise UsageError(
                f"{table.source}: '{column}' holds assertions in promptfoo's syntax, such as `icontains: Paris`, which "
                f"are not read. Put the bare values in a column '{name}', and write the check as a metric."
            )
    table.columns = {names.get(column, column): cells for column, cells in table.columns.items()}
    table.nested = {names.get(column, column): kind for column, kind in table.nested.items()}


def tidy(table: Table, by: str | None, *, keep: Iterable[str] = ()) -> str | None:
    """Strip ids and categories and unify line ends, in place. Returns the grouping column, if there is one."""
    by = table.find(by) if by else table.find(*GROUP_COLUMNS)
    for name, cells in table.columns.items():
        if name == "id":
            table.columns[name] = [cell.strip() for cell in cells]
        elif name == by:
            table.columns[name] = [sys.intern(cell.strip()) for cell in cells]
        elif name not in keep and any("\r" in cell for cell in cells):
            table.columns[name] = [cell.replace("\r\n", "\n").replace("\r", "\n") for cell in cells]
    return by


def conversation_in(table: Table, column: str, row: int) -> list[Message]:
    """The turns in a cell, or none if it holds no conversation. One that cannot be read is refused."""
    cell = table.columns[column][row]
    turns = decoded(cell) if cell.lstrip().startswith("[") else None
    if not is_conversation(turns):
        return []
    try:
        return with_results(read_logged_turns(turns or []))
    except ValueError as problem:
        raise table.error(row, column, f"{problem}. Correct it, or delete the row.") from None


def last_answer(turns: Sequence[Message]) -> int | None:
    """The place of the assistant's last turn, if it has one."""
    return max((place for place, turn in enumerate(turns) if turn.role == "assistant"), default=None)


def is_log(table: Table) -> bool:
    """Whether it is a sheet of conversations from elsewhere."""
    column = table.find(*CONVERSATION_COLUMNS)
    if column is None or is_experiment(table):
        return False
    return any(is_conversation(decoded(cell)) for cell in table.columns[column])


def mask_if_logged(table: Table) -> bool:
    """Mask a sheet's secrets as `import` does, if it has headers or a conversation. Returns whether it has."""
    has_headers = any(name.lower().endswith("headers") for name in table.columns)
    has_turns = any(_TURN.search(cell) for cells in table.columns.values() for cell in cells[:100])
    if not (is_log(table) or has_turns or has_headers):
        return False
    passwords: list[set[str]] = [set() for _ in range(len(table))]
    columns = {name: list(map(mask_log, cells, repeat(name), passwords)) for name, cells in table.columns.items()}
    for name, masked in columns.items():
        if name != table.find("id"):
            masked = list(map(_without_passwords, masked, passwords))
        if masked != list(table.columns[name]):
            table.columns[name] = masked
    return True


def _without_passwords(cell: str, passwords: set[str]) -> str:
    """A cell without the plain passwords that its row names. JSON keeps its keys, and stays JSON."""
    if not passwords:
        return cell
    value = decoded(cell) if cell.startswith(("[", "{")) else cell
    masked = without_logged_passwords(value, passwords)
    return cell if masked == value else as_text(masked)


def read_as_log(table: Table, answer_columns: Sequence[str], task_inputs: Sequence[str], in_use: Sequence[str]) -> None:
    """Give each row of a log the `response` and the `question` that it lacks.

    `in_use` are the names that the metrics take.
    """
    column = table.find(*CONVERSATION_COLUMNS)
    assert column
    table.columns[column] = list(table.columns[column])
    replies = table.find(*answer_columns, *(name for name in ANSWER_COLUMNS if name != "answer"))
    answers = table.get("answer")
    questions, responses = [], []
    alone, beside = [], []  # the rows whose `answer` is all that they have, and those that have a reply too
    for row in range(len(table)):
        turns = conversation_in(table, column, row)
        place = own_reply(turns)
        own = "" if place is None else answer_text(turns[place])
        response = table.columns[replies][row] if replies else ""
        if not replies and answers[row].strip():
            if place is None:
                response = answers[row]
                alone.append(table.row_numbers[row])
            else:
                beside.append(table.row_numbers[row])
        if response.strip() and turns and not answer_columns:
            response = _whole_reply(table, column, row, turns, response)
        is_logged_twice = ends_with(own, response)
        if is_logged_twice and response.strip() != own.strip():
            response = own
        if not response.strip() and not answer_columns:
            response = own
        if response.strip() != own.strip():
            place = None  # the answer comes after all these turns
        asked = [turn_text(turn) for turn in turns[:place] if is_question(turn)]
        questions.append(asked[-1] if asked else "")
        responses.append(response)
    if alone and beside:
        raise UsageError(f"{table.source}: " + TWO_ANSWERS.format(beside=f"row {beside[0]}", alone=f"row {alone[0]}"))
    if not (task_inputs or column_for(table, "question")):
        if "" in questions:
            raise table.error(questions.index(""), column, "it holds no question. Correct it, or delete the row.")
        table.columns["question"] = questions
    if not answer_columns:
        table.columns[replies or "response"] = responses
        table.nested = {name: kind for name, kind in table.nested.items() if name != replies}
    answer = table.find("answer")
    if answer and answer not in map(table.find, answer_columns) and (alone or answer not in in_use):
        table.columns = {LOG_ANSWER if name == answer else name: own for name, own in table.columns.items()}


def _whole_reply(table: Table, column: str, row: int, turns: Sequence[Message], logged: str) -> str:
    """The text of a reply that may be logged as a provider's response. A prefill in the row's turns is completed."""
    try:
        reply = read_logged_reply(logged)
    except ValueError:
        return logged
    if reply.text == logged and list(as_object(decoded(logged))) == ["error"]:
        return ""
    if not is_prefill(turns[-1], logged, reply):
        return answer_text(reply)
    whole, cells = turns[-1].text + reply.text, table.columns[column]
    assert isinstance(cells, list)
    cells[row] = as_text([*decoded(cells[row])[:-1], {"role": "assistant", "content": whole}])
    return whole


def column_for(table: Table, name: str, inputs: Sequence[str] = ()) -> str | None:
    """The column that fills the argument `name`. `inputs` are the task's columns, which are never a reference."""
    found = table.find(name, *ALIASES.get(name, ()))
    if found is not None or name != "reference":
        return found
    for column in map(table.find, _MAY_BE_A_REFERENCE):
        if column and column not in inputs:
            return column
    return None


def is_unusual_reference(table: Table, inputs: Sequence[str]) -> bool:
    """Whether the reference is in a column that the first release did not look for."""
    return column_for(table, "reference", inputs) != table.find("reference", *ALIASES["reference"])


def has_question(name: str, inputs: Sequence[str]) -> bool:
    """Whether the task's columns can stand in for this argument."""
    return name in ("question", "user_input") and bool(inputs)


def missing_column(table: Table, name: str, other_fix: str = "") -> UsageError:
    """The error for an argument that no column fills."""
    try:
        table.require(name, _MAPPING_FIX.replace("NAME", name) + other_fix)
    except UsageError as error:
        return error
    return UsageError(f"'{name}' is a column of the results, and no part of the cases.{other_fix}")


def bind(table: Table, parameters: Iterable[Parameter], inputs: Sequence[str] = ()) -> Arguments:
    """Each parameter's value for every row. `inputs` are the task's columns, which stand in for a question."""
    arguments: Arguments = {}
    for parameter in parameters:
        name = parameter.name
        if column := column_for(table, name, inputs):
            arguments[name] = _convert(table, column, parameter)
        elif has_question(name, inputs) and len(inputs) == 1:
            arguments[name] = table.columns[inputs[0]]
        elif has_question(name, inputs):
            labelled = []
            for heading in inputs:
                labelled.append([f"{heading}: {cell}" for cell in table.columns[heading]])
            arguments[name] = ["\n".join(parts) for parts in zip(*labelled, strict=True)]
        elif parameter.default is REQUIRED:
            raise missing_column(table, name)
    return arguments


def files_in(values: Iterable[Any]) -> Iterator[Path]:
    """The files among these arguments, alone or in lists."""
    for value in values:
        if isinstance(value, str):
            continue
        items = value if isinstance(value, list | tuple | set) else [value]
        for item in items:
            if isinstance(item, Path) and item.is_file():
                yield item


def holds_paths(values: Iterable[Any]) -> bool:
    """Whether a column's arguments are paths, alone or in lists. They have one type, so the first stands for all."""
    first = next(filter(None, values), None)
    items = first if isinstance(first, list | tuple | set) else [first]
    return any(isinstance(item, Path) for item in items)


def take_all_classes(table: Table) -> list[str]:
    """Remove the column in which a part of a dataset lists the classes of the whole, and return those."""
    cells = table.columns.pop(ALL_CLASSES, ())
    classes: list[str] = []
    for cell in dict.fromkeys(cells):
        try:
            classes += split_list(cell)
        except ValueError as problem:
            raise table.error(cells.index(cell), ALL_CLASSES, f"'{shorten(cell)}' {problem}") from None
    return classes


def chosen_part(
    cases: Table, options: Options, by: str | None, inputs: Sequence[str], repeats: Sequence[int] | None = None
) -> Table:
    """The rows that `--limit` or `--sample` picks, in order. A case is known by its id, or else by its `inputs`."""
    by = by or cases.find(*_LABEL_COLUMNS)
    groups = []
    if by and (options.sample or options.limit):
        groups = list(map(label_key, cases.columns[by]))
    if options.sample:
        if cases.find("id"):
            known_by: Sequence[str] = ["id"]
        else:
            known_by = inputs or list(cases.columns)
        names = case_names(replace(cases, columns={name: cases.get(name) for name in known_by}), repeats)
        group_of = dict(zip(names, groups or [""] * len(cases), strict=True))
        chosen = _stratified_sample(group_of, options.sample, options.seed)
        return cases.take([row for row, name in enumerate(names) if name in chosen])
    covered, total = len(set(groups[: options.limit])), len(set(groups))
    if covered < total:
        log.warning(
            f"--limit {options.limit} covers only {covered} of the {total} categories in '{by}', so its score "
            f"does not stand for the dataset. --sample {options.limit} spreads the cases over them."
        )
    return cases.head(options.limit)


def _resolve_paths(table: Table, column: str, values: Sequence[Any]) -> list[Any]:
    """`values` with each `Path`, alone or in a list, taken from the table's folder and checked."""

    @cache
    def checked(given: Path) -> Path:
        if ADDRESS.match(str(given)):
            raise ValueError("it is an address, and nothing is fetched. Download it, and give its path.")
        path = (table.folder / str(given).replace("\\", "/")).absolute()
        try:
            if not path.exists():
                raise ValueError(f"there is no such file. Paths start from {table.folder}. Correct it.")
            if path.suffix.lower() in _MEDIA_SUFFIXES:
                with path.open("rb") as file:
                    if not media_type_of(file.read(2000)):
                        raise ValueError("the file holds no image and no PDF. Save it again.")
        except OSError as error:
            raise ValueError(f"it cannot be read ({error.strerror}). Correct it.") from None
        return path

    def resolve(value: Any) -> Any:
        if isinstance(value, list | tuple | set):
            return type(value)(map(resolve, value))
        return checked(value) if isinstance(value, Path) else value

    resolved = []
    for row, value in enumerate(values):
        try:
            resolved.append(resolve(value))
        except ValueError as problem:
            raise table.error(row, column, f"'{shorten(redact(table.columns[column][row]))}': {problem}") from None
    return resolved


def _convert(table: Table, column: str, parameter: Parameter) -> Sequence[Any]:
    """A column's cells, as the type that the parameter is annotated with."""
    cells, kinds = table.columns[column], kinds_of(parameter.annotation)
    blanks = [row for row, cell in enumerate(cells) if not cell or cell.isspace()]
    if blanks and not allows_none(parameter.annotation) and parameter.default is REQUIRED:
        fix = f"Fill it in, delete the row, or allow blanks with `{parameter.name}: ... | None`."
        raise table.error(blanks[0], column, f"the cell is empty. {fix}")
    if column in table.nested and kinds == [str]:
        raise _would_be_json(table, column, parameter.name)
    if column in table.nested and kinds == [Any]:
        kinds = [str, list[Any], dict[str, Any]]
    if kinds[0] in (float, int, Decimal):
        _refuse_hidden_digits(table, column)
    if kinds[0] in (date, datetime):
        cells = settle_dates(cells)

    values: list[Any]
    if kinds in ([str], [Any], [AnyText]):
        values = list(cells)
    elif kinds[0] in (float, int) and str not in kinds:
        values = _numbers(table, column, whole=kinds == [int])
    else:
        read = PythonTests if kinds == [PythonTests] else cell_reader(kinds, splits_text=column not in table.nested)
        values = []
        for row, cell in enumerate(cells):
            try:
                values.append(read(cell) if cell.strip() else None)
            except ValueError as problem:
                raise table.error(row, column, f"'{shorten(cell)}' {problem}") from None
        if any(Path in (kind, *typing.get_args(kind)) for kind in kinds):
            values = _resolve_paths(table, column, values)
    for row in blanks:
        values[row] = None if parameter.default is REQUIRED else parameter.default
    return values


def _refuse_hidden_digits(table: Table, column: str) -> None:
    """Refuse a workbook's number that its format rounds. Its author may mean what they typed, or what they see."""
    cells = table.columns[column]
    stored = stored_numbers(cells)
    # A formula leaves a residue such as 5e-17 in place of 0. In a column of such numbers, they are meant.
    residue = 1e-12 * min(1, max(map(abs, stored.values()), default=0))
    for row, number in stored.items():
        if not math.isclose(round_as_shown(number, cells[row]), number, rel_tol=1e-12, abs_tol=residue):
            unit = "%" if "%" in cells[row] else ""
            problem = (
                f"the cell shows {cells[row]} but holds {number:.15g}{unit}, and either could be meant. "
                "Format the column to show every digit, or round its values, as with ROUND()."
            )
            raise table.error(row, column, problem)


def _numbers(table: Table, column: str, *, whole: bool) -> list[Any]:
    """A column as floats, or as ints if they must be `whole`. A blank is None."""
    values: list[Any] = list(table.numbers(column))
    if not whole:
        return values
    for row, cell in enumerate(table.columns[column]):
        if values[row] is None:
            continue
        if values[row] != int(values[row]):
            raise table.error(row, column, f"'{shorten(cell)}' is not a whole number. Round it.")
        if cell.removeprefix("-").isdecimal():
            values[row] = int(cell)  # read again, since a float loses the digits of a long integer
        else:
            values[row] = int(values[row])
    return values


def _would_be_json(table: Table, column: str, name: str) -> UsageError:
    """The error for a list or dict that a `str` parameter would get as JSON text."""
    cells, kind = table.columns[column], table.nested[column]
    row = next((row for row, cell in enumerate(cells) if cell.startswith(("[", "{"))), 0)
    if kind is dict:
        annotation = "dict"
    elif cells[row].startswith("[{"):
        annotation = "list[dict]"
    else:
        annotation = "list[str]"
    if not all(cell.startswith(("[", "{")) for cell in cells if cell):
        annotation = f"str | {annotation}"
    problem = (
        f"this is a {kind.__name__}, which `{name}` would get as JSON text. Annotate it as `{name}: {annotation}`."
    )
    return table.error(row, column, problem)


def _stratified_sample(group_of: dict[str, str], size: int, seed: int) -> set[str]:
    """Draw `size` cases, from each group in proportion to its size. The order of the rows does not matter."""
    members = defaultdict(list)
    for name in sorted(group_of, key=lambda name: digest(seed, name)):
        members[group_of[name]].append(name)
    # Space each group's cases evenly from 0 to 1, from a random offset, and take the lowest of all.
    positions = []
    for group, names in members.items():
        offset = int(digest(seed, group)[:8], 16) / 16**8
        for index, name in enumerate(names[:size]):
            positions.append(((index + offset) / len(names), name))
    return {name for _, name in sorted(positions)[:size]}
