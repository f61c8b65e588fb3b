"""The helper `match_sql`: whether a query returns the same rows from SQLite as a reference query."""

import math
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from ..core.errors import RowError, UsageError, shorten
from .parsing import (
    MAX_SOLUTIONS,
    SEVERAL_SOLUTIONS,
    introduces_aside,
    introduces_correction,
    json_objects,
    note_doubt,
    note_runners_up,
    reader,
)

_SLOWER = 10  # how many times the reference's time a query may take, beyond its timeout
_REFERENCE_TIMEOUT_S = 60
_MAX_VALUE_BYTES = 100_000_000
_ROWS_SHOWN = 10
_BLOCK = re.compile(r"(?is)`{3,}(?: *(?!(?:select|with|values)\b)\w[\w-]*)?(.*?)(?:`{3,}|\Z)")  # less its language
_TAGGED = re.compile(r"(?is)<(?:sql|query|answer)>(.*?)</(?:sql|query|answer)>")
_INLINE = re.compile(r"`([^`]+)`")
_SENTENCE = r"(?! *\w.*\.\* *$)[*# ]*[A-Za-z][a-z' ](?:(?!--|/\*).)*[.:!?][*\"]* *$"  # but not `select t.*`
_VERB = r"(?i:select|with|values|insert|replace|update|delete|create|drop|alter|pragma|attach|vacuum|explain)\b"
_STATEMENT = re.compile(
    rf"(?m)^(?!\W*(?i:explanation|note)\b)(?:[^\n:]*:\**)??[ \t]*(?!{_SENTENCE})({_VERB})"
)  # perhaps after a label
_END = re.compile(rf"(?m);|\n *\n(?={_SENTENCE})")
_COMMENT = re.compile(r"(?s)--[^\n]*|/\*.*?\*/")
_QUOTED_WORD = re.compile(r'"[^\W\d][\w ]*"')
_BEFORE_A_VALUE = re.compile(r"(?i)(?:[=<>|,]|\b(?:like|glob|is|when|then|else|in\s*\(|between(?:\s+\S+\s+and)?))\s*$")
_WHOLE_QUERY = re.compile(r"(?is)\s*(?:with\b|select\b.*\bfrom\b)")
_QUOTE_OR_COMMENT = re.compile(r"""(?s)'[^']*'|"[^"]*"|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?(?:\*/|\Z)""")
_PARENTHESES = re.compile(r"\([^()]*\)")

Rows = list[tuple[object, ...]]


class SqlMatch(NamedTuple):
    """Whether the rows are the same, and what was returned or why the query failed. A metric may return it as it is."""

    same: bool
    reason: str

    def __bool__(self) -> bool:
        return self.same


@reader
def match_sql(text: str, reference: str, connect: Callable[[], sqlite3.Connection], timeout: float = 2) -> SqlMatch:
    """Whether the query in `text` returns the same rows as `reference`, from a new connection that may only read.

    Order counts only if the reference ends in ORDER BY, and rows that tie may come in any order. Floats may differ by
    rounding error. The query is wrong if it fails, or computes for `timeout` seconds more than ten times as long as the
    reference. If the reply offers several queries, all must be right. If the reference fails or returns no rows, this
    raises, so that the row is an error and has no score.
    """
    if not callable(connect) or isinstance(connect, sqlite3.Connection):
        raise UsageError('match_sql takes a function that opens the database, as in lambda: sqlite3.connect("my.db").')
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise UsageError(f"The timeout of match_sql is a number of seconds above 0, not {timeout!r}.")
    with closing(connect()) as database:
        _restrict(database)
        start = time.thread_time()
        try:
            expected = _fetch(database, reference)
        except sqlite3.Error as error:
            raise RowError(f"the reference query failed: {error}") from None
        if not expected:
            raise RowError(
                "the reference query returns no rows, so any query that finds nothing would pass. "
                "Add rows that it finds to the database, or ask for a count."
            )
        timeout += _SLOWER * (time.thread_time() - start)
        offered = _queries_in(text)
        matches = [_match(database, query, reference, expected, timeout) for query in offered]
        if not all(matches):  # what seemed to be a draft or an aside may have been meant
            skipped = [query for query in _queries_in(text, every=True) if query not in offered]
            others = [_match(database, query, reference, expected, timeout) for query in skipped]
            note_runners_up(filter(None, [*matches, *others]))
    if any(matches) and not all(matches):
        note_doubt()
        wrong = next(match for match in matches if not match)
        return SqlMatch(False, f"{SEVERAL_SOLUTIONS} One: {wrong.reason}")
    return matches[-1]


