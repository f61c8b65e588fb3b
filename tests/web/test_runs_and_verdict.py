"""The Runs and Verdict screens: names, order, search, charts and paper, and files that change under the page."""

import os
import re
from datetime import datetime
from pathlib import Path

from playwright.sync_api import expect
from support.browsing import PHONE, experiment

from tastetest import Eval
from tastetest.store.labels import Labels
from tastetest.store.runs import load

expect.set_options(timeout=30_000)
A4_INSIDE_MARGINS = {"width": 700, "height": 1000}
MODELS = ["gpt-4o-mini", "claude-haiku-4-5"]


def correct(response: str, expected: str) -> bool:
    return response == expected


def support(**options):
    """An eval of 40 cases, which `top_k` answers better as it rises."""

    def answer(question: str, model: str, prompt: str, top_k: int = 1) -> str:
        return "yes" if int(question) < 12 * top_k else "no"

    rows = [{"id": n, "question": str(n), "expected": "yes"} for n in range(40)]
    prompts = {"plain": "Answer in brief. Be kind.", "cited": "Answer in brief.\nBe kind."}
    return Eval("support", rows, answer, [correct], prompts=prompts, home=Path.cwd(), **options)


def made(cli, spec, *arguments):
    """Run an eval, and give the names of its new runs."""
    before = set(Path("experiments").glob("*.csv"))
    ran = cli(*arguments, on=spec)
    assert ran.code == 0, ran.err
    return sorted(path.stem for path in set(Path("experiments").glob("*.csv")) - before)


def on_day(day, path):
    seconds = datetime(2026, 3, day, 12).timestamp()
    os.utime(path, (seconds, seconds))


def tab(page, name):
    return page.get_by_role("navigation").get_by_role("link", name=name)


def centres(page, selector):
    """Where each mark of a chart is, by the first word of its title."""
    expect(page.locator(selector).first).to_be_visible()
    return page.locator(selector).evaluate_all("""points => Object.fromEntries(points.map(point => {
        const { cx, cy } = point.querySelector("circle");
        return [point.querySelector("title").textContent.split(",")[0], [cx.baseVal.value, cy.baseVal.value]];
    }))""")


def test_default_names_are_short_on_every_screen_as_in_the_terminal(page, view, cli):
    names = made(cli, support(), "--model", MODELS[0], "--set", "top_k=1", "--set", "top_k=2", "--set", "top_k=3")
    short = [name.partition(f"-support-{MODELS[0]}-")[2] for name in names]
    terminal = cli("compare", *names, "--floor", 0.5, "--html", "report.html", "--markdown", "out.md").out
    assert f"Best: {short[2]}" in terminal
    assert names[0] in Path("out.md").read_text()
    for address in (Path("report.html").resolve().as_uri(), view(*names)):
        page.goto(address)
        expect(page.locator("h1")).to_contain_text(f"Best: {short[2]}")
        assert not re.search(r"\d{8}-\d{6}", page.locator("main").inner_text() + page.title())
        page.locator(".actions a").first.click()
        expect(page.locator("#count")).to_contain_text(f"{short[2]} is better than {short[0]}")
        page.locator("tbody th a").first.click()
        expect(page.locator(".answers h2 bdi")).to_have_text([short[0], short[2]])
    tab(page, "Verdict").click()
    page.get_by_role("link", name="Make base").last.click()
    expect(page.locator("table.settings th bdi")).to_have_text([short[2], *short[:2]])

    again = "20200101-000000" + names[0][15:]
    for suffix in (".csv", ".json"):
        Path("experiments", again + suffix).write_bytes(Path("experiments", names[0] + suffix).read_bytes())
    page.goto(f"{address}#verdict?run={again}&run={names[0]}")
    expect(page.locator("table.settings th bdi")).to_have_text([again[:15], names[0][:15]])


def test_the_page_follows_the_ticks_and_the_files(page, view):
    for day, name in enumerate("abc", 1):
        on_day(day, experiment(name, [1, 0]))
    page.goto(view("a", "b"))
    tab(page, "Runs").click()
    page.get_by_label("Pick b").uncheck()
    page.get_by_label("Pick c").check()
    tab(page, "Verdict").click()
    expect(page.locator("table.settings th bdi")).to_have_text(["a", "c"])

    Path("experiments/a.csv").rename("experiments/renamed.csv")
    tab(page, "Runs").click()
    expect(page.locator(".runs tbody th")).to_have_text(["c", "b", "renamed"])
    tab(page, "Verdict").click()
    expect(page.locator("h1")).to_contain_text("score is 50.0%")

    tab(page, "Runs").click()
    Path("experiments/c.csv").unlink()
    experiment("c", [1, 1])
    page.get_by_role("link", name="c", exact=True).click()
    expect(page.locator("h1")).to_contain_text("score is 100.0%")

    tab(page, "Runs").click()
    page.get_by_label("Pick b").check()
    page.get_by_label("Pick b").uncheck()
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Runs"])


