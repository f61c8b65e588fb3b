"""`final_number` on replies that each rest on one exception to a more general rule."""

import pytest

from tastetest import final_number


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("She makes **$18** a day. Here is the", 18),
        ("She makes **$18** a day. So no one loses.", 18),
        ("Answer: 18\n\nWith tax it would be **20**.", 18),
        ("Answer: 18\n\n- Eggs: **9**", 18),
        ("9 * 2 = 18. That is 18 dollars.", 18),
        ("Therefore, 3 * 2 = 6. The total is 6 + 4 = 10.", 10),
        ("3 x 20 = 60\nIl paie 60 € pour 3 chemises à carreaux.", 60),
        ("She has **4** bags.\n\n3 + 5 = 8\n\nSo she has **8** pears.", 8),
        ("We get 5.0 * 20 = 100.00.\nShe walks 100 m in 5 minutes.", 100),
    ],
)
def test_the_answer_is_read(reply, number):
    assert final_number(reply) == number


@pytest.mark.parametrize(
    "reply",
    [
        "9 * 2 = 18\n\nSo it is not 18.",
        "We add them: 24 + 6 = 30.\nThis checks out: 30 - 6 = 24",
        "He sells them at 20 × 10 = $200 for a profit of $80.",
        "We have 9 + 15 = 24 litres.\nSo he pours 15 into those 24 litres.",
        "We get 13 * 2 = 26. So she makes 26 dollars. If tax is added, 26 + 2 = 28.",
        "We have 7 hours, and 4 + 3 = 7.\n5 * 4 = 20 miles.\nHe adds the miles for all 7 hours, in total.",
    ],
)
def test_a_denial_an_aside_or_an_earlier_step_is_no_answer(reply):
    assert final_number(reply) is None
