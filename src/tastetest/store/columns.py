"""The columns of an experiment CSV: our own names, and the role of each column in any file."""

import re
from collections.abc import Collection, Iterable, Mapping

from ..core.notation import is_plain_number
from ..core.run import Record, Role
from ..core.scale import is_known_label
from ..core.table import Table, column_key

ALL_CLASSES = "all_classes"
CONTEXTS = "retrieved_contexts"
DRAW = "draw_order"
JUDGE_MODEL = "judge_model"
JUDGE_COST = "judge_cost_usd"
STEPS = "steps"
FIRST_TOKEN = "first_token_s"
UNPRICED = "unpriced_calls"

LABEL, NOTE = "my_label", "my_note"
"""The columns that a person fills in after a run, which are no part of a case."""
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
USUAL_METRICS = ("score", "grade", "accuracy", "correct", "quality", "rating", "reward")
# The columns of ragas's results. Some end in their mode, as `rouge_score(mode=fmeasure)` does.
_RAGAS_METRIC = re.compile(
    r"(?:(?:llm_|non_llm_|id_based_|nv_)?context_(?:precision|recall|entity_recall|relevanc[ey]|utilization)"
    r"(?:_with(?:out)?_reference)?|faithfulness(?:_with_hhem)?|answer_(?:accuracy|correctness|relevancy|similarity)"
    r"|factual_correctness|semantic_similarity|noise_sensitivity(?:_(?:ir)?relevant)?|(?:nv_)?response_groundedness"
    r"|nv_accuracy|agent_goal_accuracy|tool_call_(?:accuracy|f1)|topic_adherence|string_present"
    r"|non_llm_string_similarity|(?:bleu|chrf|rouge|summary|data_compare)_score|quoted_spans_alignment"
    r"|llm_sql_equivalence_with_reference|sql_semantic_equivalence|faithful_rate|relevance_rate"
    r"|(?:domain_specific|instance|instance_specific)_rubrics|rubrics_score_with(?:out)?_reference)(?:\(\w+=\w+\))?"
)
_NAMED_AS_A_SCORE = re.compile(r"(?i:[ _.-]score)$|[a-z]Score$")
# These four match a `column_key`.
_EXPECTED = re.compile(r"^(?:expected|reference|gold|groundtruth|target|ideal|correctanswer|answer$|label$)|attendu")
_INPUT = re.compile(r"^(?:expected|reference|gold|groundtruth|target|userinput|query$|input$|text$|question$)|attendu")
_OUTPUT = re.compile(r"response|reponse|answer|output|predict|completion|score|grade|reason$")
_BOOKKEEPING = re.compile(
    r"column\d+|unnamed\d+|index|notes?|comments?|timestamp\w*|(?:experiment|run|eval)(?:name|id|at|date|time)?"
    r"|(?:trace|span|request|job)id|(?:started|finished|ended|completed|evaluated|graded|scored|ran)at"
    r"|(?:latency|elapsed|runtime)(?:time)?(?:m?s|secs?|seconds)?|(?:total|prompt)tokens"
    r"|(?:is|did)?pass(?:ed|es|fail)?|iscorrect|exactmatch"
)
_FIGURE = re.compile(r"[\d\s.,:/+%TZ-]*(?:m?s)?")
_OURS = {column_key(name) for name in (*BEFORE_SCORES, *AFTER_SCORES, DRAW)}


def is_experiment(table: Table) -> bool:
    """Whether this is a CSV of ours, with or without its record, as opposed to any sheet of answers."""
    return all(map(table.find, ("repeat", "response", "error", "finish_reason")))


def is_named_like_an_input(column: str) -> bool:
    """Whether the name alone shows that a column is part of the case, as `question` and `expected` do."""
    return bool(_INPUT.search(column_key(column)))


def is_named_like_an_expected_answer(column: str) -> bool:
    return bool(_EXPECTED.search(column_key(column)))


