"""ragas's own `@experiment` runner."""

import asyncio

import openai
from ragas import Dataset, experiment
from ragas.metrics import discrete_metric
from shared import ROWS, ask, is_right

client = openai.AsyncOpenAI()


@discrete_metric(name="right", allowed_values=["correct", "incorrect"])
def right(prediction: str, expected: str) -> str:
    return "correct" if is_right(prediction, expected) else "incorrect"


@experiment()
async def run(row: dict[str, str]) -> dict[str, str]:
    answer = await ask(client, row["customer_profile"])
    score = await right.ascore(prediction=answer, expected=row["expected_discount"])
    return {**row, "response": answer, "score": score.value}


results = asyncio.run(run.arun(Dataset(name="discount", backend="local/csv", root_dir=".", data=ROWS)))
print(f"{len(results)} of {len(ROWS)} scored")
