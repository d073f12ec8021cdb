import itertools
import pickle
from functools import partial

import celer
import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from support import FixedArm, play_env, play_linear, sample_unit_vectors

import bandit_envs  # noqa: F401
from bandit_agents import ALEXP, OFUL, Corral, LinTS, LiveAgent, SubAgentError, pools
from bandit_agents.models.linear import group_lasso
from bandit_agents.models.reward_buffer import MAX_ROW_COUNT
from bandit_agents.study import run_study

MAPS = [[0, 1], [1, 2, 3], [4], [0, 1, 2, 3, 4, 5]]
TEXTBOOK = {"regularization": 1, "theta_bound": 1}


def create_alexp(**settings):
    return ALEXP(pools.feature_maps(MAPS, noise_std=0.3), **{"seed": 0} | settings)


def measure_mean_regret(create_agent, env_id, seeds, **settings):
    envs = [gym.make(env_id, instance_seed=seed, **settings).unwrapped for seed in range(seeds)]
    return np.mean(
        [play_env(create_agent(env, seed), env, env.horizon, seed) for seed, env in enumerate(envs)]
    )


def create_with_noise_std(env, seed, **settings):
    pool = pools.feature_maps(env.maps, noise_std=env.noise_std, **TEXTBOOK)
    return ALEXP(pool, noise_std=env.noise_std, seed=seed, **settings)


def create_with_defaults(env, seed):
    return ALEXP(pools.feature_maps(env.maps), seed=seed)


def create_with_refit(env, seed):
    return create_with_noise_std(env, seed, refit=True)


@pytest.mark.parametrize(
    ("create_agent", "limit"),
    [(create_with_noise_std, 6), (create_with_refit, 6), (create_with_defaults, 12)],
)
def test_finds_the_legendre_peak(create_agent, limit):
    # Uniform play costs about 46.
    assert measure_mean_regret(create_agent, "LegendreBandit-v0", 10, n_actions=200) < limit


def test_regret_grows_slower_with_map_count_than_corrals():
    def create_corral(env, seed):
        return Corral(
            pools.feature_maps(env.maps, noise_std=0.1, **TEXTBOOK), horizon=100, share_data=True, seed=seed
        )

    def measure_growth(create_agent):
        problem = {"action_set": "fresh", "n_actions": 10}
        few, many = (
            measure_mean_regret(create_agent, "SparseLinearBandit-v0", 4, n_groups=n, **problem)
            for n in (5, 300)
        )
        return many - few

    assert measure_growth(create_with_noise_std) < measure_growth(create_corral) / 3


def test_maps_are_read_from_linear_learners():
    env = gym.make("NestedLinearBandit-v0", dim=32, true_dim=4, noise_std=0.1, instance_seed=0)
    agent = ALEXP(pools.nested(32, noise_std=0.1, **TEXTBOOK), seed=0)
    play_env(agent, env, 300)
    assert agent.status()["selected"][1]
    assert (
        play_env(agent, env, 100, seed=1)
        < play_env(OFUL(noise_std=0.1, seed=0, **TEXTBOOK), env, 100, seed=1) / 5
    )


def compute_published_weights(obs, maps, actions, rewards, noise):
    """The weights of rounds 3, 4, ... by the paper's steps, with its authors' learners and penalty."""
    totals, size, log = np.zeros(len(maps)), len(maps[0]), np.log(8 * len(maps) / 0.1)
    copies = obs[:, np.ravel(maps)]
    for t in range(2, len(actions)):
        played, y = actions[:t], np.array(rewards[:t])
        alpha = 0.009 * 8 * noise * np.sqrt((1 + 5 * np.sqrt(size * log / 2) + 12 * log / np.sqrt(2)) / t)
        lasso = celer.GroupLasso(size, alpha, tol=1e-10, fit_intercept=False).fit(copies[played], y)
        for j, x in enumerate(obs[:, columns] for columns in maps):
            inverse = np.linalg.inv(x[played].T @ x[played] + noise**2 / np.log(2) * np.eye(size))
            bounds = x @ inverse @ x[played].T @ y + 2 * noise * np.sqrt((x @ inverse * x).sum(axis=1))
            totals[j] += copies[bounds.argmax()] @ lasso.coef_
        yield softmax(20 / np.sqrt(t) * totals)


