"""pydantic-evals, as it comes or (with `tuned`) on aiohttp with bounded concurrency and no progress bar."""

import sys
from typing import Any

import openai
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from shared import ROWS, ask, is_right

tuned = "tuned" in sys.argv
client = openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient() if tuned else None)


class Right(Evaluator):
    def evaluate(self, ctx: Any) -> bool:
        return is_right(ctx.output, ctx.expected_output)


async def task(profile: str) -> str:
    return await ask(client, profile)


cases = [Case(name=row["id"], inputs=row["customer_profile"], expected_output=row["expected_discount"]) for row in ROWS]
settings = {"max_concurrency": 256, "progress": False} if tuned else {}
report = Dataset(name="discount", cases=cases, evaluators=[Right()]).evaluate_sync(task, **settings)
print(f"{len(report.cases)} of {len(ROWS)} scored")
