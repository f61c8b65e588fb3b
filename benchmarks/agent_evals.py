"""The evals that agents.py times: one plain call, a tool loop of five steps, and a call with an image."""

from pathlib import Path

from tastetest import Eval, ToolCall, complete, main


async def look_up(key: str) -> str:
    """Find a record."""
    return f"record {key}"


async def plain(question: str, model: str) -> str:
    return (await complete(question, model=model)).text


async def agent(question: str, model: str) -> str:
    return (await complete(question, model=model, tools=[look_up])).text


async def read(question: str, scan: Path, model: str) -> str:
    return (await complete(question, model=model, files=[scan])).text


def answered(prediction: str) -> bool:
    return prediction == "done"


def looked_up(tool_calls: list[ToolCall]) -> bool:
    return len(tool_calls) == 4


main(
    Eval("plain", None, plain, [answered]),
    Eval("agent", None, agent, [looked_up]),
    Eval("image", None, read, [answered]),
)
