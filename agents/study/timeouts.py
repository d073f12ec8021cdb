"""The timeout of a run in a worker process."""

import contextlib
import faulthandler
import time
from collections.abc import Iterator

from numba.core import event

from .workers import get_stack_file


@contextlib.contextmanager
def enforce_timeout(seconds: float) -> Iterator[None]:
    """Have this worker killed if the block takes more than ``seconds``, not counting numba's compilation.

    Otherwise the first runs after an install, which compile the kernels, would fail.
    """
    timer = _Timer(seconds)
    timer.resume_timer()
    try:
        with event.install_listener("numba:compiler_lock", timer):
            yield
    finally:
        timer.pause_timer()


class _Timer(event.Listener):
    """faulthandler's timer needs neither the GIL nor signals, so it also fires inside compiled code."""

    def __init__(self, seconds: float) -> None:
        self._remaining_seconds = seconds
        self._deadline = 0.0
        self._lock_depth = 0  # The compiler lock is reentrant.

    def resume_timer(self) -> None:
        self._deadline = time.monotonic() + self._remaining_seconds
        faulthandler.dump_traceback_later(max(self._remaining_seconds, 1e-3), file=get_stack_file())

    def pause_timer(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        self._remaining_seconds = self._deadline - time.monotonic()

    def on_start(self, _: event.Event) -> None:
        self._lock_depth += 1
        if self._lock_depth == 1:
            self.pause_timer()

    def on_end(self, _: event.Event) -> None:
        self._lock_depth -= 1
        if self._lock_depth == 0:
            self.resume_timer()
