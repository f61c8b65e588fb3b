"""An answer that a helper may have misread is marked, and no verdict may rest on its score."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import column

from tastetest import Eval, classification, complete, final_number, match_label
from tastetest.present.blocks import terminal
from tastetest.present.summary import summarise
from tastetest.scoring.parsing import HelperNotes, helper_notes
from tastetest.store.runs import load

CASES = [{"id": n, "question": str(n), "expected": n + 100, "kind": "ab"[n >= 12]} for n in range(100)]


def correct(prediction: str, expected: float) -> bool:
    return final_number(prediction) == expected


def reply(case, *, unread=(), wrong=(), refused=()):
    """Right but for the `wrong` and `refused` cases. The `unread` have two numbers, of which neither stands out."""
    number = case + (500 if case in wrong else 100)
    if case in refused:
        return "I cannot tell."
    return f"Ann has {number} cards and Bo has 7." if case in unread else f"Answer: {number}"


def run(name, metrics=(correct,), options=None, **replies):
    def answer(question: str) -> str:
        return reply(int(question), **replies)

    Eval("sums", CASES, answer, metrics, **options or {}).run(name=name, out=Path.cwd())


def compared(cli, *arguments, place=0):
    return cli("compare", *arguments, "--json").json["comparisons"][place]


def marked(metric, replies, expected):
    """Which of the replies a run marks."""
    cases = [{"question": text, "expected": expected} for text in replies]
    errors = Eval("a", cases, lambda question: question, [metric]).run()["error"].fillna("")
    return [error.endswith(": may be misread") for error in errors]


def test_only_an_unread_answer_that_names_the_right_number_is_marked():
    run("a", unread={0, 1}, wrong={1, 2}, refused={3})
    assert column("a", "correct")[:5] == ["0", "0", "0", "0", "1"]
    assert column("a", "error")[:5] == ["correct: may be misread", "", "", "", ""]


def test_an_answer_that_was_read_is_marked_if_the_right_number_follows_its_mark_or_it_has_none():
    plainly_wrong = ["They add up to 17. Then 17 + 4 = 21.\n\nThe total is **21**.", "She has 18.\n\nAnswer: 21"]
    assert marked(correct, ["They add up to 18. Then 18 + 3 = 21.\n\nThe total is **21**."], 18) == [True]
    assert marked(correct, ["Answer: 21\n\nThat forgets the three she ate, which leaves 18."], 18) == [True]
    assert marked(correct, ["She has 18 left. (If she had eaten none, the answer is 21.)"], 18) == [True]
    assert marked(correct, ["At first I thought the answer is 21, but it is really 18."], 18) == [True]
    assert marked(correct, ["The total is **21** before the discount, and 18 after."], 18) == [True]
    assert marked(correct, ["The mean is 18.\n\nSum: 17 + 19 = 36\nCount: 2"], 18) == [True]
    assert marked(correct, ["Step 1: count.\nStep 2: add.\nSo she has **21**."], 2) == [False]
    hedges = ["It could be 18 or 21.", "It is between 18 and 28."]
    assert marked(correct, plainly_wrong + hedges, 18) == [False] * 4
    assert marked(correct, ["The area is 24 square metres for a room that is 4 m wide."], 4) == [True]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Each gets 7, with 3 left over.\n\nThere are 59 for 8 children, and 8 × 7 = 56.", 7),
        ("**Interest = $240**\n\nI = 2000 × 0.04 × 3\n\nTotal balance after 3 years: **$2,240**", 240),
        ("He has four marbles left after giving 3 to his sister.", 4),
        ("A spider has eight legs.", 8),
        ("We don't charge anything for that.", 0),
        ("Returns over $50 are free.", 0),
        ("It is the fifth planet.", 5),
        ("You have 12 pairs of ribs.", 24),
        ("There are forty-two of them.", 42),
        ("It seats two thousand three hundred and five people.", 2305),
        ("She needs half a dozen eggs.", 6),
        ("He has none left.", 0),
        ("She makes **$18** a day.\n\nHow I got the answer: 16 - 7 = 9 eggs, at $2 each.", 18),
        ("The probability is 25%.", 0.25),
        ("The price rose from 15 to 18, for 3 days.", 18),
        ("It is 5 degrees below zero.", -5),
        ("He makes a loss of $20.", -20),
        ("0.40 * 0.20 = 0.08 or 8%", 8),
        ("Das ergibt 3,2 Milliarden Euro.", 3.2e9),
        ("合計は1万2000円です。", 12000),
        ("Il en reste douze.", 12),
        ("The answer is 2 and a half hours.", 2.5),
        ("The odds are 1 in 4.", 0.25),
        ("Answer: 2 hours and 30 minutes", 2.5),
        ("Answer: 2 hours, 30 minutes", 150),
        ("It takes an hour and a half.", 90),
        ("The trial lasts two weeks.", 14),
        ("You get a half-hour break.", 30),
        ("Answer: $3 million", 3),
        ("She buys seven dozen.", 7),
        ("Answer: 1,500 m", 1.5),
        ("Answer: $0.05", 5),
    ],
)
def test_a_right_answer_that_is_not_read_is_marked(text, expected):
    assert marked(correct, [text], expected) == [True]


def test_quantities_are_added_up_only_if_they_are_neighbours_of_one_kind():
    assert marked(correct, ["Answer: 2 hours, not 30 minutes", "Answer: 2 hours 30 m"], 150) == [False, False]
    assert marked(correct, ["Answer: 0. I am sure", "It takes zero hours."], 1) == [False, False]


def test_the_mark_does_not_depend_on_how_the_metric_is_written():
    def lowered(prediction: str, expected: float) -> bool:
        return final_number(prediction.lower().replace("$", "")) == expected

    def labelled(prediction: str, expected: float) -> str:
        return "pass" if final_number(prediction) == expected else "fail"

    def as_text(prediction: str, expected: str) -> bool:
        return final_number(prediction) == final_number(expected)

    for metric in (lowered, labelled, as_text):
        assert marked(metric, ["Ann has $18 and Bo has $7.", "Ann has $19 and Bo has $7."], 18) == [True, False]
    assert marked(as_text, ["Answer: 18"], "Ann has 18 and Bo has 7.") == [False]


def test_a_score_is_marked_only_if_it_falls_short_and_would_be_the_best():
    def closeness(prediction: str, expected: float) -> float:
        number = final_number(prediction)
        return 0.0 if number is None else 1 / (1 + abs(number - expected))

    def declined(prediction: str, expected: float) -> bool:
        return final_number(prediction) is None

    assert marked(closeness, ["Ann has 18 and Bo has 7.", "Ann has 90 and Bo has 7."], 18) == [True, False]
    assert marked(declined, ["Ann has 18 and Bo has 7."], 18) == [False]


@pytest.mark.parametrize(
    ("text", "is_marked"),
    [
        ("Billing, I guess, or shipping.", True),
        ("They were charged twice for one order.", True),
        ("The customer cannot see their invoice.", True),
        ("The shipping was fine, but they were overcharged.", True),
        ("I'm not sure, but billing comes closest.", True),
        ("他们同一个订单被扣了两次款。", True),
        ("Not shipping", True),
        ("This is money.", True),
        ("La catégorie est facturation.", True),
        ("This is not billing.", False),
        ("Payments", True),
        ('{"team": "payments", "why": "They were charged twice."}', True),
        ("Unknown", False),
        ("I cannot tell from this ticket.", False),
        ("I will not help with that request.", False),
        ("Could you paste the whole ticket?", False),
    ],
)
def test_an_unread_answer_may_mean_any_label_unless_it_denies_it_or_refuses(text, is_marked):
    def routed(prediction: str, expected: str) -> bool:
        return match_label(prediction, ["billing", "shipping", "other"]) == expected

    assert marked(routed, [text, "billing"], "billing") == [is_marked, False]


@pytest.mark.parametrize(
    ("labels", "replies", "others"),
    [
        (["yes", "no"], ["Absolutely.", "It does.", "Y", "是"], ["Maybe.", "I don't know.", "no"]),
        (list("45321"), ["Four stars.", "★★★★☆"], ["7", "N/A", "." * 20_000 + " 7"]),
        (list("BACD"), ["Paris"], ["E", "(E)"]),
    ],
)
def test_a_label_that_only_stands_for_an_answer_may_be_given_in_one_other_word(labels, replies, others):
    def chosen(prediction: str, expected: str) -> bool:
        return match_label(prediction, labels) == expected

    assert marked(chosen, replies + others, labels[0]) == [True] * len(replies) + [False] * len(others)


def test_the_same_words_may_be_another_letter_in_each_case():
    cases = [{"question": "Paris", "label": label} for label in "ABC"]
    frame = Eval("quiz", cases, lambda question: question, [classification("label")]).run()
    assert list(frame["error"]) == ["accuracy: may be misread"] * 3


def test_a_model_that_paraphrases_is_not_called_worse_but_one_that_answers_nonsense_is(cli):
    cases = [{"id": n, "question": str(n), "label": ["billing", "shipping"][n % 2]} for n in range(40)]
    answers = {
        "plain": ["billing", "shipping"],
        "prose": ["They were charged twice.", "It is about a delayed delivery."],
        "synonyms": ["Payments", "Delivery"],
        "nonsense": ["banana", "banana"],
    }
    for name, texts in answers.items():
        spec = Eval("teams", cases, lambda question, texts=texts: texts[int(question) % 2], [classification("label")])
        spec.run(name=name, out=Path.cwd())
    results = [compared(cli, "plain", name) for name in ("prose", "synonyms", "nonsense")]
    assert [(each["verdict"], each["if_right"][1]) for each in results] == [("unclear", 1)] * 2 + [("worse", 0.5)]
    assert cli("compare", "plain", "prose", "--gate").code == 1


def test_a_label_that_prose_names_beside_the_one_that_was_read_is_marked():
    replies = ["This is **shipping**, whatever the billing page says.", "Shipping. The billing was fine.", "shipping"]
    cases = [{"question": text, "label": "billing"} for text in replies] + [
        {"question": "shipping", "label": "shipping"}
    ]
    frame = Eval("teams", cases, lambda question: question, [classification("label")]).run()
    assert list(frame["predicted"]) == ["shipping"] * 4
    assert list(frame["error"].fillna("")) == ["accuracy: may be misread", "", "", ""]


@given(st.lists(st.integers(1, 9999), min_size=1, max_size=12), st.randoms(use_true_random=False))
def test_every_number_of_a_reply_with_no_marked_answer_is_read_or_tried(numbers, random):
    forms = ["So she has {} left.", "That is **{}** in all", "- {} boxes", "If not, {} would do.", "We get {}, at most"]
    text = "\n".join(random.choice(forms).format(number) for number in numbers)
    notes = HelperNotes()
    token = helper_notes.set(notes)
    read = final_number(text)
    helper_notes.reset(token)
    assert {read, *notes.other_readings["final_number", text]} >= set(numbers)


def test_trying_another_reading_makes_no_call(provider):
    async def asked(prediction: str, expected: float) -> bool:
        number = final_number(prediction)
        return number is not None and bool(await complete(f"Is {number} right?", model="gpt-4o"))

    assert marked(asked, ["Ann has 18 and Bo has 7."], 18) == [False]
    assert not provider.calls


def test_a_run_with_answers_that_may_be_misread_has_a_range_for_its_score(cli):
    run("free", options={"by": "kind"}, unread=range(6, 33), wrong={99})
    summary = terminal(summarise(load(Path("experiments/free.csv"))))
    assert "correct: 72.0%–99.0% (95% interval 62.5% to 99.8%)" in summary
    assert "50.0%–100.0%" in summary and "75.0%–98.9%" in summary
    assert "27 answers may be misread" in summary
    assert "correct 72.0%–99.0%" in cli("list").out
    (score,) = cli("list", "--json").json["runs"][0]["scores"]
    assert (score["value"], score["if_right"]) == (0.72, 0.99)


@pytest.mark.parametrize(
    ("floor", "code", "said"),
    [
        ("0.72", 0, "every floor is met"),
        ("0.8", 1, "correct 72.0%–99.0%, so the floor of 80.0% could not be checked"),
        ("0.99", 1, "could not be checked"),
        ("0.995", 1, "correct 72.0%–99.0%, past the floor of 99.5%"),
    ],
)
def test_a_floor_is_met_or_missed_only_if_it_is_either_way(cli, floor, code, said):
    run("free", unread=range(27), wrong={99})
    gate = cli("compare", "free", "--gate", "--floor", floor)
    assert (gate.code, said in gate.out) == (code, True)


def test_a_pass_rate_is_a_range_and_no_category_is_weakest_for_being_hard_to_read(cli):
    def points(prediction: str, expected: float) -> float:
        return float(correct(prediction, expected))

    run("a", [points], {"by": "kind", "passing": {"points": 0.5}}, unread=range(12), wrong=range(90, 100))
    assert "pass rate at 0.5: 78.0%–90.0%" in terminal(summarise(load(Path("experiments/a.csv"))))
    assert "weakest in b" in " ".join(cli("compare", "a", "--floor", "0.5", "--json").json["conclusion"])


def test_a_case_is_not_called_flaky_for_being_hard_to_read():
    seen = set()

    def answer(question: str) -> str:
        is_first = question not in seen
        seen.add(question)
        return reply(int(question), unread=range(10) if is_first else (), wrong={98} if is_first else {0})

    Eval("sums", CASES, answer, [correct]).run(name="a", out=Path.cwd(), repeats=2)
    summary = terminal(summarise(load(Path("experiments/a.csv"))))
    assert "all 2 repeats in 89.0%–98.0% of cases" in summary and "at least one in 99.0%–100.0% (pass@2)" in summary
    assert "flaky on 1 case: 98" in summary


def test_a_loss_does_not_pass_for_a_gain_because_the_base_could_not_be_read(cli):
    run("free", unread=range(40))
    run("format", wrong=range(80, 95))
    result = compared(cli, "free", "format")
    assert (result["verdict"], result["most_cases"], result["if_right"]) == ("unclear", "unclear", [1, 0.85])
    assert result["interval"][0] < -0.15 and result["interval"][1] > 0.25
    gate = cli("compare", "free", "format", "--gate")
    assert gate.code == 1
    assert "format may be worse on correct" in gate.out and "60.0%–100.0% to 85.0%, -15.0 to +25.0 points" in gate.out
    assert "rests on answers of the base" in gate.out
    assert "40 answers of free may be misread" in gate.out
    by_margin = compared(cli, "free", "format", "--margin", "0.05")
    assert (by_margin["no_worse"], by_margin["cases_for_margin"]) == (False, None)


@pytest.mark.parametrize("is_lower_better", [False, True])
def test_a_candidate_that_could_not_be_read_is_not_called_worse_and_does_not_pass_the_gate(cli, is_lower_better):
    def score(prediction: str, expected: float) -> bool:
        return correct(prediction, expected) != is_lower_better

    options = {"better": {"score": "lower" if is_lower_better else "higher"}}
    run("format", [score], options)
    run("free", [score], options, unread=range(40))
    result = compared(cli, "format", "free")
    assert (result["verdict"], result["if_right"]) == ("unclear", [not is_lower_better] * 2)
    assert cli("compare", "format", "free", "--gate").code == 1


@pytest.mark.parametrize(("wrong", "verdict"), [(range(50, 70), "better"), (range(50, 52), "unclear")])
def test_a_gain_is_called_if_it_holds_either_way(cli, wrong, verdict):
    run("before", unread=range(30), wrong=wrong)
    run("after")
    assert compared(cli, "before", "after")["verdict"] == verdict
    assert cli("compare", "before", "after", "--gate").code == 0


def test_unread_answers_that_are_wrong_anyway_hold_nothing_back(cli):
    run("before", unread=range(40), wrong=range(40))
    run("after")
    result = compared(cli, "before", "after")
    assert (result["verdict"], result["if_right"]) == ("better", None)


def test_unread_answers_that_are_the_same_in_both_runs_pass_the_gate(cli):
    run("a", unread=range(40))
    run("b", unread=range(40))
    assert cli("compare", "a", "b", "--gate").code == 0


def test_even_a_few_unread_answers_may_be_right_in_one_run_alone(cli):
    def swapped(question: str) -> str:
        case = int(question)
        return f"Ann has 7 cards and Bo has {case + 100}." if case < 5 else reply(case)

    run("a", unread=range(5))
    Eval("sums", CASES, swapped, [correct]).run(name="b", out=Path.cwd())
    result = compared(cli, "a", "b", "--margin", "0.05")
    assert (result["difference_range"], result["no_worse"]) == ([-0.05, 0.05], False)
    assert (result["cases_for_margin"], result["detectable_difference"]) == (None, None)
    assert "Allowing for the answers that may be misread" in cli("compare", "a", "b", "--margin", "0.05").out


def test_a_very_large_fall_is_not_hidden_by_a_base_that_is_hard_to_read(cli):
    for name, replies in (("a", {"unread": range(5)}), ("b", {"wrong": range(5)})):
        Eval("sums", CASES[:12], lambda question, replies=replies: reply(int(question), **replies), [correct]).run(
            name=name, out=Path.cwd()
        )
    gate = cli("compare", "a", "b", "--gate")
    assert (gate.code, "b may be worse on correct" in gate.out) == (1, True)


def test_a_run_that_could_tie_with_the_best_keeps_it_from_being_called_so(cli):
    run("poor", wrong=range(60))
    run("format")
    run("free", unread={0})
    result = cli("compare", "poor", "format", "free", "--json").json
    assert "free could lead" in result["conclusion"][0]
    assert (result["ranking"][1]["mean"], result["ranking"][1]["if_right"]) == (0.99, 1)


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("This doesn't look like spam.", ["spam", "not spam"], "not spam"),
        ("The correct answer is **the mitochondria**.", list("ABCD"), "C"),
        ("Category: Refunds", ["refund", "billing"], "refund"),
        ("Food sentiment: good. The service ruined it, so on the whole this is bad.", ["good", "bad"], "bad"),
    ],
)
def test_a_label_in_another_form_or_after_the_stated_one_is_marked(text, labels, expected):
    def routed(prediction: str, expected: str) -> bool:
        is_right = match_label(prediction, labels) == expected
        return match_label(prediction, ["spam", "good"]) != "neither" and is_right

    assert marked(routed, [text, "I cannot tell."], expected) == [True, False]


def test_many_unread_answers_are_not_taken_to_be_right_in_both_runs_alike(cli):
    def hedge(question: str) -> str:
        case = int(question)
        return f"Bo has 8 cards and Ann has {case + 100}." if case < 40 else reply(case)

    run("prose", unread=range(90))
    Eval("sums", CASES, hedge, [correct]).run(name="hedge", out=Path.cwd())
    assert compared(cli, "prose", "hedge")["verdict"] == "unclear"
    assert cli("compare", "prose", "hedge", "--gate", "--margin", "0.1").code == 1


def test_unread_prose_may_mean_any_set_of_labels_that_it_does_not_deny():
    text = "It is not shipping. They were charged twice, and then locked out."
    cases = [{"question": text, "label": labels} for labels in ("billing, account", "shipping, other")]
    frame = Eval("teams", cases, lambda question: question, [classification("label", multilabel=True)]).run()
    assert list(frame["error"].fillna("")) == ["accuracy: may be misread", ""]


@pytest.mark.parametrize(
    ("text", "truth", "outcome"),
    [
        ("Category: billing\nCategory: shipping", "billing, shipping", "marked"),
        ("Category: billing\nCategory: shipping", "shipping", "marked"),
        ("Category: billing\nWait, no.\nCategory: shipping", "shipping", "right"),
        ('{"label": "billing"}\n{"label": "shipping"}', "billing, shipping", "marked"),
        ('{"primary": "billing", "secondary": []}', "billing", "marked"),
        ('{"labels": ["billing"], "rejected_labels": ["shipping"]}', "billing", "right"),
        ("delivery, billing", "billing, shipping", "marked"),
        ("delivery, bug", "billing, shipping", "wrong"),
        ("delivery, parcels, billing", "billing, shipping", "wrong"),
        ("This is a billing issue, and the parcel has not come.", "billing, shipping", "marked"),
        ("Labels: billing\n\nThey were charged twice for one order.", "billing, shipping", "wrong"),
        ("billing", "billing, shipping", "wrong"),
        ("N/A", "none", "right"),
        ("tags:\n  - billing\n  - shipping", "billing, shipping", "right"),
        ("```yaml\nlabels:\n  - billing\n  - shipping\n```", "billing, shipping", "right"),
        ("<labels>\n<label>billing</label>\n<label>shipping</label>\n</labels>", "billing, shipping", "right"),
        ("Labels: billing\nExcluded labels: shipping, bug", "shipping, bug", "wrong"),
        ("Labels: billing\nExcluded labels: shipping, bug", "billing", "right"),
        ("billing: Ja\nshipping: Nein", "billing, shipping", "marked"),
        ("- billing: charged twice\n- shipping: they never mention it", "billing, shipping", "marked"),
        ("- billing: charged twice\n- shipping: beside the point", "billing", "marked"),
        ("Tags: billing\n\nShipping also applies.", "billing", "marked"),
        ("unsafe\nbilling", "billing", "marked"),
        ("Labels: billing, shipping", "billing", "wrong"),
        ("Main topic: billing\nOther topics: none", "billing", "marked"),
        ("Sure, billing and shipping.", "billing, shipping", "right"),
        ("Food and Drink, billing", "billing, Food and Drink", "right"),
        ("The topics are food & drink and billing.", "billing, Food and Drink", "right"),
        ("This is a bug. The user says that it is about shipping.", "bug", "marked"),
        ("While the post mentions billing, it needs no team.", "billing", "marked"),
    ],
)
def test_no_label_of_several_is_dropped_unseen(text, truth, outcome):
    cases = [{"question": text, "label": truth}, {"question": "bug", "label": "billing, shipping, bug, Food and Drink"}]
    frame = Eval("teams", cases, lambda question: question, [classification("label", multilabel=True)]).run()
    seen = frame["accuracy"][0], frame["error"].fillna("")[0]
    assert seen == {"right": (1, ""), "wrong": (0, ""), "marked": (0, "accuracy: may be misread")}[outcome]


@pytest.mark.parametrize("multilabel", [False, True])
def test_the_same_words_keep_the_marks_of_their_commonest_class(multilabel):
    answers = {"Delivery": "shipping", "delivery.": "billing", "DELIVERY": "shipping", "billing": "billing"}
    cases = [{"question": text, "label": label} for text, label in answers.items()]
    frame = Eval("teams", cases, lambda question: question, [classification("label", multilabel=multilabel)]).run()
    assert list(frame["error"].fillna("") != "") == [True, False, True, False]


def test_the_same_words_may_also_mean_a_rare_class_whose_cases_nearly_all_got_them():
    rows = [("spam", "spam")] * 11 + [("Legit", "spam")] * 5 + [("Legit", "ham")] * 4
    cases = [{"id": n, "question": text, "label": label} for n, (text, label) in enumerate(rows)]
    frame = Eval("mail", cases, lambda question: question, [classification("label")]).run()
    assert list(frame["error"].fillna("") != "") == [False] * 11 + [True] * 9


def test_a_race_drops_a_variant_that_answers_nonsense(cli):
    cases = [{"id": n, "question": str(n), "label": ["billing", "shipping"][n % 2]} for n in range(200)]

    def answer(question: str, style: str = "plain") -> str:
        return cases[int(question)]["label"] if style == "plain" else "banana"

    spec = Eval("teams", cases, answer, [classification("label")])
    ran = cli("--race", "--set", "style=plain", "--set", "style=nonsense", on=spec)
    assert "Winner after" in ran.out


def test_unread_prose_may_mean_no_label_at_all():
    cases = [
        {"question": f"Nothing much shows in {len(labels)} words.", "label": labels} for labels in ("none", "joy, fear")
    ]
    cases.append({"question": "I cannot tell.", "label": "none"})
    frame = Eval("moods", cases, lambda question: question, [classification("label", multilabel=True)]).run()
    assert list(frame["error"].fillna("")) == ["accuracy: may be misread"] * 2 + [""]


def test_a_possible_loss_is_corrected_for_the_number_of_metrics(cli):
    def short(prediction: str) -> bool:
        return len(prediction) < 99

    def polite(prediction: str) -> bool:
        return "!" not in prediction

    run("a", [correct, short, polite], unread={0})
    run("b", [correct, short, polite], unread={0}, wrong=range(50, 56))
    assert cli("compare", "a", "b", "--gate").code == 0


def test_a_category_that_could_not_be_read_fails_the_gate_under_a_margin(cli):
    run("a", options={"by": "kind"}, wrong=range(40, 90))
    run("b", options={"by": "kind"}, unread=range(12))
    gate = cli("compare", "a", "b", "--gate", "--margin", "0.05")
    assert (gate.code, "b may be worse on correct in: " in gate.out) == (1, True)


def test_no_run_is_called_best_or_recommended_for_being_readable(cli):
    run("poor", wrong=range(60))
    run("format", wrong=range(80, 95))
    run("free", unread=range(40))
    said = cli("compare", "poor", "format", "free").out
    assert "No clear winner" in said and "free could lead, with 60.0%–100.0%" in said
    ranking = cli("compare", "poor", "format", "free", "--json").json["ranking"]
    assert (ranking[0]["name"], ranking[0]["within_margin"]) == ("format", False)


@pytest.mark.parametrize("flag", ["race", "until_decided"])
def test_a_run_does_not_stop_early_for_answers_that_could_not_be_read(flag):
    def answer(question: str, prompt: str) -> str:
        return reply(int(question), unread=range(100) if prompt == "free" else ())

    sums = Eval("sums", CASES, answer, [correct], prompts={"free": "free", "format": "format"})
    assert len(sums.run(prompt=["free", "format"], **{flag: True})) == 2 * len(CASES)


def test_a_refusal_may_mean_no_but_a_reply_that_does_not_know_may_not():
    def agrees(prediction: str, expected: str) -> bool:
        return match_label(prediction, ["yes", "no"]) == expected

    replies = ["I'm afraid I can't refund that.", "I don't know."]
    assert (marked(agrees, replies, "no"), marked(agrees, replies, "yes")) == ([True, False], [False, False])


def test_macro_f1_does_not_gain_by_wrong_answers_that_could_not_be_read(cli):
    names = ["billing", "shipping", "account"]
    cases = [{"id": n, "question": f"{n}", "label": names[n % 3]} for n in range(120)]
    for name, form in (("plain", "{1}"), ("hedge", "Hard to say, maybe {1}, or not.")):

        def answer(question: str, form=form) -> str:
            case = int(question)
            return form.format(names[case % 3], names[(case + 1) % 3]) if case < 36 else names[case % 3]

        Eval("teams", cases, answer, [classification("label")]).run(name=name, out=Path.cwd())
    result = compared(cli, "plain", "hedge", place=1)
    assert (result["metric"], result["verdict"]) == ("macro_f1", "unclear")
    assert result["difference"] > 0.1 and result["interval"][0] <= 0
    gate = cli("compare", "hedge", "plain", "--gate")
    assert (gate.code, "plain may be worse on macro_f1" in gate.out) == (1, True)


def test_a_classifier_is_not_called_better_for_being_readable(cli):
    cases = [{"id": n, "question": f"{n}", "label": ("billing", "shipping")[n % 2]} for n in range(80)]
    for name, hedged in (("prose", 30), ("bare", 0)):

        def answer(question: str, hedged=hedged) -> str:
            case = int(question)
            return f"Billing, I guess, or shipping, for ticket {case}." if case < hedged else cases[case]["label"]

        Eval("teams", cases, answer, [classification("label")]).run(name=name, out=Path.cwd())
    results = cli("compare", "prose", "bare", "--json").json["comparisons"]
    assert {each["metric"]: (each["verdict"], each["if_right"]) for each in results} == {
        "accuracy": ("unclear", [1, 1]),
        "macro_f1": ("unclear", [1, 1]),
    }
    alone = cli("compare", "prose", "--gate", "--floor", "0.5").out
    assert "macro_f1: 0.625–1.000" in alone and "(95% interval 0.514 to 1.000)" in alone
    assert alone.count("62.5%–100.0%  62.5%–100.0%  0.625–1.000") == 2  # each may have got the other's unread answers
    assert "accuracy 62.5%–100.0%, macro_f1 0.625–1.000" in cli("list").out
    assert (results[1]["if_wrong"], results[1]["difference_range"]) == ([0.625, 1], pytest.approx([0, 0.375]))


def test_the_lowest_macro_f1_is_that_of_the_costliest_wrong_class_and_leaves_refusals_alone(cli):
    labels = ["billing"] * 8 + ["shipping"] * 8 + ["legal"]
    replies = ["It is about money.", "I cannot tell.", *labels[2:]]
    cases = [{"id": n, "question": f"{n}", "label": label} for n, label in enumerate(labels)]
    spec = Eval("teams", cases, lambda question: replies[int(question)], [classification("label")])
    spec.run(name="a", out=Path.cwd(), repeats=2)
    (figures,) = cli("compare", "a", "--gate", "--floor", "0.1", "--json").json["classifiers"]
    assert figures["if_wrong"] == pytest.approx((12 / 14 + 1 + 2 / 3) / 3)
    assert "50.0%–100.0%" in cli("compare", "a", "--gate", "--floor", "0.1").out  # the precision of legal
    assert [each["precision_range"] for each in figures["classes"] if each["name"] == "legal"] == [[0.5, 1]]


def test_answers_that_differ_only_in_spaces_are_misread_alike(cli):
    for name, ending in (("a", ""), ("b", " \n")):
        spec = Eval("sums", CASES, lambda question, end=ending: reply(int(question), unread=range(20)) + end, [correct])
        spec.run(name=name, out=Path.cwd())
    assert cli("compare", "a", "b", "--gate").code == 0


def test_the_same_words_may_mean_a_label_that_they_name_however_rare_its_cases():
    text = "My gut goes billing, returns being a distant runner-up"
    cases = [{"id": n, "label": label} for n, label in enumerate(["billing", "shipping", "shipping", "returns"])]
    errors = Eval("teams", cases, lambda id: text, [classification("label")]).run()["error"].fillna("")
    assert errors[0].endswith("may be misread")
