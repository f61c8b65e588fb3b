"""The gate fails on whatever it could not check."""

from pathlib import Path

import pytest
from support.helpers import scores, write_rows

from tastetest import Eval, assert_no_regression
from tastetest.core.errors import UsageError
from tastetest.stats.intervals import units_of
from tastetest.stats.paired import clustered_interval


def graded(path, size=20, **metrics):
    cells = {column: [value] * size for name, value in metrics.items() for column in (name, f"{name}_reason")}
    return write_rows(path, [{"id": n} | {column: cells[column][n] for column in cells} for n in range(size)])


def right(prediction) -> bool:
    return prediction == "good"


def two_prompts(size=200):
    rows = [{"id": n, "question": f"question {n}"} for n in range(size)]
    return Eval("e", rows, lambda question, prompt: prompt, [right], prompts={"old": "bad", "new": "good"})


def test_a_metric_of_the_base_that_is_missing_or_blank_fails(cli):
    base, renamed = graded("a.csv", accuracy=1, brief=1), graded("b.csv", right=0, brief=1)
    ran = cli("compare", base, renamed, "--gate")
    assert (ran.code, "b is missing the metric accuracy" in ran.out) == (1, True)
    assert cli("compare", base, base, renamed, "--gate").code == 1
    assert cli("compare", base, renamed, "--gate", "--metric", "brief").code == 0
    blank = graded("c.csv", accuracy="", brief=1)
    assert [cli("compare", *files, "--gate").code for files in ((base, blank), (blank, base))] == [1, 1]
    assert cli("compare", graded("d.csv", brief=1), base, "--gate").code == 0
    with pytest.raises(AssertionError, match="missing the metric accuracy"):
        assert_no_regression(base, renamed)


@pytest.mark.parametrize("rest", [[""] * 95, []], ids=["unscored", "missing"])
def test_a_base_with_few_scores_gives_too_few_pairs(rest, cli):
    ran = cli("compare", scores("a.csv", [1] * 5 + rest), scores("b.csv", [1] * 5 + [0] * 95), "--gate")
    assert (ran.code, "Too few pairs to say: a has no score on score for 95 of 100" in ran.out) == (1, True)
    assert ran.out.startswith("Only 5 of 100 cases can be compared.")


def test_a_small_gap_in_the_base_fails_only_if_it_hides_a_category(cli):
    rest = ["", ""]
    for last, code in (("common", 0), ("rare", 1)):
        groups = ["common"] * 198 + [last] * 2
        ran = cli("compare", scores("a.csv", [1] * 198 + rest, groups), scores("b.csv", [1] * 200, groups), "--gate")
        assert (ran.code, "Too few pairs to say in: rare" in ran.out) == (code, bool(code))


@pytest.mark.parametrize("limit", [(), ("--limit", 10)])
@pytest.mark.parametrize("keep_records", [True, False])
def test_a_stopped_run_is_still_stopped_after_score(keep_records, limit, cli):
    quiz = two_prompts()
    cli("--prompt", "old", "--prompt", "new", "--until-decided", "--name", "run", on=quiz)
    if not keep_records:
        for record in Path("experiments").glob("*.json"):
            record.unlink()
    for name in ("old", "new"):
        (path,) = Path("experiments").glob(f"run-*{name}.csv")
        assert cli("score", path, "--name", f"again-{name}", *limit, on=quiz).code == 0
    for arguments in (("again-old", "again-new", "--gate"), ("again-new", "--floor", 0)):
        ran = cli("compare", *arguments)
        assert (ran.code, "stopped early" in ran.out) == (1, True)
    assert cli("list").out.count("stopped early") == 4


def test_a_floor_holds_for_a_metric_that_is_not_compared(cli):
    base, candidate = graded("a.csv", brief=1, old=1), graded("b.csv", brief=1, new=0, blank="")
    codes = [
        cli("compare", base, candidate, "--metric", "brief", "--floor", floor).code
        for floor in ("new=0", "new=0.5", "old=0", "blank=0", "typo=0")
    ]
    assert codes == [0, 1, 1, 1, 2]


def test_a_floor_needs_no_base(cli):
    run = scores("a.csv", [1, 1, 1, 0])
    ran = cli("compare", run, "--floor", "75%")
    assert (ran.code, "score: 75.0%" in ran.out, "every floor is met" in ran.out) == (0, True, True)
    ran = cli("compare", run, "--floor", 0.8, "--json", "--markdown", "s.md", "--html", "r.html", "--csv", "c.csv")
    assert (ran.code, ran.json["comparisons"], ran.json["gate"]["passed"]) == (1, [], False)
    assert all("past the floor of 80.0%" in Path(name).read_text() for name in ("s.md", "r.html"))
    assert cli("compare", scores("b.csv", [1, 1, ""]), "--floor", 0).code == 1
    assert cli("compare", scores("c.csv", [1, 0], metric="ok"), "--floor", "ok=0.6").code == 1
    assert cli("compare", run, "--gate").code == 2
    assert_no_regression(run, floors={"score": 0.75})
    with pytest.raises(AssertionError, match="past the floor"):
        assert_no_regression(run, floors={"score": 0.8})
    with pytest.raises(UsageError, match="a floor"):
        assert_no_regression(run)


