"""Replies that say more than their answer: a setting, a check, a reason or a remark on each label."""

import json

import pytest

from tastetest import classification, final_number, match_keywords, match_label

LABELS = ["account", "billing", "shipping", "other"]
BOTH = ["billing", "shipping"]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("The total cost for **16 glasses** is **$64**.", 64),
        ("Kylar pays **$64** for **16 glasses**.", None),
        ("8 x 8 = 64\nKylar pays **$64** for **16 glasses**.", 64),
        ("He sells 3 boxes for $45.", None),
        ("3 x 15 = 45\nHe sells 3 boxes for $45.", 45),
        ("He runs 10 miles in 2 hours.", None),
        ("48 + 24 = 72 clips in 2 months.", 72),
        ("It takes 90 minutes (1.5 hours).", 90),
        ("Final answer: 3 shirts cost $45.", 45),
        ("Final answer: With a 20% discount, the price is $64.", 64),
        ("Final answer: The 5 friends each pay $12.", 12),
        ("Answer: 5 workers need 12 days.", None),
        ("Answer: 5 workers need **12** days.", 12),
        ("Answer: **5** workers need 12 days.", 5),
        ("Answer: 12 students scored above 90.", 12),
        ("Answer: 8 boxes of 12", 8),
        ("Answer: He sells 3 boxes for $45.", None),
        ("Answer: It takes 5 days to read the 100 pages.", 5),
        ("**Answer: 18**\n\nIf you meant weekly, the answer is 126.", 18),
        ("Answer: 18. If tax is included, the answer would be 20.", 18),
        ("The answer is 18. If tax is included, the answer is 20.", None),
        ("If she sells 9 eggs at $2, the answer is 18.", 18),
        ("Let me check if the answer is right. If so, the answer is 18.", 18),
        ("She makes **$18** a day.\n\n**Check:** 18 / 2 = 9 eggs", 18),
        ("So x = 5.\n\n### Verification\n\n- 2 * 5 = 10\n- 10 + 3 = 13", 5),
        ("16 - 7 = 9 eggs are left.\nNote: each costs $2.\nShe makes 9 x 2 = $18.", 18),
        ("9 eggs are left.\n\nCheck: 9 + 7 = 16\n9 * 2 = **18**", 18),
        ("Answer: 18\n\nCheck: 9 * 2 is 18, but oops, it should be 20.", None),
        ("Note: it is 18.", 18),
        ("It is 72.\n\nLet me know if you'd like 2 more examples!", 72),
        ("**42**\n\nHere's how: 6 boxes with 7 each.", 42),
        ("She has **9** eggs.\n\nSo she makes $18.", None),
        ("320 / 50 = 6.4, which rounds up to 7.", 7),
        ("50 x 4 = $200, for a profit of $80.", None),
        ("The next is 42. The gaps go 4, 6, 8, so the next gap is 10.", None),
        ("The total is $50.\n\nIf tax is included, it would be **$54**.", None),
        ("The answer is 36.\n\nIn minutes, the answer is 2160.", None),
        ("The answer is 18. Hmm, that forgets the muffins. So she makes **$10**.", None),
        ("Answer: $0.05\n\nThe intuitive answer is $0.10.", 0.05),
        ("\\boxed{13}\n\nIf breaking even counts, it would be \\boxed{12}.", None),
        ("\\boxed{2} or \\boxed{3}", None),
        ("Answer: x = 4, y = 7", None),
        ("The chance is 1 in 6.", None),
        ("Sorry, I can't see the image for question 4.", None),
        ("Step 1: Count them.\nStep 2: Now divide by the", None),
        ("### Answer\n\n16 - 7 = 9\n9 x 2 = 18\n\nShe makes **$18**.", 18),
        ("**Answer: 24**\n\n30 - 6 = 24\n24 - 2 = 22\n\nTherefore, she has **22** left.", None),
        ("Many people think the answer is 10. It really costs **5 cents**.", 5),
        ("Tom pays **$45**.\n\n- Price: $60\n- Discount: **$15**", None),
        ("She has 18 left.\n\nShe started with 30 and gave away 3 x 4 = 12.", None),
        ("So x = 6.\n\nTo confirm, 2(6) + 5 = 17.", 6),
        ("I need the price to work out the cost for 4 people. Could you give it?", None),
        ("The solutions are:\n- x = 2\n- x = 3", None),
        ("Answer: 3 friends will each pay $14.", None),
        ("Answer: 5 below zero", None),
        ("Here is your answer: 18\n\nIt took 3 steps and 2 tries.", 18),
        ("The area is **78.54 cm²** (using π ≈ 3.14).", 78.54),
        ("She has 6 miles left.\nShe must walk at **6 mph** to average **4 mph** overall.", None),
        ("100 x 101 / 2 = 5050.\n\nGauss found this when he was 9!", None),
        ("She has 18 left. I hope 3 steps were enough!", None),
        ("60 / 15 = 4. Then multiply by the price of $4, which gives", None),
        ("There are 86,400 seconds in a day (24 × 60 × 60).", 86400),
        ("**Answer: 1/6 ≈ 16.7%**", None),
        ("250 × 5 = 1.250\n\nHá **1.250 peças** no total.", 1250),
        ("1/4 + 1 = 1.250", 1.25),
        ("**Total: $60**\n\n- Price: $80\n- 60 x 0.9 = $54", None),
        ("The mean is 14.\n\n1. Add them: 10 + 12 + 20 = 42\n2. Divide by 3", None),
        ("The total is $30. This includes $6 of tax.", None),
        ("5 x 6 = 30. That is 2 more than before.", None),
        ("She needs 3 buses. If you round up, you get 4.", None),
        ("There isn't enough information. If each box held 12, the total would be 36.", None),
        ("There are 18 boys and 12 girls.", None),
        ("The answer is not 18.", None),
        ("150 / 40 = 3.75\nThe school needs 4 buses, with 10 seats left empty.", 4),
        ("So it is 5/20*100=<<5/20*100=25.0>>25%", 25),
        ("Der Preis beträgt 2.975 €.", 2975),
        ("12.57 cm², rounded to 2 decimal places", 12.57),
        ("It is 12.6, to the nearest 0.1.", 12.6),
        ("3 hours and 30 minutes", None),
        ("It takes **3 hours** and **30 minutes**.", None),
        ("3 hours and 30 minutes is 210 minutes.", 210),
        ("I can't determine this, as the price of the 3 apples is missing.", None),
    ],
)
def test_the_number_that_a_reply_asserts(text, number):
    assert final_number(text) == number


