"""Reading a store, which may be in use, as a log of rewarded decisions."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.requests import Request
from ..encoding.parsing import ParsedRequest, has_raw_values, parse_request
from ..encoding.requests import RequestEncoder
from ..storage.serialization import deserialize_value
from .records import is_array_observation, read_observation
from .sqlite import SQLiteStore
from .store import DecisionStore, Event

_READ_BATCH_SIZE = 1_000
# An observation has a row for each name in the log. With more names than this, and more than four times the
# actions of one request, actions are numbered by their index in the request instead.
_MAX_LOGGED_NAME_COUNT = 100


@dataclass(frozen=True)
class StoredLog:
    """The decisions that have a reward, in order. ``actions`` and the columns of ``allowed`` index the names.

    Attributes:
        observations: maps row indices to ``(rows, dim)`` contexts or ``(rows, n_actions, dim)`` features.
        encoder: the encoder after all stored requests, or None if the observations are arrays.
        get_request: maps a row index to the arguments of ``bind_request``.
    """

    actions: Ints
    rewards: Floats
    propensities: Floats
    action_names: list[str]
    observations: Callable[[Ints], Floats]
    allowed: Bools | None
    notes: list[str]
    encoder: RequestEncoder | None
    get_request: Callable[[int], tuple[Request, list[Any]]] | None


@dataclass(slots=True)
class _Row:
    event: Event
    reward: float | None = None
    has_timed_out: bool = False


def is_store(path: str | os.PathLike[str]) -> bool:
    """Return whether ``path`` is a SQLite database. Call it before opening the file in any other way.

    Closing a file that was opened without SQLite releases the locks of this process's own LiveAgent.
    """
    path = Path(path).resolve()
    if not path.is_file() or path.stat().st_size <= 1:
        return False
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)
    return True


def read_store(
    store: str | os.PathLike[str] | DecisionStore,
    interactions: bool | None = None,
    missing_reward: float | None = None,
) -> StoredLog:
    """Raw requests are encoded as for the store's agent, unless ``interactions`` overrides that setting.

    A decision with neither a reward nor a timeout gets ``missing_reward``, or is left out if that is None.
    """
    if not isinstance(store, DecisionStore):
        if not is_store(store):
            raise ValueError(f"{store} is not a decision store")
        with closing(SQLiteStore(store)) as sqlite_store:
            return read_store(sqlite_store, interactions, missing_reward)
    if (header := store.read_header()) is None:
        raise ValueError(f"{store!r} is not a decision store: it is an empty database")
    encoder: RequestEncoder = deserialize_value(header.encoder, name=repr(store))
    if interactions is not None and not encoder.context.is_initialized:
        encoder.interactions = interactions
    notes: list[str] = []
    rows = _select_rewarded_rows(_read_rows(store, encoder), missing_reward, notes)
    if not rows:
        raise ValueError(" ".join([f"{store!r} has no decision with a final reward yet.", *notes]))
    if any(row.event.action_index is None for row in rows):
        raise ValueError(f"{store!r} has actions that are neither names nor indices")
    return _build_log(rows, encoder, notes)


def _iterate_events(store: DecisionStore) -> Iterator[tuple[int, Event]]:
    sequence = 0
    while len(events := store.read_events(sequence, _READ_BATCH_SIZE)) == _READ_BATCH_SIZE:
        yield from events
        sequence = events[-1][0]
    yield from events


def _read_rows(store: DecisionStore, encoder: RequestEncoder) -> list[_Row]:
    """Also passes each raw request to ``encoder``, in the order in which the agent's encoder got them."""
    rows: dict[int, _Row] = {}
    shared_texts: dict[str | None, str | None] = {}
    for sequence, event in _iterate_events(store):
        if event.kind in ("decision", "request"):
            if event.observation is None:
                with suppress(ValueError):  # the agent's encoder rejected it too
                    encoder.record_request(read_observation(event))
            elif not is_array_observation(event) and has_raw_values(obs := read_observation(event)):
                encoder.record_request(request := parse_request(obs))  # the agent took it unencoded
                event = event._replace(observation=None, context=request.context_json, actions="")
        if event.kind == "decision":
            actions = shared_texts.setdefault(event.actions, event.actions)
            rows[sequence] = _Row(event._replace(actions=actions, payload=None, token=None, request_id=None))
        elif event.decision in rows:
            rows[event.decision].reward = event.reward
            if event.kind == "default_reward":
                rows[event.decision].has_timed_out = True
    return list(rows.values())


