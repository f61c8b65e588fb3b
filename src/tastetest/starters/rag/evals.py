"""How it is scored. Run `uv run python evals.py --help` for the options."""

from ragas.metrics import MetricResult, numeric_metric
from ragas.metrics.collections import Faithfulness

from prompt import PROMPTS, answer
from tastetest import Eval, main, match_keywords


@numeric_metric(name="keyword_hit", allowed_values=(0.0, 1.0))
def keyword_hit(prediction: str, keywords: list[str]) -> MetricResult:
    match = match_keywords(prediction, keywords)
    return MetricResult(value=match.share, reason=match.reason)


def retrieved(retrieved_contexts: list[str], keywords: list[str]) -> tuple[bool, str]:
    """Whether the retriever found the facts, whatever the model then made of them."""
    match = match_keywords(" ".join(retrieved_contexts), keywords)
    return not match.missing, match.reason


rag = Eval(
    "rag",
    "evals/datasets/questions.csv",
    answer,
    [keyword_hit, retrieved, Faithfulness],
    prompts=PROMPTS,
    cluster="document",  # questions on one document succeed or fail together, so they count as one
)

if __name__ == "__main__":
    main(rag)
