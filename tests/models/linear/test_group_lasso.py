import itertools

import celer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bandit_agents.models.linear import group_lasso
from bandit_agents.models.linear import history as history_module
from bandit_agents.models.linear.design import Design
from bandit_agents.models.linear.history import DistinctRowHistory, TriangularHistory
from bandit_agents.models.linear.maps import Groups, MapSet
from bandit_agents.models.linear.predictive_variance import PredictiveVariance
from bandit_agents.models.linear.sparse_model import SparseModel

seeds = st.integers(0, 10**6)


def create_random_problem(seed):
    """Overlapping groups of unequal sizes, with more or fewer rows than columns."""
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((rng.integers(2, 40), 12))
    targets = rows[:, :3] @ rng.standard_normal(3) + 0.1 * rng.standard_normal(len(rows))
    lists = [rng.choice(12, rng.integers(1, 5), replace=False) for _ in range(rng.integers(1, 40))]
    return rows, targets, lists, rng.uniform(0.2, 2, len(lists))


def compute_optimality_error(rows, targets, lists, penalties, weights):
    """Return the largest distance of gradient / penalty from the subdifferential of a group's norm."""
    parts = np.split(weights, np.cumsum([len(columns) for columns in lists])[:-1])
    residual = targets - sum(rows[:, columns] @ part for columns, part in zip(lists, parts, strict=True))
    errors = []
    for columns, part, penalty in zip(lists, parts, penalties, strict=True):
        gradient = rows[:, columns].T @ residual / penalty
        used = part.any()
        errors.append(
            np.linalg.norm(gradient - part / np.linalg.norm(part)) if used else np.linalg.norm(gradient) - 1
        )
    return max(errors)


def solve_precisely(rows, targets, lists, penalties, start=None):
    groups = Groups.from_lists(lists)
    start = np.zeros(len(groups.columns)) if start is None else start
    design = Design([rows], targets, np.ones(rows.shape[1]))
    return group_lasso.solve_group_lasso(
        design, groups, penalties, start, tolerance=1e-10, max_epochs=100_000
    )


@given(seeds, st.booleans())
def test_solution_meets_the_optimality_conditions(seed, warm):
    rows, targets, lists, penalties = create_random_problem(seed)
    start = np.random.default_rng(0).standard_normal(sum(map(len, lists))) if warm else None
    weights = solve_precisely(rows, targets, lists, penalties, start)
    assert compute_optimality_error(rows, targets, lists, penalties, weights) < 1e-4


@pytest.mark.parametrize("seed", range(5))
def test_predictions_match_celers_estimator_on_copied_columns(seed):
    rows, targets, lists, penalties = create_random_problem(seed)
    copies = rows[:, np.concatenate(lists)]
    estimator = celer.GroupLasso(
        [len(columns) for columns in lists], 1 / len(rows), tol=1e-12, fit_intercept=False, weights=penalties
    )
    weights = solve_precisely(rows, targets, lists, penalties)
    theta = group_lasso.merge_weights(Groups.from_lists(lists), weights, 12)
    np.testing.assert_allclose(rows @ theta, estimator.fit(copies, targets).predict(copies), atol=1e-4)


def test_orthogonal_groups_are_soft_thresholded():
    lists, penalties = [[0, 1], [2], [3]], np.array([1.0, 2.0, np.inf])
    weights = solve_precisely(np.eye(4), np.array([3.0, 4.0, 1.0, 9.0]), lists, penalties, np.ones(4))
    np.testing.assert_allclose(weights, [2.4, 3.2, 0, 0], atol=1e-9)


def test_all_zero_group_gets_zero_weight():
    weights = solve_precisely(np.array([[0.0, 1.0]]), np.array([3.0]), [[0], [1]], np.ones(2), np.ones(2))
    np.testing.assert_allclose(weights, [0, 2], atol=1e-9)


def compute_squared_error(history, theta):
    data = history.compute_data()
    return np.sum((data.targets - data.rows @ theta) ** 2) + data.residual_squares


@given(seeds, st.integers(1, 200), st.sampled_from([3, 50]), st.booleans())
def test_history_preserves_weighted_squared_error(seed, round_count, action_count, is_triangular):
    rng = np.random.default_rng(seed)
    actions, theta = rng.standard_normal((action_count, 5)), rng.standard_normal(5)
    rows, rewards = actions[rng.integers(action_count, size=round_count)], rng.standard_normal(round_count)
    weights = rng.uniform(0.1, 1, round_count)
    history = TriangularHistory(5) if is_triangular else DistinctRowHistory(5, max_rows=None)
    for index in range(round_count):
        if index == round_count // 2:
            history.apply_discount(0.3)
            weights[:index] *= 0.3
        history = history.add_row(rows[index], rewards[index], weights[index])
    assert history.row_count <= 5
    assert history.compute_data().total_weight == pytest.approx(weights.sum())
    assert compute_squared_error(history, theta) == pytest.approx(weights @ (rewards - rows @ theta) ** 2)


def test_max_rows_evicts_least_recently_observed_row():
    history = DistinctRowHistory(4, max_rows=3)
    for action, reward in [(0, 1.0), (1, 2.0), (2, 3.0), (0, 5.0), (3, 7.0)]:
        history.add_row(np.eye(4)[action], reward)
    assert history.compute_data().total_weight == 4
    assert compute_squared_error(history, np.zeros(4)) == pytest.approx(1 + 9 + 25 + 49)


def observe_wide_rows(model, count, seed=0):
    for obs in np.random.default_rng(seed).standard_normal((count, 1, 600)):
        model.add_observation(obs, obs, 0, obs[0, 0])


def create_wide_model(max_rows=None):
    return SparseModel(MapSet(np.arange(600).reshape(-1, 3)), 0.1, 0.5, max_rows=max_rows)