@pytest.mark.parametrize("frame", ["Spam: {}", "**Spam:** {}", "**Spam**: {}", "Spam: **{}**"])
def test_a_label_with_a_flag_or_a_low_score(frame):
    for value in ("No", "False", "0", "0.02", "2%", "❌"):
        assert match_label(frame.format(value), ["spam", "ham"]) is None, value
    assert match_label(frame.format("Yes"), ["spam", "ham"]) == "spam"


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("I would classify this as **billing** because the account was charged twice.", "billing"),
        ("This is about billing. The customer says their account was charged twice.", "billing"),
        ("The customer's account was charged twice, so this is a billing issue.", "billing"),
        ("It's billing. Let me know if you have other messages.", "billing"),
        ("It is billing because of the charge, and shipping because it is late.", None),
        ("It is billing because of the charge and shipping because it is late.", None),
        ("The account is fine, and no parcel is in shipping, so it is **billing**.", "billing"),
        ("Shipping\nSecondary category: billing", "shipping"),
        ("**Billing**\n\nIf it persists, the category would be account.", "billing"),
        ("The answer is billing. Hmm, it was never charged, so **account**.", None),
        ("**Shipping points:** it was quick.\n\nThe customer is unhappy.", None),
        ("It is **billing**. It is shipping too.", None),
        ("It is billing. The account label fits too.", None),
        ("It is billing. Actually, the account is the problem.", None),
        ("It could be billing, since they paid, or account.", None),
        ("It is not billing, because the account was never charged.", None),
        ("Refund\n\nThis is an account holder who wants money back.", None),
        ("Certainly. This is about billing.", "billing"),
    ],
)
def test_a_word_in_the_reason_is_no_second_label(text, label):
    assert match_label(text, LABELS) == label


