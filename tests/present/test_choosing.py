"""Which run is recommended, and what is said against it."""

import random
from pathlib import Path

import pytest
from support.helpers import ask, questions, same, scores

from tastetest import Eval
from tastetest.analysis.compare import compare
from tastetest.core.table import Table
from tastetest.store.runs import from_table


def run(name, values, cost, **columns):
    return scores(f"{name}.csv", values, cost_usd=[cost] * len(values), **columns)


def failing(size, start, stop):
    return [int(not start <= n < stop) for n in range(size)]


def said(cli, *arguments):
    return " ".join(cli("compare", *arguments).out.split())


@pytest.mark.parametrize("others", [0, 1])
def test_a_cheap_run_that_could_be_twelve_points_behind_is_not_recommended(cli, others):
    files = [run("dear", failing(120, 0, 8), 0.01), run("cheap", failing(120, 6, 20), 0.001)]
    files += [run("weak", failing(120, 0, 60), 0.0001)] * others
    assert cli("compare", *files, "--json").json["cheapest"] not in ("cheap", "weak")
    text = said(cli, *files)
    assert "but is not shown to be within 5.0 points of dear on score: 88.3% against 93.3%" in text
    assert "two equal runs would take about" in text
    assert "Cheapest" not in text


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("cheap", [[1, 1, 1, 1, 0], [1, 1, 1, 1, 1]], ids=["level", "leading"])
def test_five_cases_recommend_nothing_and_say_how_many_it_takes(cli, others, cheap):
    files = [run("dear", [1, 1, 1, 1, 0], 0.01), run("cheap", cheap, 0.001)]
    files += [run("mid", [1, 1, 1, 1, 0], 0.005)] * others
    assert cli("compare", *files, "--json").json["cheapest"] is None
    assert "cases, and there are 5." in said(cli, *files)


@pytest.mark.parametrize("others", [0, 1])
def test_a_cheap_run_that_is_shown_to_be_close_is_recommended(cli, others):
    files = [run("dear", failing(600, 0, 40), 0.01), run("cheap", failing(600, 5, 48), 0.001)]
    files += [run("weak", failing(600, 0, 300), 0.0001)] * others
    found = cli("compare", *files, "--json", "--markdown", "summary.md").json
    claim = "Cheapest that is shown to be within 5.0 points of the best on score: cheap, score 92.8%"
    assert (found["cheapest"], found["margins"]) == ("cheap", {"score": 0.05})
    assert found["conclusion"][-1].startswith(claim)
    assert claim in said(cli, *files)
    assert claim in Path("summary.md").read_text()


def test_errors_help_neither_the_cheap_run_nor_against_its_rival(cli):
    dear, cheap = failing(600, 0, 30), failing(600, 0, 120)

    def hidden(values):
        return ["" if 30 <= n < 120 else value for n, value in enumerate(values)]

    files = run("dear", dear, 0.01), run("cheap", hidden(cheap), 0.001)
    assert cli("compare", *files, "--json").json["cheapest"] != "cheap"
    files = run("dear", ["" if n >= 300 else value for n, value in enumerate(dear)], 0.01), run("cheap", cheap, 0.001)
    assert cli("compare", *files, "--json").json["cheapest"] != "cheap"


def test_a_file_that_lost_its_failures_is_not_recommended(cli):
    files = run("dear", failing(600, 570, 600), 0.01), run("cheap", [1] * 480, 0.001)
    assert cli("compare", *files, "--json").json["cheapest"] != "cheap"
    assert "That counts its unscored and missing cases as the worst score." in said(cli, *files)


def test_a_wider_margin_admits_the_cheap_run(cli):
    files = run("dear", failing(120, 0, 8), 0.01), run("cheap", failing(120, 6, 20), 0.001)
    assert cli("compare", *files, "--margin", "15%", "--json").json["cheapest"] == "cheap"
    assert "Cheapest that is shown to be within 15.0 points" in said(cli, *files, "--margin", "15%")


def test_a_partial_cost_is_not_recommended_however_good_the_run(cli):
    values = failing(300, 0, 20)
    files = [
        run("dear", values, 0.01),
        scores("part.csv", values, cost_usd=["", *[0.001] * 299]),
        run("mid", values, 0.005),
    ]
    assert cli("compare", *files, "--json").json["cheapest"] == "mid"
    assert "(among those with a known cost): mid" in said(cli, *files)
    assert "part is cheaper" not in said(cli, *files[:2])


