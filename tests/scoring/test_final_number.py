import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from tastetest import final_number

MARKED = {
    r"We get \boxed{41} after 2 tries.": 41,
    r"\boxed{4}, or rather \boxed{5}": 5,
    r"\boxed{4}. That was wrong. Final answer: 6": 6,
    r"\boxed{4}. This answer is 2 more than before.": 4,
    r"\boxed{x = -8}": -8,
    r"\boxed{\$1{,}040.50}": 1040.5,
    r"\boxed{\textbf{62}\%}": 62,
    r"\boxed{45^\circ}": 45,
    r"It goes in \boxed{}: 31": 31,
    r"6 times 9 is \boxed{5": None,
    r"6 rows, \boxed{\text{none}}": None,
    r"\boxed{2, 3}": None,
    r"\boxed{x=2, y=3}": None,
    "**Answer:** 27 pens in 3 boxes": 27,
    "Answer:\n\n$$27$$\n\nChecked 2 times.": 27,
    "## Answer\n27, in 3 steps": 27,
    "The answer is 27 because 30 - 3 = 27 and 3 are lost.": 27,
    "The answer is **27** (9 x 3).": 27,
    "Answer: 9 * 3 = 27": 27,
    "Answer: 3 * (4 + 5) = 27": 27,
    "Answer: she keeps 27 pens.": 27,
    "Answer: in 3 days she has 27.": 27,
    "Answer: 3 rows of 9 make 27.": None,
    "Answer: 27 or 28": None,
    "Answer: 27, 28": None,
    "Answer: 20-30": None,
    "Answer: 2 hours 15 minutes": None,
    "Answer: 27. This answer is right for all 3 rows.": 27,
    "There are 3 rows. Answer: unknown": None,
    "The answer is not 26, it is 27.": 27,
    "Answer: 27. If the answer is 28, I erred.": 27,
    "Réponse : 27 stylos pour 3 élèves": 27,
    "La réponse est 2,5. Voir page 4.": 2.5,
    "<answer>27</answer> 90% sure": 27,
    '{"answer": 27, "confidence": 0.9}': 27,
    "9 * 3\n#### 27\nChecked 2 times": 27,
    "#### 1. Count\nThere are 27.": 27,
    "She has **27** pens in 3 boxes.": 27,
}
SIGNS = {
    "about −3.5": -3.5,
    "down to –12 °C": -12,
    "it is negative 4": -4,
    "x = - 4": -4,
    "a loss: $-40": -40,
    "温度是-4度": -4,
    "years 1990–1995": None,
    "5%-8%": None,
    "Left:\n- 14 pears": 14,
    "- 14": 14,
    "the total—14": 14,
    "31 cases of COVID-19": 31,
}
FRACTIONS = {
    "2 3/4 miles": 2.75,
    "-2 3/4": -2.75,
    "2-3/4 inches": 2.75,
    "2 and 3/4": 2.75,
    "2¾": 2.75,
    "-¼": -0.25,
    "¹⁄₈": 0.125,
    r"$2\frac{3}{4}$": 2.75,
    r"\boxed{-\dfrac{1}{8}}": -0.125,
    r"\frac12": 0.5,
    "1/0": None,
    r"\frac{x}{4}": None,
    r"\frac{1+x}{4}": None,
}
GROUPS = {
    "₹12,34,567.50": 1234567.5,
    "CHF 7'400.25": 7400.25,
    "7’400": 7400,
    "7 400 000 habitants": 7400000,
    "7\u202f400,5": 7400.5,
    "740 000": 740000,
    r"7,\!400": 7400,
    "7.400.000": 7400000,
    "0,125": 0.125,
    "in 2019 **450** came": 450,
    "on day 2 450 came": None,
    "10 20 300": None,
    "4, 450": None,
    "120 340 560": None,
    "٣٫٥": 3.5,
    "１，２００円": 1200,
    "๔๒": 42,
}
POWERS = {
    "2.2e-3": 0.0022,
    "1.1 × 10⁵ m": 110000,
    r"6 \cdot 10^{-2}": 0.06,
    "3x10^4": 30000,
    "10^3": 1000,
    "1.3 million people": 1300000,
    "9^999999999": None,
    "81 m²": 81,
    "81 cm^3": 81,
    "81 m s^-1": 81,
    "81 m·s⁻¹": 81,
    r"81\,\mathrm{m\,s^{-2}}": 81,
    r"81 \text{ m}^{2}": 81,
    "6 L/100 km": 6,
}
EXPRESSIONS = dict.fromkeys(
    [
        "5√3",
        r"\sqrt{7}",
        r"4\pi",
        "π/2",
        "8 + 9",
        "9 - 8",
        "at 4:45",
        "1/2/2031",
        "2031-02-01",
        "v 1.2.3",
        r"\boxed{5!}",
        "2^{n+1}",
    ]
)


