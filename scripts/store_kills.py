"""Kill the workers of one store at random moments, then verify that nothing was lost or learned twice.

    python scripts/store_kills.py [--kills 200] [--workers 3] [--no-table]

Each worker appends a line to a journal after each call returns. It decides, resolves its own and other
workers' decisions, and leaves some to time out. One learner counts every reward that it receives.
"""

import argparse
import multiprocessing
import os
import random
import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
from benchmark_pages import write_table
from tabulate import tabulate

from bandit_agents import ED2RB, OFUL, LiveAgent, SQLiteStore

MEAN_KILL_INTERVAL_SECONDS = 0.15


class CountingAgent:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, float]] = Counter()

    def act(self, obs: np.ndarray) -> int:
        return 0

    def update(self, obs: np.ndarray, action: int, reward: float) -> None:
        self.counts[repr(float(obs[0, 0])), reward] += 1

    observe = update


def open_agent(path: Path, sync: bool) -> LiveAgent:
    store = SQLiteStore(path, sync=sync, busy_timeout=60)
    return LiveAgent(ED2RB([CountingAgent(), OFUL()]), store=store, reward_timeout=0.05, default_reward=0)


def run_worker(directory: Path, sync: bool) -> None:
    live, rng = open_agent(directory / "state.db", sync), np.random.default_rng()
    journal = os.open(directory / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    while True:
        obs = rng.random((3, 2))
        decision = live.decide(obs, request_id=repr(float(obs[0, 0])))
        os.write(journal, f"\ndecision {decision.id} {decision.action};".encode())
        # Reading the journal's tail yields decisions of any worker, which others may be resolving too.
        with (directory / "journal").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4000))
            decision_ids = [
                entry[1] for entry in parse_journal(file.read().decode()) if entry[0] == "decision"
            ]
        for decision_id in map(str, rng.choice(decision_ids, 2)):
            if live.resolve(decision_id, reward := 0.5 + rng.random()) == "accepted":
                os.write(journal, f"\nreward {decision_id} {reward!r};".encode())


def parse_journal(text: str) -> list[list[str]]:
    """Skip the first line, and any line that is incomplete."""
    return [line[:-1].split() for line in text.split("\n")[1:] if line.endswith(";")]


def kill_workers(directory: Path, kill_count: int, worker_count: int) -> None:
    context = multiprocessing.get_context("fork")  # a restart then takes milliseconds

    def start_worker() -> multiprocessing.process.BaseProcess:
        # Without sync, fewer kills land in fsync and more in the library's own code.
        worker = context.Process(target=run_worker, args=(directory, random.random() < 0.3))
        worker.start()
        return worker

    workers = [start_worker() for _ in range(worker_count)]
    try:
        for _ in range(kill_count):
            time.sleep(random.expovariate(1 / MEAN_KILL_INTERVAL_SECONDS))
            if not all(worker.is_alive() for worker in workers):
                raise RuntimeError("a worker exited without being killed")
            worker = workers.pop(random.randrange(worker_count))
            worker.kill()
            worker.join()
            workers.append(start_worker())
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def verify_store(directory: Path) -> dict[str, int]:
    time.sleep(0.1)  # every decision has then timed out
    with open_agent(directory / "state.db", sync=True) as live:
        learned = live.agent.learners[0].counts
    with closing(sqlite3.connect(directory / "state.db")) as database:
        is_intact = database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        stored = {row[0]: row[1:] for row in database.execute("SELECT id, action, reward FROM decisions")}
        query = "SELECT d.request_id, r.reward FROM events AS r JOIN events AS d ON r.decision = d.sequence"
        expected = Counter(database.execute(query))
    entries = parse_journal((directory / "journal").read_text())
    counts = Counter(kind for kind, _, _ in entries)
    lost = [
        key
        for kind, key, value in entries
        if key not in stored or stored[key][kind == "reward"] != float(value)
    ]
    return {
        "decisions returned": counts["decision"],
        "rewards accepted": counts["reward"],
        "default rewards": sum(count for (_, reward), count in expected.items() if reward == 0),
        "lost": len(lost),
        "not learned": (expected - learned).total(),
        "learned twice": (learned - expected).total(),
        "integrity errors": int(not is_intact),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--no-table", action="store_true", help="only print the counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with open_agent(directory / "compile.db", sync=False) as live:  # the workers inherit the kernels
            for _ in range(50):
                live.resolve(live.decide(np.random.default_rng().random((3, 2))), 1.0)
        kill_workers(directory, arguments.kills, arguments.workers)
        row = {"workers": arguments.workers, "kills": arguments.kills} | verify_store(directory)
    print(row)
    if not arguments.no_table:
        write_table("live", "kills", tabulate([row], "keys", "github", intfmt=","))
    if any(row[key] for key in ("lost", "not learned", "learned twice", "integrity errors")):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
