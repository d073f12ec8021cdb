"""Invalid settings raise an error that names them, before any large allocation."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from bandit_envs import ENV_IDS

ROWS = np.ones((3, 2))


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("horizon", [0, 2.5, "9"]),
        ("noise_std", [-1, np.nan, np.inf, "1", None]),
        ("instance_seed", [-1, 0.5, None]),
        ("noise", ["cauchy"]),
        ("new_instance_on_reset", ["no"]),
    ],
)
def test_invalid_shared_setting_is_rejected(env_id, name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            gym.make(env_id, **{name: value})


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("LinearBandit", {"dim": 0}, "dim"),
        ("LinearBandit", {"n_actions": 2.0}, "n_actions"),
        ("LinearBandit", {"action_set": "cube"}, "action_set"),
        ("LinearBandit", {"theta": [1, np.nan]}, "theta"),
        ("LinearBandit", {"theta": [[1, 2]]}, "theta"),
        ("LinearBandit", {"theta": [1, 2], "dim": 3}, "theta has 2 entries"),
        ("NestedLinearBandit", {"dim": 3, "true_dim": 4}, "true_dim"),
        ("NestedLinearBandit", {"theta": [1, 2, 3], "true_dim": 2}, "true_dim"),
        ("MisspecifiedLinearBandit", {"misspecification": -0.1}, "misspecification"),
        ("MisspecifiedLinearBandit", {"action_set": "ball"}, "action_set"),
        ("AdversarialContextBandit", {"adversary": "kind"}, "adversary"),
        ("AdversarialContextBandit", {"adversary": "misleading", "true_dim": 2}, "true_dim"),
        ("AdversarialContextBandit", {"period": 0}, "period"),
        ("MultiArmedBandit", {"means": []}, "means"),
        ("MultiArmedBandit", {"means": [1], "n_actions": 2}, "means"),
        ("MultiArmedBandit", {"means": [2], "rewards": "bernoulli"}, "means"),
        ("LegendreBandit", {"map_size": 12}, "map_size"),
        ("SparseLinearBandit", {"n_groups": 2, "n_active": 3}, "n_active"),
        ("LogisticBandit", {"base_rate": 0}, "base_rate"),
        ("LogisticBandit", {"action_set": "ball"}, "action_set"),
        ("NonlinearBandit", {"function": "cubic"}, "function"),
        ("DriftingBandit", {"period": 0}, "period"),
        ("DriftingBandit", {"drift": "sudden"}, "drift"),
        ("DriftingBandit", {"env": "LinearMDP-v0"}, "env must be a bandit"),
        ("DriftingBandit", {"env": "Missing-v0"}, "env must be a bandit"),
        ("DriftingBandit", {"env": "AdversarialContextBandit-v0"}, "adversary"),
        ("DriftingBandit", {"env_settings": {"theta": [1, 2]}}, "theta"),
        ("DriftingBandit", {"env_settings": {"noise_std": 2}}, "noise_std"),
        ("LinearMDP", {"true_dim": 17}, "true_dim"),
        ("ClassificationBandit", {"features": ROWS}, "both"),
        ("ClassificationBandit", {"features": ROWS, "labels": [0, 1]}, "one for each row"),
        ("ClassificationBandit", {"features": ROWS, "labels": [0, 0, 0]}, "two distinct"),
        ("ClassificationBandit", {"features": ROWS, "labels": [0, 1, np.nan]}, "missing"),
        ("ClassificationBandit", {"features": ROWS, "labels": ["a", "b", None]}, "missing"),
        ("ClassificationBandit", {"features": ROWS, "labels": ["a", "b", pd.NA]}, "missing"),
        ("ClassificationBandit", {"features": ROWS * np.inf, "labels": [0, 1, 1]}, "features"),
        ("ClassificationBandit", {"features": [["a"], ["b"]], "labels": [0, 1]}, "features"),
        ("ClassificationBandit", {"features": np.ones((900, 9)), "labels": range(900)}, 'layout="context"'),
        ("LinearBandit", {"dim": 10**9}, "dim"),
        ("LinearBandit", {"dim": 10**9, "action_set": "ball"}, "dim"),
        ("NestedLinearBandit", {"n_actions": np.int32(10**6), "dim": np.int32(10**6)}, "limit"),
        ("MultiArmedBandit", {"n_actions": 10**6}, "limit"),
        ("LegendreBandit", {"degree": 42, "map_size": 21}, "number of maps"),
        ("LegendreBandit", {"degree": 10**12}, "degree"),
        ("LegendreBandit", {"n_actions": 10**9}, "limit"),
        ("SparseLinearBandit", {"n_groups": 10**12}, "n_groups"),
        ("SparseLinearBandit", {"group_size": 10**9}, "limit"),
        ("LinearMDP", {"n_states": 10**5}, "limit"),
        ("LinearMDP", {"episode_length": 10**6}, "episode_length"),
    ],
)
def test_invalid_setting_is_rejected_before_allocation(name, settings, cause):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause):
            gym.make(f"{name}-v0", **settings)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("num_envs", [0, 10**5, 10**9])
def test_invalid_num_envs_is_rejected(num_envs):
    with pytest.raises(ValueError, match="num_envs"):
        gym.make_vec("LinearBandit-v0", num_envs)
