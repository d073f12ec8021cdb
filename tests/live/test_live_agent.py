import copy
import json
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support import FixedArm, play_linear, sample_unit_vectors

import bandit_agents as ba
from bandit_agents import OFUL, Decision, LiveAgent, pools

OBS = np.eye(4)
TEXTBOOK_SETTINGS = {"noise_std": 1.0, "theta_bound": 1.0, "regularization": 1.0}


def create_pool():
    return pools.nested(6, noise_std=0.3)


AGENT_FACTORIES = {
    "OFUL": lambda: OFUL(seed=0),
    "LinTS": lambda: ba.LinTS(seed=0),
    "AutoSelect": lambda: ba.AutoSelect(create_pool(), seed=0),
    "AutoSelect, mixed": lambda: ba.AutoSelect([*create_pool(), ba.UCB(), FixedArm(1)], seed=0),
    "DynamicBalancing": lambda: ba.DynamicBalancing(create_pool(), seed=0),
    "AdversarialBalancing": lambda: ba.AdversarialBalancing(create_pool(), seed=0),
    "ALEXP": lambda: ba.ALEXP(create_pool(), seed=0),
    "nested": lambda: ba.Corral(
        [ba.ED2RB(create_pool()), ba.EXP3Selector(create_pool())],
        horizon=600,
        importance_weighted=True,
        seed=0,
    ),
}
DETERMINISTIC_SELECTORS = [
    "AutoSelect",
    "DynamicBalancing",
    "D3RB",
    "ED2RB",
    "UCBSelector",
    "GreedySelector",
    "EvenSplit",
]


class RecordingAgent(FixedArm):
    def __init__(self, arm):
        super().__init__(arm)
        self.rewards, self.observed_rewards = [], []

    def update(self, obs, action, reward):
        assert action == self.arm
        self.rewards.append(reward)

    def observe(self, obs, action, reward):
        self.observed_rewards.append(reward)


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def act(self, obs):
        return self.inner.act(obs)

    def update(self, obs, action, reward):
        self.inner.update(obs, action, reward)


class SlotsWrapper:
    __slots__ = ("inner",)
    __init__, act, update = Wrapper.__init__, Wrapper.act, Wrapper.update


class ImmediateRewardAdapter:
    """Plays through decide() and resolve(), with no delay."""

    def __init__(self, live):
        self.live = live

    def act(self, obs):
        self.decision = self.live.decide(obs)
        return self.decision.action

    def update(self, obs, action, reward):
        assert self.live.resolve(self.decision, reward) == "accepted"


@pytest.mark.parametrize("name", AGENT_FACTORIES)
def test_immediate_rewards_give_actions_of_bare_agent(name):
    create_agent, rounds = AGENT_FACTORIES[name], 60 if name == "ALEXP" else 1100
    expected = play_linear(create_agent(), rounds)
    assert play_linear(LiveAgent(create_agent()), rounds) == expected
    assert play_linear(ImmediateRewardAdapter(LiveAgent(create_agent())), rounds) == expected


@pytest.mark.parametrize("name", AGENT_FACTORIES)
def test_every_agent_learns_from_shuffled_batches(name):
    rng, live = np.random.default_rng(0), LiveAgent(AGENT_FACTORIES[name]())
    for _ in range(6):
        observations = sample_unit_vectors(rng, 30, 8, 6)
        decisions = [live.decide(obs) for obs in observations]
        rewards = np.array([obs[d.action, 0] for obs, d in zip(observations, decisions, strict=True)])
        order = rng.permutation(30)
        assert live.resolve_many([decisions[i] for i in order], rewards[order]) == ["accepted"] * 30
    assert np.sum(live.agent.plays) + getattr(live.agent, "explorations", 0) == 180
    assert rewards.mean() > 0.2  # uniform play earns 0, with a standard error of 0.07


