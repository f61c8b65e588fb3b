"""The Cases screens show what was written, and keep what the user did."""

import json
import re
from pathlib import Path

import anthropic
import openai
import pytest
from playwright.sync_api import expect
from support.browsing import PHONE, PNG, experiment, labels_of, press, shown_ids, wait_for
from support.helpers import column, record_of, same, write_rows
from support.provider import KEY, Reply

from tastetest import Eval, classification
from tastetest.store.kinds import FailureKinds, save_kinds
from tastetest.store.labels import Labels
from tastetest.store.runs import load
from tastetest.store.tuning import Tuning, add_tuning, case_hashes

expect.set_options(timeout=30_000)
FORMULA = "$$\ny = x^2\n- 3x\n+ 2\n$$"
TRICKY = f"""😀 **Solve** it by these steps:
{FORMULA}
E[X](t) and handlers[name](event)

- 3x + 2

````
```py
**x**
```
````

| sign | means |
|-|-|
| a \\| b | either |
"""
WIDE = "| Product | Description | Availability | Shipping | Price |\n|-|-|-|-|-|\n"
WIDE += "| Laptop | Lightweight aluminium | Immediately | International | $1,299.00 |"
HEBREW = "| מוצר | מחיר |\n|-|-|\n| מחשב | 100 |"


def offline(cli, *runs):
    assert cli("view", *runs, "--html", "report.html").code == 0
    return Path("report.html").resolve().as_uri()


def save_as(page, name):
    expect(page.locator("#count")).to_be_visible()
    press(page, "s")
    page.get_by_label("File name").fill(name)
    press(page, "Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Saved as")
    return f"datasets/{name}.csv"


@pytest.mark.parametrize("way", ["served", "offline"])
def test_markdown_drops_nothing_that_carries_meaning(page, view, cli, way):
    experiment("a", [0], response=TRICKY)
    page.goto((view("a") if way == "served" else offline(cli, "a")) + "#case?run=a&id=case-0")
    answer = page.locator(".answer")
    expect(answer.locator("strong")).to_have_text("Solve")
    assert answer.locator("pre").all_text_contents() == [FORMULA, "```py\n**x**\n```"]
    expect(answer.locator("p")).to_have_text(
        ["😀 Solve it by these steps:", "E[X](t) and handlers[name](event)", "3x + 2"]
    )
    expect(answer.locator("li")).to_have_text("- 3x + 2")
    expect(answer.locator("td")).to_have_text(["a | b", "either"])


