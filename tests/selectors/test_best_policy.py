import numpy as np
import pytest
from support import FixedArm, play_arms

from bandit_agents import ED2RB, BestPolicySelector, LiveAgent, load, save
from bandit_agents.selectors.pairwise import PairwiseDifferences


def create_test(count, **settings):
    return BestPolicySelector([FixedArm(arm) for arm in range(count)], **{"seed": 0} | settings)


def run_until_stop(test, means, noise_std=0.5, max_rounds=20_000):
    rng = np.random.default_rng(1)
    while not test.should_stop():
        assert test.rounds < max_rounds
        play_arms(test, lambda arm, t: rng.normal(means[arm], noise_std), 1)


def test_difference_estimate_is_unbiased():
    """Enumerates each outcome in proportion to its probability. Policies 0 and 1 agree."""
    differences, probabilities = PairwiseDifferences(), np.array([0.25, 0.25, 0.5])
    differences.set_learner_count(3)
    for _ in range(2000):
        differences.record_reward(probabilities, np.array([2.0, 2.0, 0.0]), 7.0)
        differences.record_reward(probabilities, np.array([0.0, 0.0, 2.0]), 4.0)
    means, _ = differences.estimate_differences(0.05)
    assert means[0] == pytest.approx([0, 0, 3], abs=0.01)


def test_stops_with_best_policy_and_then_plays_it():
    test = create_test(4)
    run_until_stop(test, [0.0, 0.8, 1.0, 0.2])
    assert test.best_index == 2
    assert test.plays[0] < test.plays[1] / 2
    assert set(play_arms(test, lambda arm, t: -5.0, 50)) == {2}
    assert test.should_stop()


def test_tie_ends_only_with_tolerance():
    run_until_stop(create_test(2, tolerance=0.2), [0.0, 0.0], max_rounds=3000)
    test, rng = create_test(2), np.random.default_rng(0)
    play_arms(test, lambda arm, t: rng.normal(), 3000)
    assert not test.should_stop()


@pytest.mark.parametrize("costs", [[0.0, 1.0], {"large": 1.0}])
def test_costs_are_subtracted_from_rewards(costs):
    test = BestPolicySelector({"small": lambda obs: 0, "large": lambda obs: 1}, costs=costs, seed=0)
    run_until_stop(test, [1.0, 1.5], noise_std=0.1)
    assert test.best_index == 0
    assert test.get_report()["value"].tolist() == pytest.approx([1.0, 0.5], abs=0.1)


def test_agreement_shortens_test():
    """Both settings have a value difference of 0.1."""

    def count_rounds(agreement):
        rng = np.random.default_rng(0)
        test = BestPolicySelector([lambda obs: 0, lambda obs: int(obs >= agreement)], seed=0)
        while not test.should_stop():
            obs = rng.random()
            action = test.act(obs)
            test.update(obs, action, rng.normal(action * 0.1 / (1 - agreement)))
        assert test.best_index == 1
        return test.rounds

    assert count_rounds(0.9) < count_rounds(0.0) / 2


def test_added_policy_reopens_test_and_retired_policy_is_never_result():
    test = create_test(2)
    run_until_stop(test, [0.0, 1.0])
    assert test.add_learner(FixedArm(2), name="v2", cost=0.5) == 2
    assert not test.should_stop()
    run_until_stop(test, [0.0, 1.0, 2.5])
    assert test.best_index == 2
    test.retire(2)
    assert test.best_index == 1


def test_delayed_rewards_across_save_and_load(tmp_path):
    live, rng = LiveAgent(BestPolicySelector([min, max], seed=0), n_actions=2), np.random.default_rng(0)
    functions = {"min": min, "max": max}
    for _ in range(5):
        decisions = [live.decide(np.arange(2)) for _ in range(100)]
        save(live, tmp_path / "test.bin", functions=functions)
        live = load(tmp_path / "test.bin", functions=functions)
        live.resolve_many(decisions, [rng.normal(decision.action) for decision in decisions])
    assert live.agent.should_stop() and live.agent.best_index == 1


@pytest.mark.parametrize(
    "settings",
    [{"confidence": 1}, {"tolerance": -1}, {"costs": [0]}, {"costs": {"typo": 1}}],
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        create_test(2, **settings)


def test_costs_do_not_narrow_intervals_before_first_nonzero_reward():
    test = create_test(2, costs=[0.0, 0.002])
    play_arms(test, lambda arm, t: 0.0, 60)
    report = test.get_report()
    assert report["value"].tolist() == [0.0, -0.002]
    assert report["upper"].tolist() == [np.inf, np.inf]


def test_cost_of_added_policy_reaches_every_process(tmp_path):
    with (
        LiveAgent(create_test(2), store=tmp_path / "state.db") as first,
        LiveAgent(create_test(2), store=tmp_path / "state.db") as second,
    ):
        assert first.add_learner(FixedArm(2), name="large", cost=0.25) == 2
        assert second.agent.policy.costs.tolist() == [0.0, 0.0, 0.25]
    with pytest.raises(ValueError, match="cost needs a BestPolicySelector"):
        LiveAgent(ED2RB([FixedArm(0)])).add_learner(FixedArm(1), cost=0.25)
