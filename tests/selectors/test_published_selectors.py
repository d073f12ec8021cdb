"""Properties of every published selector, with its defaults."""

import gymnasium as gym
import numpy as np
import pytest
from support import FixedArm, play_arms, play_env

import bandit_agents as agents
import bandit_envs  # noqa: F401
from bandit_agents import pools

NAMES = [
    "DynamicBalancing", "AdversarialBalancing", "Corral", "StochasticCorral", "D3RB", "ED2RB",
    "EXP3Selector", "UCBSelector", "GreedySelector",
]  # fmt: skip
SAMPLING_NAMES = ["AdversarialBalancing", "Corral", "StochasticCorral", "EXP3Selector"]
MEANS = [0.0, 0.3, 1.0]
pytestmark = pytest.mark.parametrize("name", NAMES)


def create_selector(name, learners, horizon=1000, **settings):
    if "Corral" in name:
        settings["horizon"] = horizon
    return getattr(agents, name)(learners, **{"seed": 0} | settings)


class KnownMeanAgent(FixedArm):
    """Is given its arm's mean, and reports a low regret bound."""

    def __init__(self, arm, scale=1.0, offset=0.0):
        super().__init__(arm)
        self.scale, self.mean = scale, scale * MEANS[arm] + offset

    def regret_bound(self):
        return self.scale * self.updates**0.5

    def lower_bound(self, obs, action):
        return self.mean


def play_gaussian(name, scale=1.0, offset=0.0):
    noise = np.random.default_rng(1).normal(0, 0.5, 1000)
    selector = create_selector(name, [KnownMeanAgent(arm, scale, offset) for arm in range(3)])
    return play_arms(selector, lambda arm, t: scale * (MEANS[arm] + noise[t]) + offset, 1000)


def test_best_arm_gets_most_rounds(name):
    assert play_gaussian(name)[500:].count(2) > 425


@pytest.mark.parametrize(("scale", "offset"), [(0.001, 0), (1000, 0), (1, -50), (0.001, 1), (1000, -1e6)])
def test_choices_are_invariant_to_reward_scale_and_offset(name, scale, offset):
    assert play_gaussian(name, scale, offset) == play_gaussian(name)


@pytest.mark.parametrize("rounds", [0, 1, 1001])
def test_retired_learner_never_plays(name, rounds):
    selector = create_selector(name, [KnownMeanAgent(arm) for arm in range(3)])
    play_arms(selector, lambda arm, t: MEANS[arm], rounds)
    selector.retire(2)
    assert 2 not in play_arms(selector, lambda arm, t: MEANS[arm], 100)
    selector.retire(1)
    assert set(play_arms(selector, lambda arm, t: MEANS[arm], 20)) == {0}
    assert selector.active.tolist() == [True, False, False]


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("reward", [0.0, -1e99])
def test_constant_rewards_beyond_horizon(name, size, reward):
    selector = create_selector(name, [KnownMeanAgent(0, offset=reward) for _ in range(size)], horizon=1)
    play_arms(selector, lambda arm, t: reward, 300)
    assert selector.plays.min() > 0
    assert selector.plays.sum() == 300
    if name in SAMPLING_NAMES:
        assert selector.probabilities.sum() == pytest.approx(1)


def test_one_learner_plays_each_episode(name):
    selector = create_selector(name, [KnownMeanAgent(arm) for arm in range(3)], episodic=True)
    for _ in range(200):
        arms = []
        for step in range(3):
            arms.append(selector.act(None))
            selector.update(None, arms[-1], MEANS[arms[-1]] * (step == 1), None, step == 2)
        assert len(set(arms)) == 1
    assert selector.rounds == 200
    assert selector.plays.argmax() == 2


def test_regret_is_below_uniform_on_nested_models(name):
    env = gym.make("NestedLinearBandit-v0", dim=8, noise_std=0.1)
    regret = play_env(create_selector(name, pools.nested(8, noise_std=0.1)), env, 1000)
    assert regret < play_env(agents.Uniform(seed=0), env, 1000) / 2
