"""The work that every peer is given: the discount eval's request, rows and check."""

import csv
import json
import os
import sys
from pathlib import Path
from typing import Any

import openai

SYSTEM = os.environ["BENCHMARK_PROMPT"]
SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "discount_percentage": {"type": "number"}},
    "required": ["reason", "discount_percentage"],
    "additionalProperties": False,
}
with Path(sys.argv[1]).open(encoding="utf-8", newline="") as file:
    ROWS = list(csv.DictReader(file))
AT_ONCE = int(sys.argv[2]) if len(sys.argv) > 2 else None
"""How many calls a tuned peer makes at once. None leaves the peer at its defaults."""


def sdk_client() -> Any:
    """Tuned, it runs on aiohttp and retries until the call gets through. It honours `Retry-After` either way."""
    if AT_ONCE:
        return openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient(), max_retries=20)
    return openai.AsyncOpenAI()


async def ask(client: Any, profile: str) -> str:
    reply = await client.chat.completions.create(
        model="gpt-4o",
        messages=[{"role": "system", "content": SYSTEM}, {"role": "user", "content": profile}],
        response_format={"type": "json_schema", "json_schema": {"name": "Discount", "strict": True, "schema": SCHEMA}},
    )
    return str(reply.choices[0].message.content)


def is_right(answer: str, expected: str) -> bool:
    return bool(json.loads(answer)["discount_percentage"] == float(expected))
