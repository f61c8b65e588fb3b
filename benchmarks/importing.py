"""Times `tastetest import` on 100,000 conversations, in each layout: uv run python benchmarks/importing.py [COUNT]"""

import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import ROOT, timed

WORDS = (ROOT / "evals/handbook.md").read_text(encoding="utf-8").split()
SYSTEM = " ".join(WORDS[:150])


def conversations(count: int) -> Iterator[list[dict[str, Any]]]:
    """A system prompt, two questions, a tool call and two answers, all of random words."""
    draw = random.Random(0)

    def text(words: int) -> str:
        return " ".join(draw.choices(WORDS, k=words))

    for number in range(count):
        call = {"id": "c1", "function": {"name": "find_order", "arguments": json.dumps({"order": number})}}
        yield [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": text(20)},
            {"role": "assistant", "content": text(50)},
            {"role": "user", "content": text(20)},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": text(30)},
            {"role": "assistant", "content": text(80)},
        ]


def as_record(number: int, turns: list[dict[str, Any]]) -> dict[str, Any]:
    return {"id": f"chat-{number}", "model": "gpt-6-luna", "topic": f"topic {number % 8}", "messages": turns}


def as_spans(number: int, turns: list[dict[str, Any]]) -> dict[str, Any]:
    """The last two calls, as a trace."""
    spans = []
    for place in (4, 6):
        stated = {
            "gen_ai.request.model": "gpt-6-luna",
            "gen_ai.input.messages": json.dumps(turns[:place]),
            "gen_ai.output.messages": json.dumps([turns[place]]),
        }
        attributes = [{"key": key, "value": {"stringValue": value}} for key, value in stated.items()]
        times = {"startTimeUnixNano": f"{place}000000000", "endTimeUnixNano": f"{place + 1}000000000"}
        spans.append({"traceId": f"{number:032x}", "spanId": f"{place:016x}", **times, "attributes": attributes})
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def main(count: int) -> None:
    layouts = {
        "Messages, as one JSON list": (as_record, "[", ",", "]"),
        "OTLP, as JSON Lines": (as_spans, "", "\n", "\n"),
    }
    print("| Log | Size | CPU time | Memory |\n|---|---|---|---|")
    for name, (write, start, between, end) in layouts.items():
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log.json")
            with log.open("w", encoding="utf-8") as file:
                for number, turns in enumerate(conversations(count)):
                    file.write((between if number else start) + json.dumps(write(number, turns)))
                file.write(end)
            timing = timed([sys.executable, "-m", "tastetest", "import", log, "--json"], Path(folder), {})
            result = json.loads(timing.output)
            assert (result["rows"], result["tool_calls"]) == (count, count), result
            size, seconds = log.stat().st_size / 1e6, timing.user_seconds + timing.kernel_seconds
            print(f"| {name} | {size:,.0f} MB | {seconds:.0f} s | {timing.megabytes:.0f} MB |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
