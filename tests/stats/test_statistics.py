import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.helpers import ROOT

from tastetest.analysis.difference import PairedTest
from tastetest.analysis.pairing import pair
from tastetest.analysis.scoreboard import Scoreboard
from tastetest.core.errors import UsageError
from tastetest.core.scale import Scale
from tastetest.stats import intervals, paired, sequential
from tastetest.stats.intervals import units_of

sys.path.append(str(ROOT / "benchmarks"))
import error_rates


def scoreboard(base, candidate, scale=error_rates.UNDECLARED, clusters=None):
    runs = pair([error_rates.run_with(np.array(own)[:, None], 1, scale) for own in (base, candidate)], ["score"])
    cluster_of = clusters and dict(zip(runs[0].keys, map(str, clusters), strict=True))
    return Scoreboard("score", runs, cluster_of=cluster_of)


@given(st.integers(0, 400), st.integers(1, 400))
def test_pass_fail_matches_scipy(gains, losses):
    reference = stats.binomtest(gains, gains + losses)
    assert paired.paired_p([1] * gains + [-1] * losses + [0] * 5) == pytest.approx(reference.pvalue, abs=1e-9)
    wilson = reference.proportion_ci(method="wilson")
    assert intervals.wilson(gains / (gains + losses), gains + losses) == pytest.approx(tuple(wilson))


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=9))
def test_the_sign_flip_test_matches_counting_every_flip(changes):
    sums = [sum(flip) for flip in itertools.product(*((change, -change) for change in changes))]
    as_extreme = sum(abs(total) >= abs(sum(changes)) for total in sums) / len(sums)
    assert paired.paired_p([change / 3 for change in changes]) == pytest.approx(as_extreme)


@given(st.lists(st.sampled_from([-1, -0.5, 0, 0.25, 1]), min_size=1, max_size=40))
def test_intervals_hold_the_mean_and_have_width(changes):
    mean = sum(changes) / len(changes)
    for low, high in (
        paired.Gaffke(changes, 1).interval(),
        paired.clustered_interval(units_of(changes), None),
        sequential.confidence_sequence(changes),
        intervals.mean_interval(units_of(changes), -1, 1),
        intervals.mean_interval(units_of(changes), None, None),
    ):
        assert low - 1e-9 <= mean <= high + 1e-9
        assert low < high


@given(
    st.lists(
        st.tuples(st.sampled_from([-1, 0, 1 / 3, 1 / 3, 2 / 3, 1, 1]), st.integers(0, 20)), min_size=1, max_size=60
    ),
    st.sampled_from([None, 1, 2]),
    st.booleans(),
)
def test_no_verdict_stands_beside_an_interval_that_holds_zero(cases, width, clustered):
    changes, clusters = zip(*cases, strict=True)
    if clustered:
        units = units_of(changes, clusters)
        p_value, (low, high) = paired.clustered_p(units, width), paired.clustered_interval(units, width)
    else:
        test = paired.Gaffke(changes, width or 1)
        p_value, (low, high) = test.p_value, test.interval()
    assert p_value > 0.05 or not low <= 0 <= high


@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 500))
def test_pass_fail_takes_mcnemars_test_alone_and_its_interval_agrees(gains, losses, ties):
    changes = [1] * gains + [-1] * losses + [0] * ties
    test = paired.Gaffke(changes, 1)
    low, high = test.interval()
    assert test.p_value == paired.sign_p(changes)
    assert (test.p_value > 0.05) == (low < 0 < high)


@pytest.mark.parametrize("n", [3, 10, 40, 150])
def test_gaffkes_approximation_matches_drawing_the_weights(n):
    random = np.random.default_rng(n)
    changes = np.clip(np.rint(random.normal(1, 3, n)), -9, 9)
    test, weights = paired.Gaffke(changes.tolist(), 9), random.dirichlet(np.ones(n + 1), 40_000)
    (low, high), at_worst, at_best = test.interval(), weights @ [*changes, -9], weights @ [*changes, 9]
    assert [np.mean(at_worst < low), np.mean(at_best > high)] == pytest.approx([0.025, 0.025], abs=0.004)
    exact = 2 * min(np.mean(at_worst <= 0), np.mean(at_best >= 0))
    assert min(test.p_value, 0.5) == pytest.approx(min(exact, 0.5), rel=0.1, abs=0.002)


def test_evidence_that_faded_after_the_stop_still_agrees_with_its_interval():
    changes = [1.0] * 9 + [-1.0] * 4
    assert sequential.Evidence().add(changes).p_value <= 0.05
    assert sequential.confidence_sequence(changes)[0] > 0


def test_a_few_small_gains_cannot_rule_out_a_rare_large_loss():
    few, many = (error_rates.overall(scoreboard([8] * n, [9] * n)) for n in (20, 36))
    assert (few.verdict, few.interval[0] < 0, few.cases_needed, few.most_cases) == ("unclear", True, 36, "better")
    assert (many.verdict, many.interval[0] > 0) == ("better", True)


@pytest.mark.parametrize(
    ("scores", "width"),
    [
        ([8, 9], 9),
        ([2, 3], 9),
        ([0, 7], 10),
        ([4, 5], 4),
        ([0.2, 0.3], 1),
        ([20, 80], 100),
        ([0.001, 0.002], None),
        ([2.5, 9], None),
    ],
)
def test_an_undeclared_scale_is_guessed(scores, width):
    assert scoreboard(scores, scores).width == width


