"""Time a step of every environment, single and vectorised, for docs/benchmarks/environments.md.

Run with ``OMP_NUM_THREADS=1 python scripts/time_environments.py``. Times are process CPU time.
"""

import time
import timeit
import tracemalloc
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from benchmark_pages import write_table
from tabulate import tabulate

from bandit_envs import ENV_IDS

COPY_COUNT = 256
SMALL_SETTINGS = {"n_actions": 5, "dim": 8}
SINGLE_CASES: list[tuple[str, dict[str, Any]]] = [
    *((env_id, {}) for env_id in ENV_IDS),
    ("LinearBandit-v0", {"action_set": "fresh"}),
    ("LinearBandit-v0", {"action_set": "ball"}),
    ("LinearBandit-v0", {"n_actions": 1000, "dim": 100}),
    ("LinearBandit-v0", {"n_actions": 1000, "dim": 100, "action_set": "fresh"}),
    ("AdversarialContextBandit-v0", {"adversary": "adaptive"}),
    ("ClassificationBandit-v0", {"layout": "context"}),
]
VECTOR_CASES: list[tuple[str, dict[str, Any]]] = [
    ("LinearBandit-v0", SMALL_SETTINGS),
    ("LinearBandit-v0", {"action_set": "ball"}),
    ("NestedLinearBandit-v0", {"n_actions": 3, "dim": 4, "true_dim": 2}),
    ("NestedLinearBandit-v0", SMALL_SETTINGS),
    ("MisspecifiedLinearBandit-v0", SMALL_SETTINGS),
    ("MultiArmedBandit-v0", {}),
    ("LinearMDP-v0", {}),
    ("LinearBandit-v0", {}),
    ("NestedLinearBandit-v0", {}),
    ("NestedLinearBandit-v0", {**SMALL_SETTINGS, "horizon": 100, "new_instance_on_reset": True}),
    ("LinearMDP-v0", {"new_instance_on_reset": True}),
]


def measure_microseconds(call: Callable[[], object], number: int, repeat: int = 3) -> float:
    return min(timeit.repeat(call, timer=time.process_time, number=number, repeat=repeat)) / number * 1e6


def time_single_step(env_id: str, settings: dict[str, Any]) -> float:
    env = gym.make(env_id, **settings)
    obs, _ = env.reset(seed=0)
    action = env.action_space.sample()

    def step() -> None:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()

    return measure_microseconds(step, 5000 if obs.size < 50_000 else 200)


def time_vector_step(env_id: str, settings: dict[str, Any], mode: str, steps: int) -> float:
    """The time for one copy."""
    env = gym.make_vec(env_id, COPY_COUNT, vectorization_mode=mode, **settings)
    env.reset(seed=0)
    actions = env.action_space.sample()
    env.step(actions)  # Gymnasium checks the first step
    return measure_microseconds(lambda: env.step(actions), steps, repeat=1) / COPY_COUNT


def measure_table_memory() -> float:
    """The peak allocation for a 500,000 x 50 table, as a multiple of the table's size."""
    features, labels = np.ones((500_000, 50)), np.arange(500_000) % 10
    tracemalloc.start()
    gym.make("ClassificationBandit-v0", features=features, labels=labels, layout="context").reset(seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / features.nbytes


def format_case(env_id: str, settings: dict[str, Any]) -> str:
    return ", ".join([env_id, *(f"{key}={value!r}" for key, value in settings.items())])


def main() -> None:
    singles = [(format_case(*case), time_single_step(*case)) for case in SINGLE_CASES]
    write_table(
        "environments", "single", tabulate(singles, ["environment", "µs a step"], "github", floatfmt=".1f")
    )
    vectors = []
    for env_id, settings in VECTOR_CASES:
        # Each timing must span whole blocks of draws (up to 512 steps) and the resets between episodes.
        redraws_often = env_id == "LinearMDP-v0" and "new_instance_on_reset" in settings
        steps = 30 if redraws_often else 1024
        sync = time_vector_step(env_id, settings, "sync", steps)
        native = time_vector_step(env_id, settings, "vector_entry_point", steps)
        vectors.append((format_case(env_id, settings), sync, native, sync / native))
    headers = [f"{COPY_COUNT} copies", "sync, µs a copy", "native, µs a copy", "speed-up"]
    write_table(
        "environments", "vector", tabulate(vectors, headers, "github", floatfmt=["", ".1f", ".2f", ".1f"])
    )
    write_table(
        "environments",
        "memory",
        f"A table of 500,000 x 50 needs {measure_table_memory():.2f} times its own size.",
    )


if __name__ == "__main__":
    main()
