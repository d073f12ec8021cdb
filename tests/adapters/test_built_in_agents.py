"""Every built-in agent meets the contract of users' agents, and predicts without changing its state."""

import gymnasium as gym
import numpy as np
import pytest
from support.registry import AGENT_CLASSES, Problem

from bandit_agents import check_agent, run_agent
from bandit_agents.storage.serialization import serialize_value


class ProblemEnv(gym.Env):
    def __init__(self, problem):
        self.problem = problem
        self.action_space = gym.spaces.Discrete(problem.n_actions)
        if problem.kind == "ball":
            self.action_space = gym.spaces.Box(-1, 1, (problem.dim,), np.float64)
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        return self.problem.get_observation(self.step_count), {}

    def step(self, action):
        _, _, reward, next_obs, terminated, truncated = self.problem.get_transition(self.step_count, action)
        self.step_count += 1
        return next_obs, reward, terminated, truncated, {}


@pytest.mark.parametrize("name", AGENT_CLASSES)
def test_agent_passes_check_agent(name):
    problem = Problem(name)
    check_agent(problem.create_agent(), ProblemEnv(problem), steps=16)


@pytest.mark.parametrize("name", AGENT_CLASSES)
def test_predict_returns_legal_actions_and_changes_no_state(name):
    problem = Problem(name)
    agent, env = problem.create_agent(), ProblemEnv(problem)
    run_agent(agent, env, 23)
    batch = np.array([problem.get_observation(step) for step in range(3)])
    before = serialize_value(agent, functions={}, allow_pickle=True)
    actions = [agent.predict(batch[0])[0], *agent.predict(batch)[0]]
    assert len(actions) == 4 and all(action in env.action_space for action in actions)
    assert serialize_value(agent, functions={}, allow_pickle=True) == before