def _match(database: sqlite3.Connection, query: str, reference: str, expected: Rows, timeout: float) -> SqlMatch:
    try:
        rows = _fetch(database, _with_strict_names(query, reference), len(expected) + 1, timeout)
    except (sqlite3.Error, ValueError) as error:
        return SqlMatch(False, f"the query failed: {error}")
    same = len(rows) == len(expected) and (rows == expected or _fits(rows, _ties(database, reference, expected)))
    return SqlMatch(same, f"returned {_shown(rows)}, expected {_shown(expected)}")


def _shown(rows: Rows) -> str:
    return shorten(str(rows[:_ROWS_SHOWN]), 500)


def _queries_in(reply: str, *, every: bool = False) -> list[str]:
    """The whole queries that a reply offers, less asides, steps and those that it corrects. Else its first block.

    With `every`, the asides and what it corrects are kept.
    """
    reply = re.sub(r"(?m)^( *)~{3,}", r"\1```", reply)
    queries: list[str] = []
    first, end = "", 0
    for found in list(_BLOCK.finditer(reply)) or _TAGGED.finditer(reply):
        block, prose, end = _from_json(found[1]), reply[end : found.start()], found.end()
        first = first or block.strip()
        for before, query in _statements(prose, block):
            is_aside = not every and introduces_aside(before)
            if not _is_whole(query) or (queries and (_is_part(query, queries[-1]) or is_aside)):
                continue
            if not every and introduces_correction(before):
                queries.clear()
            queries = [earlier for earlier in queries if not _is_part(earlier, query)] + [query]
    if queries:
        return queries[-MAX_SOLUTIONS:]
    opening = _without_prose(_from_json(reply.partition("```")[0]))  # it may have only a closing fence
    is_result = _is_whole(opening) and not _STATEMENT.search(_blank(_COMMENT, first))
    return [opening if is_result or not first else first]


def _statements(prose: str, block: str) -> list[tuple[str, str]]:
    """A block's statements if they are all queries, or else the block. Each has the prose or comment before it."""
    outline = _blank(_QUOTE_OR_COMMENT, block)
    parts = [block[found.start() : found.end()] for found in re.finditer("[^;]+", outline) if found[0].strip()]
    if len(parts) < 2 or not all(map(_is_whole, parts)):
        return [(prose, block)]
    return [(prose, parts[0]), *((" ".join(_COMMENT.findall(part)), part) for part in parts[1:])]


def _is_part(block: str, query: str) -> bool:
    """Whether a block is only a subquery of `query`, as in an explanation."""
    part, whole = ("".join(text.casefold().split()).rstrip(";") for text in (block, query))
    return f"({part})" in whole


def _is_whole(query: str) -> bool:
    return bool(_WHOLE_QUERY.match(_blank(_QUOTE_OR_COMMENT, query)))


def _from_json(text: str) -> str:
    """The field of a JSON object that holds SQL. Any other text is returned as it is."""
    if text.lstrip().startswith("{"):
        for fields in json_objects(text):
            for name, value in reversed(fields.items()):
                if isinstance(value, str) and re.search("(?i)sql|query", name) and _STATEMENT.search(value):
                    return value
    return text


def _without_prose(text: str) -> str:
    """From the first line that starts a statement, up to the prose after it. Else the last query in backticks."""
    start = _STATEMENT.search(_blank(_COMMENT, text))
    if not start:
        spans: list[str] = _INLINE.findall(text)
        return next(filter(_is_whole, reversed(spans)), text)
    text = text[start.start(1) :]
    outline = _blank(_QUOTE_OR_COMMENT, text)
    for end in _END.finditer(text):
        is_quoted = outline[end.start()] == " "
        if not is_quoted and not _STATEMENT.match(outline[end.end() :].lstrip()):  # a second statement is no prose
            return text[: end.start()]
    return text


def _with_strict_names(query: str, reference: str) -> str:
    """Put `"name"` in backticks, since SQLite reads it as a string if there is no such column.

    It stays where a string may be meant, as in `city = "Leeds"`, or if it is one of the reference's strings.
    """
    strings = {found[1:-1].casefold() for found in _QUOTE_OR_COMMENT.findall(reference)} | {"now"}

    def strict(found: re.Match[str]) -> str:
        word, before = found[0][1:-1], query[max(0, found.start() - 100) : found.start()]
        if not _QUOTED_WORD.fullmatch(found[0]) or word.casefold() in strings or _BEFORE_A_VALUE.search(before):
            return found[0]
        return f"`{word}`"

    return _QUOTE_OR_COMMENT.sub(strict, query)


