"""How it is scored. Run `uv run python evals.py --help` for the options."""

from ragas.metrics import MetricResult, numeric_metric

from prompt import PROMPTS, summarize
from tastetest import Eval, judge, main, match_keywords, words


@numeric_metric(name="key_facts", allowed_values=(0.0, 1.0))
def key_facts(prediction: str, keywords: list[str]) -> MetricResult:
    match = match_keywords(prediction, keywords)
    return MetricResult(value=match.share, reason=match.reason)


def brief(prediction: str) -> tuple[bool, str]:
    count = len(words(prediction))
    return 0 < count <= 30, f"{count} words, of at most 30"


faithful = judge("faithful", "The answer summarises the text. Does it add or distort nothing?", labels=["pass", "fail"])
notices = Eval("summarize", "evals/datasets/notices.csv", summarize, [key_facts, brief, faithful], prompts=PROMPTS)

if __name__ == "__main__":
    main(notices)
