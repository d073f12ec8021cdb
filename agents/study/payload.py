"""Calls a function on the :class:`Builder` of a run, in this process or in a worker process."""

import contextlib
import functools
import importlib
import math
import pickle
import shutil
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from ..core.signatures import describe_error
from .builder import Builder, TableArrays
from .environments import get_env_constructor
from .names import resolve_name
from .sources import UserCode, get_versions
from .specs import RunSpec, iterate_strings
from .workers import WorkerError, WorkerTimeoutError, call_in_worker
lazy from .timeouts import enforce_timeout

# A run uses the process's global random state and module table, so the threads of a process take turns.
_run_lock = threading.Lock()
_table_lock = threading.Lock()
_table_directories: weakref.WeakKeyDictionary[WorkerPayload, Path] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Failure:
    """Why a call has no result. The last line of ``details`` states the cause."""

    details: str
    exception_message: str | None = None  # None after a crash or a timeout


@dataclass(eq=False)
class WorkerPayload:
    """What the runs of a study need besides their specs and seeds.

    Attributes:
        timeout: seconds for each call in a worker process. With None, calls stay in this process.
        tables: by the digest of their contents.
        registrations: the pickled ``EnvSpec`` of each registered environment id.
    """

    code: UserCode
    timeout: float | None
    tables: dict[str, TableArrays] = field(default_factory=dict)
    registrations: dict[str, bytes] = field(default_factory=dict)
    expected_versions: dict[str, str] = field(default_factory=get_versions)

    def call_with_builder[T](
        self,
        function: Callable[[Builder], T],
        spec: RunSpec,
        seed: int,
        cancellation: threading.Event | None = None,
    ) -> T | Failure:
        if self.timeout is None:
            return self._call_locally(function, spec, seed, self.tables[spec.table] if spec.table else {})
        table_path = self._write_table(spec.table) if spec.table else None
        call = functools.partial(replace(self, tables={})._call_as_worker, function, spec, seed, table_path)
        try:
            return call_in_worker(call, cancellation)
        except WorkerTimeoutError as error:
            return Failure(f"{error}The run timed out: it exceeded the run timeout of {self.timeout:g} s.")
        except WorkerError as error:
            return Failure(str(error))

    def _write_table(self, digest: str) -> Path:
        """Write a table once, to a file that the workers of this machine map into memory."""
        with _table_lock:
            if self not in _table_directories:
                _table_directories[self] = Path(tempfile.mkdtemp(prefix="bandit-select-"))
                weakref.finalize(self, shutil.rmtree, _table_directories[self], ignore_errors=True)
            if not (path := _table_directories[self] / digest).exists():
                joblib.dump(self.tables[digest], path)
        return path

    def _call_as_worker[T](
        self, function: Callable[[Builder], T], spec: RunSpec, seed: int, table_path: Path | None
    ) -> T | Failure:
        for name, expected in self.expected_versions.items():
            if (found := get_versions().get(name, expected)) != expected:
                return Failure(f"The worker has {name} {found}, but the study has {expected}.")
        # Copy-on-write, so that an environment that modifies its table does not affect other runs.
        table = joblib.load(table_path, mmap_mode="c") if table_path else {}
        return self._call_locally(function, spec, seed, {key: np.asarray(a) for key, a in table.items()})

    def _call_locally[T](
        self, function: Callable[[Builder], T], spec: RunSpec, seed: int, table: TableArrays
    ) -> T | Failure:
        try:
            with _run_lock, self.code.install_importer(), contextlib.ExitStack() as stack:
                registration = self._import_names(spec)
                if self.timeout is not None and math.isfinite(self.timeout):
                    stack.enter_context(enforce_timeout(self.timeout))
                return function(stack.enter_context(Builder(spec, seed, table, registration)))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # includes SystemExit
            message = describe_error(error) if isinstance(error, Exception) else repr(error)
            return Failure(traceback.format_exc(), message)

    def _import_names(self, spec: RunSpec) -> Any:
        """Import what ``spec`` names before the timeout starts, and return the environment's registration."""
        if module := spec.env_id.rpartition(":")[0]:
            importlib.import_module(module)
        pickled = self.registrations.get(spec.env_id)
        registration = pickle.loads(pickled) if pickled else None
        get_env_constructor(spec.env_id, registration)
        for key, text in iterate_strings([spec.env_settings, spec.agent]):
            if key in ("use", "ref"):
                resolve_name(text)
        return registration
