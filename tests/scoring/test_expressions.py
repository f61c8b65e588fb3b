"""Answers that are more than a number, and comparisons in which neither side is one."""

import json
from pathlib import Path

import pytest
from openai import AsyncOpenAI

from tastetest import Eval, complete, final_number

EXPRESSIONS = [
    *[
        "(2,4)",
        "(3,4]",
        "(1,200)",
        r"\left( \frac{7}{2}, -1 \right)",
        r"(4,\infty)",
        r"x \in [-1,8]",
        "4, 6, 9",
        "2,-5",
    ],
    *["5r^5", "2R^2", "5x - 7y + 4 = 0", "y = 3x + 1", "x^3+2x-9", "17_8", r"2\sqrt{5} + 1"],
    r"\begin{pmatrix} 1 \\ -3 \end{pmatrix}",
]
NUMBERS = {
    **{"x = 5": 5, r"7\mbox{ cm}^2": 7, "5m^2": 5, "20°C": 20, r"\frac9{10}": 0.9, r"\frac{30}4\text{ degrees}": 7.5},
    **{r"1,\! 000,\! 000": 1e6, "4.5e3": 4500, r"3 \times 6 = 18": 18, r"8 \text{ t}": 8},
}
FORMS = [r"\boxed{%s}", "The answer is $%s$.", "Answer: %s", "%s", r"So we get \(%s\)."]


@pytest.mark.parametrize("form", FORMS)
def test_an_expression_is_no_number(form):
    assert {text: final_number(form % text) for text in EXPRESSIONS} == dict.fromkeys(EXPRESSIONS)
    assert {text: final_number(form % text) for text in NUMBERS} == NUMBERS


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("The point is (2,4).", None),
        *[(text, None) for text in (r"\boxed{-2,1}", r"\boxed{x = 1,2}", "The answer is $-2, 1$.", r"So \(3,5\).")],
        *[
            (text, 2.5)
            for text in (r"\boxed{2{,}5}", r"\boxed{2,5 \text{ km}}", "<answer>2,5</answer>", "1,5$ + 1$ = 2,5$")
        ],
        (r"\boxed{-1,250}", -1250),
        (r"\boxed{x + y = 3}", None),
        (r"\boxed{3t}", None),
        ("The answer is $a + b = 7$.", 7),
        ("She keeps the rest (1,250).", 1250),
        ("The answer is 5 a day.", 5),
        ("Answer: 5 T-shirts", 5),
        ("Answer: 7 U.S. dollars", 7),
        ("The answer is 12 x-rays.", 12),
        ("Answer: 25c", 25),
        ("Answer: 18 (2x = 36)", 18),
    ],
)
def test_numbers_beside_expressions(text, number):
    assert final_number(text) == number


def test_two_texts_without_a_number_are_not_equal():
    def plain(prediction: str, expected: str) -> bool:
        return final_number(prediction) == final_number(expected)

    def named(prediction: str, expected: str) -> tuple[bool, str]:
        given, right = final_number(prediction), final_number(expected)
        return given == right, "compared"

    def trimmed(prediction: str, expected: str) -> bool:
        given, right = map(final_number, (prediction[1:], expected))
        return given == right

    def careful(prediction: str, expected: str) -> bool:
        if final_number(expected) is None:
            return final_number(prediction) is None and expected in prediction
        return final_number(prediction) == final_number(expected)

    pairs = [("I do not know.", r"3\sqrt{13}"), (r"It is 3\sqrt{13}", r"3\sqrt{13}"), ("It is 2125.", "2,125")]
    rows = [{"question": answer, "expected": expected} for answer, expected in pairs]
    frame = Eval("a", rows, lambda question: question, [plain, named, trimmed, careful]).run()
    assert list(frame["plain"]) == list(frame["named"]) == list(frame["trimmed"]) == [0, 0, 1]
    assert "Neither the answer" in frame["plain_reason"][0]
    assert list(frame["careful"]) == [0, 1, 1]


def same_number(first, second):
    return final_number(first) == final_number(second)


PAIRS = [("I do not know.", r"3\sqrt{13}"), (r"It is 3\sqrt{13}", r"3\sqrt{13}"), ("It is 4.", "4"), ("", "x + y")]
ROWS = [{"question": answer or " .", "expected": expected} for answer, expected in PAIRS]


def test_two_missing_numbers_are_unequal_wherever_they_are_compared():
    def helped(prediction: str, expected: str, unit: str | None = None) -> bool:
        return unit is None and same_number(prediction.lower(), expected.lower())

    async def waits(prediction: str, expected: str) -> bool:
        return same_number(prediction, expected)

    def keys(prediction: str, expected: str) -> dict:
        same = same_number(prediction, expected)
        return {"right": same, "errors": 1 - same, "short": len(prediction) < 50}

    def among(prediction: str, expected: str) -> bool:
        return final_number(prediction) in {final_number(choice) for choice in expected.split("|")}

    frame = Eval("a", ROWS, lambda question: question, [helped, waits, keys, among]).run()
    for name in ("helped", "waits", "keys.right", "among"):
        assert list(frame[name]) == [0, 0, 1, 0]
    assert list(frame["keys.errors"]) == [1, 1, 0, 1]
    assert list(frame["keys.short"]) == [1, 1, 1, 1]


def test_a_metric_that_handles_missing_numbers_keeps_its_scores():
    def no_answer(prediction: str, expected: str) -> bool:
        given, right = final_number(prediction), final_number(expected)
        return expected in prediction if given is None else given == right

    def neither(prediction: str, expected: str) -> bool:
        given, right = final_number(prediction), final_number(expected)
        return expected in prediction if given is None and right is None else given == right

    def abstains(prediction: str, expected: str) -> bool:
        given, right = final_number(prediction), final_number(expected)
        return given is None if right is None else given == right

    frame = Eval("a", ROWS, lambda question: question, [no_answer, neither, abstains]).run()
    assert list(frame["no_answer"]) == list(frame["neither"]) == [0, 1, 1, 0]
    assert list(frame["abstains"]) == [1, 1, 1, 1]


@pytest.mark.parametrize("own_client", [False, True])
def test_the_check_for_missing_numbers_pays_for_no_call_twice(provider, own_client):
    async def ask(text):
        if not own_client:
            return (await complete(text)).text
        async with AsyncOpenAI() as client:
            messages = [{"role": "user", "content": text}]
            stream = await client.chat.completions.create(model="gpt-6-luna", messages=messages, stream=True)
            return "".join([choice.delta.content or "" async for chunk in stream for choice in chunk.choices])

    async def both(prediction: str, expected: str) -> dict:
        verdict = await ask(f"Is this polite? {prediction}")
        return {"right": same_number(prediction, expected), "polite": verdict == "yes"}

    provider.respond = lambda call: "yes"
    frame = Eval("a", ROWS[:1], lambda question: question, [both]).run()
    assert (frame["both.right"][0], frame["both.polite"][0], len(provider.calls)) == (0, 1, 1)
    (line,) = next(Path().rglob("*.calls.jsonl")).read_text().splitlines()
    assert len(json.loads(line)["calls"]) == 1