def test_every_metric_counts_and_the_trade_off_is_named(cli):
    size = 600
    variants = {  # wrong answers, hallucinations, rude answers, cost
        "base": (150, 120, 120, 0.002),
        "large": (54, 96, 90, 0.02),
        "cheap": (60, 96, 90, 0.004),
        "careful": (60, 24, 12, 0.0041),
        "terse": (200, 130, 200, 0.001),
        "wordy": (120, 110, 60, 0.008),
    }
    files = []
    for name, (wrong, invented, rude, cost) in variants.items():
        others = {"hallucination": [int(n < invented) for n in range(size)], "polite": failing(size, 0, rude)}
        files.append(run(name, failing(size, 0, wrong), cost, latency_s=[1.5] * size, **others))
    flags = ["--metric", "score", "--metric", "hallucination", "--metric", "polite", "--better", "hallucination=lower"]

    found = cli("compare", *files, *flags, "--json").json
    assert found["cheapest"] == "careful"
    assert [rank["name"] for rank in found["ranking"] if rank["within_margin"]] == ["careful"]
    assert {(gap["metric"], gap["rival"]) for gap in found["trade_offs"]} == {
        ("hallucination", "careful"),
        ("polite", "careful"),
    }
    text = said(cli, *files, *flags)
    assert "score hallucination polite per 1,000 latency" in text
    assert "careful 90.0% better 4.0% better 98.0% better $4.10 1.50 s" in text
    assert "No run wins on every metric. careful beats large on" in text
    assert "hallucination (4.0% against 16.0%)" in text
    assert "cheap is cheaper than careful ($4.00 against $4.10 per 1,000 answers), but is not shown" in text


@pytest.mark.parametrize(
    ("base_right", "claim"),
    [
        (6, "It is worse than third in refunds: 10.0% against 85.0%."),
        (13, "It is worse than the base in refunds: 32.5% to 10.0%. third has 85.0% there."),
    ],
)
def test_the_catch_is_found_against_every_run(cli, base_right, claim):
    groups = ["refunds"] * 40 + [f"topic {n % 4}" for n in range(400)]
    runs = {"base": (base_right, 200), "winner": (4, 390), "second": (31, 300), "third": (34, 280)}
    files = [
        scores(f"{name}.csv", failing(40, refunds, 40) + failing(400, rest, 400), groups)
        for name, (refunds, rest) in runs.items()
    ]
    assert claim in said(cli, *files)
    (catch,) = cli("compare", *files, "--json").json["catches"]
    assert (catch["group"], catch["rival"], catch["rival_mean"]) == ("refunds", "third", 0.85)


def test_a_gain_on_more_cases_is_said_where_the_mean_is_not_settled(cli):
    base = [6] * 30
    files = [scores("a.csv", base), scores("b.csv", [7] * 17 + [5] * 2 + [6] * 11), scores("c.csv", base)]
    text = said(cli, *files)
    assert "Against the base, it is better on more cases (17 to 2)." in text
    assert "better on more cases" in text.partition("No clear winner")[0]


def test_a_run_on_five_cases_is_marked_and_left_out(cli, provider):
    quiz = Eval("quiz", questions(20), ask, [same])
    names = [f"run{number}" for number in range(9)]
    for number, name in enumerate(names):
        provider.respond = lambda call, right=10 + number: "yes" if int(call.text.split()[-1]) < right else "no"
        cli("--model", f"openai/model-{number}", "--name", name, on=quiz)
    cli("--model", "openai/quick", "--name", "quick", "--limit", "5", on=quiz)

    found = cli("compare", *names, "quick", "--json").json
    assert [(rank["name"], rank["n"]) for rank in found["ranking"]] == [(name, 20) for name in reversed(names)]
    assert found["not_ranked"] == ["quick"]
    assert "First is run8" in found["conclusion"][0]
    text = said(cli, *names, "quick")
    assert "quick (not ranked: 5 cases) 100.0%" in text
    assert "Not ranked, for having too few of the cases: quick (5 cases, --limit 5)." in text

    (bare,) = cli("compare", "--json").json["comparisons"]
    assert (bare["base"], bare["candidate"], bare["n"]) == ("run7", "run8", 20)
    cli("--model", "openai/quicker", "--name", "again", "--limit", "5", on=quiz)
    (bare,) = cli("compare", "--json").json["comparisons"]
    assert (bare["base"], bare["candidate"]) == ("quick", "again")


def in_memory(name, values, cost):
    columns = {"id": map(str, range(len(values))), "score": map(str, values), "cost_usd": [str(cost)] * len(values)}
    return from_table(name, Table(name, {key: list(cells) for key, cells in columns.items()}, range(len(values))), None)


