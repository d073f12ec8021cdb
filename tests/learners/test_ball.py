import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import play_env, sample_unit_vectors

import bandit_envs  # noqa: F401
from bandit_agents import D3RB, BallLinTS, BallOFUL, pools
from bandit_agents.learners.ball import find_farthest_point, find_optimistic_direction


@pytest.mark.parametrize(
    ("radius", "bound", "action"), [(1, 1.527525, (0.487950, 0.872872)), (0.5, 1.25, (0, 1))]
)
def test_farthest_point_with_centre_orthogonal_to_longest_axis(radius, bound, action):
    point = find_farthest_point(np.array([0.0, 1.0]), np.diag([1, 1 / 4]), radius)
    assert np.linalg.norm(point) == pytest.approx(bound, abs=1e-6)
    assert np.abs(point) / bound == pytest.approx(action, abs=1e-6)


@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([0, 1e-9, 0.1, 1, 1e4]), st.floats(0.01, 10))
def test_farthest_point_maximizes_upper_bound(seed, dim, length, radius):
    rng = np.random.default_rng(seed)
    data = rng.standard_normal((rng.integers(6), dim)) * 10
    inverse, centre = np.linalg.inv(np.eye(dim) + data.T @ data), length * sample_unit_vectors(rng, dim)
    point = find_farthest_point(centre, inverse, radius)
    actions = np.vstack([point / np.linalg.norm(point), sample_unit_vectors(rng, 3000, dim)])
    bounds = actions @ centre + radius * np.sqrt(np.vecdot(actions @ inverse, actions))
    assert bounds[0] == pytest.approx(np.linalg.norm(point))
    assert bounds[0] >= bounds.max() * (1 - 1e-9)


@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([0, 0.1, 1, 100]))
def test_optimistic_direction_is_near_brute_force_maximum(seed, dim, norm):
    rng = np.random.default_rng(seed)
    theta, slopes, offset = (
        norm * sample_unit_vectors(rng, dim),
        rng.standard_normal((dim + 1, dim)),
        sample_unit_vectors(rng, dim + 1),
    )
    actions = np.vstack(
        [find_optimistic_direction(theta, slopes, offset), sample_unit_vectors(rng, 3000, dim)]
    )
    bounds = actions @ theta + np.linalg.norm(actions @ slopes.T + offset, axis=1)
    assert bounds[0] >= 0.99 * bounds.max()


def make_ball_env(**settings):
    return gym.make("NestedLinearBandit-v0", action_set="ball", dim=6, true_dim=3, noise_std=0.1, **settings)


@pytest.mark.parametrize("learner", [BallOFUL, BallLinTS])
def test_unused_coordinates_are_zero(learner):
    agent, env = learner(3, noise_std=0.1, seed=0), make_ball_env()
    assert play_env(agent, env, 400) < 60  # uniform play loses 400
    action = agent.act(np.zeros(6))
    assert np.linalg.norm(action[:3]) == pytest.approx(1)
    assert not action[3:].any()
    assert agent.predict_reward(np.zeros(6), action) == pytest.approx(action @ env.unwrapped.theta, abs=0.05)


def test_regret_and_reward_stay_within_the_bounds():
    agent, env = BallOFUL(noise_std=0.1, theta_bound=1, regularization=1, seed=0), make_ball_env()
    assert play_env(agent, env, 200) <= agent.regret_bound()
    assert 0.7 < agent.lower_bound(np.zeros(6), env.unwrapped.theta) <= 1


def test_selector_avoids_underspecified_model():
    selector = D3RB(pools.nested(6, learner=BallOFUL, noise_std=0.1), seed=0)
    play_env(selector, make_ball_env(theta=[0.2, 0, 1, 0, 0, 0]), 400)
    assert selector.plays[0] < 40


@pytest.mark.parametrize("learner", [BallOFUL, BallLinTS])
def test_first_greedy_action_has_unit_norm(learner):
    assert np.linalg.norm(learner(confidence_scale=0, seed=0).act(np.zeros(4))) == pytest.approx(1)


@pytest.mark.parametrize("action", [0, np.ones(2), np.array([np.nan, 0, 0]), np.array(["a", "b", "c"])])
def test_invalid_action_is_rejected(action):
    agent = BallOFUL()
    with pytest.raises(ValueError, match="action"):
        agent.update(np.zeros(3), action, 1.0)
    assert agent.plays == 0
