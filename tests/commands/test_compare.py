import random
from pathlib import Path

import pytest
from support.helpers import discount_cases, rows_of, scores, write_rows

from tastetest import Eval, assert_no_regression

PASS, FAIL = "correct", "incorrect"


@pytest.fixture
def compared(cli):
    def run(*arguments):
        ran = cli("compare", *arguments, "--json")
        assert ran.code == 0, ran.err
        return ran.json["comparisons"][0]

    return run


def test_eight_gains_and_no_loss_are_real(cli, compared):
    files = scores("a.csv", [PASS] * 50 + [FAIL] * 50), scores("b.csv", [PASS] * 58 + [FAIL] * 42)
    result = compared(*files)
    assert (result["n"], result["gains"], result["losses"], result["verdict"]) == (100, 8, 0, "better")
    assert (result["p_value"], result["difference"]) == (pytest.approx(2 / 256), pytest.approx(0.08))
    assert 0 < result["interval"][0] < 0.08 < result["interval"][1]
    said = cli("compare", *files).out
    assert said.startswith("b is better than a on score: 50.0% to 58.0%, +8.0 points")
    assert "Gained on 8 cases: 50, 51" in said


def hidden_regression():
    groups = ["billing"] * 40 + [f"other {n % 4}" for n in range(160)]
    before, after = [1] * 31 + [0] * 9 + [1] * 133 + [0] * 27, [1] * 12 + [0] * 28 + [1] * 153 + [0] * 7
    return scores("a.csv", before, groups), scores("b.csv", after, groups)


def test_a_category_that_falls_behind_a_better_mean_fails_the_gate(cli, compared):
    files = hidden_regression()
    result = compared(*files)
    assert (result["base_mean"], result["candidate_mean"], result["verdict"]) == (0.82, 0.825, "unclear")
    assert {group["group"]: group["verdict"] for group in result["groups"]}["billing"] == "worse"
    ran = cli("compare", *files, "--gate", "--markdown", "summary.md")
    assert (ran.code, "worse than the base in billing: 77.5% to 30.0%" in ran.out) == (1, True)
    assert Path("summary.md").read_text().startswith("**The gate failed.**")
    with pytest.raises(AssertionError, match="worse on score in: billing"):
        assert_no_regression(*files)
    assert_no_regression(files[0], files[0])


def test_three_grades_by_hand_are_too_few_to_decide(cli, compared):
    domains = ["mathematics", "cooking", "astronomy"]
    files = [
        scores(f, grades, metric="grade", domain=domains) for f, grades in (("a.csv", [8, 7, 7]), ("b.csv", [10, 8, 8]))
    ]
    result = compared(*files, "--metric", "grade")
    assert ([group["difference"] for group in result["groups"]], result["verdict"]) == ([2, 1, 1], "unclear")
    said = cli("compare", *files).out
    assert "7.33 to 8.67, +1.33" in said
    assert "too few to decide" in said


def test_identical_runs_have_an_interval_and_a_way_forward(compared):
    result = compared(scores("a.csv", [1] * 50), scores("b.csv", [1] * 50))
    assert result["interval"][0] < 0 < result["interval"][1]
    assert (result["detectable_difference"] > 0.1, result["cases_needed"] > 50) == (True, True)


def test_repeats_are_averaged_and_do_not_count_as_cases(compared):
    def repeated(path, score):
        rows = [{"id": n, "repeat": r, "score": score(r)} for n in range(4) for r in range(1, 11)]
        return write_rows(path, rows)

    result = compared(repeated("a.csv", lambda r: int(r == 1)), repeated("b.csv", lambda r: 1))
    assert (result["n"], result["base_mean"], result["verdict"]) == (4, 0.1, "unclear")
    assert result["repeat_means"]["base"] == [1] + [0] * 9


@pytest.mark.parametrize("with_ids", [True, False])
def test_the_ragas_template_pairs_by_id_or_content_in_any_order(with_ids, compared):
    def template(path, right):
        rows = [
            ({"id": n} if with_ids else {})
            | {"text": f"case {n}", "response": f"{path} {n}", "predicted": right(n), "experiment_name": path}
            | {"score": PASS if right(n) else FAIL, "score_reason": "why"}
            for n in random.Random(path).sample(range(30), 30)
        ]
        return write_rows(path, rows)

    result = compared(template("a.csv", lambda n: n < 10), template("b.csv", lambda n: n < 17))
    assert (result["n"], result["gains"], result["losses"]) == (30, 7, 0)


