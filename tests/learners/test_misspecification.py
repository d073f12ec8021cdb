import gymnasium as gym
import numpy as np
import pytest
from support import play_env, play_linear

import bandit_envs  # noqa: F401
from bandit_agents import OFUL, DynamicBalancing, SelfTestingOFUL, pools

UNIT_PRIOR = {"theta_bound": 1, "regularization": 1}


def test_misspecification_widens_bounds():
    obs, plain, tolerant = (
        np.eye(2),
        OFUL(noise_std=1, **UNIT_PRIOR),
        OFUL(noise_std=1, misspecification=0.1, **UNIT_PRIOR),
    )
    for agent in (plain, tolerant):
        for _ in range(99):
            agent.observe(obs, 0, 1.0)
        agent.update(obs, 0, 1.0)
    assert tolerant.regret_bound() - plain.regret_bound() == pytest.approx(2 * (0.1 * 99**0.5 / 10 + 0.1))
    assert plain.lower_bound(obs, 0) - tolerant.lower_bound(obs, 0) == pytest.approx(
        0.1 * 10 / 101**0.5 + 0.1
    )


def test_regret_bound_requires_misspecification_setting():
    held = {0.0: [], 0.3: []}
    for seed in range(10):
        env = gym.make(
            "MisspecifiedLinearBandit-v0", dim=2, misspecification=0.3, noise_std=0.05, instance_seed=seed
        )
        for error, results in held.items():
            agent = OFUL(noise_std=0.05, misspecification=error, seed=seed, **UNIT_PRIOR)
            results.append(play_env(agent, env, 3000) <= agent.regret_bound())
    assert all(held[0.3])
    assert not all(held[0.0])


def test_misspecification_grid_size_follows_horizon():
    errors = [learner.misspecification for learner in pools.misspecification_grid(4, 1024)]
    assert errors == [1 / 2, 1 / 4, 1 / 8, 1 / 16]
    assert len(pools.misspecification_grid(100, 10)) == 1


@pytest.mark.parametrize("fixed", [True, False])
def test_correct_model_passes_and_matches_oful(fixed):
    for seed in range(10):
        agent = SelfTestingOFUL(noise_std=0.3, seed=seed, fixed_actions=fixed)
        actions = play_linear(agent, 500, seed=seed, fixed=fixed)
        assert not agent.misspecified
        assert actions == play_linear(OFUL(noise_std=0.3, seed=seed), 500, seed=seed, fixed=fixed)


@pytest.mark.parametrize("later_reward", [-0.5, 1.0])
@pytest.mark.parametrize("under_selector", [False, True])
def test_bound_violation_sets_misspecified_permanently(later_reward, under_selector):
    learner, obs = SelfTestingOFUL(noise_std=0.1, **UNIT_PRIOR, seed=0), np.array([[1.0], [0.5]])
    agent = DynamicBalancing([learner]) if under_selector else learner
    for reward in [0.5] * 300 + [later_reward] * 300:
        assert reward != 0.5 or not learner.misspecified
        agent.update(obs, agent.act(obs), reward)
    assert learner.misspecified
    assert 70 < sum(agent.act(obs) for _ in range(200)) < 130


def test_fixed_actions_detects_slow_violation():
    agents = [SelfTestingOFUL(noise_std=0.1, **UNIT_PRIOR, fixed_actions=fixed) for fixed in (False, True)]
    for agent in agents:
        for t in range(2000):  # so slow a rise that each round's own upper bound keeps up with it
            agent.update(np.ones((1, 1)), 0, 1.3e-4 * t)
    assert [agent.misspecified for agent in agents] == [False, True]
