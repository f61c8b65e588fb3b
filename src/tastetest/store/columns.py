"""The names of an experiment CSV's own columns."""

from ..core.run import Role
from ..core.table import Table

CONTEXTS = "retrieved_contexts"
DRAW = "draw_order"
JUDGE_MODEL = "judge_model"
JUDGE_COST = "judge_cost_usd"
STEPS = "steps"
FIRST_TOKEN = "first_token_s"
UNPRICED = "unpriced_calls"

ANSWER_COLUMNS = ("response", "prediction", "answer", "output", "completion", "actual_output")
"""Where a sheet holds its answers, the likeliest first."""
GROUP_COLUMNS = ("category", "domain", "group", "topic")
"""Where a dataset holds its categories, the likeliest first."""

BEFORE_SCORES = {"repeat": Role.REPEAT, "model": Role.SETTING, "prompt": Role.SETTING, "response": Role.ANSWER}
AFTER_SCORES = {
    "error": Role.STATUS,
    "finish_reason": Role.STATUS,
    "latency_s": Role.USAGE,
    "input_tokens": Role.USAGE,
    "output_tokens": Role.USAGE,
    "cost_usd": Role.USAGE,
}
OPTIONAL = {
    FIRST_TOKEN: Role.USAGE,
    STEPS: Role.USAGE,
    "other_model": Role.USAGE,
    "other_cost_usd": Role.USAGE,
    UNPRICED: Role.USAGE,
    JUDGE_MODEL: Role.USAGE,
    JUDGE_COST: Role.USAGE,
    DRAW: Role.DRAW,
}
"""The columns that only some runs have."""
RESERVED = ("id", *BEFORE_SCORES, *AFTER_SCORES, *OPTIONAL)
"""The names that a metric may not take."""

DECIMAL_PLACES = {
    "latency_s": 4,
    "input_tokens": 1,
    "output_tokens": 1,
    "cost_usd": 10,
    FIRST_TOKEN: 4,
    STEPS: 1,
    UNPRICED: 1,
    "other_cost_usd": 10,
    JUDGE_COST: 10,
}
"""The figures of `Usage`, and how many places each is written to at most."""
COUNTS = (STEPS, UNPRICED)
"""Those of them that are whole numbers."""
NUMERIC_COLUMNS = ("repeat", *DECIMAL_PLACES, DRAW)


def is_experiment(table: Table) -> bool:
    """Whether this is a CSV of ours, with or without its record, as opposed to any sheet of answers."""
    return all(map(table.find, ("repeat", "response", "error", "finish_reason")))
