"""Real worker processes: local ones, and those of a Dask cluster on 127.0.0.1."""

import contextlib
import functools
import math
import os
import signal
import subprocess
import sys
import time

import gymnasium as gym
import pandas as pd
import psutil
import pytest
from threadpoolctl import threadpool_limits

from bandit_agents.study import payload, plan

pytestmark = [
    pytest.mark.usefixtures("skip_plots"),
    pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals"),
]
PROGRAM = [sys.executable, "-c", "from bandit_agents.cli.main import main; main()"]
FIXED = {"use": "custom:Fixed"}
TIMEOUT_MESSAGE = "The run timed out: it exceeded the run timeout of 2 s."


def create_failing_agent(failure, **settings):
    return {"name": failure, "use": "custom:FailingAgent", "failure": failure, **settings}


def get_causes(results):
    return {(run.agent, run.seed): run.error.splitlines()[-1] for run in results.failures.itertuples()}


@pytest.fixture
def check_same_summary(run_small_study, directory):
    """Checks that an engine, one of whose workers dies once, writes what a single process does."""
    (directory / "pets.csv").write_text(
        "size,kind\n" + "".join(f"{i % 8},{'abcd'[i % 4]}\n" for i in range(40))
    )
    table_env = {"id": "ClassificationBandit-v0", "table": {"path": "pets.csv", "label": "kind"}}
    environments = [
        table_env | {"agents": ["GlobalRandomAgent", "DynamicBalancing"]},
        {"id": "custom:LinearRewardEnv", "agents": ["exit"]},
    ]
    agents = [
        {"use": "custom:GlobalRandomAgent"},
        {"use": "DynamicBalancing", "pool": {"use": "nested", "max_dim": 2}},
        create_failing_agent("exit", marker=str(directory / "exited")),
    ]
    keys = {"environments": environments, "seeds": 4, "horizon": 500}

    def check(**engine):
        assert run_small_study(agents, out="many", **keys, **engine).failures.empty
        assert (directory / "exited").exists()
        run_small_study(agents, out="one", **keys)
        assert (directory / "many/summary.csv").read_bytes() == (directory / "one/summary.csv").read_bytes()

    return check


def test_local_workers_retry_run_whose_worker_died(check_same_summary):
    check_same_summary(jobs=2)


def test_timeouts_fail_only_their_own_runs_and_kill_descendants(run_small_study, directory):
    agents = [*map(create_failing_agent, ["hold_gil", "wait_for_child"]), FIXED]
    results = run_small_study(agents, jobs=2, seeds=3, run_timeout=2)
    assert get_causes(results) == {("hold_gil", 1): TIMEOUT_MESSAGE, ("wait_for_child", 1): TIMEOUT_MESSAGE}
    assert "in wait_for_child" in results.failures["error"].iloc[1]
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((directory / "child_id").read_text())).status() == psutil.STATUS_ZOMBIE


def test_constructor_timeout_during_validation_fails_only_its_run(run_small_study):
    agents = [create_failing_agent("sleep", failing_seed=0, in_constructor=True), FIXED]
    assert get_causes(run_small_study(agents, run_timeout=2)) == {("sleep", 0): TIMEOUT_MESSAGE}


def test_timeout_excludes_compilation(run_small_study):
    results = run_small_study([{"use": "custom:SlowCompiler", "seconds": 1.5}], seeds=1, run_timeout=1)
    assert results.runs["final"].tolist() == [0]


