"""Regret of Stable-Baselines3's PPO on two environments at their default sizes, against uniform play.

Each seed is a new problem instance. Regret is per step, on fresh draws after training.
"""

import argparse
from typing import Any

import numpy as np
import torch
from benchmark_pages import write_table
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from tabulate import tabulate

from bandit_agents import Uniform

ENV_COUNT = 32
EVALUATION_STEPS = 100  # of each sub-environment


class RowScoreExtractor(BaseFeaturesExtractor):
    """One linear score for each action's row. A flat network must learn the same weights for every row."""

    def __init__(self, space: Any) -> None:
        n_actions, dim = space.shape
        super().__init__(space, features_dim=n_actions)
        self.score = torch.nn.Linear(dim, 1)

    def forward(self, observations: torch.Tensor) -> Any:
        return self.score(observations).squeeze(-1)


SETTINGS: dict[str, dict[str, Any]] = {
    "NestedLinearBandit-v0": {
        "gamma": 0.0,  # A bandit's action has no later effect.
        "learning_rate": 2e-2,
        "policy_kwargs": {"features_extractor_class": RowScoreExtractor, "net_arch": []},
    },
    "LinearMDP-v0": {"gamma": 1.0, "learning_rate": 3e-3},
}


def measure_regret(agent: Any, envs: Any, seed: int, deterministic: bool) -> float:
    envs.seed(seed)
    obs, regrets = envs.reset(), []
    for _ in range(EVALUATION_STEPS):
        obs, _, _, infos = envs.step(agent.predict(obs, deterministic=deterministic)[0])
        regrets += [info["regret"] for info in infos]
    return float(np.mean(regrets))


def compare_with_uniform(env_id: str, seed: int, step_count: int) -> tuple[float, float, float]:
    envs = make_vec_env(f"bandit_envs:{env_id}", ENV_COUNT, env_kwargs={"instance_seed": seed})
    model = PPO("MlpPolicy", envs, n_steps=64, batch_size=512, n_epochs=4, seed=seed, **SETTINGS[env_id])
    ppo_regret = measure_regret(model.learn(step_count), envs, 10_000 + seed, deterministic=True)
    uniform_regret = measure_regret(Uniform(seed), envs, 10_000 + seed, deterministic=False)
    return ppo_regret, uniform_regret, ppo_regret / uniform_regret


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100_000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    rows = []
    for env_id in SETTINGS:
        results = np.array([compare_with_uniform(env_id, seed, arguments.steps) for seed in seeds])
        margins = stats.t.ppf(0.975, len(seeds) - 1) * stats.sem(results)
        rows.append(
            [
                env_id,
                *(
                    f"{mean:.3f} ± {margin:.3f}"
                    for mean, margin in zip(results.mean(0), margins, strict=True)
                ),
            ]
        )
    table = tabulate(rows, ["environment", "PPO", "uniform play", "ratio"], "github")
    print(table)
    write_table("rl-training", "ppo", table)


if __name__ == "__main__":
    main()
