"""An app with an AsyncOpenAI client of its own. Run as a script, it answers a dataset in a bare asyncio loop."""

import asyncio
import csv
import json
import os
import sys
from pathlib import Path

import openai

from prompt import DISCOUNT_PROMPTS

on_aiohttp = os.environ.get("BENCHMARK_TRANSPORT") == "aiohttp"
client = openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient() if on_aiohttp else None)


async def ask(customer_profile: str) -> str:
    messages = [
        {"role": "system", "content": DISCOUNT_PROMPTS["baseline"]},
        {"role": "user", "content": customer_profile},
    ]
    completion = await client.chat.completions.create(model="gpt-4o", messages=messages)
    return str(completion.choices[0].message.content)


def right(prediction: str, expected_discount: float) -> bool:
    return json.loads(prediction)["discount_percentage"] == expected_discount


async def bare_loop(dataset: Path, at_once: int) -> None:
    with dataset.open(encoding="utf-8", newline="") as file:
        cases = list(csv.DictReader(file))
    waiting, scores = iter(cases), []

    async def work() -> None:
        for case in waiting:
            scores.append(right(await ask(case["customer_profile"]), float(case["expected_discount"])))

    async with client:
        await asyncio.gather(*(work() for _ in range(at_once)))
    print(f"{len(scores)} of {len(cases)} scored, {sum(scores)} right")


if __name__ == "__main__":
    asyncio.run(bare_loop(Path(sys.argv[1]), int(sys.argv[2])))
