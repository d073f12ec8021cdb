"""Estimates of the uniform policy's click rate on logs of the Open Bandit Dataset."""

import argparse
from pathlib import Path

from benchmark_pages import write_table
from tabulate import tabulate

from bandit_agents import Uniform
from bandit_agents.data import Estimate, compare_on_log, read_log


def format_estimate(estimate: Estimate) -> str:
    return f"{estimate.value:.4g} [{estimate.low:.4g}, {estimate.high:.4g}]"


def evaluate_log(path: Path) -> list[str]:
    log = read_log(path, "item_id", "click", "propensity_score", encode=True)
    comparison = compare_on_log(log, {"Uniform": lambda seed: Uniform(seed, n_actions=log.n_actions)})
    value = comparison.policies["Uniform"]
    return [
        f"{log.rewards.sum():.0f}",
        format_estimate(value.ips),
        format_estimate(value.self_normalised),
        f"{value.ips.effective_size:,.0f}",
        f"{comparison.agents['Uniform'].rounds:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uniform_log", type=Path, help="random/men/men.csv")
    parser.add_argument("thompson_log", type=Path, help="bts/men/men.csv")
    options = parser.parse_args()
    rows = [
        ["uniform", *evaluate_log(options.uniform_log)],
        ["Thompson sampling", *evaluate_log(options.thompson_log)],
    ]
    headers = [
        "log",
        "clicks",
        "uniform policy, IPS",
        "self-normalised IPS",
        "effective rows",
        "rounds for an agent",
    ]
    table = tabulate(rows, headers, "github", disable_numparse=True)
    print(table)
    write_table("replay", "open-bandit", table)


if __name__ == "__main__":
    main()