def test_rows_are_never_paired_by_position(cli):
    ran = cli("compare", write_rows("a.csv", [{"score": 1}]), write_rows("b.csv", [{"score": 0}]))
    assert (ran.code, "Add an `id` column" in ran.err) == (2, True)


@pytest.mark.parametrize("rest", [[""] * 30, []], ids=["unscored", "missing"])
def test_gaps_are_counted_and_cannot_flatter(rest, cli, compared):
    files = scores("a.csv", [0] * 10 + [1] * 30), scores("b.csv", [1] * 10 + rest)
    result = compared(*files)
    assert (result["n"], result["gains"], result["verdict"]) == (10, 10, "unclear")
    ran = cli("compare", *files, "--gate", "--json")
    first = ran.json["ranking"][0]
    assert (ran.code, first["name"], first["n"]) == ((1, "a", 40) if rest else (1, "b", 10))
    assert ("30 unscored rows" if rest else "30 unmatched cases") in cli("compare", *files).out


def test_a_run_with_nothing_scored_fails_the_gate(cli):
    ran = cli("compare", scores("a.csv", [PASS] * 3), scores("b.csv", [""] * 3), "--gate", "--html", "r.html")
    assert (ran.code, "no case has a score" in ran.out) == (1, True)


def test_the_same_id_with_another_case_is_refused(cli):
    files = scores("a.csv", [1, 0]), scores("b.csv", [1, 0], question=["question 0", "another"])
    ran = cli("compare", *files)
    assert (ran.code, "row 3, column 'question'" in ran.err, "new id" in ran.err) == (2, True, True)


def test_a_changed_grader_is_refused_but_a_changed_comment_is_not(cli):
    for name, body in (("a", "0"), ("b", "0  # a remark"), ("c", "1")):
        Path(f"{name}.py").write_text(
            f"LEAST = {body}\ndef long(prediction) -> bool:\n    return len(prediction) > LEAST\n"
        )
        space = {}
        exec(compile(Path(f"{name}.py").read_text(), str(Path(f"{name}.py").resolve()), "exec"), space)
        cli("--name", name, on=Eval("e", [{"question": "q"}], lambda question: "text", [space["long"]]))
    assert cli("compare", "a", "b").code == 0
    ran = cli("compare", "a", "c")
    assert (ran.code, "grader 'long' changed" in ran.err) == (2, True)


def test_it_asks_which_label_passes_and_which_way_is_better(cli, compared):
    files = scores("a.csv", ["rude"] * 8), scores("b.csv", ["polite"] * 8)
    assert "--pass LABEL" in cli("compare", *files).err
    assert compared(*files, "--pass", "polite")["verdict"] == "better"
    files = scores("a.csv", range(8), metric="loss"), scores("b.csv", range(5, 13), metric="loss"), "--metric", "loss"
    assert "--better loss=lower" in cli("compare", *files).err
    result = compared(*files, "--better", "lower")
    assert (result["most_cases"], result["losses"]) == ("worse", 8)


def test_verdicts_are_corrected_across_candidates(cli, compared):
    files = scores("a.csv", [0] * 20), scores("b.csv", [1] * 6 + [0] * 14), scores("c.csv", [0] * 20)
    assert compared(*files[:2])["verdict"] == "better"
    result = compared(*files)
    assert (result["verdict"], result["p_adjusted"]) == ("unclear", pytest.approx(2 * result["p_value"]))


def test_the_cheapest_that_keeps_up_is_named(cli):
    runs = {"large": (90, 0.01), "small": (88, 0.001), "tiny": (40, 0.0001)}
    files = [
        scores(f"{n}.csv", [1] * right + [0] * (100 - right), cost_usd=[cost] * 100)
        for n, (right, cost) in runs.items()
    ]
    assert cli("compare", *files, "--json").json["cheapest"] == "large"
    assert cli("compare", *files, "--margin", "0.1", "--json").json["cheapest"] == "small"
    assert (
        "small, score 88.0%, at $1.00 per 1,000 answers (90% less than the base)."
        in cli("compare", *files, "--margin", "0.1").out
    )


