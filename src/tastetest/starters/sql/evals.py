"""How it is scored: the model's query must return the same rows as the reference query."""

import math
import re
import sqlite3
from collections import Counter
from contextlib import closing

from prompt import PROMPTS, connect, write_query
from tastetest import Eval, main

MAX_STEPS = 10_000_000  # of SQLite's, and not seconds, so that a busy machine changes no score
MAX_BYTES = 10_000_000  # in one value
FENCE = re.compile(r"(?is)`{3,} *(?!(?:select|with|values)\b)\w[\w-]*|`{3,}")  # a fence, and its language if any
QUOTED = re.compile(r"""(?s)'[^']*'|"[^"]*"|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?(?:\*/|\Z)""")  # or in a comment

Rows = list[tuple[object, ...]]


def authorize(action: int, name: str | None, value: str | None, *_: object) -> int:
    """Refuse other files, and every pragma but the two that full-text search reads."""
    if action == sqlite3.SQLITE_PRAGMA and name in ("data_version", "page_size") and value is None:
        return sqlite3.SQLITE_OK
    return sqlite3.SQLITE_DENY if action in (sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_ATTACH) else sqlite3.SQLITE_OK


def rows_of(query: str, most: int = MAX_STEPS, steps: int = MAX_STEPS) -> Rows:
    """The rows that a query returns. It may only read, and is interrupted after that many steps, unless 0."""
    with closing(connect()) as database:
        database.execute("PRAGMA query_only = ON")
        (size,) = database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(size + 100_000, MAX_BYTES))  # room for any stored value
        database.set_authorizer(authorize)
        database.set_progress_handler(lambda: True, steps)
        cursor = database.execute(query)
        if cursor.description is None:
            raise sqlite3.ProgrammingError("there is no query")
        return cursor.fetchmany(most)


def outline(query: str) -> str:
    """The query with its quotes, comments and parentheses blanked out, and the rest in its place."""
    query = QUOTED.sub(lambda found: " " * len(found[0]), query)
    while (outer := re.sub(r"\([^()]*\)", lambda found: " " * len(found[0]), query)) != query:
        query = outer
    return query


def ties_in(reference: str, expected: Rows) -> list[tuple[int, Rows]]:
    """The reference's result as groups of rows that tie, in order: how many it returns of each group, and the group."""
    order = re.search(r"(?is)\border\s+by\b.*?(?=\blimit\b|;|\Z)", outline(reference))
    if not order or not expected:
        return [(len(expected), expected)]
    # Break the ties one way and then the other, without the LIMIT. A group ends where both have given the same rows.
    query, limit = reference[: order.end()], reference[order.end() :]
    query += "*/" if QUOTED.sub("", query + "\n!")[-1] != "!" else "\n"  # close a last comment
    columns = range(1, len(expected[0]) + 1)
    up, down = (
        rows_of(query + "".join(f", {column} COLLATE BINARY {way}" for column in columns), steps=0)
        for way in ("ASC", "DESC")
    )
    counting = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n "
    offset = int(str(rows_of(counting + limit, most=1, steps=0)[0][0]))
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


def is_close(a: float, b: float) -> bool:
    """Whether two numbers differ only by rounding error: in the 13th digit, or past both 6 digits and 6 decimals."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return math.isclose(a, b, rel_tol=1e-12, abs_tol=1e-6 * min(1, abs(a), abs(b)) or 1e-12)


def matches(rows: Rows, allowed: Rows) -> bool:
    """Whether each row is one of those allowed, and none is used twice."""
    numbers = sorted({cell for row in rows + allowed for cell in row if isinstance(cell, int | float)})
    alike: dict[object, float] = {}
    first = math.nan
    for number in numbers:
        alike[number] = first = first if is_close(first, number) else number
    ours, theirs = (Counter(tuple(alike.get(cell, cell) for cell in row) for row in side) for side in (rows, allowed))
    return ours <= theirs


def same_rows(prediction: str, reference_sql: str) -> tuple[bool, str]:
    expected = rows_of(reference_sql)  # if this fails, the row is an error and not a wrong answer
    fence = FENCE.search(prediction)
    query = prediction[fence.end() :].partition("```")[0] if fence else prediction
    try:
        rows = rows_of(query, most=len(expected) + 1)
    except (sqlite3.Error, ValueError) as error:
        return False, f"the query failed: {error}"
    reason = f"returned {rows[:10]}, expected {expected[:10]}"
    if rows == expected or len(rows) != len(expected):
        return rows == expected, reason
    start = 0
    for count, group in ties_in(reference_sql, expected):
        if not matches(rows[start : start + count], group):
            return False, reason
        start += count
    return start == len(rows), reason


queries = Eval("sql", "evals/datasets/questions.csv", write_query, [same_rows], prompts=PROMPTS)

if __name__ == "__main__":
    main(queries)
