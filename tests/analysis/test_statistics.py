import numpy as np
import pytest
from scipy import stats

import tunarag as tr
from benchmarks import interval_coverage as simulate
from tunarag.analysis.intervals import critical_value, mean_interval, paired_interval


@pytest.mark.parametrize("freedom", [1, 2, 3, 5, 10, 30, 1000])
@pytest.mark.parametrize("alpha", [0.2, 0.05, 0.005])
def test_quantiles_agree_with_scipy(alpha, freedom):
    tolerance = 0.015 if freedom in (3, 5) else 1e-4
    assert critical_value(alpha, freedom) == pytest.approx(stats.t.isf(alpha / 2, freedom), rel=tolerance)


@pytest.mark.parametrize("passes", [0, 7, 20])
def test_pass_rates_get_wilsons_interval(passes):
    found = mean_interval(1.0 * (np.arange(20) < passes), unit=True)
    assert (found.low, found.high) == pytest.approx(
        stats.binomtest(passes, 20).proportion_ci(method="wilson")
    )


def test_one_example_gives_no_bounds():
    assert mean_interval(np.array([0.5])) == tr.Interval(0.5, None, None, 1)


@pytest.mark.parametrize("name", [name for name in simulate.SCORES if name != "latency, log-normal 1"])
def test_intervals_of_means_cover_the_truth(name):
    assert 0.93 <= simulate.score_coverage(name, 200, 2500) <= 0.97


@pytest.mark.parametrize("name", simulate.DIFFERENCES)
def test_intervals_of_differences_cover_the_truth(name):
    assert 0.93 <= simulate.difference_coverage(name, 200, 2000) <= 0.97


def test_the_interval_of_a_weighted_objective_covers_the_truth():
    assert 0.93 <= simulate.objective_coverage(50, 1000) <= 0.97


@pytest.mark.parametrize("graded", [False, True])
def test_finalists_that_are_no_better_are_seldom_called_better(graded):
    assert simulate.better_rate(graded, (0, 0, 0, 0), 40, 250) <= 0.05


def test_a_real_gain_is_found_with_about_as_many_examples_as_it_says():
    found = simulate.confirmations(True, (0.05,), 100, 60)
    needed = [confirmation.examples_needed or 100 for confirmation in found]
    assert 0.6 <= simulate.better_rate(True, (0.05,), int(np.median(needed)), 60) <= 0.95


def test_agreement_so_far_does_not_prove_that_a_small_saving_is_free():
    accuracy, saving = np.ones(30), np.full(30, 0.001)
    gain = paired_interval(np.array([accuracy, saving]), np.array([accuracy, 0 * saving]), [1.0, 0.0])
    assert gain.low < 0 < gain.mean


def test_five_wins_could_be_coin_flips_and_six_are_not():
    lows = [paired_interval(np.ones((1, wins)), np.zeros((1, wins)), [1.0]).low for wins in (5, 6)]
    assert lows[0] == 0 < lows[1]
