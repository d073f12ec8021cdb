"""The adaptive ridge state against direct solves."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bandit_agents import OFUL, AutoSelect, pools
from bandit_agents.models.linear.adaptive import AdaptiveRidgeState
from bandit_agents.models.linear.ridge_config import FeatureSubset, RidgeConfig

SUBSETS = [FeatureSubset(dim=2), FeatureSubset(), FeatureSubset((4, 1, 3)), FeatureSubset((0, 2, 2))]


def create_data(rng, count):
    rows = rng.standard_normal((count, 5)) * [1, 100, 0.01, 1, 1] + [0, 1e4, 0, 0, 3]
    return rows, 50 + rows[:, 0] + rng.standard_normal(count)


def add_rows(ridge, rows, rewards):
    n_arms = ridge.config.n_arms
    for t, (row, reward) in enumerate(zip(rows, rewards, strict=True)):
        ridge.add_observation(row if n_arms else row[None], t % (n_arms or 1), reward)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(12, 700), st.sampled_from([0, 3]), st.sampled_from([None, 0.5]))
def test_state_matches_direct_solve_without_outlier(seed, count, n_arms, regularization):
    rng = np.random.default_rng(seed)
    rows, rewards = create_data(rng, count)
    is_inlier = np.arange(count) != rng.integers(count)
    ridge = AdaptiveRidgeState(RidgeConfig(regularization, n_arms), SUBSETS)
    add_rows(ridge, rows, np.where(is_inlier, rewards, -1e9))
    for index, statistics in enumerate(ridge.get_evidence_statistics().T):
        model, squared_errors, log_det = ridge.get_posterior(index), 0.0, 0.0
        for arm, (factor, z) in enumerate(zip(model.factor, model.z, strict=True)):
            is_used = is_inlier & (np.arange(count) % (n_arms or 1) == arm)
            inputs = rows[is_used][:, model.columns] * model.transform[:, 0] + model.transform[:, 1]
            targets, gram = rewards[is_used] - model.reward_offset, np.eye(len(z)) + inputs.T @ inputs
            theta = np.linalg.solve(gram, inputs.T @ targets)
            assert z @ factor == pytest.approx(theta, rel=1e-4, abs=1e-6)
            squared_errors += targets @ (targets - inputs @ theta)
            log_det += np.linalg.slogdet(gram)[1]
        assert statistics == pytest.approx([count - 1, squared_errors, log_det], rel=1e-5)


@pytest.mark.parametrize("n_arms", [0, 3])
def test_copy_of_subsets_continues_like_original(n_arms):
    rows, rewards = create_data(np.random.default_rng(0), 400)
    ridge = AdaptiveRidgeState(RidgeConfig(None, n_arms), SUBSETS)
    add_rows(ridge, rows[:99], rewards[:99])
    copied = ridge.copy_subsets([3, 1])
    for state in (ridge, copied):
        add_rows(state, rows[99:], rewards[99:])
    assert copied.get_evidence_statistics() == pytest.approx(ridge.get_evidence_statistics()[:, [3, 1]])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([3, 60]), st.sampled_from([5, 30]), st.sampled_from([1, 1000]))
def test_pruned_and_cached_scoring_maximize_upper_bound(seed, action_count, dim, change_interval):
    rng, agent = np.random.default_rng(seed), OFUL(confidence_scale=0.1, seed=seed)
    for t in range(100):
        if t % change_interval == 0:
            obs = 100 + rng.standard_normal((action_count, dim)) * np.arange(dim)
        action = agent.act(obs)
        if t > 10 and t % 7 == 0:
            bounds = [
                2 * agent.predict_reward(obs, i) - agent.lower_bound(obs, i) for i in range(action_count)
            ]
            assert bounds[action] == pytest.approx(max(bounds), abs=1e-8)
        agent.update(obs, action, obs[action, 1] + rng.standard_normal())


@pytest.mark.parametrize("dim", [4, 60])
@pytest.mark.parametrize("played_action", [0, 1])
def test_constant_feature_enters_model_when_first_offered(dim, played_action):
    rng, ridge = np.random.default_rng(0), AdaptiveRidgeState(RidgeConfig(None, 0), [FeatureSubset()])
    for t in range(701):
        assert t == 0 or ridge.get_posterior(0).transform[-1, 0] == 0
        obs = rng.standard_normal((2, dim))
        obs[:, -1] = 5, 5 + (t == 700)
        ridge.add_observation(obs, played_action, obs[played_action, 0] + rng.standard_normal())
    assert ridge.get_posterior(0).transform[-1, 0] > 0


@pytest.mark.parametrize("change", ["starts_varying", "new_category", "larger_unit", "smaller_unit"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_selector", [False, True])
def test_late_feature_change_costs_little_regret(change, seed, is_selector):
    rng, regret = np.random.default_rng(seed), 0.0
    agent = AutoSelect(pools.nested(8), seed=seed) if is_selector else OFUL(confidence_scale=0.3, seed=seed)
    for t in range(1200):
        features, is_late = rng.standard_normal((10, 8)), t >= 750
        if change == "starts_varying":
            features[:, 3] *= is_late
        elif change == "new_category":
            features[:, 3] = 3 * is_late * (np.arange(10) == t % 10)
        means = features[:, 0] - features[:, 1] + features[:, 3]
        features[:, 3] *= {"larger_unit": 1e-4, "smaller_unit": 1e4}.get(change, 1) if is_late else 1
        action = agent.act(features)
        agent.update(features, action, means[action] + 0.3 * rng.standard_normal())
        regret += is_late * (means.max() - means[action])
    assert regret < 45  # ignoring feature 3 costs over 200 in these 450 rounds
