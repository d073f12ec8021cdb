import pickle

import gymnasium as gym
import numpy as np
import pytest
from support import play_env

import bandit_envs  # noqa: F401
from bandit_agents import LSVIUCB, DynamicBalancing, pools


def compute_reference_q_values(history, obs, dim, beta):
    """Least-squares value iteration over every stored transition."""
    fits = {}

    def compute_q_values(state):
        steps, features = int(state[0, -1]), state[:, :dim]
        if steps == 0:
            return np.zeros(1)
        inverse, weights = fits[steps]
        return np.clip(
            features @ weights + beta * np.sqrt(np.diag(features @ inverse @ features.T)), 0, steps
        )

    for steps in range(1, int(obs[0, -1]) + 1):
        gram, total = np.eye(dim), np.zeros(dim)
        for state, action, reward, after in history:
            if state[0, -1] == steps:
                gram += np.outer(state[action, :dim], state[action, :dim])
                total += state[action, :dim] * (reward + compute_q_values(after).max())
        fits[steps] = np.linalg.inv(gram), np.linalg.solve(gram, total)
    return compute_q_values(obs)


def test_q_values_match_value_iteration_over_the_whole_history():
    env, agent, history = (
        gym.make("LinearMDP-v0", n_states=6, episode_length=3),
        LSVIUCB(5, 0.7, seed=0, max_reward=1, regularization=1),
        [],
    )
    obs, _ = env.reset(seed=0)
    for step in range(60):
        assert agent.q_values(obs) == pytest.approx(compute_reference_q_values(history, obs, 5, 0.7))
        action = agent.act(obs)
        after, reward, terminated, *_ = env.step(action)
        (agent.update if step % 2 else agent.observe)(obs, action, reward, after, terminated)
        history.append((obs, action, reward, after))
        obs = env.reset()[0] if terminated else after


def test_regret_decreases_within_bound():
    regrets = []
    for instance in range(4):
        env, agent = gym.make("LinearMDP-v0", instance_seed=instance), LSVIUCB(seed=0)
        regrets.append([play_env(agent, env, 500, seed=part) for part in range(5)])
        assert sum(regrets[-1]) < agent.regret_bound()
    first, *_, last = np.mean(regrets, axis=0)
    assert last < first / 2


def test_memory_is_bounded_by_distinct_states():
    env, agent = gym.make("LinearMDP-v0", n_states=3), LSVIUCB(seed=0, max_reward=1, regularization=1)
    play_env(agent, env, 500)
    size = len(pickle.dumps(agent.get_state()["stages"]))
    play_env(agent, env, 1000)
    assert len(pickle.dumps(agent.get_state()["stages"])) == size


def test_nested_pool_plays_whole_episodes():
    selector = DynamicBalancing(pools.nested(16, learner=LSVIUCB), episodic=True, seed=0)
    play_env(selector, gym.make("LinearMDP-v0"), 200)
    assert [learner.plays for learner in selector.learners] == (5 * selector.plays).tolist()
    assert selector.rounds == 40


def make_state(steps, width=3):
    return np.column_stack([np.eye(2, width - 1), [steps, steps]])


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ((make_state(2), 0, 1.0), "next_obs"),
        ((make_state(2), 0, 1.0, make_state(2)), "one step fewer"),
        ((make_state(2), 0, 1.0, make_state(1, 4)), "shape"),
        ((make_state(0.5), 0, 1.0), "steps left"),
        ((make_state(np.nan), 0, 1.0), "NaN"),
        ((make_state(1), 2, 1.0), "out of range"),
    ],
)
def test_invalid_input_changes_no_state(step, cause):
    agent = LSVIUCB(seed=0)
    before = pickle.dumps(agent)
    with pytest.raises(ValueError, match=cause):
        agent.update(*step)
    assert pickle.dumps(agent) == before
