"""Time the agents, and write the tables of docs/benchmarks/speed.md: python scripts/benchmark.py [PART ...]

Times are CPU times. Compare figures from one run only. `peers` needs the libraries in peers.py.
"""

import argparse
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial

import gymnasium as gym
import numpy as np
import peers
from benchmark_pages import write_table
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import bandit_agents as agents
import bandit_envs  # noqa: F401
from bandit_agents import AutoSelect, DynamicBalancing, pools

SELECTOR_NAMES = [
    "AutoSelect", "DynamicBalancing", "AdversarialBalancing", "ALEXP", "D3RB", "ED2RB", "Corral",
    "StochasticCorral", "EXP3Selector", "UCBSelector", "GreedySelector",
]  # fmt: skip
LEARNER_NAMES = ["OFUL", "Greedy", "LinTS", "SelfTestingOFUL", "UCB", "Uniform"]
TEXTBOOK = {"noise_std": 1.0, "theta_bound": 1.0, "regularization": 1.0}
MAX_OBSERVATION_BYTES = 2**26


def create_problem(action_count, dim, action_set="fresh", true_dim=None):
    """Return pairs of an observation and its mean rewards, which a run cycles through."""
    rng = np.random.default_rng(0)
    count = 1 if action_set == "fixed" else min(500, MAX_OBSERVATION_BYTES // (8 * action_count * dim))
    observations, theta = (
        rng.standard_normal((count, action_count, dim)),
        rng.standard_normal(true_dim or dim),
    )
    observations /= np.linalg.norm(observations, axis=2, keepdims=True)
    means = observations[:, :, : len(theta)] @ theta / np.linalg.norm(theta)
    return list(zip(observations, means.tolist(), strict=True))


def time_run(agent, problem, round_count, max_seconds):
    """Return the microseconds of act + update a round."""
    if hasattr(agent, "convert_observation"):
        problem = [(agent.convert_observation(obs), means) for obs, means in problem[:20]]
    noises = np.random.default_rng(1).normal(0, 0.3, round_count).tolist()
    rounds, played, start = zip(itertools.cycle(problem), noises, strict=False), 0, time.process_time()
    while played < round_count and time.process_time() - start < max_seconds:
        for (obs, means), noise in itertools.islice(rounds, 1 + played // 4):
            action = agent.act(obs)
            agent.update(obs, action, means[action] + noise)
            played += 1
    return 1e6 * (time.process_time() - start) / played


def time_agents(factories, problem, round_count=5000, repeats=3, max_seconds=0.7):
    """Return each agent's fastest run. Runs are interleaved, so that a change of load skews no ratio."""
    for create_agent in factories:
        time_run(create_agent(), problem, 40, np.inf)  # loads the kernels
    runs = [
        [time_run(create(), problem, round_count, max_seconds) for create in factories]
        for _ in range(repeats)
    ]
    return np.min(runs, axis=0)


def create_named_agent(name):
    if name in LEARNER_NAMES:
        return getattr(agents, name)(seed=0)
    return getattr(agents, name)(
        pools.confidence_grid(), seed=0, **{"horizon": 5000} if "Corral" in name else {}
    )


def list_selector_factories(create_pool, *arguments):
    return [
        lambda cls=cls, settings=settings: cls(create_pool(*arguments, **settings), seed=0)
        for cls, settings in [(AutoSelect, {}), (AutoSelect, TEXTBOOK), (DynamicBalancing, TEXTBOOK)]
    ]


def format_table(rows, headers):
    return tabulate(rows, headers, "github", disable_numparse=True)


def format_time(microseconds, reference=None):
    text = f"{microseconds:,.0f}" if microseconds >= 20 else f"{microseconds:.1f}"
    return text if reference is None else f"{text} ({microseconds / reference:,.2f}x)"


def measure_targets():
    rows = []
    for count, dim, action_set in [
        (100, 10, "fresh"),
        (100, 10, "fixed"),
        (1000, 100, "fresh"),
        (1000, 100, "fixed"),
    ]:
        factories = [partial(peers.NumpyLinUCB, count, dim), *list_selector_factories(pools.confidence_grid)]
        times = time_agents(factories, create_problem(count, dim, action_set), max_seconds=1.0)
        rows.append(
            [f"ten scales, {count} x {dim}, {action_set}", *(format_time(t, times[0]) for t in times)]
        )
    for count, action_set in [(20, "fresh"), (500, "fixed")]:
        factories = [partial(peers.NumpyLinUCB, count, 128), *list_selector_factories(pools.nested, 128)]
        times = time_agents(factories, create_problem(count, 128, action_set, true_dim=4))
        rows.append([f"nested, {count} x 128, {action_set}", *(format_time(t, times[0]) for t in times)])
    return format_table(
        rows, ["us a round", "NumPy LinUCB", "AutoSelect", "AutoSelect, textbook", "balancing, textbook"]
    )


def measure_peers():
    columns, libraries = [], []
    for library in peers.LIBRARIES:
        try:
            library(2, 2)
            libraries.append(library)
        except ModuleNotFoundError as error:
            print(f"{library.__name__} is omitted: {error}")
    for shape in [(100, 10), (1000, 100)]:
        factories = [
            partial(create_named_agent, "AutoSelect"),
            *(partial(cls, *shape) for cls in libraries),
        ]
        times = time_agents(factories, create_problem(*shape), repeats=2, max_seconds=1.0)
        columns.append([format_time(each, times[0]) for each in times])
    names = ["AutoSelect over ten", *(library.__name__ for library in libraries)]
    return format_table(zip(names, *columns, strict=True), ["us a round", "100 x 10", "1000 x 100"])


def measure_agents():
    names, large = LEARNER_NAMES + SELECTOR_NAMES, create_problem(300, 45)
    problems = {
        "7 x 5": create_problem(7, 5),
        "300 x 45": large,
        "float32": [(obs.astype(np.float32), means) for obs, means in large],
        "column order": [(np.asfortranarray(obs), means) for obs, means in large],
    }
    factories = [partial(create_named_agent, name) for name in names]
    columns = [map(format_time, time_agents(factories, each, 3000, 2, 0.2)) for each in problems.values()]
    return format_table(zip(names, *columns, strict=True), ["us a round", *problems])


def measure_other_learners():
    rows = []
    for name in ["BallOFUL", "BallLinTS", "LSVIUCB"]:
        env_id, settings = (
            ("LinearMDP-v0", {}) if name == "LSVIUCB" else ("LinearBandit-v0", {"action_set": "ball"})
        )
        rows.append([name])
        for dim in (5, 45):
            for step_count in (40, 2000):  # the first run loads the kernels
                env, start = gym.make(env_id, dim=dim, horizon=10**6, **settings), time.process_time()
                agents.run_agent(getattr(agents, name)(seed=0), env, step_count, seed=0)
            rows[-1].append(format_time((time.process_time() - start) * 1e6 / step_count))
    return format_table(rows, ["us a step, with the environment", "dimension 5", "dimension 45"])


def measure_growth():
    base, rows = {"actions": 100, "dimension": 10, "sub-agents": 10, "rounds": 5000}, []
    for enlarged in [None, *base]:
        count, dim, size, round_count = (
            value * (10 if name == enlarged else 1) for name, value in base.items()
        )
        factories = list_selector_factories(pools.confidence_grid, size)[:2]
        times = time_agents(factories, create_problem(count, dim), round_count, 2, np.inf)
        rows.append([count, dim, size, round_count, *map(format_time, times)])
    return format_table(rows, [*base, "AutoSelect", "AutoSelect, textbook"])


def time_process(program, cache_directory):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-c", program], check=True, env=os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    )
    return f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]):.1f}"


