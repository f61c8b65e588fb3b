import shutil
from pathlib import Path

import pytest
from conftest import scores

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
HOSTILE = "</script><script>window.hacked=1</script><img src=x onerror='window.hacked=1'><!--"


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_the_report_in_a_browser(cli):
    from playwright.sync_api import expect, sync_playwright

    size = 10_000
    groups, answers = [HOSTILE, "b"] * (size // 2), [HOSTILE, *(f"answer {n}!" for n in range(1, size))]
    before, after = [1] * 100 + [0] * (size - 100), [0] * 40 + [1] * 260 + [""] * 3 + [0] * (size - 303)
    files = [
        scores(f"{name}.csv", values, groups, response=answers, cost_usd=[cost] * size)
        for name, values, cost in (("a", before, 0.001), ("b", after, 0.002))
    ]
    assert cli("compare", *files, "--html", "report.html").code == 0

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 360, "height": 700})
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(Path("report.html").resolve().as_uri())
        expect(page.locator(".lead").first).to_contain_text("b is better than a")
        expect(page.locator(".case").first).to_contain_text(HOSTILE)
        expect(page.locator(".case")).to_have_count(30)
        expect(page.locator(".point")).to_have_count(2)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        for flag, count in (("regression", 40), ("gain", 200), ("error", 3), ("", "10,000")):
            page.select_option("#flag", flag)
            expect(page.locator("#count")).to_contain_text(f"{count} of 10,000")
        page.select_option("#group", HOSTILE)
        expect(page.locator("#count")).to_contain_text("5,000 of")
        page.select_option("#group", "")
        page.focus("#more")
        page.keyboard.press("Enter")
        expect(page.locator(".case").nth(30)).to_be_focused()
        page.focus("#search")
        page.keyboard.type("ANSWER 9876!")
        expect(page.locator(".case")).to_have_count(1)

        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert (len(backgrounds), len(requests), errors, page.evaluate("window.hacked")) == (2, 1, [], None)
