"""The contract of every registered environment, in each of its main settings."""

import inspect
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import bandit_envs
from bandit_envs import ENV_IDS, base, rendering

pytestmark = pytest.mark.filterwarnings("error")

SMALL = {"n_actions": 5, "dim": 6}
TABLE = {"features": np.random.default_rng(0).normal(0, 3, (30, 4)), "labels": list("abc") * 10}
VARIANTS = {
    "fresh-heavy-tails": ("LinearBandit-v0", {"action_set": "fresh", "noise": "student_t", **SMALL}),
    "ball": ("LinearBandit-v0", {"action_set": "ball"}),
    "nested-fixed": ("NestedLinearBandit-v0", {"action_set": "fixed", **SMALL}),
    "nested-ball": ("NestedLinearBandit-v0", {"action_set": "ball", "dim": 8}),
    "misspecified-fresh": ("MisspecifiedLinearBandit-v0", {"action_set": "fresh", **SMALL}),
    "drift": ("AdversarialContextBandit-v0", {"adversary": "drift", "period": 3}),
    "misleading": ("AdversarialContextBandit-v0", {"adversary": "misleading", "period": 3}),
    "adaptive": ("AdversarialContextBandit-v0", {"adversary": "adaptive"}),
    "noisy-mdp": ("LinearMDP-v0", {"noise_std": 0.1, "dim": 3, "episode_length": 3}),
    "bernoulli": ("MultiArmedBandit-v0", {"rewards": "bernoulli"}),
    "sparse-fresh": ("SparseLinearBandit-v0", {"action_set": "fresh", "n_groups": 9, "n_active": 2}),
    "sparse-ball": ("SparseLinearBandit-v0", {"action_set": "ball", "n_groups": 9}),
    "thresholds": ("NonlinearBandit-v0", {"function": "thresholds", "action_set": "fixed"}),
    "gradual": ("DriftingBandit-v0", {"drift": "gradual", "period": 4}),
    "drifting-arms": ("DriftingBandit-v0", {"env": "MultiArmedBandit-v0", "period": 2}),
    "context": ("ClassificationBandit-v0", {"layout": "context", **TABLE}),
}
CASES = {env_id: (env_id, {}) for env_id in ENV_IDS} | VARIANTS
FINITE_BANDITS = [
    name for name, (env_id, _) in CASES.items() if "ball" not in name and env_id != "LinearMDP-v0"
]
BERNOULLI = ("bernoulli", "LogisticBandit-v0")
NATIVE = [name for name, (env_id, _) in CASES.items() if gym.spec(env_id).vector_entry_point]
for_each_case = pytest.mark.parametrize("case", CASES)


def make_env(case, **settings):
    env_id, defaults = CASES[case]
    return gym.make(env_id, **defaults | settings)


def make_vector_env(case, mode, **settings):
    env_id, defaults = CASES[case]
    return gym.make_vec(env_id, 3, vectorization_mode=mode, **defaults | settings)


def step_randomly(env, steps=20, action_seed=0):
    env.action_space.seed(action_seed)
    results = []
    for _ in range(steps):
        results.append(env.step(env.action_space.sample()))
        if results[-1][2] or results[-1][3]:
            results.append(env.reset())
    return results


def reset_and_step(env, seed=0, **options):
    return [env.reset(seed=seed), *step_randomly(env, **options)]


def is_identical(a, b):
    return data_equivalence(a, b, exact=True)


def get_instance(env):
    env = env.unwrapped.get_instance(0) if hasattr(env.unwrapped, "get_instance") else env.unwrapped
    name = next(name for name in ["theta", "means", "q_values", "_row_order"] if hasattr(env, name))
    return getattr(env, name).copy()


def test_every_registered_id_is_listed():
    registered = {
        name for name, spec in gym.registry.items() if str(spec.entry_point).startswith("bandit_envs")
    }
    assert registered == set(ENV_IDS)
    assert len(registered) == 12


@for_each_case
def test_check_env_gives_no_warning(case):
    check_env(make_env(case).unwrapped)


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_shared_settings_are_attributes(env_id):
    assert gym.make(env_id).unwrapped.instance_seed == 0
    settings = {"horizon": 77, "noise_std": 0.25, "instance_seed": 5}
    env = gym.make(env_id, **settings).unwrapped
    assert {name: getattr(env, name) for name in settings} == settings
    assert set(settings) <= set(inspect.signature(type(env)).parameters)
    assert env.n_actions == env.action_space.n
    assert type(env.dim) is int
    assert env_id in gym.spec(env_id).to_json()


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_docstring_sections(env_id):
    lines = inspect.getdoc(getattr(bandit_envs, env_id.removesuffix("-v0"))).splitlines()
    sections = ["Description", "Action Space", "Observation Space", "Rewards", "Episode End", "Arguments"]
    assert [line[3:] for line in lines if line.startswith("## ")] == sections


