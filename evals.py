"""How it is scored. Run `uv run python evals.py --help` for the options."""

from ragas.metrics import MetricResult, discrete_metric, numeric_metric

from prompt import DISCOUNT_PROMPTS, QA_PROMPTS, TUTOR_PROMPTS, answer_from_handbook, explain, run_prompt
from tastetest import Eval, json_number, judge, main, match_keywords, match_words


@discrete_metric(name="discount_accuracy", allowed_values=["correct", "incorrect"])
def discount_accuracy(prediction: str, expected_discount: float) -> MetricResult:
    given = json_number(prediction, "discount_percentage")
    got = "no readable discount_percentage" if given is None else f"{given:g}"
    value = "correct" if given == expected_discount else "incorrect"
    return MetricResult(value=value, reason=f"expected {expected_discount:g}, got {got}")


@numeric_metric(name="word_overlap", allowed_values=(0.0, 1.0))
def word_overlap(prediction: str, expected_answer: str | None) -> MetricResult:
    match = match_words(prediction, expected_answer)
    return MetricResult(value=match.share, reason=match.reason)


@numeric_metric(name="keyword_hit", allowed_values=(0.0, 1.0))
def keyword_hit(prediction: str, keywords: list[str] | str | None) -> MetricResult:
    match = match_keywords(prediction, keywords)
    return MetricResult(value=match.share, reason=match.reason)


quality = judge(
    "quality", "Is it correct, clear and useful to a learner? A wrong answer gets 3 at most.", scale=(1, 10)
)

discount = Eval(
    "discount",
    dataset="evals/datasets/discount_benchmark.csv",
    task=run_prompt,
    prompts=DISCOUNT_PROMPTS,
    metrics=[discount_accuracy],
    by="category",
)
qa = Eval(
    "qa",
    dataset="evals/datasets/handbook_qa.csv",
    task=answer_from_handbook,
    prompts=QA_PROMPTS,
    metrics=[word_overlap, keyword_hit],
    passing={"keyword_hit": 0.5},
    by="category",
)
tutor = Eval(
    "tutor",
    dataset="evals/datasets/tutor_questions.csv",
    task=explain,
    prompts=TUTOR_PROMPTS,
    metrics=[quality],
    by="domain",
)

if __name__ == "__main__":
    main(discount, qa, tutor)