def _select_rewarded_rows(rows: list[_Row], missing_reward: float | None, notes: list[str]) -> list[_Row]:
    now = time.time()
    # If no call ever passed the default reward itself, the service reports only successes. Rewards that
    # arrived within the timeout of a pending decision would then be overrepresented.
    reports_all = any(
        not row.has_timed_out and row.reward == row.event.reward for row in rows if row.reward is not None
    )
    for index, row in enumerate(rows):
        if row.reward is None:
            if row.event.deadline is None:
                row.reward = missing_reward
            elif row.event.deadline <= now:
                row.reward = row.event.reward
            elif not reports_all:
                notes.append(
                    f"Left out the last {len(rows) - index:,} decisions, which are within reward_timeout."
                )
                rows = rows[:index]
                break
    rewarded_rows = [row for row in rows if row.reward is not None]
    if missing_count := len(rows) - len(rewarded_rows):
        notes.append(f"Left out {missing_count:,} decisions that have no reward.")
    return rewarded_rows


def _build_log(rows: list[_Row], encoder: RequestEncoder, notes: list[str]) -> StoredLog:
    events = [row.event for row in rows]
    is_raw = encoder.context.is_initialized
    names, columns = _list_action_columns(events, encoder)
    allowed = np.zeros((len(events), len(names)), np.bool_)
    for index, event in enumerate(events):
        allowed[index, columns[index]] = (
            True if event.allowed is None else np.frombuffer(event.allowed, np.bool_)
        )

    def get_observation(index: int) -> Floats:
        obs = read_observation(events[index])
        if type(obs) is ParsedRequest:
            obs = encoder.encode_request(obs).obs
        obs = np.ones(1) if obs is None else np.atleast_1d(np.asarray(obs, np.float64))
        if obs.ndim == 1:
            return obs
        if obs.ndim != 2 or len(obs) != len(columns[index]):
            raise ValueError(f"a stored observation has shape {obs.shape}, not (dim,) or (n_actions, dim)")
        padded = np.zeros((len(names), np.size(obs, 1)))
        padded[columns[index]] = obs
        return padded

    def get_request(index: int) -> tuple[Request, list[Any]]:
        request = read_observation(events[index])
        if encoder.catalog is None:
            return request.to_request(), []
        is_by_name = not encoder.n_actions and not isinstance(names, range)
        return request.to_request(), list(
            names if is_by_name else encoder.encode_request(request).action_names
        )

    display_names = (
        [*encoder.catalog.names, *names[len(encoder.catalog.names) :]]
        if encoder.catalog and encoder.n_actions
        else names
    )
    if encoder.catalog and not encoder.n_actions and isinstance(names, range):
        notes.append("Numbered the actions by their index in each request, because there are many names.")
    return StoredLog(
        actions=np.array(
            [indices[event.action_index] for event, indices in zip(events, columns, strict=True)]
        ),
        rewards=np.array([row.reward for row in rows]),
        propensities=np.array([event.probability for event in events]),
        action_names=list(map(str, display_names)),
        observations=lambda indices: np.array([get_observation(index) for index in indices.tolist()]),
        allowed=None if allowed.all() else allowed,
        notes=notes,
        encoder=encoder if is_raw else None,
        get_request=get_request if is_raw else None,
    )


def _list_action_columns(events: list[Event], encoder: RequestEncoder) -> tuple[Sequence[Any], list[Ints]]:
    """Return the log's actions (a range if they are numbered), and the column of each action index."""
    default_count = 1 + max(event.action_index or 0 for event in events)
    counts = [default_count if event.allowed is None else len(event.allowed) for event in events]
    if encoder.catalog is not None and not encoder.n_actions:
        indices: dict[Any, int] = {}
        columns = {}
        for actions_json in dict.fromkeys(event.actions or "" for event in events):
            action_set = encoder.get_action_set(ParsedRequest("null", actions_json))
            assert action_set is not None
            columns[actions_json] = np.array(
                [indices.setdefault(name, len(indices)) for name in action_set.names]
            )
        if len(indices) <= max(_MAX_LOGGED_NAME_COUNT, 4 * max(counts)):
            return list(indices), [columns[event.actions or ""] for event in events]
    all_columns = np.arange(max(counts))
    return range(len(all_columns)), [all_columns[:count] for count in counts]