def test_command_with_one_job_reports_abort_and_exits_with_1(directory):
    (directory / "s.toml").write_text(
        'horizon = 5\nseeds = 3\nenvironments = [{ id = "custom:LinearRewardEnv" }]\n'
        'agents = [{ use = "custom:FailingAgent", failure = "abort" }, \n'
        '{ name = "blocks the shutdown", use = "custom:FailingAgent", failure = "leave_thread" }]'
    )
    command = [*PROGRAM, "run", "s.toml", "--jobs", "1", "--out", "out"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "1 of 6 runs failed" in result.stderr
    page = (directory / "out/report.html").read_text("utf-8")
    assert "died, with SIGABRT" in page and "in act" in page
    assert pd.read_csv("out/summary.csv")["seeds"].tolist() == [3, 2]


def test_workers_follow_callers_registration_and_working_directory(run_small_study, directory, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Mine-v0", "bandit_envs:MultiArmedBandit", kwargs={"means": [0, 1]})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    for action in (0, 1):
        (directory / str(action)).mkdir()
        (directory / f"{action}/action.txt").write_text(str(action))
        (directory / f"{action}/custom.py").write_text((directory / "custom.py").read_text())
        monkeypatch.chdir(directory / str(action))
        agent = {"use": "custom:FromFile", "path": "action.txt"}
        results = run_small_study([agent], {"id": spec.id}, run_timeout=math.inf)
        assert results.runs["final"].tolist() == [12 * (1 - action)] * 2


def test_invalid_setting_is_rejected_through_worker(run_small_study):
    with pytest.raises(ValueError, match=r"agent 'FromFile': FileNotFoundError: .*missing\.txt"):
        run_small_study([{"use": "custom:FromFile", "path": "missing.txt"}], jobs=2)


@pytest.fixture
def client(tmp_path_factory, directory):
    distributed = pytest.importorskip("distributed")
    # Workers start in another directory, so the user's module and table reach them only if they are sent.
    with contextlib.chdir(tmp_path_factory.mktemp("cluster")):
        cluster = distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "allowed_failures": 0},
        )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_dask_isolates_failures_and_rejects_other_versions(
    check_same_summary, run_small_study, client, monkeypatch
):
    check_same_summary(scheduler=client.scheduler.address)

    worker_addresses = client.nthreads().keys()
    agents = [*map(create_failing_agent, ["abort", "hold_gil"]), FIXED]
    assert get_causes(run_small_study(agents, scheduler=client, seeds=3, run_timeout=2)) == {
        ("abort", 1): "The worker process died, with SIGABRT(-6).",
        ("hold_gil", 1): TIMEOUT_MESSAGE,
    }
    assert client.nthreads().keys() == worker_addresses

    [worker_id] = client.run(os.getpid).values()
    killer = {"use": "custom:ProcessKiller", "process_id": worker_id, "marker": os.path.abspath("killed")}
    assert run_small_study([killer], scheduler=client, seeds=4).runs["final"].tolist() == [0] * 4
    assert client.nthreads().keys() != worker_addresses

    other_versions = functools.partial(payload.WorkerPayload, expected_versions={"numpy": "0.1"})
    monkeypatch.setattr(plan, "WorkerPayload", other_versions)
    results = run_small_study([FIXED], scheduler=client)
    assert results.failures["error"].str.contains("but the study has 0.1").tolist() == [True, True]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_second_command_waits_then_resumes_interrupted_study(directory, signal_name):
    (directory / "s.toml").write_text(
        'horizon = 5\nseeds = 4\n[[environments]]\nid = "custom:LinearRewardEnv"\n'
        '[[agents]]\nuse = "custom:FailingAgent"\nfailure = "sleep"\nmarker = "hung"\n'
    )
    command = [*PROGRAM, "run", "s.toml", "--out", "out", "--jobs"]
    with contextlib.ExitStack() as stack:

        def start_command(jobs):
            process = subprocess.Popen(
                [*command, jobs],
                stderr=subprocess.PIPE,
                text=True,
                env=os.environ | {"TMPDIR": str(directory)},  # SIGKILL leaves a temporary file
                # A test run started in the background would pass on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        first = start_command("2")
        wait_until(lambda: len(list(directory.glob("out/runs/*"))) == 3 and (directory / "hung").exists())
        finished = {path: path.stat().st_mtime_ns for path in directory.glob("out/runs/*")}
        second = start_command("1")
        assert any("Waiting for another command" in line for line in second.stderr)
        first.send_signal(getattr(signal, signal_name))
        # The workers share this pipe, so it closes only marker they are gone too.
        assert "Traceback" not in first.communicate(timeout=120)[1]
        second.communicate(timeout=120)
    assert first.returncode != 0 and second.returncode == 0
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    assert pd.read_csv("out/summary.csv")[["seeds", "mean"]].to_numpy().tolist() == [[4, 5]]


def test_in_process_run_has_one_blas_thread(run_small_study):
    with threadpool_limits(2):
        assert run_small_study([{"use": "custom:ThreadCounter"}], horizon=1).runs[
            "total_reward"
        ].tolist() == [1, 1]
