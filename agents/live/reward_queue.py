"""Holding back early successes until the failures of the same period have timed out."""

import bisect
from dataclasses import dataclass
from typing import Any

from ..core.state import Stateful, register_state
from ..decisions.records import DecisionRecord

MAX_HELD_COUNT = 10_000
_MIN_UNRESOLVED_COUNT = 20
# Rewards are held while fewer than this fraction of about the last 50 decisions got one from the caller.
_MAX_REPORTED_FRACTION, _SMOOTHING = 0.8, 1 / 50
# A caller that passes the default reward itself reports failures too, for this many further decisions.
_FAILURE_REPORT_SPAN = 200


@register_state("outcome")
@dataclass(slots=True)
class Outcome(Stateful):
    """A decision with its reward. ``clipped_action`` replaces the decision's action unless it is None."""

    record: DecisionRecord
    reward: float
    step_end: tuple[Any, Any, Any] = (None, False, False)  # next_obs, terminated, truncated
    clipped_action: Any = None


@register_state("reward_queue")
class RewardQueue(Stateful):
    """Restores the order of decisions in a service that reports only successes.

    There, a click arrives in seconds and its absence only at the timeout. An agent that learned in order of
    arrival would overestimate whichever action it played recently. It uses no clock, so replicas agree.
    """

    _held: list[Outcome]  # by deadline
    _unresolved_count: int
    _reported_fraction: float
    _failure_report_span: int

    def __init__(self) -> None:
        self._held = []
        self._unresolved_count, self._reported_fraction, self._failure_report_span = 0, 1.0, 0

    @property
    def held_records(self) -> list[DecisionRecord]:
        return [outcome.record for outcome in self._held]

    def record_decision(self) -> None:
        self._unresolved_count += 1
        self._reported_fraction *= 1 - _SMOOTHING
        self._failure_report_span = max(self._failure_report_span - 1, 0)

    def push_outcome(self, outcome: Outcome, is_default: bool) -> list[Outcome]:
        """Return the outcomes to learn now. If ``outcome`` is among them, it is the last."""
        held, deadline = self._held, _get_deadline(outcome)
        self._unresolved_count = max(self._unresolved_count - 1, 0)
        if not is_default:
            self._reported_fraction += _SMOOTHING
            if outcome.reward == outcome.record.default_reward:
                self._failure_report_span = _FAILURE_REPORT_SPAN
        is_censored = (
            self._unresolved_count >= _MIN_UNRESOLVED_COUNT
            and self._reported_fraction < _MAX_REPORTED_FRACTION
            and not self._failure_report_span
        )
        if not is_censored:
            return [*self._pop_oldest(len(held)), outcome]
        if is_default:
            return [*self._pop_oldest(bisect.bisect_left(held, deadline, key=_get_deadline)), outcome]
        released = self._pop_oldest(int(len(held) >= MAX_HELD_COUNT))
        bisect.insort(held, outcome, key=_get_deadline)
        return released

    def _pop_oldest(self, count: int) -> list[Outcome]:
        outcomes = self._held[:count]
        del self._held[:count]
        return outcomes


def _get_deadline(outcome: Outcome) -> float:
    return outcome.record.deadline or 0.0
