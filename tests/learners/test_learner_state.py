import copy
import dataclasses
import functools

import gymnasium as gym
import numpy as np
import pytest
from support import play_env, play_linear

import bandit_envs  # noqa: F401
from bandit_agents import LSVIUCB, OFUL, UCB, Greedy, LinTS, SelfTestingOFUL, Uniform
from bandit_agents.core.state import Stateful
from bandit_agents.learners.linear import LinearLearnerGroup


def rebuild_from_state(value):
    if isinstance(value, Stateful):
        return type(value).from_state(rebuild_from_state(value.get_state()), value.state_version)
    if isinstance(value, dict):
        return {key: rebuild_from_state(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rebuild_from_state(item) for item in value]
    if isinstance(value, np.random.Generator):
        return copy.deepcopy(value)
    return value.copy() if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("learner", [OFUL, Greedy, LinTS, SelfTestingOFUL, UCB, Uniform])
@pytest.mark.parametrize("rounds", [0, 60])
@pytest.mark.parametrize("fixed", [False, True])
def test_restored_learner_takes_same_actions(learner, rounds, fixed):
    agent = learner(seed=0)
    play_linear(agent, rounds, dim=20, fixed=fixed)
    restored = rebuild_from_state(agent)
    assert play_linear(restored, 60, dim=20, fixed=fixed) == play_linear(agent, 60, dim=20, fixed=fixed)


def test_restored_lsvi_has_same_regret():
    agent, env = LSVIUCB(seed=0), gym.make("LinearMDP-v0")
    play_env(agent, env, 53)
    restored = rebuild_from_state(agent)
    assert play_env(restored, env, 50) == play_env(agent, env, 50)


def test_inconsistent_ridge_state_is_rejected():
    agent = OFUL(dim=3, noise_std=1, theta_bound=1, regularization=1)
    play_linear(agent, 5)
    ridge = agent.get_state()["ridge"]
    state = ridge.get_state()
    for change, cause in [
        ({"state": state["state"][:-1]}, "shape"),
        ({"width": 2}, "shape"),
        ({"width": 0}, "count"),
        ({"subsets": []}, "empty"),
        ({"config": dataclasses.replace(ridge.config, n_arms=2)}, "shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            type(ridge).from_state(state | change, ridge.state_version)
    with pytest.raises(ValueError, match="subset_index"):
        OFUL.from_state(agent.get_state() | {"subset_index": 1}, OFUL.state_version)


def test_group_does_not_bypass_wrapped_or_patched_methods():
    class WrappedOFUL(OFUL):
        @functools.wraps(OFUL.act)
        def act(self, obs, mask=None):
            return 0

    group = LinearLearnerGroup([WrappedOFUL()])
    assert not group.can_propose
    assert not group.is_unrestricted
    patched = OFUL()
    patched.observe = lambda *transition: None
    assert patched.get_group_key() is None
    assert LinearLearnerGroup([OFUL(), Greedy()]).can_propose
