"""The evals behind the stored runs. Those hold hashes of this code, so only its comments and layout may change.

Each function refers to the kinds of thing that a hash follows: constants, helpers, classes and library names.
"""

import re
from pathlib import Path

from pydantic import BaseModel
from ragas.metrics import MetricResult, discrete_metric

from tastetest import Eval, complete, json_field, judge, main

DIGITS = re.compile(r"\d+")
LABELS = {True: "correct", False: "incorrect"}
HEDGES = {"maybe", "perhaps"}
OUTAGE, LOOKED_UP = Path("outage"), Path("looked_up.txt")


class Solution(BaseModel):
    working: str
    answer: str


async def solve(question: str, model: str, prompt: str) -> str:
    drafts = [(await complete(question, model=model)).text for _ in range(2)]
    message = "\n".join([question, *drafts])
    return (await complete(message, model=model, system=prompt, schema=Solution, temperature=0.5, max_tokens=99)).text


async def solve_at_once(question: str, model: str, prompt: str) -> str:
    return (await complete(question, model=model, system=prompt, schema=Solution)).text


def look_up(question: str) -> dict[str, str]:
    number = DIGITS.findall(question)[0]
    if OUTAGE.exists() and int(number) > 6:
        raise ConnectionError("the service is down")
    with LOOKED_UP.open("a") as file:
        file.write(number + "\n")
    return {"response": Solution(working="looked up", answer=number + "0").model_dump_json(), "page": number}


def answer_in(prediction: str, field: str = "answer") -> str:
    return str(json_field(prediction, field))


def is_a_number(prediction: str) -> bool:
    return bool(DIGITS.fullmatch(answer_in(prediction))) and HEDGES.isdisjoint(prediction.split())


@discrete_metric(name="accuracy", allowed_values=["correct", "incorrect"])
def accuracy(prediction: str, expected: str) -> MetricResult:
    return MetricResult(value=LABELS[answer_in(prediction) == expected], reason=f"expected {expected}")


PROMPTS = {"plain": "Solve it, and reply in JSON."}
clarity = judge("clarity", "Is the working easy to follow?")

quiz = Eval("quiz", "questions.csv", solve, [is_a_number, accuracy, clarity], prompts=PROMPTS)
quick = Eval("quick", "questions.csv", solve_at_once, [accuracy], prompts=PROMPTS)
lookup = Eval("lookup", "questions.csv", look_up, [accuracy])

if __name__ == "__main__":
    main(quiz, quick, lookup)
