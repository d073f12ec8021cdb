import random
import re

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bandit_agents.data import read_labelled_table
from bandit_agents.study import run_study
from bandit_agents.study.catalog import list_builtin_studies
from bandit_agents.study.config import AgentConfig, expand_grids
from bandit_agents.study.execution import CURVE_POINT_COUNT, SELECTION_POINT_COUNT, list_checkpoints

FIXED, ROUND_ROBIN = {"use": "custom:Fixed"}, {"use": "custom:RoundRobin"}
POOL = {"use": "custom:create_fixed_pool", "n": 2}


def get_means(results):
    return dict(zip(results.summary["agent"], results.summary["mean"], strict=True))


def test_grids_expand_to_all_combinations(run_small_study):
    results = run_small_study(
        [FIXED | {"grid": {"action": np.arange(1, 3)}}], {"grid": {"scale": (1, 10), "horizon": [5]}}
    )
    assert results.summary[["environment", "agent", "mean"]].to_numpy().tolist() == [
        ["LinearRewardEnv scale=1 horizon=5", "Fixed action=2", 5],
        ["LinearRewardEnv scale=1 horizon=5", "Fixed action=1", 10],
        ["LinearRewardEnv scale=10 horizon=5", "Fixed action=2", 50],
        ["LinearRewardEnv scale=10 horizon=5", "Fixed action=1", 100],
    ]


def test_grid_sets_nested_pool_setting(run_small_study):
    agent = ROUND_ROBIN | {"pool": {"use": "custom:create_fixed_pool"}, "grid": {"pool": {"n": [1, 4]}}}
    assert get_means(run_small_study([agent], alone=False)) == {
        "RoundRobin pool.n=1": 36,
        "RoundRobin pool.n=4": 18,
    }


def test_joined_pool_members_share_standalone_runs(run_small_study):
    pool = [POOL, FIXED | {"action": 3}]
    results = run_small_study([ROUND_ROBIN, ROUND_ROBIN | {"name": "first", "first_only": True}], pool=pool)
    alone = {"always 0 alone": 36, "always 1 alone": 24, "always 3 alone": 0}
    assert get_means(results) == {"RoundRobin": 20, "first": 36, **alone}
    assert results.summary["best_sub_agent"].tolist()[:2] == ["always 3 alone"] * 2


def test_innermost_pool_takes_precedence(run_small_study):
    agents = [ROUND_ROBIN, ROUND_ROBIN | {"name": "own", "pool": FIXED | {"action": 2}}]
    results = run_small_study(agents, {"pool": FIXED | {"action": 1}, "alone": False}, pool="custom:Fixed")
    assert get_means(results) == {"RoundRobin": 24, "own": 12}


def test_large_pool_has_no_standalone_runs_and_tracks_five_learners(run_small_study):
    results = run_small_study([ROUND_ROBIN], pool=POOL | {"n": 300}, horizon=1000, seeds=1)
    assert list(get_means(results)) == ["RoundRobin"]
    assert np.shape(results.records["plays"][0]) == (5, SELECTION_POINT_COUNT)
    assert results.records["final_plays"][0].sum() == 1000


def test_nested_objects_references_and_environment_attributes_resolve(run_small_study):
    agents = [
        {
            "use": "custom:Wrapper",
            "inner": FIXED | {"action": 1},
            "transform": {"ref": "custom:increment_action"},
        },
        FIXED | {"action": {"from_env": "best"}},
        ROUND_ROBIN
        | {"pool": [ROUND_ROBIN, FIXED | {"action": 3}]},  # The inner selector takes the study's pool.
    ]
    assert get_means(run_small_study(agents, pool=POOL, alone=False)) == {
        "Wrapper": 12,
        "Fixed": 0,
        "RoundRobin": 15,
    }


def test_explicit_arguments_override_automatic_arguments(run_small_study):
    agents = [
        {"use": "custom:ArgumentChecker"},
        {"use": "custom:ArgumentChecker", "name": "explicit", "horizon": 3},
    ]
    assert get_means(run_small_study(agents, {"horizon": 5})) == {"ArgumentChecker": 10, "explicit": 0}


def test_environment_selects_agents_and_agent_settings(run_small_study):
    agents = [
        ROUND_ROBIN,
        FIXED,
        ROUND_ROBIN | {"name": "own", "first_only": False},
        FIXED | {"name": "unused"},
    ]
    env = {"agents": ["RoundRobin", "Fixed", "own"], "agent_settings": {"first_only": True}}
    assert get_means(run_small_study(agents, env, pool=POOL, alone=False)) == {
        "RoundRobin": 36,
        "Fixed": 36,
        "own": 30,
    }


def test_metric_without_regret_is_return_of_finished_episodes(run_small_study):
    results = run_small_study([FIXED | {"grid": {"action": [1, 2]}}], {"episode": 5, "reports_regret": False})
    assert results.summary[["metric", "rank", "mean", "gap"]].to_numpy().tolist() == [
        ["return", 1, 10, 0],
        ["return", 2, 5, 5],
    ]
    assert results.runs["total_reward"].tolist() == [12, 12, 24, 24]


