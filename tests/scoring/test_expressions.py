"""Answers that are more than a number, and comparisons in which neither side is one."""

import pytest

from tastetest import Eval, final_number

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
            for text in (r"\boxed{2{,}5}", r"\boxed{2,5 \text{ km}}", "<answer>2,5</answer>", "1,5$ ou 2,5$")
        ],
        (r"\boxed{-1,250}", -1250),
        (r"\boxed{x + y = 3}", None),
        (r"\boxed{3t}", None),
        ("The answer is $a + b = 7$.", 7),
        ("She keeps the rest (1,250).", 1250),
        ("With $2x = 10$, there are 5 cats.", 5),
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
