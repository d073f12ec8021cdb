"""EXP3, UCB and greedy play over sub-agents."""

import numpy as np
import pytest
from scipy.special import softmax
from support import FixedArm, play_arms

from bandit_agents import EXP3Selector, GreedySelector, UCBSelector

MEANS = np.array([0.5, 0.7, 0.2, 0.6])


def create_arms():
    return [FixedArm(arm) for arm in range(4)]


def create_bernoulli_rewards(seed):
    rng = np.random.default_rng(seed)
    return lambda arm, t: float(rng.random() < MEANS[arm])


def test_exp3_matches_importance_weighted_losses():
    selector, losses = EXP3Selector(create_arms(), rate=1, reward_range=(0, 2), seed=0), np.zeros(4)
    for t in range(1, 100):
        p = softmax(-np.sqrt(np.log(4) / (4 * t)) * losses)
        assert selector.probabilities == pytest.approx(p)
        (arm,) = play_arms(selector, lambda arm, t: MEANS[arm], 1)
        losses[arm] += (1 - MEANS[arm] / 2) / p[arm]


def test_exp3_regret_is_within_textbook_bound():
    played = [
        play_arms(EXP3Selector(create_arms(), seed=seed), create_bernoulli_rewards(seed), 2000)
        for seed in range(10)
    ]
    assert (0.7 - MEANS[played]).sum(axis=1).mean() <= np.sqrt(2 * 2000 * 4 * np.log(4))


def test_exp3_damps_single_high_reward_of_rare_learner():
    selector = EXP3Selector(create_arms(), seed=0)
    play_arms(selector, create_bernoulli_rewards(0), 300)
    rare = selector.probabilities.argmin()
    assert selector.probabilities[rare] < 0.05
    while selector.act(None) != rare:  # a proposal with no update is discarded
        pass
    selector.update(None, rare, 1.0)
    assert selector.probabilities[rare] < 0.1


def test_ucb_plays_highest_index():
    selector, reward_of = (
        UCBSelector(create_arms(), confidence_scale=0.1, reward_range=(-1, 2), seed=0),
        create_bernoulli_rewards(0),
    )
    assert sorted(play_arms(selector, reward_of, 4)) == [0, 1, 2, 3]
    for t in range(4, 200):
        index = selector.status()["mean_reward"] + 0.3 * np.sqrt(np.log((t + 1) / 0.1) / selector.plays)
        assert index[play_arms(selector, reward_of, 1)] == pytest.approx(index.max())


def test_reward_range_caps_ucb_index():
    plays = {}
    for reward_range in (None, (0, 1)):
        selector = UCBSelector(create_arms(), reward_range=reward_range, seed=0)
        play_arms(selector, lambda arm, t: 1 + arm, 400)
        plays[reward_range] = selector.plays
    assert plays[None][3] > 380
    assert plays[0, 1].min() > 70


def test_greedy_tries_each_learner_once():
    selector = GreedySelector(create_arms(), seed=0)
    play_arms(selector, lambda arm, t: MEANS[arm], 50)
    assert selector.plays.tolist() == [1, 47, 1, 1]