@for_each_case
def test_seed_determines_run(case):
    env = make_env(case, horizon=7)
    first = reset_and_step(env, seed=1)
    assert not is_identical(first, reset_and_step(env, seed=2))
    assert is_identical(first, reset_and_step(env, seed=np.int64(1)))
    assert is_identical(first, reset_and_step(make_env(case, horizon=7), seed=1))


@for_each_case
def test_block_length_has_no_effect(case, monkeypatch):
    expected = reset_and_step(make_env(case, horizon=17), steps=40)
    monkeypatch.setattr(base, "_BLOCK_STEPS", 3)
    assert data_equivalence(expected, reset_and_step(make_env(case, horizon=17), steps=40))


@for_each_case
def test_pickling_mid_run(case):
    env = make_env(case, horizon=12, new_instance_on_reset=True)
    reset_and_step(env, steps=7)
    reference = pickle.loads(pickle.dumps(env))
    assert is_identical(step_randomly(env), step_randomly(reference))


@for_each_case
def test_only_instance_seed_changes_instance(case):
    env = make_env(case, horizon=3)
    problem = get_instance(env)
    for seed in [1, None, 2]:
        reset_and_step(env, seed, steps=4)
        assert np.array_equal(problem, get_instance(env))
    assert not np.array_equal(problem, get_instance(make_env(case, instance_seed=1)))


@for_each_case
def test_new_instance_on_reset(case):
    env = make_env(case, new_instance_on_reset=True)
    env.reset(seed=0)
    first = get_instance(env)
    env.reset()
    assert not np.array_equal(first, get_instance(env))
    rebuilt = make_env(case, instance_seed=env.unwrapped.instance_seed)
    assert np.array_equal(get_instance(rebuilt), get_instance(env))
    env.reset(seed=0)
    assert np.array_equal(first, get_instance(env))


@pytest.mark.parametrize("case", [case for case in CASES if case not in ("adaptive", *BERNOULLI)])
def test_draws_do_not_depend_on_the_actions(case):
    def collect_draws(action_seed):
        noisy, exact = (
            [
                step
                for step in reset_and_step(make_env(case, noise_std=std), action_seed=action_seed)
                if len(step) == 5
            ]
            for std in (1.0, 0.0)
        )
        return [step[0] for step in noisy], [a[1] - b[1] for a, b in zip(noisy, exact, strict=True)]

    (contexts, noise), (other_contexts, other_noise) = collect_draws(0), collect_draws(1)
    assert np.std(noise) > 0.3
    np.testing.assert_allclose(noise, other_noise, atol=1e-12)
    if CASES[case][0] != "LinearMDP-v0":  # there, actions move the state
        assert is_identical(contexts, other_contexts)


@pytest.mark.parametrize("case", [case for case in FINITE_BANDITS if case not in BERNOULLI])
def test_regret_matches_exhaustive_search(case):
    overrides = {} if CASES[case][0] in ("ClassificationBandit-v0", "DriftingBandit-v0") else {"n_actions": 6}
    env = make_env(case, noise_std=0.0, horizon=6, **overrides).unwrapped
    env.reset(seed=0)
    for step in range(5):
        saved = pickle.dumps(env)
        outcomes = [pickle.loads(saved).step(action) for action in range(env.n_actions)]
        means = np.array([outcome[1] for outcome in outcomes])
        assert np.ptp(means) > 0
        assert [outcome[4]["regret"] for outcome in outcomes] == (means.max() - means).tolist()
        env.step(step % env.n_actions)


@for_each_case
def test_results_have_documented_types(case):
    env = make_env(case, horizon=30)
    for obs, *rest in reset_and_step(env, steps=70):
        assert obs in env.observation_space
        assert obs.dtype == np.float64 and obs.flags.c_contiguous and obs.flags.owndata
        if len(rest) == 4:
            assert [type(value) for value in (*rest[:3], rest[3]["regret"])] == [float, bool, bool, float]
            assert rest[3]["regret"] >= 0


@pytest.mark.parametrize("case", FINITE_BANDITS)
def test_horizon_truncates_episode(case):
    steps = reset_and_step(make_env(case, horizon=3), steps=3)[1:4]
    assert [step[2:4] for step in steps] == [(False, False), (False, False), (False, True)]


