"""How it is scored: the model's query must return the same rows as the reference query."""

import re
import sqlite3
from collections import Counter
from contextlib import closing

from prompt import PROMPTS, connect, write_query
from tastetest import Eval, main

READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
MAX_STEPS = 10_000_000  # of SQLite's, and not seconds, so that a busy machine changes no score


def rows_of(query: str, most: int = MAX_STEPS) -> list[tuple[object, ...]]:
    """The rows that a query returns, with floats rounded. It may only read, and is interrupted after MAX_STEPS."""
    with closing(connect()) as database:
        database.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY)
        database.set_progress_handler(lambda: True, MAX_STEPS)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 100_000)
        cursor = database.execute(query)
        if cursor.description is None:
            raise sqlite3.ProgrammingError("there is no query")
        rows = cursor.fetchmany(most)
    return [tuple(round(cell, 6) if isinstance(cell, float) else cell for cell in row) for row in rows]


def is_ordered(query: str) -> bool:
    """Whether the query ends in an ORDER BY of its own, and not that of a subquery or a window."""
    *before, after = re.split(r"(?i)\border\s+by\b", re.sub(r"'[^']*'|--.*", "", query))
    return bool(before) and after.count("(") == after.count(")")


def same_rows(prediction: str, reference_sql: str) -> tuple[bool, str]:
    expected = rows_of(reference_sql)  # if this fails, the row is an error and not a wrong answer
    fenced = re.search(r"```[^\n]*\n(.*?)(?:```|\Z)", prediction, re.DOTALL)
    try:
        rows = rows_of(fenced[1] if fenced else prediction, most=len(expected) + 1)
    except (sqlite3.Error, ValueError) as error:
        return False, f"the query failed: {error}"
    same = rows == expected if is_ordered(reference_sql) else Counter(rows) == Counter(expected)
    return same, f"returned {rows[:10]}, expected {expected[:10]}"


queries = Eval("sql", "evals/datasets/questions.csv", write_query, [same_rows], prompts=PROMPTS)

if __name__ == "__main__":
    main(queries)