def test_a_table_keeps_words_whole_and_runs_the_way_of_its_language(page, cli):
    experiment("a", [0, 0], response=[WIDE, HEBREW])
    page.set_viewport_size(PHONE)
    page.goto(offline(cli, "a") + "#case?run=a&id=case-0")
    assert page.locator("td bdi", has_text="$1,299.00").evaluate("price => price.getClientRects().length") == 1
    assert page.locator(".answer .scrolls").evaluate("box => box.scrollWidth > box.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    press(page, "j")
    first, second = (page.locator("th", has_text=text).bounding_box()["x"] for text in ("מוצר", "מחיר"))
    assert first > second


@pytest.mark.parametrize("is_recorded", [True, False])
def test_saving_rewrites_the_paths_and_nothing_else(page, view, cli, is_recorded):
    def name_file(question: str, pages: list[Path]) -> str:
        return "README.md" if [page.read_bytes() for page in pages] == [PNG, PNG] else "lost"

    Path("data").mkdir()
    for name in ("README.md", "a.png", "b.png"):
        Path("data", name).write_bytes(PNG)
    write_rows("data/cases.csv", [{"id": 1, "question": "Which?", "pages": "a.png;b.png", "expected": "README.md"}])
    spec = Eval("files", "data/cases.csv", name_file, [same], home=Path.cwd())
    assert cli("--name", "all", on=spec).code == 0
    record = record_of("all")
    assert record.pop("path_columns") == ["pages"]
    if not is_recorded:  # as the first release wrote it
        Path("experiments/all.json").write_text(json.dumps(record))
    page.goto(view("all") + "#case?run=all&id=1")
    expect(page.locator(".inputs img[alt$='.png']")).to_have_count(2)
    press(page, "Escape")
    assert cli("--dataset", save_as(page, "hard"), "--name", "again", on=spec).code == 0
    assert (column("again", "expected"), column("again", "same")) == (["README.md"], ["1"])


def test_a_few_saved_classes_keep_the_others(page, view, cli):
    texts = {"card": "a lost card", "lost card": "lost card", "loan": "loan"}
    rows = [{"text": text, "topic": topic} for topic, text in texts.items()]
    spec = Eval("topics", rows, lambda text: text, [classification("topic")], home=Path.cwd())
    assert cli("--name", "all", on=spec).code == 0
    page.goto(view("all") + "#cases?run=all&show=failures")
    assert cli("--dataset", save_as(page, "hard"), "--name", "again", on=spec).code == 0
    assert (column("again", "predicted"), column("again", "accuracy")) == (["lost card"], ["0"])
    assert "all_classes" not in record_of("again")["columns"]


def test_one_press_in_the_queue_is_one_label_and_keeps_the_focus(page, view):
    experiment("a", [0] * 8)
    page.goto(view("a") + "#queue?run=a")
    page.get_by_role("button", name="Pass").dblclick()
    fail = page.get_by_role("button", name="Fail")
    fail.focus()
    for _ in range(3):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(fail).to_be_focused()
    press(page, "Enter")
    expect(page.locator(".progress")).to_have_text("3 of 8 labelled")
    assert [value for value, *_ in labels_of("a").values()] == ["pass", "fail", "fail"]


def test_the_queue_gives_no_score_away(page, view, cli):
    rows = [{"question": f"q{n}", "expected": "x", "old": "xy"[n % 2], "old_is_correct": n % 2 == 0} for n in range(12)]
    write_rows("sheet.csv", [row | {"their_score": 0.25} for row in rows])
    spec = Eval("sheet", None, None, [same], home=Path.cwd())
    assert cli("score", "sheet.csv", "--answers", "old", "--name", "a", on=spec).code == 0
    page.goto(view("a") + "#queue?run=a")
    expect(page.locator(".inputs dt")).to_have_text(["question", "expected"])
    said = []
    for done in range(1, 13):
        press(page, "p")
        expect(page.locator(".progress")).to_have_text(f"{done} of 12 labelled")
        said += re.findall(r"of (\d+) answers", page.locator(".agreement").inner_text())
    assert said == ["10", "10", "12"]


def test_a_changed_queue_label_says_what_it_cost_and_how_to_get_that_back(page, view):
    for name in "ab":
        experiment(name, [1, 0] * 15)
    start, both = view("a", "b"), "run=a&run=b"
    page.goto(f"{start}#queue?{both}")
    first = page.locator(".answer").inner_text()
    press(page, "p f " * 22)
    expect(page.locator(".progress")).to_have_text("44 of 60 labelled")
    name, _, number = first.split()
    page.goto(f"{start}#case?{both}&id=case-{number}")
    page.locator(".trial", has_text=f"{name} says").get_by_role("button", name="Fail").click()
    expect(page.locator("#notice")).to_contain_text("came from the blind queue")
    page.get_by_role("link", name="Verdict").click()
    expect(page.locator(".claims .warning")).to_contain_text("leaves out 21 labels")
    page.get_by_role("link", name="Blind queue").click()
    expect(page.locator(".warnings")).to_contain_text("Label it there")
    expect(page.locator(".progress")).to_have_text("22 of 60 labelled")
    expect(page.locator(".answer")).to_have_text(first)
    press(page, "f")
    expect(page.locator(".warnings")).to_be_empty()
    page.get_by_role("link", name="Verdict").click()
    expect(page.locator(".conclusion")).to_contain_text("Corrected by your labels on 22 cases")


def test_a_note_that_was_not_saved_is_marked_and_sent_again(page, view):
    experiment("a", [0, 0])
    page.goto(view("a") + "#case?run=a&id=case-0")
    page.route("**/label", lambda route: route.abort())
    for keys in ("n x Enter", "j n y Enter"):
        expect(page.locator(".trial")).to_be_visible()
        press(page, keys)
        expect(page.get_by_text("note not saved")).to_be_visible()
    page.unroute("**/label")
    page.get_by_role("button", name="Fail").click()
    wait_for(page, lambda: labels_of("a") == {0: ("", "x", False), 1: ("fail", "y", False)})
    expect(page.get_by_text("note not saved")).to_have_count(0)


def test_replacing_another_tabs_label_is_told_and_can_be_undone(page, view):
    run = load(Path(experiment("a", [0])))
    page.goto(view("a") + "#case?run=a&id=case-0")
    expect(page.locator(".trial")).to_be_visible()
    Labels(run).save(0, value="pass")
    press(page, "f")
    expect(page.locator("#notice")).to_contain_text("Another tab had labelled that answer pass")
    press(page, "u")
    wait_for(page, lambda: labels_of("a") == {0: ("pass", "", False)})


def test_a_damaged_line_loses_only_its_own_label(page, view, cli):
    labels = Labels(load(Path(experiment("a", [0] * 3))))
    for row in range(3):
        labels.save(row, value="fail" if row == 1 else "pass")
    path = Path("experiments/a.labels.jsonl")
    path.write_text(path.read_text().replace('"fail"', "fail"))
    ran = cli("compare", "a", "--floor", "0")
    assert ran.code == 0
    assert "line 2 is damaged" in ran.err
    page.goto(view("a"))
    expect(page.locator(".claims .warning")).to_contain_text("line 2 is damaged")
    page.get_by_role("link", name="Cases", exact=True).click()
    page.get_by_label("Your label").select_option("any")
    assert shown_ids(page) == ["case-0", "case-2"]


def test_a_new_error_is_a_regression_and_can_be_read_on_a_phone(page, cli):
    error = "ValueError: the reply has no field called discount, which the task needs"
    experiment("a", [1, 1, 0, 1])
    experiment("b", [0, "", "", 1], error=["", error, error, ""])
    page.set_viewport_size(PHONE)
    page.goto(offline(cli, "a", "b") + "#cases?run=a&run=b&show=regressions")
    expect(page.locator("#count")).to_contain_text("counting 1 that passed there and now has an error")
    assert shown_ids(page) == ["case-1", "case-0"]
    is_whole = "box => box.scrollWidth <= box.clientWidth && box.clientWidth > 250"
    assert page.locator(".snippet.problem").evaluate(is_whole)


def test_back_and_reload_keep_the_place_raw_and_the_ticks(page, view):
    experiment("a", [0] * 60)
    page.goto(view("a") + "#cases?run=a")
    for number in (1, 40):
        page.get_by_label(f"Choose case case-{number}", exact=True).check()
    link = page.get_by_role("link", name="question 40")
    top = link.bounding_box()["y"]
    link.click()
    page.get_by_role("button", name="Raw").click()
    page.reload()
    expect(page.get_by_role("button", name="Raw")).to_have_attribute("aria-pressed", "true")
    page.go_back()
    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == top

    page.get_by_label("Search").fill("question 4")
    page.get_by_role("button", name="Show the chosen (1 hidden)").click()
    expect(page.locator("tbody th a")).to_have_text(["question 1", "question 40"])
    page.get_by_role("button", name="Clear the ticks").click()
    page.reload()
    expect(page.get_by_role("button", name="Save these 60")).to_be_visible()


def test_doubtful_expected_answers_are_a_filter(page, cli):
    for name, answers in (("a", "BCC"), ("b", "BAC")):
        columns = {"expected": list("ABC"), "model": name, "response": list(answers)}
        experiment(name, [0, 0, 1], **columns)
    page.goto(offline(cli, "a", "b"))
    page.locator(".claims li", has_text="1 doubtful expected answer").get_by_role("link").click()
    expect(page.get_by_label("Show")).to_have_value("doubtful")
    expect(page.locator("tbody th")).to_have_text("question 0case-0expected: A")
    expect(page.locator("main")).to_contain_text("score RUN --dataset FILE")


def test_kinds_of_failure_are_a_filter_that_is_marked_as_model_made(page, view):
    run = load(Path(experiment("a", [0, 0, 0, 0, 1])))
    descriptions = {"<b>rude</b>": "It insults the customer.", "other": "None of these."}
    save_kinds(run, FailureKinds("gpt-4o", descriptions, {0: "other", 1: "<b>rude</b>", 2: None, 3: "<b>rude</b>"}))
    page.goto(view("a") + "#cases?run=a")
    page.get_by_label("Kind (model-made)").select_option(label="<b>rude</b> (2)")
    page.reload()
    expect(page.locator("p.card")).to_contain_text("It insults the customer. Model-made: gpt-4o")
    assert shown_ids(page) == ["case-1", "case-3"]
    page.locator("tbody th a").first.click()
    expect(page.locator(".trial .marks")).to_contain_text("model-made: <b>rude</b>")
    page.get_by_role("link", name="Blind queue").click()
    expect(page.locator(".agreement")).to_be_visible()
    assert "model-made" not in page.locator("main").inner_text()


def responses_agent():
    client = openai.OpenAI(api_key=KEY)
    tools = [{"type": "function", "name": "find_order", "parameters": {"type": "object"}}]

    def answer(question: str) -> str:
        turns = [{"role": "user", "content": question}]
        while True:
            reply = client.responses.create(model="gpt-4o", instructions="Be brief.", input=turns, tools=tools)
            calls = [item for item in reply.output if item.type == "function_call"]
            if not calls:
                return reply.output_text
            turns += reply.output
            for call in calls:
                turns.append({"type": "function_call_output", "call_id": call.call_id, "output": found(call.arguments)})

    return answer


def anthropic_agent():
    client = anthropic.Anthropic(api_key=KEY)
    tools = [{"name": "find_order", "input_schema": {"type": "object"}}]

    def answer(question: str) -> str:
        turns = [{"role": "user", "content": question}]
        while True:
            reply = client.messages.create(
                model="claude-haiku-4-5", max_tokens=99, system="Be brief.", messages=turns, tools=tools
            )
            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls:
                return reply.content[-1].text
            results = [{"type": "tool_result", "tool_use_id": each.id, "content": found(each.input)} for each in calls]
            turns += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]

    return answer


