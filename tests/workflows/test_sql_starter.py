import runpy
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from support.helpers import ROOT

from tastetest import Eval, UsageError, match_sql
from tastetest.core.errors import RowError

DATA = """
CREATE TABLE t (name, pay);
INSERT INTO t VALUES ('Bo', 5), ('Ann', 5), ('Cy', 5), ('Di', 9), ('Ed', 1), ('Ann', 1);
CREATE VIRTUAL TABLE ft USING fts5(body);
INSERT INTO ft VALUES ('hello'), ('goodbye');
CREATE TABLE docs AS SELECT 1 AS id, hex(zeroblob(75000)) AS body;
"""
BY_PAY = "select name from t order by pay desc"
BACKWARDS = "select name from t order by name desc"


@pytest.fixture
def same_rows(tmp_path, monkeypatch):
    """The starter's metric, with a user's own prompt.py, which opens a database that can be written to."""
    path = tmp_path / "my.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(DATA)
    before = path.read_bytes()
    prompt = SimpleNamespace(
        PROMPTS={"plain": "SQL"}, connect=lambda: sqlite3.connect(path), write_query=lambda question, prompt: ""
    )
    monkeypatch.setitem(sys.modules, "prompt", prompt)
    yield runpy.run_path(str(ROOT / "src/tastetest/starters/sql/evals.py"))["same_rows"]
    assert path.read_bytes() == before


def test_rows_that_tie_may_come_in_any_order(same_rows):
    for ending in ("", ";", " -- richest first", " /* unclosed", " limit 9; -- all"):
        assert same_rows(f"{BY_PAY}, name desc", BY_PAY + ending)[0]
        assert same_rows(f"{BY_PAY}, name", BY_PAY + ending)[0]
        assert not same_rows("select name from t order by pay", BY_PAY + ending)[0]
    assert not same_rows(f"{BY_PAY}, name desc", f"{BY_PAY}, name")[0]
    union = "select * from t union select 'Flo', 5 order by 2"
    assert same_rows(f"{union}, 1 desc", union)[0]


def test_a_limit_may_keep_any_of_the_rows_that_tie(same_rows):
    for name in ("Ann", "Bo", "Cy", "Di", "Ed"):
        ties = name in ("Ann", "Bo", "Cy")
        assert same_rows(f"values ('Di'), ('{name}')", f"{BY_PAY} limit 2")[0] == ties
        assert same_rows(f"select '{name}'", f"{BY_PAY} limit 1 offset 2")[0] == ties
    assert not same_rows("values ('Di'), ('Bo'), ('Bo')", f"{BY_PAY} limit 3")[0]


def test_comments_and_quotes_do_not_decide_whether_order_counts(same_rows):
    assert not same_rows(BACKWARDS, "select name from t order by name /* 1) A to Z */")[0]
    assert not same_rows(BACKWARDS, "select name /* person's name */ from t order by name /* it's A-Z */")[0]
    assert same_rows(BACKWARDS, "select name from t /* no order by needed */")[0]
    assert same_rows(BACKWARDS, 'select name as "order by" from t')[0]


def test_floats_are_compared_by_relative_precision(same_rows):
    for a, b in [("29481481215843.51", "29481481215843.516"), ("0.1 + 0.2 - 0.3", "0"), ("2.9999999999999996", "3")]:
        assert same_rows(f"select {a}", f"select {b}")[0]
    for a, b in [("1e-7", "4e-7"), ("1e-7", "0"), ("123456789.01", "123456789.02"), (10**17, 10**17 + 1)]:
        assert not same_rows(f"select {a}", f"select {b}")[0]
    assert same_rows("values (0.3, 'b'), (0.3, 'a')", "values (0.3, 'a'), (0.1 + 0.2, 'b')")[0]