def test_update_gets_original_observation_when_environment_reuses_array(run_small_study):
    results = run_small_study(
        [{"use": "custom:ObservationChecker"}], {"id": "custom:InPlaceEnv", "episode": 5}
    )
    assert results.failures.empty


def test_registered_gymnasium_id_runs(run_small_study):
    results = run_small_study([FIXED], {"id": "CartPole-v1", "max_episode_steps": 4})
    assert get_means(results) == {"Fixed": 4}


def test_seed_determines_run_and_global_random_state_is_restored(run_small_study):
    state = random.getstate()
    finals = (
        run_small_study([{"use": "custom:GlobalRandomAgent"}], seeds=4, horizon=999).runs["final"].tolist()
    )
    assert random.getstate() == state
    assert len(set(finals)) > 1
    assert (
        run_small_study([{"use": "custom:GlobalRandomAgent"}], first_seed=2, horizon=999)
        .runs["final"]
        .tolist()
        == finals[2:]
    )


def test_agents_share_draws_and_standalone_learners_are_seeded(run_small_study):
    agents = [
        {"use": "LinTS"},
        {"use": "LinTS", "name": "same", "dim": 10},
        {"use": "DynamicBalancing"},
    ]
    first, second = (
        run_small_study(agents, {"id": "LinearBandit-v0"}, pool={"use": "nested", "max_dim": 4}) for _ in "12"
    )
    assert first.runs["key"][0] != first.runs["key"][2]
    assert get_means(first)["LinTS"] == get_means(first)["same"]
    assert get_means(first) == get_means(second)


def test_module_and_table_resolve_relative_to_study_file(directory, monkeypatch):
    (directory / "pets.csv").write_text("legs,kind\n" + "2,bird\n4,cat\n4,cat\n" * 4)
    (directory / "s.toml").write_bytes(
        b'\xef\xbb\xbfhorizon = 12e0\r\n[[agents]]\r\nuse = "custom:Fixed"\r\n[[environments]]\r\n'
        b'id = "ClassificationBandit-v0"\r\ntable = { path = "pets.csv", label = "kind" }\r\n'
    )
    monkeypatch.chdir(directory.parent)
    first = run_study(directory / "s.toml", seeds=1, jobs=1, progress=False)
    assert get_means(first) == {"Fixed": 8}
    (directory / "pets.csv").write_text("legs,kind\n" + "2,bird\n2,bird\n4,cat\n" * 4)
    second = run_study(directory / "s.toml", seeds=1, jobs=1, progress=False)
    assert get_means(second) == {"Fixed": 4}
    assert first.runs["key"][0] != second.runs["key"][0]


def test_loaded_table_needs_no_file(run_small_study, directory):
    (directory / "pets.csv").write_text("legs,kind\n" + "2,bird\n4,cat\n4,cat\n" * 4)
    table = read_labelled_table("pets.csv", "kind")
    (directory / "pets.csv").unlink()
    assert get_means(run_small_study([FIXED], {"id": "ClassificationBandit-v0", "table": table})) == {
        "Fixed": 8
    }


def test_evaluation_uses_deterministic_predict_or_act(run_small_study):
    agents = [{"use": "custom:ExploringAgent"}, FIXED | {"action": 1}]
    results = run_small_study(agents, {"episode": 5, "reports_regret": False}, evaluation_episodes=3)
    assert results.summary[["agent", "mean", "evaluation"]].to_numpy().tolist() == [
        ["Fixed", 5, 5],
        ["ExploringAgent", 0, 15],
    ]
    assert "evaluation return" in str(results)


ANNOTATED_MODULE = """
import dataclasses
from typing import TYPE_CHECKING
import gymnasium as gym
import custom
if TYPE_CHECKING:
    from missing_package import Missing

class AnnotatedEnv(custom.LinearRewardEnv):
    def __init__(self, scale: Missing = 1.0, **settings: Missing) -> None:
        super().__init__(scale=scale, **settings)

@dataclasses.dataclass
class AnnotatedAgent:
    seed: Missing
    action: Missing = 2
    def act(self, obs: Missing) -> Missing:
        return self.action
    def update(self, obs: Missing, action: Missing, reward: float) -> None:
        pass

def create_pool(horizon: Missing) -> list[Missing]:
    return [AnnotatedAgent(0, 1)]

gym.register("Annotated-v0", AnnotatedEnv)
"""


@pytest.mark.parametrize("env_id", ["annotated:AnnotatedEnv", "annotated:Annotated-v0"])
def test_annotations_may_name_type_checking_imports(run_small_study, directory, env_id):
    (directory / "annotated.py").write_text(ANNOTATED_MODULE)
    agents = [{"use": "annotated:AnnotatedAgent"}, {"use": "D3RB", "pool": "annotated:create_pool"}]
    results = run_small_study(agents, {"id": env_id, "scale": 2}, alone=False, evaluation_episodes=1)
    del gym.registry["Annotated-v0"]
    assert get_means(results) == {"AnnotatedAgent": 24, "D3RB": 48}


