"""The page at its edges: a held key, an undo in the blind queue, and the filter by category."""

# Each imported fixture is also named as an argument.

from pathlib import Path

from playwright.sync_api import expect
from support.browsing import experiment, press

from tastetest.store.labels import Label, Labels
from tastetest.store.runs import load

expect.set_options(timeout=30_000)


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


def test_a_claim_about_a_category_leads_to_that_categorys_cases_alone(page, view):
    experiment("a", [0, 0, 0, 1, 1, 0], category=["cards"] * 3 + ["loans"] * 3)
    page.goto(view("a"))
    page.locator(".claims li", has_text="weakest in cards").get_by_role("link").click()
    expect(page.locator("tbody th a")).to_have_text(["question 0", "question 1", "question 2"])
