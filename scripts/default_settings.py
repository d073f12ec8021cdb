"""Measure how default agents cope with units, outliers and drift, and write it to docs/benchmarks/regret.md.

python scripts/default_settings.py --seeds 6
"""

import argparse

import numpy as np
import pandas as pd
from benchmark_pages import write_table
from leaderboard import compute_ratio
from tabulate import tabulate

from bandit_agents import OFUL, AutoSelect, pools

ACTION_COUNT, DIM, NOISE_STD, ROUNDS = 15, 16, 0.4, 2000
AGENTS = {
    "`AutoSelect(pools.nested(16))`": lambda seed: AutoSelect(pools.nested(DIM), seed=seed),
    "`OFUL()`": lambda seed: OFUL(seed=seed),
}
# Each case is a set of arguments of ``compute_regret``.
CASES = {
    "rewards x 0.003": {"reward_scale": 0.003},
    "rewards x 40 - 700": {"reward_scale": 40, "reward_shift": -700},
    "columns shifted, in units from 0.01 to 10,000": {"has_raw_columns": True},
    "one reward of -9,999, in one of the first 200 rounds": {"corrupt_reward": -9999.0},
    "the 2,000 rounds after the coefficients change sign": {"changes_sign": True},
    "the coefficients rotate by 45 degrees in all": {"rotation": np.pi / 4},
}


def compute_regret(
    agent, seed, reward_scale=1, reward_shift=0, has_raw_columns=False, corrupt_reward=None,
    changes_sign=False, rotation=0.0,
):  # fmt: skip
    """Return the regret of the last ROUNDS rounds, in the units of the unscaled problem."""
    rng, basis = np.random.default_rng(seed), np.zeros((2, DIM))
    basis[:, :3] = np.linalg.qr(rng.standard_normal((3, 2)))[0].T
    units, shifts, corrupt_round = 10 ** rng.uniform(-2, 4, DIM), rng.normal(0, 5, DIM), rng.integers(200)
    regrets = []
    for t in range(ROUNDS * (1 + changes_sign)):
        features, angle = (
            rng.standard_normal((ACTION_COUNT, DIM)),
            rotation * t / ROUNDS + np.pi * (t >= ROUNDS),
        )
        means = features @ ([np.cos(angle), np.sin(angle)] @ basis)
        obs = (features + shifts) * units if has_raw_columns else features
        action = agent.act(obs)
        reward = (means[action] + NOISE_STD * rng.standard_normal()) * reward_scale + reward_shift
        agent.update(obs, action, corrupt_reward if corrupt_reward and t == corrupt_round else reward)
        regrets.append(means.max() - means[action])
    return sum(regrets[-ROUNDS:])


def collect_regrets(create_agent, label, arguments, seeds):
    regrets = [compute_regret(create_agent(seed), seed, **arguments) for seed in seeds]
    return pd.DataFrame({"agent": label, "seed": seeds, "final": regrets})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=6)
    seeds, columns = range(parser.parse_args().seeds), []
    for create_agent in AGENTS.values():
        unit = collect_regrets(create_agent, "unit", {}, seeds)
        ratios = [
            compute_ratio(pd.concat([unit, collect_regrets(create_agent, label, arguments, seeds)]), label)
            for label, arguments in CASES.items()
        ]
        columns.append([f"regret {unit['final'].mean():.1f}", *map(str, ratios)])
    rows = zip(["unit scale", *CASES], *columns, strict=True)
    write_table("regret", "defaults", tabulate(rows, [f"{len(seeds)} seeds", *AGENTS], "github"))
