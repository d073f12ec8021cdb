"""D3RB and ED2RB, after Pacchiano, Dann and Gentile, "Data-Driven Online Model Selection With Regret
Guarantees" (AISTATS 2024): balancing on estimated regret, with no candidate bounds."""

import math
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ..core.arrays import Bools, Floats, extend_array
from ..core.records import Proposal
from ..core.state import check_shape, register_state
from ..core.validation import check_number
from . import kernels
from .base import Selector
from .base_policies import AveragingPolicy
from .membership import Candidates
from .rewards import RewardStatistics


class DataDrivenPolicy(AveragingPolicy):
    """Selects the learner with the smallest potential, which tracks its estimated regret."""

    _d_min: float
    _confidence_scale: float
    _potentials: Floats

    def __init__(self, d_min: float, confidence_scale: float, noise_std: float | None, delta: float) -> None:
        self._d_min = check_number("d_min", d_min, 1e-9, 1e9)
        self._confidence_scale = check_number("confidence_scale", confidence_scale)
        self.statistics = RewardStatistics(delta, noise_std)
        self._potentials = np.empty(0)

    def restore_state(self) -> None:
        super().restore_state()
        check_shape("potentials", self._potentials, len(self.pool))

    def set_learner_count(self, learner_count: int) -> None:
        super().set_learner_count(learner_count)
        self._potentials = extend_array(self._potentials, learner_count, self._d_min)

    def select_learner(self, eligible: Bools, uniform_draw: float) -> tuple[int, float]:
        return kernels.find_min_index(self._potentials, eligible), 1.0

    def record_reward(self, proposal: Proposal, reward: float) -> None:
        index, statistics = proposal.learner_index, self.statistics
        assert index is not None
        statistics.record_reward(index, reward)
        reward_span = statistics.max_reward - statistics.min_reward
        regret = kernels.estimate_regret(
            statistics.table, self.pool.eligible, index, self._confidence_scale, reward_span
        )
        play_count = int(statistics.table.item(kernels.COUNT, index))
        self._potentials[index] = self.compute_potential(self._potentials.item(index), play_count, regret)

    def get_status(self) -> dict[str, list[Any]]:
        return super().get_status() | {
            "potential": self._potentials.tolist(),
            "coefficient": (self._potentials / np.sqrt(np.maximum(self.pool.play_counts, 1))).tolist(),
        }

    def compute_potential(self, potential: float, play_count: int, regret: float) -> float:
        """Return a learner's potential after its latest play."""
        raise NotImplementedError


@register_state("d3rb_policy")
class D3RBPolicy(DataDrivenPolicy):
    def compute_potential(self, potential: float, play_count: int, regret: float) -> float:
        # The coefficient is d_min times a power of 2; rounding to it keeps equal potentials exactly equal.
        multiple = round(potential / (self._d_min * math.sqrt(play_count - 1 or 1)))
        potential = self._d_min * multiple * math.sqrt(play_count)
        return 2 * potential if regret > potential else potential


@register_state("ed2rb_policy")
class ED2RBPolicy(DataDrivenPolicy):
    def compute_potential(self, potential: float, play_count: int, regret: float) -> float:
        return max(potential, self._d_min * math.sqrt(play_count), min(regret, 2 * potential))


class DataDrivenBalancing(Selector):
    """Plays the sub-agent with the smallest potential, which tracks its estimated regret.

    Args:
        d_min: the minimum regret coefficient, in units of the standard deviation of the rewards.
        confidence_scale: multiplies the confidence bands of the mean rewards. 1 is the theory's value.
        noise_std: the noise level of rewards; estimated if not given.
        delta: the probability that a band fails, at a ``confidence_scale`` of 1.

    Other arguments are those of every :class:`Selector`.
    """

    policy_class: ClassVar[type[DataDrivenPolicy]]

    def __init__(
        self,
        learners: Candidates,
        *,
        d_min: float = 0.3,
        confidence_scale: float = 0.15,
        noise_std: float | None = None,
        delta: float = 0.05,
        share_data: bool = True,
        episodic: bool | None = None,
        action_space: spaces.Space[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        policy = self.policy_class(d_min, confidence_scale, noise_std, delta)
        super().__init__(
            learners, policy, share_data=share_data, episodic=episodic, action_space=action_space, seed=seed
        )


@register_state("d3rb")
class D3RB(DataDrivenBalancing):
    """The potential is a coefficient times sqrt(plays). The coefficient doubles when regret exceeds it."""

    policy_class = D3RBPolicy


@register_state("ed2rb")
class ED2RB(DataDrivenBalancing):
    """The potential is the estimated regret, but it never decreases, and at most doubles in a round."""

    policy_class = ED2RBPolicy
