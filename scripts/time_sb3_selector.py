"""Steps per CPU second of SB3Selector over four equal models, relative to one such model's own learn()."""

import time
from typing import Any

import numpy as np
import torch
from benchmark_pages import write_table
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from tabulate import tabulate

from bandit_agents.adapters import SB3Selector

REPEAT_COUNT = 5
# algorithm, environment, sub-environments, steps of one run, settings
CASES: list[tuple[Any, str, int, int, dict[str, Any]]] = [
    (PPO, "CartPole-v1", 8, 4096, {"n_steps": 128, "batch_size": 256}),
    (A2C, "CartPole-v1", 4, 2000, {}),
    (DQN, "CartPole-v1", 1, 1200, {"learning_starts": 0, "buffer_size": 10_000}),
    (SAC, "Pendulum-v1", 4, 1600, {"learning_starts": 0, "buffer_size": 10_000, "train_freq": 8}),
]


def measure_speed(learner: Any, step_count: int) -> float:
    start = time.process_time()
    learner.learn(step_count)
    return learner.num_timesteps / (time.process_time() - start)


def main() -> None:
    torch.set_num_threads(1)
    rows = []
    for algorithm, env_id, env_count, step_count, settings in CASES:
        env = make_vec_env(env_id, env_count)
        single, *pool = [
            algorithm("MlpPolicy", env, device="cpu", seed=seed, **settings) for seed in range(5)
        ]
        single.set_logger(Logger(None, []))
        learners = single, SB3Selector(pool, env)
        # The runs alternate, and the first pair is a warm-up.
        speeds = np.array(
            [[measure_speed(each, step_count) for each in learners] for _ in range(REPEAT_COUNT + 1)]
        )
        ratios = speeds[1:, 1] / speeds[1:, 0]
        summary = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
        rows.append(
            [algorithm.__name__, f"{env_count} x {env_id}", f"{np.median(speeds[1:, 0]):,.0f}", summary]
        )
    table = tabulate(
        rows, ["algorithm", "environments", "one model: steps/s", "selector / one model"], "github"
    )
    print(table)
    write_table("rl-training", "speed", table)


if __name__ == "__main__":
    main()
