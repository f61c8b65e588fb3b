"""How it is scored. Run `uv run python evals.py --help` for the options."""

from ragas.metrics import MetricResult, numeric_metric
from ragas.metrics.collections import Faithfulness

from prompt import PROMPTS, answer
from tastetest import Eval, main, match_keywords


@numeric_metric(name="keyword_hit", allowed_values=(0.0, 1.0))
def keyword_hit(prediction: str, keywords: list[str]) -> MetricResult:
    """Keywords cannot see a "not", so Faithfulness stands beside them. It needs a real judge, and so a key."""
    match = match_keywords(prediction, keywords)
    return MetricResult(value=match.share, reason=match.reason)


def retrieved(retrieved_contexts: list[str], keywords: list[str]) -> tuple[bool, str]:
    """Whether the retriever found the facts, whatever the model then made of them."""
    match = match_keywords(" ".join(retrieved_contexts), keywords)
    return not match.missing, match.reason


@numeric_metric(name="recall", allowed_values=(0.0, 1.0))
def recall(retrieved_contexts: list[str], expected_documents: list[str]) -> float:
    """The share of the documents that the question needs which were retrieved."""
    found = {document_of(passage) for passage in retrieved_contexts}
    return sum(document.lower() in found for document in expected_documents) / len(expected_documents)


@numeric_metric(name="reciprocal_rank", allowed_values=(0.0, 1.0))
def reciprocal_rank(retrieved_contexts: list[str], expected_documents: list[str]) -> float:
    """1 if the first passage is from a needed document, 1/2 if only the second is, and so on. Its mean is the MRR."""
    for rank, passage in enumerate(retrieved_contexts, start=1):
        if document_of(passage) in map(str.lower, expected_documents):
            return 1 / rank
    return 0.0


def document_of(passage: str) -> str:
    return passage.partition(":")[0].lower()


rag = Eval(
    "rag",
    "evals/datasets/questions.csv",
    answer,
    [keyword_hit, retrieved, recall, reciprocal_rank, Faithfulness],
    prompts=PROMPTS,
    better={"reciprocal_rank": "higher"},
    cluster="document",  # questions on one document succeed or fail together, so they count as one
)

if __name__ == "__main__":
    main(rag)
