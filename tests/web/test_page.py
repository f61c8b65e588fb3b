"""Reading runs in the page, served and offline."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browsing import AXE, PHONE, PNG, experiment, press, serious_faults, shown_ids
from support.helpers import write_rows
from support.provider import Reply

from tastetest import Eval, classification, complete, judge

expect.set_options(timeout=30_000)
HOSTILE = (
    "</script><script>window.hacked=1</script><img src=x onerror='window.hacked=1'><!-- "
    "![a](http://127.0.0.1:9/a.png) [b](javascript:window.hacked=1) $nonce"
)


@pytest.fixture(params=["served", "offline"])
def address(request, view, cli):
    """The page of some runs, in each of the two ways to open it."""

    def of(*runs):
        if request.param == "served":
            return view(*runs)
        assert cli("view", *runs, "--html", "report.html").code == 0
        return Path("report.html").resolve().as_uri()

    return of


def three_runs():
    """`dear` is the best and the dearest, and collapses in `cards`. `cheap` loses 7 cases, and costs nothing."""
    groups = ["cards"] * 20 + [f"topic {n % 20}" for n in range(200)]
    experiment("base", [1] * 120 + [0] * 100, category=groups, cost_usd=0.00004)
    experiment("cheap", [1] * 113 + [0] * 107, category=groups, cost_usd=0)
    experiment("dear", [0] * 18 + [1] * 202, category=groups, cost_usd=0.002)
    return "base", "cheap", "dear"


def test_a_partial_cost_is_marked_in_the_verdict_the_chart_and_a_case(page, address):
    row = {"repeat": 1, "response": "r", "score": 1, "error": "", "finish_reason": "stop"}
    for name, cost, unpriced in (("base", 0.004, 0), ("part", 0.001, 1)):
        write_rows(f"{name}.csv", [{"id": n, **row, "cost_usd": cost, "unpriced_calls": unpriced} for n in range(20)])
    page.goto(address("base.csv", "part.csv"))
    expect(page.locator(".claims")).to_contain_text("The cost of part is partial")
    expect(page.locator("table.settings")).to_contain_text("at least $1.00")
    expect(page.get_by_text("At least this much (→) for: part.")).to_be_visible()
    page.get_by_role("link", name=re.compile("^Cases")).click()
    page.locator("tbody th a").first.click()
    expect(page.get_by_text("at least $0.001")).to_be_visible()


def test_a_phones_first_screen_has_the_best_its_price_and_the_catch(page, address):
    page.set_viewport_size(PHONE)
    page.goto(address(*three_runs()))
    expect(page.locator("h1")).to_contain_text(re.compile(r"Best: dear.*91\.8%.*\$2\.00 per 1,000.*50 times"))
    catch = page.locator(".claims li", has_text="in cards")
    expect(catch).to_be_in_viewport(ratio=1)
    expect(page.locator(".groups tbody th")).to_have_text(["cards"])
    expect(page.locator(".chart .point")).to_have_count(3)
    boxes = [point.bounding_box() for point in page.locator(".chart .point circle").all()]
    assert len({(round(box["x"] / 8), round(box["y"] / 8)) for box in boxes}) == 3

    page.get_by_text("20 with no clear change").click()
    expect(page.locator(".groups tbody th")).to_have_count(21)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    catch.get_by_role("link").click()
    expect(page.locator("#count")).to_contain_text("18 of 220 cases: dear is worse than base on score")


def test_regressions_are_one_candidates_and_filters_live_in_the_address(page, address):
    page.goto(address(*three_runs()))
    page.get_by_role("link", name="Cases", exact=True).click()
    expect(page.locator("#count")).to_contain_text("220 of 220")
    assert shown_ids(page)[:8] == [f"case-{n}" for n in (*range(113, 120), 0)]
    page.get_by_label("Show").select_option("regressions")
    expect(page.locator("#count")).to_contain_text("7 of 220 cases: cheap is worse")
    page.locator("[name=in]").select_option("dear")
    page.get_by_label("Search").fill("question 1")
    expect(page.locator("#count")).to_contain_text("9 of 220 cases: dear is worse")

    for leave_and_return in (page.reload, lambda: (page.locator("tbody th a").first.click(), page.go_back())):
        leave_and_return()
        expect(page.locator("#count")).to_contain_text("9 of 220 cases: dear is worse")
        expect(page.get_by_label("Search")).to_have_value("question 1")
    page.go_back()
    expect(page.locator("#count")).to_contain_text("7 of 220 cases: cheap is worse")
    expect(page.locator("[name=in]")).to_have_value("cheap")

    page.locator("tbody th a").nth(2).click()
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator("h1")).to_contain_text("case-115")
    expect(other.locator(".answer")).to_have_text(["base says 115", "cheap says 115"])


def test_the_whole_way_by_keyboard(page, view):
    three_runs()
    page.goto(view())
    expect(page.locator("tbody th")).to_have_text(["dear", "cheap", "base"])
    press(page, "j x j j x c")
    expect(page.locator("h1")).to_contain_text("Best: dear")
    press(page, "c")
    expect(page.locator("#count")).to_contain_text("220 of 220")
    press(page, "] j Enter")
    expect(page.locator(".position")).to_have_text("52 of 220")
    press(page, "j j k d")
    expect(page.locator(".position")).to_have_text("53 of 220")
    expect(page.locator("del")).to_have_text("base")
    expect(page.locator("ins")).to_have_text("dear")
    press(page, "?")
    expect(page.get_by_role("dialog")).to_contain_text("Back to the list")
    press(page, "Escape")
    expect(page.get_by_role("dialog", include_hidden=True)).to_have_count(0)
    press(page, "Escape")
    expect(page.locator("tbody th a").nth(2)).to_be_focused()
    press(page, "/")
    page.keyboard.type("says 219")
    expect(page.locator("#count")).to_contain_text("1 of 220")


def test_the_list_of_runs_sorts_searches_and_plots(page, address):
    three_runs()
    Path("experiments/broken.csv").write_text('id,score\n1,"never closed')
    page.goto(address())
    expect(page.locator("tbody tr").first).to_contain_text("a quote is not closed")
    expect(page.locator(".trends .point")).to_have_count(3)
    page.get_by_role("button", name="Scores").click()
    expect(page.locator("tbody th")).to_have_text(["dear", "base", "cheap", "broken"])
    page.get_by_role("button", name="Per 1,000").click()
    page.get_by_role("button", name="Per 1,000").click()
    page.get_by_label("Search the runs").fill("EA")
    page.reload()
    expect(page.locator("tbody th")).to_have_text(["cheap", "dear"])
    page.get_by_role("link", name="dear", exact=True).click()
    expect(page.locator("h1")).to_contain_text("91.8%")


def test_what_went_wrong_is_marked_and_can_be_filtered_for(page, address):
    experiment(
        "odd",
        [1, 0, 0, "", 1],
        response=["fine", "", "The answer is", "unscored", "fine"],
        error=["the judge timed out", "", "", "", ""],
        finish_reason=["stop", "stop", "length", "stop", "stop"],
    )
    page.goto(address("odd") + "#cases?run=odd")
    for show, ids, mark in (
        ("errors", [0, 3], "timed out"),
        ("cut-off", [2], "cut off"),
        ("empty", [1], "empty answer"),
    ):
        page.get_by_label("Show").select_option(show)
        expect(page.locator("tbody tr").first).to_contain_text(mark)
        assert shown_ids(page) == [f"case-{n}" for n in ids]


def test_an_error_in_every_row_leads(page, address):
    experiment("good", [1] * 10)
    experiment("locked", [""] * 10, response="", error="401 Incorrect API key")
    page.goto(address("good", "locked"))
    expect(page.locator(".conclusion.error h1")).to_contain_text("401 Incorrect API key")
    page.get_by_role("link", name="See the errors").first.click()
    expect(page.locator("#count")).to_contain_text("10 of 10")


@pytest.mark.parametrize("column", ["completion", "actual_output"])
def test_answers_under_other_names_are_shown(page, view, column):
    experiment("other", [1, 0], **{column: ["one", "two"]})
    page.goto(view("other") + "#case?run=other&id=case-1")
    expect(page.locator(".answer")).to_have_text("two")


def test_a_sheet_with_no_scores_can_be_read(page, view):
    Path("answers.csv").write_text("question,answer\nWhy?,Because\nHow?,Thus\n")
    page.goto(view("answers.csv"))
    page.get_by_role("link", name="Cases", exact=True).click()
    page.get_by_role("link", name="How?").click()
    expect(page.locator(".answer")).to_have_text("Thus")


def test_search_ignores_how_a_text_was_typed(page, view):
    long_id = "ticket-" + "0" * 90 + "-tail"
    experiment("a", [1, 0, 1], id=["x", long_id, "z"], question=["Janet’s ducks", "Où est\nle CAFÉ (2+2)?", "other"])
    page.goto(view("a") + "#cases?run=a")
    for text, found in (("Janet's", "x"), ("0-tail", long_id), ("ou est le cafe (2+", long_id), ("says 2", "z")):
        page.get_by_label("Search").fill(text)
        assert shown_ids(page) == [found]


def test_model_text_is_never_markup_and_fetches_nothing(page, address):
    hostile_name = "a&b #1 <i>'x'?run=c"
    for name in (hostile_name, "b"):
        experiment(
            name,
            [0, 1],
            id=[HOSTILE, "__proto__"],
            question=HOSTILE,
            category=[HOSTILE, "b"],
            response=HOSTILE,
            score_reason=HOSTILE,
        )
    page.goto(address(hostile_name, "b"))
    expect(page.locator(".groups")).to_contain_text(HOSTILE)
    page.get_by_role("link", name="Cases", exact=True).click()
    page.locator("tbody th a").first.click()
    expect(page.locator(".answer").first).to_contain_text("</script><script>window.hacked=1</script><img")
    expect(page.locator(".answer").first).to_contain_text("![a](http://127.0.0.1:9/a.png)")
    expect(page.locator(".answers :is(img, a, script)")).to_have_count(0)
    assert page.evaluate("window.hacked") is None


def test_markdown_and_json_are_rendered_and_raw_is_one_key_away(page, view):
    markdown = "# Title\n**bold** and 2*3*4 in snake_case_name\n\n3. third\n   - inner\n\n"
    markdown += "| a | b |\n|-|-|\n| 1 | 2 |\n```py\n**x**\n```"
    experiment("a", [0, 0], response=[markdown, '{"price":1.10,"id":12345678901234567890,"tags":[]}'])
    page.goto(view("a") + "#case?run=a&id=case-0")
    answer = page.locator(".answer")
    for selector, text in {"strong": "bold", "ol li li": "- inner", "td:last-child": "2", "pre": "**x**"}.items():
        expect(answer.locator(selector)).to_have_text(text)
    expect(answer).to_contain_text("2*3*4 in snake_case_name")
    press(page, "r")
    assert answer.text_content() == markdown
    press(page, "r j")
    assert answer.text_content() == '{\n  "price": 1.10,\n  "id": 12345678901234567890,\n  "tags": []\n}'


def test_a_diff_keeps_every_word_of_both_texts(page, view):
    experiment("a", [1])
    page.goto(view("a"))
    wrong = page.evaluate("""async () => {
        const { differences } = await import("diff");
        let seed = 1;
        const draw = (most) => (seed = (seed * 48271) % 2147483647) % most;
        const words = ["a", "b", "cc", ".", "語", " ", "\\n"];
        const text = () => Array.from({ length: draw(12) }, () => words[draw(7)]).join(" ");
        const without = (pieces, kind) => pieces.filter(([own]) => own !== kind).map(([, words]) => words).join("");
        const bare = (words) => words.replace(/\\s/g, "");
        return Array.from({ length: 500 }, () => [text(), text()]).filter(([before, after]) => {
            const pieces = differences(before, after);
            return bare(without(pieces, "added")) !== bare(before) || bare(without(pieces, "removed")) !== bare(after);
        });
    }""")
    assert wrong == []


def test_hebrew_runs_right_to_left_even_after_a_latin_word(page, view):
    experiment("a", [0, 0], response=["iPhone הוא טלפון של Apple.", "The word שלום means peace."])
    page.goto(view("a") + "#case?run=a&id=case-0")
    expect(page.locator(".answer p")).to_have_css("direction", "rtl")
    press(page, "j")
    expect(page.locator(".answer p")).to_have_css("direction", "ltr")


def test_a_long_answer_is_whole_on_screen_and_on_paper(page, address):
    experiment("a", [0, 1], response=["\n\n".join(f"paragraph {n}" for n in range(300)), "short"])
    start = address("a")
    page.goto(start + "#case?run=a&id=case-0")
    expect(page.locator(".answer")).to_be_visible()
    press(page, "e")
    expect(page.get_by_text("paragraph 299")).to_be_in_viewport()

    press(page, "Escape")
    expect(page.locator("#count")).to_be_visible()
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    printed = page.locator("td .snippet").first
    expect(printed).to_contain_text("paragraph 299")
    assert printed.evaluate("box => box.scrollHeight <= box.clientHeight && box.clientHeight > 3000")
    page.goto(start + "#verdict?run=a")
    expect(page.locator(".whisker circle")).to_be_visible()


def find_order(number: int) -> str:
    """Look up an order."""
    return f"Order {number} is a teapot."


def agent_runs(cli, provider):
    """Two prompts of an agent that sees an image, with two repeats and a judge."""

    async def support(question: str, scan: Path, prompt: str) -> dict:
        reply = await complete(question, model="gpt-4o", system=prompt, files=[scan], tools=[find_order])
        return {"response": reply.text, "retrieved_contexts": ["The first passage.", "The second passage."]}

    def respond(call):
        if "Rubric" in call.system:
            return json.dumps(
                {"reason": "It names the item.", "verdict": "pass" if len(provider.calls) % 3 else "fail"}
            )
        return (
            "It is a teapot."
            if call.turns[-1]["role"] == "tool"
            else Reply(tool_calls=[("find_order", {"number": 104})])
        )

    provider.respond = respond
    Path("scan.png").write_bytes(PNG)
    Path("orders.csv").write_text(
        "id,question,scan\n" + "".join(f"{n},What is in order {n}?,scan.png\n" for n in range(4))
    )
    prompts = {"old": "Help the customer at length.", "new": "Help the customer in brief."}
    spec = Eval(
        "support",
        "orders.csv",
        support,
        [judge("good", "Is it good?", labels=["pass", "fail"])],
        prompts=prompts,
        home=Path.cwd(),
    )
    for name in prompts:
        assert cli("--prompt", name, "--name", name, "--repeats", 2, "--judge-model", "gpt-4o", on=spec).code == 0
    return spec


@pytest.mark.parametrize("way", ["served", "offline"])
def test_one_case_in_full(page, view, cli, provider, way):
    spec = agent_runs(cli, provider)
    assert cli("compare", "old", "new", "--html", "report.html", on=spec).code == 0
    page.goto(view("old", "new") if way == "served" else Path("report.html").resolve().as_uri())
    expect(page.locator(".diff del")).to_have_text("at length")
    expect(page.locator(".diff ins")).to_have_text("in brief")

    page.goto(page.url.replace("#verdict", "#case") + "&id=2")
    expect(page.locator(".inputs img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".trial > .marks strong")).to_have_text(["Repeat 1", "Repeat 2"] * 2)
    trial = page.locator(".trial").first
    expect(trial.locator(".passages li")).to_have_text(["The first passage.", "The second passage."])
    expect(trial.locator(".reason")).to_have_text("It names the item.")
    first, second = (trial.locator(".steps > li").nth(place) for place in (0, 1))
    expect(first).to_contain_text(
        re.compile(r'Step 1gpt-4o · [\d.]+ s · .* · \$0\.\d+.*calls find_order\{"number": 104\}')
    )
    expect(first.locator("img")).to_have_js_property("naturalWidth", 1)
    expect(second.locator(".turn")).to_have_text(
        ["result of find_orderOrder 104 is a teapot.", "assistantIt is a teapot."]
    )
    assert page.get_by_role("button", name="Pass").count() == (4 if way == "served" else 0)


def test_flaky_cases_can_be_listed(page, view):
    experiment("a", [1, 1, 1, 0, 0, 0], id=list("xxyyzz"), question=list("xxyyzz"), repeat=[1, 2] * 3)
    page.goto(view("a") + "#cases?run=a&show=flaky")
    expect(page.locator("#count")).to_contain_text("1 of 3")
    assert shown_ids(page) == ["y"]


def test_a_confusion_leads_to_its_cases(page, view, cli):
    rows = [{"text": f"{said} {n}", "topic": true} for n, (true, said) in enumerate(["aa", "ab", "ab", "bb", "ba"])]
    spec = Eval("topics", rows, lambda text: text[0], [classification("topic")], home=Path.cwd())
    assert cli("--name", "sorter", on=spec).code == 0
    page.goto(view("sorter"))
    page.get_by_role("group", name="Confusions").get_by_role("link", name="2").click()
    expect(page.locator("tbody th a")).to_have_text(["b 1", "b 2"])


def test_runs_that_cannot_be_compared_say_why(page, view):
    experiment("a", [1, 0])
    experiment("b", [1, 0], id=["x", "y"])
    page.goto(view() + "#verdict?run=a&run=b")
    expect(page.locator(".conclusion")).to_contain_text("have no case in common")


@pytest.mark.skipif(not AXE.exists(), reason="needs axe-core, which .ci/run installs")
@pytest.mark.parametrize(("scheme", "size"), [("light", {"width": 1280, "height": 800}), ("dark", PHONE)])
def test_no_screen_has_a_serious_fault_of_access(page, view, cli, provider, scheme, size):
    agent_runs(cli, provider)
    three_runs()
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size(size)
    start, three, two = view(), "run=base&run=cheap&run=dear", "run=old&run=new"
    screens = {
        "runs": ".runs",
        f"verdict?{three}": ".groups",
        f"verdict?{two}": ".diff",
        f"cases?{three}": ".cases",
        f"case?{two}&id=1": ".steps",
        f"queue?{two}": ".agreement",
    }
    for screen, last_part in screens.items():
        page.goto(f"{start}#{screen}")
        expect(page.locator(last_part).first).to_be_visible()
        assert serious_faults(page) == [], screen
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], screen


def test_a_claim_about_a_category_leads_to_that_categorys_cases_alone(page, view):
    experiment("a", [0, 0, 0, 1, 1, 0], category=["cards"] * 3 + ["loans"] * 3)
    page.goto(view("a"))
    page.locator(".claims li", has_text="weakest in cards").get_by_role("link").click()
    expect(page.locator("tbody th a")).to_have_text(["question 0", "question 1", "question 2"])
