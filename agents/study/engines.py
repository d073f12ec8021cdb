"""Where runs execute: on this machine or on a Dask cluster. The caller stores the records."""

import contextlib
import itertools
import multiprocessing
import threading
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any

from .execution import Record, execute_run
from .payload import Failure, WorkerPayload
from .specs import RunSpec
from .workers import map_unordered

DASK_WORKER_DIED = "The Dask worker died during this run: it was killed or ran out of memory."
MAX_DASK_PENDING_COUNT = 2000  # Runs submitted at a time, which bounds scheduler and client memory.

# The record of a failed run holds only ``error``.
type Outcomes = Generator[tuple[Run, Record]]


@dataclass(frozen=True)
class Run:
    key: str
    spec: RunSpec
    seed: int


def execute_locally(runs: list[Run], payload: WorkerPayload, job_count: int) -> Outcomes:
    if payload.timeout is None:
        return ((run, _create_record(payload, run)) for run in runs)
    return map_unordered(
        lambda run, cancellation: _create_record(payload, run, cancellation), runs, job_count
    )


def execute_on_dask(runs: list[Run], payload: WorkerPayload, scheduler: Any) -> Outcomes:
    try:
        import distributed
        from dask.delayed import delayed
    except ImportError as error:
        raise ValueError("a scheduler needs Dask: install bandit-select with the extra [dask]") from error

    with contextlib.ExitStack() as stack:
        client = scheduler
        if isinstance(scheduler, str):
            client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        # As a task, the payload stays with the scheduler, which can send it again when a worker dies.
        # Inside a list, Dask does not take the dataclass apart.
        payload_future = client.compute(delayed([payload], traverse=False))
        pending: dict[Any, Run] = {}
        completed = distributed.as_completed(loop=client.loop)
        stack.callback(lambda: client.cancel(list(pending)))

        def submit_runs(batch: Iterable[Run]) -> None:
            for run in batch:
                future = client.submit(_execute_dask_task, payload_future, run, pure=False)
                pending[future] = run
                completed.add(future)

        remaining = iter(runs)
        retry_runs: list[Run] = []
        is_retrying = False
        submit_runs(itertools.islice(remaining, MAX_DASK_PENDING_COUNT))
        for future in completed:
            run = pending.pop(future)
            try:
                yield run, future.result()
            except distributed.KilledWorker:
                if is_retrying:
                    yield run, {"error": DASK_WORKER_DIED}
                else:
                    retry_runs.append(run)
            except distributed.CancelledError as error:
                raise ConnectionError(f"Dask cancelled the study: {error}") from error
            submit_runs(itertools.islice(remaining, 1))
            # KilledWorker also hits the runs that were only queued on the worker, so each is retried alone.
            if retry_runs and not pending:
                is_retrying = True
                submit_runs([retry_runs.pop()])


def _execute_dask_task(payloads: list[WorkerPayload], run: Run) -> Record:
    # A nanny starts its worker as a daemon process, which multiprocessing forbids to have children in case
    # they are orphaned. Ours exit with their parent.
    multiprocessing.current_process().daemon = False
    return _create_record(payloads[0], run)


def _create_record(payload: WorkerPayload, run: Run, cancellation: threading.Event | None = None) -> Record:
    result = payload.call_with_builder(execute_run, run.spec, run.seed, cancellation)
    return {"error": result.details} if isinstance(result, Failure) else result
