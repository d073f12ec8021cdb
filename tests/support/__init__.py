"""Small problems and scripted agents that many tests use."""

import numpy as np


def sample_unit_vectors(rng, *shape):
    points = rng.standard_normal(shape)
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def play_linear(agent, rounds, n_actions=8, dim=6, seed=0, fixed=False, noise_std=0.3):
    """Run on a random linear bandit; returns the actions taken."""
    rng = np.random.default_rng(seed)
    theta, obs = sample_unit_vectors(rng, dim), sample_unit_vectors(rng, n_actions, dim)
    actions = []
    for _ in range(rounds):
        obs = obs if fixed else sample_unit_vectors(rng, n_actions, dim)
        action = agent.act(obs)
        agent.update(obs, action, obs[action] @ theta + noise_std * rng.standard_normal())
        actions.append(action)
    return actions


def play_env(agent, env, steps, seed=0):
    """Run on a Gymnasium environment; returns the total regret."""
    obs, _ = env.reset(seed=seed)
    regret = 0.0
    for _ in range(steps):
        action = agent.act(obs)
        next_obs, reward, terminated, truncated, info = env.step(action)
        agent.update(obs, action, reward, next_obs, terminated, truncated)
        regret += info["regret"]
        obs = env.reset()[0] if terminated or truncated else next_obs
    return regret


class FixedArm:
    """An agent with nothing but ``act`` and a three-argument ``update``."""

    def __init__(self, arm):
        self.arm, self.updates = arm, 0

    def act(self, obs):
        return self.arm

    def update(self, obs, action, reward):
        self.updates += 1


def play_arms(selector, reward_of, rounds):
    """Run a selector over FixedArm agents, with ``reward_of(arm, round)``; returns the arms played."""
    arms = []
    for t in range(rounds):
        arms.append(selector.act(None))
        selector.update(None, arms[-1], reward_of(arms[-1], t))
    return arms
