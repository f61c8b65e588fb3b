"""A pass that comes only of taking a working's last result keeps its score, but no verdict may rest on it."""

from pathlib import Path

import pytest
from support.helpers import column

from tastetest import Eval, complete, final_number

CASES = [{"id": n, "question": str(n), "expected": n + 100} for n in range(60)]


def correct(prediction: str, expected: float) -> bool:
    return final_number(prediction) == expected


def reply(case, *, open_ended=(), wrong=(), thing="chickens"):
    number = case + (500 if case in wrong else 100)
    if case in open_ended:
        return f"There are 12 cows. That leaves {number + 12} - 12 = {number} {thing}."
    return f"Answer: {number}"


def run(name, options=None, **replies):
    def answer(question: str) -> str:
        return reply(int(question), **replies)

    Eval("farm", CASES, answer, [correct]).run(name=name, out=Path.cwd(), **options or {})


def scored(text, metric=correct, expected=8, question="Of 20 animals, 12 are cows. And the rest?"):
    case = {"question": question, "expected": expected}
    row = Eval("a", [case], lambda question: text, [metric]).run().iloc[0]
    return row[metric.__name__], str(row["error"]).endswith("may be misread")


@pytest.mark.parametrize(
    "text",
    [
        "There are 12 cows. That leaves 20 - 12 = 8 chickens.",
        "There are 12 cows. So there are 20 - 12 = 8 chickens.",
        "Cows: 24 / 2 = 12\nChickens: 20 - 12 = 8",
        "The farm has 24 / 2 = 12 cows, which leaves 20 - 12 = 8 chickens.",
        "There are 12 cows and 20 - 12 = 8 chickens.",
        "Of 20 animals, 24 / 2 = 12 are cows. Therefore the chickens number 8.",
        "Each share is 8. Ben gets 2 × 8 = 16. Ana gets 24 - 16 = 8.",
        "The gap is 50 - 58 = -8. Thus, John earned $8 less than Jill.",
        "There are 12 cows, and 20 - 12 = 8 chickens. Those 8 chickens lay eggs.",
        "There are \\boxed{12} cows and \\boxed{8} chickens.",
        "There are 12 cows, so there are **8** chickens.",
        "Cows: 12\n**Chickens: 8**",
        "### Cows\n12\n\n### Chickens\n**8**",
        "**8** chickens live with 12 cows.",
        '{"cows": 12, "result": 8}',
        '{"final_cows": "12", "result": 8}',
        "Answer: 8 is tempting, but 20 - 8 = 12.",
        "Answer: 8 is what you might expect, but the farm has 12.",
        "You need 12 coops. Some would say the answer is 8.",
        "The answer is 8 only if they share. They do not, so it takes 12 days.",
        "**Answer:** 8 cartons, with 12 eggs left over",
        "Subtotal answer: 8\nPlus the 4 extra cups\nGrand total: 12",
        "Each coop holds \\boxed{8}. The farm has 12 cows.",
        "There are 12 cows, and 20 - 12 = 8. So the cows outnumber the 8 chickens.",
        "Raj gets $15 back. The notebooks cost 2 × 4 = **$8**.",
        "Raj gets $15 back. Notebooks: 2 × 4 = 8.\nSo they cost $8.",
        "It is \\boxed{12} dollars.\n\n(With simple interest it would be \\boxed{8}.)",
        "The ride costs $35.\n\nIf the $3 is charged once:\n\n$$3 + 5 = \\boxed{8}$$",
        "12 slices, since the half doesn't count. Otherwise, the answer would be 8.",
        "Answer: about 8 (exactly 7.5)",
        "20 - 12 = 8\n\nTherefore, Ana has read 8 pages, leaving 12.",
        "(18 + 6) / 3 = 8\n\nSo they pay **$8 in total**, or about $2.67 each.",
        "The baker needs nine boxes of 8 muffins.",
        "Initial answer: 8\nSecond try: 12",
        "16 / 2 = 8\n\nWith a spare, you need nine buses.",
        "Answer: The farm has 24 / 2 = 12 cows, which leaves 20 - 12 = 8 chickens.",
    ],
)
def test_a_last_result_passes_with_a_mark_where_the_reply_states_another_number(text):
    assert final_number(text) == 8
    assert scored(text) == (1, True)