@pytest.mark.parametrize(("declared", "as_percentage"), [(True, True), (None, True), (False, False)])
def test_the_declared_kind_changes_the_display_and_not_the_test(declared, as_percentage):
    board = scoreboard([0] * 20, [1] * 6 + [0] * 14, Scale(pass_fail=declared))
    assert (board.pass_fail, error_rates.overall(board).p_value) == (as_percentage, pytest.approx(2 / 64))


@pytest.mark.parametrize("top", [1, 7])
def test_copies_of_a_case_in_its_cluster_add_no_evidence(top):
    base, candidate = [0] * 20, [top] * 9 + [0] * 11
    twice, copied = (
        error_rates.overall(scoreboard(base * n, candidate * n, clusters=list(range(20)) * n)) for n in (2, 5)
    )
    assert (copied.n, copied.clusters, copied.most_cases_counts) == (100, 20, (9, 0))
    for name in ("p_value", "most_cases_p", "interval", "standard_error", "detectable_difference"):
        assert getattr(copied, name) == pytest.approx(getattr(twice, name))


def test_unequal_clusters_keep_the_mean_over_cases():
    board = scoreboard([0] * 6, [1, 1, 1, 1, 0, 0], Scale(pass_at=1), clusters="aaaabc")
    result, after = error_rates.overall(board), board.runs[1]
    assert (result.difference, result.p_value, result.cases_needed > 6) == (pytest.approx(4 / 6), 1, True)
    assert result.standard_error == pytest.approx((3 / 2 * ((4 / 3) ** 2 + 2 * (2 / 3) ** 2)) ** 0.5 / 6)
    for mean in (board.overall(after), board.pass_rate(after)):
        assert (mean.value, mean.cases, mean.clusters) == (pytest.approx(4 / 6), 6, 3)
        assert mean.interval[0] < intervals.wilson(4 / 6, 6)[0]


@pytest.mark.parametrize("top", [1, 7])
def test_one_cluster_gives_no_verdict(top):
    board = scoreboard([0] * 30, [top] * 30, clusters=[0] * 30)
    result = error_rates.overall(board)
    assert (result.verdict, result.interval[0] < 0, result.detectable_difference) == ("unclear", True, None)
    assert board.overall(board.runs[1]).interval[0] < top / 2


def test_clusters_are_refused_for_a_run_that_could_stop_early():
    with pytest.raises(UsageError, match="could stop early"):
        board = scoreboard([0, 1], [1, 1], clusters="ab")
        PairedTest(board, {}, {}, {}, sequential=True, runs=board.runs)


def test_the_t_quantile_is_scipys():
    for n in (1, 3, 10, 200):
        low, high = intervals.padded_interval(units_of([0] * n), -1, 1)
        assert (high - low) / 2 == pytest.approx(stats.t.ppf(0.975, n + 1) * (2 / (n + 1) / (n + 2)) ** 0.5)


def test_a_pass_rate_needs_no_scipy():
    script = """import sys, tastetest.present.summary
from tastetest.stats.intervals import wilson
wilson(0.5, 10)
assert "scipy" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_power_and_holm():
    assert paired.cases_to_detect(0.03, 1 / 9) == 969
    assert paired.holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("kind", error_rates.KINDS)
@pytest.mark.parametrize(("n", "categories", "trials"), [(10, 1, 150), (30, 5, 150), (200, 25, 30), (1000, 5, 20)])
def test_false_alarms_and_coverage(kind, n, categories, trials):
    """The large sizes catch only a rate that is far off. benchmarks/error_rates.py measures the rates."""
    most_false, most_missed = stats.binom.ppf(0.999, trials, [0.05, 0.07]) / trials
    rates = error_rates.simulate(kind, n, categories, trials)
    assert max(rates["overall"], rates["category"], rates["gate"]) <= most_false
    assert min(rates["difference"], rates["mean"]) >= 1 - most_missed


@pytest.mark.parametrize("name", error_rates.LOPSIDED | error_rates.FLAKY)
def test_lopsided_and_flaky_scores_rarely_give_a_false_verdict(name):
    assert error_rates.verdict_rates(*(error_rates.LOPSIDED | error_rates.FLAKY)[name], 20, 200)[0] <= 0.05


@pytest.mark.parametrize(("n", "power"), [(20, 0.4), (30, 0.6), (60, 0.9)])
def test_a_real_gain_in_grades_is_found(n, power):
    assert error_rates.verdict_rates(error_rates.graded_gain, error_rates.TEN, n, 400)[1] >= power


@pytest.mark.parametrize("name", error_rates.AT_THE_MARGIN)
def test_a_margin_is_rarely_passed_falsely(name):
    assert error_rates.false_passes(*error_rates.AT_THE_MARGIN[name], 100, 200) <= 0.035


@pytest.mark.parametrize("graded", [False, True])
@pytest.mark.parametrize("documents", ["40 of 5", "12 of 1 to 60"])
def test_clusters_keep_false_verdicts_rare(graded, documents):
    rates = error_rates.simulate_documents(graded, error_rates.DOCUMENTS[documents], 150)
    assert rates["false"] <= 0.06 < rates["false by case"]


def test_looking_after_every_case_keeps_false_verdicts_rare():
    assert error_rates.sequential_false_verdicts(1000, 400) <= 0.05


@pytest.mark.parametrize(("truth", "labelled"), [(0.3, 30), (0.7, 100), (0.9, 50)])
def test_the_corrected_pass_rate_covers_the_truth(truth, labelled):
    assert error_rates.corrected_coverage(truth, labelled, 150) >= 0.91


def test_clusters_of_unequal_size_count_as_fewer():
    assert units_of([1] * 10, "aaaaabbbbb").effective == 2
    assert units_of([1] * 10, "aaaaaaaabc").effective == pytest.approx(100 / 66)
