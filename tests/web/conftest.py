"""A real Chromium and a real `tastetest view`."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
UNUSED_FEATURES = [
    # Each window would start a renderer for each of these, which costs more than most tests.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "SpareRendererForSitePerProcess"),
    # Playwright turns these off too, but our list replaces its own.
    *("AimEnabled", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints"),
    *("PreconnectToSearch", "HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "PaintHolding"),
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "ThirdPartyStoragePartitioning"),
]


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", f"--disable-features={','.join(UNUSED_FEATURES)}"]
        )


@pytest.fixture
def page(browser):
    """A tab that fails the test on any script error, or any request that is not for the page's own data."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    context.set_default_timeout(60_000)
    faults, opened = [], []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))

    def check(request):
        address = request.url.partition("#")[0]
        if request.is_navigation_request():
            opened.append(address)
        elif not address.startswith("data:") and not (request.method == "POST" and address.startswith(tuple(opened))):
            faults.append(address)

    context.on("request", check)
    yield context.new_page()
    context.close()
    assert faults == []


@pytest.fixture
def view(python, tmp_path):
    """Starts `tastetest view` on the test's folder, and gives its address. `view.processes` has each server."""

    def start(*arguments):
        command = ["-m", "tastetest", "view", *arguments, "--no-browser", "--out", tmp_path]
        start.processes.append(python(*command))
        return start.processes[-1].stdout.readline().strip()

    start.processes = []
    return start
