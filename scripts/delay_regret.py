"""Regret when rewards come 0, 10 and 100 rounds late.

The problem is NestedLinearBandit-v0 (32 features, 4 of them used, 10 actions, noise 0.3), a new instance for
each seed. Selectors get pools.nested(32), and the lone OFUL all 32 features.
"""

import argparse
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from benchmark_pages import write_table
from scipy import stats
from tabulate import tabulate

from bandit_agents import ED2RB, OFUL, AutoSelect, Corral, DynamicBalancing, LiveAgent, pools
from bandit_envs import DelayedReward

DIM, NOISE_STD, HORIZON, DELAYS = 32, 0.3, 5000, (0, 10, 100)
AGENT_FACTORIES: dict[str, Callable[[list[OFUL], int], Any]] = {
    "AutoSelect": lambda pool, seed: AutoSelect(pool, seed=seed),
    "DynamicBalancing": lambda pool, seed: DynamicBalancing(pool, seed=seed),
    "ED2RB": lambda pool, seed: ED2RB(pool, seed=seed),
    "Corral": lambda pool, seed: Corral(pool, horizon=HORIZON, seed=seed),
    "OFUL": lambda pool, seed: OFUL(noise_std=NOISE_STD, seed=seed),
}


def measure_regret(name: str, delay: int, seed: int) -> float:
    problem = gym.make(
        "NestedLinearBandit-v0", dim=DIM, true_dim=4, n_actions=10, noise_std=NOISE_STD, horizon=HORIZON,
        instance_seed=seed,
    )  # fmt: skip
    env = DelayedReward(problem, delay)
    live = LiveAgent(AGENT_FACTORIES[name](pools.nested(DIM, noise_std=NOISE_STD), seed))
    obs, decisions, total = env.reset(seed=seed)[0], [], 0.0
    for _ in range(HORIZON):
        decisions.append(live.decide(obs))
        obs, _, _, _, info = env.step(decisions[-1].action)
        total += info["regret"]
        for step, reward in info["arrivals"]:
            live.resolve(decisions[step], reward)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    rows = []
    for name in AGENT_FACTORIES:
        totals = np.array([[measure_regret(name, delay, seed) for seed in seeds] for delay in DELAYS])
        margins = stats.t.ppf(0.975, len(seeds) - 1) * stats.sem(totals, axis=1)
        rows.append(
            [
                name,
                *(
                    f"{mean:.0f} ± {margin:.0f}"
                    for mean, margin in zip(totals.mean(axis=1), margins, strict=True)
                ),
            ]
        )
    print(table := tabulate(rows, ["agent", *(f"delay {delay}" for delay in DELAYS)], "github"))
    write_table("live", "delay-regret", table)


if __name__ == "__main__":
    main()
