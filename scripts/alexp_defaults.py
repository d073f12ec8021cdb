"""Regret of ALEXP and the explore-first learners on their defaults: units, outliers, drift, rare rewards."""

import numpy as np
from paper_claims import format_mean, publish_table
from threadpoolctl import threadpool_limits

from bandit_agents import ALEXP, ExploreThenCommit, ExploreThenSelect, Uniform, pools

SEEDS = range(6)
ROUND_COUNT, ACTION_COUNT, DIM, NOISE_STD = 2000, 15, 16, 0.4
MAPS = np.arange(DIM).reshape(-1, 4).tolist()
AGENTS = {
    "`ALEXP(pools.nested(16))`": lambda seed: ALEXP(pools.nested(DIM), seed=seed),
    "`ExploreThenSelect`": lambda seed: ExploreThenSelect(MAPS, explore_rounds=30, seed=seed),
    "`ExploreThenCommit`": lambda seed: ExploreThenCommit(MAPS, explore_rounds=30, seed=seed),
    "`Uniform`": lambda seed: Uniform(seed=seed),
}
# Keywords of measure_regret. The first is the reference of the ratios.
CONDITIONS = {
    "unit scale": {},
    "rewards x 0.003": {"reward_scale": 0.003},
    "rewards x 40 - 700": {"reward_scale": 40, "reward_offset": -700},
    "columns shifted, in units from 0.01 to 10,000": {"transform_columns": True},
    "a reward of -9,999 in round 1": {"corrupt_round": 0},
    "a reward of -9,999 in round 200": {"corrupt_round": 199},
    "the 2,000 rounds after the coefficients change sign": {"sign_change_round": ROUND_COUNT},
}


def draw_problem(seed, round_count):
    """Return standard normal features, and mean rewards of variance 1 that depend on the first three."""
    rng = np.random.default_rng([seed, 1])
    theta = rng.standard_normal(3)
    features = rng.standard_normal((round_count, ACTION_COUNT, DIM))
    return rng, features, features[..., :3] @ theta / np.linalg.norm(theta)


def play_rounds(agent, features, rewards):
    actions = []
    for obs, round_rewards in zip(features, rewards, strict=True):
        actions.append(agent.act(obs))
        agent.update(obs, actions[-1], round_rewards[actions[-1]])
    return np.arange(len(actions)), actions


def measure_regret(
    agent,
    seed,
    reward_scale=1,
    reward_offset=0,
    transform_columns=False,
    corrupt_round=None,
    sign_change_round=0,
):
    """Return the regret of the last ROUND_COUNT rounds, at unit scale."""
    rng, features, means = draw_problem(seed, sign_change_round + ROUND_COUNT)
    means[:sign_change_round] *= -1
    rewards = reward_scale * (means + NOISE_STD * rng.standard_normal((len(means), 1))) + reward_offset
    if transform_columns:
        features = (features + rng.uniform(-20, 20, DIM)) * rng.permutation(np.geomspace(0.01, 1e4, DIM))
    if corrupt_round is not None:
        rewards[corrupt_round] = -9999
    played = play_rounds(agent, features, rewards)
    return (means.max(axis=1) - means[played])[-ROUND_COUNT:].sum()


def measure_click_rate(agent, seed):
    """Return the clicks per 1,000 rounds in the second half of 8,000 rounds. Uniform play gets 5."""
    rng, features, means = draw_problem(seed, 8000)
    rates = 0.005 * np.exp(means - 0.5)
    played = play_rounds(agent, features, (rng.random((len(rates), 1)) < rates).astype(float))
    return 1000 * rates[played][4000:].mean()


def main():
    columns = []
    for create_agent in AGENTS.values():
        regrets = [
            [measure_regret(create_agent(s), s, **each) for s in SEEDS] for each in CONDITIONS.values()
        ]
        column = [f"{format_mean(each)} ({np.mean(each) / np.mean(regrets[0]):.2f})" for each in regrets]
        columns.append([*column, format_mean([measure_click_rate(create_agent(s), s) for s in SEEDS], 1)])
    labels = [*CONDITIONS, "rare clicks: clicks per 1,000 rounds"]
    publish_table("defaults", zip(labels, *columns, strict=True), ["", *AGENTS], page="alexp")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
