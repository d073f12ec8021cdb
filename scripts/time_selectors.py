"""Time each published selector's own work, and Corral beside coba's (pip install coba), in CPU time.

Writes two tables of docs/benchmarks/speed.md.
"""

import time
from functools import partial

import coba
import numpy as np
from benchmark import SELECTOR_NAMES, create_problem, format_table, format_time, time_agents
from benchmark_pages import write_table
from threadpoolctl import threadpool_limits

import bandit_agents as agents

CORRAL_ROUNDS = 300


class ConstantAgent:
    def act(self, obs):
        return 0

    def update(self, obs, action, reward):
        pass

    def regret_bound(self):
        return 1.0

    def lower_bound(self, obs, action):
        return -1.0


def measure_overheads(round_count=20_000):
    def create_selector(name):
        settings = {"horizon": round_count} if "Corral" in name else {}
        return getattr(agents, name)([ConstantAgent() for _ in range(10)], seed=0, **settings)

    names = [name for name in SELECTOR_NAMES if name not in ("AutoSelect", "ALEXP")]
    factories = [ConstantAgent, *(partial(create_selector, name) for name in names)]
    baseline, *times = time_agents(factories, [(None, [0.0])], round_count)
    rows = [[name, format_time(each - baseline)] for name, each in zip(names, times, strict=True)]
    return format_table(rows, ["over ten constant sub-agents", "us a round"])


def time_coba_corral(problem, mode):
    learners = [coba.LinUCBLearner(scale, seed=1) for scale in np.geomspace(0.01, 1, 10).tolist()]
    corral = coba.CorralLearner(learners, T=CORRAL_ROUNDS, mode=mode, seed=1)
    rounds = [(list(map(tuple, obs.tolist())), means) for obs, means in problem[:CORRAL_ROUNDS]]
    start = time.process_time()
    for actions, means in rounds:
        action, probability, extra = corral.predict(None, actions)
        reward = (means[actions.index(action)] + 1) / 2  # it needs rewards in [0, 1]
        corral.learn(None, action, reward, probability, **extra)
    return 1e6 * (time.process_time() - start) / len(rounds)


def measure_corral():
    problem = create_problem(100, 10)
    cases = {
        "defaults": ({}, "importance"),
        "`share_data=True`": ({"share_data": True}, "off-policy"),
        "`importance_weighted=True`": ({"importance_weighted": True}, "importance"),
    }
    factories = [
        lambda settings=settings: agents.Corral(
            agents.pools.confidence_grid(), horizon=5000, seed=0, **settings
        )
        for settings, _ in cases.values()
    ]
    times = time_agents(factories, problem)
    rows = [
        [label, format_time(own, times[0]), mode, format_time(time_coba_corral(problem, mode), own)]
        for (label, (_, mode)), own in zip(cases.items(), times, strict=True)
    ]
    return format_table(rows, ["Corral", "us a round", "coba's mode", "coba's us a round"])


if __name__ == "__main__":
    with threadpool_limits(1):
        for name, measure in [("overheads", measure_overheads), ("corral", measure_corral)]:
            print(table := measure(), end="\n\n", flush=True)
            write_table("speed", name, table)
