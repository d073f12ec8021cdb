import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FixedArm, play_arms

from bandit_agents import DynamicBalancing, presets
from bandit_agents.presets import PowerBound


def create_balancer(coefficients, **settings):
    if "preset" not in settings:
        settings["bounds"] = [PowerBound(coefficient) for coefficient in coefficients]
    return DynamicBalancing([FixedArm(arm) for arm in range(len(coefficients))], seed=0, **settings)


def create_gaussian_rewards(means, seed, noise_std=0.1):
    rng = np.random.default_rng(seed)
    return lambda arm, t: rng.normal(means[arm], noise_std)


def run_algorithm_1(get_reward, coefficients, bias, scales, sign, c, rounds):
    size, arms = len(coefficients), []
    plays, sums, active = np.zeros(size), np.zeros(size), range(size)
    for t in range(1, rounds + 1):
        bounds = np.multiply(coefficients, np.sqrt(plays))
        arm = t - 1 if t <= size else min(active, key=lambda i: (scales[i] * bounds[i], plays[i]))
        arms.append(arm)
        sums[arm] += get_reward(arm, t)
        plays[arm] += 1
        if t >= size:
            eta = sums / plays - bias(t)
            gamma = c * np.sqrt(np.log(size * np.maximum(1, np.log(plays)) / 0.05) / plays)
            active = np.flatnonzero(eta + gamma + coefficients / np.sqrt(plays) >= max(eta + sign * gamma))
    return arms


@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from([-1, 1]))
def test_choices_match_algorithm_1(seed, size, sign):
    means, coefficients, scales, heights = np.random.default_rng(seed).uniform(0.1, 1, (4, size))
    selector = create_balancer(
        coefficients,
        biases=[lambda t, height=height: height / t**0.5 for height in heights],
        scales=scales,
        sign="upper" if sign > 0 else "lower",
        band_scale=0.2,
    )
    expected = run_algorithm_1(
        create_gaussian_rewards(means, seed), coefficients, lambda t: heights / t**0.5, scales, sign, 0.2, 150
    )
    assert play_arms(selector, create_gaussian_rewards(means, seed), 150) == expected


def test_corollary_2_preset_matches_paper_with_upper_sign():
    sizes, ranks, means = np.array([4.0, 1.0, 2.0]), np.array([3, 1, 2]), [0.9, 0.2, 0.8]

    def bias(t):
        floor = 0.2 * math.sqrt(3 * math.log(3 * max(1, math.log(t)) / 0.05))
        return np.maximum(2 * 0.1 * sizes**2 * np.sqrt(ranks), floor) / math.sqrt(t)

    selector = create_balancer(sizes, preset=presets.corollary_2(0.1 * sizes), noise_std=0.1)
    expected = run_algorithm_1(
        create_gaussian_rewards(means, 0), 0.1 * sizes, bias, ranks**0.25 / sizes, 1, 0.2, 600
    )
    assert play_arms(selector, create_gaussian_rewards(means, 0), 600) == expected
    assert selector.status()["bias"] == pytest.approx(bias(600))


@pytest.mark.parametrize(
    ("preset", "scales", "biases_at_64"),
    [
        (presets.theorem_1([2, 8], 2 / 3), [1, 2 ** (4 / 9) / 4], [1, 8 * 2 ** (1 / 3)]),
        (presets.favoured([2, 8], 1), [1, 4**-1.5], [0.5, 2]),
        (presets.corral_equivalent([2, 8], 0.01), [1, 1 / 4], [0.08, 1.28]),
        (presets.pareto([4, 25], 100), [2, 5], [0.04, 0.25]),
    ],
)
def test_preset_scales_and_biases(preset, scales, biases_at_64):
    selector = create_balancer([1, 1], preset=preset, band_scale=1e-6)
    play_arms(selector, lambda arm, t: 0.0, 64)
    assert preset.scales == pytest.approx(scales)
    assert selector.status()["bias"] == pytest.approx(biases_at_64)


@pytest.mark.parametrize("permanent", [False, True])
@pytest.mark.parametrize("noise_std", [0.5, None])
def test_valid_bound_stays_active_and_caps_other_bounds(permanent, noise_std):
    for seed in range(10):
        selector = create_balancer([0.1, 0.5, 1.0], noise_std=noise_std, permanent=permanent)
        play_arms(selector, create_gaussian_rewards([0, 1, 1], seed, 0.5), 600)
        status = selector.status()
        assert status["active"] == [False, True, True]
        assert status["since"][1:] == [0, 0]
        assert min(status["bound"][1:]) >= max(status["bound"]) - 1


