"""Forms of log that are less usual, and that must still give the right rows."""

import json
from pathlib import Path

import pytest
from support.helpers import rows_of
from support.logs import turn, write_lines

from tastetest import Eval
from tastetest.protocols.records import as_time

ASKED = [turn("user", "Where?")]


def is_long(prediction: str) -> bool:
    return len(prediction) > 3


@pytest.fixture
def run(cli):
    return lambda *arguments: cli(*arguments, "--name", "logs", on=Eval("logs", metrics=[is_long]))


def column(name):
    return [row[name] for row in rows_of("logs")]


@pytest.mark.parametrize("logged", [1801011512.345, "1801011512345", 1801011512345000, 1801011512345000000])
def test_a_time_is_read_in_any_unit(logged):
    assert as_time(logged) == pytest.approx(1801011512.345, abs=0.001)


@pytest.mark.parametrize("command", ["import", "score"])
def test_headers_that_are_logged_as_pairs_are_masked(run, command):
    headers = [["accept", "text/plain"], ["x-api-key", "q0123456789abcdefq"]]
    run(command, write_lines([{"question": "Where?", "response": "Main", "headers": headers}]))
    plain, secret = json.loads(*column("headers"))
    assert plain == headers[0] and secret[1].startswith("<masked:")


def test_a_blank_cell_does_not_hide_the_reply_in_another_column(run):
    Path("log.csv").write_text("question,response,output\nWhere?,,Main\nWhen?,Today,\n")
    run("import", "log.csv")
    assert column("response") == ["Main", "Today"]


def test_a_sheets_scores_are_kept_as_scores(run):
    Path("log.csv").write_text("question,response,Correct\nWhere?,Main,TRUE\nWhen?,Today,0\nWhy?,So,\n")
    assert "correct: 50.0%, as logged" in run("import", "log.csv").out


def test_a_field_can_take_the_name_that_another_gives_up(run):
    file = write_lines([{"response": "Where?", "said": "Main"}])
    run("import", file, "--column", "response=said", "--column", "question=response")
    assert (column("question"), column("response")) == (["Where?"], ["Main"])


def test_a_request_that_was_all_cached_has_its_tokens(run):
    usage = {"input_tokens": 0, "cache_read_input_tokens": 80, "output_tokens": 5}
    run("import", write_lines([{"messages": ASKED, "response": "Main", "usage": usage}]))
    assert column("input_tokens") == ["80"]