@pytest.mark.parametrize("rivals", [1, 2])
def test_taking_cases_away_does_not_get_a_run_recommended(rivals):
    """The cheap run is truly 6 points behind, so each recommendation is false. The interval allows 2.5% of them."""
    rng = random.Random(rivals)
    sizes = dict.fromkeys((3, 10, 30, 80), 0)
    unproven = 0
    for _ in range(60):
        dear = [[int(rng.random() < 0.92) for _ in range(200)] for _ in range(rivals)]
        cheap = [int(rng.random() < 0.86) for _ in range(200)]

        def is_recommended(size, dear=dear, cheap=cheap):
            runs = [in_memory(f"dear{number}", values[:size], 0.01) for number, values in enumerate(dear)]
            pick = compare([*runs, in_memory("cheap", cheap[:size], 0.001)]).cheapest
            return pick is not None and pick.run.name == "cheap"

        if not is_recommended(200):
            unproven += 1
            for size in sizes:
                sizes[size] += is_recommended(size)
    assert unproven >= 55
    assert max(sizes.values()) <= 3, sizes  # 2.5% of 60 is 1.5


def test_a_run_that_misses_the_margin_against_the_base_is_not_recommended(cli):
    files = run("dear", [1] * 300 + [""] * 100, 0.01), run("cheap", [1] * 400, 0.001)
    assert cli("compare", *files, "--json").json["cheapest"] == "cheap"
    found = cli("compare", *files, "--margin", 0.05, "--json").json
    assert (found["comparisons"][0]["no_worse"], found["cheapest"]) == (False, None)


def test_more_candidates_take_more_evidence(cli):
    files = [run("dear", [1] * 200, 0.01), run("cheap", failing(200, 0, 3), 0.001)]
    assert cli("compare", *files, "--json").json["cheapest"] == "cheap"
    files += [run(f"other{n}", failing(200, 0, 100), 0.002) for n in range(8)]
    assert cli("compare", *files, "--json").json["cheapest"] == "dear"


def test_of_many_runs_just_outside_the_margin_none_gets_in_by_luck():
    rng, false = random.Random(0), 0
    for _ in range(60):
        runs = [in_memory("dear", [1] * 300, 0.01)]
        runs += [in_memory(f"cheap{n}", [int(rng.random() > 0.051) for _ in range(300)], 0.001) for n in range(9)]
        false += compare(runs).cheapest.run.name != "dear"
    assert false <= 4


def test_trade_offs_and_catches_share_one_risk_among_all_the_runs(cli):
    def trade_offs(groups, rivals):
        others = [failing(80, 0, 0)] + [failing(80, 0, 8)] * (rivals - 1)
        files = [scores("best.csv", [1] * 80, groups, tone=failing(80, 0, 8))]
        files += [scores(f"{n}.csv", failing(80, 0, 1), groups, tone=tone) for n, tone in enumerate(others)]
        found = cli("compare", *files, "--metric", "score", "--metric", "tone", "--json").json
        return len(found["trade_offs"])

    groups = [n % 4 for n in range(80)]  # 8 to 0 gives p = 0.0078
    assert [trade_offs(None, 2), trade_offs(groups, 2), trade_offs(None, 5)] == [1, 0, 0]


def test_a_base_that_is_too_short_to_rank_is_still_a_rival(cli):
    def files(base_safe):
        base = run("base", [1] * 280, 0.01, safe=base_safe)
        others = [run(name, [1] * 600, cost, safe=[1, 1, 0] * 200) for name, cost in (("mid", 0.005), ("low", 0.001))]
        return base, *others, "--metric", "score", "--metric", "safe"

    found = cli("compare", *files([1] * 280), "--json").json
    assert (found["not_ranked"], found["cheapest"]) == (["base"], None)
    assert "not shown to be within 5.0 points of base on safe" in " ".join(found["conclusion"])
    assert cli("compare", *files(([1, 1, 0] * 200)[:280]), "--json").json["cheapest"] == "low"


@pytest.mark.parametrize(
    ("unsafe", "pick"), [("gpt-4o", "gpt-4o-mini"), ("gpt-4o-mini", "gpt-4o"), ("", "gpt-4o-mini")]
)
def test_a_race_with_a_margin_recommends_one_run_on_every_metric(cli, provider, unsafe, pick):
    def safe(prediction: str, model: str) -> bool:
        return model != unsafe

    provider.respond = lambda call: "yes"
    spec = Eval("quiz", questions(100), ask, [same, safe])
    flags = "--model", "gpt-4o", "--model", "gpt-4o-mini", "--race", "--margin", "20%", "--name", "r"
    assert cli(*flags, on=spec).code == 0
    margins = "--margin", "same=20%", "--margin", "safe=60%"
    found = cli("compare", "r-gpt-4o", "r-gpt-4o-mini", *margins, "--json").json
    assert found["race"]["pick"] == found["cheapest"] == f"r-{pick}"
    assert found["conclusion"][0].startswith(f"Recommended: r-{pick}.")