def _restrict(database: sqlite3.Connection) -> None:
    """Let the connection only read its own database, and make no value much larger than that."""
    database.row_factory = None
    database.execute("PRAGMA query_only = ON")
    (size,) = database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(size + 1_000_000, _MAX_VALUE_BYTES))
    database.set_authorizer(_authorize)


def _authorize(action: int, name: str | None, value: str | None, *_: object) -> int:
    """Refuse other files, and every pragma but the two that full-text search reads."""
    if action == sqlite3.SQLITE_PRAGMA and name in ("data_version", "page_size") and value is None:
        return sqlite3.SQLITE_OK
    return sqlite3.SQLITE_DENY if action in (sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_ATTACH) else sqlite3.SQLITE_OK


def _fetch(
    database: sqlite3.Connection, query: str, most: int | None = None, timeout: float = _REFERENCE_TIMEOUT_S
) -> Rows:
    """The first `most` rows of a query. Its time is the processor's, so that a busy machine changes no score."""
    deadline = time.thread_time() + timeout
    database.set_progress_handler(lambda: time.thread_time() > deadline, 1000)
    try:
        with closing(database.execute(query)) as cursor:
            if cursor.description is None:
                raise sqlite3.ProgrammingError("there is no query")
            return list(islice(cursor, most))
    except sqlite3.OperationalError:
        if time.thread_time() > deadline:
            raise sqlite3.OperationalError(f"it was interrupted after {timeout:.0f} s") from None
        raise


def _blank(pattern: re.Pattern[str], query: str) -> str:
    return pattern.sub(lambda found: " " * len(found[0]), query)


def _outline(query: str) -> str:
    """The query with its quotes, comments and parentheses blanked out, and the rest in its place."""
    query = _blank(_QUOTE_OR_COMMENT, query)
    while _PARENTHESES.search(query):
        query = _blank(_PARENTHESES, query)
    return query


def _ties(database: sqlite3.Connection, reference: str, expected: Rows) -> list[tuple[int, Rows]]:
    """The reference's result as groups of rows that tie, in order: how many it returns of each group, and the group."""
    outline = _outline(reference)
    ending = re.search(r"(?i)\blimit\b|;|\Z", outline)
    assert ending
    query, limit = reference[: ending.start()], reference[ending.start() :]
    query += "\n/* */"  # which also closes a last comment of either kind
    if not re.search(r"(?i)\border\s+by\b", outline):
        return [(len(expected), _fetch(database, query))]

    # Break the ties one way and then the other, without the LIMIT. A group ends where both have given the same rows.
    columns = range(1, len(expected[0]) + 1)
    up = _fetch(database, query + "".join(f", {column} COLLATE BINARY ASC" for column in columns))
    down = _fetch(database, query + "".join(f", {column} COLLATE BINARY DESC" for column in columns))
    counting = "WITH RECURSIVE _count(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM _count) SELECT i FROM _count "
    offset = int(str(_fetch(database, counting + limit, most=1)[0][0]))
    groups, start, balance = [], 0, Counter[object]()
    for end, (one, other) in enumerate(zip(up, down, strict=True), 1):
        for row, change in (one, 1), (other, -1):
            balance[row] += change
            if not balance[row]:
                del balance[row]
        if not balance:
            count = min(end, offset + len(expected)) - max(start, offset)
            if count > 0:
                groups.append((count, up[start:end]))
            start = end
    return groups


def _fits(rows: Rows, groups: list[tuple[int, Rows]]) -> bool:
    """Whether the rows are drawn from each group in turn, as many as its count."""
    start = 0
    for count, group in groups:
        if not _is_drawn_from(rows[start : start + count], group):
            return False
        start += count
    return start == len(rows)


def _is_drawn_from(rows: Rows, allowed: Rows) -> bool:
    """Whether each row is one of those allowed, and none is used twice."""
    numbers = sorted({cell for row in rows + allowed for cell in row if isinstance(cell, int | float)})
    alike: dict[object, float] = {}
    first = math.nan
    for number in numbers:
        if not _is_close(first, number):
            first = number
        alike[number] = first

    def counted(side: Rows) -> Counter[tuple[object, ...]]:
        return Counter(tuple(map(alike.get, row, row)) for row in side)

    return counted(rows) <= counted(allowed)


def _is_close(a: float, b: float) -> bool:
    """Whether two numbers differ only by rounding error: in the 13th digit, or past both 6 digits and 6 decimals."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return math.isclose(a, b, rel_tol=1e-12, abs_tol=1e-6 * min(1, abs(a), abs(b)) or 1e-12)
