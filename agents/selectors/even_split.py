"""The baseline that does not select: every learner gets the same number of steps."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ..core.arrays import Bools, Floats, extend_array
from ..core.records import Proposal
from ..core.state import check_shape, check_state, register_state
from . import kernels
from .base import Selector
from .membership import Candidates
from .policy import SelectionPolicy


@register_state("even_split_policy")
class EvenSplitPolicy(SelectionPolicy):
    _step_counts: Floats
    _reward_sums: Floats

    def __init__(self) -> None:
        self._step_counts, self._reward_sums = np.empty(0), np.empty(0)

    def restore_state(self) -> None:
        check_shape("step_counts", self._step_counts, len(self.pool))
        check_shape("reward_sums", self._reward_sums, len(self.pool))

    def check_proposal(self, proposal: Proposal) -> None:
        check_state(proposal.learner_index is not None, "learner_index must not be None")

    def set_learner_count(self, learner_count: int) -> None:
        # A new learner starts level with the others, so that it does not take every round to catch up.
        step_counts = self._step_counts[self.pool.eligible[: len(self._step_counts)]]
        self._step_counts = extend_array(self._step_counts, learner_count, min(step_counts, default=0.0))
        self._reward_sums = extend_array(self._reward_sums, learner_count, 0.0)

    def select_learner(self, eligible: Bools, uniform_draw: float) -> tuple[int, float]:
        return kernels.find_min_index(self._step_counts, eligible), 1.0

    def record_reward(self, proposal: Proposal, reward: float) -> None:
        self._step_counts[proposal.learner_index] += self.pool.round_step_count
        self._reward_sums[proposal.learner_index] += reward

    def get_best_index(self) -> int:
        """Play counts are equal by design, so the best learner is the one with the highest mean reward."""
        plays = np.array(self.pool.play_counts)
        played = np.flatnonzero(self.pool.eligible & (plays > 0))
        if not played.size:
            return super().get_best_index()
        return int(played[(self._reward_sums[played] / plays[played]).argmax()])


@register_state("even_split")
class EvenSplit(Selector):
    """Gives each round to the sub-agent that has had the fewest steps: an interleaved grid search.

    Arguments are those of every :class:`Selector`.
    """

    def __init__(
        self,
        learners: Candidates,
        *,
        share_data: bool = True,
        episodic: bool | None = None,
        action_space: spaces.Space[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        policy = EvenSplitPolicy()
        super().__init__(
            learners, policy, share_data=share_data, episodic=episodic, action_space=action_space, seed=seed
        )
