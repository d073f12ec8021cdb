"""Each environment matches its documented model."""

import itertools
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from bandit_envs import (
    AdversarialContextBandit,
    ClassificationBandit,
    DriftingBandit,
    LegendreBandit,
    LinearBandit,
    LinearMDP,
    LogisticBandit,
    MisspecifiedLinearBandit,
    MultiArmedBandit,
    NestedLinearBandit,
    NonlinearBandit,
    SparseLinearBandit,
)

seeded = settings(derandomize=True, deadline=None, max_examples=30)
seeds = st.integers(0, 2**40)


def collect_rollout(env, steps, action=0, seed=0):
    """The observations that were acted on, and the rewards."""
    obs, _ = env.reset(seed=seed)
    observations, rewards = [], []
    for _ in range(steps):
        observations.append(obs)
        obs, reward, *_ = env.step(action)
        rewards.append(reward)
    return np.array(observations), np.array(rewards)


@seeded
@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from(["fixed", "fresh"]), seeds)
def test_linear_rewards_of_unit_vectors(n_actions, dim, action_set, seed):
    env = LinearBandit(n_actions=n_actions, dim=dim, action_set=action_set, noise_std=0, instance_seed=seed)
    observations, rewards = collect_rollout(env, 30, action=n_actions - 1, seed=seed)
    np.testing.assert_allclose(np.linalg.norm(observations, axis=-1), 1)
    np.testing.assert_allclose(np.linalg.norm(env.theta), 1)
    np.testing.assert_allclose(rewards, observations[:, -1] @ env.theta, atol=1e-12)
    assert (observations == observations[0]).all() == (action_set == "fixed")


def test_actions_are_uniform_on_the_sphere():
    # Archimedes: in three dimensions each coordinate is uniform.
    actions, _ = LinearBandit(n_actions=5000, dim=3).reset(seed=0)
    assert stats.kstest(actions[:, 2], stats.uniform(-1, 2).cdf).pvalue > 0.01


def test_equal_seeds_give_independent_streams():
    first_draws = []
    for seed in range(400):
        env = LinearBandit(n_actions=1, dim=2, action_set="fresh", instance_seed=seed)
        observations, rewards = collect_rollout(env, 1, seed=seed)
        agents = [np.random.default_rng(seed), *np.random.default_rng(seed).spawn(2)]
        noise = rewards[0] - observations[0, 0] @ env.theta
        first_draws.append([env.theta[0], observations[0, 0, 0], noise, *(rng.normal() for rng in agents)])
    assert np.abs(np.corrcoef(first_draws, rowvar=False) - np.eye(6)).max() < 0.2


@pytest.mark.parametrize("noise", ["gaussian", "student_t"])
def test_noise_has_the_stated_distribution(noise):
    distribution = stats.norm() if noise == "gaussian" else stats.t(3)
    _, rewards = collect_rollout(MultiArmedBandit(means=[0.0], noise=noise, noise_std=2.0), 10_000)
    assert stats.kstest(rewards / 2.0 * distribution.std(), distribution.cdf).pvalue > 0.01


def test_bernoulli_rewards():
    env = MultiArmedBandit(means=[0.3, 0.8], rewards="bernoulli")
    observations, rewards = collect_rollout(env, 5000)
    assert set(rewards) == {0.0, 1.0}
    assert rewards.mean() == pytest.approx(0.3, abs=0.02)
    assert env.step(0)[4]["regret"] == pytest.approx(0.5)
    assert np.array_equal(observations[0], np.eye(2))


@pytest.mark.parametrize(
    ("theta", "action", "mean", "regret"),
    [
        ([3, 4], [0.6, 0.8], 5, 0),
        ([3, 4], [0.5, 0], 1.5, 3.5),
        ([3, 4], [0, -7], -4, 9),
        ([3, 4], [0, 1e300], 4, 1),
        ([3, 4], [0, 0], 0, 5),
        ([2], [-5], -2, 4),
    ],
)
def test_ball_action_is_projected(theta, action, mean, regret):
    env = LinearBandit(theta=theta, action_set="ball", noise_std=0)
    assert np.array_equal(env.reset(seed=0)[0], np.zeros(len(theta)))
    vector = np.array(action, dtype=float)
    _, reward, _, _, info = env.step(vector)
    assert (reward, info["regret"]) == pytest.approx((mean, regret))
    assert vector.tolist() == action


