import numpy as np
import pytest
from gymnasium import spaces
from support import play_linear, sample_unit_vectors

from bandit_agents import OFUL, DynamicBalancing, Greedy, LinTS, Uniform, pools

OBS = np.eye(3)
TEXTBOOK = {"noise_std": 1, "theta_bound": 1, "regularization": 1}


def test_radius_after_one_unit_update():
    agent = OFUL(**TEXTBOOK)
    agent.update(OBS, 0, 0.0)
    assert agent.lower_bound(OBS, 1) == pytest.approx(-3.585462, abs=1e-6)


def test_bound_sums_the_widths_of_its_own_plays_only():
    agent = OFUL(confidence_scale=0.1, **TEXTBOOK)
    agent.observe(OBS, 0, 1.0)
    assert agent.regret_bound() == 0
    agent.update(OBS, 0, 1.0)
    assert agent.regret_bound() == pytest.approx(2 * 0.3585462 / np.sqrt(2))


@pytest.mark.parametrize("seed", range(5))
def test_regret_stays_under_the_bound_when_the_model_is_true(seed):
    rng = np.random.default_rng(seed)
    theta, agent, regret = sample_unit_vectors(rng, 4), OFUL(seed=seed, **TEXTBOOK | {"noise_std": 0.1}), 0.0
    for _ in range(500):
        obs = sample_unit_vectors(rng, 10, 4)
        action = agent.act(obs)
        agent.update(obs, action, obs[action] @ theta + 0.1 * rng.standard_normal())
        regret += (obs @ theta).max() - obs[action] @ theta
        assert regret <= agent.regret_bound()
    assert regret < 25


@pytest.mark.parametrize("make", [OFUL, Greedy, Uniform, lambda seed: LinTS(confidence_scale=0, seed=seed)])
def test_ties_break_evenly_and_by_the_seed(make):
    obs = sample_unit_vectors(np.random.default_rng(0), 4, 6)  # lengths equal up to rounding
    first, second, other = (
        [agent.act(obs) for _ in range(800)] for agent in (make(seed=s) for s in (1, 1, 2))
    )
    assert first == second != other
    assert np.bincount(first, minlength=4).min() > 150


def test_thompson_samples_have_the_posterior_covariance():
    rng = np.random.default_rng(0)
    rows, agent = (
        rng.standard_normal((5, 3)),
        LinTS(confidence_scale=0.5, noise_std=1, regularization=1, seed=0),
    )
    for action in range(5):
        agent.update(rows, action, 1.0)
    samples = np.concatenate([agent._sample_coefficients(3) for _ in range(10_000)])
    inverse = np.linalg.inv(np.eye(3) + rows.T @ rows)
    assert samples.mean(axis=0) == pytest.approx(inverse @ rows.sum(axis=0), abs=0.03)
    assert np.cov(samples.T) == pytest.approx(0.25 * 3 * inverse, abs=0.02)


def test_dim_columns_and_function_are_equivalent():
    settings = [{"dim": 3}, {"features": [0, 1, 2]}, {"features": lambda obs: obs[:, :3]}]
    runs = [play_linear(OFUL(seed=0, **setting), 100) for setting in settings]
    assert runs[0] == runs[1] == runs[2]


def test_uniform_does_not_advance_space_generator():
    space, reference = spaces.Box(-1, 1, (2,), seed=0), spaces.Box(-1, 1, (2,), seed=0)
    assert space.contains(Uniform(seed=0, action_space=space).act(None))
    assert np.array_equal(space.sample(), reference.sample())


def test_pool_constructors_vary_one_setting():
    assert [agent.dim for agent in pools.nested(20)] == [2, 4, 8, 16, 20]
    assert [agent.dim for agent in pools.nested(64)] == [2, 4, 8, 16, 32, 64]
    grid = pools.confidence_grid(3, noise_std=0.2)
    assert [agent.confidence_scale for agent in grid] == pytest.approx([0.01, 0.1, 1])
    assert {agent.noise_std for agent in grid} == {0.2}
    assert [agent.features for agent in pools.feature_maps([[2, 0], np.tanh])] == [(2, 0), np.tanh]


def test_shared_ridge_state_matches_private_state():
    rng = np.random.default_rng(0)
    obs = sample_unit_vectors(rng, 6, 8)
    pool, references = pools.nested(8, **TEXTBOOK), pools.nested(8, **TEXTBOOK)
    first, second = DynamicBalancing(pool), DynamicBalancing(pool[1:])
    updates = [
        (first, references),
        (second, references[1:]),
        (pool[0], references[:1]),
        (pool[2], references[2:]),
    ]
    for updated, updated_references in (updates[i] for i in rng.integers(4, size=60)):
        action, reward = int(rng.integers(6)), rng.standard_normal()
        for agent in (updated, *updated_references):
            agent.observe(obs, action, reward)
    for learner, reference in zip(pool, references, strict=True):
        assert learner.theta == pytest.approx(reference.theta)


def test_overridden_update_is_called():
    class Counting(OFUL):
        calls = 0

        def update(self, *step):
            self.calls += 1
            super().update(*step)

    selector = DynamicBalancing([OFUL(), Counting()], seed=0)
    play_linear(selector, 30)
    assert selector.learners[1].calls == selector.plays[1] > 0


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: OFUL(dim=0), "dim"),
        (lambda: OFUL(features=[]), "features"),
        (lambda: OFUL(features=[0.5]), "features"),
        (lambda: OFUL(features=[-1]), "features"),
        (lambda: OFUL(confidence_scale=-1), "confidence_scale"),
        (lambda: OFUL(noise_std=float("nan")), "noise_std"),
        (lambda: OFUL(seed=-1), "seed"),
        (lambda: OFUL(dim=4).act(OBS), "shape"),
        (lambda: OFUL(features=lambda obs: obs[:2]).act(OBS), "shape"),
        (lambda: pools.confidence_grid(low=0), "low"),
        (lambda: pools.feature_maps([]), "empty"),
    ],
)
def test_invalid_settings_are_rejected(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
