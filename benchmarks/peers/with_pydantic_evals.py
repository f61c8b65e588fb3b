"""pydantic-evals, as it comes or tuned with `max_concurrency` and no progress bar."""

from typing import Any

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from shared import AT_ONCE, ROWS, ask, is_right, sdk_client

client = sdk_client()


class Right(Evaluator):
    def evaluate(self, ctx: Any) -> bool:
        return is_right(ctx.output, ctx.expected_output)


async def task(profile: str) -> str:
    return await ask(client, profile)


cases = [Case(name=row["id"], inputs=row["customer_profile"], expected_output=row["expected_discount"]) for row in ROWS]
settings = {"max_concurrency": AT_ONCE, "progress": False} if AT_ONCE else {}
report = Dataset(name="discount", cases=cases, evaluators=[Right()]).evaluate_sync(task, **settings)
print(f"{len(report.cases)} of {len(ROWS)} scored")