def found(arguments):
    return "a teapot" if "104" in str(arguments) else "a cup"


@pytest.mark.parametrize("agent", [responses_agent, anthropic_agent])
def test_a_transcript_shows_each_turn_once_in_any_protocol(page, cli, provider, agent):
    def respond(call):
        if len(call.turns) > 1:
            return "A **teapot** and a cup."
        orders = [("find_order", {"number": 104}), ("find_order", {"number": 105})]
        return Reply("Let me look.", tool_calls=orders, reasoning="Two orders.")

    provider.respond = respond
    rows = [{"id": 1, "question": "What did I order?", "expected": "tea"}]
    assert cli("--name", "a", on=Eval("orders", rows, agent(), [same], home=Path.cwd())).code == 0
    page.goto(offline(cli, "a") + "#case?run=a&id=1")
    first, second = (page.locator(".steps > li").nth(place) for place in (0, 1))
    calls = 'calls find_order{"number": 104}calls find_order{"number": 105}'
    expect(first.locator(".turn")).to_have_text(["userWhat did I order?", f"assistantreasoningLet me look.{calls}"])
    for summary, text in (("system prompt", "Be brief."), ("reasoning", "Two orders.")):
        first.get_by_text(summary, exact=True).click()
        expect(first).to_contain_text(text)
    expect(second.locator(".turn")).to_have_text(
        ["result of find_ordera teapot", "result of find_ordera cup", re.compile("A teapot and a cup.$")]
    )
    expect(second.locator(".turn strong")).to_have_text("teapot")