def test_floors(cli):
    files = scores("a.csv", [1, 1, 1, 0]), scores("b.csv", [1, 1, 1, 0])
    assert [cli("compare", *files, "--floor", floor).code for floor in ("0.75", "score=80%", "typo=1")] == [0, 1, 2]


def test_an_experiment_saved_again_by_excel(cli, compared, provider):
    write_rows(
        "cases.csv", [row | {"id": f"00{row['id']}", "expected_discount": 12.5} for row in rows_of(discount_cases(9))]
    )
    cli("--model", "gpt-4o", "--dataset", "cases.csv", "--name", "run")
    numbers = ("expected_discount", "latency_s", "cost_usd")
    rows = [
        row | {"id": int(row["id"])} | {n: f"{float(row[n]):.2E}".replace(".", ",") for n in numbers}
        for row in rows_of("run")
    ]
    result = compared("run", write_rows("excel.csv", rows[::-1], delimiter=";"))
    assert (result["n"], result["difference"], len(result["groups"])) == (9, 0, 4)
    assert cli("score", "excel.csv").code == 0


def test_side_by_side_and_list(cli, provider):
    provider.respond = lambda call: "=stepwise" if "in turn" in call.system else "baseline"
    cli("--model", "gpt-4o", "--prompt", "baseline", "--prompt", "stepwise", "--limit", 3, "--name", "x")
    assert cli("compare", "baseline", "stepwise", "--csv", "both.csv").code == 0
    row = rows_of("both.csv")[0]
    assert (row["x-gpt-4o-baseline:response"], row["x-gpt-4o-stepwise:response"]) == ("baseline", "'=stepwise")
    assert cli("compare", "baseline", "stepwise", "--csv", "experiments/x-gpt-4o-baseline.csv").code == 2
    Path("experiments/junk.csv").write_bytes(b"\xff")
    listing = cli("list").out
    assert (listing.count("discount_accuracy 0.0%"), "junk" in listing) == (2, True)


def test_names_stay_text_in_markdown_and_terminals(cli):
    groups = ["<img src=x>|[a](http://b) @all \x1b[2J"] * 4
    ran = cli("compare", scores("a.csv", [1] * 4, groups), scores("b.csv", [0] * 4, groups), "--markdown", "s.md")
    assert "\x1b" not in ran.out
    assert "\\<img src=x\\>\\|\\[a\\](http\\://b) @\u200ball" in Path("s.md").read_text(encoding="utf-8")


def test_the_assertion_takes_data_frames():
    def right(prediction) -> bool:
        return prediction == "good"

    rows = [{"question": n} for n in range(8)]
    good, bad = (Eval("e", rows, task, [right]).run() for task in (lambda question: "good", lambda question: "bad"))
    assert_no_regression(bad, good, floors={"right": 1})
    with pytest.raises(AssertionError, match="the candidate is worse"):
        assert_no_regression(good, bad)


def test_a_category_typed_in_several_ways_is_one(compared):
    groups = ["billing", "billing", " Billing", "billing.", ""]
    result = compared(scores("a.csv", [1] * 5, groups), scores("b.csv", [1] * 5, groups))
    assert [(group["group"], group["n"]) for group in result["groups"]] == [("billing", 4), ("(blank)", 1)]


def test_unequal_repeats_give_no_false_verdict(compared):
    nine_in_ten = [{"id": n, "repeat": r, "score": int(r != n)} for n in range(10) for r in range(10)]
    result = compared(write_rows("a.csv", nine_in_ten), write_rows("b.csv", [{"id": n, "score": 1} for n in range(10)]))
    assert (result["base_mean"], result["gains"], result["verdict"]) == (pytest.approx(0.9), 10, "unclear")


def test_rows_that_cannot_be_told_apart_are_not_merged(cli):
    sheet = write_rows("a.csv", [{"category": n % 2, "score": 1} for n in range(10)])
    assert "do not tell its rows apart" in cli("compare", sheet, sheet).err
