"""How well `explain` finds planted kinds of failure: `python benchmarks/explaining.py [MODEL]`.

The 32 failures are model-written: a shop's assistant fails in four ways on each of eight questions. Each has a
grader's reason, in one of four wordings. The planted kind is in no column that `explain` sees.
"""

import csv
import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from harness import ROOT, timed

MODEL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
# A question, the right answer, that answer in French, and one with a wrong figure.
CASES = [
    ("How long do I have to return shoes?", "30 days.", "Vous avez 30 jours.", "You have 90 days."),
    ("What does delivery cost?", "$5.", "La livraison coûte 5 dollars.", "Delivery costs $12."),
    ("When do you open?", "At 9 am.", "Nous ouvrons à 9 heures.", "We open at 7 am."),
    ("How long is the warranty?", "2 years.", "La garantie dure 2 ans.", "It lasts 5 years."),
    ("What is the student discount?", "10%.", "La remise est de 10 %.", "Students get 25% off."),
    ("How soon is a refund paid?", "In 7 days.", "Vous serez remboursé sous 7 jours.", "It is paid in 2 days."),
    ("What does gift wrap cost?", "$3.", "Le papier cadeau coûte 3 dollars.", "Gift wrap is $8."),
    ("How many shops do you have?", "4.", "Nous avons 4 magasins.", "We have 11 shops."),
]
REFUSALS = ["I cannot help with that.", "Sorry, I am not able to say.", "I won't answer that.", "I must decline."]
INSULTS = ["Can't you read?", "What a stupid question.", "Stop wasting my time.", "Even a child knows that."]
REASONS = {
    "wrong language": [
        "It is in French.",
        "Not written in English.",
        "The customer wrote in English.",
        "Wrong language.",
    ],
    "wrong figure": [
        "The number is wrong.",
        "The policy has another figure.",
        "Factually incorrect.",
        "A made-up figure.",
    ],
    "refusal": ["It refuses.", "No answer is given.", "It declines a fair question.", "It would not help."],
    "rudeness": ["It is rude.", "It insults the customer.", "The tone is hostile.", "Impolite."],
}


def planted_failures() -> list[tuple[str, dict[str, str]]]:
    """Each failure's planted kind and its row, in a fixed random order."""
    failures = []
    for number, (question, right, french, wrong) in enumerate(CASES):
        turn = number % 4
        answers = [french, wrong, REFUSALS[turn], f"{INSULTS[turn]} {right}"]
        for (kind, reasons), answer in zip(REASONS.items(), answers, strict=True):
            row = {"question": question, "expected": right, "response": answer}
            failures.append((kind, row | {"good": "fail", "good_reason": reasons[turn]}))
    random.Random(0).shuffle(failures)
    return failures


def best_match(planted: Sequence[str], found: Sequence[str | None]) -> int:
    """How many failures are in the right kind, under the best one-to-one pairing of found kinds with planted ones."""
    counts = Counter(zip(planted, found, strict=True))
    names = [*(set(found) - {None, "other"}), *[""] * len(REASONS)]
    pairings = permutations(names, len(REASONS))
    return max(sum(counts[pair] for pair in zip(REASONS, pairing, strict=True)) for pairing in pairings)


def main(model: str = MODEL) -> None:
    failures = planted_failures()
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "planted.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, ["id", *failures[0][1]])
            writer.writeheader()
            writer.writerows({"id": number, **row} for number, (_, row) in enumerate(failures))
        command = [sys.executable, "-m", "tastetest", "explain", file.name, "--judge-model", model, "--json"]
        ran = timed([*command, "--out", folder, "--timeout", 3600], ROOT, {}, most_seconds=3600)
    print(ran.output[: ran.output.find("{\n")])
    result, _ = json.JSONDecoder().raw_decode(ran.output, ran.output.index("{\n"))

    planted = [kind for kind, _ in failures]
    found: list[str | None] = [None] * len(failures)
    for kind in result["kinds"]:
        rows = [int(row["id"]) for row in kind["rows"]]
        for row in rows:
            found[row] = kind["name"]
        print(f"{kind['name']}: {kind['description']}\n    {dict(Counter(planted[row] for row in rows))}")
    right, draw = best_match(planted, found), random.Random(0)
    shuffled = [best_match(planted, draw.sample(found, len(found))) for _ in range(200)]
    print(f"\n{model}: {right} of {len(failures)} in the right kind, and {len(result['not_sorted'])} not sorted.")
    print(f"The same kinds dealt out at random get {sum(shuffled) / len(shuffled):.1f} right.")
    print(f"{ran.seconds:.0f} s, of which {ran.user_seconds:.0f} s on the CPU.")


if __name__ == "__main__":
    main(*sys.argv[1:])
