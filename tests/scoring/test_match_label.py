import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from tastetest import match_label

CASES = {
    tuple("ABCDEFGHIJ"): {
        "(b)": "B",
        "a": "A",
        "I": "I",
        "I think it is E.": "E",
        "I'd pick A because it floats.": "A",
        "A cork floats, so G.": "G",
        "A is correct.": "A",
        "B. A cork floats, while C sinks.": "B",
        "Answer: A cork floats.": None,
        "The answer is a matter of taste.": None,
        "The answer is (f). Option A is too heavy.": "F",
        r"Neither A nor B: \boxed{\text{H}}": "H",
        "Answer: A or B": None,
        "Answer: B. Wait, no. Answer: C": "C",
        "Answer: B. Many say the answer is C.": "B",
        "A) cork\nB) lead": None,
        "I considered A and B.": None,
        "B is wrong. C is right.": "C",
        "Oranges hold vitamin C.": None,
        "It boils at 100 °C.": None,
        "C'est la réponse D.": "D",
        "Il y a un doute.": None,
    },
    ("A+", "A", "A-", "B"): {"a-": "A-", "It earns an A+.": "A+", "Grade: A−": "A-", "**A**": "A", "Grade: B+": None},
    ("urgent", "routine"): {
        "It doesn’t look very urgent.": None,
        "I don't think that it is urgent.": None,
        "A non-urgent matter": None,
        "Neither urgent nor routine": None,
        "Routine rather than urgent": "routine",
        "It's not urgent, it's routine.": "routine",
        "It is not, to my mind, urgent.": None,
        "No doubt urgent": "urgent",
        "Urgent? No.": None,
        "Urgent is not the word.": None,
        "Cela n'a rien d'urgent.": None,
        "Pas urgent mais routine": "routine",
        "urgent, routine": None,
        "**Category**: `routine`\nAn urgent one would say so.": "routine",
        '```json\n{"why": "sounds urgent", "label": "Routine"}\n```': "routine",
        '{"label": "other", "why": "sounds urgent"}': None,
        '{"urgent": false}': None,
        '{"urgent": false, "routine": true}': "routine",
        "Catégorie : routine. Un cas urgent serait signalé.": "routine",
    },
    ("safe", "not safe"): {"This is not safe.": "not safe", "NOT_SAFE": "not safe", "unsafe": None},
    ("yes", "no"): {"Yes, there is no risk.": "yes", "There is no way to tell.": None, "No, it sinks.": "no"},
    ("-1", "1", "4", "5"): {"I give 4/5.": "4", "Score: -1": "-1", "about 4.5": None},
    ("2", "3"): {"1 + 1 + 1 = 3": "3", "3 stars": "3", "3 out of 5": "3"},
    ("Paris", "Rome"): {"Paris is the capital of France.": "Paris", "The capital of France is Paris.": "Paris"},
    ("no", "yes"): {"No, definitely not.": "no", "Yes -- it is eligible.": "yes"},
    ("C", "C++", "C#"): {"It is written in C++.": "C++", "c#": "C#"},
    ("正面", "负面"): {"这是正面的": "正面", "这不是正面的": None},
    (): {"anything": None},
}


@pytest.mark.parametrize(
    ("labels", "text", "label"), [(labels, *case) for labels, cases in CASES.items() for case in cases.items()]
)
def test_the_right_label_or_none(labels, text, label):
    assert match_label(text, labels) == label


@seed(1)
@given(st.permutations(["top_up", "top_up_failed", "Fee", "réglé", "B", "C+"]))
def test_a_stated_label_wins_and_a_denied_one_never_does(labels):
    first, second = labels[:2]
    assert match_label(f"Some would say {second}. Answer: {first}", labels) == first
    assert match_label(f"It is not {second}; it is {first}.", labels) == first
    assert match_label(f"Ce n'est pas {first}.", labels) is None
    assert match_label(f"Answer: {first} or {second}", labels) is None


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("Category: other\nReason: mentions billing in passing", None),
        ("The category is other, though it mentions billing.", None),
        ("Category: billing\nFinal answer: other", None),
        ("Score: 0.9\nCategory: billing", "billing"),
        ("billing\nScore: 0.9", "billing"),
        ("Answer: I think it is billing.", "billing"),
        ("Partially correct", None),
        ("Verdict: half-correct. The date is incorrect.", None),
        ("Correct, in part.", None),
        ("C'est à moitié correct.", None),
        ("Almost certainly correct.", "correct"),
        ("Incorrect, mostly because of the date.", "incorrect"),
    ],
)
def test_another_answer_or_a_weakened_label_is_no_label(text, label):
    assert match_label(text, ["billing", "delivery", "correct", "incorrect"]) == label


def test_a_weakened_label_may_be_a_label_itself():
    assert match_label("It is partly correct.", ["correct", "partly correct"]) == "partly correct"


RULED_OUT = """\
This is far from billing.
Hardly billing.
It is scarcely billing.
Billing can be excluded.
Billing is out of the question.
Billing would be a stretch.
Billing is a red herring.
Billing: ruled out
Billing (unlikely)
Billing, definitely not.
Answer: billing can be excluded
We can exclude billing.
I would discard billing.
I disagree that it is billing.
It would be wrong to call this billing.
I'd be surprised if it were billing.
It is the opposite of billing.
It is unrelated to billing.
It has little to do with billing.
It is something other than billing.
The ticket fails to be about billing.
The least likely category is billing.
I doubt that the category is billing.
I think the billing option is off the table.
I would mark billing as wrong.
It used to be billing.
You would think it is billing.
You might think it is billing.
It looks like billing, but it isn't.
It looks like billing. It is not.
It is billing in name only.
I think billing should be dismissed.
Excluded: billing
On peut exclure billing.
Das ist nicht billing."""
AFFIRMED = """\
This is a billing issue.
It's clearly about billing, since the card was charged twice.
The customer is asking about billing.
I would classify this as billing.
I think this ticket belongs in the billing category.
This should be routed to the billing team.
Based on the text, the most likely category is billing.
The card was charged twice, so billing.
The card was charged twice.\\n\\n**Billing**
Billing is the best fit.
Billing fits best.
Billing issue
Billing - the card was charged twice.
Topic: billing
It's a billing dispute.
I have determined that it is billing.
You should treat this as billing.
The text "It is wrong, I paid" is about billing.
I would categorize this tweet as billing.
In my opinion it is decidedly billing.
It is billing, not delivery.
Il s'agit de billing.
Das ist billing."""


@pytest.mark.parametrize(("replies", "label"), [(RULED_OUT, None), (AFFIRMED, "billing")], ids=["out", "in"])
def test_in_prose_a_label_counts_only_where_it_is_plainly_affirmed(replies, label):
    read = {reply: match_label(reply.replace("\\n", "\n"), ["billing", "delivery"]) for reply in replies.split("\n")}
    assert read == dict.fromkeys(read, label)


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("This is urgent. Confidence: high", None),
        ("Priority: low\nConfidence: high", "low"),
        ("Low. **Confidence:** high", "low"),
        ("Confidence: high", "high"),
        ("**Confidence:** high", "high"),
    ],
)
def test_a_stated_confidence_is_no_answer_unless_it_is_all_there_is(reply, label):
    assert match_label(reply, ["low", "medium", "high"]) == label