def find_roles(
    table: Table, record: Record, scored: Iterable[str] = (), ignore: Collection[str] = ()
) -> tuple[dict[str, Role], list[str]]:
    """Each column's role, in the table's order, and the names of the metrics.

    `scored` are columns that the user says hold scores, and `ignore` ones that say nothing about the case.
    """
    metrics = _metrics(table, record)
    scored_columns = list(filter(None, map(table.find, scored)))
    roles = _recorded_roles(table, record)
    if not any(role in (Role.ID, Role.CASE) for role in roles.values()):
        roles = _inferred_roles(table, record, [*metrics, *scored_columns], ignore)
    if id_column := table.find("id"):
        roles.setdefault(id_column, Role.ID)

    # A column such as `latency_s` can be compared as it is, and keeps its role.
    free = [column for column in table.columns if roles.get(column) in (None, Role.CASE, Role.EXTRA)]
    metric_of = {}
    for name in metrics:
        column = table.find(name)
        if column in free:
            metric_of[column] = name
    for column in scored_columns:
        if column in free:
            metric_of.setdefault(column, column)
    for column, metric in metric_of.items():
        reason = table.find(f"{metric}_reason")
        if reason in free and reason not in metric_of:
            roles[reason] = Role.REASON
        roles[column] = Role.SCORE
    return {column: roles.get(column, Role.EXTRA) for column in table.columns}, list(metric_of.values())


def _metrics(table: Table, record: Record) -> list[str]:
    """The metrics' names: those in the record, or else the columns that look like scores."""
    recorded = [name for name in record.metrics if table.find(name)]
    if recorded:
        return recorded
    dataset = _before_repeat(table)
    with_reason = [name for name in table.columns if column_key(name) != "finish" and table.find(f"{name}_reason")]
    found = [name for name in with_reason if name not in dataset]
    if not found:
        found = with_reason or list(filter(table.find, USUAL_METRICS))
    if dataset:
        return found
    found_columns = set(map(table.find, found))
    for name in table.columns:
        is_score = _NAMED_AS_A_SCORE.search(name) and not is_named_like_an_input(name)
        if (is_score or _is_ragas_metric(table, name)) and name not in found_columns:
            found.append(name)
    return found


def _is_ragas_metric(table: Table, name: str) -> bool:
    if name == "exact_match":  # elsewhere, it often restates the score
        return "user_input" in table.columns
    return bool(_RAGAS_METRIC.fullmatch(name.casefold().replace(" ", "_")))


def _recorded_roles(table: Table, record: Record) -> dict[str, Role]:
    """The roles in the record, less scores and reasons, which follow from the metrics that the file still has."""
    recorded = {name: role for name, role in record.columns.items() if role not in (Role.SCORE, Role.REASON)}
    return _found(table, recorded)


def _found(table: Table, roles: Mapping[str, Role]) -> dict[str, Role]:
    """`roles` for the columns that the table has, under its own spelling."""
    found = {}
    for name, role in roles.items():
        column = table.find(name)
        if column:
            found[column] = role
    return found


def _inferred_roles(table: Table, record: Record, metrics: Iterable[str], ignore: Collection[str]) -> dict[str, Role]:
    """Guess the roles in a file whose record has none, from the names and the order of its columns."""
    scores = set(map(column_key, metrics))
    roles = _found(table, BEFORE_SCORES | AFTER_SCORES | _optional_roles(table, record))
    if dataset := _before_repeat(table):
        cases = {name: Role.CASE for name in dataset if column_key(name) not in {"id", *scores}}
        return cases | dict.fromkeys(_settings(table), Role.SETTING) | roles
    if answer := table.find(*ANSWER_COLUMNS):
        roles[answer] = Role.ANSWER
    return roles | dict.fromkeys(_inputs(table, scores, ignore), Role.CASE)


def _optional_roles(table: Table, record: Record) -> dict[str, Role]:
    """Those of our optional names that are not the dataset's or the task's own."""
    dataset = _before_repeat(table)
    # The first release recorded an eval but no roles, and wrote none of the other optional columns.
    may_have_all = bool(dataset) and (bool(record.columns) or not record.eval)
    names = [JUDGE_MODEL, DRAW]
    if table.find(JUDGE_COST) not in dataset:
        names.append(JUDGE_COST)
    if may_have_all:
        names += [name for name in OPTIONAL if _is_as_we_write_it(table, name)]
    return {name: OPTIONAL[name] for name in names}