@for_each_case
def test_observation_is_not_aliased(case):
    env, reference = make_env(case), make_env(case)
    for obs, *_ in reset_and_step(env, steps=3):
        obs.fill(np.nan)
    reset_and_step(reference, steps=3)
    assert is_identical(step_randomly(env), step_randomly(reference))


@for_each_case
def test_illegal_action_changes_no_state(case):
    env, reference = make_env(case).unwrapped, make_env(case).unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        env.step(env.action_space.sample())
    reset_and_step(env, steps=1), reset_and_step(reference, steps=1)
    illegal = [-1, env.n_actions, 1.0, 0.5, True, "0", None, [0], np.array([0]), np.full(env.dim, np.nan)]
    for action in illegal:
        with pytest.raises(ValueError, match="action"):
            env.step(action)
    with pytest.raises(ValueError, match="seed"):
        env.reset(seed=-1)
    assert is_identical(step_randomly(env), step_randomly(reference))


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_numpy_integers_are_actions(env_id):
    env = gym.make(env_id)
    results = []
    for action in [1, np.int32(1), np.uint8(1), np.array(1)]:
        env.reset(seed=0)
        results.append(env.step(action))
    assert all(is_identical(results[0], result) for result in results)


@for_each_case
def test_rendering_marks_the_played_action(case):
    env = make_env(case, render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    step_randomly(env, steps=1)
    assert (env.render() == rendering.PLAYED).all(axis=-1).any()
    assert not (before == rendering.PLAYED).all(axis=-1).any()
    assert (before == rendering.BEST).all(axis=-1).any()


@pytest.mark.parametrize("new_instance", [False, True])
@pytest.mark.parametrize("case", NATIVE)
def test_native_vector_env_equals_sync(case, new_instance, monkeypatch):
    monkeypatch.setattr(base, "_BATCH_VALUES", 30)  # blocks of another length, which run out mid-episode
    settings = {"horizon": 6, "new_instance_on_reset": new_instance, "render_mode": "rgb_array"}
    native, sync = make_vector_env(case, None, **settings), make_vector_env(case, "sync", **settings)
    assert type(native).__module__ == "bandit_envs.vector"
    assert (native.observation_space, native.action_space) == (sync.observation_space, sync.action_space)
    sync.action_space.seed(0)
    for seed in [4, None, [7, 1, 7]]:
        assert data_equivalence(native.reset(seed=seed), sync.reset(seed=seed))
        for _ in range(9):
            actions = sync.action_space.sample()
            result = native.step(actions)
            assert data_equivalence(result, sync.step(actions))
            result[0].fill(np.nan)
        assert is_identical(tuple(native.render()), tuple(sync.render()))


@pytest.mark.parametrize("case", ["LinearBandit-v0", "ball", "LinearMDP-v0"])
def test_native_vector_env_rejects_invalid_input_without_state_change(case):
    env, reference = make_vector_env(case, None), make_vector_env(case, None)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(env.action_space.sample())
    env.reset(seed=0), reference.reset(seed=0)
    for actions in [0, [0, 0], [0, 0, -1], [0, 0, 100], [0.0, 0.0, 0.0], np.full((3, 10), np.inf)]:
        with pytest.raises(ValueError, match="action"):
            env.step(actions)
    for arguments in [{"seed": [1, 2]}, {"seed": [1, 2, -3]}, {"options": {"reset_mask": np.ones(3, bool)}}]:
        with pytest.raises(ValueError, match=r"seed|reset_mask"):
            env.reset(**arguments)
    actions = env.action_space.sample()
    assert is_identical(pickle.loads(pickle.dumps(env)).step(actions), reference.step(actions))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_async_vector_env_equals_sync(env_id):
    results = []
    for mode in ["sync", "async"]:
        env = make_vector_env(env_id, mode, horizon=3)
        results.append([env.reset(seed=0), *(env.step(np.arange(3)) for _ in range(6))])
        env.close()
    assert is_identical(*results)


def test_module_prefix_imports_no_heavy_dependency():
    code = """
import sys, gymnasium as gym
assert gym.make("bandit_envs:NestedLinearBandit-v0").reset(seed=0)[0].shape == (20, 64)
heavy = {"bandit_agents", "matplotlib", "numba", "pandas", "scipy", "sklearn", "torch"} & set(sys.modules)
assert not heavy, heavy
"""
    subprocess.run([sys.executable, "-c", code], check=True)
