"""A cost that is not whole is marked wherever it is shown or compared. Also a run's other times and hosts."""

import json
from pathlib import Path

import pytest
from support.helpers import rows_of, write_rows

from tastetest.analysis.overview import overview
from tastetest.analysis.usage import Cost, cost_per_answer
from tastetest.core.run import HostUse, MetricRecord, ModelUse, Purpose, Record, Role, Run
from tastetest.core.scale import Scale
from tastetest.core.table import Table
from tastetest.core.trial import Output, Score, Trial, Usage
from tastetest.present.blocks import terminal
from tastetest.present.summary import summarise, summarise_many
from tastetest.store.runs import load, save, store_overview


def run_of(name, usages, cases=None, **record):
    trials = [Trial(1, Output(f"a{n}", "", "stop"), own, {"right": Score(n % 2)}) for n, own in enumerate(usages)]
    rows = [{"id": n, "question": f"q{n}"} | (cases or {}) for n in range(len(trials))]
    metrics = {"right": MetricRecord("hash", Scale(low=0, high=1))}
    run = Run(name, Table.from_rows(rows, "cases"), trials, Record(eval="e", metrics=metrics, **record))
    Path("experiments").mkdir(exist_ok=True)
    save(run, Path(f"experiments/{name}.csv"))
    store_overview(run.path, run.record, overview(run))
    return run


def paid(cost, **more):
    return Usage("m", 1.0, 10, 5, cost, **more)


def whole(name, cost):
    return run_of(name, [paid(cost)] * 20, models=[ModelUse("m", Purpose.TESTED, 20, cost_usd=20 * cost)])


def partial(name, cost):
    models = [ModelUse("m", Purpose.TESTED, 20, cost_usd=20 * cost), ModelUse("embed", Purpose.OTHER, 40, unpriced=20)]
    models[1].cost_usd = 20 * cost
    usage = paid(cost, other_model="embed", other_cost_usd=cost, unpriced_calls=1)
    return run_of(name, [usage] * 20, models=models)


def said(blocks):
    return " ".join(terminal(blocks).split())


def test_the_new_columns_are_written_only_where_they_matter():
    run_of("local", [paid(None, unpriced_calls=1)] * 2)
    run_of("whole", [paid(0.1, unpriced_calls=0)] * 2)
    for name in ("local", "whole"):
        assert not {"first_token_s", "unpriced_calls"} & set(rows_of(name)[0])
    usages = [paid(0.1, first_token_s=0.25, unpriced_calls=2), paid(0.1, unpriced_calls=0)]
    run = run_of("both", usages)
    assert [trial.usage for trial in load(run.path).trials] == usages
    Path("experiments/both.json").unlink()
    assert [trial.usage for trial in load(run.path).trials] == usages


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("where", ["cases", "variant"])
def test_someone_else_s_columns_of_those_names_stay_theirs(has_record, where):
    run = run_of("a", [paid(0.5)] * 2, **{where: {"first_token_s": "7", "unpriced_calls": "3"}})
    if not has_record:
        Path("experiments/a.json").unlink()
    loaded = load(run.path)
    assert loaded.roles["unpriced_calls"] is (Role.CASE if where == "cases" else Role.SETTING)
    assert (loaded.texts("first_token_s"), loaded.trials[0].usage) == (["7", "7"], paid(0.5))


def test_the_summary_marks_only_the_part_that_is_partial_and_says_why():
    text = said(summarise(partial("a", 0.1)))
    assert "cost $2.00; the task's other models, cost at least $2.00" in text
    assert "40 at least $2.00" in text
    assert text.count("The cost is partial: the price or usage is not known for 20 calls to embed.") == 1
    assert "2 runs, 40 rows, cost at least $6.00" in said(summarise_many([partial("a", 0.1), whole("b", 0.1)]))
    for run in (whole("b", 0.1), run_of("c", [paid(None, unpriced_calls=1)] * 2)):
        assert "partial" not in said(summarise(run))


