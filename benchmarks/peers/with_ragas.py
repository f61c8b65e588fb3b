"""ragas's own `@experiment` runner. It has no setting for concurrency, so it is tuned with a semaphore."""

import asyncio
from contextlib import nullcontext

from ragas import Dataset, experiment
from ragas.metrics import discrete_metric
from shared import AT_ONCE, ROWS, ask, is_right, sdk_client

client = sdk_client()
turn = asyncio.Semaphore(AT_ONCE) if AT_ONCE else nullcontext()


@discrete_metric(name="right", allowed_values=["correct", "incorrect"])
def right(prediction: str, expected: str) -> str:
    return "correct" if is_right(prediction, expected) else "incorrect"


@experiment()
async def run(row: dict[str, str]) -> dict[str, str]:
    async with turn:
        answer = await ask(client, row["customer_profile"])
    score = await right.ascore(prediction=answer, expected=row["expected_discount"])
    return {**row, "response": answer, "score": score.value}


results = asyncio.run(run.arun(Dataset(name="discount", backend="local/csv", root_dir=".", data=ROWS)))
print(f"{len(results)} of {len(ROWS)} scored")