@pytest.mark.parametrize(
    ("answer", "predicted"),
    [
        ("- **Billing**: charged twice\n- **Shipping**: late\n- **Refund**: wants money back", ["Refund", *BOTH]),
        ("1. Billing - charged twice\n2. Shipping - late\n3. Refund - wants money", ["Refund", *BOTH]),
        (f"Labels:\n- Billing: {'charged twice ' * 30}\n- Shipping: late\n- Refund: asked", ["Refund", *BOTH]),
        ("The labels are billing, shipping, and refund.", ["billing", "refund", "shipping"]),
        ("The labels are refund, billing and shipping.", ["billing", "refund", "shipping"]),
        ("It is about billing, refunds and shipping.", None),
        ("Overall, billing and shipping apply.", BOTH),
        ("It is about billing and shipping, I think.", BOTH),
        ("- **Billing**: their account was charged\n- **Shipping**: it has not arrived\n- Confidence: high", BOTH),
        ("- Billing\n  - Charged twice\n- Shipping\n  - Late", BOTH),
        ("- Billing\n- Shipping\n\nReasons:\n- Charged twice\n- Late parcel", BOTH),
        ("- Billing: charged twice\n- Shipping: not mentioned", None),
        ("- Billing: charged twice\n\nIt is also about shipping.", None),
        ("- Billing issue\n- Shipping issue\n- Refund issue", ["Refund issue", "billing", "shipping"]),
        ("- account\n- billing, shipping", ["account", *BOTH]),
        ("- Billing: charged twice\n- Account: they can log in\n\nFinal: billing", None),
        ("Billing (and shipping)", None),
        ("Options:\n- billing\n- shipping", None),
        ("✅ Billing\n❌ Shipping", ["billing"]),
        ("Billing ✅\nShipping ❌", ["billing"]),
        ("✅ Billing ❌ Shipping", ["billing"]),
        ("- [x] billing\n- [x] shipping\n- [ ] account", BOTH),
        ("**Billing:** Yes\n**Shipping:** No", ["billing"]),
        ("Billing\n\nThe customer's account was charged twice.", ["billing"]),
        ("It is billing, since the account was charged twice.", ["billing"]),
        ("There is a billing issue and the shipping was late.", None),
        ("billing (0.9), shipping (0.8)", BOTH),
        ("billing (0.9), shipping (0.1)", None),
        ('[{"label": "billing", "confidence": 0.9}]', ["billing"]),
        ('[{"label": "billing", "confidence": 0.1}]', None),
        ('Here:\n```json\n[{"label": "billing"}, {"label": "shipping"}]\n```', BOTH),
        ('[{"label": "billing"}, {"label": "ship', None),
        ('{"labels": [{"name": "billing", "applies": true}, {"name": "shipping", "applies": false}]}', ["billing"]),
        ("| Label | Applies |\n|---|---|\n| billing | Yes |\n| shipping | No |", ["billing"]),
        ("| Label | Why |\n| :-- | :-- |\n| billing | Charged twice |\n| shipping | Late |", BOTH),
        ("billing, shipping\n\n---", BOTH),
    ],
)
def test_several_labels_with_remarks(answer, predicted):
    cell = classification("label", multilabel=True).knowing(LABELS).predict(answer)
    assert (cell and json.loads(cell)) == predicted


@pytest.mark.parametrize(
    ("answer", "keyword", "found"),
    [
        ("Это мой дом", "мои", False),
        ("МОЙ", "мой", True),
        ("її", "іі", False),
        ("ёлка", "елка", True),
        ("до́м", "дом", True),
    ],
)
def test_a_cyrillic_letter_is_not_an_accent(answer, keyword, found):
    assert match_keywords(answer, [keyword]).share == found
