import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from bandit_envs import DelayedReward


def make_bandit():
    return gym.make("NestedLinearBandit-v0", dim=4, n_actions=3)


def run_steps(env, steps=300, seed=0):
    env.reset(seed=seed)
    return [env.step(step % 3) for step in range(steps)]


def list_arrivals(results):
    """(step of arrival, step played, reward) for every reward that arrived."""
    return [(now, *arrival) for now, result in enumerate(results) for arrival in result[4]["arrivals"]]


@pytest.mark.parametrize(
    ("delay", "lags"),
    [(0, {0}), (np.int64(10), {10}), ([2, 5], {2, 3, 4, 5}), (lambda rng: 7 * rng.integers(2), {0, 7})],
)
def test_each_reward_arrives_once_and_info_is_not_delayed(delay, lags):
    plain, delayed = run_steps(make_bandit()), run_steps(DelayedReward(make_bandit(), delay=delay))
    arrivals = list_arrivals(delayed)
    assert {now - step for now, step, _ in arrivals} == lags
    assert all(reward == plain[step][1] for _, step, reward in arrivals)
    assert sorted(step for _, step, _ in arrivals)[:290] == list(range(290))
    for (obs, _, _, _, info), (same_obs, reward, _, _, late_info) in zip(plain, delayed, strict=True):
        assert np.array_equal(obs, same_obs)
        assert info["regret"] == late_info["regret"]
        assert reward == sum(value for _, value in late_info["arrivals"])


@pytest.mark.parametrize("loss", [0.3, 1.0])
def test_lost_rewards_never_arrive(loss):
    arrivals = list_arrivals(
        run_steps(DelayedReward(make_bandit(), delay=1, loss_probability=loss), steps=3000)
    )
    assert len(arrivals) / 3000 == pytest.approx(1 - loss, abs=0.03)


def test_reset_drops_pending_rewards_and_seeds_delays():
    env = DelayedReward(make_bandit(), delay=(0, 20), loss_probability=0.1)
    first = list_arrivals(run_steps(env))
    assert [pair[:2] for pair in first] != [pair[:2] for pair in list_arrivals(run_steps(env, seed=1))]
    assert first == list_arrivals(run_steps(env))
    assert first == list_arrivals(run_steps(gym.make(env.spec)))


def test_pickle_and_illegal_action_keep_pending_rewards():
    env = DelayedReward(make_bandit(), delay=(0, 20))
    run_steps(env, steps=30)
    reference = pickle.loads(pickle.dumps(env))
    with pytest.raises(ValueError, match="action"):
        env.step(3)
    assert all(data_equivalence(env.step(0), reference.step(0), exact=True) for _ in range(30))


@pytest.mark.parametrize("delay", [-1, 1.5, (3, 2), (1, 2, 3), "1", None])
def test_invalid_delay_is_rejected(delay):
    with pytest.raises(ValueError, match="delay"):
        DelayedReward(make_bandit(), delay=delay)


def test_invalid_loss_probability_is_rejected():
    with pytest.raises(ValueError, match="loss_probability"):
        DelayedReward(make_bandit(), delay=1, loss_probability=1.5)
