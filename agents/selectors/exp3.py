"""EXP3 with learners as its arms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ..core.arrays import Floats
from ..core.records import Proposal
from ..core.state import check_shape, register_state
from ..core.validation import check_number
from . import kernels
from .base_policies import SamplingPolicy, SamplingSelector
from .membership import Candidates
from .rewards import LossScale


@register_state("exp3_policy")
class EXP3Policy(SamplingPolicy):
    _rate: float  # the learning rate of round 1, once the pool is attached
    _is_damped: bool
    _loss_scale: LossScale
    _losses: Floats

    def __init__(self, rate: float, reward_range: Sequence[float] | None) -> None:
        self._rate = check_number("rate", rate, 1e-9, 1e9)
        self._loss_scale = LossScale(reward_range)
        # A centred loss can be negative: undamped, one high reward would give a rare learner every round.
        self._is_damped = reward_range is None

    def restore_state(self) -> None:
        super().restore_state()
        check_shape("losses", self._losses, len(self.pool))

    def set_learner_count(self, learner_count: int) -> None:
        self._rate *= math.sqrt(math.log(learner_count) / learner_count)
        self._losses = np.zeros(learner_count)
        self.probabilities = np.full(learner_count, 1 / learner_count)

    def record_reward(self, proposal: Proposal, reward: float) -> None:
        damping = self._rate / math.sqrt(self.pool.round_count) if self._is_damped else 0.0
        loss = self._loss_scale.convert_reward(reward)
        self._losses[proposal.learner_index] += loss / (proposal.selection_probability + damping)
        self._update_probabilities()

    def remove_learner(self, index: int) -> None:
        self._update_probabilities()

    def _update_probabilities(self) -> None:
        rate = self._rate / math.sqrt(self.pool.round_count + 1)
        kernels.compute_softmin(self._losses, rate, self.pool.eligible, self.probabilities)


@register_state("exp3_selector")
class EXP3Selector(SamplingSelector):
    """Exponential weights on importance-weighted losses. It needs no horizon.

    Args:
        rate: the learning rate in round t is ``rate`` sqrt(ln M / (M t)), for M sub-agents.
        reward_range: (low, high), for the textbook losses. By default rewards are centred and scaled, and the
            learning rate is added to the probability that divides a loss, as in EXP3-IX.

    Other arguments are those of every :class:`Selector`.
    """

    def __init__(
        self,
        learners: Candidates,
        *,
        rate: float = 3.0,
        reward_range: Sequence[float] | None = None,
        share_data: bool = True,
        episodic: bool | None = None,
        action_space: spaces.Space[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        policy = EXP3Policy(rate, reward_range)
        super().__init__(
            learners, policy, share_data=share_data, episodic=episodic, action_space=action_space, seed=seed
        )