def test_misleading_scores_neither_lead_nor_peak_and_the_trend_keeps_time_and_colours(page, view, cli):
    for day, name, values, model in (
        (1, "first", [1] * 20 + [0] * 20, MODELS[0]),
        (2, "second", [1] * 30 + [0] * 10, MODELS[1]),
        (3, "tiny", [1] * 5, MODELS[0]),
        (4, "broken", [1] * 19 + [0] + [""] * 20, MODELS[0]),
        (11, "last", [1] * 25 + [0] * 15, MODELS[1]),
    ):
        on_day(day, experiment(name, values, model=model))
    page.goto(view())
    page.get_by_role("button", name="Scores").click()
    best_first = ["second", "last", "first", "tiny", "broken"]
    expect(page.locator("tbody th")).to_have_text(best_first)
    listed = cli("list", "--sort", "score").out
    assert [line.split()[0] for line in listed.splitlines()[:0:-1]] == best_first
    assert "(only 5 cases)" in listed
    expect(page.locator("tbody .badge")).to_have_text(["only 5 cases", "20 unscored"])

    across = {name: x for name, (x, _) in centres(page, ".trends .point").items()}
    assert list(across) == ["first", "second", "last"]
    assert round((across["last"] - across["first"]) / (across["second"] - across["first"])) == 10
    expect(page.locator(".trends")).to_contain_text("Leaves out 2 runs")
    colour = page.locator(".trends .point").last.get_attribute("class")
    page.get_by_label("Search the runs").fill("claude")
    expect(page.locator(".trends .point")).to_have_class([colour] * 2)

    page.get_by_label("Search the runs").fill("2026-03-1 haiku")
    expect(page.locator("tbody th")).to_have_text(["last"])
    assert [line.split()[0] for line in cli("list", "2026-03-1", "haiku").out.splitlines()[1:]] == ["last"]


def test_search_finds_what_list_does_and_each_odd_pair_names_its_cause(page, view, cli):
    spec = support()
    made(cli, spec, "--name", "a", "--model", MODELS[0], "--prompt", "plain", "--set", "top_k=3")
    made(cli, spec, "--name", "b", "--model", MODELS[1], "--prompt", "cited", "--set", "top_k=3")
    made(cli, spec, "--name", "c", "--model", MODELS[1], "--prompt", "cited", "--limit", 30)
    other = Eval("echo", [{"text": "x"}], lambda text: text, [lambda response: True], home=Path.cwd())
    made(cli, other, "--name", "d")
    address = view()
    page.goto(address)
    expect(page.locator("tbody .badge")).to_have_text(["only 30 cases"])
    for query, found in (("support gpt-4o-mini", "a"), ("top_k=3 cited", "b")):
        page.get_by_label("Search the runs").fill(query)
        expect(page.locator("tbody th")).to_have_text([found])
        assert [line.split()[0] for line in cli("list", *query.split()).out.splitlines()[1:]] == [found]

    page.goto(f"{address}#verdict?run=a&run=b")
    expect(page.locator(".diff")).to_contain_text("Only spaces or line breaks changed.")
    expect(page.locator(".diff :is(del, ins)")).to_have_text(["·", "↵"])

    page.goto(f"{address}#verdict?run=a&run=d")
    cause = "different evals: a of 'support', and d of 'echo'"
    expect(page.locator(".conclusion")).to_contain_text(cause)
    assert cause in cli("compare", "a", "d").err

    Path("experiments/b.csv").rename("experiments/best.csv")
    cause = re.compile(r"best\.csv was renamed without its record.*Rename b\.json")
    page.goto(f"{address}#verdict?run=a&run=best")
    expect(page.locator(".claims .warning")).to_contain_text(cause)
    tab(page, "Runs").click()
    expect(page.locator(".runs .problem")).to_contain_text(cause)
    assert cause.search(cli("compare", "a", "best").err)
    assert cause.search(cli("list").err)


def test_the_best_is_at_the_top_and_the_cheaper_to_the_left(page, view):
    runs = {"worst": (0.9, 0.001), "cheaper": (0.2, 0.00199), "dearer": (0.21, 0.002), "cheapest": (0.2, 0.00198)}
    for name, (value, cost) in runs.items():
        experiment(name, [value, value + 0.01] * 10, cost_usd=cost)
    page.goto(view(*runs, "--better", "lower"))
    places = centres(page, ".chart .point")
    assert sorted(places, key=places.get) == ["worst", "cheapest", "cheaper", "dearer"]
    assert places["cheaper"][1] < places["worst"][1]
    assert places["dearer"][0] < 390
    expect(page.get_by_text("Lower is better, so the axis runs downward.")).to_be_visible()


def nine_runs():
    groups = [name for name in ("lost_or_stolen_card", "exchange_rate", "top_up_failed") for _ in range(20)]
    names = [f"{MODELS[n % 2]}-stepwise-top_k-{n}" for n in range(9)]
    for n, name in enumerate(names):
        values = [int(case % 20 < 2 + 2 * n) for case in range(60)]
        usage = {"cost_usd": 0.001 + n / 5000, "latency_s": 1 + n / 7, "model": MODELS[n % 2]}
        experiment(
            name, values, category=groups, grounded_score=values[::-1], tone_score=values[7:] + values[:7], **usage
        )
    return [*names, "--metric", "score", "--metric", "grounded_score", "--metric", "tone_score"]


