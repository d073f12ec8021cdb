import gymnasium as gym
import numpy as np
import pytest
from support import FixedArm, play_arms, play_env, play_linear

import bandit_envs  # noqa: F401
from bandit_agents import AdversarialBalancing, DynamicBalancing, SubAgentError, pools


class FixedBoundAgent(FixedArm):
    def __init__(self, arm, fixed_lower_bound, regret_per_play=0.0):
        super().__init__(arm)
        self.fixed_lower_bound, self.regret_per_play = fixed_lower_bound, regret_per_play

    def lower_bound(self, obs, action):
        return self.fixed_lower_bound

    def regret_bound(self):
        return self.regret_per_play * self.updates


def test_play_frequencies_are_inverse_to_weights():
    selector = AdversarialBalancing(pools.nested(8), seed=0)
    play_linear(selector, 2000, dim=8)
    expected = 1 / np.array([6, 20, 72])
    assert selector.probabilities == pytest.approx(expected / expected.sum())
    assert selector.plays / 2000 == pytest.approx(selector.probabilities, abs=0.03)


def test_epoch_ends_when_lower_bound_is_violated():
    selector = AdversarialBalancing(
        [FixedBoundAgent(0, 0, 0.2), FixedBoundAgent(1, 1, 0.2)], noise_std=1, seed=0
    )
    play_arms(selector, lambda arm, t: 0.5, 500)
    k = np.arange(1, 500)
    is_violated = 0.7 * k + 2 * np.sqrt(k * np.log(2 * np.maximum(1, np.log(k)) / 0.05)) < k
    assert selector.status()["since"] == [k[is_violated][0], 0]


@pytest.mark.parametrize("noise_std", [0.3, None])
def test_elimination_stops_at_first_valid_bound(noise_std):
    means = [0.0, 0.2, 1.0, 1.0]
    for seed in range(10):
        rng = np.random.default_rng(seed)
        learners = [FixedBoundAgent(arm, mean) for arm, mean in enumerate(means)]
        selector = AdversarialBalancing(learners, noise_std=noise_std, seed=seed)
        play_arms(selector, lambda arm, t, rng=rng: rng.normal(means[arm], 0.3), 500)
        assert selector.probabilities == pytest.approx([0, 0, 2 / 3, 1 / 3])
        assert selector.epochs == 3


def test_elimination_follows_weight_order():
    selector = AdversarialBalancing(
        [FixedBoundAgent(arm, 9) for arm in range(3)], weights=[2, 9, 1], noise_std=0
    )
    play_arms(selector, lambda arm, t: 0.0, 9)
    assert selector.status()["since"] == [2, 0, 1]
    assert selector.active.tolist() == [False, True, False]


def test_equal_rewards_eliminate_no_learner():
    selector = AdversarialBalancing([FixedBoundAgent(0, 0.01), FixedBoundAgent(1, 0.01)], seed=0)
    play_arms(selector, lambda arm, t: float(t % 100 == 99), 1000)
    assert selector.active.all()


@pytest.mark.parametrize("additive", [False, True])
def test_only_additive_bound_restarts_with_epoch(additive):
    learners = [FixedBoundAgent(arm, 0, 1.0) for arm in range(3)]
    for learner in learners:
        learner.additive_bound = additive
    selector = AdversarialBalancing(learners, noise_std=0, seed=0)
    play_arms(selector, lambda arm, t: 0.0, 100)
    selector.retire(0)
    learners[2].fixed_lower_bound = 5
    play_arms(selector, lambda arm, t: 0.0, 1)
    assert selector.active[1] != additive


def test_adversarial_contexts_mislead_only_dynamic_balancing():
    selectors, regrets = [], []
    for selector_class in (DynamicBalancing, AdversarialBalancing):
        env = gym.make("AdversarialContextBandit-v0", adversary="misleading", horizon=20_000, period=2000)
        selectors.append(
            selector_class(
                pools.nested(16, noise_std=0.1, theta_bound=1, regularization=1), noise_std=0.1, seed=0
            )
        )
        regrets.append(play_env(selectors[-1], env, 20_000))
    assert selectors[0].active.tolist() == [True, False, False, False]
    assert selectors[1].active.tolist() == [False, True, True, True]
    assert regrets[1] < regrets[0] / 2


def test_invalid_lower_bound_error_names_learner():
    with pytest.raises(ValueError, match="needs lower_bound"):
        AdversarialBalancing([FixedArm(0)])
    with pytest.raises(SubAgentError, match=r"sub-agent 1.*finite"):
        AdversarialBalancing([FixedBoundAgent(0, 0), FixedBoundAgent(1, np.nan)]).act(None)
