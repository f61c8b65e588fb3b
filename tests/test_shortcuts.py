"""The quick ways give what the long ways would: annotations for decorators, and copies for rebuilt calls."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from support.helpers import ask, column, questions, same

from tastetest import Eval, judge
from tastetest.running.checks import Load
from tastetest.store.journal import JournalIndex

Mark = Annotated[float, Field(ge=0, le=10)]


def test_a_range_inside_another_is_checked_at_both_its_ends(cli):
    def stars(prediction: int) -> Annotated[Mark, Field(ge=1, le=5)]:
        return prediction

    rows = [{"number": number} for number in (0, 1, 5, 6)]
    cli("--name", "run", on=Eval("e", rows, lambda number: number, [stars]))
    assert column("run", "stars") == ["", "1", "5", ""]


def test_a_literal_of_true_and_false_declares_labels(cli):
    def is_one(prediction: int) -> Literal[True, False]:
        return [False, True, 0.5][prediction]

    rows = [{"number": number} for number in range(3)]
    cli("--name", "run", on=Eval("e", rows, lambda number: number, [is_one]))
    assert column("run", "is_one") == ["False", "True", ""]


def test_scoring_again_leaves_the_old_judges_long_texts_behind(cli, provider):
    provider.respond = lambda call: '{"reason": "so", "score": 7}' if call.system else "yes"
    judged = Eval("e", questions(2), ask, [judge("good", "Is it kind to the reader? " * 20)])
    cli("--model", "gpt-4o", "--name", "run", on=judged)
    cli("score", "run", "--name", "again", on=Eval("e", questions(2), ask, [same]))
    before, after = (Path(f"experiments/{name}.calls.jsonl").read_text() for name in ("run", "again"))
    assert ("kind to the reader" in before, "kind to the reader" in after, "question 1" in after) == (True, False, True)


def test_a_reply_is_found_after_the_run_that_wrote_it_has_finished():
    path, entry = Path("run.unfinished.jsonl"), {"kind": "call", "key": "abc", "at": 1, "response": {"text": "yes"}}
    path.write_text(json.dumps(entry) + "\n", newline="\n")
    index = JournalIndex()
    index.read(path)
    path.rename("run.jsonl")
    assert index.entry("abc") == entry


def test_fewer_trials_run_at_once_only_while_the_users_loop_has_no_time_to_spare():
    times = [0.0, 0.0, 0.0]
    load = Load([partial(times.__getitem__, place) for place in range(3)])

    def after_a_second(of_thread, of_process):
        times[:] = times[0] + 1, times[1] + of_thread, times[2] + of_process
        return load.most_trials()

    assert after_a_second(0.1, 8) == 512  # other threads, as of a local model
    assert [after_a_second(0.9, 1) for _ in range(4)] == [256, 128, 64, 64]
    assert after_a_second(0.3, 0.4) == after_a_second(0.9, 1) == 512
