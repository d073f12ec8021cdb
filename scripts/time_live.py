"""The cost of a durable decide + resolve, and the throughput of 1, 2 and 4 processes that share a store.

    python scripts/time_live.py [--directory DIRECTORY] [--rounds 1000] [--seconds 1.5] [--cpu-time]

Run it on an idle machine. The directory must be on the disk of interest.
"""

import argparse
import itertools
import multiprocessing
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from benchmark_pages import write_table
from tabulate import tabulate

from bandit_agents import AutoSelect, LiveAgent, RequestAgent, SQLiteStore, pools

BLOCK_SIZE = 50
CATALOG = {f"sku-{index}": {"category": "abcd"[index % 4], "price": 10 * 1.2**index} for index in range(20)}


class Workload(NamedTuple):
    create_agent: Callable[[], Any]
    sample_observation: Callable[[np.random.Generator], Any]
    keywords: dict[str, Any]


def sample_request(rng: np.random.Generator) -> dict[str, Any]:
    country, device = f"country-{rng.integers(5)}", f"device-{rng.integers(3)}"
    return {
        "country": country,
        "device": device,
        "age": int(rng.integers(18, 63)),
        "income": rng.lognormal(10),
    }


WORKLOADS = {
    "10 x 32 array": Workload(
        lambda: AutoSelect(pools.nested(32), seed=0), lambda rng: rng.normal(size=(10, 32)) / 32**0.5, {}
    ),
    "raw request, 20 items": Workload(
        lambda: AutoSelect(pools.default(), seed=0), sample_request, {"actions": CATALOG}
    ),
}


def open_agent(workload: Workload, path: Path, sync: bool) -> LiveAgent:
    store = SQLiteStore(path, sync=sync)
    return LiveAgent(workload.create_agent(), store=store, reward_timeout=600, default_reward=0, seed=0)


def measure_row_bytes(path: Path) -> list[int]:
    """Return the mean size of a decision and of a reward, counting 8 bytes for a number."""
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT * FROM events WHERE kind = ?"
        tables = [database.execute(query, [kind]).fetchall() for kind in ("decision", "reward")]
    sizes = [
        [
            len(cell) if isinstance(cell, str | bytes) else 8
            for row in rows
            for cell in row
            if cell is not None
        ]
        for rows in tables
    ]
    return [sum(cells) // len(rows) for cells, rows in zip(sizes, tables, strict=True)]


def measure_latency(
    name: str, sync: bool, directory: Path, round_count: int, clock: Callable[[], float]
) -> dict[str, Any]:
    """Time the compared variants in alternating blocks of rounds, on the same observations and rewards."""
    workload, rng, path = WORKLOADS[name], np.random.default_rng(0), directory / "state.db"
    steps = [
        (workload.sample_observation(rng), float(rng.random() < 0.1)) for _ in range(BLOCK_SIZE + round_count)
    ]
    bare = RequestAgent(workload.create_agent()) if workload.keywords else workload.create_agent()
    database = sqlite3.connect(directory / "bare.db", isolation_level=None)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
    database.execute("CREATE TABLE t (data BLOB)")
    stored, in_memory, blobs = open_agent(workload, path, sync), LiveAgent(workload.create_agent()), []
    variants: dict[str, Callable[[Any, float], Any]] = {
        "store": lambda obs, reward: stored.resolve(stored.decide(obs, **workload.keywords), reward),
        "memory": lambda obs, reward: in_memory.resolve(in_memory.decide(obs, **workload.keywords), reward),
        "bare": lambda obs, reward: bare.update(obs, bare.act(obs, **workload.keywords), reward),
        "commits": lambda obs, reward: [
            database.execute("INSERT INTO t VALUES (?)", [blob]) for blob in blobs
        ],
    }
    durations: dict[str, list[float]] = {key: [] for key in variants}
    with stored, closing(database):
        for block in itertools.batched(steps, BLOCK_SIZE, strict=False):
            for key, play_round in variants.items():
                for step in block:
                    start = clock()
                    play_round(*step)
                    durations[key].append(1e6 * (clock() - start))
            blobs[:] = blobs or map(rng.bytes, measure_row_bytes(path))
    means = {
        key: np.mean(values[BLOCK_SIZE:]) for key, values in durations.items()
    }  # the first block warms up
    return {
        "workload": name,
        "sync": sync,
        "bare round, µs": round(means["bare"]),
        "in memory, µs": round(means["memory"]),
        "two commits, µs": round(means["commits"]),
        "with a store, µs": round(means["store"]),
        "p99, µs": round(np.percentile(durations["store"][BLOCK_SIZE:], 99)),
        "store / (commits + round)": f"{means['store'] / (means['commits'] + means['bare']):.2f}",
    }


def run_worker(name: str, path: Path, sync: bool, seconds: float, barrier: Any, results: Any) -> None:
    workload, rng, durations = WORKLOADS[name], np.random.default_rng(), []
    steps = [(workload.sample_observation(rng), float(rng.random() < 0.1)) for _ in range(500)]
    live = open_agent(workload, path, sync)
    barrier.wait()
    end = time.perf_counter() + seconds
    for obs, reward in itertools.cycle(steps):
        if (start := time.perf_counter()) >= end:
            break
        live.resolve(live.decide(obs, **workload.keywords), reward)
        durations.append(time.perf_counter() - start)
    results.put(durations)


def measure_throughput(name: str, sync: bool, directory: Path, seconds: float) -> dict[str, Any]:
    context, row = multiprocessing.get_context("fork"), {"workload": name, "sync": sync}
    for count in (1, 2, 4):
        barrier, results = context.Barrier(count), context.Queue()
        arguments = name, directory / f"shared-{count}.db", sync, seconds, barrier, results
        workers = [context.Process(target=run_worker, args=arguments) for _ in range(count)]
        for worker in workers:
            worker.start()
        durations = np.concatenate([results.get(timeout=seconds + 120) for _ in workers])
        for worker in workers:
            worker.join()
        row[f"{count} process{'es' * (count > 1)}"] = (
            f"{len(durations) / seconds:,.0f}/s, p99 {1e3 * np.percentile(durations, 99):.1f} ms"
        )
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--cpu-time", action="store_true", help="print only latencies, in CPU time")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    tables: dict[str, list[dict[str, Any]]] = {"latency": [], "throughput": []}
    for name, sync in itertools.product(WORKLOADS, (True, False)):
        with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
            tables["latency"].append(measure_latency(name, sync, Path(directory), arguments.rounds, clock))
            if not arguments.cpu_time:
                tables["throughput"].append(
                    measure_throughput(name, sync, Path(directory), arguments.seconds)
                )
    for table_name, rows in tables.items():
        print(table := tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n")
        if not arguments.cpu_time:
            write_table("live", table_name, table)


if __name__ == "__main__":
    main()