def test_memory_limit_rejects_observation_without_changing_state(monkeypatch):
    monkeypatch.setattr(history_module, "MAX_HISTORY_VALUES", 6000)
    model = create_wide_model()
    observe_wide_rows(model, 10)
    with pytest.raises(ValueError, match="11 observations of 600 features exceed"):
        observe_wide_rows(model, 1, seed=1)
    assert model.observation_count == model.history.row_count == 10


@pytest.mark.parametrize(("max_rows", "expected_row_count"), [(512, 520), (100, 100)])
def test_version_1_default_stops_evicting_rows(max_rows, expected_row_count, monkeypatch):
    monkeypatch.setattr(SparseModel, "fit_lasso", lambda self: None)
    model = create_wide_model(max_rows)
    observe_wide_rows(model, 515)
    loaded = SparseModel.from_state(model.get_state(), version=1)
    observe_wide_rows(loaded, 8, seed=1)
    assert loaded.history.row_count == expected_row_count


def fit_model(max_rows=None, refit=False, noise_std=0.1, rounds=150):
    rng = np.random.default_rng(0)
    lists = [list(pair) for pair in itertools.combinations(range(12), 2)] + [[0, 1, 2, 3]]
    model = SparseModel(MapSet(lists), noise_std, 0.5, refit, max_rows)
    obs = rng.standard_normal((10, 12))
    actions = rng.integers(10, size=rounds)
    rewards = obs[actions, 4] - obs[actions, 7] + 0.1 * rng.standard_normal(rounds)
    for action, reward in zip(actions, rewards, strict=True):
        model.add_observation(obs, obs, action, reward)
    return model, lists, obs, actions, rewards


@pytest.mark.parametrize("max_rows", [None, 10], ids=["triangle", "merged rows"])
def test_online_fit_is_optimal_for_the_uncompressed_history(max_rows):
    model, lists, obs, actions, rewards = fit_model(max_rows)
    factors = [np.sqrt(np.mean(obs[:, c] ** 2)) * (np.sqrt(len(c)) + np.sqrt(2 * np.log(67))) for c in lists]
    penalties = 0.5 * 0.1 * np.sqrt(150) * np.array(factors)
    assert compute_optimality_error(obs[actions], rewards, lists, penalties, model.weights) < 0.02
    assert model.selected[lists.index([4, 7])]


def test_refit_is_least_squares_on_the_selected_columns():
    model, _, obs, actions, rewards = fit_model(refit=True)
    rows = obs[actions][:, model.selected_columns]
    exact = rows @ np.linalg.lstsq(rows, rewards)[0]
    np.testing.assert_allclose(model.predict_rewards(obs)[actions], exact, atol=1e-3)
    assert np.abs(fit_model()[0].predict_rewards(obs)[actions] - exact).max() > 0.01


def test_refit_uses_all_maps_when_the_lasso_selects_none():
    model = SparseModel(MapSet([[0], [1]]), 1.0, 100.0, True)
    for action in [0, 1] * 50:
        model.add_observation(np.eye(2), np.eye(2), action, 2.0 + action)
    assert not model.selected.any()
    np.testing.assert_allclose(model.theta, [2, 3], rtol=0.01)


def test_noise_is_estimated():
    assert fit_model(noise_std=None)[0].noise_std == pytest.approx(0.1, rel=0.2)


def test_noise_estimate_does_not_collapse_with_more_maps_than_rounds():
    rng = np.random.default_rng(0)
    model = SparseModel(MapSet(np.arange(3000).reshape(-1, 3)), None, 0.5, False)
    for _ in range(100):
        obs = rng.standard_normal((2, 3000))
        model.add_observation(obs, obs, 0, obs[0, 0] + 0.1 * rng.standard_normal())
    assert 0.05 < model.noise_std < 0.2


def test_std_error_equals_posterior_standard_deviation():
    rng = np.random.default_rng(0)
    rows, queries, variance = rng.standard_normal((3, 5)), rng.standard_normal((4, 5)), PredictiveVariance(5)
    for row in rows:
        variance.add_row(row)
    variance.update_posterior(0.1, 5**0.5, np.ones(5))  # each coefficient has prior variance 1
    cross = queries @ rows.T
    explained = np.diag(cross @ np.linalg.solve(rows @ rows.T + 0.01 * np.eye(3), cross.T))
    np.testing.assert_allclose(
        variance.compute_std_errors(queries) ** 2, (queries**2).sum(axis=1) - explained, rtol=1e-6
    )


def test_projected_std_error_separates_observed_and_new_rows():
    rows, variance = np.random.default_rng(0).standard_normal((20, 1000)), PredictiveVariance(1000)
    for row in rows[:10]:
        variance.add_row(row)
    variance.update_posterior(0.01, 1.0, np.ones(1000))
    np.testing.assert_allclose(variance.compute_std_errors(rows[:10]), 0.01, rtol=0.01)
    np.testing.assert_allclose(variance.compute_std_errors(rows[10:]), 1.0, rtol=0.35)


def test_maps_share_columns_and_call_each_function_once():
    obs, calls = np.arange(12.0).reshape(2, 6), []

    def squares(obs):
        calls.append(1)
        return obs[:, :3] ** 2

    maps = MapSet([[5, 1], squares, None, squares], dims=[None, None, 2, 1])
    matrix = maps.compute_matrix(obs)
    assert matrix.shape == (2, 6) and len(calls) == 1
    groups = maps.freeze_layout(obs)
    expected = [obs[:, [5, 1]], obs[:, :3] ** 2, obs[:, :2], obs[:, :1] ** 2]
    for columns, features in zip(np.split(groups.columns, groups.bounds[1:-1]), expected, strict=True):
        np.testing.assert_array_equal(matrix[:, columns], features)
