"""Five categories of banking77 with a weak first prompt, for `improve` on real local models.

BANKING77=path/to/test.csv python path/to/banking_evals.py improve --max-calls 800 \\
    --model local/HuggingFaceTB/SmolLM2-135M-Instruct --writer-model local/HuggingFaceTB/SmolLM2-1.7B-Instruct

Run it in an empty folder. The file is banking_data/test.csv of PolyAI-LDN/task-specific-datasets (CC BY 4.0).
"""

import csv
import os
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel

from tastetest import Eval, classification, complete, main

Category = Literal["card_arrival", "exchange_rate", "pin_blocked", "request_refund", "top_up_failed"]


class Choice(BaseModel):
    category: Category


async def classify(text: str, model: str, prompt: str) -> str:
    return (await complete(text, model=model, system=prompt, schema=Choice, temperature=0)).text


with Path(os.environ["BANKING77"]).open(encoding="utf-8", newline="") as file:
    cases = [row for row in csv.DictReader(file) if row["category"] in get_args(Category)]

if __name__ == "__main__":
    prompts = {"weak": "Classify this."}
    main(Eval("banking", cases, classify, [classification("category")], prompts=prompts, home=Path.cwd()))
