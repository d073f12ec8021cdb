"""Bias and interval coverage of the log estimates, on simulated logs whose true values are known.

Each log has 4 actions, 2 kinds of user and 0/1 rewards. A frozen policy's true value is exact. A learning
agent's is its mean reward when it runs live for as many rounds as the replay gave it.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from benchmark_pages import write_table
from tabulate import tabulate

from bandit_agents import OFUL
from bandit_agents.core.arrays import Floats
from bandit_agents.data import Estimate, Log, evaluate_policy, replay_agent

LOG_COUNT, ROW_COUNT, REPEATS = 400, 2000, 5
MEANS = np.array([[0.2, 0.7, 0.4, 0.3], [0.6, 0.1, 0.3, 0.5]])
TARGET_POLICY = np.array([[0.1, 0.6, 0.2, 0.1], [0.7, 0.0, 0.1, 0.2]])
UNIFORM_POLICY = np.full((2, 4), 0.25)
SKEWED_POLICY = np.array([[0.7, 0.1, 0.1, 0.1], [0.1, 0.5, 0.3, 0.1]])
CONTEXTS = np.eye(2)
SETTINGS = {
    "uniform": (UNIFORM_POLICY, MEANS),
    "skewed": (SKEWED_POLICY, MEANS),
    "skewed, rare clicks": (SKEWED_POLICY, MEANS / 50),
}


def simulate_log(logging_policy: Floats, means: Floats, row_count: int, rng: np.random.Generator) -> Log:
    users = rng.integers(2, size=row_count)
    actions = (rng.random((row_count, 1)) > logging_policy[users].cumsum(axis=1)[:, :-1]).sum(axis=1)
    rewards = (rng.random(row_count) < means[users, actions]).astype(float)
    propensities = logging_policy[users, actions]
    return Log(actions, rewards, propensities, list("abcd"), lambda rows: CONTEXTS[users[rows]])


def create_agent(seed: int) -> OFUL:
    settings = {"noise_std": 1.0, "theta_bound": 1.0, "regularization": 1.0}
    return OFUL(confidence_scale=0.2, n_actions=4, seed=seed, **settings)


def measure_live_reward(means: Floats, round_count: int, rng: np.random.Generator) -> float:
    agent, total = create_agent(int(rng.integers(2**31))), 0.0
    for user in rng.integers(2, size=round_count):
        action = agent.act(CONTEXTS[user])
        agent.update(CONTEXTS[user], action, float(rng.random() < means[user, action]))
        total += means[user, action]
    return total / round_count


def summarize_estimates(
    estimates: list[Estimate], true_value: float, true_variance: float = 0.0
) -> list[str]:
    errors = np.array([estimate.value - true_value for estimate in estimates])
    margin = 1.96 * np.sqrt(errors.var(ddof=1) / len(errors) + true_variance)
    coverage = np.mean([estimate.low <= true_value <= estimate.high for estimate in estimates])
    return [f"{true_value:.4f}", f"{errors.mean():+.4f} ± {margin:.4f}", f"{coverage:.1%}"]


def measure_replay(
    logs: list[Log], means: Floats, horizon: int | None, rng: np.random.Generator
) -> list[str]:
    values = [
        replay_agent(log, create_agent, REPEATS, seed, horizon=horizon) for seed, log in enumerate(logs)
    ]
    round_count = round(float(np.mean([value.rounds for value in values])))
    live_rewards = np.array([measure_live_reward(means, round_count, rng) for _ in range(5 * len(logs))])
    estimates = [value.reward for value in values]
    return summarize_estimates(estimates, live_rewards.mean(), live_rewards.var() / len(live_rewards))


def measure_setting(logging_policy: Floats, means: Floats, log_count: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(3)
    logs = [simulate_log(logging_policy, means, ROW_COUNT, rng) for _ in range(log_count)]
    values = [evaluate_policy(log, lambda obs: obs @ TARGET_POLICY) for log in logs]
    true_value = float((TARGET_POLICY * means).sum() / 2)
    yield ["IPS", *summarize_estimates([value.ips for value in values], true_value)]
    yield [
        "self-normalised IPS",
        *summarize_estimates([value.self_normalised for value in values], true_value),
    ]
    yield ["doubly robust", *summarize_estimates([value.doubly_robust for value in values], true_value)]
    yield ["replay, runs share all rows", *measure_replay(logs, means, None, rng)]
    long_logs = [simulate_log(logging_policy, means, REPEATS * ROW_COUNT, rng) for _ in range(log_count)]
    horizon = round(ROW_COUNT * logging_policy.min())
    yield ["replay, runs divide the rows", *measure_replay(long_logs, means, horizon, rng)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=LOG_COUNT, help="only the default writes the page")
    log_count = parser.parse_args().logs
    rows = [
        [name, *row] for name, setting in SETTINGS.items() for row in measure_setting(*setting, log_count)
    ]
    headers = ["log", "estimate", "true value", "bias (95%)", "coverage"]
    table = tabulate(rows, headers, "github", disable_numparse=True)
    print(table)
    if log_count == LOG_COUNT:
        write_table("replay", "coverage", table)


if __name__ == "__main__":
    main()
