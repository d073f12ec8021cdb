"""The loop that every selector shares, tested on DynamicBalancing."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from support import FixedArm, play_arms, play_linear

from bandit_agents import D3RB, ED2RB, OFUL, AutoSelect, DynamicBalancing, SubAgentError, pools

TEXTBOOK = {"noise_std": 1.0, "theta_bound": 1.0, "regularization": 1.0}


def create_balancer(learners, **settings):
    return DynamicBalancing(learners, bounds=[math.sqrt] * len(learners), seed=0, **settings)


class ObservingAgent(FixedArm):
    observed_count = 0

    def observe(self, obs, action, reward):
        self.observed_count += 1


class FailingAgent(ObservingAgent):
    failing_method = ""

    def __getattribute__(self, name):
        if name == object.__getattribute__(self, "failing_method"):
            return lambda *args: 1 / 0
        return object.__getattribute__(self, name)


@pytest.mark.parametrize("share_data", [True, False])
def test_unselected_learners_observe_only_with_share_data(share_data):
    plain, observer, linear = FixedArm(0), ObservingAgent(1), OFUL()
    selector = create_balancer([plain, observer, linear], share_data=share_data)
    play_linear(selector, 60)
    assert [plain.updates, observer.updates, linear.plays] == selector.plays.tolist()
    assert observer.observed_count == (60 - observer.updates if share_data else 0)
    assert linear.get_state()["ridge"].count == (60 if share_data else linear.plays)


def test_grouping_changes_no_action():
    class UngroupedOFUL(OFUL):
        def get_group_key(self):
            return None

    runs = [
        play_linear(
            DynamicBalancing([create(dim, seed=dim, **TEXTBOOK) for dim in (2, 8, 24)], seed=0),
            300,
            dim=24,
            fixed=fixed,
        )
        for fixed in (True, False)
        for create in (OFUL, UngroupedOFUL)
    ]
    assert runs[0] == runs[1]
    assert runs[2] == runs[3]


def test_selectors_nest():
    inner = DynamicBalancing(pools.nested(6))
    outer = create_balancer([inner, FixedArm(0)])
    play_linear(outer, 200)
    assert inner.plays.sum() == outer.plays[0] > 0
    assert inner.learners[0].get_state()["ridge"].count == 200


def test_episode_keeps_one_learner_and_scores_return():
    selector = create_balancer([FixedArm(0), FixedArm(1)], episodic=True)
    arms = []
    for t in range(12):
        arms.append(selector.act(None))
        selector.update(None, arms[-1], arms[-1] + 1, None, t % 6 == 2, t % 6 == 5)
    assert arms == [0, 0, 0, 1, 1, 1] * 2
    assert selector.plays.tolist() == [2, 2]
    assert selector.status()["mean_reward"] == [3, 6]


@pytest.mark.parametrize("method", ["act", "update", "observe"])
def test_failing_learner_is_named_and_can_be_retired(method):
    failing = FailingAgent(1)
    selector = create_balancer([ObservingAgent(0), failing, ObservingAgent(2)])
    play_arms(selector, lambda arm, t: 0.0, 3)
    failing.failing_method = method
    with pytest.raises(
        SubAgentError, match=f"sub-agent 1 .FailingAgent. failed in {method}: ZeroDivision"
    ) as caught:
        play_arms(selector, lambda arm, t: 0.0, 3)
    assert selector.learners[2].observed_count + selector.learners[2].updates == selector.rounds == 4
    selector.retire(caught.value.index)
    assert set(play_arms(selector, lambda arm, t: 0.0, 20)) == {0, 2}


@pytest.mark.parametrize(
    ("action", "space"),
    [
        (3, None),
        (-1, None),
        (0.5, None),
        (2, spaces.Discrete(2)),
        (np.array([2.0]), spaces.Box(-1, 1, (1,))),
        (np.array([np.nan]), spaces.Box(-1, 1, (1,))),
        (np.array([2, 0]), spaces.MultiDiscrete([2, 2])),
    ],
)
def test_illegal_proposal_is_rejected(action, space):
    with pytest.raises(SubAgentError, match="sub-agent 0"):
        create_balancer([FixedArm(action)], action_space=space).act(np.eye(3))


def test_reward_is_credited_once_for_proposed_action():
    selector = create_balancer([FixedArm(0)])
    selector.act(np.eye(2))
    with pytest.raises(ValueError, match="proposed 0"):
        selector.update(np.eye(2), 1, 1.0)
    selector.update(np.eye(2), np.int64(0), 1.0)
    with pytest.raises(ValueError, match="must follow act"):
        selector.update(np.eye(2), 0, 1.0)
    assert selector.rounds == 1


@pytest.mark.parametrize(
    ("learners", "cause"),
    [([], "empty"), (OFUL(), "list"), ([OFUL], "class"), ([object()], "act"), ([OFUL()] * 2, "twice")],
)
def test_invalid_pool_is_rejected(learners, cause):
    with pytest.raises(ValueError, match=cause):
        DynamicBalancing(learners)


def test_duplicate_nested_learner_is_rejected():
    learner = OFUL()
    with pytest.raises(ValueError, match="twice"):
        ED2RB([learner, ED2RB([learner, OFUL()])])


@pytest.mark.parametrize("create", [ED2RB, AutoSelect])
def test_grouped_learners_respect_action_space(create):
    with pytest.raises(SubAgentError, match="action 2 is out of range"):
        create(pools.nested(4, **TEXTBOOK), action_space=spaces.Discrete(2)).act(np.arange(12).reshape(3, 4))


@pytest.mark.parametrize("create", [D3RB, ED2RB, AutoSelect, create_balancer])
def test_retired_learner_does_not_affect_others(create):
    selector, means = create([FixedArm(arm) for arm in range(3)]), [0.0, 0.5, 5.0]
    play_arms(selector, lambda arm, t: means[arm], 200)
    selector.retire(2)
    assert play_arms(selector, lambda arm, t: means[arm], 10_000).count(0) < 500
