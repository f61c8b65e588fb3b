"""Labelling in the page: by hand, in the blind queue, and saving cases."""

import re
from pathlib import Path

from playwright.sync_api import expect
from support.browsing import experiment, labels_of, press, wait_for, wait_for_replies
from support.helpers import rows_of, same

from tastetest import Eval
from tastetest.store.labels import Label, Labels
from tastetest.store.runs import load

expect.set_options(timeout=30_000)


def test_one_key_a_case_with_undo_and_nothing_lost_to_a_kill(page, view):
    experiment("a", [0] * 5)
    page.goto(view("a") + "#case?run=a&label=none&id=case-0")
    expect(page.locator(".progress")).to_have_text("0 labelled")
    press(page, "p f f u n")
    page.keyboard.type("puts it off")  # its letters are keys too
    press(page, "Enter p")
    expect(page.locator(".position")).to_have_text("4 of 5")
    expect(page.locator(".progress")).to_have_text("3 labelled")
    wanted = {0: ("pass", "", False), 1: ("fail", "", False), 2: ("pass", "puts it off", False)}
    wait_for(page, lambda: labels_of("a") == wanted)
    wait_for_replies(page)  # the file has a label before the page is told so

    view.processes[0].kill()
    view.processes[0].wait()
    press(page, "f")
    expect(page.locator("#notice .error")).to_contain_text("Not saved. The server has stopped")
    expect(page.locator(".progress")).to_have_text("3 labelled")
    page.goto(view("a") + "#cases?run=a&label=pass")
    expect(page.locator("tbody th a")).to_have_text(["question 0", "question 2"])
    page.get_by_label("Search").fill("puts it")
    expect(page.locator("tbody th a")).to_have_text(["question 2"])


def test_after_two_refused_changes_the_page_shows_the_label_that_is_saved(page, view):
    experiment("a", [0])
    page.goto(view("a") + "#case?run=a&id=case-0")
    expect(page.locator(".progress")).to_have_text("0 labelled")
    held = []
    page.route("**/label", lambda route: held.append(route))
    press(page, "p f")
    for number in (1, 2):
        wait_for(page, lambda number=number: len(held) == number)
        held[-1].abort()
    wait_for_replies(page)
    expect(page.locator(".progress")).to_have_text("0 labelled")
    page.unroute("**/label")
    page.get_by_role("button", name="Dismiss").click()
    press(page, "u")
    expect(page.locator("#notice")).to_contain_text("no label to undo")
    assert labels_of("a") == {}


def test_the_keys_go_through_each_answer_of_a_case(page, view):
    experiment("a", [0, 0])
    experiment("b", [0, 0])
    page.goto(view("a", "b") + "#case?run=a&run=b&id=case-0")
    expect(page.locator("[aria-current=true] .answer")).to_have_text("a says 0")
    press(page, "p f l f")
    wait_for(page, lambda: labels_of("b") == {0: ("fail", "", False), 1: ("fail", "", False)})
    assert labels_of("a") == {0: ("pass", "", False)}


def test_two_tabs_keep_each_others_work(page, view):
    experiment("a", [0, 0])
    other = page.context.new_page()
    for tab in (page, other):
        tab.goto((view("a")) + "#case?run=a&id=case-0")
        expect(tab.locator(".trial")).to_be_visible()
    page.get_by_role("button", name="Fail").click()
    other.get_by_label("Your note").fill("too vague")  # saved with no further key
    wait_for(page, lambda: labels_of("a") == {0: ("fail", "too vague", False)})
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.get_by_label("Your note")).to_have_value("too vague")

    page.get_by_label("Your note").fill("too vague, and rude")
    wait_for(page, lambda: labels_of("a")[0][1] == "too vague, and rude")
    for text in ("wrong", "wrong date"):  # this tab has not seen the other's change
        other.get_by_label("Your note").fill(text)
        wait_for(page, lambda text=text: labels_of("a")[0][1] == f"too vague, and rude\n{text}")


def test_a_label_never_lands_on_a_run_that_was_written_again(page, view):
    experiment("a", [0, 0])
    page.goto(view("a") + "#case?run=a&id=case-0")
    expect(page.locator(".trial")).to_be_visible()
    experiment("a", [0, 0], response=["another answer", "and another"])
    press(page, "p")
    expect(page.locator("#notice .error")).to_contain_text("Reload the page")
    assert labels_of("a") == {}