def test_nested_theta_is_zero_beyond_true_dim():
    env = NestedLinearBandit()
    assert (env.n_actions, env.dim, env.action_set) == (20, 64, "fresh")
    assert np.flatnonzero(env.theta).tolist() == [0, 1, 2, 3]
    assert np.linalg.norm(env.theta) == pytest.approx(1)
    theta = np.array([0.0, 1, 2, 0, 0])
    env = NestedLinearBandit(theta=theta)
    theta.fill(9)
    assert (env.dim, env.true_dim, env.theta.tolist()) == (5, 3, [0, 1, 2, 0, 0])


@pytest.mark.parametrize("action_set", ["fixed", "fresh"])
def test_misspecification_is_bounded_and_not_linear(action_set):
    env = MisspecifiedLinearBandit(misspecification=0.2, action_set=action_set, n_actions=400, noise_std=0)
    obs, _ = env.reset(seed=0)
    features, means = np.empty((400, env.dim)), np.empty(400)
    for action in range(400):
        features[action] = obs[action]
        obs, means[action], *_ = env.step(action)
    np.testing.assert_allclose(np.abs(means - features @ env.theta), 0.2)
    assert np.std(means - features @ np.linalg.lstsq(features, means)[0]) > 0.18


def test_legendre_features_match_scipy():
    env = LegendreBandit()
    obs, _ = env.reset(seed=0)
    mesh = np.linspace(-1, 1, 2000)
    np.testing.assert_allclose(obs, special.eval_legendre(np.arange(11), mesh[:, None] / 1.1), atol=1e-12)
    assert (len(env.maps), env.horizon, env.noise_std) == (55, 100, 0.01)
    assert len(LegendreBandit(map_size=8).maps) == 165
    assert env.true_map in env.maps
    assert np.flatnonzero(env.theta).tolist() == env.true_map
    assert np.linalg.norm(env.theta) == pytest.approx(1)


@pytest.mark.parametrize("n_groups", [10, 5000])
def test_sparse_signal_is_independent_of_group_count(n_groups):
    env = SparseLinearBandit(n_groups=n_groups, n_actions=100)
    assert np.std(env.reset(seed=0)[0] @ env.theta) == pytest.approx(3**-0.5, rel=0.15)
    assert list(itertools.chain(*env.maps)) == list(range(3 * n_groups))
    assert env.true_map in env.maps
    assert np.flatnonzero(env.theta).tolist() == env.true_map
    assert {type(column) for column in env.true_map + env.maps[0]} == {int}


@pytest.mark.parametrize("adversary", ["phases", "drift", "misleading", "adaptive"])
def test_adversaries_stay_in_the_ball(adversary):
    observations, _ = collect_rollout(AdversarialContextBandit(adversary=adversary, period=20), 700)
    assert np.linalg.norm(observations, axis=-1).max() <= 1 + 1e-12


