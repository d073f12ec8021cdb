"""A file with a valid checksum and an inconsistent state must not reach a kernel."""

import os
import subprocess
import sys
from pathlib import Path

from support.mutation import STEP_COUNTS, find_validation_gaps
from support.saved_states import RUNNERS, find_stateful_objects

from bandit_agents.core.sampling import RandomStream
from bandit_agents.storage.registry import find_builtin_tags

# Stable-Baselines3 models load only from pickles, which must be trusted. The other two store only a path.
EXCLUDED_PREFIXES = ("sb3_", "sqlite_store", "decision_log")


def test_every_mutated_field_is_rejected_or_harmless(cache):
    process = subprocess.run(
        [sys.executable, "-m", "support.mutation"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(cache.mkdir("bounds_checked"))},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.splitlines() == []


def test_mutations_reach_every_builtin_tag():
    tags = set()
    for runner in RUNNERS.values():
        agent = runner.create_agent()
        runner.play_steps(agent, range(STEP_COUNTS[-1]))
        tags |= {value.state_tag for value in find_stateful_objects(agent)}
    assert tags == {tag for tag in find_builtin_tags() if not tag.startswith(EXCLUDED_PREFIXES)}


def test_mutations_detect_missing_validation(monkeypatch):
    monkeypatch.setattr(RandomStream, "restore_state", lambda self: None)
    assert next(find_validation_gaps(["Uniform"])).startswith("RandomStream.draw")
