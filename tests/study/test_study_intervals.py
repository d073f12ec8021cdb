import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from bandit_agents.study.intervals import (
    compute_paired_interval,
    compute_regret_interval,
    compute_student_interval,
)


def test_summary_uses_regret_interval_and_paired_differences(run_small_study):
    agents = [{"use": "OFUL", "confidence_scale": 0.2}, {"use": "OFUL", "name": "b", "confidence_scale": 0.3}]
    results = run_small_study(agents, {"id": "LinearBandit-v0"}, seeds=40, horizon=30)
    best, second = (
        results.runs.query("agent == @name")["final"].to_numpy() for name in results.summary["agent"]
    )
    row = results.summary.iloc[1]
    assert (row["mean"], row["low"], row["high"]) == pytest.approx(tuple(compute_regret_interval(second)))
    low, high = stats.ttest_rel(second, best).confidence_interval()
    assert (row["gap_low"], row["gap_high"]) == pytest.approx((low, high), abs=0.1 * (high - low))


def test_student_interval_matches_scipy():
    samples = np.random.default_rng(0).normal(size=7)
    expected = stats.ttest_1samp(samples, 0).confidence_interval()
    assert compute_student_interval(samples)[1:] == pytest.approx(tuple(expected))


def test_regret_limits_solve_their_defining_equations():
    samples = np.array([12.0, 30, 18, 25, 700, 41, 9, 15, 420, 200])
    assert compute_student_interval(samples).low < 0
    mean, error, quantile = samples.mean(), stats.sem(samples), stats.t.ppf(0.975, 9)
    upper_quantile = quantile + stats.skew(samples, bias=False) * (2 * quantile**2 + 1) / (6 * np.sqrt(10))

    def compute_residual(limit, quantile):
        return (mean - limit) ** 2 - (quantile * error) ** 2 * limit / mean

    low = optimize.brentq(compute_residual, 0, mean, quantile)
    high = optimize.brentq(compute_residual, mean, 1e5, upper_quantile)
    assert compute_regret_interval(samples) == pytest.approx((mean, low, high))


@given(
    st.lists(st.integers(-5, 10**6) | st.just(0), min_size=2, max_size=30), st.sampled_from([1e-9, 1, 1e9])
)
def test_regret_interval_contains_mean_respects_bound_and_scales(values, scale):
    samples = np.array(values, float)
    mean, low, high = compute_regret_interval(samples)
    assert low <= mean <= high < np.inf
    assert low >= 0 or samples.min() < 0
    scaled = np.array(compute_regret_interval(scale * samples)) / scale
    assert scaled == pytest.approx([mean, low, high], rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("seed_count", [5, 10, 30])
@pytest.mark.parametrize(
    "distribution", [stats.norm(10, 2), stats.norm(0, 1), stats.expon(), stats.lognorm(0.7)], ids=range(4)
)
def test_regret_interval_covers_true_mean(distribution, seed_count):
    _, low, high = compute_regret_interval(distribution.rvs((seed_count, 10_000), random_state=0))
    assert 0.925 < np.mean((low < distribution.mean()) & (distribution.mean() < high)) < 0.975


@pytest.mark.parametrize("seed_count", [2, 3, 5, 10])
def test_paired_interval_covers_true_mean(seed_count):
    samples = np.random.default_rng(0).normal(size=(1000, seed_count))
    coverage = np.mean([low < 0 < high for _, low, high in map(compute_paired_interval, samples)])
    assert 0.925 < coverage < 0.97  # The plain percentile interval covers 0.5 to 0.9.