@pytest.mark.parametrize("sign", ["lower", "upper"])
@pytest.mark.parametrize("preset", [None, presets.corollary_2([0.2, 0.3, 0.4])])
def test_active_learner_regret_is_bounded(sign, preset):
    gaps, best = np.array([0.5, 0.0, 0.1]), 1
    selector = create_balancer(
        [0.2, 0.3, 0.4], sign=sign, noise_std=0.1, **{"preset": preset} if preset else {}
    )
    get_reward = create_gaussian_rewards(-gaps, 0)
    play_arms(selector, get_reward, 2)
    for _ in range(500):
        play_arms(selector, get_reward, 1)
        n, bound, band, bias = (
            np.array(selector.status()[key]) for key in ("plays", "bound", "band", "bias")
        )
        allowed = bound + 2 * n * band + n * (bias[best] - bias + bound[best] / n[best] + 2 * band[best])
        assert (n * gaps <= allowed)[selector.active].all()


@pytest.mark.parametrize("permanent", [False, True])
def test_learner_is_reactivated_unless_permanent(permanent):
    selector = create_balancer([1, 1], noise_std=0.1, permanent=permanent)
    play_arms(selector, lambda arm, t: [0.5, 1.0][arm], 200)
    assert selector.active.tolist() == [False, True]
    play_arms(selector, lambda arm, t: [0.5, 0.0][arm], 400)
    assert selector.active[0] == (selector.status()["since"][0] > 200) == (not permanent)


def test_retiring_last_active_learner_readmits_others():
    selector = create_balancer([1, 1], noise_std=0.1, permanent=True)
    play_arms(selector, lambda arm, t: arm, 100)
    selector.retire(1)
    assert play_arms(selector, lambda arm, t: arm, 2) == [0, 0]


def test_upper_sign_without_biases_has_high_regret():
    def measure_regret(sign):
        selector, rng, gaps = (
            create_balancer([1, 40, 160], sign=sign, band_scale=1),
            np.random.default_rng(0),
            [],
        )

        def get_reward(arm, t):
            n = selector.learners[1].updates + 1
            gaps.append(min(0.9, 20 * (n**0.5 - (n - 1) ** 0.5)) if arm == 1 else 0.0)
            return float(rng.random() < 0.9 - gaps[-1])

        play_arms(selector, get_reward, 100_000)
        return sum(gaps)

    assert measure_regret("lower") == pytest.approx(57, abs=2)
    assert measure_regret("upper") > 4000


@pytest.mark.parametrize("contexts", [lambda t: np.array([t % 2]), lambda t: {"hour": t % 2}])
def test_varying_contexts_widen_bands(contexts):
    selector = create_balancer([1], noise_std=0.01)
    for t in range(100):
        selector.update(contexts(t), selector.act(contexts(t)), t % 2)
    assert selector.status()["band"][0] == pytest.approx(
        math.sqrt(math.log(math.log(100) / 0.05) / 100), rel=0.01
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sign": 1}, "sign"),
        ({"permanent": True, "sign": "upper"}, "permanent"),
        ({"permanent": True, "biases": [0, 0]}, "permanent"),
        ({"biases": [0]}, "biases"),
        ({"biases": [0, lambda t: math.nan]}, "bias"),
        ({"scales": [1, 0]}, "scales"),
        ({"preset": "theorem_1"}, "presets"),
        ({"preset": presets.theorem_1([1])}, "2 sub-agents"),
        ({"preset": presets.theorem_1([1, 2]), "scales": [1, 1]}, "itself"),
    ],
)
def test_invalid_settings_are_rejected(settings, cause):
    with pytest.raises(ValueError, match=cause):
        create_balancer([1, 2], **settings)


@pytest.mark.parametrize(("biases", "expected_sign"), [(None, "lower"), ([0.0, 0.0], "upper")])
def test_default_sign_is_upper_only_with_biases(biases, expected_sign):
    def play_with_sign(sign):
        selector = create_balancer([0.1, 0.1], biases=biases, sign=sign, noise_std=0.1)
        return play_arms(selector, create_gaussian_rewards([0.0, 0.1], 0), 200)

    assert play_with_sign(None) == play_with_sign(expected_sign)
    assert play_with_sign("lower") != play_with_sign("upper")
