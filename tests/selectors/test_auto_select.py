import gymnasium as gym
import numpy as np
import pytest
from support import FixedArm, play_arms, play_env, play_linear

import bandit_envs  # noqa: F401
from bandit_agents import ED2RB, OFUL, AutoSelect
from bandit_agents.selectors.auto.config import AutoSelectConfig
from bandit_agents.study.fixtures import BlackBoxWrapper

TEXTBOOK = {"noise_std": 1.0, "theta_bound": 1.0, "regularization": 1.0}


def measure_mean_regret(create_agent, steps=1000, seeds=6, env_id="NestedLinearBandit-v0", **settings):
    envs = (gym.make(env_id, instance_seed=seed, horizon=steps, **settings) for seed in range(seeds))
    return np.mean([play_env(create_agent(seed), env, steps, seed) for seed, env in enumerate(envs)])


class Predictor:
    """A user's agent that predicts and observes, but gives no standard errors."""

    def __init__(self, dim):
        self.inner = OFUL(dim, noise_std=0.3, seed=dim)
        self.act, self.update = self.inner.act, self.inner.update
        self.observe, self.predict_reward = self.inner.observe, self.inner.predict_reward


def test_black_box_beats_misspecified_models():
    selector = AutoSelect([OFUL(1), OFUL(2), BlackBoxWrapper(OFUL(noise_std=0.3))], seed=0)
    play_linear(selector, 2000)
    assert selector.plays[2] > 1700


@pytest.mark.parametrize("has_predictions", [True, False])
def test_users_learners_have_lower_regret_than_under_ed2rb(has_predictions):
    def create_pool():
        pool = [Predictor(dim) for dim in range(1, 17)]
        for agent in () if has_predictions else pool:
            del agent.predict_reward
        return pool

    auto_select, ed2rb = (
        measure_mean_regret(lambda seed, cls=cls: cls(create_pool(), seed=seed), dim=16, steps=300)
        for cls in (AutoSelect, ED2RB)
    )
    assert auto_select < 0.8 * ed2rb


@pytest.mark.parametrize(("scale", "offset"), [(0.001, 0), (1000, 0), (1, -50)])
def test_choices_among_black_boxes_are_invariant_to_scale_and_offset(scale, offset):
    noise = np.random.default_rng(0).standard_normal(1500)

    def play_rescaled(scale, offset):
        selector = AutoSelect([FixedArm(arm) for arm in range(4)], seed=0)
        return play_arms(selector, lambda arm, t: scale * (arm / 3 + noise[t]) + offset, 1500)

    assert play_rescaled(scale, offset) == play_rescaled(1, 0)
    assert play_rescaled(1, 0).count(3) > 1200


def test_slow_learner_is_not_starved_in_long_episodes():
    """Agent 0's reward plateaus early. Agent 1 improves only after 600 steps, to a far higher reward."""
    agents = [FixedArm(arm) for arm in range(4)]
    selector = AutoSelect(agents, episodic=True, seed=0)
    for _ in range(490):
        arm = selector.act(None)
        steps = agents[arm].updates
        length = {0: 100 if steps > 200 else 20, 1: 400 if steps > 600 else 20}.get(arm, 20)
        for step in range(length):
            selector.update(None, selector.act(None), 1.0, None, step == length - 1)
    assert arm == 1 == selector.predict(None)[0]
    assert selector.plays[2:].max() <= 100
    assert agents[1].updates > 10_000


class FixedActionOFUL(OFUL):
    def __init__(self, arm):
        super().__init__(**TEXTBOOK)
        self.arm = arm

    def act(self, obs):
        return self.arm


def test_fallback_activates_only_for_misspecified_model():
    config = AutoSelectConfig(fallback_interval=20)
    obs = np.array([[1.0], [0.1]])  # no linear model of this can prefer action 1, as rewards are positive
    for means, is_misspecified in [([1.0, 2.0], True), ([2.0, 1.0], False)]:
        rng, selector, fallback_rounds = (
            np.random.default_rng(0),
            AutoSelect([FixedActionOFUL(0), FixedActionOFUL(1)], seed=0, _config=config),
            0,
        )
        for _ in range(8000):
            action = selector.act(obs)
            selector.update(obs, action, means[action] + 0.1 * rng.standard_normal())
            fallback_rounds += selector.guarding
        assert selector.plays[np.argmax(means)] > 7000
        assert (fallback_rounds > 0) == is_misspecified
