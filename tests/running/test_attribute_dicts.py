"""Some dicts claim to have every attribute, and so also `__await__`."""

from pathlib import Path

import pytest
from support.helpers import rows_of

from tastetest import Eval


def is_long(prediction: str) -> bool:
    return len(prediction) > 3


@pytest.mark.parametrize("look_up", [dict.get, dict.__getitem__])
def test_a_dict_with_its_keys_as_attributes_is_an_answer(cli, look_up):
    class Fields(dict):
        __getattr__ = look_up

    def task(question):
        return Fields(response="Main")

    Path("cases.csv").write_text("question\nWhere?\n")
    cli("--name", "fields", on=Eval("fields", dataset="cases.csv", task=task, metrics=[is_long]))
    assert [(row["response"], row["error"]) for row in rows_of("fields")] == [("Main", "")]