def test_full_text_search_and_long_values_can_be_read(same_rows):
    assert same_rows("select body from ft where ft match 'hello'", "select 'hello'")[0]
    assert same_rows("select id from docs where body like '0%'", "select 1")[0]
    assert "too big" in same_rows("select zeroblob(5000000)", "select 1")[1]


def test_nothing_can_be_written(same_rows):
    for query in ("insert into ft values ('x')", "delete from t where 0", "drop table t", "pragma query_only = off"):
        same, reason = same_rows(query, "select 1")
        assert not same and "the query failed" in reason


def test_a_query_may_start_on_the_line_of_its_fence(same_rows):
    for reply in ("```sql SELECT 1```", "```SELECT 1", "```select\n1\n```", "So:\n```sqlite\nSELECT 1\n```\nDone."):
        assert same_rows(reply, "select 1")[0]


@pytest.mark.parametrize("between", ["Then:", "Un autre essai :"])
def test_every_whole_query_that_a_reply_offers_must_be_right(same_rows, between):
    right, wrong = "select max(pay) from t", "select min(pay) from t"

    def match(*blocks, between=between):
        return same_rows(f"\n{between}\n".join(f"```sql\n{block}\n```" for block in blocks), right)

    for blocks in [(wrong, right), (right, wrong)]:
        assert not match(*blocks)[0] and "several solutions" in match(*blocks)[1]
    assert match(right, "select pay from t order by pay desc limit 1")[0]
    assert match("t(pay)", right, "select 1", "9")[0]
    assert match(wrong, f"select max(pay) from t where pay > ({wrong})")[0]  # a step towards it
    assert match(wrong, right, between="Version corrigée :")[0]
    assert not match(right, wrong, between="Wait, that is not it.\nUse:")[0]
    assert same_rows(f"{right}\n```", right)[0]


def test_a_limit_with_no_order_may_keep_any_rows(same_rows):
    assert same_rows("values ('Ed'), ('Di')", "select name from t limit 2 -- any")[0]
    assert not same_rows("values ('Ed'), ('Ed')", "select name from t limit 2")[0]


def test_a_right_query_may_take_millions_of_steps(same_rows):
    counting = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 1e6) select max(i) from n"
    assert same_rows(counting, "select 1000000")[0]


def test_a_broken_reference_is_an_error(same_rows):
    with pytest.raises(RowError, match="the reference query failed: no such table"):
        same_rows("select 1", "select * from missing")


def test_a_connections_own_kind_of_row_changes_nothing():
    def connect():
        database = sqlite3.connect(":memory:")
        database.row_factory = sqlite3.Row
        return database

    assert match_sql("select 1.0 as a", "select 1 as b", connect)
    assert not match_sql("select 2", "select 1", connect)
    with closing(connect()) as database, pytest.raises(UsageError, match="a function that opens"):
        match_sql("select 1", "select 1", database)


def test_a_query_of_few_but_slow_steps_is_stopped():
    slow = "with recursive n(i) as (select 1 union all select i + 1 from n) select max(randomblob(900000)) from n"
    assert "interrupted" in match_sql(slow, "select 1", lambda: sqlite3.connect(":memory:"), timeout=0.05).reason


@pytest.mark.parametrize(
    "form",
    [
        "{};\n\nThis returns what's asked; no more.",
        "Here's the query:\n{}\n\nThis query's result is 'the top'.",
        "Use `{}`.",
        '{}\n\nNote: it asks for "the most."',
        '{{"sql": "{}"}}',
        '```json\n{{"query": "{}"}}\n```',
        "<sql>{}</sql>",
        "SQLQuery: {}",
        "```sql\n{}\n```\nIf you also want the name:\n```sql\nselect name, max(pay) from t\n```",
    ],
)
def test_a_query_is_found_among_other_text(same_rows, form):
    assert same_rows(form.format("SELECT max(pay) FROM t"), "select 9")[0]
    assert not same_rows(form.format("SELECT min(pay) FROM t"), "select 9")[0]