@pytest.mark.parametrize(
    "text",
    [
        "There are 8 chickens.",
        "Answer: 8\n\nSource: page 12",
        "The answer is 8.\n\nExplanation:\n1. Take 3 boxes.\n2. Add 5.",
        "There are 12 cows, and 20 - 12 = 8.\nSo he would need \\boxed{8} coops.",
        "Answer: 8\n\nThere are 12 cows, and 20 - 12 = 8 in 2 coops.",
        "**8 chickens.** The other 12 are cows.",
        "Answer: 8 chickens in 2 coops (4 each)",
        "Answer: 8, since the other 12 are cows.",
        '{"cows": 12, "answer": 8}',
        '{"result": 8, "confidence": 0.9}',
        "She has 20 - 12 = 8 chickens.",
        "Two coops of 4 hens hold 2 × 4 = 8.",
        "Step 1: 3 × 4 = 12. Then 20 - 12 = 8.",
        "There are 12 cows. That leaves 20 - 12 = **8** chickens.",
        "There are 12 cows, and 20 - 12 = 8.\nTherefore, there are 8 chickens.",
        "There are 12 cows, and 20 - 12 = 8 is what the 1 farm has left.\nTherefore, there are 8 chickens.",
        "There are 12 cows, and 20 - 12 = 8.\nA: 8",
        "There are 12 cows, and 20 - 12 = 8.\nAnswer: She has 20 - 12 = 8 chickens.",
        '{"why": "There are 12 cows. That leaves 20 - 12 = 8.", "chickens": 8}',
    ],
)
def test_a_number_that_the_reply_singles_out_passes_with_none(text):
    assert scored(text) == (1, False)


@pytest.mark.parametrize(
    ("question", "text", "is_marked"),
    [
        ("Half are boys. How many girls are in the class?", "Answer: 8 boys", True),
        ("Half are boys. How many girls are in the class?", "There are 8 boys in the class.", True),
        ("Half are boys. How many girls?\nSubtract the boys, which gives 8.", "Answer: 8 boys", True),
        ("How many girls are there?", "The girls are 20 - 8 = 12.\nSo the boys are \\boxed{8}.", True),
        ("How many children came?", "Answer: 8 kids", False),
        ("How many apples are left?", "The answer is 8 because she ate the rest.", False),
        ("How many litres does it need?", "It needs **8 gallons**.", True),
        ("How many pounds is it?", "Answer: 8 lbs", False),
        ("How many large red marbles has she?", "Answer: 8 marbles", False),
        ("How many girls are there?", "The boys are 8 - 2 = 6 and the girls 6 + 8 = 14.\nSo \\boxed{8} boys", True),
        ("How many girls are in the class?", "There are 12 girls. The boys number \\boxed{8}.", True),
        ("How many weeks does it take?", "Answer: 8 days", True),
        ("How many dollars do you save?", "The savings are $60, leaving a price of \\boxed{8}.", True),
        ("How much did she pay?", "She paid $12, so her change is \\boxed{8}.", True),
        ("How many girls are in the class?", "There are 12 boys.\nAnswer: 8 girls", False),
        ("How many girls are in the class?", "There are 12 boys. For the girls, 20 - 12 = 8.\nAnswer: 8 pupils", False),
        ("How many girls are in the class?", "Of 20, 12 are not girls.\nAnswer: 8", False),
        ("How many red marbles has she?", "Answer: 8 marbles", False),
        ("How much did she pay?", "She pays $4 each, so she paid \\boxed{8}.", False),
        ("How much does it cost?", "Answer: 8 dollars", False),
        ("How many minutes does it take?", "Time = 40 / 5 = 8 min", False),
        ("How many litres does it need?", "Answer: 8 liters", False),
        ("How many pens has she?", "She has **8** after the sale.", False),
        ("How far did he walk?", "Answer: 8 miles", False),
    ],
)
def test_a_pass_is_marked_if_its_number_is_given_for_another_thing_than_was_asked(question, text, is_marked):
    assert scored(text, question=question) == (1, is_marked)


def test_a_supposed_answer_does_not_overrule_the_right_one():
    assert scored("She has $8 left. Had she spent nothing, the answer would be $12.") == (0, True)


def test_an_opening_number_that_the_case_did_not_give_may_be_the_answer():
    text = "There are 12 cows. 20 - 12 = 8. So there are 8 chickens."
    assert scored(text) == (1, False)
    assert scored(text, question="Of 20 animals with 56 legs, how many are cows?") == (1, True)


def test_a_pass_is_not_marked_if_the_other_number_would_pass_too_or_is_in_the_expected_answer():
    def near(prediction: str, expected: float) -> bool:
        return abs(final_number(prediction) - expected) < 5

    def same(prediction: str, expected: str) -> bool:
        return final_number(prediction) == final_number(expected)

    text = "There are 12 cows. That leaves 20 - 12 = 8 chickens."
    assert scored(text, near) == (1, False)
    assert scored("Answer: 8", same, text) == (1, False)


