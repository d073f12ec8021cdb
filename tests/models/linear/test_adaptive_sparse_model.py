from functools import partial

import celer
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bandit_agents.models.linear import group_lasso
from bandit_agents.models.linear.adaptive_sparse_model import AdaptiveSparseModel
from bandit_agents.models.linear.maps import MapSet

MAPS = [[0, 1], [2, 3], [4, 5]]


def fit_model(observations, rewards, noise_std=None, n_actions=None, actions=None, **keywords):
    model = AdaptiveSparseModel(MapSet(MAPS, n_actions=n_actions), noise_std, 0.5, **keywords)
    actions = np.zeros(len(rewards), int) if actions is None else actions
    for obs, action, reward in zip(observations, actions, rewards, strict=True):
        model.add_observation(obs, model.maps.compute_matrix(obs), action, float(reward))
    model.fit_lasso()
    return model


def draw_data(count, seed=0, noise_std=0.1):
    """Return observations of 4 actions, and the rewards of action 0, whose mean is feature 2."""
    rng = np.random.default_rng(seed)
    observations = rng.standard_normal((count, 4, 6))
    return observations, observations[:, 0, 2] + noise_std * rng.standard_normal(count)


def test_fit_matches_celer_with_intercept_on_standardized_columns(monkeypatch):
    monkeypatch.setattr(
        group_lasso, "solve_group_lasso", partial(group_lasso.solve_group_lasso, tolerance=1e-10)
    )
    observations, rewards = draw_data(300)
    observations = (observations + np.arange(6)) * np.geomspace(0.01, 1e4, 6)
    model = fit_model(observations, rewards + 50, noise_std=1.0)
    scaled = observations / observations.std(axis=(0, 1))
    alpha = 0.5 * (np.sqrt(2) + np.sqrt(2 * np.log(3))) / np.sqrt(300)
    expected = celer.GroupLasso(2, alpha, tol=1e-10).fit(scaled[:, 0], rewards + 50).predict(scaled[0])
    np.testing.assert_allclose(model.predict_rewards(observations[0]), expected, atol=1e-5)


@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from([1e-60, 0.003, 40, 1e60]), st.floats(-1e4, 1e4), st.booleans())
def test_estimates_are_equivariant_under_affine_changes_of_units(seed, scale, offset, refit):
    observations, rewards = draw_data(40, seed)
    transformed = (observations + offset * np.arange(6)) * np.geomspace(1e-30, 1e30, 6)
    expected = fit_model(observations, rewards, refit=refit)
    actual = fit_model(transformed, scale * (rewards + offset), refit=refit)
    np.testing.assert_allclose(
        actual.predict_rewards(transformed[0]) / scale - offset,
        expected.predict_rewards(observations[0]),
        atol=0.01,
    )
    np.testing.assert_allclose(
        actual.compute_std_errors(transformed[0], np.arange(4)) / scale,
        expected.compute_std_errors(observations[0], np.arange(4)),
        rtol=0.02,
    )


def test_each_action_of_a_context_has_an_intercept():
    rng = np.random.default_rng(0)
    contexts, actions = 100 + rng.standard_normal((200, 6)), rng.integers(2, size=200)
    rewards = np.where(actions, contexts[:, 2] - 90, 108 - contexts[:, 2])
    model = fit_model(contexts, rewards, n_actions=3, actions=actions)
    predictions = model.predict_rewards(model.maps.compute_matrix(np.full(6, 101.0)))
    np.testing.assert_allclose(predictions[:2], [7, 11], atol=0.01)
    assert predictions[2] == pytest.approx(9, abs=0.3)  # never played, so it gets the mean reward


@pytest.mark.parametrize("index", [0, 1, 100])
@pytest.mark.parametrize("corrupt_reward", [-9999, 1e80])
def test_corrupt_reward_is_excluded(index, corrupt_reward):
    observations, rewards = draw_data(150)
    rewards[index] = corrupt_reward
    model = fit_model(observations, rewards)
    np.testing.assert_allclose(model.predict_rewards(observations[0]), observations[0, :, 2], atol=0.1)
    assert model.noise_std == pytest.approx(0.1, rel=0.3)


@pytest.mark.parametrize(("purchase", "noise_std"), [(1, 0), (1000, 1)])
def test_rare_rewards_count_in_full(purchase, noise_std):
    observations, _ = draw_data(2000)
    rewards = purchase * (observations[:, 0, 2] > 2.5) + noise_std * observations[:, 1, 0]
    model = fit_model(observations, rewards)
    assert model.predict_rewards(observations[:, 0]).mean() == pytest.approx(rewards.mean())
    assert model.theta.argmax() == 2


def test_sign_change_restarts_the_estimate():
    observations, rewards = draw_data(540)
    rewards[500:] *= -1
    assert fit_model(observations, rewards).theta[2] == pytest.approx(-1, abs=0.15)


def test_gradual_drift_discounts_the_history():
    observations, rewards = draw_data(3000, noise_std=0.5)
    rewards -= np.linspace(0, 2, 3000) * observations[:, 0, 2]
    assert fit_model(observations, rewards).theta[2] < -0.6  # the average coefficient is 0


def test_stationary_rewards_are_all_kept():
    model = fit_model(*draw_data(2000))
    assert model.observation_count == 2000
    assert model.theta[2] == pytest.approx(1, abs=0.015)
