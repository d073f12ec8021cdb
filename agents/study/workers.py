"""Calls functions in worker processes, so that a crash or a timeout affects only the call that caused it.

Each worker has its own executor, because a dead process breaks every call of the executor that owns it.
"""

import contextlib
import faulthandler
import itertools
import math
import os
import re
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from pathlib import Path
from typing import Any, TextIO

from joblib.externals import loky

IDLE_TIMEOUT_SECONDS = 300
SHUTDOWN_TIMEOUT_SECONDS = 3
POLL_INTERVAL_SECONDS = 0.1
_THREAD_COUNT_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
)

# loky replaces a worker whose memory has grown, as it does on importing torch. No call is lost.
warnings.filterwarnings("ignore", "A worker stopped while some jobs were given", UserWarning)

_idle_workers: list[_Worker] = []  # Later calls reuse them, because starting one takes seconds.
_stack_file: TextIO  # In a worker: the file to which faulthandler writes on a crash or a timeout.


class WorkerError(Exception):
    """The worker process died or was killed. The last line of the message states the cause."""


class WorkerTimeoutError(WorkerError):
    """The call exceeded its timeout. The message is the stack at that time."""


def call_in_worker[T](function: Callable[[], T], cancellation: threading.Event | None = None) -> T:
    """Return ``function()``, computed in a worker process. Setting ``cancellation`` kills that process."""
    cancellation = cancellation or threading.Event()
    try:
        return _acquire_worker().call_function(function, cancellation)
    except WorkerTimeoutError:
        raise
    except WorkerError:
        # The cause may be external: the out-of-memory killer, or damage from an earlier call.
        return _Worker().call_function(function, cancellation)


def map_unordered[Item, T](
    function: Callable[[Item, threading.Event], T], items: Iterable[Item], thread_count: int
) -> Generator[tuple[Item, T]]:
    """Yield each item with ``function(item, cancellation)``. Closing the generator sets ``cancellation``."""
    cancellation, remaining = threading.Event(), iter(items)
    pending: dict[futures.Future[T], Item] = {}
    executor = futures.ThreadPoolExecutor(thread_count)
    try:
        while True:
            for item in itertools.islice(remaining, 4 * thread_count - len(pending)):
                pending[executor.submit(function, item, cancellation)] = item
            if not pending:
                return
            for future in futures.wait(pending, return_when=futures.FIRST_COMPLETED).done:
                yield pending.pop(future), future.result()
    finally:
        cancellation.set()
        executor.shutdown(cancel_futures=True)


def get_stack_file() -> TextIO:
    """In a worker, return the file in which a faulthandler timeout makes the parent kill this process."""
    return _stack_file


class _Worker:
    def __init__(self) -> None:
        self.process_context = _get_process_context()
        self._executor = loky.ProcessPoolExecutor(
            1,
            timeout=IDLE_TIMEOUT_SECONDS,
            initializer=_initialize_worker,
            env=dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"),
        )

    def call_function[T](self, function: Callable[[], T], cancellation: threading.Event) -> T:
        """Become idle if ``function`` returns, and otherwise kill the process and its descendants."""
        with tempfile.NamedTemporaryFile(prefix="bandit-select-", delete_on_close=False) as stack_file:
            stack_file.close()
            try:
                result: T = self._wait_for_result(function, Path(stack_file.name), cancellation)
            except BaseException:
                self.kill_process()
                raise
        _idle_workers.append(self)
        return result

    def kill_process(self) -> None:
        self._executor.shutdown(kill_workers=True)

    def _wait_for_result(self, function: Any, stack_path: Path, cancellation: threading.Event) -> Any:
        try:
            future = self._executor.submit(_call_with_stack_file, function, stack_path)
            while not cancellation.is_set():
                is_done = futures.wait([future], POLL_INTERVAL_SECONDS).done
                if stack_path.read_bytes().startswith(b"Timeout"):
                    time.sleep(POLL_INTERVAL_SECONDS)  # lets faulthandler finish writing
                    raise WorkerTimeoutError(_read_stack(stack_path))
                if is_done:
                    return future.result()
        except loky.BrokenProcessPool as error:
            exit_status = re.search(r"exit codes of the workers are \{(.+)\}", str(error))
            cause = f"The worker process died, with {exit_status[1]}." if exit_status else str(error)
            raise WorkerError(_read_stack(stack_path) + " ".join(cause.split())) from None
        raise futures.CancelledError


def _acquire_worker() -> _Worker:
    with contextlib.suppress(IndexError):
        while (worker := _idle_workers.pop()).process_context != _get_process_context():
            worker.kill_process()
        return worker
    return _Worker()


def _get_process_context() -> tuple[Any, ...]:
    """Return what a worker inherits when it starts, and what a reused worker must therefore match."""
    return os.getcwd(), list(sys.path), dict(os.environ)


def _read_stack(path: Path) -> str:
    """Return faulthandler's dump, without the frames of the worker's own threads and loop."""
    text = path.read_text("utf-8", errors="replace").partition("\nExtension modules:")[0]
    blocks = [block.strip() for block in text.split("\n\n") if _force_exit_when_unused.__name__ not in block]
    own_frames = re.compile(rf"\n[^\n]*{_call_with_stack_file.__name__}.*|\ATimeout[^\n]*\n?", re.DOTALL)
    return "".join(f"{stack}\n" for block in blocks if (stack := own_frames.sub("", block)))


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the parent kills its busy workers.
    threading.Thread(target=_force_exit_when_unused, args=(os.getppid(),), daemon=True).start()


def _force_exit_when_unused(parent_id: int) -> None:
    """Exit after a ``kill -9`` of the parent, or if a thread that a run left behind blocks the shutdown."""
    deadline = math.inf
    while os.getppid() == parent_id and time.monotonic() < deadline:
        time.sleep(0.5)
        if not threading.main_thread().is_alive():
            deadline = min(deadline, time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS)
    os._exit(1)


def _call_with_stack_file[T](function: Callable[[], T], stack_path: Path) -> T:
    global _stack_file
    with stack_path.open("w", encoding="utf-8") as _stack_file:
        faulthandler.enable(_stack_file, c_stack=False)
        try:
            return function()
        finally:
            faulthandler.disable()