def test_no_part_of_a_statement_is_taken_for_prose(same_rows):
    right = "SELECT max(pay) FROM t"
    for reply in (f"{right}\n\nWHERE pay < 9", f"{right};\nDROP TABLE t;", f"CREATE TABLE u AS\n{right}"):
        assert not same_rows(reply, right)[0]
    assert same_rows("select 'a;\n\nThe end.\n'", "select 'a;' || char(10, 10) || 'The end.' || char(10)")[0]


def test_a_quoted_name_must_be_a_column(same_rows):
    assert "no such column: wage" in same_rows('select count("wage") from t', "select count(*) from t")[1]
    assert same_rows('select count("pay") as "n" from "t" where "name" in ("Bo", "Cy") or name = "Di"', "select 3")[0]


def test_a_reference_with_no_rows_is_an_error(same_rows):
    with pytest.raises(RowError, match="returns no rows"):
        same_rows("select name, pay from t where 0", "select name from t where pay > 9")


def test_a_line_that_selects_all_of_a_table_is_no_sentence(same_rows):
    query = "select t.*\nfrom t\nwhere pay = (\n  select max(pay) from t\n)"
    for reply in query, f"Here it is:\n{query}\n\n*That is all.*":
        assert same_rows(reply, "select 'Di', 9")[0]


def test_a_bare_query_may_be_followed_by_a_block_of_results(same_rows):
    form = "SELECT {}(pay) FROM t;\n\nOutput:\n```\n9\n```"
    assert same_rows(form.format("max"), "select 9")[0]
    assert not same_rows(form.format("min"), "select 9")[0]
    assert same_rows("With no need for `select pay from t`:\n```sql\nselect 9\n```", "select 9")[0]


def test_a_string_of_the_reference_may_be_in_double_quotes(same_rows):
    assert same_rows('select pay from t where "Di" = name', "select pay from t where name = 'Di'")[0]


def test_the_first_whole_query_is_never_an_aside(same_rows):
    reply = "The table:\n```\nt(name, pay)\n```\nIf you want the most:\n```sql\nselect max(pay) from t\n```"
    assert same_rows(reply, "select 9")[0]


def test_two_queries_in_one_block_are_two_solutions(same_rows):
    form = "```sql\nselect {}(pay) from t;\n-- {}\nselect {}(pay) from t;\n```"
    assert same_rows(form.format("max", "Or, in other words:", "max"), "select 9")[0]
    assert same_rows(form.format("max", "Alternatively", "min"), "select 9")[0]
    assert "several solutions" in same_rows(form.format("min", "Hm", "max"), "select 9")[1]


def test_a_run_counts_the_replies_whose_queries_differ(cli):
    def same(prediction: str) -> bool:
        return match_sql(prediction, "select 1", lambda: sqlite3.connect(":memory:")).same

    cases = [{"reply": "```sql\nselect 1 from (select 0);\nselect 2 from (select 0);\n```"}]
    ran = cli(on=Eval("sql", dataset=cases, task=lambda reply: reply, metrics=[same]))
    assert "1 answer could not be read by same" in ran.out


def test_a_failed_reply_with_a_right_query_anywhere_may_be_misread():
    def same(prediction: str) -> bool:
        return match_sql(prediction, "select 1", lambda: sqlite3.connect(":memory:")).same

    form = "```sql\nselect 2 from (select 0)\n```\n{}\n```sql\nselect {} from (select 0)\n```"
    replies = [form.format("Then:", 1), form.format("An alternative:", 1), form.format("An alternative:", 3)]
    replies.append("```sql\nselect 1 from (select 0)\n```\nOops, corrected:\n```sql\nselect 2 from (select 0)\n```")
    frame = Eval("sql", [{"reply": reply} for reply in replies], lambda reply: reply, [same]).run()
    assert list(frame["error"].fillna("")) == [
        "same: may be misread",
        "same: may be misread",
        "",
        "same: may be misread",
    ]
