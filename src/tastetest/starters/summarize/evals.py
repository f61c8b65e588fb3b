"""How it is scored. Run `uv run python evals.py --help` for the options."""

from typing import Annotated

from pydantic import Field

from prompt import PROMPTS, summarize
from tastetest import Eval, judge, main, match_keywords, words


def key_facts(prediction: str, keywords: list[str]) -> tuple[Annotated[float, Field(ge=0, le=1)], str]:
    match = match_keywords(prediction, keywords)
    return match.share, match.reason


def brief(prediction: str) -> tuple[bool, str]:
    count = len(words(prediction))
    return 0 < count <= 30, f"{count} words, of at most 30"


faithful = judge("faithful", "The answer summarises the text. Does it add or distort nothing?", labels=["pass", "fail"])
notices = Eval("summarize", "evals/datasets/notices.csv", summarize, [key_facts, brief, faithful], prompts=PROMPTS)

if __name__ == "__main__":
    main(notices)
