"""Measure the study runner, on an otherwise idle machine."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
from benchmark_pages import write_table
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import bandit_envs  # noqa: F401
from bandit_agents import DynamicBalancing, pools
from bandit_agents.study import run_study

HORIZON = 10_000
STUDY = f"""
horizon = {HORIZON}
alone = false
pool = "confidence_grid"
environments = [{{ id = "LinearBandit-v0", n_actions = 100, dim = 10, action_set = "fixed" }}]
agents = [{{ use = "DynamicBalancing" }}]
"""


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self):
        return f"{self.wall_seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU), {self.peak_megabytes:.0f} MB"


def measure_command(*arguments):
    program = Path(sys.executable).with_name("bandit-select")
    start_time = time.perf_counter()
    process = subprocess.Popen([program, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"bandit-select {arguments} failed")
    peak_megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Usage(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, peak_megabytes)


def run_bare_loop(seed, horizon=HORIZON):
    env = gym.make(
        "LinearBandit-v0", n_actions=100, dim=10, action_set="fixed", horizon=horizon, instance_seed=seed
    )
    agent = DynamicBalancing(pools.confidence_grid(), seed=seed)
    obs, _ = env.reset(seed=seed)
    regret = 0.0
    for _ in range(horizon):
        action = agent.act(obs)
        next_obs, reward, terminated, truncated, info = env.step(action)
        agent.update(obs, action, reward, next_obs, terminated, truncated)
        regret += info["regret"]
        obs = next_obs


def time_overhead(study_path, seed_count=10, repeat_count=3):
    """Compare CPU times in this process, in alternation, once imports and kernels are loaded."""
    run_bare_loop(0, horizon=100)
    run_study(study_path, seeds=1, horizon=100, jobs=1, progress=False)
    bare_seconds = runner_seconds = 0.0
    with threadpool_limits(1):
        for _ in range(repeat_count):
            start_time = time.process_time()
            for seed in range(seed_count):
                run_bare_loop(seed)
            middle_time = time.process_time()
            run_study(study_path, seeds=seed_count, jobs=1, progress=False)
            bare_seconds += middle_time - start_time
            runner_seconds += time.process_time() - middle_time
    yield "CPU time of `run_study(jobs=1)` over a bare loop", f"{runner_seconds / bare_seconds:.2f}"


def time_workers(study_path, seed_count=80):
    for job_count in (1, 2):
        output_directory = study_path.with_name(f"jobs-{job_count}")
        options = ("--out", output_directory, "--seeds", seed_count, "--jobs", job_count)
        usage = measure_command("run", study_path, *options)
        yield f"{seed_count} runs of {HORIZON:,} steps, `--jobs {job_count}`", str(usage)


def time_short_runs(study_path, seed_count=2000):
    output_directory = study_path.with_name("short")
    run = ("run", study_path, "--out", output_directory, "--seeds", seed_count, "--horizon", 100, "--jobs", 2)
    yield f"{seed_count:,} runs of 100 steps, `--jobs 2`", str(measure_command(*run))
    yield "the same command again", str(measure_command(*run))
    yield "`bandit-select report` on them", str(measure_command("report", output_directory))
    yield "their size on disk", f"{sum(p.stat().st_size for p in output_directory.rglob('*')) / 1e6:.0f} MB"


def main():
    with tempfile.TemporaryDirectory() as directory:
        study_path = Path(directory, "study.toml")
        study_path.write_text(STUDY)
        rows = [*time_overhead(study_path), *time_workers(study_path), *time_short_runs(study_path)]
    table = tabulate(rows, ["case", "measured"], "pipe", disable_numparse=True, colalign=["left", "right"])
    print(table)
    write_table("studies", "runner-speed", table)


if __name__ == "__main__":
    main()