def test_the_blind_queue_hides_the_judge_and_gives_labels_that_truth_takes(page, view, cli):
    size = 200
    for name, good in (("before", 60), ("after", 180)):
        answers = [f"{'right' if n < good else 'wrong'} {n}" for n in range(size)]
        judged = [int(n < good or n % 10 == 0) for n in range(size)]
        experiment(
            name, judged, response=answers, score_reason="the judge's reason", other_score=judged, model=f"model-{name}"
        )
    page.goto(view("before", "after"))
    page.get_by_role("link", name="Blind queue").click()
    expect(page.locator(".progress")).to_have_text("0 of 400 labelled")
    assert not re.search(r"before|after|reason|other_score|✓|✗", page.locator("main").inner_text())

    first = page.locator(".answer").inner_text()
    press(page, "p u")
    expect(page.locator(".answer")).to_have_text(first)
    seen = []
    for _ in range(80):
        seen.append(page.locator(".answer").inner_text())
        press(page, "p" if seen[-1].startswith("right") else "f")
    expect(page.locator(".progress")).to_have_text("80 of 400 labelled")
    flattered = sum(text.startswith("wrong") and text.endswith("0") for text in seen)
    expect(page.locator(".agreement")).to_contain_text(f"agrees with you on {80 - flattered} of 80 answers")
    assert max(labels_of("before")) > 100
    assert labels_of("before").keys() == labels_of("after").keys()

    page.get_by_role("link", name="Verdict").click()
    expect(page.locator(".claims")).to_contain_text("Corrected by your labels on 40 cases. Best: after")

    result = cli("compare", "before", "after", "--metric", "score", "--truth", "my_label", "--json").json[
        "comparisons"
    ][0]
    assert result["verdict"] == "better"
    assert result["interval"][0] < 0.6 < result["interval"][1]


def test_the_queue_goes_back_to_an_answer_whose_label_was_not_saved(page, view):
    experiment("a", [0] * 5)
    page.goto(view("a") + "#queue?run=a")
    first = page.locator(".answer").inner_text()
    view.processes[0].kill()
    view.processes[0].wait()
    press(page, "p")
    expect(page.locator("#notice .error")).to_contain_text("server has stopped")
    expect(page.locator(".answer")).to_have_text(first)


def test_chosen_cases_become_a_dataset_that_runs(page, view, cli):
    def read(question: str, note: Path) -> str:
        return note.read_text() + question

    Path("data").mkdir()
    Path("data/note.txt").write_text("so ")
    Path("data/cases.csv").write_text(
        "id,question,note,expected\n007,=1+1,note.txt,so =1+1\n8,b,note.txt,no\n9,c,note.txt,no\n"
    )
    spec = Eval("notes", "data/cases.csv", read, [same], home=str(Path.cwd()))
    assert cli("--name", "all", on=spec).code == 0
    page.goto(view("all") + "#cases?run=all")
    expect(page.locator("#count")).to_be_visible()
    press(page, "j x j j x s")
    for name, outcome in (("../out", "cannot be a file's name"), ("hard", "datasets/hard.csv")):
        page.get_by_label("File name").fill(name)
        press(page, "Enter")
        expect(page.get_by_role("dialog")).to_contain_text(outcome)

    assert cli("--dataset", "datasets/hard.csv", "--name", "again", on=spec).code == 0
    assert [(row["id"], row["same"]) for row in rows_of("again")] == [("007", "1"), ("8", "0")]
    page.get_by_role("button", name="Close").click()
    page.get_by_role("button", name="as a dataset").click()
    page.get_by_label("File name").fill("hard")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("never overwritten")


def test_a_key_that_is_held_down_labels_one_answer(page, view):
    experiment("a", [0] * 8)
    page.goto(view("a") + "#case?run=a&id=case-0")
    expect(page.locator(".progress")).to_have_text("0 labelled")
    for key in ("p", "j"):
        for _ in range(3):
            page.keyboard.down(key)
        page.keyboard.up(key)
    expect(page.locator(".position")).to_have_text("5 of 8")
    expect(page.locator(".progress")).to_have_text("1 labelled")


def test_an_undo_in_the_queue_gives_back_a_label_that_still_counts_as_picked_by_hand(page, view):
    labels = Labels(load(Path(experiment("a", [0]))))
    labels.save(0, value="fail")
    page.goto(view("a") + "#queue?run=a")
    expect(page.locator(".progress")).to_have_text("0 of 1 labelled")
    press(page, "p")
    expect(page.locator(".progress")).to_have_text("1 of 1 labelled")
    press(page, "u")
    expect(page.locator(".progress")).to_have_text("0 of 1 labelled")
    assert labels.current() == {0: Label("fail", drawn=False)}
