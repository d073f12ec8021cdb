"""From the store of a ``LiveAgent`` to a ``Log``."""

import os
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ..decisions.reader import StoredLog, read_store
from .log import Log


def read_store_log(path: str | os.PathLike[str], missing_reward: float | None, encode: bool) -> Log:
    """The observations are those of the live agent. With ``encode``, they suit any learner."""
    log = _convert_stored_log(read_store(path, missing_reward=missing_reward))
    if not encode or log.encoder is None or len(log.observation_shape) == 1:
        return log
    # Both layouts must have the same rows, although a service may be adding more.
    with tempfile.TemporaryDirectory() as directory:
        snapshot_path = Path(directory, "snapshot.db")
        with closing(sqlite3.connect(path)) as store, closing(sqlite3.connect(snapshot_path)) as snapshot:
            store.backup(snapshot)
        log, other_layout = (
            _convert_stored_log(read_store(snapshot_path, interactions, missing_reward=missing_reward))
            for interactions in (True, False)
        )
    return replace(log, without_interactions=other_layout)


def _convert_stored_log(stored: StoredLog) -> Log:
    return Log(**vars(stored))
