"""How soon the page shows and responds, in Chromium, beside pandas merely reading the same four CSVs.

uv run python benchmarks/viewing.py [CASES]...
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import harness
from playwright.sync_api import Browser, Page, sync_playwright

from tastetest import Eval

NAMES = ["a", "b", "c", "d"]
WORDS = ["the", "card", "was", "sent", "to", "Janet’s", "old", "address", "and", "a", "refund", "is", "due", "café"]
UNTIL_DRAWN = "async () => { await new Promise(requestAnimationFrame); await new Promise(setTimeout); }"


def make_runs(folder: Path, cases: int, names: list[str]) -> None:
    """Answers of 10 to 150 words, in 77 categories."""
    draw = random.Random(0)

    def answer(question: str) -> str:
        return " ".join(draw.choices(WORDS, k=draw.randrange(10, 150)))

    def fair(prediction: str) -> tuple[bool, str]:
        return len(prediction) % 4 > 0, f"It has {len(prediction)} characters."

    rows = [{"id": n, "category": f"topic {n % 77}", "question": f"Where is card {n}?"} for n in range(cases)]
    for name in names:
        Eval("cards", rows, answer, [fair]).run(name=name, out=folder)


@contextmanager
def server(folder: Path, *runs: str) -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-m", "tastetest", "view", *runs, "--no-browser", "--out", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process.pid
        finally:
            process.terminate()


def show(title: str, seconds: float) -> None:
    print(f"  {title:52} {seconds * 1000:7.0f} ms", flush=True)


def until(page: Page, selector: str, action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    page.wait_for_selector(selector)
    page.evaluate(UNTIL_DRAWN)
    return time.perf_counter() - started


def response(page: Page, script: str) -> float:
    """From an event to the next frame, on the page's own clock."""
    steps = f"const start = performance.now(); {script}; await ({UNTIL_DRAWN})(); return performance.now() - start;"
    return page.evaluate(f"async () => {{ {steps} }}") / 1000


def filters(page: Page) -> list[float]:
    changes = [("show", "regressions"), ("in", "d"), ("show", "errors"), ("show", ""), ("in", ""), ("label", "none")]
    changes += [("q", "c"), ("q", "janet's old card"), ("q", "nowhere"), ("q", ""), ("group", "topic 5"), ("group", "")]
    return [
        response(
            page,
            f"const box = document.querySelector('[name={name}]'); box.value = {value!r};"
            f"box.dispatchEvent(new Event('{'input' if name == 'q' else 'change'}'))",
        )
        for name, value in changes
    ]


def labels(page: Page) -> list[float]:
    """Until the next answer is drawn, and the server has said that the label is on disk."""
    script = """const notice = document.getElementById("notice");
        const saved = new Promise((resolve) => new MutationObserver(resolve).observe(notice, { childList: true }));
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "p", bubbles: true }));
        await saved"""
    times = []
    for _ in range(12):
        page.wait_for_timeout(300)
        times.append(response(page, script))
    return times


def spread(title: str, times: list[float]) -> None:
    show(f"{title}, median of {len(times)}", statistics.median(times))
    show(f"{title}, slowest", max(times))


def large_runs(browser: Browser, folder: Path, cases: int) -> None:
    make_runs(folder, cases, NAMES)
    megabytes = sum(path.stat().st_size for path in folder.glob("experiments/*.csv")) / 1e6
    print(f"Four runs of {cases:,} cases, {megabytes:.0f} MB of CSV")
    page, started = browser.new_page(), time.perf_counter()
    with server(folder, *NAMES) as (address, _):
        until(page, ".conclusion", lambda: page.goto(address))
        show("from the command to the verdict", time.perf_counter() - started)

    with server(folder) as (address, process):
        until(page, ".runs", lambda: page.goto(address))
        for box in page.get_by_role("checkbox").all():
            box.check()
        show("from the list of runs to the verdict", until(page, ".conclusion", lambda: page.keyboard.press("c")))
        show("from there straight to the cases", until(page, ".cases", lambda: page.keyboard.press("c")))
        page.wait_for_timeout(2000)
        spread("a filter", filters(page))
        show("opening a case", until(page, ".trial", page.locator("tbody th a").first.click))
        spread("a label", labels(page))
        show("opening the blind queue", until(page, ".agreement", page.get_by_text("Blind queue").click))
        spread("a label in the queue", labels(page))
        peak = next(line for line in Path(f"/proc/{process}/status").read_text().splitlines() if "VmHWM" in line)
        heap = page.context.new_cdp_session(page).send("Runtime.getHeapUsage")["usedSize"]
        print(f"  memory: the server {int(peak.split()[1]) / 1000:.0f} MB, the page's heap {heap / 1e6:.0f} MB")

    report = folder / "report.html"
    command = [sys.executable, "-m", "tastetest", "view", *NAMES, "--html", report, "--out", "."]
    show("writing the offline file", harness.timed(command, folder, {}).seconds)
    opening = until(page, ".conclusion", lambda: page.goto(report.as_uri(), wait_until="commit"))
    show(f"its verdict ({report.stat().st_size / 1e6:.0f} MB)", opening)
    reading = f"import pandas; [pandas.read_csv(f'experiments/{{name}}.csv') for name in {NAMES}]"
    show("for scale: pandas reads the four", harness.timed([sys.executable, "-c", reading], folder, {}).seconds)
    page.close()


def many_runs(browser: Browser, folder: Path) -> None:
    make_runs(folder, 1000, ["first"])
    for number in range(199):
        for suffix in ("csv", "json"):
            shutil.copy(folder / f"experiments/first.{suffix}", folder / f"experiments/run-{number}.{suffix}")
    print("200 runs of 1,000 cases")
    page, started = browser.new_page(), time.perf_counter()
    with server(folder) as (address, _):
        show("from opening the address to the list", until(page, ".runs", lambda: page.goto(address)))
        show("from the command to the list", time.perf_counter() - started)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for size in map(int, sys.argv[1:] or (5000, 20_000)):
            large_runs(chromium, Path(scratch) / str(size), size)
        many_runs(chromium, Path(scratch) / "many")
