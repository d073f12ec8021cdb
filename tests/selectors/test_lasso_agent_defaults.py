"""ALEXP and the explore-first learners on their defaults, with data in other units, outliers and drift."""

import functools

import numpy as np
import pytest

from bandit_agents import ALEXP, ExploreThenCommit, ExploreThenSelect, pools

MAPS = [[0, 1], [2, 3], [4, 5], [6, 7]]
AGENTS = {
    "ALEXP": lambda: ALEXP(pools.feature_maps(MAPS), seed=0),
    "ExploreThenCommit": lambda: ExploreThenCommit(MAPS, explore_rounds=20, seed=0),
    "ExploreThenSelect": lambda: ExploreThenSelect(MAPS, explore_rounds=20, seed=0),
}
each_agent = pytest.mark.parametrize("name", AGENTS)


@functools.cache
def measure_regret(name, scale=1, offset=0, column_shift=0, corrupt_round=None, change_round=0, old_column=2):
    """Return the regret of 250 rounds whose mean reward is column 2. Uniform play costs about 380."""
    rng, agent, regret = np.random.default_rng(0), AGENTS[name](), 0.0
    units = np.geomspace(0.01, 1e4, 8) if column_shift else 1
    for step in range(change_round + 250):
        features = rng.standard_normal((10, 8))
        means = features[:, 2] if step >= change_round else -features[:, old_column]
        obs = (features + column_shift) * units
        action = agent.act(obs)
        reward = scale * (means[action] + 0.3 * rng.standard_normal()) + offset
        agent.update(obs, action, -9999 if step == corrupt_round else reward)
        regret += (means.max() - means[action]) * (step >= change_round)
    return regret


@each_agent
@pytest.mark.parametrize("units", [{"scale": 0.003}, {"scale": 40, "offset": -700}, {"column_shift": 15}])
def test_regret_is_independent_of_units(name, units):
    assert measure_regret(name, **units) == pytest.approx(measure_regret(name), rel=0.25)
    assert measure_regret(name) < 50


@each_agent
@pytest.mark.parametrize("corrupt_round", [0, 12, 100])
def test_corrupt_reward_costs_few_rounds(name, corrupt_round):
    assert measure_regret(name, corrupt_round=corrupt_round) < measure_regret(name) + 15


@each_agent
@pytest.mark.parametrize("old_column", [2, 6], ids=["sign", "map"])
def test_recovers_from_abrupt_change(name, old_column):
    assert measure_regret(name, change_round=300, old_column=old_column) < 3 * measure_regret(name)


def test_alexp_learns_shifted_context_with_offset_rewards():
    agent, regrets = ALEXP(pools.feature_maps(MAPS, n_actions=3), seed=0), []
    for context in np.random.default_rng(0).standard_normal((300, 8)):
        means, obs = np.array([context[2], -context[2], 0.5]), 1000 * context + 50_000
        action = agent.act(obs)
        agent.update(obs, action, 40 * means[action] - 700)
        regrets.append(means.max() - means[action])
    assert np.mean(regrets[-100:]) < 0.02  # uniform play costs about 0.75


@pytest.mark.parametrize("agent_class", [ExploreThenCommit, ExploreThenSelect])
def test_exploration_continues_past_first_rare_reward(agent_class):
    agent, click_count = agent_class(MAPS, explore_rounds=20, seed=0), 0
    for obs in np.random.default_rng(0).standard_normal((1000, 10, 8)):
        action = agent.act(obs)
        agent.update(obs, action, float(obs[action, 2] > 2))
        click_count += obs[action, 2] > 2
        if not agent.exploring:
            break
    assert click_count >= 10
    assert agent.selected[1] and not agent.exploring