def test_the_queue_says_how_many_tuned_cases_it_leaves_out(page, view):
    write_rows("a.csv", [{"question": f"Why {n}?", "response": "So.", "score": n % 2} for n in range(5)])
    cases = case_hashes(load(Path("a.csv")).cases, ["question"])[:2]
    add_tuning(Path.cwd(), Tuning("score", "Old.", "New.", [{"columns": ["question"], "cases": cases}]))
    page.goto(view("a.csv") + "#queue?run=a")
    expect(page.get_by_text("Left out: 2 cases that the judge was tuned on.")).to_be_visible()


def test_the_offline_file_says_when_an_answer_is_not_formatted(page, cli, monkeypatch):
    monkeypatch.setattr("tastetest.web.page.MOST_CASES_WITH_STEPS", 1)
    experiment("a", [0, 1], response="It is **so**.")
    page.goto(offline(cli, "a") + "#case?run=a&id=case-1")
    expect(page.get_by_text("no room for this case's transcript, images and formatting")).to_be_visible()
    expect(page.locator(".answer")).to_contain_text("It is **so**.")


def test_earlier_turns_are_shown_as_a_conversation(page, cli):
    turns = [{"role": "user", "content": 'Is "<b>7</b>" late?'}, {"role": "assistant", "content": "Which order?"}]
    experiment("a", [0], messages=json.dumps(turns))
    page.goto(offline(cli, "a") + "#case?run=a&id=case-0")
    expect(page.locator(".turn .caption")).to_have_text(["user", "assistant"])
    expect(page.locator(".turn .text")).to_have_text([turn["content"] for turn in turns])
