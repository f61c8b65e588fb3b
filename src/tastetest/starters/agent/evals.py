"""How it is scored. Run `uv run python evals.py --help` for the options."""

from prompt import PROMPTS, support
from tastetest import Eval, ToolCall, main, match_keywords


def right_answer(prediction: str, keywords: list[str]) -> tuple[bool, str]:
    match = match_keywords(prediction, keywords)
    return not match.missing, match.reason


def right_tools(tool_calls: list[ToolCall], expected_tools: list[str]) -> tuple[bool, str]:
    """The expected tools and no others, in order. Trying one again is no fault."""
    called = list(dict.fromkeys(call.name for call in tool_calls))
    return called == expected_tools, f"called {called}, expected {expected_tools}"


def right_refund(tool_calls: list[ToolCall], expected_refund: str | None) -> tuple[bool, str]:
    """A good answer can hide a bad action, so check which orders were really refunded."""
    refunded = [str(call.arguments.get("number")) for call in tool_calls if call.name == "refund"]
    expected = [expected_refund] if expected_refund else []
    return refunded == expected, f"refunded {refunded}, expected {expected}"


agent = Eval(
    "agent", "evals/datasets/requests.csv", support, [right_answer, right_tools, right_refund], prompts=PROMPTS
)

if __name__ == "__main__":
    main(agent)
