"""Apps that stream a reply, and answer with the seconds until its first chunk. They run alone or as an eval.

python streaming_client.py CLIENT alone|tastetest DATASET AT_ONCE FILE_FOR_THE_TIMES
"""

import asyncio
import csv
import inspect
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai
import urllib3

async_client, sync_client, pool = openai.AsyncOpenAI(), openai.OpenAI(), urllib3.PoolManager(maxsize=64)


def request(profile: str) -> dict[str, Any]:
    messages = [{"role": "user", "content": profile}]
    return {"model": "gpt-4o", "messages": messages, "stream": True, "stream_options": {"include_usage": True}}


def first_arrival(chunks: Iterable[object]) -> float:
    """Read the stream to its end, and say when its first chunk came."""
    arrivals = [time.perf_counter() for _ in chunks]
    return arrivals[0]


async def async_openai(customer_profile: str) -> float:
    started = time.perf_counter()
    stream = await async_client.chat.completions.create(**request(customer_profile))
    arrivals = [time.perf_counter() async for _ in stream]
    return arrivals[0] - started


def sync_openai(customer_profile: str) -> float:
    started = time.perf_counter()
    return first_arrival(sync_client.chat.completions.create(**request(customer_profile))) - started


def plain_urllib3(customer_profile: str) -> float:
    started = time.perf_counter()
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    response = pool.request("POST", url, json=request(customer_profile), preload_content=False)
    return first_arrival(response.stream()) - started


APPS: dict[str, Callable[[str], Any]] = {"async-openai": async_openai, "openai": sync_openai, "urllib3": plain_urllib3}


async def bare_loop(app: Callable[[str], Awaitable[float]], profiles: list[str], at_once: int) -> list[float]:
    room = asyncio.Semaphore(at_once)

    async def ask(profile: str) -> float:
        async with room:
            return await app(profile)

    async with async_client:
        return await asyncio.gather(*map(ask, profiles))


def alone(app: Callable[[str], Any], dataset: Path, at_once: int) -> list[float]:
    with dataset.open(encoding="utf-8", newline="") as file:
        profiles = [case["customer_profile"] for case in csv.DictReader(file)]
    if inspect.iscoroutinefunction(app):
        return asyncio.run(bare_loop(app, profiles, at_once))
    with ThreadPoolExecutor(at_once) as threads:
        return list(threads.map(app, profiles))


def answered(prediction: float) -> bool:
    return prediction > 0


def as_an_eval(app: Callable[[str], Any], dataset: Path, at_once: int) -> list[float]:
    from tastetest import Eval

    results = Eval("streams", dataset, app, [answered]).run(concurrency=at_once, out=dataset.parent)
    if results["first_token_s"].isna().any():
        raise SystemExit("Some streams failed, or did not pass through the gateway.")
    return [float(seconds) for seconds in results["response"]]


if __name__ == "__main__":
    client, way, cases, count, times = sys.argv[1:]
    run = alone if way == "alone" else as_an_eval
    Path(times).write_text(json.dumps(run(APPS[client], Path(cases), int(count))))