def test_the_keys_of_a_dict_are_metrics(cli):
    files = [graded(f"{n}.csv", **{"fields.total": total, "fields.vendor": 1}) for n, total in (("a", 1), ("b", 0))]
    result = cli("compare", *files, "--metric", "fields", "--json").json["comparisons"]
    assert {each["metric"]: each["verdict"] for each in result} == {"fields.total": "worse", "fields.vendor": "unclear"}
    assert [cli("compare", file, "--floor", "fields.total=0.9").code for file in files] == [0, 1]


def test_a_frame_of_several_variants_is_refused():
    both = two_prompts(8).run(prompt=["old", "new"])
    old, new = (both[both["prompt"] == name] for name in ("old", "new"))
    for frames in ((new, both), (new.drop(columns="id"), both.drop(columns="id"))):
        with pytest.raises(UsageError, match="holds several variants"):
            assert_no_regression(*frames)
    assert_no_regression(old, new)


def test_a_fall_on_too_few_cases_or_clusters_to_check_fails(cli):
    documents = [n % 5 for n in range(200)]
    base, fallen = (scores(f"{value}.csv", [value] * 200, document=documents) for value in (1, 0))
    ran = cli("compare", base, fallen, "--cluster", "document", "--gate")
    assert (ran.code, "too few clusters to check" in ran.out) == (1, True)
    assert cli("compare", fallen, base, "--cluster", "document", "--gate").code == 0
    assert cli("compare", scores("a.csv", [9] * 5), scores("b.csv", [1] * 5), "--gate").code == 1


@pytest.mark.parametrize(("lost", "code"), [(3, 0), (4, 1), (5, 1)])
def test_a_large_fall_fails_though_it_could_be_luck(cli, lost, code):
    ran = cli("compare", scores("a.csv", [1] * 12), scores("b.csv", [0] * lost + [1] * (12 - lost)), "--gate")
    assert (ran.code, "too few cases to check" in ran.out) == (code, bool(code))


def test_a_total_loss_fails_however_many_metrics_share_the_chance_of_luck(cli):
    names = ["accuracy", "recall", "precision", "relevance"]
    base, fallen = (graded(f"{value}.csv", 6, **dict.fromkeys(names, value)) for value in (1, 0))
    ran = cli("compare", base, fallen, "--gate")
    assert (ran.code, "which could be luck among so many tests" in ran.out) == (1, True)


def test_a_loss_in_one_cluster_meets_no_margin_that_no_loss_would_miss(cli):
    documents = [n % 6 for n in range(18)]
    base, same, fallen = (
        scores(f"{name}.csv", [int(name != "fallen"), *[1] * 17], document=documents)
        for name in ("base", "same", "fallen")
    )
    for candidate in (same, fallen):
        assert cli("compare", base, candidate, "--cluster", "document", "--margin", "30%", "--gate").code == 1


def test_a_gain_in_every_cluster_shows_and_one_loss_leaves_room_for_an_unseen_gain():
    assert clustered_interval(units_of([0.1] * 20, range(20)), None)[0] > 0
    assert clustered_interval(units_of([-0.1, 0, 0, 0, 0, 0], range(6)), None)[1] > 0.37


def test_a_floor_beyond_the_best_score_is_refused(cli):
    ran = cli("compare", scores("a.csv", ["pass", "fail"]), "--floor", "95")
    assert (ran.code, "could never be met" in ran.err) == (2, True)
    assert cli("compare", scores("b.csv", [1, 0, 1]), "--floor", "7").code == 1  # its scale is not known


def test_a_fall_is_called_unchecked_only_on_a_scale_and_with_no_verdict(cli):
    times = scores("a.csv", [200.5] * 12), scores("b.csv", [150.5] * 5 + [200.5] * 7)
    assert cli("compare", *times, "--gate").code == 0
    ran = cli("compare", scores("c.csv", [1] * 40), scores("d.csv", [0] * 40), "--gate")
    assert (ran.code, "too few" in ran.out) == (1, False)


def test_no_winner_is_named_among_runs_that_were_mostly_not_scored(cli):
    runs = [scores(f"{done}.csv", [1] * done + [""] * (100 - done)) for done in (32, 1, 2)]
    said = cli("compare", *runs).out
    assert "No winner, since many rows are unscored" in said and "Best" not in said
    poor = [scores(f"poor{n}.csv", [1] * n + [0] * (100 - n)) for n in (20, 10)]
    assert "Best: good" in cli("compare", *poor, scores("good.csv", [1] * 94 + [""] * 6)).out


def test_a_second_score_in_a_file_from_elsewhere_is_gated_or_named(cli):
    files = [scores(f"{n}.csv", [1] * 40, safety_score=[n] * 40, warmth=[n / 2] * 40) for n in (1, 0)]
    ran = cli("compare", *files, "--gate")
    assert (ran.code, "on safety_score" in ran.out, "Not compared: warmth" in ran.err) == (1, True, True)


def test_a_floor_in_percent_needs_a_scale_of_0_to_1(cli):
    ran = cli("compare", scores("a.csv", [30, 31, 32]), "--floor", "80%")
    assert (ran.code, "with no %" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("better", "floor", "code"),
    [("lower", 4, 1), ("lower", 5, 0), ("lower", 6, 0), ("higher", 4, 0), ("higher", 5, 0), ("higher", 6, 1)],
)
def test_a_floor_is_a_ceiling_where_lower_is_better(better, floor, code, cli):
    runs = [scores(f"{name}.csv", [3, 7] * 5) for name in ("base", "candidate")]
    assert cli("compare", *runs, "--better", f"score={better}", "--floor", f"score={floor}").code == code
