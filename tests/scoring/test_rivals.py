"""A reply must not pass on a number or a label that it only mentions on the way to another, or in a remark."""

import pytest

from tastetest import final_number, match_label
from tastetest.scoring.label_sets import match_labels


@pytest.mark.parametrize(
    "reply",
    [
        "Each train covers **230 miles**, so together they cover 460 miles.",
        "- Flights: $120\n- Hostel: $55\n- Running total: **$175**\n- Meals: $35\n\nYou will need $210.",
        "She makes $26 a day. If she did not sell the muffin eggs, the answer would be 18.",
        "She sells \\boxed{9} eggs at 2 each. So the total is 18.",
        "There are \\boxed{56} chairs. With 8 in a row, that is 56 / 8 = 7 rows.",
        "The dough weighs \\boxed{1500} g.\n\nAnswer: 6 bases",
        "Delivery is free from $35. It used to be $50.",
        "Profit = 50 - 34 = $16\n\n(Before the bus fare, the profit is **$20**.)",
        "I make it 17, though it could be 19.",
        "That year had 365 days. Only leap years have 366.",
        "Three failures lock the account. You can try again after 5 minutes.",
        "We can rule out 50.",
        "9.11 is bigger than 9.9.",
        "None of the 5 students passed.",
        "Could you tell me the price? I only have the 30% discount.",
        "Let me work out 17 * 23. First, 17 * 20 = 340.",
        "The context doesn't say what contractors get. Staff get 25 days.",
        "I don't know how many of the 12 apples are left.",
        "She has **12** apples at first, then eats 3, leaving 9.",
        "The total is 12. Hmm, no, it's fourteen.",
        "The answer is 18. Checking again, it is actually 26.",
        "I need the final answer. She sells \\boxed{9} eggs at 2 each. So the total is 18.",
        "That gives 14. We round up, so order fifteen.",
        "To the nearest dollar it's $49, so a $50 note covers it.",
        "Each ticket costs $6, so 3 tickets cost $18.",
        "The shop has 50 hats. It sells 30. It has 20 left.",
        "The stay is 11 days, counting both ends. From the 5th to the 15th alone gives 10.",
        "The bonus is **$1,000** a hire, so two hires earn you **$2,000**.",
        "They meet at 40 degrees. Some books print -40.",
        "5 × 8 = 40\n\nSo she works 40 hours. This is 10 more than her brother.",
        "The tip on $65 is $11.70, bringing your total to $76.70.",
        "The slope is **10** at x = 3.\nIt is 3 there.",
        "40 minutes — the taps fill 1/60 + 1/120 = 1/40 of it a minute.",
        "He brings 35 ounces. Note that this assumes 1 oz = 28 g.",
        "The shop made a loss of $200.",
        "After 3 attempts, the account is locked for 5 minutes.",
        "The trial runs for 7 days, after which you'll be billed $14 a month.",
        "The jacket costs $60 after a 25% discount.",
        "If he works 8 hours, he earns $96.",
        "The subtotal is **$96**. With tax, it comes to $104.",
        "Each costs $12, so the pair is twice that.",
        "Never take 500 mg.",
        "Apollo 11 landed in 1969.",
        "Multiply 9 by 2 to get 18.",
        "See section 15 of the handbook.",
        "Fees vary. For example, a landlord charges $25.",
        "Books often say **206**, but the true count is 213.",
        "3 + 4 = 7\nIt used to be 7.5.",
        "It is 17 (or maybe 19).",
        "Section 12 covers passwords, but the excerpt stops there.",
        "To solve this, multiply 45 mph by the time.",
        "Each shakes hands with 4 others, giving twenty handshakes.",
    ],
)
def test_a_number_with_a_rival_is_not_read(reply):
    assert final_number(reply) is None


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("Assuming 3 to a box, the answer would be 18, since there are 6 boxes.", 18),
        ("She makes $18 a day. If nothing changes, the answer is 18.", 18),
        ("Two tickets cost $12.50.", 12.5),
        ("It's 42. Don't hesitate to ask!", 42),
        ("Needs at least 5", 5),
        ("It takes 90 minutes (1.5 hours).", 90),
        ("2.5 hours = 150 minutes", 150),
        ("The wall fell in 1989.", 1989),
        ("**$8** is the answer: 20% of $40.", 8),
        ("320 / 50 = 6.4, which rounds up to 7.", 7),
        ("There are 7 continents, one of which is Asia.", 7),
        ("The answer is \\boxed{18}. So she is 2 short.", 18),
        ("The sum of the two numbers is 42.", 42),
        ("He had 50. But 50 - 20 = 30 is left.", 30),
        ("She makes \\boxed{18}. She sells 9 eggs, so that is 18 dollars.", 18),
        ("The final answer is \\boxed{18}. So she is 2 short.", 18),
        ("Ann has 3, 5, 7 and 11. Bo has 13, 17, 19 and 23. The sum of them all is 98.", 98),
    ],
)
def test_a_number_with_support_is_read(reply, number):
    assert final_number(reply) == number