@given(st.permutations(range(24)), st.sets(st.integers(0, 23)))
def test_each_reward_reaches_its_nested_learner_once(order, lost):
    leaves = [RecordingAgent(arm) for arm in range(4)]
    inner = [ba.ED2RB(leaves[:2]), Wrapper(ba.EXP3Selector(leaves[2:], seed=0))]
    live = LiveAgent(ba.EvenSplit(inner))
    decisions = [live.decide(OBS) for _ in range(24)]
    arrived = [t for t in order if t not in lost]
    for outcome in ("accepted", "duplicate"):
        assert all(live.resolve(decisions[t].id, t) == outcome for t in arrived)
    assert [d.sub_agent for d in decisions] == [d.action // 2 for d in decisions]
    for leaf in leaves:
        assert leaf.rewards == [t for t in arrived if decisions[t].action == leaf.arm]
    assert live.pending == [decisions[t] for t in sorted(lost)]


@pytest.mark.parametrize("has_store", [False, True])
def test_wrapper_with_slots_credits_the_learner_that_played(has_store, create_store):
    """Both learners propose the same action, so only the pending proposal identifies the player."""
    selector = ba.EXP3Selector([RecordingAgent(0), RecordingAgent(0)], seed=0)
    live = LiveAgent(SlotsWrapper(selector), store=create_store() if has_store else None, exploration=0)
    decisions, learner_indices = zip(
        *[(live.decide(OBS), selector.last_learner) for _ in range(6)], strict=True
    )
    assert live.resolve_many(decisions, range(6)) == ["accepted"] * 6
    assert set(learner_indices) == {0, 1}
    for index, learner in enumerate(selector.learners):
        assert learner.rewards == [step for step in range(6) if learner_indices[step] == index]


def test_caller_may_overwrite_arrays():
    rng, live = np.random.default_rng(0), LiveAgent(OFUL(**TEXTBOOK_SETTINGS, seed=0))
    buffer, rows, decisions = np.empty((5, 3)), [], []
    for _ in range(20):
        buffer[:] = rng.normal(size=(5, 3))
        decisions.append(live.decide(buffer))
        rows.append(buffer[decisions[-1].action].copy())
    rows, rewards = np.array(rows), rng.normal(size=20)
    live.resolve_many(decisions[::-1], rewards[::-1])
    assert live.agent.theta == pytest.approx(np.linalg.solve(np.eye(3) + rows.T @ rows, rows.T @ rewards))

    ball = LiveAgent(ba.BallOFUL(**TEXTBOOK_SETTINGS, seed=0))
    decision = Decision.from_json((original := ball.decide(np.zeros(3))).to_json())
    original.action[:] = 0.0
    ball.resolve(decision, 1.0)
    assert ball.agent.theta == pytest.approx(np.array(decision.action) / 2)


def test_decision_round_trips_through_json_and_pickle():
    decision = LiveAgent(ba.AutoSelect(pools.nested(4)), exploration=0.1).decide(OBS)
    assert Decision.from_json(decision.to_json()) == decision == pickle.loads(pickle.dumps(decision))
    assert Decision(*json.loads(json.dumps(decision))) == decision


def test_invalid_batch_resolves_nothing():
    live, foreign = LiveAgent(RecordingAgent(0)), LiveAgent(RecordingAgent(0)).decide(OBS)
    first, second = live.decide(OBS), live.decide(OBS)
    for decisions, rewards, message in [
        ([first, second], [1.0, np.nan], "finite"),
        ([first, foreign], [1.0, 1.0], "not made by this agent"),
        ([first, 1], [1.0, 1.0], "Decision or its id"),
        ([first, second], [1.0], "2 decisions, but 1 rewards"),
    ]:
        with pytest.raises(ValueError, match=message):
            live.resolve_many(decisions, rewards)
    assert live.agent.rewards == []
    assert live.resolve_many([first, first], [1.0, 2.0]) == ["accepted", "duplicate"]


def test_oldest_decisions_expire():
    live = LiveAgent(RecordingAgent(0), max_pending=3)
    live.resolve(resolved := live.decide(OBS), 1.0)
    decisions = [live.decide(OBS) for _ in range(5)]
    assert (live.pending, live.expired) == (decisions[2:], 2)
    assert live.resolve_many([resolved, *decisions[1:3]], [2, 3, 4]) == ["duplicate", "expired", "accepted"]
    assert live.agent.rewards == [1, 4]


@pytest.mark.parametrize("obs", [np.zeros(10_000), {"pixels": [np.zeros(10_000)]}, None])
def test_memory_is_bounded_when_rewards_never_come(obs):
    live = LiveAgent(ba.ED2RB([FixedArm(0), FixedArm(1)]), max_pending_bytes=300_000)
    for _ in range(5):  # compiles
        live.decide(obs)
    tracemalloc.start()
    for _ in range(1500):
        live.decide(obs)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 100_000 < retained_bytes < 400_000
    with pytest.raises(ValueError, match="max_pending_bytes"):
        live.decide(np.zeros(50_000))


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: ba.ED2RB([OFUL(), ba.EvenSplit([a])]), Wrapper])
def test_agents_that_need_immediate_rewards_are_rejected(wrap):
    with pytest.raises(ValueError, match=r"StochasticCorral\) needs each reward"):
        LiveAgent(wrap(ba.StochasticCorral(create_pool(), horizon=10)))
    with pytest.raises(ValueError, match="episodic=True"):
        LiveAgent(wrap(ba.D3RB(create_pool(), episodic=True)))


