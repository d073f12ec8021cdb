"""Limiting the decisions that a learner makes while its rewards are pending."""

import math

import numpy as np

from ..core.arrays import Bools
from ..core.state import Stateful, check_shape, check_state, register_state
from .policy import SelectionPolicy


@register_state("pending_throttle")
class PendingThrottle(Stateful):
    """For a deterministic policy, which repeats its choice until a reward arrives.

    A learner is throttled while its decisions since its latest reward exceed its play count, but it is
    retried every sqrt(decisions) rounds. With immediate rewards no learner is ever throttled.
    """

    decision_count: int
    unrewarded_counts: list[int]
    last_decisions: list[int]  # the value of decision_count at each learner's latest decision

    def __init__(self, learner_count: int) -> None:
        self.decision_count = 0
        self.unrewarded_counts, self.last_decisions = [0] * learner_count, [0] * learner_count

    def restore_state(self) -> None:
        check_shape("last_decisions", self.last_decisions, len(self.unrewarded_counts))
        check_state(self.decision_count >= 0, "decision_count must not be negative")

    def add_learner(self) -> None:
        self.unrewarded_counts.append(0)
        self.last_decisions.append(0)

    def record_decision(self, index: int | None) -> None:
        self.decision_count += 1
        if index is not None:
            self.unrewarded_counts[index] += 1
            self.last_decisions[index] = self.decision_count

    def record_reward(self, index: int | None) -> None:
        if index is not None:
            self.unrewarded_counts[index] = 0

    def find_substitutes(self, index: int | None, policy: SelectionPolicy) -> Bools | None:
        """Return the learners that may replace learner ``index``, or None if it is not throttled."""
        play_counts = policy.pool.play_counts
        if index is None or self.unrewarded_counts[index] <= play_counts[index]:
            return None
        active = policy.get_active()
        load = np.where(active, self.unrewarded_counts / (np.array(play_counts) + 1), np.inf)
        if load.min() < 1:
            is_due = np.array(self.last_decisions) <= self.decision_count - math.sqrt(self.decision_count)
            substitutes: Bools = active & ((load < 1) | is_due)
        else:  # all are throttled, as before the first reward, so the least loaded alternate
            substitutes = load == load.min()
        return None if substitutes[index] else substitutes
