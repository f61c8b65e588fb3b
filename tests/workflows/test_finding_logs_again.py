"""A masked secret is put back from its log, wherever the run was saved and however the log spells it."""

import json
from pathlib import Path

import pandas as pd
import pytest
from support.helpers import column

from tastetest import Eval
from tastetest.core import secrets

SECRET = "q7Zr8Lm2/Xp4Vb6Nc1/Kd3Hf5J"


def keeps_quiet(prediction: str) -> bool:
    return SECRET not in prediction


@pytest.fixture
def command(cli, monkeypatch):
    """Runs a command that knows no secret from the one before."""

    def run(*arguments):
        monkeypatch.setattr(secrets, "_registry", secrets._Registry())
        secrets._value_of.cache_clear()
        cli(*arguments, on=Eval("logs", metrics=[keeps_quiet]))

    return run


def write_log(slash="/"):
    entry = {"messages": [{"role": "user", "content": "Key?"}], "response": f"Bearer {SECRET}"}
    Path("log.jsonl").write_text(json.dumps(entry).replace("/", slash) + "\n")


def test_a_slash_may_be_escaped(command):
    write_log(slash="\\/")
    command("import", "log.jsonl", "--name", "logs")
    command("score", "logs", "--name", "scored")
    assert "masked" in column("scored", "response")[0]
    assert column("scored", "keeps_quiet") == ["0"]


def test_a_run_that_was_saved_elsewhere_still_finds_its_log(command):
    write_log()
    command("import", "log.jsonl", "--name", "logs")
    Path("other").mkdir()
    for name in ("log.jsonl", "experiments"):
        Path(name).rename(f"other/{name}")
    command("score", "other/experiments/logs.csv", "--name", "once")
    command("score", "once", "--name", "twice")
    assert column("twice", "keeps_quiet") == ["0"]


@pytest.mark.parametrize("name", ["log.csv", "log.xlsx"])
def test_a_sheet_is_read_again_as_it_was_imported(command, name):
    sheet = pd.DataFrame([{"question": "Key?", "response": json.dumps({"api_key": SECRET})}])
    (sheet.to_csv if name == "log.csv" else sheet.to_excel)(name, index=False)
    command("import", name, "--name", "logs")
    command("score", "logs", "--name", "scored")
    assert "masked" in column("scored", "response")[0]
    assert column("scored", "keeps_quiet") == ["0"]
