"""Replica: one process's copy of the agent, which applies a store's events in order."""

import logging
import math
import secrets
import time
from collections import OrderedDict
from typing import Any

from ..core.records import Proposal
from ..core.state import check_state
from ..decisions.records import DecisionRecord, read_decision_record, read_observation
from ..decisions.store import Checkpoint, DecisionStore, Event, StoreError, StoreHeader
from ..storage.serialization import FORMAT_VERSION, PICKLE_PREFIX, deserialize_value, serialize_value
from .engine import NO_STEP_END, DecisionEngine, LearningError
from .identity import describe_agent, find_difference, find_functions
from .reward_queue import Outcome

MIN_CHECKPOINT_INTERVAL = 1_000
MAX_CHECKPOINT_INTERVAL = 50_000
# Between those bounds, checkpoints take at most this fraction of the time spent learning.
_CHECKPOINT_TIME_FRACTION = 0.05
_READ_BATCH_SIZE = 256
_MAX_CACHED_BYTES = 2**25
_CACHE_ENTRY_BYTES = 2_000

_logger = logging.getLogger(__name__)


class Replica:
    """Creates the store from ``engine``, or else replaces the state of ``engine`` with the store's.

    Attributes:
        sequence: the last event that has been applied.
        timeout_cursor: every decision up to this sequence number has a reward, or has no deadline.
        next_deadline: no later decision times out before this time.
    """

    def __init__(self, store: DecisionStore, engine: DecisionEngine, allow_pickle: bool) -> None:
        accepts_any_agent = engine.is_placeholder
        self.store, self.engine, self.allow_pickle = store, engine, allow_pickle
        self.sequence = self.timeout_cursor = self._checkpoint_sequence = 0
        self.next_deadline = math.inf
        self._functions = find_functions(engine.agent)
        self._learner_count = engine.count_learners()
        # Pending decisions with their sizes, which saves reading and decoding them when the reward arrives.
        self._cache: OrderedDict[int, tuple[DecisionRecord, int]] = OrderedDict()
        self._cached_bytes = 0
        self._learning_seconds = self._checkpoint_seconds = 0.0
        # An agent with users' classes can only be pickled. A store for any other agent is never unpickled.
        state = serialize_value(self._get_state(), functions=self._functions, allow_pickle=True, name="agent")
        self.allow_pickle = allow_pickle or state.startswith(PICKLE_PREFIX)
        description, encoder_state = describe_agent(engine.agent), serialize_value(engine.encoder)
        new_header = StoreHeader(secrets.token_hex(4), description, FORMAT_VERSION, encoder_state)
        if store.read_header() is None:
            if accepts_any_agent:
                raise ValueError(f"{store!r} holds no agent yet, so agent must not be None")
            self._decode_state(state)
            store.initialize(new_header, Checkpoint(0, state))
        header = store.read_header()
        assert header is not None
        self.store_id, self.has_joined = header.store_id, header != new_header
        if self.has_joined:
            self._join_store(header, None if accepts_any_agent else description)

    def is_pending(self, sequence: int) -> bool:
        """Return True only for a decision that has no reward up to ``self.sequence``."""
        return sequence in self._cache

    def check_membership(self) -> None:
        if self.engine.count_learners() != self._learner_count:
            self._load_checkpoint()
            raise ValueError(
                "a learner was added to live.agent, which other processes cannot see, and has been removed: "
                "use live.add_learner()"
            )

    def apply_new_events(self, own_sequence: int | None = None, own_value: Any = None) -> Any:
        """Apply all unapplied events. See ``apply_own_event`` for the arguments and the result."""
        result = None
        while events := self.store.read_events(self.sequence, _READ_BATCH_SIZE):
            is_last_batch = len(events) < _READ_BATCH_SIZE
            has_gap = events[-1][0] != self.sequence + len(events)
            if has_gap or not (is_last_batch or self._is_near_checkpoint()):
                self._skip_to_checkpoint()
                continue
            for sequence, event in events:
                if sequence == own_sequence:
                    result = self._apply_event(sequence, event, own_value)
                elif isinstance(error := self._apply_event(sequence, event), Exception):
                    _logger.error("the agent failed on event %d of %r", sequence, self.store, exc_info=error)
                if self.sequence != sequence:  # a checkpoint was loaded
                    is_last_batch = False
                    break
            if is_last_batch:
                break
        return result

    def apply_own_event(self, sequence: int, event: Event | None, value: Any = None) -> Any:
        """Apply the events up to one that this process has just written, and raise the agent's error on it.

        ``value`` is the decoded content of the event. Returns the index of an added learner.
        """
        if event is not None and sequence == self.sequence + 1:
            result = self._apply_event(sequence, event, value)
        else:
            result = self.apply_new_events(sequence, value)
        if isinstance(result, Exception):
            raise result
        return result

    def is_checkpoint_due(self) -> bool:
        event_count = self.sequence - self._checkpoint_sequence
        if event_count < MIN_CHECKPOINT_INTERVAL:
            return False
        is_cheap = self._checkpoint_seconds <= _CHECKPOINT_TIME_FRACTION * self._learning_seconds
        if not is_cheap and event_count < MAX_CHECKPOINT_INTERVAL:
            return False
        stored_sequence = self.store.read_checkpoint_sequence()
        if stored_sequence <= self._checkpoint_sequence:
            return True
        self._checkpoint_sequence, self._learning_seconds = stored_sequence, 0.0  # another process wrote one
        return False

    def write_checkpoint(self) -> None:
        """A failure is only logged: the events are durable, and the previous checkpoint stays valid."""
        if self.sequence <= self._checkpoint_sequence:
            return
        start = time.perf_counter()
        try:
            self.check_membership()
            state = self.encode_value(self._get_state())
            self._decode_state(state)
            self.store.write_checkpoint(Checkpoint(self.sequence, state))
        except StoreError, ValueError:
            _logger.exception("cannot write a checkpoint to %r", self.store)
        self._checkpoint_sequence, self._learning_seconds = self.sequence, 0.0
        self._checkpoint_seconds = time.perf_counter() - start

    def copy_engine(self) -> DecisionEngine:
        return self._decode_state(self.encode_value(self._get_state()))[0]

    def encode_value(self, value: Any) -> bytes:
        return serialize_value(value, functions=self._functions, allow_pickle=self.allow_pickle, name="agent")

    def decode_value(self, data: bytes) -> Any:
        return deserialize_value(
            data, functions=self._functions, allow_pickle=self.allow_pickle, name=repr(self.store)
        )

    def _get_state(self) -> tuple[DecisionEngine, int, float]:
        return self.engine, self.timeout_cursor, self.next_deadline

    def _decode_state(self, data: bytes) -> tuple[DecisionEngine, int, float]:
        match self.decode_value(data):
            case DecisionEngine() as engine, int(timeout_cursor), float(next_deadline):
                return engine, timeout_cursor, next_deadline
        raise ValueError(f"{self.store!r} holds an invalid checkpoint")

    def _join_store(self, header: StoreHeader, description: str | None) -> None:
        if header.state_format > FORMAT_VERSION:
            raise ValueError(f"{self.store!r} has state format {header.state_format}: upgrade bandit-select")
        # The description may also be that of the agent after add_learner.
        if description and (difference := find_difference(header.agent_description, description)):
            error = ValueError(f"{self.store!r} belongs to a different agent: {difference}")
            engine, self.engine = self.engine, DecisionEngine.create_placeholder()
            try:
                self._load_checkpoint()
                self.apply_new_events()
            except ValueError:
                raise error from None
            if find_difference(describe_agent(self.engine.agent), description):
                raise error
            self.engine = engine
        self._load_checkpoint()
        self.apply_new_events()

    def _load_checkpoint(self) -> None:
        checkpoint = self.store.read_checkpoint()
        engine, self.timeout_cursor, self.next_deadline = self._decode_state(checkpoint.state)
        self.engine.replace_state(engine)
        self.engine.reseed_agents()  # or else this process would repeat the draws of the writer
        self.sequence = self._checkpoint_sequence = checkpoint.sequence
        self._learner_count = self.engine.count_learners()
        self._cache.clear()
        self._cached_bytes = 0

    def _is_near_checkpoint(self) -> bool:
        """Return False if loading the checkpoint is likely to be quicker than applying the events."""
        return self.store.read_checkpoint_sequence() <= self.sequence + 4 * MIN_CHECKPOINT_INTERVAL

    def _skip_to_checkpoint(self) -> None:
        is_ahead = self.store.read_checkpoint_sequence() > self.sequence
        check_state(is_ahead, f"{self.store!r} lacks events that follow event {self.sequence}")
        self._load_checkpoint()

    def _apply_event(self, sequence: int, event: Event, value: Any = None) -> Any:
        """Return the agent's result or exception. Every replica gets the same one, so it cannot be retried.

        An event that cannot be decoded raises instead, and stays unapplied.
        """
        start = time.perf_counter()
        if value is None and (value := self._decode_event(event)) is None:
            return self._skip_to_checkpoint()
        self.sequence = sequence
        try:
            return self._dispatch_event(event, value)
        except LearningError as failure:
            return failure.error
        except Exception as error:
            return error
        finally:
            self._learning_seconds += time.perf_counter() - start

    def _decode_event(self, event: Event) -> Any:
        """Return None for a reward whose decision has been deleted."""
        if event.kind == "decision":
            return self._read_record(event)
        if event.kind == "request":
            return read_observation(event)
        payload = (*NO_STEP_END, None) if event.payload is None else self.decode_value(event.payload)
        if event.decision is None:
            return payload
        if event.decision in self._cache:
            record, size = self._cache.pop(event.decision)
            self._cached_bytes -= size
            return record, payload
        for sequence, decision_event in self.store.read_events(event.decision - 1, 1):
            if sequence == event.decision:
                record = self._read_record(decision_event)
                mark_deferred(record.proposal)
                return record, payload
        return None

    def _read_record(self, event: Event) -> DecisionRecord:
        self.engine.check_record(record := read_decision_record(event, self.allow_pickle))
        return record

    def _dispatch_event(self, event: Event, value: Any) -> Any:
        match event.kind:
            case "decision":
                self._track_decision(event, value)
                self.engine.register_record(value)
            case "request":
                self.engine.encoder.record_request(value)
            case "add_learner":
                index = self.engine.add_learner(*value)
                self._learner_count = self.engine.count_learners()
                return index
            case "retire":
                self.engine.agent.retire(*value)
            case _:
                assert event.reward is not None
                record, step_end, action = value[0], value[1][:3], value[1][3]
                self.engine.apply_reward(Outcome(record, event.reward, step_end, action), event.kind)
        return None

    def _track_decision(self, event: Event, record: DecisionRecord) -> None:
        if event.deadline is not None and self.next_deadline == math.inf:
            self.timeout_cursor, self.next_deadline = self.sequence - 1, event.deadline
        size = _CACHE_ENTRY_BYTES + len(event.payload or b"") + len(event.observation or b"")
        size += len(event.actions or "") + 8 * len(event.context or "")
        self._cache[self.sequence] = record, size
        self._cached_bytes += size
        while self._cached_bytes > _MAX_CACHED_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1][1]


def mark_deferred(proposal: Proposal | None) -> None:
    """Mark a stored proposal as ``register_pending`` did when its decision was applied."""
    for child in ((proposal and proposal.children) or {}).values():
        child.is_deferred = True
        mark_deferred(child)
