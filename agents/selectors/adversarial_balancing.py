"""Balancing under adversarial contexts (Cutkosky et al., ICML 2021, Section 6)."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ..core.arrays import Bools, Floats, Ints
from ..core.records import Proposal
from ..core.state import Derived, check_shape, check_state, matches_annotation, register_state
from ..core.validation import check_number, check_weights
from . import kernels
from .base_policies import SamplingPolicy, SamplingSelector
from .bounds import Bound, check_bounds, read_bound
from .membership import Candidates
from .rewards import RewardStatistics

# Elimination is permanent, so it must not depend on a noise level estimated from fewer rewards than this.
_MIN_ESTIMATION_ROUNDS = 30


@register_state("adversarial_balancing_policy")
class AdversarialBalancingPolicy(SamplingPolicy):
    """See :class:`AdversarialBalancing`. ``configure_learners`` must follow ``attach_pool``.

    ``policy_data`` is the epoch number, and each active learner's lower bound on its own proposal.
    """

    epoch_count: int
    _noise_std: float | None
    _epoch_delta: float
    _log_weights: Floats
    _bound_functions: list[Bound | None]
    _bounds: list[float]
    _active: Bools
    _change_rounds: Ints  # the round in which each entry of _active last changed
    _epoch_rewards: RewardStatistics
    _allowed_regret: float
    _lower_bound_sums: list[float]  # for each of _active_indices
    _active_indices: Derived[list[int]]

    def restore_state(self) -> None:
        super().restore_state()
        for name in ("_log_weights", "_bound_functions", "_bounds", "_active", "_change_rounds"):
            check_shape(name, getattr(self, name), len(self.pool))
        check_state(self._active.any(), "no sub-agent is active")
        self._active_indices = np.flatnonzero(self._active).tolist()
        check_shape("lower_bound_sums", self._lower_bound_sums, len(self._active_indices))
        check_shape("epoch_rewards", self._epoch_rewards.counts, 1)

    def check_proposal(self, proposal: Proposal) -> None:
        super().check_proposal(proposal)
        is_valid = matches_annotation(proposal.policy_data, tuple[int, list[float]])
        check_state(is_valid, "policy_data must hold an epoch and lower bounds")
        if proposal.policy_data[0] == self.epoch_count:
            check_shape("lower bounds", proposal.policy_data[1], len(self._active_indices))

    def configure_learners(
        self,
        weights: Sequence[float] | None,
        bounds: Sequence[Bound | None] | None,
        noise_std: float | None,
        delta: float,
    ) -> None:
        pool, count = self.pool, len(self.pool)
        for index, handle in enumerate(pool.handles):
            if handle.reward_bounder is None:
                remedy = "use sub-agents such as OFUL"
                raise pool.create_capability_error(index, "lower_bound", "AdversarialBalancing", remedy)
        self._bound_functions = check_bounds(bounds, pool, "AdversarialBalancing")
        self._log_weights = self._compute_log_weights(weights)
        self._noise_std = None if noise_std is None else check_number("noise_std", noise_std)
        self._epoch_delta = check_number("delta", delta, high=1, exclusive=True) / count
        self._bounds, self.probabilities = [0.0] * count, np.zeros(count)
        self._active, self._change_rounds = np.ones(count, np.bool_), np.zeros(count, np.int64)
        self.epoch_count = 0
        self._start_epoch()

    def select_proposal(self, obs: Any, mask: Any, eligible: Bools, uniform_draw: float) -> Proposal:
        selected, probability = self.select_learner(eligible, uniform_draw)
        selected_action = self.pool.request_action(selected, obs, mask)
        handles, lower_bounds = self.pool.handles, []
        try:
            for index in self._active_indices:
                handle = handles[index]
                action = selected_action if index == selected else handle.act(obs, mask)
                lower_bound = handle.learner.lower_bound(obs, action)
                if not lower_bound < math.inf:
                    raise ValueError(f"a lower bound must be finite or -inf, got {lower_bound}")
                lower_bounds.append(lower_bound)
        except Exception as error:
            raise self.pool.create_learner_error(index, "act or lower_bound", error) from error
        return Proposal(selected_action, selected, probability, (self.epoch_count, lower_bounds))

    def record_reward(self, proposal: Proposal, reward: float) -> None:
        index, (epoch, lower_bounds) = proposal.learner_index, proposal.policy_data
        assert index is not None
        bound = read_bound(self._bound_functions[index], self.pool, index, self.pool.play_counts[index])
        if self._active[index]:
            self._allowed_regret += bound - self._bounds[index]
        self._bounds[index] = bound
        # A learner that estimates its scales has no lower bound in its first rounds.
        if epoch != self.epoch_count or -math.inf in lower_bounds:
            return
        self._epoch_rewards.record_reward(0, reward)
        self._lower_bound_sums = list(map(operator.add, self._lower_bound_sums, lower_bounds, strict=True))
        if len(lower_bounds) > 1 and self._is_bound_violated():
            self._set_active(kernels.find_min_index(self._log_weights, self._active), False)
            self._start_epoch()

    def remove_learner(self, index: int) -> None:
        if self._active[index]:
            self._set_active(index, False)
        if not self._active.any():  # readmit the largest eliminated learner
            self._set_active(kernels.find_min_index(-self._log_weights, self.pool.eligible), True)
        self._start_epoch()

    def get_active(self) -> Bools:
        return self._active

    def get_status(self) -> dict[str, list[Any]]:
        lower_bound_sums = np.full(len(self.pool), np.nan)
        lower_bound_sums[self._active_indices] = self._lower_bound_sums
        return super().get_status() | {
            "since": self._change_rounds.tolist(),
            "bound": list(self._bounds),
            "promised": lower_bound_sums.tolist(),
        }

    def _is_bound_violated(self) -> bool:
        rewards = self._epoch_rewards
        count, mean, *_, band = rewards.table[:, 0].tolist()
        if self._noise_std is None and (
            count < _MIN_ESTIMATION_ROUNDS or rewards.min_reward == rewards.max_reward
        ):
            return False
        return bool(count * (mean + band) + self._allowed_regret < max(self._lower_bound_sums))

    def _start_epoch(self) -> None:
        self.epoch_count += 1
        self._active_indices = np.flatnonzero(self._active).tolist()
        kernels.compute_softmin(self._log_weights, 1.0, self._active, self.probabilities)
        self._epoch_rewards = RewardStatistics(self._epoch_delta, self._noise_std)
        self._lower_bound_sums = [0.0] * len(self._active_indices)
        # A bound that is additive over rounds can restart from 0. Any other holds only as a whole.
        self._allowed_regret = sum(
            self._bounds[index]
            for index in self._active_indices
            if self._bound_functions[index] or not getattr(self.pool.learners[index], "additive_bound", False)
        )

    def _set_active(self, index: int, is_active: bool) -> None:
        self._active[index], self._change_rounds[index] = is_active, self.pool.round_count

    def _compute_log_weights(self, weights: Sequence[float] | None) -> Floats:
        if weights is not None:
            return np.log(check_weights("weights", weights, len(self.pool)))
        dims: list[Any] = [getattr(learner, "dim", None) for learner in self.pool.learners]
        if all(isinstance(dim, int) and dim > 0 for dim in dims):
            return np.log([dim**2 + dim for dim in dims])
        return math.log(2) * np.arange(len(dims), dtype=np.float64)


@register_state("adversarial_balancing")
class AdversarialBalancing(SamplingSelector):
    """Samples nested sub-agents with fixed probabilities, and eliminates the smallest when a bound fails.

    It never compares means over different rounds. An epoch ends when its rewards, plus all the regret that
    the bounds allow, are below the sum of one sub-agent's lower bounds on the same rounds.

    Args:
        learners: each needs ``lower_bound(obs, action)``.
        weights: a sub-agent's probability is proportional to 1 / weight (z), and the smallest weight is
            eliminated first. The default is dim^2 + dim, or else 1, 2, 4, ... if a sub-agent has no ``dim``.
        bounds, noise_std, delta: as in :class:`DynamicBalancing`.

    Other arguments are those of every :class:`Selector`.
    """

    policy: AdversarialBalancingPolicy

    def __init__(
        self,
        learners: Candidates,
        *,
        weights: Sequence[float] | None = None,
        bounds: Sequence[Bound | None] | None = None,
        noise_std: float | None = None,
        delta: float = 0.05,
        share_data: bool = True,
        episodic: bool | None = None,
        action_space: spaces.Space[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        policy = AdversarialBalancingPolicy()
        super().__init__(
            learners, policy, share_data=share_data, episodic=episodic, action_space=action_space, seed=seed
        )
        policy.configure_learners(weights, bounds, noise_std, delta)

    @property
    def epochs(self) -> int:
        """The number of epochs started."""
        return self.policy.epoch_count
