"""The discount eval with a plain function for its metric, so that ragas is never imported."""

from typing import Literal

from prompt import DISCOUNT_PROMPTS, run_prompt
from tastetest import Eval, json_number, main


def right(prediction: str, expected_discount: float) -> Literal["correct", "incorrect"]:
    return "correct" if json_number(prediction, "discount_percentage") == expected_discount else "incorrect"


main(Eval("discount", task=run_prompt, prompts=DISCOUNT_PROMPTS, metrics=[right], by="category"))