def create_arm_selector(name):
    extra = {"bounds": [np.sqrt] * 4} if name == "DynamicBalancing" else {}
    return getattr(ba, name)([FixedArm(arm) for arm in range(4)], seed=0, **extra)


@pytest.mark.parametrize("name", DETERMINISTIC_SELECTORS)
def test_learners_alternate_before_first_reward(name):
    for selector in (create_arm_selector(name), getattr(ba, name)(pools.confidence_grid(4), seed=0)):
        live = LiveAgent(selector)
        assert np.bincount([live.decide(OBS).sub_agent for _ in range(1000)]).tolist() == [250] * 4


@pytest.mark.parametrize("name", DETERMINISTIC_SELECTORS)
def test_unrewarded_learner_is_throttled(name):
    for selector in (create_arm_selector(name), getattr(ba, name)(pools.confidence_grid(4), seed=0)):
        live = LiveAgent(selector)
        for _ in range(900):
            if (decision := live.decide(OBS)).sub_agent != 0:
                live.resolve(decision, float(decision.action == 2))
        assert 1 < len(live.pending) <= 2 * 900**0.5


@pytest.mark.parametrize("name", DETERMINISTIC_SELECTORS[:5])
def test_best_learner_is_found_despite_lost_rewards(name):
    rng, live, actions = np.random.default_rng(0), LiveAgent(create_arm_selector(name)), []
    for t in range(5000):
        actions.append((decision := live.decide(OBS)).action)
        if t > 500 and rng.random() < 0.3:
            live.resolve(decision, (decision.action == 3) + 0.1 * rng.normal())
    assert np.mean(np.array(actions[-1000:]) == 3) > 0.8


def test_fallback_share_stays_small_under_delay():
    live, decisions = LiveAgent(ba.AutoSelect(pools.confidence_grid(3), seed=0)), []
    for t in range(1500):
        decisions.append(live.decide(OBS))
        if t >= 100:
            live.resolve(decisions[t - 100], decisions[t - 100].action / 4)
    assert 1 <= sum(live.agent.status()["guard_plays"]) <= 3


def test_reward_of_retired_learner_is_only_observed():
    first, second = RecordingAgent(0), RecordingAgent(1)
    live = LiveAgent(ba.ED2RB([first, second]))
    decision = live.decide(OBS)
    live.agent.retire(0)
    assert (decision.sub_agent, live.resolve(decision, 1.0)) == (0, "accepted")
    assert (first.rewards, first.observed_rewards, second.observed_rewards, live.agent.rounds) == (
        [],
        [],
        [1.0],
        0,
    )
    assert {live.decide(OBS).sub_agent for _ in range(20)} == {1}


@pytest.mark.parametrize(("method", "retry"), [("update", "accepted"), ("observe", "duplicate")])
def test_retry_after_learner_error_updates_no_learner_twice(method, retry):
    leaves = [RecordingAgent(0), RecordingAgent(1)]
    live, failing_learner = LiveAgent(ba.ED2RB(leaves)), leaves[method == "observe"]
    decision = live.decide(OBS)
    setattr(failing_learner, method, lambda *step: 1 / 0)
    with pytest.raises(ba.SubAgentError):
        live.resolve(decision, 1.0)
    delattr(failing_learner, method)
    assert live.resolve(decision, 1.0) == retry
    assert (leaves[0].rewards, live.agent.rounds) == ([1.0], 1)