def test_phases_follow_episode_step_count():
    env = AdversarialContextBandit(period=300)
    for seed in [0, None]:
        observations, _ = collect_rollout(env, 1000, seed=seed)
        assert np.array_equal(observations[:, :, 2:4].any(axis=(1, 2)), np.arange(1000) // 300 % 2 == 1)


def test_drift_moves_the_centre():
    observations, _ = collect_rollout(
        AdversarialContextBandit(adversary="drift", period=10, n_actions=200), 40
    )
    np.testing.assert_allclose(observations[::10].mean(axis=1), np.eye(4, 16) / 2, atol=0.05)


def test_adaptive_actions_are_orthogonal_to_last_action():
    observations, _ = collect_rollout(AdversarialContextBandit(adversary="adaptive"), 20, action=3)
    np.testing.assert_allclose(np.einsum("tkd,td->tk", observations[1:], observations[:-1, 3]), 0, atol=1e-12)


@pytest.mark.parametrize("instance_seed", range(5))
def test_misleading_late_mean_exceeds_early_maximum(instance_seed):
    env = AdversarialContextBandit(adversary="misleading", period=100, instance_seed=instance_seed)
    observations, _ = collect_rollout(env, 200)
    means = observations @ env.theta
    assert means[100:].mean() > means[:100].max() + 0.05
    assert not observations[100:, :, :2].any()  # a model of two coordinates sees only zeros


def test_custom_adversary_receives_history():
    views = []

    def adversary(view):
        views.append(view)
        return view.rng.uniform(-1, 1, (view.n_actions, len(view.theta)))

    observations, rewards = collect_rollout(AdversarialContextBandit(adversary=adversary), 3, action=2)
    assert [view.step for view in views] == [0, 1, 2, 3]
    assert [view.last_action for view in views] == [None, 2, 2, 2]
    assert [view.last_reward for view in views] == [None, *rewards]
    assert np.array_equal([view.last_observation for view in views[1:]], observations)


@pytest.mark.parametrize("result", [np.zeros((3, 3)), np.full((10, 16), 2), np.full((10, 16), np.nan), None])
def test_custom_adversary_result_is_validated(result):
    env = AdversarialContextBandit(adversary=lambda view: result if view.step else np.zeros((10, 16)))
    env.reset(seed=0)
    with pytest.raises(ValueError, match="adversary's result"):
        env.step(0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def compute_policy_values(env, policy):
    """Each start state's expected return under ``policy[stage][state]``."""
    states, values = np.arange(env.n_states), np.zeros(env.n_states)
    for stage in reversed(range(env.episode_length)):
        chosen = (stage, states, policy[stage])
        values = env.mean_rewards[chosen] + env.transitions[chosen] @ values
    return values


@seeded
@given(seeds)
def test_mdp_optimum_matches_exhaustive_search(seed):
    env = LinearMDP(n_states=2, n_actions=2, episode_length=3, instance_seed=seed)
    policies = np.reshape(list(itertools.product(range(2), repeat=6)), (-1, 3, 2))
    best = np.max([compute_policy_values(env, policy) for policy in policies], axis=0)
    np.testing.assert_allclose(env.q_values[0].max(axis=1), best)


def test_mdp_is_linear_in_the_first_true_dim_features_only():
    env = LinearMDP()
    np.testing.assert_allclose(env.transitions.sum(axis=-1), 1)
    assert np.linalg.norm(env.features, axis=-1).max() <= 1
    features, targets = env.features.reshape(80, 16), env.q_values.reshape(5, 80).T
    assert np.linalg.lstsq(features[:, :4], targets)[1].max() < 1e-20
    assert np.linalg.lstsq(features[:, :3], targets)[1].min() > 0.1


def test_mdp_episodes_match_the_exact_value_and_regret_of_a_policy():
    env = LinearMDP()
    env.reset(seed=0)
    policy = np.random.default_rng(0).integers(4, size=(5, 20))
    totals = np.zeros((4000, 2))
    for total in totals:
        env.reset()
        for stage in range(5):
            _, reward, _, _, info = env.step(policy[stage, env.state])
            total += reward, info["regret"]
    value = compute_policy_values(env, policy).mean()
    expected = [value, env.q_values[0].max(axis=1).mean() - value]
    assert (np.abs(totals.mean(axis=0) - expected) < 3 * stats.sem(totals)).all()


def test_mdp_episode_length_is_not_the_horizon():
    env = LinearMDP(horizon=10**6, episode_length=3)
    assert (env.reset(seed=0)[0][:, -1] == 3).all()
    for remaining_steps in [2, 1, 0]:
        obs, _, terminated, truncated, _ = env.step(0)
        assert np.array_equal(obs, np.column_stack([env.features[env.state], np.full(4, remaining_steps)]))
        assert (terminated, truncated) == (remaining_steps == 0, False)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    env = LinearMDP(horizon=1)
    env.reset(seed=0)
    assert env.step(0)[2:4] == (False, True)


@pytest.mark.parametrize(
    "labels", [[10, 2, 10, 2, 3], list("babac"), [1, "1", 1, "1", 2.5], [True, False, True, True, True]]
)
def test_classification_rewards_the_label_in_shuffled_passes(labels):
    env = ClassificationBandit(features=np.arange(5)[:, None], labels=labels, layout="context")
    assert (env.n_actions, env.dim, env.horizon) == (len(set(labels)), 1, 5)
    observations, rewards = collect_rollout(env, 50, action=1)
    rows = observations.astype(int).reshape(10, 5)
    assert (np.sort(rows) == np.arange(5)).all()
    assert len(np.unique(rows, axis=0)) > 1
    assert rewards.tolist() == [labels[row] == env.classes[1] for row in rows.ravel()]


def test_digits_layouts_agree():
    contexts, _ = collect_rollout(ClassificationBandit(layout="context"), 30)
    blocks, _ = collect_rollout(ClassificationBandit(), 30)
    assert np.array_equal(blocks, [np.kron(np.eye(10), context) for context in contexts])
    np.testing.assert_allclose(np.linalg.norm(contexts, axis=1), 1)
    assert np.ptp(contexts[:, 0]) < 1e-12 < contexts[0, 0]


def test_table_is_copied_once():
    features, labels = np.ones((50_000, 50)), np.arange(50_000) % 7
    tracemalloc.start()
    env = gym.make("ClassificationBandit-v0", features=features, labels=labels, layout="context")
    features.fill(np.nan)
    observations, _ = collect_rollout(env, 1000)
    assert env.spec.id == "ClassificationBandit-v0"  # a wrapper deep-copies the spec, settings included
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (observations == 1).all()
    assert peak < 1.4 * features.nbytes
    assert (gym.make(env.spec).reset(seed=0)[0] == 1).all()


def test_row_index_identifies_the_observation():
    env = ClassificationBandit(features=np.arange(700)[:, None], labels=np.arange(700) % 2, layout="context")
    obs, _ = env.reset(seed=0)
    for _ in range(800):
        assert env.row_index == obs[0]
        obs, *_ = env.step(0)


def test_logistic_rewards_and_regret_match_the_click_probabilities():
    env = LogisticBandit(base_rate=0.05, logit_std=0.5, dim=4)
    obs, _ = env.reset(seed=0)
    probabilities, rewards = [], []
    for _ in range(20_000):
        means = special.expit(special.logit(0.05) + 0.5 * 2 * obs @ env.theta)
        obs, reward, _, _, info = env.step(1)
        assert abs(info["regret"] - (means.max() - means[1])) < 1e-12
        probabilities.append(means[1])
        rewards.append(reward)
    assert set(rewards) == {0.0, 1.0}
    assert np.mean(rewards) == pytest.approx(np.mean(probabilities), abs=3 * stats.sem(rewards))
    assert special.logit(probabilities).std() == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize("function", ["bumps", "thresholds"])
@pytest.mark.parametrize("instance_seed", range(3))
def test_nonlinear_rewards_have_a_large_linear_residual(function, instance_seed):
    env = NonlinearBandit(function=function, noise_std=0, instance_seed=instance_seed)
    observations, rewards = collect_rollout(env, 2000)
    features = np.column_stack([observations[:, 0], np.ones(2000)])
    residuals = rewards - features @ np.linalg.lstsq(features, rewards)[0]
    assert residuals.var() > 0.6 * rewards.var() > 0.02


@pytest.mark.parametrize("drift", ["abrupt", "gradual"])
def test_drifting_means_follow_the_instances(drift):
    env = DriftingBandit(env=gym.make("NestedLinearBandit-v0", dim=6), drift=drift, period=300, noise_std=0)
    for seed in [0, None]:
        observations, rewards = collect_rollout(env, 900, action=2, seed=seed)
        thetas = np.array([env.get_instance(index).theta for index in range(4)])
        index, fraction = np.divmod(np.arange(900) / 300, 1)
        weight = fraction[:, None] * (drift == "gradual")
        expected = (1 - weight) * thetas[index.astype(int)] + weight * thetas[index.astype(int) + 1]
        np.testing.assert_allclose(rewards, (observations[:, 2] * expected).sum(axis=1), atol=1e-12)
    assert len(np.unique(thetas, axis=0)) == 4


def test_drifting_logistic_bandit_keeps_binary_rewards():
    env = DriftingBandit(env="LogisticBandit-v0", env_settings={"base_rate": 0.3}, period=50)
    assert set(collect_rollout(env, 200)[1]) == {0.0, 1.0}
