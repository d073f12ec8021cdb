import pickle
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import chisquare
from support import FixedArm, play_arms, play_linear

from bandit_agents import Corral, StochasticCorral, SubAgentError, pools
from bandit_agents.selectors.kernels import apply_log_barrier_step


def test_log_barrier_step_matches_worked_example():
    probabilities = np.full(2, 0.5)
    apply_log_barrier_step(probabilities, np.full(2, 0.5), 0, 1.0)
    assert probabilities == pytest.approx([0.438447, 0.561553], abs=1e-6)


def solve_log_barrier_step(probabilities, rates, losses):
    def compute_probabilities(nu):
        return 1 / (1 / probabilities + rates * (losses - nu))

    pole = (losses + (1 / probabilities - 0.5) / rates).min()
    return compute_probabilities(
        brentq(lambda nu: compute_probabilities(nu).sum() - 1, losses.min() - 1, pole, xtol=1e-14)
    )


@given(st.integers(0, 10**6), st.integers(1, 30), st.floats(-1e4, 1e4))
def test_log_barrier_step_matches_root_finder(seed, size, loss):
    rng = np.random.default_rng(seed)
    probabilities, rates = 10 ** rng.uniform(-6, 0, size), 10 ** rng.uniform(-3, 1, size)
    probabilities /= probabilities.sum()
    expected = solve_log_barrier_step(probabilities, rates, loss * np.eye(size)[0])
    apply_log_barrier_step(probabilities, rates, 0, loss)
    assert probabilities == pytest.approx(expected, rel=1e-7)


def test_corral_matches_published_update():
    horizon, rng = 400, np.random.default_rng(0)
    selector = Corral(
        [FixedArm(arm) for arm in range(3)], horizon=horizon, rate=20, reward_range=(0, 1), seed=0
    )
    p, rates, thresholds = np.full(3, 1 / 3), np.ones(3), np.full(3, 6.0)
    for _ in range(horizon):
        arm = selector.act(None)
        reward = float(rng.random() < 0.1 + 0.4 * arm)
        selector.update(None, arm, reward)
        p = (1 - 1 / horizon) * solve_log_barrier_step(
            p, rates, np.eye(3)[arm] * (1 - reward) / p[arm]
        ) + 1 / (3 * horizon)
        rare = 1 / p > thresholds
        thresholds[rare], rates[rare] = 2 / p[rare], rates[rare] * np.exp(1 / np.log(horizon))
        assert selector.probabilities == pytest.approx(p)
        assert p.min() >= 1 / (3 * horizon)
    assert 1 < max(selector.status()["rate"]) <= 4.24


class RecordingAgent(FixedArm):
    def __init__(self, arm):
        super().__init__(arm)
        self.received = []

    def update(self, obs, action, reward):
        self.received.append((action, reward))


@pytest.mark.parametrize("weighted", [False, True])
def test_importance_weighting_sets_learner_rewards(weighted):
    selector = Corral(
        [RecordingAgent(0), RecordingAgent(1)], horizon=10, importance_weighted=weighted, seed=0
    )
    (arm,) = play_arms(selector, lambda arm, t: 0.7, 1)
    assert selector.learners[arm].received == [(arm, 1.4 if weighted else 0.7)]
    assert selector.learners[1 - arm].received == [(1 - arm, 0.0)] * weighted


class UpdateCountAgent(FixedArm):
    """Its action is its update count."""

    def act(self, obs):
        return self.updates


@pytest.mark.parametrize("max_snapshots", [2, 10])
def test_replayed_snapshot_is_uniform(max_snapshots):
    replayed = []
    for seed in range(400):
        selector = StochasticCorral([UpdateCountAgent(0)], horizon=12, max_snapshots=max_snapshots, seed=seed)
        replayed.append(play_arms(selector, lambda arm, t: 0.0, 12)[-1])
    assert selector.status()["snapshots"] == [min(max_snapshots, 6)]
    assert max(replayed) == 5
    assert chisquare(np.bincount(replayed)).pvalue > 0.01


@pytest.mark.parametrize("share_data", [True, False])
def test_replay_round_is_scored_and_observed_only_with_share_data(share_data):
    selector = StochasticCorral(
        pools.nested(6), horizon=21, reward_range=(-2, 2), share_data=share_data, seed=0
    )
    for t in range(21):
        learners, probabilities = pickle.dumps(selector.learners), selector.probabilities
        play_linear(selector, 1, seed=t)
        assert (pickle.dumps(selector.learners) == learners) == (t % 2 == 1 and not share_data)
        assert np.array_equal(selector.probabilities, probabilities) == (t % 2 == 0)
    assert sum(learner.plays for learner in selector.learners) == 11


def test_large_bound_lowers_probability():
    bounds = [lambda n: 0.0, lambda n: 0.5 * n]
    selector = StochasticCorral([FixedArm(0), FixedArm(1)], horizon=400, bounds=bounds, seed=0)
    play_arms(selector, lambda arm, t: 1.0, 400)
    assert selector.probabilities[0] > 0.8


def test_snapshot_of_grouped_learner_is_frozen():
    selector = Corral(pools.nested(6), horizon=50, share_data=True, seed=0)
    play_linear(selector, 50)
    learner, contexts = selector.learners[1], np.random.default_rng(0).normal(size=(30, 8, 6))
    frozen, actions = learner.snapshot(), [learner.act(obs) for obs in contexts]
    play_linear(selector, 200, seed=1)
    assert [frozen.act(obs) for obs in contexts] == actions != [learner.act(obs) for obs in contexts]


def test_snapshot_failure_names_learner():
    learner = FixedArm(0)
    learner.lock = threading.Lock()
    with pytest.raises(SubAgentError, match="snapshot"):
        StochasticCorral([learner], horizon=10).act(None)


@pytest.mark.parametrize(
    "settings",
    [
        {"horizon": 0},
        {"rate": 0},
        {"reward_range": (1, 1)},
        {"reward_range": 1},
        {"importance_weighted": True, "share_data": True},
    ],
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Corral([FixedArm(0)], **{"horizon": 10} | settings)
