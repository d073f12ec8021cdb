"""Bases of the published policies: those that compare mean rewards, and those that sample a learner."""

from typing import Any

import numpy as np

from ..core.arrays import Bools, Floats
from ..core.handle import LearnerHandle
from ..core.records import Proposal, Transition
from ..core.sampling import sample_index
from ..core.state import check_shape, check_state
from .base import Selector
from .policy import SelectionPolicy
from .rewards import RewardStatistics


class AveragingPolicy(SelectionPolicy):
    """Compares the learners' mean rewards."""

    statistics: RewardStatistics

    def restore_state(self) -> None:
        check_shape("statistics", self.statistics.counts, len(self.pool))

    def check_proposal(self, proposal: Proposal) -> None:
        check_state(proposal.learner_index is not None, "learner_index must not be None")

    def set_learner_count(self, learner_count: int) -> None:
        self.statistics.set_learner_count(learner_count)

    def record_transition(self, proposal: Proposal | None, transition: Transition) -> None:
        if proposal is None:
            self.pool.update_learners(None, transition, True)
            return
        self.pool.update_learners(proposal.learner_index, transition, self.pool.share_data)
        if self.statistics.context_checks_left:
            self.statistics.check_context(transition.obs)

    def get_status(self) -> dict[str, list[Any]]:
        return {"mean_reward": np.where(self.statistics.counts > 0, self.statistics.means, np.nan).tolist()}


class SamplingPolicy(SelectionPolicy):
    """Samples the learner from ``probabilities``, which are 0 for retired learners."""

    is_randomized = True
    probabilities: Floats

    def restore_state(self) -> None:
        check_shape("probabilities", self.probabilities, len(self.pool))
        check_state((self.probabilities > 0).any(), "probabilities must have a positive entry")

    def check_proposal(self, proposal: Proposal) -> None:
        check_state(proposal.learner_index is not None, "learner_index must not be None")

    def select_learner(self, eligible: Bools, uniform_draw: float) -> tuple[int, float]:
        index = sample_index(self.probabilities, uniform_draw)
        return index, self.probabilities.item(index)

    def check_new_learner(self, handle: LearnerHandle) -> None:
        raise ValueError(
            "this selector cannot add a sub-agent: its probabilities and guarantee assume a fixed pool. "
            "Use AutoSelect, ED2RB or DynamicBalancing"
        )

    def get_status(self) -> dict[str, list[Any]]:
        return {"probability": self.probabilities.tolist()}


class SamplingSelector(Selector):
    """A selector with a :class:`SamplingPolicy`."""

    policy: SamplingPolicy

    @property
    def probabilities(self) -> Floats:
        """Each sub-agent's probability in the next draw."""
        return self.policy.probabilities.copy()
