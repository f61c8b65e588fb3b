import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import ROOT, rows_of

import evals
import prompt
from tastetest import final_number, json_field, json_number, match_keywords, match_label, match_words, words
from tastetest.lessons import evaluer_modeles, evaluer_pipeline, evaluer_reponse


@pytest.mark.parametrize(
    ("reply", "expected", "right"),
    [
        ('{"discount_percentage": 7}', 7, True),
        ('Sure!\n```json\n{"reason": "a {brace}", "discount_percentage": 7.0}\n```\nDone.', 7, True),
        ('{"discount_percentage": "6,5 %"}', 6.5, True),
        ('{"reason": "two\nlines", "discount_percentage": 0}', 0, True),
        ('{"discount_percentage": 9} or rather {"discount_percentage": 7}', 7, True),
        ('{"discount_percentage": 6}', 6.5, False),
        ('{"discount_percentage": 17}', 7, False),
        ('{"discount_percentage": null}', 0, False),
        ('{"discount_percentage": false}', 0, False),
        ('{"discount_percentage": NaN}', 0, False),
        ('{"discount_percentage": 2', 2, False),
        ('{"draft": {"discount_percentage": 2}, "reason": "cut o', 2, False),
        ('{"discount_percentage": 5+2}', 5, False),
        ("[7]", 7, False),
        ("It is 7.", 7, False),
        ("", 0, False),
    ],
)
def test_discount_accuracy(reply, expected, right):
    result = evals.discount_accuracy.score(prediction=reply, expected_discount=expected)
    assert result.value == ("correct" if right else "incorrect")
    assert result.reason.startswith(f"expected {expected}, got")


@pytest.mark.parametrize(
    ("answer", "keywords", "share"),
    [
        ("Il reste 40 places.", ["4", "places"], 0.5),
        ("It weighs 4.5 kg.", ["4", "5"], 0),
        ("Un grand panier.", ["an"], 0),
        ("L'ÉTÉ, les CŒURS.", ["ete", "coeur"], 1),
        ("Des bijoux et des clous.", ["bijou", "clou"], 1),
        ("Reimbursement is allowed.", ["reimburs*", "permitted|allowed"], 1),
        ("Within 14 working days.", "14 days; working day", 0.5),
        ("a; b", '["a; b", "c"]', 0.5),
        ("It costs €1,500.", ["1500", "€"], 1),
        ("每周可以远程两天", ["两天", "三天"], 0.5),
        ("I write C.", ["C++"], 0),
        ("", ["anything"], 0),
        ("anything", [], 1),
    ],
)
def test_keyword_hit(answer, keywords, share):
    assert evals.keyword_hit.score(prediction=answer, keywords=keywords).value == share


@pytest.mark.parametrize(
    ("answer", "expected", "share"),
    [
        ("The RED fox, running!", "the red fox sleeps", 0.75),
        ("远程两天", "远程两天", 1),
        ("a", "a a b", 0.5),
        ("x", "", 1),
    ],
)
def test_word_overlap(answer, expected, share):
    assert evals.word_overlap.score(prediction=answer, expected_answer=expected).value == share


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("So she pays $1,200.00.", 1200),
        ("It is 35", 35),
        ("16-20=-4, so -4 in all", -4),
        ("pages 10-12", None),
        ("soit 12,5 %", 12.5),
        ("1.234,56 euros", 1234.56),
        ("about 2,125 in all", 2125),
        ("That leaves 3/4.", 0.75),
        ("-$5", -5),
        ("p is .5", 0.5),
        ("7 molecules of CO2", 7),
        ("none", None),
    ],
)
def test_final_number(text, number):
    assert final_number(text) == number


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("**Card Arrival**.", "card_arrival"),
        ("The label is top_up_failed", "top_up_failed"),
        ('{"label": "top_up"}', "top_up"),
        ("top_up or card_arrival", None),
        ("not top_up but card_arrival", "card_arrival"),
        ("stop up", None),
    ],
)
def test_match_label(text, label):
    assert match_label(text, ["top_up", "top_up_failed", "card_arrival"]) == label


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=8,
)
prose = st.text(st.characters(exclude_characters="{"))