@pytest.mark.parametrize(("text", "number"), (MARKED | SIGNS | FRACTIONS | GROUPS | POWERS | EXPRESSIONS).items())
def test_the_right_number_or_none(text, number):
    assert final_number(text) == number


@seed(1)
@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from(["", ",", "'", "\u202f", "{,}", r"\,"]),
    st.sampled_from("-−–"),
    st.sampled_from([r"\boxed{%s} in 3 steps", "Answer: %s m², see page 2", "2 rows\n#### %s", "The area is %s cm^2."]),
)
def test_any_whole_number_is_read_back(number, separator, minus, frame):
    assert final_number(frame % f"{number:,}".replace(",", separator).replace("-", minus)) == number


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("The answer is 12. Wait, I made a mistake. It should be 15.", None),
        ("**18**\n\nHmm, on second thought the muffins use 3 eggs, so it's 20.", None),
        ("**18**\n\nLet me verify: 13 x 2 = 26. So it's actually 26.", None),
        ("She makes **$18** a day.\n\nConfidence in my answer: 95%", 18),
        ("The answer is 18. It's really that simple: just 2 steps.", 18),
        ("The answer is 12. Wait, let me check: 3 x 4 = 12.", 12),
        ("The answer is 12. Oops. The answer is 15.", 15),
        ("Answer: less than 5", None),
        ("Answer: at least **5**", None),
        ("Answer: up to 5", None),
        ("Answer: > 5", None),
        ("Answer: 5 or more", None),
        ("It is between 3 and 5.", None),
        ("Réponse : moins de 5", None),
        ("That adds up to 5.", 5),
        ("The result is 42.\nConfidence: 95%", 42),
        ("It is 42. I am 90% sure.", 42),
        ('{"result": 42, "confidence": 0.9}', 42),
        ('{"result": 42, "steps": 3}', 42),
        ('{"total": 42, "steps": 3}', None),
        ("It is 42 [1].", 42),
        ("It is 42.[1][2]\n[1] Atlas, 2019", 42),
        ("The answer is [42]", 42),
    ],
)
def test_retractions_bounds_and_asides_are_not_the_answer(text, value):
    assert final_number(text) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("She can spend $20 on 4 books.", None),
        ("She has $20, and 20 / 5 = 4.\nShe can spend $20 on 4 books.", 4),
        ("4 x $5 = $20\nShe can spend $20 on 4 books.", 20),
        ("8 pairs at $8 = $64\nKylar pays $64 for 16 glasses.", 64),
        ("Glasses = 16\nCost = 8 x 8 = 64\nAnswer: Kylar pays $64 for 16 glasses.", 64),
        ("16 - 7 = 9 eggs\nShe earns $18 from 9 eggs.", None),
        ("Time = 10 / 5 = 2\nHe walks 10 miles in 2 hours.", 2),
        ("The chance is 3/8, or 37.5%.", None),
        ("It takes 90 minutes, or 1.5 hours.", None),
    ],
)
def test_of_two_readings_only_the_working_can_choose(text, value):
    assert final_number(text) == value
