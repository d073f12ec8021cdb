import numpy as np
import pytest
from support import sample_unit_vectors

from bandit_agents import OFUL, ExploreThenCommit, ExploreThenSelect

MAPS = [[0, 1], [2, 3], [4, 5]]
each_agent_class = pytest.mark.parametrize("agent_class", [ExploreThenCommit, ExploreThenSelect])


def run_rounds(agent, rounds, sign=1.0, seed=0):
    """Rewards are ``sign`` x feature 2; returns the steps."""
    steps = []
    for obs in sample_unit_vectors(np.random.default_rng(seed), rounds, 5, 6):
        action = agent.act(obs)
        steps.append((obs, action, sign * obs[action, 2]))
        agent.update(*steps[-1])
    return steps


def compute_optimal_rate(steps):
    return np.mean([action == obs[:, 2].argmax() for obs, action, _ in steps])


@each_agent_class
@pytest.mark.parametrize("noise_std", [0.01, None])
def test_explores_for_the_given_rounds_and_then_exploits(agent_class, noise_std):
    agent = agent_class(MAPS, explore_rounds=50, noise_std=noise_std, seed=0)
    assert compute_optimal_rate(run_rounds(agent, 49)) < 0.4 and agent.exploring
    run_rounds(agent, 1, seed=1)
    assert not agent.exploring and agent.selected.tolist() == [False, True, False]
    assert compute_optimal_rate(run_rounds(agent, 50, seed=2)) > 0.8


def test_commit_stops_learning():
    agent = ExploreThenCommit(MAPS, noise_std=0.01, seed=0)
    run_rounds(agent, 10)
    assert compute_optimal_rate(run_rounds(agent, 200, sign=-1.0)) > 0.95


def test_select_matches_oful_trained_on_all_data():
    agent = ExploreThenSelect(
        MAPS, explore_rounds=20, noise_std=0.01, oful={"theta_bound": 5, "regularization": 1}, seed=0
    )
    reference = OFUL(features=[2, 3], noise_std=0.01, theta_bound=5, regularization=1)
    for step in run_rounds(agent, 20):
        reference.update(*step)
    actual, expected = (run_rounds(each, 100, sign=-1.0, seed=1) for each in (agent, reference))
    assert [step[1] for step in actual] == [step[1] for step in expected]


@each_agent_class
def test_exploration_continues_while_no_map_is_selected(agent_class):
    agent = agent_class(MAPS, noise_std=0.01, seed=0)
    run_rounds(agent, 30, sign=0.0)
    assert agent.exploring
    run_rounds(agent, 10, seed=1)
    assert not agent.exploring


@pytest.mark.parametrize("oful", [{"delta": 2}, {"features": [0]}])
def test_constructor_rejects_invalid_oful_settings(oful):
    with pytest.raises(ValueError, match=next(iter(oful))):
        ExploreThenSelect(MAPS, oful=oful)
