"""`tastetest view` as a command and as a server."""

import re
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from support.browsing import experiment
from support.helpers import posix_only

PNG = b"\x89PNG\r\n\x1a\n" + b"picture"


def ask(address, action, headers=None, **question):
    return httpx.post(address + action, json=question, headers=headers, trust_env=False, timeout=60)


def opened(address, *runs):
    return {"runs": runs, "version": ask(address, "verdict", runs=runs).json()["version"]}


def test_only_our_own_page_with_the_token_is_answered(view):
    experiment("a", [1, 0])
    address = view()
    place = urlsplit(address)
    assert place.hostname == "127.0.0.1"
    assert len(place.path) > 30
    assert urlsplit(view()).path != place.path

    label = opened(address, "a") | {"value": "pass"}
    root = f"http://{place.netloc}/"
    refused = [
        httpx.get(root, trust_env=False),
        ask(root, "label", **label),
        ask(f"{address[:-2]}é/", "label", **label),
        ask(address, "label", {"Host": f"example.test:{place.port}"}, **label),
        ask(address, "label", {"Host": "localhost.example.test"}, **label),
        ask(address, "label", {"Origin": "http://example.test"}, **label),
        ask(address, "label", {"Origin": "http://127.0.0.1:9"}, **label),
        ask(address, "label", {"Origin": "null"}, **label),
    ]
    assert [each.status_code for each in refused] == [403] * len(refused)
    assert not Path("experiments/a.labels.jsonl").exists()
    forwarded = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert ask(address, "label", forwarded, **label).json()["value"] == "pass"


def test_no_file_is_served_but_the_runs_and_the_images_that_their_cases_name(view, tmp_path, monkeypatch):
    (tmp_path / "outside.png").write_bytes(PNG)
    (tmp_path / "secret.csv").write_text("id,score\nhidden,1\n")
    names = ["own.png", "../outside.png", str(tmp_path / "outside.png"), "link.png", "notes.txt", "none"]
    experiment("a", [1] * 6, question=names, response="own.png")
    for name, content in {"own.png": PNG, "notes.txt": b"hidden"}.items():
        (tmp_path / "experiments" / name).write_bytes(content)
    (tmp_path / "experiments/link.png").symlink_to(tmp_path / "outside.png")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir("project")
    address = view()

    run = opened(address, "a")
    files = [ask(address, "steps", **run, case=case).json()["cases"][str(case)]["files"] for case in range(6)]
    assert list(map(len, files)) == [1, 0, 0, 0, 0, 0]
    for name in ("../secret", "../secret.csv", str(tmp_path / "secret.csv")):
        assert "There is no run" in ask(address, "verdict", runs=[name]).json()["error"]
    assert httpx.get(f"{address}a.csv", trust_env=False).status_code == 404


@pytest.mark.parametrize("wrong", [{"row": 2}, {"row": -1}, {"run": 1}, {"value": "maybe"}, {"version": "old"}])
def test_a_label_that_fits_no_trial_is_refused(view, wrong):
    experiment("a", [1, 0])
    address = view()
    assert ask(address, "label", **opened(address, "a") | {"value": "pass"} | wrong).status_code == 400
    assert not Path("experiments/a.labels.jsonl").exists()


def test_a_run_that_is_made_or_changed_later_is_seen(view):
    address = view()
    assert ask(address, "runs").json() == []
    for values, mean in (([1, 0], "50.0%"), ([1, 1, 1, 0], "75.0%")):
        experiment("a", values)
        assert ask(address, "verdict", runs=["a"]).json()["metrics"][0]["runs"][0]["text"] == mean


@posix_only
def test_ctrl_c_ends_it_quietly(view):
    address = view()
    assert ask(address, "runs").status_code == 200
    view.processes[0].send_signal(signal.SIGINT)
    assert view.processes[0].wait(30) == 0


def test_mistakes_are_told_before_anything_is_served(cli):
    experiment("a", [1, 0])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            ("b",): "There is no file",
            ("a", "a"): "given twice",
            ("--port", taken.getsockname()[1]): "is in use",
            ("--port", 70000): "cannot be used",
            ("--port", 8000, "--html", "a.html"): "takes no --port",
            ("--html", "experiments/a.csv"): "never overwritten",
        }
        for arguments, message in mistakes.items():
            ran = cli("view", *arguments, "--no-browser")
            assert (ran.code, ran.out) == (2, "")
            assert message in ran.err


def test_a_report_has_its_verdict_for_a_reader_with_no_scripts(cli):
    experiment("a", [0] * 20)
    experiment("b", [1] * 20)
    assert cli("compare", "a", "b", "--gate", "--html", "report.html").code == 0
    assert re.search(r"<noscript><pre>Best: b", Path("report.html").read_text(encoding="utf-8"))
