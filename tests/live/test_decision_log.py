import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from support import FixedArm

from bandit_agents import OFUL, Corral, LinTS, LiveAgent, Uniform, load, save
from bandit_agents.cli.main import main
from bandit_agents.data import evaluate_policy, read_log, warm_start

MEANS = np.array([[0.2, 0.7, 0.4], [0.6, 0.1, 0.3]])
CONTEXTS = np.eye(2)
FORMAT_1 = """decision,reward,action,propensity,sub_agent,x0,x1,allowed0,allowed1
v1-0123abcd-00000000000000000001,                     0.5,1,0.95,0,1.0,0.0,1,1
v1-0123abcd-00000000000000000002,                        ,0,0.05,,0.0,1.0,1,1
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


def read_rows(path):
    return pd.read_csv(path, skipinitialspace=True)


def serve_requests(path, seed, rounds):
    """A Thompson-sampling service that gets its rewards late and shuffled, and loses a tenth of them."""
    rng, due = np.random.default_rng(seed), []
    agent = Corral([LinTS(n_actions=3, confidence_scale=scale) for scale in (0.1, 0.5)], horizon=rounds)
    with LiveAgent(agent, exploration=0.3, log=path, seed=seed) as live:
        for user in rng.integers(2, size=rounds):
            decision = live.decide(CONTEXTS[user])
            if rng.random() < 0.9:
                due.append((decision, rng.random() < MEANS[user, decision.action]))
            if len(due) == 20:
                live.resolve_many(*zip(*(due.pop(i) for i in range(19, -1, -1)), strict=True))


def test_ips_on_written_logs_is_unbiased(tmp_path):
    estimates, averages = [], []
    for seed in range(20):
        serve_requests(tmp_path / f"{seed}.csv", seed, 1000)
        log = read_log(tmp_path / f"{seed}.csv")
        estimates.append(evaluate_policy(log, lambda obs: np.full(3, 1 / 3)).ips.value)
        averages.append(log.rewards.mean())
    error = np.std(estimates, ddof=1) / 20**0.5
    assert abs(np.mean(estimates) - MEANS.mean()) < 3 * error < 0.025
    assert np.mean(averages) - MEANS.mean() > 0.1  # the unweighted mean is biased


def test_replay_command_reads_log_without_options(path):
    serve_requests(path, 0, 400)
    result = CliRunner().invoke(main, ["replay", str(path), "--repeats", "2"])
    assert result.exit_code == 0, result.output
    assert "Uniform" in result.output


@pytest.mark.parametrize("per_action", [True, False])
def test_changing_actions_and_masks_round_trip(path, per_action):
    rng, rounds = np.random.default_rng(0), []
    with LiveAgent(OFUL() if per_action else FixedArm(0), exploration=0.5, log=path, seed=0) as live:
        for size in [2, 3, 2, 8, 9, 4]:
            obs, mask = rng.normal(size=(size, 3) if per_action else 3), np.arange(size) != 1
            if not per_action:
                live.agent.act = lambda obs, mask: 0
            rounds.append((obs, mask, live.decide(obs, mask)))
        rewards = [-2.2250738585072014e-308, 1 / 3, 1e20, 0, 1, -1.234]
        live.resolve_many([decision for *_, decision in rounds], rewards)
    log = read_log(path)
    assert log.rewards.tolist() == rewards
    for row, (obs, mask, decision) in enumerate(rounds):
        assert (log.actions[row], log.propensities[row]) == (decision.action, decision.probability)
        assert np.flatnonzero(log.allowed[row]).tolist() == np.flatnonzero(mask).tolist()
        read = log.observations(np.array([row]))[0]
        assert np.array_equal(read[log.allowed[row]], obs[mask]) if per_action else np.array_equal(read, obs)


def test_warm_start_from_log_matches_live_agent(path):
    # Only a textbook learner is independent of the order of the rows.
    settings = {"n_actions": 3, "noise_std": 1.0, "theta_bound": 1.0, "regularization": 1.0}
    rng, fresh = np.random.default_rng(0), OFUL(**settings)
    with LiveAgent(OFUL(**settings), log=path) as live:
        live.resolve_many([live.decide(obs) for obs in rng.normal(size=(30, 2))], rng.normal(size=30))
    warm_start(fresh, path)
    assert fresh.theta == pytest.approx(live.agent.theta)


def test_loading_older_save_neither_loses_nor_repeats_rows(path, tmp_path):
    with LiveAgent(Uniform(n_actions=3), log=path, max_pending=2) as live:
        expired, early, late = (live.decide(None) for _ in range(3))
        save(live, tmp_path / "agent")
        live.resolve(early, 1.0)
        unsaved = live.decide(None)
    with load(tmp_path / "agent") as live:
        assert live.resolve_many([early, late, unsaved], [1, 2, 3]) == ["accepted", "accepted", "expired"]
        live.resolve(new := live.decide(None), 4.0)
    rows = read_rows(path)
    assert rows.decision.tolist() == [d.id for d in (expired, early, late, unsaved, new)]
    assert rows.reward.fillna(-1).tolist() == [-1, 1, 2, -1, 4]


def test_killed_process_loses_no_row_and_releases_lock(path):
    program = (
        "import os, sys; from bandit_agents import LiveAgent, Uniform\n"
        "live = LiveAgent(Uniform(n_actions=2), log=sys.argv[1])\n"
        "live.resolve([live.decide(None) for _ in range(3)][1], 5.0)\n"
        f"os.kill(os.getpid(), {int(signal.SIGTERM)})"
    )
    assert subprocess.run([sys.executable, "-c", program, path]).returncode != 0
    with LiveAgent(Uniform(n_actions=2), log=path) as live:
        live.decide(None)
    assert read_rows(path).reward.fillna(-1).tolist() == [-1, 5, -1, -1]


@pytest.mark.parametrize("partial_row", ["", "v", "v1-0123abcd-00000000000000000003,      "])
def test_format_1_log_is_continued_without_partial_row(path, partial_row):
    path.write_bytes((FORMAT_1 + partial_row).encode())
    with LiveAgent(OFUL(n_actions=2), log=path) as live:
        live.resolve(live.decide(np.ones(2)), 2.0)
    assert path.read_text().startswith(FORMAT_1)
    assert read_log(path).rewards.tolist() == [0.5, 2.0]


@pytest.mark.parametrize(
    "text",
    [
        "my notes",
        "action,reward\n1,0\n",
        FORMAT_1.replace(" ", ""),
        FORMAT_1.replace("v1", "v2"),
        FORMAT_1 + "sum",
    ],
)
def test_other_files_are_rejected_unchanged(path, text):
    path.write_bytes(text.encode())
    with pytest.raises(ValueError, match="not a decision log"):
        LiveAgent(OFUL(), log=path)
    assert path.read_text() == text


def test_second_writer_is_rejected(path):
    with LiveAgent(OFUL(), log=path), pytest.raises(ValueError, match="another LiveAgent"):
        LiveAgent(OFUL(), log=path)
    LiveAgent(OFUL(), log=path).close()


@pytest.mark.parametrize("obs", [np.ones(3), np.ones((2, 2)), {"x": 1}, np.array([np.nan, 1.0])])
def test_incompatible_observation_is_rejected(path, obs):
    with LiveAgent(FixedArm(0), n_actions=2, log=path) as live:
        live.decide(np.ones(2))
        with pytest.raises(ValueError, match="observation"):
            live.decide(obs)
    assert len(live.pending) == len(read_rows(path)) == 1


def test_moved_log_keeps_pending_rows(path):
    with LiveAgent(Uniform(n_actions=2), log=path) as live:
        decision = live.decide(None)
        live.close()
        live.set_log(moved := path.rename(path.with_name("moved.csv")))
        live.resolve(decision, 3.0)
    assert (read_rows(moved).reward.tolist(), path.exists()) == ([3.0], False)


def test_forked_process_cannot_write_to_open_log(path, monkeypatch):
    with LiveAgent(Uniform(n_actions=2), log=path) as live, monkeypatch.context() as patch:
        patch.setattr("os.getpid", lambda: -1)
        with pytest.raises(ValueError, match="another process"):
            live.decide(None)
