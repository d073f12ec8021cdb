import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from support import FixedArm, play_arms, play_linear, sample_unit_vectors

import bandit_envs  # noqa: F401
from bandit_agents import ALEXP, ED2RB, OFUL, Corral, DynamicBalancing, EvenSplit, LinTS, Uniform, pools
from bandit_agents.adapters import SklearnAgent


class StatefulRandomAgent:
    """A user's agent whose ``act`` changes it, and whose ``predict`` means something else."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def act(self, obs):
        return int(self.rng.integers(8))

    def update(self, obs, action, reward):
        pass

    def predict(self, features):
        raise AssertionError


class NestedObservationAgent(FixedArm):
    def act(self, obs):
        return int(obs["pair"][0] + obs["pair"][1].sum())


AGENTS = {
    "OFUL": lambda: OFUL(seed=0),
    "LinTS": lambda: LinTS(seed=0),
    "Uniform": lambda: Uniform(seed=0),
    "sklearn": lambda: SklearnAgent(Ridge(), seed=0),
    "balancing": lambda: DynamicBalancing(pools.nested(6), seed=0),
    "ALEXP": lambda: ALEXP(pools.nested(6), seed=0),
    "user's": lambda: ED2RB([StatefulRandomAgent()], seed=0),
    "nested": lambda: ED2RB(
        [Corral([LinTS(), LinTS(dim=2)], horizon=99), StatefulRandomAgent()], episodic=True, seed=0
    ),
}


@pytest.mark.parametrize("rounds", [0, 12])
@pytest.mark.parametrize("name", AGENTS)
def test_predict_changes_no_state(name, rounds):
    agent = AGENTS[name]()
    play_linear(agent, rounds)
    batch = sample_unit_vectors(np.random.default_rng(1), 3, 8, 6)
    action = agent.act(batch[0]) if rounds else None
    before = pickle.dumps(agent)
    for deterministic in (True, False):
        one, state = agent.predict(batch[0], deterministic=deterministic)
        assert one.shape == () and 0 <= one < 8 and state is None
        assert agent.predict(batch, deterministic=deterministic)[0].shape == (3,)
    assert pickle.dumps(agent) == before
    if rounds:
        agent.update(batch[0], action, 1.0)


@given(size=st.integers(1, 9), context=st.booleans(), with_starts=st.booleans())
def test_batch_prediction_matches_row_actions(size, context, with_starts):
    rng = np.random.default_rng(size)
    shape = (6,) if context else (8, 6)
    agent = OFUL(n_actions=8 if context else None, seed=0)
    for step in range(30):
        agent.observe(sample_unit_vectors(rng, *shape), step % 8, rng.normal())
    batch = sample_unit_vectors(rng, size, *shape)
    actions, _ = agent.predict(batch, episode_start=np.ones(size, bool) if with_starts else None)
    assert actions.tolist() == [copy.deepcopy(agent).act(obs) for obs in batch]


def test_deterministic_predictions_repeat_and_stochastic_ones_are_seeded():
    def collect_predictions(deterministic):
        agent = Uniform(seed=0)
        return [int(agent.predict(np.eye(4), deterministic=deterministic)[0]) for _ in range(40)]

    assert len(set(collect_predictions(True))) == 1
    assert len(set(collect_predictions(False))) == 4
    assert collect_predictions(False) == collect_predictions(False)


@pytest.mark.parametrize("selector_class", [ED2RB, EvenSplit])
def test_selector_predicts_with_best_active_learner(selector_class):
    selector = selector_class([FixedArm(arm) for arm in range(3)], seed=0)
    play_arms(selector, lambda arm, t: [0.0, 1.0, 0.7][arm], 600)
    assert selector.predict(None)[0] == 1
    selector.retire(1)
    assert selector.predict(None)[0] == 2


def test_batch_of_nested_observations_is_split_by_row():
    batch = {"pair": (np.array([1, 2]), np.array([[10, 20], [30, 40]]))}
    assert ED2RB([NestedObservationAgent(0)]).predict(batch, episode_start=np.ones(2, bool))[0].tolist() == [
        31,
        72,
    ]


def test_invalid_observation_raises_the_error_of_act():
    with pytest.raises(ValueError, match="NaN"):
        OFUL().predict(np.full((3, 2), np.nan))


@pytest.mark.parametrize("env_id", ["LinearBandit-v0", "LinearMDP-v0"])
def test_environment_treats_predicted_array_as_its_integer(env_id):
    env = gym.make(env_id)
    action, _ = OFUL(seed=0).predict(env.reset(seed=0)[0])
    outcomes = []
    for each in (action, int(action)):
        env.reset(seed=0)
        outcomes.append(env.step(each)[1:])
    assert isinstance(action, np.ndarray) and outcomes[0] == outcomes[1]