@pytest.mark.parametrize(("seed", "size"), [(0, 2), (1, 2), (2, 3)])
def test_published_weights_match_a_literal_implementation_round_by_round(seed, size, monkeypatch):
    # With fewer rewards than features, two loose fits can disagree on the actions that were not played.
    monkeypatch.setattr(
        group_lasso,
        "solve_group_lasso",
        partial(group_lasso.solve_group_lasso, tolerance=1e-10, max_epochs=100_000),
    )
    rng, noise = np.random.default_rng(seed), 0.1
    obs, maps = (
        sample_unit_vectors(rng, 30, 6),
        [list(each) for each in itertools.combinations(range(6), size)],
    )
    ucb = {"regularization": noise**2 / np.log(2), "theta_bound": np.log(2) ** 0.5, "confidence_scale": 2}
    agent = ALEXP(pools.feature_maps(maps, noise_std=0, **ucb), noise_std=noise, published=True, seed=seed)
    actions, rewards, weights = [], [], []
    for _ in range(30):
        actions.append(agent.act(obs))
        rewards.append(obs[actions[-1], :2] @ [0.6, -0.8] + noise * rng.standard_normal())
        agent.update(obs, actions[-1], rewards[-1])
        weights.append(agent.probabilities)
    np.testing.assert_allclose(weights[:2], 1 / len(maps))
    np.testing.assert_allclose(
        weights[2:], list(compute_published_weights(obs, maps, actions, rewards, noise)), atol=1e-4
    )
    assert np.ptp(weights[-1]) > 0.05


@pytest.mark.parametrize(("published", "expected_index"), [(False, 1), (True, 0)])
def test_only_default_explores_unobserved_action(published, expected_index):
    pool, obs = [FixedArm(0), FixedArm(1)], np.eye(2)
    agent = ALEXP(pool, maps=[[0], [1]], noise_std=0.01, exploration=0, published=published, seed=0)
    for _ in range(5):
        agent.observe(obs, 0, 0.5)
    for _ in range(20):
        action = agent.act(obs)
        agent.update(obs, action, (0.5, 1.0)[action])
    assert agent.plays[expected_index] >= 18


@pytest.mark.parametrize("published", [False, True])
def test_learns_from_late_shuffled_rewards(published):
    agent, rng = create_alexp(published=published, noise_std=0.1), np.random.default_rng(0)
    live, pending, regrets = LiveAgent(agent), [], []
    for _ in range(200):
        obs = sample_unit_vectors(rng, 8, 6)
        decision = live.decide(obs)
        regrets.append(obs[:, 4].max() - obs[decision.action, 4])
        pending.append((decision, obs[decision.action, 4] + 0.1 * rng.standard_normal(), agent.last_learner))
        if len(pending) > 20:
            decision, reward, learner_index = pending.pop(rng.integers(len(pending)))
            plays = agent.plays
            assert live.resolve(decision, reward) == "accepted"
            assert (agent.plays - plays).tolist() == [index == learner_index for index in range(4)]
    assert agent.rounds == 180 and len(live.pending) == 20
    assert agent.probabilities.argmax() == 2 and agent.status()["selected"][2]
    assert np.mean(regrets[-100:]) < 0.03  # uniform play costs about 0.57


def test_sub_agents_are_drawn_by_weight_and_actions_explored_on_schedule():
    agent = ALEXP([FixedArm(0), FixedArm(1)], maps=[[0], [1]], learning_rate=0, exploration=1, seed=0)
    actions = play_linear(agent, 1000, n_actions=4, dim=2)
    assert agent.explorations == pytest.approx(np.sum(np.arange(1, 1001) ** -0.25), rel=0.15)
    assert agent.plays[0] == pytest.approx(agent.plays[1], rel=0.2)
    assert actions.count(3) == pytest.approx(agent.explorations / 4, rel=0.3)
    assert [learner.updates for learner in agent.learners] == agent.plays.tolist()


@pytest.mark.parametrize("scale", [2.0**-10, 2.0**10])
@pytest.mark.parametrize("known_noise", [False, True])
def test_actions_are_invariant_to_reward_scale(scale, known_noise):
    def record_actions(scale):
        pool = pools.feature_maps(MAPS, noise_std=0.3 * scale, theta_bound=scale, regularization=1)
        agent = ALEXP(pool, noise_std=0.3 * scale if known_noise else None, seed=0)
        rng, actions = np.random.default_rng(0), []
        for _ in range(60):
            obs = sample_unit_vectors(rng, 8, 6)
            actions.append(agent.act(obs))
            agent.update(obs, actions[-1], scale * (obs[actions[-1], 2] + 0.3 * rng.standard_normal()))
        return actions

    assert record_actions(scale) == record_actions(1.0)


