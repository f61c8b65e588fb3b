"""A run on its way to disk and back, and the roles of a file's columns."""

import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import ROOT, column, rows_of, scores, write_rows

from tastetest import UsageError
from tastetest.analysis.compare import compare
from tastetest.analysis.usage import Cost, cost_per_answer
from tastetest.core.run import MetricRecord, ModelUse, Purpose, Record, Role, Run
from tastetest.core.scale import Scale
from tastetest.core.table import Table
from tastetest.core.trial import Output, Score, Trial, Usage
from tastetest.present.blocks import terminal
from tastetest.present.summary import summarise
from tastetest.store.runs import cells, from_table, load, save
from tastetest.tables import read_table

PATH = Path("run.csv")


def answered(text="yes", extras=None, **usage):
    return Trial(1, Output(text, "", "stop", extras), Usage(**usage), {"right": Score(1.0, "why")})


def failed():
    return Trial(1, Output(error="down"))


def run_of(*trials, cases=None, **record):
    rows = [{"id": n, "question": f"q{n}"} | (cases or {}) for n in range(len(trials))]
    metrics = {"right": MetricRecord("hash", Scale(low=0, high=1))}
    return Run("run", Table.from_rows(rows, "cases"), list(trials), Record(eval="e", metrics=metrics, **record))


def saved(run):
    save(run, PATH)
    return run


texts = st.text(st.characters(exclude_categories=["Cs"]), max_size=8) | st.text("'=+-@\t\r\n ,;\"1.e", max_size=6)
names = st.sampled_from(["question", "Response", "steps", "prompt", "size", "size_reason", "draw_order", "=x", "note"])
problems = st.text("ab :;", min_size=1, max_size=8)
unscored = st.builds(Score, st.none(), texts, problems, st.just(False), st.just(""))


def figures(places):
    return st.none() | st.integers(0, 10**9).map(lambda n: n / 10**places)


@st.composite
def runs(draw):
    case_names, extra_names = draw(st.lists(names, unique=True)), draw(st.lists(names, unique=True, max_size=3))
    judge, other = draw(st.sampled_from(["", "judge"])), draw(st.sampled_from(["", "user"]))
    usage = st.builds(
        Usage,
        model=st.sampled_from(["m", "m + n"]),
        latency_s=figures(4),
        input_tokens=figures(0),
        output_tokens=figures(0),
        cost_usd=figures(10),
        steps=st.none() | st.integers(2, 9),
        other_model=st.just(other),
        other_cost_usd=figures(10) if other else st.none(),
        judge_model=st.just(judge),
        judge_cost_usd=figures(10) if judge else st.none(),
    )
    extras = st.fixed_dictionaries(dict.fromkeys(extra_names, texts)) if extra_names else st.none()
    graded = {
        "size": st.builds(
            Score, st.floats(allow_nan=False, allow_infinity=False), texts, st.just(""), st.just(False), st.just("")
        )
        | unscored,
        "tone": st.builds(
            Score, st.sampled_from(["-", "1", "none", "=good"]), texts, st.just(""), st.just(False), st.just("")
        )
        | unscored,
    }
    common = {"repeat": st.integers(1, 3), "usage": usage}
    common["draw_order"] = st.integers(1, 99) if draw(st.booleans()) else st.none()
    answer = st.builds(Output, texts, st.just(""), st.sampled_from(["stop", "length"]), extras)
    failure = st.builds(Output, st.just(""), problems, st.just(""), extras)
    trial = st.builds(
        Trial, output=answer, scores=st.builds(dict, **graded).map(lambda own: dict(sorted(own.items()))), **common
    )
    trials = draw(st.lists(trial | st.builds(Trial, output=failure, **common), min_size=1, max_size=4))
    cases = [{"id": n} | {name: draw(texts) for name in case_names} for n in range(len(trials))]
    record = Record(
        eval="e",
        model="m",
        prompt=draw(st.sampled_from([None, "v1"])),
        metrics={
            "size": MetricRecord("a", Scale()),
            "tone": MetricRecord("b", Scale(labels=["-", "1", "none", "=good"]), judge or None),
        },
        by=case_names[0] if case_names else None,
        models=[ModelUse("m", Purpose.TESTED, calls=2, cost_usd=0.5)],
    )
    return Run("run", Table.from_rows(cases, "cases"), trials, record)