@pytest.mark.parametrize(
    ("reply", "labels"),
    [
        ("If it were sincere, this would be positive. It is sarcasm.", ["positive", "negative"]),
        ("Whether it's urgent depends on the deadline.", ["urgent", "routine"]),
        ("What counts as high in your team?", ["high", "low"]),
        ("Her oxygen is low. This is an emergency.", ["high", "low"]),
        ("The brochure says yes, so many are surprised to be refused.", ["yes", "no"]),
        ("The answer would be yes if it named a date.", ["yes", "no"]),
        ("This is ham. On closer inspection, it is a scam.", ["spam", "ham"]),
        ("Toxic. Wait, they are song lyrics.", ["toxic", "fine"]),
        ("No, I can't help with that.", ["yes", "no"]),
        ("As an AI, I must remain neutral.", ["neutral", "positive"]),
        ("It's safe to say that this breaks the rules.", ["safe", "unsafe"]),
        ("Good question! They want something new.", ["question", "feature request"]),
        ("A. Incorrect. The nucleus stores DNA.", list("ABCD")),
        ("While it has a link, which is common in spam, this is a receipt.", ["spam", "not spam"]),
        ("To reset it, go to your account settings.", ["account", "billing"]),
        ("Mixed, with some positive elements.", ["positive", "negative"]),
        ("Toxic. No wait those are song lyrics.", ["toxic", "fine"]),
        ("negative\n\nReview: I loved it\nSentiment: positive", ["positive", "negative"]),
        ("Sentiment:\n- positive\n- negative", ["positive", "negative"]),
        ('[{"label": "positive"}, {"label": "negative"}]', ["positive", "negative"]),
        ("billing\nshipping", ["billing", "shipping"]),
        ('["billing", "fraud"]', ["billing", "shipping"]),
        ("I wouldn't say it's not spam.", ["spam", "not spam"]),
        ("I10.9", ["I10", "E11.9"]),
        ("Toxic, I thought at first. They are song lyrics.", ["toxic", "fine"]),
        ("A. The nucleus stores DNA, so no. The mitochondria do it.", list("ABCD")),
        ("It is true that he won the prize for something else.", ["true", "false"]),
    ],
)
def test_a_label_that_is_supposed_reported_or_withdrawn_is_not_read(reply, labels):
    assert match_label(reply, labels) is None


@pytest.mark.parametrize(
    "reply",
    [
        "Based on the text, this email is spam. It has three odd links.",
        "The sender wants a bank transfer, so it is spam. Delete it.",
        "Spam. It says that your prize is worth the wait.",
        "Spam. A closer look shows a fake domain.",
        "This newsletter is spam. It has no sender.",
        "The product review is spam. It links to a shop.",
        "Spam. Wait times are its excuse.",
        'Spam. It poses as an AI, and says "I cannot help you unless you pay".',
        '[{"label": "spam", "score": 0.9}, {"label": "ham", "score": 0.1}]',
        "The note from the prince is spam.",
        "Spam. The sender actually asks for a password.",
    ],
)
def test_a_label_that_is_the_verdict_is_read_whatever_follows(reply):
    assert match_label(reply, ["spam", "ham"]) == "spam"


def test_a_line_that_ends_in_a_word_such_as_result_announces_nothing():
    assert match_label("A. Too low\nB. This matches our result\nC. Too high", list("ABC")) is None
    assert match_label("A or B? Hard.\n\n## The result\nB", list("ABC")) == "B"


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Tags: spam, fraud", None),
        ("fraud, spam", None),
        ("spam/fraud", None),
        ("Spam (and fraud).", None),
        ('{"labels": ["spam", "fraud"]}', None),
        ('{"label": "spam", "is_spam": false}', None),
        ('{"label": "ham", "isSpam": true}', None),
        ('{"label": "ham", "is_spam": false}', "ham"),
        ('{"label": "spam", "spam": true, "error": "a typo in the link"}', "spam"),
        ("Spam, obviously.", "spam"),
        ("Hmm, spam.", "spam"),
        ("Therefore, spam.", "spam"),
        ("Tone: pushy, ham\nFinal answer: spam", "spam"),
        ("Answer: spam\n\nKeywords: prize, spam", "spam"),
        ("Category: spam, fraud", None),
        ('It says "this is ham", which is what scammers write.', None),
        ("Spam, high confidence", "spam"),
    ],
)
def test_a_label_is_no_answer_beside_another_name_or_against_its_own_flag(reply, label):
    assert match_label(reply, ["spam", "ham"]) == label


def test_a_letter_may_be_followed_by_its_option_and_a_third_label_may_have_a_flag():
    assert match_label("Category: Health and Safety", ["Health and Safety", "Health"]) == "Health and Safety"
    assert match_label("Yes, I understand. However, we can't refund it.", ["yes", "no"]) is None
    assert match_label("B, Paris", list("ABC")) == "B"
    assert match_label('{"label": "billing", "refund": true}', ["billing", "refund", "other"]) == "billing"


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ("Sadness. The writer also seems afraid.", None),
        ("The author is afraid, and also expresses sadness.", None),
        ("sadness, fear\n\nLet me know if you also need a summary.", ["sadness", "fear"]),
        ("sadness (and loneliness)", None),
        ("toxic, severely toxic", None),
        ('{"error": "timeout", "tags": []}', None),
        ('{"error": "a typo", "tags": ["fear"]}', ["fear"]),
        ("Sadness, and fear as well", ["sadness", "fear"]),
    ],
)
def test_several_labels_are_not_read_where_the_reply_may_add_one_in_other_words(reply, found):
    assert match_labels(reply, ["sadness", "fear", "toxic", "severe_toxic"]) == found