def measure_start():
    program = (
        "import numpy as np, bandit_agents as b\n"
        "agent = b.AutoSelect({})\n"
        "for obs in np.random.default_rng(0).random((60, {}, 32)):\n"
        "    agent.update(obs, agent.act(obs), obs[0, 0])"
    )
    rows = []
    for pool, action_count in [
        ("b.pools.nested(32)", 9),
        ("b.pools.nested(32)", 100),
        ("b.pools.default()", 9),
    ]:
        with tempfile.TemporaryDirectory() as cache_directory:
            times = [time_process(program.format(pool, action_count), cache_directory) for _ in range(2)]
        rows.append([f"`AutoSelect({pool[2:]})`, {action_count} actions", *times])
    return format_table(rows, ["seconds for 60 rounds", "first process", "later processes"])


PARTS = {
    "targets": measure_targets,
    "peers": measure_peers,
    "agents": measure_agents,
    "other-learners": measure_other_learners,
    "growth": measure_growth,
    "start": measure_start,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default all")
    parser.add_argument("--print-only", action="store_true", help="leave the page as it is")
    options = parser.parse_args()
    with threadpool_limits(1):
        for part in options.parts or PARTS:
            print(table := PARTS[part](), end="\n\n", flush=True)
            if not options.print_only:
                write_table("speed", part, table)
