"""``save`` and ``load`` in the current format."""

import io
import json
import os
import pickletools
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support import FixedArm, play_linear
from support.registry import FUNCTIONS
from support.saved_states import RUNNERS
from support.user_agents import ClippedOFUL, LockedOFUL, RecordingED2RB, ScalingWrapper

from bandit_agents import (
    ED2RB,
    OFUL,
    DynamicBalancing,
    LiveAgent,
    Stateful,
    Uniform,
    load,
    pools,
    register_state,
    save,
)
from bandit_agents.core.state import STATEFUL_CLASSES, Derived
from bandit_agents.storage.files import read_agent_file, write_agent_file
from bandit_agents.storage.serialization import FORMAT_VERSION, PICKLE_PREFIX


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.bin"


@pytest.fixture
def restore_tags():
    yield
    for tag in [tag for tag in STATEFUL_CLASSES if tag.startswith("test.")]:
        del STATEFUL_CLASSES[tag]


def test_every_agent_continues_in_new_process_without_pickle_or_torch(tmp_path):
    expected = {}
    for case, runner in RUNNERS.items():
        if not case.startswith("SklearnAgent"):
            agent = runner.create_agent()
            action = runner.play_steps(agent, range(12))[-1]
            save(agent, tmp_path / case, functions=FUNCTIONS)
            expected[case] = [action, runner.play_steps(agent, range(12, 24), action)]
    program = """
import json, sys, numpy, bandit_agents
expected = json.load(sys.stdin)
functions = {"sqrt": numpy.sqrt, "ndim": numpy.ndim}
agents = {case: bandit_agents.load(case, functions=functions) for case in expected}
assert "torch" not in sys.modules
sys.path.insert(0, sys.argv[1])
from support.saved_states import RUNNERS
for case, (action, actions) in expected.items():
    assert RUNNERS[case].play_steps(agents[case], range(12, 24), action) == actions, case
"""
    command = [sys.executable, "-c", program, Path(__file__).parents[1]]
    process = subprocess.run(
        command, input=json.dumps(expected), text=True, capture_output=True, cwd=tmp_path
    )
    assert process.returncode == 0, process.stderr


def test_learners_still_share_one_ridge_state(path):
    agent = ED2RB(pools.nested(80), seed=0)
    play_linear(agent, 100, dim=80, fixed=True)
    save(agent, path)
    loaded = load(path)
    assert len({id(learner.get_state()["ridge"]) for learner in loaded.learners}) == 1
    assert play_linear(loaded, 100, dim=80, fixed=True) == play_linear(agent, 100, dim=80, fixed=True)
    np.testing.assert_allclose(loaded.learners[-1].theta, agent.learners[-1].theta, atol=1e-12)


@pytest.mark.parametrize("wrap_agent", [lambda agent: agent, LiveAgent], ids=["selector", "live"])
def test_save_between_act_and_update_keeps_proposal(path, wrap_agent):
    agent = wrap_agent(ED2RB(pools.nested(4)))
    action = agent.act(np.eye(4))
    save(agent, path)
    (loaded := load(path)).update(np.eye(4), action, 1.0)
    assert getattr(loaded, "agent", loaded).rounds == 1


def test_save_waits_for_lock_of_live_agent(path):
    live = LiveAgent(OFUL())
    thread = threading.Thread(target=save, args=(live, path))
    with live.lock:
        thread.start()
        thread.join(timeout=0.2)
        assert not path.exists()
        live.decide(np.eye(3))
    thread.join()
    assert len(load(path).pending) == 1


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.Discrete(3, start=1, dtype=np.int8),
        spaces.Box(-np.inf, np.array([1.0, 2.0]), dtype=np.float64),
        spaces.Box(0, 255, (2, 2), np.uint8),
        spaces.MultiBinary(3),
        spaces.MultiDiscrete([2, 3], start=[1, 1]),
        spaces.Dict(
            [("b", spaces.Text(4)), ("a", spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary([2, 2])]))]
        ),
        spaces.OneOf([spaces.Discrete(2), spaces.Sequence(spaces.Discrete(3), stack=True)]),
        spaces.Graph(spaces.Box(0, 1, (2,)), None),
    ],
    ids=lambda space: type(space).__name__,
)
def test_gymnasium_spaces_round_trip(path, space):
    save(agent := Uniform(0, action_space=space), path)
    loaded = load(path)
    assert loaded.action_space == space
    assert [repr(loaded.act(None)) for _ in range(5)] == [repr(agent.act(None)) for _ in range(5)]


