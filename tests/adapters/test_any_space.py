"""Selectors on Gymnasium environments that have no linear structure."""

import functools
import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import FixedArm

import bandit_agents
from bandit_agents import EvenSplit, SubAgentError, check_agent, run_agent

SPACES = {
    "Box": spaces.Box(-1, 1, (3,)),
    "matrix": spaces.Box(-1, 1, (2, 3)),
    "Discrete": spaces.Discrete(5, start=-2),
    "MultiDiscrete": spaces.MultiDiscrete([3, 4]),
    "Tuple": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]),
    "Dict": spaces.Dict(gear=spaces.Discrete(3), push=spaces.Box(0, 1, (2,))),
}
SELECTORS = {
    "AutoSelect": {},
    "DynamicBalancing": {"bounds": [math.sqrt] * 2},
    "D3RB": {},
    "ED2RB": {},
    "Corral": {"horizon": 300},
    "StochasticCorral": {"horizon": 300},
    "EXP3Selector": {},
    "UCBSelector": {},
}


class TargetActionEnv(gym.Env):
    """Gives reward 1 for the action ``target_action``. Episodes last three steps."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)
        self.observations = [observation_space.sample() for _ in range(4)]
        action_space.seed(0)
        self.flatten = functools.partial(spaces.flatten, action_space)
        self.target_action = self.other_action = action_space.sample()
        while self.is_target(self.other_action):
            self.other_action = action_space.sample()

    def is_target(self, action):
        return np.array_equal(self.flatten(action), self.flatten(self.target_action))

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return self.observations[0], {}

    def step(self, action):
        self.step_count += 1
        return (
            self.observations[self.step_count],
            float(self.is_target(action)),
            self.step_count == 3,
            False,
            {},
        )


@pytest.mark.parametrize("episodic", [False, True])
@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("name", SELECTORS)
def test_selectors_find_the_better_sub_agent(name, space, episodic):
    env = TargetActionEnv(SPACES[space], SPACES[space])
    selector = getattr(bandit_agents, name)(
        [FixedArm(env.other_action), FixedArm(env.target_action)],
        episodic=episodic, action_space=env.action_space, seed=0, **SELECTORS[name],
    )  # fmt: skip
    run_agent(selector, env, 900 if episodic else 300)
    assert selector.rounds == 300
    assert selector.plays[1] > selector.plays[0]
    assert env.is_target(selector.predict(env.observations[0])[0])


@pytest.mark.parametrize("action_space", SPACES)
@pytest.mark.parametrize("observation_space", SPACES)
def test_illegal_action_is_attributed_for_every_pair_of_spaces(observation_space, action_space):
    env = TargetActionEnv(SPACES[observation_space], SPACES[action_space])
    uniform = bandit_agents.Uniform(action_space=env.action_space)
    check_agent(uniform, env, steps=4)
    selector = EvenSplit([uniform, FixedArm(99)], episodic=True)
    with pytest.raises(SubAgentError, match="sub-agent 1"):
        run_agent(selector, env, 6)
    selector.retire(1)
    run_agent(selector, env, 6)
    assert selector.plays.tolist() == [3, 0]


def test_even_split_equalizes_steps_not_episodes():
    selector = EvenSplit([FixedArm(0), FixedArm(1)], episodic=True)
    for _ in range(120):
        arm = selector.act(None)
        has_ended = arm == 0 or selector.learners[1].updates % 5 == 4
        selector.update(None, arm, 0.0, None, has_ended)
    assert [learner.updates for learner in selector.learners] == [60, 60]
    assert selector.plays.tolist() == [60, 12]