def test_defaults_learn_from_tiny_rewards():
    env = gym.make("SparseLinearBandit-v0", action_set="fresh", n_actions=20, instance_seed=0)
    tiny = gym.wrappers.TransformReward(env, lambda reward: reward / 1000)
    # Uniform play costs about 90.
    assert play_env(create_with_defaults(env.unwrapped, seed=0), tiny, 100) < 25


def compute_sine_features(obs):
    return np.sin(3 * obs)


def compute_quadratic_features(obs):
    return np.hstack([obs**2, np.ones_like(obs)])


def test_functions_columns_and_other_learners_mix():
    pool = [
        OFUL(features=[0], noise_std=0.05),
        OFUL(features=compute_quadratic_features),
        LinTS(features=compute_sine_features, noise_std=0.05),
    ]
    agent, rng = ALEXP(pool, seed=0), np.random.default_rng(0)
    for _ in range(150):
        obs = rng.uniform(-1, 1, (rng.integers(2, 20), 1))
        action = agent.act(obs)
        agent.update(obs, action, compute_sine_features(obs)[action, 0] + 0.05 * rng.standard_normal())
    assert agent.probabilities[2] > 0.9 and agent.status()["selected"][2]
    assert agent.noise_std == pytest.approx(0.05, rel=0.3)


def test_contexts_with_a_model_for_each_action():
    agent = ALEXP(pools.feature_maps([[0], [1], [2]], n_actions=2, noise_std=0.1), seed=0)
    for context in np.random.default_rng(0).standard_normal((100, 3)):
        action = agent.act(context)
        agent.update(context, action, context[1] * (2 * action - 1))
    assert agent.probabilities[1] > 0.99
    assert agent.predict_reward(np.array([0.0, 2.0, 0.0]), 0) == pytest.approx(-2, abs=0.05)


def test_n_actions_is_required_and_must_be_consistent():
    assert ALEXP([FixedArm(2)], maps=[[0]], n_actions=3).act(np.ones(2)) in range(3)
    assert ALEXP([FixedArm(2), OFUL(n_actions=3)], maps=[[0], [1]]).act(np.ones(2)) in range(3)
    with pytest.raises(ValueError, match="ALEXP needs n_actions="):
        ALEXP([FixedArm(2)], maps=[[0]]).act(np.ones(2))
    with pytest.raises(ValueError, match="same n_actions"):
        ALEXP(pools.nested(2, n_actions=2), n_actions=3)
    with pytest.raises(ValueError, match="same n_actions"):
        ALEXP([OFUL(n_actions=2), OFUL(n_actions=3)])


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([0.0, 1e-160, 1e-9, 1.0, 1e90]), st.sampled_from([None, 0, 1]))
def test_any_rewards_and_masks_give_legal_actions_and_a_distribution(seed, scale, noise_std):
    rng = np.random.default_rng(seed)
    variant = {"refit": seed % 2 == 0, "max_rows": (3, None)[seed % 3 > 0], "published": seed % 5 < 2}
    agent = create_alexp(noise_std=noise_std, exploration=0.5, **variant)
    for _ in range(20):
        obs = sample_unit_vectors(rng, rng.integers(1, 9), 6) * (rng.random(6) < 0.5)
        mask = rng.random(len(obs)) < 0.5
        mask[rng.integers(len(obs))] = True
        action = agent.act(obs, mask)
        assert mask[action]
        agent.update(obs, action, scale * rng.integers(-1, 2))
        assert agent.probabilities.min() >= 0 and agent.probabilities.sum() == pytest.approx(1)
    assert agent.plays.sum() + agent.explorations == 20


def test_discarded_proposal_is_not_scored():
    agent = create_alexp()
    play_linear(agent, 20)
    before = agent.status()
    agent.act(sample_unit_vectors(np.random.default_rng(0), 8, 6))
    assert agent.status() == before


