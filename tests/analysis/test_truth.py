"""`compare --truth`: a verdict corrected for the judge's errors."""

import random
from pathlib import Path

import pytest
from support.browsing import experiment

from tastetest.analysis.align import BlindQueue
from tastetest.analysis.compare import compare
from tastetest.analysis.pairing import pair
from tastetest.core.table import Table
from tastetest.store.labels import Labels
from tastetest.store.runs import from_table, load

SIZE = 400


def truly(rate, seed):
    draw = random.Random(seed)
    return [int(draw.random() < rate) for _ in range(SIZE)]


def sheet(name, true, judged, labelled=range(60), **columns):
    human = [("pass" if value else "fail") if row in labelled else "" for row, value in enumerate(true)]
    return experiment(name, judged, human=human, **columns)


def flattered():
    """Two equal runs, and a judge that passes most bad answers of the second."""
    true = truly(0.5, 1)
    return true, [value or int(row % 4 > 0) for row, value in enumerate(true)]


def label_in_the_queue(true_of, cases):
    runs = [load(Path(f"experiments/{name}.csv")) for name in true_of]
    for place, row in BlindQueue(pair(runs)).upcoming([{}] * len(runs), cases * len(runs)):
        Labels(runs[place]).save(row, value="pass" if true_of[runs[place].name][row] else "fail", drawn=True)


def test_a_gain_that_is_only_the_judges_favour_is_gone(cli):
    true, judged = flattered()
    files = sheet("a", true, true), sheet("b", true, judged)
    assert cli("compare", *files, "--json").json["comparisons"][0]["verdict"] == "better"

    found = cli("compare", *files, "--truth", "human", "--json").json
    (result,) = found["comparisons"]
    assert (result["metric"], result["verdict"], result["groups"]) == ("score", "unclear", [])
    assert result["interval"][0] < 0 < result["interval"][1] < result["truth"]["uncorrected"]["difference"]
    assert result["truth"]["labelled"] == {"base": 60, "candidate": 60}
    assert all(rank["mean"] < 0.65 and not rank["shown_worse"] for rank in found["ranking"])

    ran = cli("compare", *files, "--truth", "human", "--floor", "0.8", "--html", "a.html", "--markdown", "a.md")
    assert ran.code == 1
    assert "No clear difference" in ran.out
    assert "corrected for the judge's errors, by human on 60 cases" in ran.out
    assert "past the floor" in ran.out


def test_a_loss_that_the_judge_hides_fails_the_gate(cli):
    good, bad = truly(0.9, 1), truly(0.4, 2)
    files = sheet("a", good, good), sheet("b", bad, [1] * SIZE), sheet("c", good, good)
    assert cli("compare", *files, "--gate").code == 0
    ran = cli("compare", *files, "--gate", "--truth", "human")
    assert ran.code == 1
    assert "b is worse than a" in ran.out
    assert "3. b" in ran.out


def test_grades_are_corrected_on_the_persons_scale(cli):
    draw = random.Random(0)
    grades = [draw.randint(2, 7) for _ in range(SIZE)]
    human = [grade if row < 80 else "" for row, grade in enumerate(grades)]
    files = experiment("a", grades, human=human), experiment("b", [grade + 3 for grade in grades], human=human)
    (result,) = cli("compare", *files, "--truth", "human", "--json").json["comparisons"]
    assert (result["difference"], result["verdict"]) == (pytest.approx(0, abs=1e-9), "unclear")
    assert result["candidate_mean"] == pytest.approx(sum(grades) / SIZE)


def test_a_judge_on_another_scale_keeps_its_name_and_its_floor(cli):
    good, bad = truly(0.9, 1), truly(0.4, 2)
    files = [
        sheet(name, own, own, toxicity=[0.8 - 0.7 * each for each in own]) for name, own in (("a", good), ("b", bad))
    ]
    command = ("compare", *files, "--truth", "human", "--metric", "toxicity", "--better", "lower")
    found = cli(*command, "--floor", "toxicity=0.3", "--html", "a.html", "--json").json
    assert [(each["metric"], each["verdict"]) for each in found["comparisons"]] == [("human", "worse")]
    assert "b has toxicity 0.5" in found["gate"]["failures"][-1]
    assert "different scales" in cli(*command, "--floor", "0.3").err


def test_failing_on_the_hard_cases_is_no_gain(cli):
    before = [int(row % 4 == 0) for row in range(SIZE)]
    failed = [row % 4 < 2 for row in range(SIZE)]
    after = ["" if gone else 1 for gone in failed]
    answers, errors = ["" if gone else "yes" for gone in failed], ["timed out" if gone else "" for gone in failed]
    files = (
        sheet("a", [int(row % 4 < 2) for row in range(SIZE)], before),
        sheet("b", after, after, response=answers, error=errors),
    )
    (result,) = cli("compare", *files, "--truth", "human", "--json").json["comparisons"]
    assert (result["difference"] > 0.9, result["held_back"], result["verdict"]) == (True, True, "unclear")


