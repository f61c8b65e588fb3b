"""How it is scored. Run `uv run python evals.py --help` for the options."""

from prompt import LABELS, PROMPTS, classify
from tastetest import Eval, main, match_label


def accuracy(prediction: str, label: str) -> tuple[bool, str]:
    given = match_label(prediction, [label, *LABELS])
    return given == label, f"expected {label}, got {given or 'no single label'}"


messages = Eval("classify", "evals/datasets/messages.csv", classify, [accuracy], prompts=PROMPTS, by="label")

if __name__ == "__main__":
    main(messages)