@given(run=runs())
def test_what_is_saved_loads_as_the_same_run(tmp_path_factory, run):
    path = tmp_path_factory.mktemp("round-trip") / "run.csv"
    save(run, path)
    loaded = load(path)
    assert (loaded.trials, loaded.record, loaded.path) == (run.trials, run.record, path)
    assert list(loaded.record.columns) == list(run.record.columns)
    assert {name: list(own) for name, own in loaded.cases.columns.items()} == run.cases.columns
    assert cells(run).columns == {name: list(own) for name, own in read_table(path).columns.items()}


def test_columns_appear_only_where_a_run_has_something_for_them():
    usual = "id question repeat model prompt response right right_reason error finish_reason"
    usual += " latency_s input_tokens output_tokens cost_usd"
    assert " ".join(cells(run_of(answered(steps=1))).columns) == usual
    full = run_of(answered(extras={"sources": ["é"]}, steps=2, other_model="u", judge_model="j"), failed())
    table = cells(full).columns
    assert " ".join(table) == f"{usual} steps other_model other_cost_usd judge_model judge_cost_usd sources"
    assert (table["sources"], table["steps"], table["judge_model"]) == (['["é"]', ""], ["2", ""], ["j", "j"])


def test_clashing_columns_are_renamed_once_and_in_this_run_alone():
    trial = answered(extras={"prompt": "mine", "steps": 3})
    run = run_of(trial, cases={"Model": "sedan"}, by="Model", prompt="v1")
    dataset = run.cases
    saved(saved(run))
    row = rows_of(PATH)[0]
    assert (row["dataset_Model"], row["prompt"], row["task_prompt"], row["steps"]) == ("sedan", "v1", "mine", "3")
    assert (run.record.by, "Model" in dataset.columns, "prompt" in trial.output.extras) == ("dataset_Model", True, True)


def test_the_record_gives_the_roles_of_a_reordered_file_and_added_columns_are_extra():
    run = saved(run_of(answered(), cases={"answer": "a", "grade": "5th"}))
    stored = json.loads(PATH.with_suffix(".json").read_text())
    assert (stored["format_version"], stored["columns"]["grade"]) == (3, "case")
    write_rows(
        PATH, [{"expected note": "x"} | {name.upper(): row[name] for name in reversed(row)} for row in rows_of(PATH)]
    )
    loaded = load(PATH)
    assert loaded.record.columns == {name.upper(): role for name, role in run.roles.items()} | {
        "expected note": "extra"
    }
    assert loaded.trials == [answered(extras={"expected note": "x"})]


@pytest.mark.parametrize(
    ("header", "roles"),
    [
        ("id text response predicted score score_reason", "id case answer extra score reason"),
        ("index topic answer expected latency_s grade notes", "extra case answer case usage score extra"),
        ("prompt model output rating", "case setting answer score"),
        ("question prompt response score", "case setting answer score"),
        ("steps answer repeat response a a_reason finish_reason", "case case repeat answer score reason status"),
        ("q repeat response finish_reason steps draw_order", "case repeat answer status usage draw"),
    ],
)
def test_roles_are_inferred_for_a_file_with_no_record(header, roles):
    run = from_table("run", Table.from_rows([dict.fromkeys(header.split(), "1")], "sheet"))
    assert " ".join(run.record.columns.values()) == roles


def test_format_1_gets_roles_and_typed_trials():
    run = load(ROOT / "tests/format_1/experiments/before.csv")
    assert run.columns_of(Role.CASE) == ["customer_profile", "expected_discount", "category"]
    assert run.trials[0].scores == {"discount_accuracy": Score("incorrect", "expected 15, got 25")}
    assert run.trials[0].usage == Usage("gpt-4o", 0.023, 162, 41, 0.000815)