@given(json_values, prose, prose)
def test_a_field_is_found_in_any_prose(value, before, after):
    assert json_field(before + json.dumps({"x": value}) + after, "x") == value


@given(json_values, st.data())
def test_a_cut_off_object_gives_nothing(value, data):
    whole = json.dumps({"x": 1, "inner": {"x": 2}, "rest": value})
    assert json_field(whole[: data.draw(st.integers(0, len(whole) - 1))], "x") is None


@given(st.text() | st.text('{}[]":,.-+e019 /$'))
def test_no_reply_makes_a_helper_raise(text):
    assert all(value is None or value == value for value in (json_number(text, "e"), final_number(text)))
    assert match_label(text, ["yes", "no"]) in ("yes", "no", None)
    assert match_words(text, text).share == 1
    assert match_keywords(text, []).share == 1
    assert all(words(text))


@pytest.mark.parametrize("text", ['{"a":' * 200_000, '{"' * 500_000, '{"x": ' + "9" * 10_000 + "}"], ids=range(3))
def test_degenerate_replies_are_just_unreadable(text):
    assert json_number(text, "x") is None


def test_every_expected_discount_follows_from_the_rules():
    tiers = {"standard": 0, "plus": 2, "premium": 5, "enterprise": 10}
    assert ", ".join(f"{tier.title()} {points}" for tier, points in tiers.items()) in prompt.RULES
    cases = rows_of(ROOT / "evals/datasets/discount_benchmark.csv")
    assert len(cases) >= 60
    for case, facts in zip(cases, rows_of(ROOT / "tests/scoring/discount_facts.csv"), strict=True):
        months, spend = int(facts["months"]), float(facts["annual_spend"])
        tenure = 0 if facts["overdue"] == "1" else 5 if months >= 60 else 2 if months >= 24 else 0
        volume = 8 if spend >= 100_000 else 5 if spend >= 50_000 else 2.5 if spend >= 10_000 else 0
        extras = 4 * int(facts["non_profit"]) + 3 * int(facts["pays_in_advance"])
        assert case["id"] == facts["id"]
        assert facts["tier"] in case["customer_profile"].lower()
        assert float(case["expected_discount"]) == min(25, tiers[facts["tier"]] + tenure + volume + extras), case


def test_every_handbook_question_can_be_answered_from_what_is_retrieved():
    cases = rows_of(ROOT / "evals/datasets/handbook_qa.csv")
    assert len(cases) >= 30
    for case in cases:
        assert not match_keywords(case["expected_answer"], case["keywords"]).missing, case
        assert not match_keywords(" ".join(prompt.retrieve(case["question"])), case["keywords"]).missing, case


def test_lessons():
    cases = [{"question": "q", "reponse_attendue": text} for text in ("un deux trois", "rouge vert", "a b c d")]
    result = evaluer_modeles(cases, ["un", "bleu", "a b"], ["un deux", "Rouge, vert.", "a b c d"])
    assert (result["score_base"], result["score_ft"], result["amelioration"]) == (0.28, 0.89, 0.61)
    assert result["details"][0] == {"question": "q", "score_base": 0.33, "score_ft": 0.67}
    assert evaluer_modeles([], [], []) == {"score_base": 0, "score_ft": 0, "amelioration": 0, "details": []}
    with pytest.raises(ValueError, match="one of each"):
        evaluer_modeles(cases, ["un"], ["un"])

    assert evaluer_reponse("16 semaines", ["Semaine", "6", "16"]) == {
        "score": 0.6667,
        "trouves": ["Semaine", "16"],
        "manquants": ["6"],
    }
    cases = [{"question": text, "mots_cles_attendus": ["a", "b"]} for text in ("a b", "a", "c")]
    result = evaluer_pipeline(cases, str.upper)
    assert (result["score_moyen"], result["nb_tests"], result["taux_reussite"]) == (0.5, 3, 0.6667)
    assert result["details"][1] == {
        "question": "a",
        "reponse": "A",
        "score": 0.5,
        "mots_cles_trouves": ["a"],
        "mots_cles_manquants": ["b"],
    }
    assert evaluer_pipeline([], str) == {"score_moyen": 0, "nb_tests": 0, "taux_reussite": 0, "details": []}
