"""The labels file, and the blind queue that fills it."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import column, posix_only, questions, rows_of, same, scores, wait_until, write_rows

from tastetest import Eval
from tastetest.analysis.align import BlindQueue, agreement_so_far
from tastetest.analysis.compare import compare
from tastetest.analysis.pairing import pair
from tastetest.core.errors import UsageError
from tastetest.store.labels import Label, Labels, labels_path
from tastetest.store.runs import load, save


def sheet(name="a.csv", count=6, **columns):
    return Path(scores(name, [n % 2 for n in range(count)], response=[f"answer {n}" for n in range(count)], **columns))


def labels_of(path):
    return Labels(load(Path(path)))


def by_question(path):
    run = load(Path(path))
    return {run.texts("question")[row]: label for row, label in Labels(run).current().items()}


def test_two_tabs_keep_each_others_changes_and_the_csv_is_untouched():
    path = sheet()
    before, one, other = path.read_bytes(), labels_of(path), labels_of(path)
    one.save(2, value="pass", drawn=True)
    assert other.save(2, note='says {"case": 1}\né') == Label("pass", 'says {"case": 1}\né', drawn=True)
    assert one.save(2, value="pass").drawn
    assert not one.save(2, value="fail").drawn
    one.save(2, value="", note="")
    assert other.current() == {}
    assert other.save(2, value="pass") == Label("pass")
    assert load(path).texts("my_label") == ["", "", "pass", "", "", ""]
    assert path.read_bytes() == before


@pytest.mark.parametrize("change", [{"row": 6}, {"row": -1}, {"row": "1"}, {"value": "maybe"}, {"note": 3}])
def test_bad_input_is_refused_and_nothing_is_written(change):
    with pytest.raises(UsageError):
        labels_of(sheet()).save(**{"row": 0, "value": "pass"} | change)
    assert not Path("a.labels.jsonl").exists()


@settings(max_examples=40)
@given(st.integers(2, 90), st.booleans())
def test_a_torn_line_loses_nothing_else(cut, in_a_race):
    path = sheet()
    file = labels_path(path)
    file.unlink(missing_ok=True)
    labels_of(path).save(0, value="pass")
    labels_of(path).save(1, value="fail", note="é" * 10)
    first, second = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(second[:-cut] + first if in_a_race else first + second[:-cut])
    labels_of(path).save(2, value="fail")
    assert labels_of(path).current() == {0: Label("pass"), 2: Label("fail")}


def test_a_line_that_we_did_not_write_is_named():
    path = sheet()
    labels_path(path).write_text('\n{"id": 1, "label": "pass"}\n')
    (warning,) = labels_of(path).damaged()
    assert "line 2 is damaged" in warning


@posix_only
def test_what_killed_writers_had_saved_is_all_there():
    path = sheet(count=2000)
    script = (
        "import sys, time, pathlib; from tastetest.store import labels, runs\n"
        "store = labels.Labels(runs.load(pathlib.Path('a.csv')))\n"
        "for row in range(2000): store.save(row, **{sys.argv[1]: 'pass'}); print(row, flush=True)\n"
        "time.sleep(100)"
    )
    command = [sys.executable, "-c", script]
    writers = {name: subprocess.Popen([*command, name], stdout=subprocess.PIPE) for name in ("value", "note")}
    store = labels_of(path)
    wait_until(lambda: store.current().get(30) == Label("pass", "pass"))
    for writer in writers.values():
        writer.kill()
    for name, writer in writers.items():
        rows, saved = writer.communicate()[0].split(), labels_of(path).current()
        assert len(rows) >= 30
        assert all(getattr(saved[int(row)], name) == "pass" for row in rows)


@pytest.mark.parametrize("with_ids", [True, False])
def test_a_label_follows_its_answer_through_a_spreadsheet_and_no_further(with_ids):
    def write(ids, answers, order, **dialect):
        rows = [
            ({"id": ids[n]} if with_ids else {}) | {"question": f"q{n}", "response": answers[n], "score": 1}
            for n in order
        ]
        write_rows("a.csv", rows, **dialect)

    write(["007", "008", "009"], ["1.50", "two\nlines", "old"], [0, 1, 2])
    for row in range(3):
        labels_of("a.csv").save(row, note=f"on q{row}")
    write(["7", "8", "9"], ["1,5", "two\r\nlines", "new"], [2, 1, 0], delimiter=";")
    assert by_question("a.csv") == {"q0": Label(note="on q0"), "q1": Label(note="on q1")}


@pytest.mark.parametrize("scored", [[], ["my_label"]])
def test_the_file_wins_over_the_sheets_own_column(scored):
    path = sheet(count=4, my_label=["1", "0", "1", ""])
    store = labels_of(path)
    store.save(0, value="")
    store.save(1, value="pass", drawn=True)
    store.save(2, note="hm")
    assert load(path, scored).texts("my_label") == ["", "pass", "pass", ""]
    assert labels_of(path).current() == {1: Label("pass", drawn=True), 2: Label("pass", "hm")}


def test_commands_read_the_labels_as_columns(cli):
    for name, value in (("a.csv", "fail"), ("b.csv", "pass")):
        store = labels_of(sheet(name, 8))
        for row in range(8):
            store.save(row, value=value, note="why")
    result = cli("compare", "a.csv", "b.csv", "--metric", "my_label", "--json", "--csv", "both.csv")
    assert result.json["comparisons"][0]["difference"] == 1
    assert (column("both.csv", "b:my_label"), column("both.csv", "a:my_note")) == (["pass"] * 8, ["why"] * 8)
    assert cli("align", "a.csv", "--judge", "score", "--truth", "my_label", "--json").json["agreement"] == 0.5


def echo(question: str) -> str:
    return question


@pytest.mark.parametrize("flags", [[], ["--limit", 4], ["--sample", 5], ["--column", "asked=question"]])
def test_labels_survive_score_and_a_metric_can_read_them(cli, flags):
    def liked(my_label: str = "") -> bool:
        return my_label == "pass"

    assert cli("--name", "first", on=Eval("e", questions(8), echo, [same])).code == 0
    store = labels_of("experiments/first.csv")
    for row in range(7):
        store.save(row, value="pass" if row % 2 else "fail", note=f"note {row}", drawn=row < 3)
    assert cli("score", "first", "--name", "again", *flags, on=Eval("e", questions(8), echo, [liked])).code == 0
    old, new = by_question("experiments/first.csv"), load(Path("experiments/again.csv"))
    asked = new.texts(new.find("question", "asked"))
    assert Labels(new).current() == {row: old[text] for row, text in enumerate(asked) if text in old}
    assert new.values("liked") == [float(old.get(text, Label()).value == "pass") for text in asked]
    assert "my_label" not in rows_of("again")[0]


def test_a_run_that_is_moved_aside_and_the_one_in_its_place_both_keep_their_labels(cli):
    cli("--name", "first", on=Eval("e", questions(2), echo, [same]))
    path = Path("experiments/first.csv")
    newer = load(path)
    for row in range(2):
        labels_of(path).save(row, value="pass", drawn=True)
    newer.trials[1].output.text = "another answer"
    save(newer, path)
    assert list(labels_of(path).current()) == [0]
    assert list(labels_of("experiments/first-earlier-1.csv").current()) == [0, 1]


def drawn_cases(runs, count):
    paired = pair(runs)
    return [(index, paired[index].keys[row]) for index, row in BlindQueue(paired).upcoming([{}] * len(runs), count)]


def test_the_queue_draws_the_same_cases_whatever_the_run_or_its_order():
    first = load(sheet("a.csv", 40))
    second = load(Path(write_rows("b.csv", rows_of("a.csv")[::-1])))
    alone = [case for _, case in drawn_cases([first], 20)]
    assert alone == [case for _, case in drawn_cases([second], 20)] != sorted(alone, key=int)
    together = drawn_cases([first, second], 40)
    assert [case for _, case in together] == [case for case in alone for _ in range(2)]
    assert {index for index, _ in together[::2]} == {0, 1}


def test_the_queue_offers_one_answer_a_case_and_asks_again_about_a_picked_one():
    rows = [
        {"id": case, "repeat": repeat, "response": text, "score": 1, "error": "" if text else "401"}
        for case, repeat, text in [(1, 1, "a"), (1, 2, "b"), (2, 1, ""), (2, 2, "c"), (3, 1, ""), (3, 2, "")]
    ]
    queue = BlindQueue(pair([load(Path(write_rows("a.csv", rows)))]))
    assert (queue.size, sorted(queue.upcoming([{}], 9))) == (2, [(0, 0), (0, 3)])
    assert queue.upcoming([{0: Label("pass", drawn=True), 3: Label("pass")}], 9) == [(0, 3)]


def test_agreement_counts_drawn_labels_and_names_an_assumed_mark():
    analysis = compare([load(Path(scores("a.csv", [1, 9, 8, 2, 7, ""])))])
    labels = {row: Label(value, drawn=row != 4) for row, value in enumerate(["fail", "pass", "fail"] + ["pass"] * 3)}
    assert agreement_so_far(analysis.scoreboards, [{4: labels[4]}]) is None
    found = agreement_so_far(analysis.scoreboards, [labels])
    assert (found.n, found.agreed, found.false_passes, found.false_fails, found.assumed_mark) == (4, 2, 1, 1, 5)