def _is_as_we_write_it(table: Table, name: str) -> bool:
    """Whether an optional column stands after `finish_reason`, and holds the kind of figure that ours would."""
    names, column = list(table.columns), table.find(name)
    if column is None or names.index(column) < names.index(table.require("finish_reason")):
        return False
    cells = set(table.columns[column]) - {""}
    if name in COUNTS:
        return all(cell.isdecimal() for cell in cells)
    return name != FIRST_TOKEN or all(map(is_plain_number, cells))


def _before_repeat(table: Table) -> list[str]:
    """The dataset's columns, if the table is laid out as ours are."""
    names = list(table.columns)
    repeat, finish_reason = table.find("repeat"), table.find("finish_reason")
    if repeat and finish_reason and names.index(repeat) < names.index(finish_reason):
        return names[: names.index(repeat)]
    return []


def _settings(table: Table) -> list[str]:
    """The columns of `--set` values, which in our layout stand between the prompt and the answer."""
    names, prompt, answer = list(table.columns), table.find("prompt"), table.find("response")
    if not (prompt and answer) or prompt in _before_repeat(table):
        return []
    return names[names.index(prompt) + 1 : names.index(answer)]


def _inputs(table: Table, scores: Collection[str], ignore: Collection[str]) -> list[str]:
    """Guess a foreign file's inputs: the columns named like an input, and any before the first score or output.

    The columns after that are inputs only if those do not tell the rows apart.
    """
    ignored = set(map(column_key, ignore))
    inputs: list[str] = []
    prompts: list[str] = []
    later: list[str] = []
    past_outputs = False
    for name in table.columns:
        key = column_key(name)
        if key in scores:
            past_outputs = True
        elif key in ("id", column_key(CONTEXTS)) or _BOOKKEEPING.fullmatch(key):
            continue
        elif key == "prompt":
            prompts.append(name)
        elif _INPUT.search(key):
            inputs.append(name)
        elif _OUTPUT.search(key):
            past_outputs = past_outputs or key not in ignored
        elif key in _OURS:
            continue
        elif past_outputs:
            later.append(name)
        else:
            inputs.append(name)

    def kept(names: Iterable[str]) -> list[str]:
        return [name for name in names if column_key(name) not in ignored]

    if not kept(inputs):  # then `prompt` is the input, and not a setting
        inputs += prompts
    if not table.find("id") and not _tell_rows_apart(table, kept(inputs)):
        has_question = any(map(is_named_like_an_input, kept(inputs)))
        inputs += [name for name in later if not (has_question and _is_figures(table.columns[name]))]
    return [name for name in inputs if not _restates_a_score(table, name, scores)]


def _tell_rows_apart(table: Table, inputs: Iterable[str]) -> bool:
    """Whether `inputs` differ on every row. Bare figures do not count, since times and row numbers differ too."""
    telling = [name for name in inputs if is_named_like_an_input(name) or not _is_figures(table.columns[name])]
    if not telling:
        return False
    columns = [table.get(name) for name in (*telling, "repeat")]
    distinct_rows = set(zip(*columns, strict=True))
    return len(distinct_rows) == len(table)


def _restates_a_score(table: Table, column: str, scores: Collection[str]) -> bool:
    """Whether a column holds two verdicts, and some score that many rows share always settles which."""
    cells = table.columns[column]
    verdicts = set(cells)
    if is_named_like_an_input(column) or len(verdicts) != 2:
        return False
    if not all(cell in ("0", "1") or is_known_label(cell) for cell in verdicts):
        return False
    for name, score_cells in table.columns.items():
        if column_key(name) not in scores:
            continue
        distinct_scores = len(set(score_cells))
        distinct_pairs = len(set(zip(score_cells, cells, strict=True)))
        if distinct_pairs == distinct_scores and distinct_scores <= len(table) / 4:
            return True
    return False


def _is_figures(cells: Iterable[str]) -> bool:
    """Whether a column holds only numbers, times or verdicts, such as a run leaves behind."""
    return all(_FIGURE.fullmatch(cell.strip()) or is_known_label(cell) for cell in set(cells))
