"""Drafting new cases."""

import json
from pathlib import Path

from support.helpers import column, questions, same

from tastetest import Eval
from tastetest.running.spec import Options
from tastetest.workflows.generate import generate


def test_a_task_that_takes_the_id_gets_drafts_too(provider):
    def task(id, question):
        return question

    drafted = [{"question": question, "expected": "yes"} for question in ("question 1", "A new one?")]
    provider.respond = lambda call: json.dumps({"cases": drafted})
    rows = [row | {"id": f"q{number}"} for number, row in enumerate(questions(3))]
    drafts = generate(Eval("e", rows, task, [same], home=Path.cwd()), Options(models=["gpt-4o"]), 1)
    assert (drafts.written, drafts.rejected) == (1, {"duplicate": 1})
    assert column(drafts.path, "question") == ["A new one?"]