def test_a_run_loaded_to_be_graded_again_has_nothing_of_the_old_grading():
    trial = replace(answered(judge_model="j", cost_usd=0.5), scores={"right": Score(None, "", "it crashed")})
    saved(run_of(trial, failed()))
    rows = zip(rows_of(PATH), ("v1", "v2"), strict=True)
    write_rows(PATH, [row | {"right": "7 or so", "prompt": prompt, "mine": ""} for row, prompt in rows])
    old = load(PATH, scores=False)
    assert [trial.error for trial in old.trials] == ["", "down"]
    assert (old.trials[0].usage, old.trials[0].scores) == (Usage(cost_usd=0.5), {})
    save(Run("new", old.cases, old.trials, Record()), Path("new.csv"))
    assert (column("new.csv", "prompt"), list(rows_of("new.csv")[0])[-2:]) == (["v1", "v2"], ["cost_usd", "mine"])


def test_a_bad_cell_is_an_error_only_to_those_who_read_its_column(cli):
    file = scores("a.csv", [1, "one"], mine=[1, 0], theirs=[1, 1], latency_s=[1, "slow"])
    assert cli("align", file, "--judge", "theirs", "--truth", "mine").code == 0
    assert "row 3, column 'score': 'one' is not a number" in cli("compare", file, file).err
    assert "row 3, column 'latency_s'" in cli("compare", file, file, "--metric", "mine").err
    with pytest.raises(UsageError, match="row 3, column 'latency_s'"):
        load(Path(file), scores=False)


def test_a_figure_of_usage_can_be_the_metric():
    runs = [run_of(*[answered(latency_s=seconds)] * 30) for seconds in (2.0, 1.0)]
    for run in runs:
        saved(run)
    assert compare(runs, ["latency_s"]).comparisons[0].overall.verdict == "better"


@pytest.mark.parametrize(
    ("old", "answers", "edited", "kept"),
    [
        ({}, ["=a", "b"], False, False),
        ({}, ["another", "b"], False, True),
        ({}, ["=a", "b"], True, True),
        ({"finished": True}, ["=a", "b"], False, True),
        ({"journal": "another"}, ["=a", "b"], False, True),
    ],
)
def test_only_an_unedited_attempt_whose_answers_live_on_is_replaced(old, answers, edited, kept):
    saved(run_of(answered("=a"), failed(), **{"finished": False, "journal": "j"} | old))
    Path("run.calls.jsonl").touch()
    if edited:
        write_rows(PATH, [row | {"mine": 1} for row in rows_of(PATH)])
    saved(run_of(*map(answered, answers), journal="j"))
    earlier = {path.name for path in Path().glob("run-earlier-*")}
    assert earlier == ({"run-earlier-1.csv", "run-earlier-1.json", "run-earlier-1.calls.jsonl"} if kept else set())


def test_saving_holds_only_a_part_of_the_cells_at_once():
    run = run_of(*(answered(latency_s=n / 7, cost_usd=n / 3) for n in range(30_000)))
    tracemalloc.start()
    saved(run)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2_500_000


def test_the_summary_shows_each_model_and_what_was_replayed_or_failed():
    models = [
        ModelUse("large", Purpose.TESTED, calls=3, failed=1, cost_usd=2),
        ModelUse("user", Purpose.OTHER, calls=2, unpriced=2),
    ]
    run = run_of(answered(), answered(), models=models, replayed=3, reused_answers=1)
    said = " ".join(terminal(summarise(run)).split())
    assert "large under test 3 $2.00 user also called by the task 2 unknown" in said
    assert "3 of 4 replies were replayed" in said
    assert "1 of 2 answers were reused" in said
    assert "1 call got no reply" in said
    assert "under test" not in terminal(summarise(run_of(answered(), models=models[:1])))


def test_the_cost_of_an_answer_counts_every_model_of_the_task_and_no_judge():
    both = answered(cost_usd=1, other_model="u", other_cost_usd=2, judge_cost_usd=50)
    partly_unknown = answered(cost_usd=100, other_model="u")
    assert cost_per_answer(run_of(both, answered(cost_usd=1), partly_unknown)) == Cost(104 / 3, is_partial=True)
