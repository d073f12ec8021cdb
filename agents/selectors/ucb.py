"""UCB and greedy selection with learners as the arms."""

import math
from collections.abc import Sequence
from typing import Any

from gymnasium import spaces

from ..core.arrays import Bools
from ..core.records import Proposal
from ..core.state import check_state, register_state
from ..core.validation import check_number
from . import kernels
from .base import Selector
from .base_policies import AveragingPolicy
from .membership import Candidates
from .rewards import RewardStatistics, check_reward_range


@register_state("ucb_policy")
class UCBPolicy(AveragingPolicy):
    _confidence_scale: float
    _max_index: float
    _width: float

    def __init__(self, confidence_scale: float, reward_range: Sequence[float] | None) -> None:
        self._confidence_scale = check_number("confidence_scale", confidence_scale)
        self._max_index, self._width, band_scale = math.inf, 0.0, None
        if reward_range is not None:
            low, self._max_index = check_reward_range(reward_range)
            band_scale = 2 * (self._max_index - low)
        self.statistics = RewardStatistics(0.1, None, band_scale)

    def restore_state(self) -> None:
        super().restore_state()
        check_state(self._confidence_scale >= 0, "confidence_scale must be a non-negative number")

    def select_learner(self, eligible: Bools, uniform_draw: float) -> tuple[int, float]:
        table = self.statistics.table
        return kernels.find_max_ucb_index(table, eligible, self._width, self._max_index, uniform_draw), 1.0

    def record_reward(self, proposal: Proposal, reward: float) -> None:
        assert proposal.learner_index is not None
        self.statistics.record_reward(proposal.learner_index, reward)
        if self._confidence_scale:
            log_factor = math.sqrt(math.log(10 * (self.pool.round_count + 1)))
            self._width = self._confidence_scale * self.statistics.pooled_std * log_factor


@register_state("ucb_selector")
class UCBSelector(Selector):
    """Tries each sub-agent, then plays the one with the highest mean reward plus a bonus.

    After t rounds, the bonus of one with n plays is confidence_scale std sqrt(ln(10 (t + 1)) / n).

    Args:
        reward_range: (low, high). Its width then replaces std, and no index exceeds ``high``.
            By default std is the standard deviation of the rewards.

    Other arguments are those of every :class:`Selector`.
    """

    def __init__(
        self,
        learners: Candidates,
        *,
        confidence_scale: float = 1.5,
        reward_range: Sequence[float] | None = None,
        share_data: bool = True,
        episodic: bool | None = None,
        action_space: spaces.Space[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        policy = UCBPolicy(confidence_scale, reward_range)
        super().__init__(
            learners, policy, share_data=share_data, episodic=episodic, action_space=action_space, seed=seed
        )


@register_state("greedy_selector")
class GreedySelector(UCBSelector):
    """Tries each sub-agent, then plays the one with the highest mean reward."""

    def __init__(
        self,
        learners: Candidates,
        *,
        share_data: bool = True,
        episodic: bool | None = None,
        action_space: spaces.Space[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            learners, confidence_scale=0.0, share_data=share_data, episodic=episodic,
            action_space=action_space, seed=seed,
        )  # fmt: skip
