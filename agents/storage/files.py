"""``save`` and ``load``.

A file is a signature, the format version, a SHA-256 checksum of the version and the body, and the body.
"""

import contextlib
import hashlib
import os
import threading
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ..core.files import write_atomically
from ..core.protocols import Agent
from .registry import Functions
from .serialization import FORMAT_VERSION, deserialize_value, serialize_value
lazy from .legacy_reader import read_legacy_body

SIGNATURE = b"bandit-select agent\n"
_VERSION_BYTES, _CHECKSUM_BYTES = 4, 32
_write_lock = threading.RLock()


@runtime_checkable
class HasSaveHooks(Protocol):
    """An agent that threads share, or that has files of its own. The paths are those of the agent file."""

    def lock_for_save(self, path: Path) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which the state does not change. ``save`` encodes the agent inside it."""

    def finish_load(self, path: Path) -> None:
        """Called by ``load`` on the restored agent."""


def save(
    agent: Any,
    path: str | os.PathLike[str],
    *,
    functions: Functions | None = None,
    allow_pickle: bool = False,
) -> None:
    """Write ``agent`` to a file atomically. Only an existing agent file is overwritten.

    Args:
        functions: your functions that the agent holds, by name. Only the names are stored.
        allow_pickle: pickle an agent that holds unregistered classes or other functions, instead of
            raising ValueError.
    """
    path, functions = Path(path).resolve(), functions or {}
    if not isinstance(agent, Agent) or isinstance(agent, type):
        raise ValueError(f"agent must be an object with act() and update(), got {agent!r}")
    if not all(isinstance(name, str) and callable(function) for name, function in functions.items()):
        raise ValueError("functions must map names to functions")
    check_save_path(path)
    with contextlib.ExitStack() as stack:
        with agent.lock_for_save(path) if isinstance(agent, HasSaveHooks) else contextlib.nullcontext():
            body = serialize_value(agent, functions=functions, allow_pickle=allow_pickle, name="agent")
            # Acquired before the agent's lock is released, so an older state never replaces a newer one.
            stack.enter_context(_write_lock)
        # A state that load() would reject must not replace a valid file.
        deserialize_value(body, functions=functions, allow_pickle=allow_pickle, name="agent")
        write_agent_file(path, body)


def load(
    path: str | os.PathLike[str], *, functions: Functions | None = None, allow_pickle: bool = False
) -> Any:
    """Read an agent that ``save`` wrote, in this version or an earlier one.

    Raises ValueError if the file is damaged, or holds inconsistent types, shapes or indices.

    Args:
        functions: the functions that ``save`` was given.
        allow_pickle: accept a pickled agent. Loading one can run any code, so you must trust the file.
    """
    version, body = read_agent_file(Path(path))
    if version < FORMAT_VERSION:
        agent = read_legacy_body(body, version, functions or {}, allow_pickle, str(path))
    else:
        agent = deserialize_value(body, functions=functions, allow_pickle=allow_pickle, name=str(path))
    if isinstance(agent, HasSaveHooks):
        agent.finish_load(Path(path).resolve())
    return agent


def check_save_path(path: Path) -> None:
    """Raise ValueError if ``save`` would reject ``path``."""
    if not path.parent.is_dir():
        raise ValueError(f"the directory {path.parent} does not exist")
    if path.exists() and not (path.is_file() and SIGNATURE.startswith(_read_signature(path))):
        raise ValueError(f"{path} exists, and is not a saved agent: move it, or choose another path")


def write_agent_file(path: Path, body: bytes, version: int = FORMAT_VERSION) -> None:
    version_bytes = version.to_bytes(_VERSION_BYTES)
    with write_atomically(path) as file:
        file.writelines([SIGNATURE, version_bytes, _compute_checksum(version_bytes, body), body])


def read_agent_file(path: Path) -> tuple[int, bytes]:
    """Return the format version and the body, after verifying the header."""
    with path.open("rb") as file:
        if file.read(len(SIGNATURE)) != SIGNATURE:
            raise ValueError(f"{path} is not a saved agent, or is damaged")
        version_bytes, checksum, body = file.read(_VERSION_BYTES), file.read(_CHECKSUM_BYTES), file.read()
    if checksum != _compute_checksum(version_bytes, body):
        raise ValueError(f"{path} is damaged: its checksum does not match")
    if (version := int.from_bytes(version_bytes)) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, newer than this version's {FORMAT_VERSION}: upgrade bandit-select"
        )
    return version, body


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(SIGNATURE))


def _compute_checksum(version_bytes: bytes, body: bytes) -> bytes:
    digest = hashlib.sha256(version_bytes)
    digest.update(body)
    return digest.digest()
