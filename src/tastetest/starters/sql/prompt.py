"""What is tested: the prompts, the database and the model call."""

import sqlite3
from contextlib import closing
from pathlib import Path

from tastetest import complete

DATABASE = Path(__file__).parent / "evals" / "library.sql"
PROMPTS = {
    "plain": "Write one SQLite query that answers the question. Reply with SQL only.",
    "careful": "Write one SQLite query that answers the question. Select only the columns that are asked for, in that "
    "order, and mind NULLs. Reply with SQL only.",
}


def connect() -> sqlite3.Connection:
    """A new copy of the database. For a file of your own, return this instead:

    sqlite3.connect(f"{DATABASE.with_name('my.db').as_uri()}?mode=ro", uri=True)
    """
    database = sqlite3.connect(":memory:")
    database.executescript(DATABASE.read_text(encoding="utf-8"))
    return database


async def write_query(question: str, model: str | None, prompt: str) -> str:
    with closing(connect()) as database:
        schema = "\n".join(sql for (sql,) in database.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL"))
    return (await complete(f"{schema}\n\n{question}", model=model, system=prompt)).text