@pytest.mark.parametrize("pick", ["the failures", "the disagreements", "one category"])
def test_rows_of_a_sheet_that_were_picked_by_hand_are_refused(cli, pick):
    before, after = truly(0.6, 1), truly(0.6, 2)
    keep = {
        "the failures": lambda row: not before[row],
        "the disagreements": lambda row: before[row] != after[row],
        "one category": lambda row: row < 100,
    }[pick]
    rows, groups = list(filter(keep, range(SIZE)))[:50], [f"topic {row // 100}" for row in range(SIZE)]
    files = [sheet(name, own, own, rows, category=groups) for name, own in (("a", before), ("b", after))]
    ran = cli("compare", *files, "--truth", "human")
    assert ran.code == 2
    assert "picked by hand" in ran.err


def test_only_the_labels_of_the_blind_queue_count(cli):
    true, judged = flattered()
    files = experiment("a", true), experiment("b", judged)
    assert "blind queue" in cli("compare", *files, "--truth", "my_label").err
    for file in files:
        labels = Labels(load(Path(file)))
        for row in range(60):
            labels.save(row, value="pass")
    refused = cli("compare", *files, "--truth", "my_label")
    assert refused.code == 2
    assert "The other 60 were picked by hand" in refused.err
    assert cli("align", files[1], "--judge", "score", "--json").json["corrected_pass_rate"] is None

    label_in_the_queue({"a": true, "b": true}, 50)
    (result,) = cli("compare", *files, "--truth", "my_label", "--json").json["comparisons"]
    assert result["truth"]["labelled"] == {"base": 50, "candidate": 50}
    assert 40 < result["truth"]["hand_picked"]["base"] < 60
    assert result["base_mean"] == pytest.approx(sum(true) / SIZE)
    assert result["verdict"] == "unclear"


@pytest.mark.parametrize("gap", ["labels changed in the judge's sight", "answers that came with a retry"])
def test_a_sample_with_gaps_counts_only_once_the_queue_has_filled_them(cli, gap):
    true, judged = flattered()
    experiment("a", true)
    if gap.startswith("answers"):
        answers = [f"b says {row}" if value else "" for row, value in enumerate(true)]
        experiment("b", judged, response=answers, error=["" if value else "timed out" for value in true])
    else:
        experiment("b", judged)
    label_in_the_queue({"a": true, "b": true}, 60)
    labels = Labels(load(Path(experiment("b", judged))))
    for row in labels.current():
        labels.save(row, value="pass")
    assert "follow a gap" in cli("compare", "a", "b", "--truth", "my_label").err

    label_in_the_queue({"a": true, "b": true}, 60)
    assert cli("compare", "a", "b", "--truth", "my_label", "--json").json["comparisons"][0]["verdict"] == "unclear"


def test_a_note_does_not_spoil_labels_that_were_typed_into_the_sheet(cli):
    true = truly(0.5, 1)
    files = [experiment(name, true, my_label=[*true[:60], *[""] * (SIZE - 60)]) for name in "ab"]
    Labels(load(Path(files[0]))).save(0, note="odd")
    ran = cli("compare", *files, "--truth", "my_label")
    assert (ran.code, "Not compared" in ran.err) == (0, False)


def test_align_sets_grades_against_the_queues_passes_and_fails(cli):
    true = truly(0.5, 1)
    experiment("a", [9 if value else 3 for value in true])
    label_in_the_queue({"a": true}, 30)
    labels = Labels(load(Path("experiments/a.csv")))
    picked = next(row for row in range(SIZE) if row not in labels.current())
    labels.save(picked, value="fail" if true[picked] else "pass")
    assert "--pass 7" in cli("align", "a", "--judge", "score").err
    result = cli("align", "a", "--judge", "score", "--pass", "7", "--json").json
    assert (result["n"], result["agreement"], result["hand_picked"]) == (30, 1, 1)


@pytest.mark.parametrize("damage", [lambda text: text.replace(b"\n", b"\r"), lambda text: text.replace(b"\xc3", b"")])
def test_a_labels_file_that_an_editor_damaged_loses_nothing_in_silence(cli, damage):
    labels = Labels(load(Path(experiment("a", [1, 0]))))
    for row in (0, 1):
        labels.save(row, value="pass", note="café")
    path = Path("experiments/a.labels.jsonl")
    path.write_bytes(damage(path.read_bytes()))
    assert "line 1 is damaged" in cli("align", "a", "--judge", "score").err


@pytest.mark.parametrize("cluster", [None, "document"])
def test_the_interval_covers_the_true_difference(cluster):
    draw, covered, trials = random.Random(0), 0, 200
    for _ in range(trials):
        picked, runs = set(draw.sample(range(200), 50)), []
        for name, rate, favour in (("a", 0.55, 0.05), ("b", 0.65, 0.6)):
            luck = [draw.uniform(-0.35, 0.35) if cluster else 0 for _ in range(40)]
            true = [int(draw.random() < rate + luck[row // 5]) for row in range(200)]
            rows = [
                {"id": row, "document": row // 5, "score": value or int(draw.random() < favour)}
                | {"human": value if row in picked else None}
                for row, value in enumerate(true)
            ]
            runs.append(from_table(name, Table.from_rows(rows, name), ignore=["human"]))
        result = compare(runs, truth="human", cluster=cluster).comparisons[0].overall
        covered += result.interval[0] <= 0.1 <= result.interval[1]
        assert (result.verdict == "unclear") == (result.interval[0] < 0 < result.interval[1])
    assert 0.94 <= covered / trials < 1