def test_update_must_match_last_act():
    live = LiveAgent(RecordingAgent(2))
    with pytest.raises(ValueError, match="must follow act"):
        live.update(OBS, 2, 1.0)
    assert live.act(OBS) == live.act(OBS) == 2
    assert len(live.pending) == 1
    with pytest.raises(ValueError, match="proposed 2"):
        live.update(OBS, 1, 1.0)


def test_threads_credit_each_decision_once():
    leaves = [RecordingAgent(arm) for arm in range(4)]
    live = LiveAgent(ba.EXP3Selector(leaves, seed=0))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            decisions = list(threads.map(live.decide, [OBS] * 2000))
            outcomes = list(threads.map(lambda t: live.resolve(decisions[t // 2], t // 2), range(4000)))
    finally:
        sys.setswitchinterval(interval)
    assert outcomes.count("accepted") == outcomes.count("duplicate") == 2000
    for leaf in leaves:
        assert sorted(leaf.rewards) == [t for t, d in enumerate(decisions) if d.action == leaf.arm]


@pytest.mark.parametrize("name", ["LinTS", "Uniform", "Corral"])
def test_inverse_probabilities_average_one(name):
    """For each allowed action, 1 / probability on the rounds that play it must average 1 over all rounds."""
    agent = ba.Corral(pools.nested(4), horizon=99, seed=0) if name == "Corral" else getattr(ba, name)(seed=0)
    live, mask = LiveAgent(agent, exploration=0.3, seed=0), np.array([True, False, True, True])
    weights = np.zeros((6000, 4))
    for row in weights:
        decision = live.decide(OBS, mask)
        row[decision.action] = 1 / decision.probability
        live.resolve(decision, decision.action / 4)
    assert (abs(weights.mean(axis=0) - mask) <= 4 * weights.std(axis=0) / 6000**0.5).all()
    assert set(weights[weights > 0].round(9)) == ({3.0} if name == "Uniform" else {1.25, 10.0})


def test_exploration_rejects_image_without_n_actions():
    agent, image = ba.ED2RB([FixedArm(0)], action_space=spaces.Discrete(3)), np.zeros((8, 8))
    with pytest.raises(ValueError, match=r"8 rows.*3 actions"):
        LiveAgent(agent, exploration=1).decide(image)
    live = LiveAgent(agent, exploration=1, n_actions=3, seed=0)
    assert {live.decide(image).action for _ in range(50)} == {0, 1, 2}


def test_exploration_rejects_actions_that_do_not_start_at_zero():
    agent = ba.ED2RB([FixedArm(1)], action_space=spaces.Discrete(3, start=1))
    assert LiveAgent(agent).decide(None).action == 1
    with pytest.raises(ValueError, match="start=1"):
        LiveAgent(agent, exploration=0.1, n_actions=3).decide(None)


def test_exploration_rounds_are_observed_but_not_credited():
    leaves = [RecordingAgent(0), RecordingAgent(1)]
    live = LiveAgent(ba.ED2RB(leaves), exploration=0.5, seed=0)
    decisions = [live.decide(OBS) for _ in range(100)]
    live.resolve_many(decisions, range(100))
    explored = {t for t, decision in enumerate(decisions) if decision.sub_agent is None}
    assert 30 < len(explored) == 100 - live.agent.rounds < 70
    assert explored == set(leaves[0].observed_rewards) & set(leaves[1].observed_rewards)


def test_rejected_decision_changes_no_state():
    live = LiveAgent(ba.AutoSelect(create_pool()), exploration=0.5, seed=0)
    reference = copy.deepcopy(live)
    for obs, mask, message in [
        (np.full((8, 6), np.nan), None, "NaN"),
        (np.ones((8, 6)), [False] * 8, "mask allows no action"),
        (np.ones(6), None, "need numbered actions"),
    ]:
        with pytest.raises(ValueError, match=message):
            live.decide(obs, mask)
    assert play_linear(live, 50) == play_linear(reference, 50)
