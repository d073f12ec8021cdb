import numpy as np
import pytest
from support import FixedArm, play_arms

from bandit_agents import D3RB, ED2RB

GAPS = np.array([0.0, 0.2, 1.0, 3.0])


def generate_statuses(selector_class, seed, rounds=800):
    """Yields the status after each round, with the pooled_std that it is in units of."""
    rng, rewards = np.random.default_rng(seed), [[] for _ in GAPS]
    selector = selector_class([FixedArm(arm) for arm in range(4)], d_min=1, confidence_scale=1, noise_std=0.5)
    for _ in range(rounds):
        arm = selector.act(None)
        rewards[arm].append(rng.normal(-GAPS[arm], 0.5))
        selector.update(None, arm, rewards[arm][-1])
        squares = sum(len(own) * np.var(own) for own in rewards if own)
        pooled_std = np.sqrt((squares + np.ptp(np.concatenate(rewards)) ** 2 / 4) / selector.rounds)
        yield arm, {key: np.array(column) for key, column in selector.status().items()}, pooled_std


@pytest.mark.parametrize("selector_class", [D3RB, ED2RB])
def test_potentials_match_published_rule_and_stay_balanced(selector_class):
    potentials, coefficients = np.ones(4), np.ones(4)
    for arm, status, pooled_std in generate_statuses(selector_class, 0):
        assert arm == potentials.argmin()
        n, means = np.maximum(status["plays"], 1), status["mean_reward"]
        bands = np.sqrt(np.log(4 * np.maximum(1, np.log(n)) / 0.05) / n)
        gap = np.nanmax(means - bands) - means[arm] - bands[arm]
        regret, old = n[arm] * gap / pooled_std if gap > 0 else 0, potentials[arm]
        if selector_class is D3RB:
            coefficients[arm] *= 1 + (regret > coefficients[arm] * n[arm] ** 0.5)
            potentials[arm] = coefficients[arm] * n[arm] ** 0.5
        else:
            potentials[arm] = max(old, n[arm] ** 0.5, min(regret, 2 * old))
        assert status["potential"] == pytest.approx(potentials)
        assert old <= potentials[arm]
        assert potentials.max() <= 3 * potentials.min()
    assert status["coefficient"][3] > 4


@pytest.mark.parametrize("seed", range(3))
def test_d3rb_coefficient_is_within_twice_true_value(seed):
    min_std = np.inf
    for _, status, pooled_std in generate_statuses(D3RB, seed, 400):
        min_std = min(min_std, pooled_std or np.inf)
        true = np.maximum(1, GAPS * np.sqrt(status["plays"]) / min_std)
        assert (status["coefficient"] <= 2 * true).all()


@pytest.mark.parametrize("selector_class", [D3RB, ED2RB])
def test_noiseless_rewards_are_supported(selector_class):
    arms = play_arms(selector_class([FixedArm(0), FixedArm(1)]), lambda arm, t: arm, 1000)
    assert arms.count(0) < 30
