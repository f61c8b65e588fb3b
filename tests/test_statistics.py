import itertools
import subprocess
import sys

import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tastetest.stats import intervals, paired, sequential

sys.path.append(str(ROOT / "benchmarks"))
import error_rates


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
        paired.difference_interval(changes, 0.5, paired.paired_p(changes)),
        sequential.confidence_sequence(changes),
        intervals.mean_interval(changes, -1, 1),
        intervals.mean_interval(changes, None, None),
    ):
        assert low <= mean <= high
        assert low < high


def test_the_t_quantile_is_scipys():
    for n in (1, 3, 10, 200):
        low, high = intervals.padded_interval([0] * n, -1, 1)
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
@pytest.mark.parametrize(("n", "categories"), [(10, 1), (30, 5), (200, 25), (1000, 5)])
def test_false_alarms_and_coverage(kind, n, categories):
    trials = 200
    error = 2 * (0.05 * 0.95 / trials) ** 0.5
    rates = error_rates.simulate(kind, n, categories, trials)
    assert max(rates["overall"], rates["category"], rates["gate"]) <= 0.05 + error
    assert min(rates["difference"], rates["mean"]) >= 0.93 - error


def test_looking_after_every_case_keeps_false_verdicts_rare():
    assert error_rates.sequential_false_verdicts(1000, 400) <= 0.05


@pytest.mark.parametrize(("truth", "labelled"), [(0.3, 30), (0.7, 100), (0.9, 50)])
def test_the_corrected_pass_rate_covers_the_truth(truth, labelled):
    assert error_rates.corrected_coverage(truth, labelled, 150) >= 0.91