def test_flipped_and_missing_bytes_are_rejected(path):
    save(Uniform(0), path)
    intact = path.read_bytes()
    flipped = [intact[:i] + bytes([intact[i] ^ 1]) + intact[i + 1 :] for i in range(len(intact))]
    for damaged in [*flipped, *(intact[:i] for i in range(len(intact))), intact + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            load(path)


def test_newer_format_is_rejected(path):
    write_agent_file(path, b"anything", FORMAT_VERSION + 1)
    with pytest.raises(ValueError, match=r"newer.*upgrade"):
        load(path)


@pytest.mark.parametrize(
    "node",
    [
        ["object", "Path", {}],
        ["base64", "|O", [1], "C", "AAAAAAAAAAA="],
        ["base64", "<f8", [10**12], "C", "AAAAAAAAAAA="],
        ["state", "uniform", 99, {}],
        ["state", "uniform", 1, {}],
        ["same", 0],
        ["npz", 0],
        ["exec"],
        [],
    ],
    ids=str,
)
def test_invalid_nodes_are_rejected(path, node):
    write_agent_file(path, json.dumps(node).encode() + b"\n")
    with pytest.raises(ValueError, match="invalid state"):
        load(path)


@pytest.mark.parametrize(
    ("write_archive", "array"), [(np.savez, np.array([None])), (np.savez_compressed, np.zeros(3))]
)
def test_object_arrays_and_compressed_archives_are_rejected(path, write_archive, array):
    write_archive(archive := io.BytesIO(), array)
    write_agent_file(path, b'["npz",0]\n' + archive.getvalue())
    with pytest.raises(ValueError, match=r"Object arrays|compressed"):
        load(path)


@pytest.mark.parametrize("allow_pickle", [False, True])
def test_functions_are_stored_by_name(path, allow_pickle):
    functions = {"squares": lambda obs: obs**2, "bound": lambda plays: plays**0.5}
    learners = [OFUL(features=functions["squares"]), FixedArm(0) if allow_pickle else OFUL()]
    agent = DynamicBalancing(learners, bounds=[functions["bound"]] * 2, seed=0)
    play_linear(agent, 20)
    with pytest.raises(ValueError, match="lambda"):
        save(agent, path, allow_pickle=allow_pickle)
    save(agent, path, functions=functions, allow_pickle=allow_pickle)
    with pytest.raises(ValueError, match="pass functions="):
        load(path, allow_pickle=allow_pickle)
    loaded = load(path, functions=functions, allow_pickle=allow_pickle)
    assert play_linear(loaded, 50) == play_linear(agent, 50)


def test_custom_class_requires_allow_pickle(path):
    agent = ED2RB([OFUL(), FixedArm(1)])
    with pytest.raises(ValueError, match=r"learners\[1\] is support.FixedArm"):
        save(agent, path)
    with pytest.raises(ValueError, match="allow_pickle"):
        save(ClippedOFUL(1.0), path)
    assert not os.listdir(path.parent)
    save(agent, path, allow_pickle=True)
    with pytest.raises(ValueError, match="can run code"):
        load(path)
    assert load(path, allow_pickle=True).learners[1].arm == 1


def define_counter(version=1, **annotations):
    """Return a registered agent class, as a user's module would define it."""
    methods = {"act": lambda self, obs: 0, "update": lambda self, obs, action, reward: None}
    cls = type("Counter", (Stateful,), methods | {"__annotations__": annotations})
    return register_state("test.counter", version)(cls)


def test_registered_class_needs_no_pickle_but_must_be_imported(path, restore_tags):
    counter = define_counter(count=int, cache=Derived[object])()
    counter.count, counter.cache, counter.label = 3, threading.Lock(), "first"
    save(ED2RB([OFUL(), counter]), path)
    assert vars(load(path).learners[1]) == {"count": 3, "label": "first"}
    del STATEFUL_CLASSES["test.counter"]
    with pytest.raises(ValueError, match=r"register_state\('test.counter'\): import its module"):
        load(path)


def test_registered_class_can_add_and_migrate_fields(path, restore_tags):
    counter = define_counter(count=int)()
    counter.count = 3
    save(counter, path)
    define_counter(count=int, step=int).step = 1
    assert vars(load(path)) == {"count": 3, "step": 1}
    cls = define_counter(2, total=float)
    with pytest.raises(ValueError, match="no migration from state version 1"):
        load(path)
    cls.migrate_state = classmethod(lambda cls, state, version: {"total": state["count"] / 2})
    assert vars(load(path)) == {"total": 1.5}


def test_state_that_would_not_load_is_not_saved(path):
    save(agent := OFUL(dim=2), path)
    agent.plays = "many"
    with pytest.raises(ValueError, match=r"OFUL\.plays must have type"):
        save(agent, path)
    assert load(path).plays == 0


def test_failed_write_keeps_old_file(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("no space left")

    save(OFUL(dim=2), path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        save(OFUL(dim=3), path)
    assert (load(path).dim, os.listdir(path.parent)) == (2, [path.name])


def test_other_files_are_not_overwritten(path):
    path.write_text("my notes")
    with pytest.raises(ValueError, match="not a saved agent"):
        save(OFUL(), path)
    assert path.read_text() == "my notes"


def test_pickle_keeps_cycles(path):
    agent = ED2RB([OFUL(), FixedArm(1)], seed=0)
    agent.learners[1].selector = agent
    save(agent, path, allow_pickle=True)
    loaded = load(path, allow_pickle=True)
    assert loaded.learners[1].selector is loaded
    assert play_linear(loaded, 10) == play_linear(agent, 10)


def test_pickle_names_no_module_or_private_attribute_of_package(path):
    selector = RecordingED2RB([ClippedOFUL(0.3), LockedOFUL(), OFUL()], seed=0)
    live = LiveAgent(ScalingWrapper(selector, 2.0))
    live.agent.last_decision = live.decide(np.eye(6))
    save(live, path, allow_pickle=True)
    instructions = pickletools.genops(read_agent_file(path)[1].removeprefix(PICKLE_PREFIX))
    strings = {argument for _, argument, _ in instructions if isinstance(argument, str)}
    assert "ClippedOFUL" in strings
    assert not [text for text in strings if "bandit_agents" in text]
    private_names = {name for part in (live, selector, *selector.learners) for name in vars(part)}
    assert {name for name in strings & private_names if name.startswith("_")} == {"_clipped_count"}
    loaded = load(path, allow_pickle=True)
    assert loaded.resolve(loaded.agent.last_decision, 1.0) == "accepted"
    assert loaded.agent.agent.rounds == 1
    assert not loaded.agent.agent.learners[1].lock.locked()