def test_a_judge_s_partial_cost_is_no_part_of_the_answers():
    judge = ModelUse("j", Purpose.JUDGE, 4, unpriced=1, cost_usd=2)
    run = run_of("a", [paid(1.0, judge_model="j", judge_cost_usd=1.0)] * 2, models=[judge])
    assert "cost $2.00; judge j, cost at least $2.00" in said(summarise(run))
    assert cost_per_answer(run) == Cost(1.0)


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({"cost_usd": ""}, Cost(0.5, is_partial=True)),
        ({"other_model": "u"}, Cost(1.0, is_partial=True)),
        ({"cost_usd": "", "response": "", "finish_reason": "", "error": "down"}, Cost(1.0)),
        ({"cost_usd": "", "latency_s": "", "other_model": "u", "other_cost_usd": 3}, Cost(2.0)),
    ],
)
def test_in_an_older_file_blank_cells_show_a_partial_cost(odd, expected):
    row = {"id": 1, "repeat": 1, "response": "r", "score": 1, "error": "", "finish_reason": "stop", "latency_s": 1}
    row |= {"cost_usd": 1, "other_model": "", "other_cost_usd": ""}
    write_rows("old.csv", [row, row | {"id": 2} | odd])
    assert cost_per_answer(load(Path("old.csv"))) == expected


def test_a_partial_cost_is_never_the_cheaper_one(cli):
    partial("part", 0.0005), whole("dear", 0.004), whole("mid", 0.002), whole("low", 0.0005)
    text = " ".join(cli("compare", "dear", "part").out.split())
    assert "$4.00 to at least $1.00" in text
    assert "The cost of part is partial" in text
    assert "cheaper" not in text
    assert "low is cheaper than part ($0.5000 against at least $1.00" in cli("compare", "low", "part").out
    found = cli("compare", "dear", "part", "mid", "--margin", "0.2", "--json").json
    assert found["cheapest"] == "mid"
    assert [rank["name"] for rank in found["ranking"] if rank["cost_is_partial"]] == ["part"]
    text = " ".join(cli("compare", "part", "dear", "mid", "--margin", "0.2").out.split())
    assert "(among those with a known cost): mid" in text
    assert "times the base" not in text


def test_a_row_with_a_partial_cost_is_unscored_at_the_gate(cli):
    run_of("a", [paid(0.001)] * 19 + [paid(0.001, unpriced_calls=1)])
    found = cli("compare", "a", "--floor", "cost_usd=1", "--json").json
    assert found["gate"]["failures"] == ["a has 1 row unscored on cost_usd."]


def test_list_marks_a_partial_cost_even_if_an_older_overview_does_not(cli):
    run_of("a", [paid(1.0), paid(None)])
    assert "at least $1.00" in cli("list").out
    record = json.loads(Path("experiments/a.json").read_text())
    del record["overview"]["cost_is_partial"]
    record["overview"]["cost_per_answer"] = 1.0
    Path("experiments/a.json").write_text(json.dumps(record))
    assert "at least $1.00" in cli("list").out


def test_the_first_token_is_shown_and_gated_like_latency(cli):
    quick = run_of("quick", [paid(0.1, first_token_s=0.2 + n / 1000) for n in range(20)])
    run_of("slow", [paid(0.1, first_token_s=0.6 + n / 1000) for n in range(20)])
    assert "p95 1.00 s; first token p50 0.21 s" in said(summarise(quick))
    found = cli("compare", "quick", "slow", "--metric", "first_token_s", "--gate", "--json").json
    assert (found["comparisons"][0]["verdict"], found["gate"]["passed"]) == ("worse", False)


def test_the_summary_names_other_hosts_with_the_troubled_first():
    hosts = {f"h{n}.test": HostUse(100 + n) for n in range(4)} | {"search.internal.test": HostUse(60, 12, 2)}
    text = said(summarise(run_of("a", [paid(0.1)] * 2, hosts=hosts, task_seconds=[1.0, 1.5])))
    assert "search.internal.test (60 requests, slowed down for 12 429s, 2 failed), h3.test (103 requests)" in text
    assert "(102 requests) and 2 more." in text
    assert "whole task p50 1.00 s, p95 1.50 s" in text


@pytest.mark.parametrize(("median", "is_shown"), [(1.15, False), (1.3, True)])
def test_the_whole_task_s_time_is_shown_where_it_is_clearly_above_the_latency(median, is_shown):
    run = run_of("a", [paid(0.1)] * 2, task_seconds=[median, 2.0])
    assert ("whole task" in said(summarise(run))) == is_shown
