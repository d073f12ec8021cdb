import gymnasium as gym
import numpy as np
import pytest
from support import play_env

import bandit_envs  # noqa: F401
from bandit_agents import UCB, DynamicBalancing, pools


def test_action_maximizes_index_among_arms():
    rng, arms = np.random.default_rng(0), [1, 3, 4]
    agent, rewards = UCB(arms, 6, confidence_scale=2, noise_std=0.5, seed=0), {arm: [] for arm in arms}
    for t in range(200):
        action = agent.act(None)
        if all(rewards.values()):
            index = {arm: np.mean(r) + np.sqrt(np.log((t + 1) / 0.1) / len(r)) for arm, r in rewards.items()}
            assert action == max(index, key=index.get)
        elif t >= 2:
            assert not rewards[action]
        rewards[action].append(rng.normal(action / 10))
        agent.update(None, action, rewards[action][-1])
    assert agent.predict_reward(None, 3) == pytest.approx(np.mean(rewards[3]))


def test_regret_stays_below_its_bound():
    agent = UCB(seed=0)
    regret = play_env(agent, gym.make("MultiArmedBandit-v0", means=[0, 1, 0.5], horizon=2000), 2000)
    assert regret < min(agent.regret_bound(), 100)


def test_observe_counts_no_play():
    agent = UCB([0, 1], 3, noise_std=1)
    for action, reward in [(0, 1.0), (0, 3.0), (2, 9.0)]:
        agent.observe(None, action, reward)
    assert (agent.predict_reward(None, 0), agent.plays, agent.regret_bound()) == (2, 0, 0)


def test_other_actions_require_all_arms_masked():
    agent = UCB([0, 1], 4, seed=0)
    assert {agent.act(None, [0, 1, 1, 1]) for _ in range(30)} == {1}
    assert {agent.act(None, [0, 0, 1, 1]) for _ in range(30)} == {2, 3}


def test_balancing_avoids_subset_without_best_arm():
    selector = DynamicBalancing(pools.arm_subsets([[0, 1], [2, 3]], noise_std=0.1), seed=0)
    play_env(selector, gym.make("MultiArmedBandit-v0", means=[0, 0.2, 0.1, 1], noise_std=0.1), 500)
    assert selector.plays[0] < 30


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: UCB([]), "non-empty"),
        (lambda: UCB([3], 3), "out of range"),
        (lambda: UCB([3]).act(np.eye(3)), "out of range"),
        (lambda: UCB().act(np.zeros(3)), "n_actions"),
        (lambda: UCB(n_actions=2).act(np.eye(3)), "shape"),
        (lambda: UCB().update(np.eye(3), 0, np.nan), "finite"),
    ],
)
def test_invalid_input_is_rejected(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