def test_nine_runs_fit_on_paper_and_names_stay_in_sight_on_a_phone(page, view):
    page.set_viewport_size(PHONE)
    page.goto(view(*nine_runs()))
    expect(page.locator(".groups").first).to_be_visible()
    for table in (page.locator(".groups").first, page.locator(".ranking")):
        table.locator("tbody tr").first.locator("td").last.scroll_into_view_if_needed()
        expect(table.locator("tbody th").first).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    page.set_viewport_size(A4_INSIDE_MARGINS)
    for screen, part in (("Verdict", ".groups"), ("Runs", ".runs"), ("Cases", ".cases")):
        page.emulate_media(media="screen")
        tab(page, screen).click()
        expect(page.locator(part).first).to_be_visible()
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        too_wide = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText)"
        assert page.locator("html, .scrolls, th, td").evaluate_all(too_wide) == [], screen


def test_by_the_judge_alone_gives_the_judges_figure(page, view):
    """The judge prefers `after`, the labels find no difference, and the exact metric comes first."""
    runs = []
    for name, judged in (("before", 20), ("after", 50)):
        grades = {"quality": [int(n < judged) for n in range(60)], "quality_reason": "why", "judge_model": "gpt-4o"}
        runs.append(load(Path(experiment(name, [1] * 6 + [0] * 54, **grades))))
    for run in runs:
        labels = Labels(run)
        for row in range(60):
            labels.save(row, value="pass" if row < 20 else "fail", drawn=True)
    page.goto(view("before", "after", "--metric", "score", "--metric", "quality"))
    expect(page.locator("h1")).to_contain_text("Corrected by your labels on 60 cases")
    expect(page.locator(".claims li", has_text="By the judge alone")).to_contain_text("83.3%")
    expect(page.locator(".claims")).to_contain_text("10.0%")


def test_a_pass_mark_means_that_grade_or_better_in_every_command(page, view, cli):
    grades = [5, 7, 8, 9, 10]
    experiment("a", grades, mine=["fail", "fail", "pass", "pass", "pass"], exact=[1, 0, 0, 0, 0])
    page.goto(view("a", "--metric", "score", "--pass", "8"))
    expect(page.locator("h1")).to_contain_text("60.0%")
    page.get_by_role("link", name="See the failures").click()
    expect(page.locator("tbody th a")).to_have_text(["question 0", "question 1"])

    def rates(*options):
        ran = cli("compare", "a", "a", "--metric", "score", "--metric", "exact", *options, "--json")
        return [each["base_mean"] for each in ran.json["comparisons"]]

    for given, passing in (([8], [8, 9, 10]), ([7.5], [8, 9, 10]), ([5, 9], [5, 9])):
        flags = [part for number in given for part in ("--pass", number)]
        assert rates(*flags) == [len(passing) / 5, 0.2]
        assert cli("align", "a", "--judge", "score", "--truth", "score", *flags, "--json").json["passing"] == passing
    assert rates("--pass", 7, "--better", "score=lower") == [0.4, 0.2]


def test_the_verdict_has_the_table_both_statements_medians_and_the_margin(page, view, cli):
    for name, grades, seconds in (
        ("base", [6] * 24, [2.0] * 24),
        ("nudged", [7] * 15 + [6] * 9, [1.0] * 23 + [20.0]),
        ("poor", [1] * 24, [2.0] * 24),
    ):
        experiment(name, grades, latency_s=seconds, cost_usd=0.001)
    arguments = ["base", "nudged", "poor", "--metric", "score", "--metric", "latency_s", "--margin", "score=2"]
    page.goto(view(*arguments))
    expect(page.locator(".ranking thead th")).to_have_text(["run", "score", "latency_s", "per 1,000", "latency"])
    expect(page.locator(".ranking tbody th")).to_have_text(["B1. nudged", "A2. base", "C3. poor"])
    grades, times = (page.locator(".card", has=page.locator("h3", has_text=name)) for name in ("score", "latency_s"))
    expect(grades.locator(".badge")).to_have_text(["base", "better on more cases (15 to 0)", "worse"])
    expect(grades.locator(".margin")).to_have_text([re.compile("nudged is shown to be"), re.compile("poor is not")])
    expect(times.locator("h3")).to_contain_text("medians")
    expect(times.locator(".figure")).to_have_text([re.compile(rf"^{n}\.0+ s$") for n in (2, 1, 2)])
    expect(times.locator(".badge")).to_have_text(["base", "faster on most cases (23 to 1)", "unclear"])

    tab(page, "Runs").click()
    page.get_by_role("link", name="base", exact=True).click()
    expect(page.locator("h1")).to_contain_text("score is 6.00")
    assert "measured from a base" in cli("view", "base", "--margin", 1, "--no-browser").err
