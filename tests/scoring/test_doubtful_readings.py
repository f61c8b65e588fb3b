"""Replies and cells that have a tempting but wrong reading."""

import json
import logging
from pathlib import Path

import pytest

from tastetest import Eval, classification, final_number, match_label, words
from tastetest.core.errors import UsageError

AMOUNTS = {
    **dict.fromkeys(["₹5L", "₹5 LPA", "Rs. 5L"], 5e5),
    **dict.fromkeys(["5 m$", "5m $", "5 G$", "5 m US$", "5L INR", "5 LPA", "5 USD million"], None),
    **dict.fromkeys(["5 (million)", "**5** (in millions)", "$5 (M)", "5 (USD m)", "5, in thousands"], None),
    **dict.fromkeys(["5 (000s)", r"$\boxed{5}$ (million)", "5\nUnit: million"], None),
    **dict.fromkeys(["$5-6 million", "$5m–$6m", "5 to 6", "5 or 6", "**5-6** million", "5 to **6**"], None),
    **dict.fromkeys(["5 L", "5 (m)", "5 (B)", "$$5 m$$", "$x = 5 m$", "5 (one hundred less)"], 5),
    **dict.fromkeys(["5 dollars", "5 in total", "5\nUnit: m"], 5),
}


@pytest.mark.parametrize("lead", ["", "Answer: ", "It comes to "])
def test_an_amount_is_read_whole_or_not_at_all(lead):
    assert {text: final_number(lead + text) for text in AMOUNTS} == AMOUNTS


@pytest.mark.parametrize("key", ["answer", "value"])
@pytest.mark.parametrize(("unit", "value"), [("million", None), ("USD bn", None), ("$m", None), ("m", 5), ("kg", 5)])
def test_a_magnitude_in_a_field_of_its_own_is_not_dropped(key, unit, value):
    assert final_number(json.dumps({key: 5, "unit": unit})) == value


def test_the_dash_of_a_range_is_no_sign():
    assert words("1990–1995, 5%-8%") == ["1990", "1995", "5", "8"]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("It sounds positive, which is misleading", None),
        ("It is positive, which is misleading.", None),
        ("It is positive, which is sarcasm.", None),
        ("Label: positive, which is wrong", None),
        ("It sounds positive - it is sarcasm.", None),
        ("It looks positive (deceptively).", None),
        ("It sounds positive. That is sarcasm.", None),
        ("It appears positive on the surface.", None),
        ("It sounds positive.", "positive"),
        ("It seems positive, because it praises the food.", "positive"),
        ("It is positive, which is clear from its tone.", "positive"),
        ("Label: positive, which is praise", "positive"),
    ],
)
def test_a_remark_may_take_a_label_back(text, label):
    assert match_label(text, ["positive", "negative"]) == label


@pytest.mark.parametrize("more", [[], ["italy"], ["paris, texas"]])
def test_places_in_lower_case_are_not_taken_for_sets(more):
    with pytest.raises(UsageError, match="could be one class or several"):
        classification("label").knowing(["france", "paris, france", *more])


@pytest.mark.parametrize(("multilabel", "notices"), [(None, 1), (True, 0)])
def test_sets_that_were_inferred_are_announced(multilabel, notices, caplog):
    with caplog.at_level(logging.INFO, "tastetest"):
        classification("label", multilabel=multilabel).knowing(["joy", "joy, trust"])
    assert caplog.text.count("read as a set of labels") == notices


def test_a_classifier_scored_by_older_rules_must_be_scored_again(cli):
    rows = [{"id": label, "label": label} for label in ("spam", "ham")]
    spec = Eval("mail", rows, lambda id: id, [classification("label")])
    for name in ("old", "new"):
        assert cli("--name", name, on=spec).code == 0
    path = Path("experiments/old.json")
    record = json.loads(path.read_text())
    record["metrics"]["accuracy"]["helper_rules"] = {}
    path.write_text(json.dumps(record))
    assert "whose rules changed" in cli("compare", "old", "new").err
    assert cli("score", "old", "--name", "again", on=spec).code == 0
    assert cli("compare", "again", "new").code == 0


@pytest.mark.parametrize(
    ("reply", "number"),
    [("The solutions are x = 2 and x = 3.", None), ("So $x_1 = 2$ or $x_2 = 3$", None), ("So x = 2 and y = 3", None)],
)
def test_two_solutions_are_no_one_number(reply, number):
    assert final_number(reply) == number
