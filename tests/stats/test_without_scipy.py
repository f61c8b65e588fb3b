"""The figures that spare a comparison SciPy's import are SciPy's own."""

import subprocess
import sys

import pytest
from scipy import stats

from tastetest.stats.intervals import t_quantile
from tastetest.stats.paired import paired_p, sign_p


@pytest.mark.parametrize("changes", [1, 2, 7, 60, 1000, 1001, 100_000])
@pytest.mark.parametrize("share", [0, 0.1, 0.45, 0.495, 0.5, 0.7])
def test_the_sign_test_is_the_binomial_test(changes, share):
    ups = round(changes * share)
    expected = stats.binomtest(ups, changes).pvalue
    assert sign_p([1.0] * ups + [-1.0] * (changes - ups) + [0.0]) == pytest.approx(expected, rel=1e-9, abs=1e-300)


def test_many_changes_take_the_normal_limit():
    changes = [1.0] * 90 + [2.0] * 80 + [-1.0] * 70 + [-2.0] * 60
    assert paired_p(changes) == pytest.approx(2 * stats.norm.sf((60 - 1) / 720**0.5))


@pytest.mark.parametrize("degrees", [1, 9, 49.9, 50, 61.5, 90, 200, 100_000])
@pytest.mark.parametrize("alpha", [0.2, 0.05, 0.01, 1e-4])
def test_students_quantile(degrees, alpha):
    assert t_quantile(degrees, alpha) == pytest.approx(stats.t.isf(alpha / 2, degrees), rel=1e-10)


@pytest.mark.parametrize("grades", [2, 6])
def test_a_usual_comparison_does_not_import_scipy(tmp_path, grades):
    for name, step in (("a", 1), ("b", 7)):
        rows = "".join(f"{case},{case * step // 3 % grades}\n" for case in range(60))
        (tmp_path / f"{name}.csv").write_text(f"id,score\n{rows}")
    command = [sys.executable, "-X", "importtime", "-m", "tastetest", "compare", "a.csv", "b.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "60 cases" in done.stdout
    assert "scipy" not in done.stderr
