"""Clicks from raw requests, against clicks from hand-built features, on a homepage simulator.

    python scripts/raw_requests.py SIMULATOR.py [--seeds 100 110] [--horizon 20000]

The simulator module defines World(seed, horizon). World.sample_request(step) returns the raw request, the
hand-built feature matrix and the click probabilities of World.items, which are dicts with a name, a category
and a price. Both variants of an agent see the same requests and the same random numbers for clicks.
"""

import argparse
import runpy
from collections.abc import Callable
from typing import Any

import numpy as np
from benchmark_pages import write_table
from scipy import stats
from tabulate import tabulate

from bandit_agents import AutoSelect, LiveAgent, pools

POOLS: dict[str, Callable[[], Any]] = {"default": pools.default, "confidence_grid": pools.confidence_grid}


def measure_click_rate(simulation: Any, live: LiveAgent, is_raw: bool, horizon: int, seed: int) -> float:
    """Return the expected clicks for each 100 requests."""
    total = 0.0
    for step, draw in enumerate(np.random.default_rng([seed, 1]).random(horizon)):
        request, features, probabilities = simulation.sample_request(step)
        if is_raw:
            actions = {
                item["name"]: {"category": item["category"], "price": item["price"]}
                for item in simulation.items
            }
            decision = live.decide(request, actions=actions)
            index = list(actions).index(decision.action)
        else:
            index = (decision := live.decide(features)).action
        live.resolve(decision, float(draw < probabilities[index]))
        total += probabilities[index]
    return 100 * total / horizon


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulator")
    parser.add_argument("--seeds", type=int, nargs=2, default=(100, 110), metavar=("START", "STOP"))
    parser.add_argument("--horizon", type=int, default=20_000)
    parser.add_argument("--pools", nargs="+", choices=POOLS, default=list(POOLS))
    parser.add_argument("--no-table", action="store_true", help="only print the results")
    arguments = parser.parse_args()
    create_simulation, horizon, rows = runpy.run_path(arguments.simulator)["World"], arguments.horizon, []
    for name in arguments.pools:
        rates = []
        for seed in range(*arguments.seeds):
            agents = [LiveAgent(AutoSelect(POOLS[name](), seed=seed)) for _ in range(2)]
            rates.append(
                [
                    measure_click_rate(create_simulation(seed, horizon), live, is_raw, horizon, seed)
                    for live, is_raw in zip(agents, (False, True), strict=True)
                ]
            )
            print(name, seed, np.round(rates[-1], 2), flush=True)
        built, raw = np.transpose(rates)
        margin = stats.t.ppf(0.975, len(raw) - 1) * stats.sem(raw - built) / built.mean()
        ratio = f"{raw.mean() / built.mean():.3f} ± {margin:.3f}"
        rows.append([f"`pools.{name}()`", f"{built.mean():.2f}", f"{raw.mean():.2f}", ratio])
    headers = ["pool of `AutoSelect`", "hand-built features", "raw requests", "raw / hand-built"]
    print(table := tabulate(rows, headers, "github", disable_numparse=True))
    if not arguments.no_table:
        write_table("live", "raw-requests", table)


if __name__ == "__main__":
    main()
