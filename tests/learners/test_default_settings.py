"""With their scales unset, agents do not depend on units, survive outliers and follow drift."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bandit_envs  # noqa: F401
from bandit_agents import (
    LSVIUCB,
    OFUL,
    UCB,
    AutoSelect,
    BallLinTS,
    BallOFUL,
    Greedy,
    LinTS,
    SelfTestingOFUL,
    pools,
)

DIM, ACTION_COUNT = 6, 10
THETA = np.array([0.8, -0.6, 0, 0, 0, 0])
LINEAR_AGENTS = {
    "OFUL": lambda: OFUL(seed=0),
    "Greedy": lambda: Greedy(seed=0),
    "LinTS": lambda: LinTS(seed=0),
    "SelfTestingOFUL": lambda: SelfTestingOFUL(seed=0),
    "AutoSelect": lambda: AutoSelect(pools.nested(DIM), seed=0),
}


def compute_regrets(agent, rounds, convert_reward=None, convert_obs=None, get_theta=None, seed=0):
    rng, regrets = np.random.default_rng(seed), []
    for t, obs in enumerate(rng.standard_normal((rounds, ACTION_COUNT, DIM))):
        means = obs @ (THETA if get_theta is None else get_theta(t))
        obs = obs if convert_obs is None else convert_obs(obs)
        action = agent.act(obs)
        reward = means[action] + 0.4 * rng.standard_normal()
        agent.update(obs, action, reward if convert_reward is None else convert_reward(reward, t))
        regrets.append(means.max() - means[action])
    return np.array(regrets)


def compute_env_regret(agent, env, steps, convert_reward):
    (obs, _), regret = env.reset(seed=0), 0.0
    for t in range(steps):
        action = agent.act(obs)
        next_obs, reward, terminated, truncated, info = env.step(action)
        agent.update(obs, action, convert_reward(reward, t), next_obs, terminated, truncated)
        obs, regret = env.reset()[0] if terminated or truncated else next_obs, regret + info["regret"]
    return regret


@pytest.mark.parametrize("name", LINEAR_AGENTS)
@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(-8, 8), st.floats(-1e4, 1e4), st.integers(0, 100))
def test_regret_is_invariant_to_units(name, log_scale, shift, seed):
    rng, create_agent = np.random.default_rng(seed), LINEAR_AGENTS[name]
    units, offsets = 10 ** rng.uniform(-6, 6, DIM), rng.uniform(-1e4, 1e4, DIM)
    converted = compute_regrets(
        create_agent(), 300, lambda r, t: (r + shift) * 10**log_scale, lambda obs: (obs + offsets) * units
    )
    assert converted.sum() == pytest.approx(compute_regrets(create_agent(), 300).sum(), rel=0.1)


@pytest.mark.parametrize("name", LINEAR_AGENTS)
@pytest.mark.parametrize("corrupt_round", [0, 2, 20, 150])
@pytest.mark.parametrize("value", [-9999.0, 1e50])
def test_corrupt_reward_does_not_raise_later_regret(name, corrupt_round, value):
    clean = compute_regrets(LINEAR_AGENTS[name](), 500)
    corrupt = compute_regrets(LINEAR_AGENTS[name](), 500, lambda r, t: value if t == corrupt_round else r)
    assert corrupt[200:].sum() < 2 * clean[200:].sum() + 2


@pytest.mark.parametrize("name", LINEAR_AGENTS)
def test_agent_recovers_from_sign_change(name):
    regrets = compute_regrets(LINEAR_AGENTS[name](), 2000, get_theta=lambda t: THETA if t < 1000 else -THETA)
    assert regrets[1000:].sum() < 2 * regrets[:1000].sum() + 20  # without adaptation it exceeds 1,000


@pytest.mark.parametrize("name", ["Greedy", "AutoSelect"])
def test_agent_follows_gradual_drift(name):
    def rotate_theta(t):
        return np.array([np.cos(t / 1000), np.sin(t / 1000), 0, 0, 0, 0])

    textbook = compute_regrets(Greedy(regularization=1, seed=0), 3000, get_theta=rotate_theta)
    assert compute_regrets(LINEAR_AGENTS[name](), 3000, get_theta=rotate_theta).sum() < textbook.sum() / 8


@pytest.mark.parametrize(
    ("learner", "env_id", "env_settings"),
    [
        (UCB, "MultiArmedBandit-v0", {"noise_std": 0.3}),
        (LSVIUCB, "LinearMDP-v0", {"noise_std": 0.1}),
        (BallOFUL, "LinearBandit-v0", {"action_set": "ball", "dim": 3, "noise_std": 0.2}),
        (BallLinTS, "LinearBandit-v0", {"action_set": "ball", "dim": 3, "noise_std": 0.2}),
    ],
)
def test_other_learners_handle_units_and_outliers(learner, env_id, env_settings):
    clean, converted, corrupt = (
        compute_env_regret(learner(seed=0), gym.make(env_id, instance_seed=0, **env_settings), 600, convert)
        for convert in (lambda r, t: r, lambda r, t: 300 * r + 2000, lambda r, t: -9999.0 if t == 60 else r)
    )
    assert converted == pytest.approx(clean, rel=0.1)
    assert corrupt < 1.5 * clean


def test_ucb_follows_swapped_arms():
    rng, agent, actions = np.random.default_rng(0), UCB(n_actions=3, seed=0), []
    for t in range(2000):
        actions.append(agent.act(None))
        agent.update(None, actions[-1], (actions[-1] == t // 1000) + 0.3 * rng.standard_normal())
    assert actions[1000:].count(1) > 950


@pytest.mark.parametrize(
    "create_agent", [lambda: UCB(n_actions=1), lambda: OFUL(), lambda: OFUL(n_actions=1)]
)
@pytest.mark.parametrize(("amount", "noise_std"), [(1.0, 0.0), (500.0, 0.0), (500.0, 1.0), (-500.0, 1.0)])
def test_rare_rewards_count_in_full(create_agent, amount, noise_std):
    rng, agent = np.random.default_rng(0), create_agent()
    rewards = amount * (rng.random(4000) < 0.005) + noise_std * rng.standard_normal(4000)
    obs = np.ones(1) if isinstance(agent, OFUL) and agent.n_actions else np.ones((1, 1))
    for reward in rewards:
        agent.update(obs, 0, reward)
    assert agent.predict_reward(obs, 0) == pytest.approx(rewards.mean(), rel=0.01)


@pytest.mark.parametrize("n_actions", [None, 3])
def test_coefficients_are_in_raw_units(n_actions):
    rng, agent = np.random.default_rng(0), OFUL(n_actions=n_actions)
    for t, context in enumerate(rng.standard_normal((600, 2)) * [1e3, 1e-3] + [5e4, 1.0]):
        reward = 7 + context @ [0.002, 300] + 0.001 * rng.standard_normal()
        agent.update(context if n_actions else context[None], t % (n_actions or 1), reward)
    assert np.reshape(agent.theta, (-1, 2))[0] == pytest.approx([0.002, 300], rel=1e-2)
    assert np.ravel(agent.intercept)[0] == pytest.approx(7, abs=1)


def test_learner_is_textbook_only_if_every_scale_is_given():
    assert OFUL(noise_std=1, theta_bound=1, regularization=1).is_textbook
    assert LinTS(noise_std=1, regularization=1).is_textbook
    assert Greedy(regularization=1).is_textbook
    assert not OFUL(noise_std=1, regularization=1).is_textbook


@pytest.mark.parametrize("given_setting", [{"noise_std": 120}, {"theta_bound": 300}, {"regularization": 1}])
def test_unset_scales_are_estimated_beside_given_ones(given_setting):
    regret = compute_regrets(OFUL(seed=0, **given_setting), 500, lambda r, t: 300 * r + 2000).sum()
    assert regret < 2 * compute_regrets(OFUL(seed=0), 500).sum()


@pytest.mark.parametrize("seed", range(5))
def test_estimated_regret_bound_is_monotone_and_holds(seed):
    agent, bounds = OFUL(seed=seed), []
    regrets = compute_regrets(agent, 300, lambda r, t: bounds.append(agent.regret_bound()) or r, seed=seed)
    assert bounds == sorted(bounds)
    assert (np.cumsum(regrets)[19:-1] < bounds[20:]).all()