def test_a_gain_that_rests_on_such_passes_gets_no_verdict_and_a_wider_one_does(cli):
    run("a", wrong=range(30))
    run("b", open_ended=range(30))
    run("c", open_ended=range(3))
    assert column("b", "correct") == ["1"] * 60
    (close,) = cli("compare", "a", "b", "--json").json["comparisons"]
    assert (close["verdict"], close["rests_on_reading"], close["difference_range"]) == ("unclear", True, [0, 0.5])
    assert (close["candidate_mean"], close["if_wrong"]) == (1, [0.5, 0.5])
    assert "50.0%–100.0%" in cli("compare", "a", "b").out
    assert "50.0%–100.0%" in cli("list").out
    assert close["gained"] == []
    assert cli("compare", "a", "c", "--json").json["comparisons"][0]["verdict"] == "better"


def test_such_passes_of_the_base_give_no_loss_but_fail_the_gate(cli):
    run("a", open_ended=range(30))
    run("b", wrong=range(30))
    ran = cli("compare", "a", "b", "--gate", "--json")
    assert (ran.json["comparisons"][0]["verdict"], ran.code) == ("unclear", 1)


def test_the_same_words_in_both_runs_are_right_or_wrong_together(cli):
    run("a", open_ended=range(30), wrong=range(40, 60))
    run("b", open_ended=range(30))
    run("c", open_ended=range(30), thing="hens")
    (same,) = cli("compare", "a", "b", "--json").json["comparisons"]
    assert (same["verdict"], same["if_wrong"]) == ("better", pytest.approx([10 / 60, 0.5]))
    assert cli("compare", "b", "c", "--json").json["comparisons"][0]["difference_range"] == [-0.5, 0.5]


def test_a_run_with_no_mark_could_lead_one_that_has_such_passes(cli):
    run("a", open_ended=range(30))
    run("b", wrong=range(6))
    run("c", wrong=range(50))
    said = cli("compare", "a", "b", "c").out
    assert "But b could lead, with 90.0%" in said and "No candidate is shown to beat the base" in said


def test_a_category_is_not_weakest_for_such_passes(cli):
    cases = [case | {"kind": "ab"[case["id"] >= 30]} for case in CASES]
    spec = Eval(
        "farm",
        cases,
        lambda question: reply(int(question), open_ended=range(30), wrong=range(50, 60)),
        [correct],
        by="kind",
    )
    spec.run(name="a", out=Path.cwd())
    assert "weakest in b" in " ".join(cli("compare", "a", "--floor", "0.1", "--json").json["conclusion"])


def test_code_that_turns_a_replayed_answer_into_such_a_pass_fails_the_check(cli, provider):
    async def answer(question: str) -> str:
        await complete(question, model="gpt-4o")
        return reply(int(question), open_ended=changed)

    changed, spec = (), Eval("farm", CASES, answer, [correct])
    cli("--name", "a", on=spec)
    cli("accept", "a", on=spec)
    changed = range(2)
    assert cli("check", on=spec).code == 1


def test_answers_that_may_be_misread_cast_no_doubt_on_the_expected_one(cli):
    def answer(question: str, model: str) -> str:
        return (
            f"{int(question) + 100} are left. Selling 5 more leaves {int(question) + 100} - 5 = {int(question) + 95}."
        )

    ran = cli("--model", "gpt-4o", "--model", "o3", on=Eval("farm", CASES, answer, [correct]))
    assert "may be misread" in ran.out and "doubtful" not in ran.out


def test_a_floor_must_hold_without_such_passes(cli):
    run("a", open_ended=range(30))
    assert cli("compare", "a", "--floor", "0.5").code == 0
    ran = cli("compare", "a", "--floor", "0.9")
    assert ran.code == 1 and "could not be checked" in ran.out + ran.err


def test_the_share_that_always_passes_is_a_range_too(cli):
    run("a", {"repeats": 2}, open_ended=range(30))
    assert cli("compare", "a", "--floor", "0.5").out.count("50.0%–100.0%") >= 3


@pytest.mark.parametrize(("open_ended", "stops_early"), [((), True), (range(60), False)])
def test_such_passes_win_no_race(cli, open_ended, stops_early):
    def answer(question: str, size: str = "small") -> str:
        return reply(int(question), wrong=range(60)) if size == "small" else reply(int(question), open_ended=open_ended)

    spec = Eval("farm", CASES, answer, [correct])
    runs = cli("--set", "size=small", "--set", "size=large", "--race", "--json", on=spec).json["runs"]
    assert (min(each["rows"] for each in runs) < 60) == stops_early