@pytest.mark.parametrize("max_rows", [None, 4])
def test_pickled_agent_continues_identically_with_bounded_size(max_rows):
    agent = create_alexp(max_rows=max_rows)
    play_linear(agent, 50)
    saved = pickle.dumps(agent)
    assert play_linear(pickle.loads(saved), 256, seed=1) == play_linear(agent, 256, seed=1)
    play_linear(agent, 1500, seed=2)
    # A buffered row takes 80 bytes, and the 1,806 observations would take over 100,000.
    assert len(pickle.dumps(agent.policy.model)) < 80 * MAX_ROW_COUNT + 10_000


def test_observe_updates_lasso_without_counting_rounds():
    agent, obs = create_alexp(noise_std=0.01), sample_unit_vectors(np.random.default_rng(0), 30, 6)
    for action in range(30):
        agent.observe(obs, action, obs[action, 4])
    assert agent.rounds == 0 and agent.status()["selected"] == [False, False, True, False]
    assert agent.predict_reward(obs, 0) == pytest.approx(obs[0, 4], abs=0.02)
    assert agent.act(obs) == obs[:, 4].argmax()


def test_wide_lasso_finds_weak_signal_from_all_observations():
    agent = ALEXP([FixedArm(0)] * 200, maps=np.arange(600).reshape(-1, 3), seed=0)
    rng = np.random.default_rng(0)
    for _ in range(6000):
        obs = rng.standard_normal((1, 600))
        agent.observe(obs, 0, obs[0, 30:33].sum() + 10 * rng.standard_normal())
    obs = rng.standard_normal((200, 600))
    predictions = [agent.predict_reward(obs, action) for action in range(200)]
    assert np.corrcoef(predictions, obs[:, 30:33].sum(axis=1))[0, 1] > 0.9


@pytest.mark.parametrize("keywords", [{}, {"noise_std": 1.0}, {"published": True}, {"refit": True}])
@pytest.mark.parametrize("reward_scale", [1, 1e90])
def test_feature_scale_jump_keeps_probabilities_finite(keywords, reward_scale):
    agent = ALEXP(pools.feature_maps(MAPS, noise_std=1, **TEXTBOOK), seed=0, **keywords)
    for step, obs in enumerate(np.random.default_rng(0).standard_normal((30, 5, 6))):
        scaled = obs * (1e-90 if step < 15 else 1e90)
        action = agent.act(scaled)
        agent.update(scaled, action, reward_scale * obs[action, 4])
        assert agent.probabilities.sum() == pytest.approx(1)
    predictions = [agent.predict_reward(scaled, action) / reward_scale for action in range(5)]
    assert np.corrcoef(predictions, obs[:, 4])[0, 1] > 0.8


@pytest.mark.parametrize("rounds", [0, 20])
def test_failing_map_is_named_and_can_be_retired(rounds):
    failures = []
    agent = ALEXP(pools.feature_maps([[0, 1], lambda obs: 1 / 0 if failures else obs]), seed=0)
    play_linear(agent, rounds)
    failures.append(True)
    with pytest.raises(SubAgentError, match=r"sub-agent 1.*division by zero") as caught:
        play_linear(agent, 1)
    agent.retire(caught.value.index)
    plays = agent.plays[1]
    play_linear(agent, 20)
    assert agent.plays[1] == plays and agent.probabilities.tolist() == [1, 0]
    assert not agent.status()["selected"][1]


def test_out_of_range_proposal_is_rejected():
    agent = ALEXP([FixedArm(0), FixedArm(-1)], maps=[lambda obs: np.eye(2)] * 2)
    with pytest.raises(SubAgentError, match=r"sub-agent 1.*out of range"):
        agent.act("any observation")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "pass maps="),
        ({"maps": [[0], [1]]}, "2 maps, but there are 1"),
        ({"maps": [[]]}, "non-empty"),
        ({"maps": 3}, "maps is empty or not a list"),
        *(
            ({"maps": [[0]], name: -1}, name)
            for name in ("noise_std", "n_actions", "learning_rate", "exploration", "penalty_scale")
        ),
        ({"maps": [[0]], "max_rows": 10**6}, "max_rows"),
        ({"maps": [[0]], "episodic": True}, "cannot be episodic"),
    ],
)
def test_error_names_invalid_setting(settings, message):
    with pytest.raises(ValueError, match=message):
        ALEXP([FixedArm(0)], **settings)


@pytest.mark.parametrize("name", ["legendre", "sparse"])
def test_builtin_study_runs(name):
    results = run_study(name, seeds=1, horizon=12, jobs=1, progress=False)
    assert results.failures.empty and "ALEXP" in set(results.summary["agent"])
