"""Edges of sampling, judging, telling graders apart, clusters and Parquet."""

import importlib.util
import json
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from support.helpers import scores

from tastetest import Eval, judge
from tastetest.stats.intervals import units_of
from tastetest.tables import read_table

SCHEMA_METRIC = """
from pydantic import BaseModel, Field

class Invoice(BaseModel):
    total: float = Field(ge={least})

def is_valid(prediction: Invoice | None) -> bool:
    return prediction is not None
"""


def test_a_reference_column_comes_before_a_conversations_last_turn(cli, provider):
    def task(messages: list[dict]):
        return "Lyon"

    turns = [{"role": "user", "content": "Where?"}, {"role": "assistant", "content": "It is in"}]
    cli(on=Eval("e", [{"messages": turns, "reference": "Lyon, France"}], task, [judge("right", "Is it right?")]))
    (call,) = provider.calls
    assert "assistant: It is in\n</question-" in call.text
    assert "Lyon, France\n</reference-" in call.text


def test_a_pairwise_judge_sees_no_reasoning(cli, provider):
    provider.respond = lambda call: json.dumps({"reason": "alike", "verdict": "tie"})
    base = scores("a.csv", [1], response=["<think>Perhaps Oslo.</think>Bergen"])
    candidate = scores("b.csv", [1], response=["<think>Perhaps Oslo.</think>Tromso"])
    cli("pairwise", base, candidate, "--judge-model", "gpt-4o")
    seen = [[city for city in ("Oslo", "Bergen", "Tromso") if city in call.text] for call in provider.calls]
    assert seen == [["Bergen", "Tromso"]] * 2


def test_a_change_to_the_class_of_an_annotation_is_a_change_of_grader(cli, monkeypatch):
    def run(name, least):
        path = Path(f"{name}.py").resolve()
        path.write_text(SCHEMA_METRIC.format(least=least))
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        cli("--name", name, on=Eval("e", [{"question": "q"}], lambda question: {"total": 5}, [module.is_valid]))

    run("lenient", 0)
    run("lenient_too", 0)
    run("strict", 10)
    assert cli("compare", "lenient", "lenient_too").code == 0
    ran = cli("compare", "lenient", "strict")
    assert (ran.code, "The grader 'is_valid' changed" in ran.err) == (2, True)


def test_clusters_of_unequal_size_count_as_fewer():
    assert units_of([1] * 10, "aaaaabbbbb").effective == 2
    assert units_of([1] * 10, "aaaaaaaabc").effective == pytest.approx(100 / 66)


def test_the_index_that_pandas_saves_is_no_column():
    path = Path("cases.parquet")
    pyarrow.parquet.write_table(pyarrow.table({"question": ["a", "b"], "__index_level_0__": [7, 3]}), path)
    assert list(read_table(path, ["question"]).columns) == ["question"]
