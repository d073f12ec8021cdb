"""Matching each ``update`` to its ``act`` when threads or asyncio tasks share a LiveAgent."""

import sys
import threading
from typing import Any

import numpy as np

from ..core.state import Derived, State, Stateful, register_state
from ..encoding.parsing import ParsedRequest, parse_request

_MAX_CALLER_COUNT = 10_000


@register_state("act_tracker")
class ActTracker(Stateful):
    """Holds the latest decision of each caller's ``act``."""

    _entries: dict[str, tuple[Any, Any]]  # the parsed observation and the returned action, by decision id
    _callers: Derived[dict[Any, tuple[str, Any]]]  # the decision id and the caller's own observation object

    def __init__(self) -> None:
        self._entries, self._callers = {}, {}

    def restore_state(self) -> None:
        # The caller of a saved act is unknown, so the next act supersedes it.
        self._callers = {None: (next(reversed(self._entries)), None)} if self._entries else {}

    def __getstate__(self) -> State:
        return self.get_state()

    def __setstate__(self, state: State) -> None:
        self.set_state(state, self.state_version)

    def add_decision(self, decision_id: str, obs: Any, parsed_obs: Any, action: Any) -> list[str]:
        """Return the ids of the decisions that this one supersedes."""
        caller, callers = _get_caller(), self._callers
        oldest = [next(iter(callers))] if len(callers) >= _MAX_CALLER_COUNT else []
        superseded = [callers.pop(key)[0] for key in (caller, None, *oldest) if key in callers]
        callers[caller], self._entries[decision_id] = (decision_id, obs), (parsed_obs, action)
        return [old_id for old_id in superseded if self._entries.pop(old_id, None)]

    def find_decision(self, obs: Any, action: Any) -> tuple[str, Any]:
        """Return the id and action of the caller's decision, or else of another one for ``obs``."""
        own_id, own_obs = self._callers.get(_get_caller(), ("", None))
        own_entry = self._entries.get(own_id)
        if own_entry and (obs is own_obs or obs is None or _is_same_observation(own_entry[0], obs)):
            return own_id, own_entry[1]
        matches = [
            (key, entry[1]) for key, entry in self._entries.items() if _is_same_observation(entry[0], obs)
        ]
        if matches:
            return next((match for match in matches if np.array_equal(match[1], action)), matches[0])
        if own_entry:
            raise ValueError(
                "update() got a different observation than the last act(); "
                "use decide() and resolve() for several pending decisions"
            )
        raise ValueError("update() must follow act(); use resolve() for a decision from decide()")

    def remove_decision(self, decision_id: str) -> None:
        del self._entries[decision_id]
        if self._callers.get(caller := _get_caller(), ("",))[0] == decision_id:
            del self._callers[caller]


def _get_caller() -> Any:
    if "asyncio" in sys.modules:
        try:
            return sys.modules["asyncio"].current_task() or threading.current_thread()
        except RuntimeError:  # no event loop runs in this thread
            pass
    return threading.current_thread()


def _is_same_observation(stored: Any, obs: Any) -> bool:
    if type(stored) is ParsedRequest:
        return parse_request(obs).fields == stored.fields
    if isinstance(stored, dict) and isinstance(obs, dict):
        return stored.keys() == obs.keys() and all(_is_same_observation(stored[key], obs[key]) for key in obs)
    if isinstance(stored, list | tuple) and isinstance(obs, list | tuple):
        return len(stored) == len(obs) and all(map(_is_same_observation, stored, obs, strict=True))
    # An object with no equality of its own never equals its copy.
    if stored is not None and type(stored).__eq__ is object.__eq__:  # type: ignore[comparison-overlap]
        return type(stored) is type(obs) and _is_same_observation(
            getattr(stored, "__dict__", None), getattr(obs, "__dict__", None)
        )
    try:
        return np.array_equal(stored, obs, equal_nan=True)
    except TypeError:  # not numbers
        return np.array_equal(stored, obs)
