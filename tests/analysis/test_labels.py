"""What a label means is never guessed, and the output says how the grading was done."""

from pathlib import Path

import pytest
from support.helpers import scores, write_rows

from tastetest.core.errors import UsageError
from tastetest.core.scale import Scale
from tastetest.present.summary import summarise
from tastetest.store.runs import load

ALIGN = ("--judge", "judge", "--truth", "mine")


def sheet(counts, judge="judge"):
    pairs = [pair for pair, count in counts.items() for _ in range(count)]
    return write_rows("sheet.csv", [{"id": n, judge: a, "mine": b} for n, (a, b) in enumerate(pairs)])


@pytest.mark.parametrize(
    ("declared", "seen"), [(["excellent", "good", "poor"], []), (["good", "bad"], ["excellent"]), ([], ["good", "meh"])]
)
def test_it_asks_while_any_label_is_unknown(declared, seen):
    with pytest.raises(UsageError, match="Which label"):
        Scale(declared).label_values("quality", seen)


def test_the_labels_that_a_choice_leaves_failing_are_shown(cli):
    files = scores("a.csv", ["good"] * 8), scores("b.csv", ["excellent"] * 8)
    assert cli("compare", *files).code == 2
    assert "passing: good. Failing: excellent." in cli("compare", *files, "--pass", "good").out
    (result,) = cli("compare", *files, "--pass", "good", "--pass", "excellent", "--json").json["comparisons"]
    assert (result["difference"], result["labels"]) == (0, {"excellent": 1, "good": 1})


def test_align_does_not_guess_that_yes_is_good(cli):
    file = sheet({("yes", "yes"): 3, ("no", "no"): 3}, judge="hallucinated")
    assert cli("align", file, "--judge", "hallucinated", "--truth", "mine", "--json").json["passing"] == []
    file = sheet({("yes", "1"): 3, ("no", "0"): 3})
    assert cli("align", file, *ALIGN, "--pass", "no", "--json").json["passing"] == ["fail"]
    assert cli("align", file, *ALIGN, "--pass", "typo").code == 2


@pytest.mark.parametrize("labelled", [0, 2])
def test_align_corrects_nothing_until_each_verdict_is_checked(labelled, cli):
    file = sheet({("fail", "fail"): 10, ("pass", "pass"): labelled, ("pass", ""): 90 - labelled})
    assert cli("align", file, *ALIGN, "--json").json["corrected_pass_rate"] is None
    said = cli("align", file, *ALIGN).out
    assert f"Label at least {5 - labelled} more of the 90 rows that the judge passed" in said
    assert "the pass rate is" not in said


def test_the_summary_says_what_was_unreadable_and_what_the_judge_saw():
    run = load(Path(scores("a.csv", [1, 0, 0])))
    run.record.settings["sample"] = 3
    record = run.record.metrics["score"]
    record.unreadable, record.judge_saw = 2, ["the question", "the answer"]
    said = summarise(run)
    assert "2 answers could not be read by score, and count as wrong." in said
    assert "The judge of score saw: the question, the answer. It saw no reference answer." in said
    assert "These cases are a sample of the dataset (--sample 3)." in said
    record.judge_saw.append("the reference (ideal)")
    assert "The judge of score saw: the question, the answer, the reference (ideal)." in summarise(run)
