"""How it is scored. Try `uv run python evals.py --prompt plain --prompt defined`, which needs no key."""

from prompt import PROMPTS, classify
from tastetest import Eval, classification, main

messages = Eval(
    "classify", "evals/datasets/messages.csv", classify, [classification("topic")], prompts=PROMPTS, by="topic"
)

if __name__ == "__main__":
    main(messages)