@pytest.mark.parametrize(
    ("agent", "env", "keys", "message"),
    [
        (FIXED, {}, {"horizn": 5}, "unknown key 'horizn'; did you mean 'horizon'"),
        (FIXED, {}, {"seeds": 0}, "seeds: Input should be greater than 0"),
        (FIXED, {}, {"seeds": True}, "seeds: Input should be a valid integer"),
        (FIXED, {}, {"seeds": 10**9}, "200,000 runs"),
        (FIXED, {}, {"format": 2}, "format"),
        (FIXED, {"id": "LinearBandit-v1x"}, {}, "did you mean 'LinearBandit-v0'"),
        (FIXED, {"id": "LinearBandit-v0", "noise_sd": 1}, {}, "did you mean 'noise_std'"),
        (FIXED, {"grid": {"scael": [1]}}, {}, "did you mean 'scale'"),
        (FIXED, {"grid": {"scale": 1}}, {}, "a grid gives each setting a list"),
        (FIXED, {"grid": {"scale": [1]}, "scale": 2}, {}, "both as a setting and in the grid"),
        (FIXED, {"grid": {"scale": [1, 1]}}, {}, "two environments are called"),
        (FIXED, {"grid": {key: list(range(99)) for key in "abcde"}}, {}, "200,000 runs"),
        (FIXED, {"agents": ["Fixd"]}, {}, "did you mean 'Fixed'"),
        (FIXED, {"agent_settings": {"acton": 1}}, {}, "did you mean 'action'"),
        (FIXED, {"table": {"path": "a.csv", "lable": "y"}}, {}, "did you mean 'label'"),
        ({"use": "DynamicBalance"}, {}, {}, "did you mean 'DynamicBalancing'"),
        ({"use": "custom:Fixd"}, {}, {}, "did you mean 'Fixed'"),
        ({"use": "custon:Fixed"}, {}, {}, "no module 'custon'"),
        ({"use": "__main__:Fixed"}, {}, {}, "move the class"),
        ({"use": int}, {}, {}, "a study holds plain data"),
        (FIXED, {"scale": {"from_env": "best"}}, {}, "cannot read itself"),
        ({"name": "a"}, {}, {}, "'use' is missing"),
        ({"use": "OFUL", "confidence": 1}, {}, {}, "did you mean 'confidence_scale'"),
        ({"use": "OFUL", "grid": {"noise_std": [1, -1]}}, {}, {}, "agent 'OFUL noise_std=-1'"),
        (FIXED | {"action": {"from_env": "bets"}}, {}, {}, "did you mean 'best'"),
        (FIXED | {"pool": POOL}, {}, {}, "takes no pool"),
        (POOL, {}, {}, "list is not an agent"),
        (ROUND_ROBIN, {}, {}, "needs a `pool`"),
        (ROUND_ROBIN, {}, {"pool": ROUND_ROBIN}, "needs a `pool`"),
        (ROUND_ROBIN, {}, {"pool": {"n": 2}}, "a pool is a name"),
        (
            ROUND_ROBIN,
            {},
            {"pool": {"use": "nested", "max_dim": 4, "noise_sd": 1}},
            "Did you mean 'noise_std'",
        ),
        (FIXED, {}, {"overview": "sqrt"}, "regret_per_sqrt_step"),
        (FIXED, {}, {"evaluation_episodes": 10**9}, "100000"),
        (FIXED, {}, {"run_timeout": 0}, "run_timeout must be"),
        (FIXED, {}, {"run_timeout": float("nan")}, "run_timeout must be"),
        (ROUND_ROBIN, {}, {"pool": [{"a": FIXED}, {"a": FIXED}]}, "must be distinct"),
    ],
)
def test_invalid_study_is_rejected_before_any_write(run_small_study, directory, agent, env, keys, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        run_small_study([agent], env, out="out", **keys)
    assert not (directory / "out").exists()


@pytest.mark.parametrize("name", ["confidence-tuning", "nested", "digits"])
def test_builtin_studies_run(name):
    assert name in list_builtin_studies()
    results = run_study(name, seeds=1, horizon=20, jobs=1, progress=False)
    assert results.failures.empty
    assert results.summary["alone"].any()


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 10**12))
def test_checkpoints_increase_to_horizon(horizon):
    steps = list_checkpoints(horizon, CURVE_POINT_COUNT)
    assert set(list_checkpoints(horizon, SELECTION_POINT_COUNT)) <= set(steps)
    assert len(steps) <= CURVE_POINT_COUNT and steps[-1] == horizon
    assert (np.diff([0, *steps]) > 0).all()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.dictionaries(st.sampled_from("abc"), st.lists(st.integers(), min_size=1, max_size=4, unique=True)))
def test_grid_points_are_unique(grid):
    points = [
        tuple(entry.keywords.items())
        for entry in expand_grids([FIXED | {"grid": grid}], AgentConfig, "agents")
    ]
    assert len(points) == len(set(points)) == np.prod([len(values) for values in grid.values()])
