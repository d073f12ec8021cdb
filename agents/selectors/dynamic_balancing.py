"""Dynamic Balancing (Cutkosky, Dann, Das, Gentile, Pacchiano and Purohit, ICML 2021), Algorithm 1."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from ..core.arrays import Bools, Floats, Ints, extend_array
from ..core.handle import LearnerHandle
from ..core.records import Proposal
from ..core.state import check_indices, check_shape, register_state
from ..core.validation import check_number, check_weights
from ..presets import Preset
from . import kernels
from .base import Selector
from .base_policies import AveragingPolicy
from .bounds import Bound, check_bounds, read_bound
from .membership import Candidates
from .rewards import RewardStatistics

type Bias = float | Callable[[int], float]


@register_state("dynamic_balancing_policy")
class DynamicBalancingPolicy(AveragingPolicy):
    """See :class:`DynamicBalancing`. ``configure_learners`` must follow ``attach_pool``."""

    _sign: float
    _is_permanent: bool
    _preset: Preset | None
    _bias_schedules: list[Bias] | None  # None if every bias is constant
    _bound_functions: list[Bound | None]
    _bounds: Floats
    _biases: Floats
    _scales: Floats
    _active: Bools
    _change_rounds: Ints  # the round in which each entry of _active last changed
    _next_index: int

    def __init__(self, sign: float, is_permanent: bool, statistics: RewardStatistics) -> None:
        self._sign, self._is_permanent, self.statistics = sign, is_permanent, statistics
        self._preset = self._bias_schedules = None
        self._bound_functions, self._next_index = [], 0
        self._bounds, self._biases, self._scales = np.empty(0), np.empty(0), np.empty(0)
        self._active, self._change_rounds = np.empty(0, np.bool_), np.empty(0, np.int64)

    def restore_state(self) -> None:
        super().restore_state()
        for name in ("_bound_functions", "_bounds", "_biases", "_scales", "_active", "_change_rounds"):
            check_shape(name, getattr(self, name), len(self.pool))
        check_indices("next_index", self._next_index, len(self.pool))
        if self._bias_schedules is not None:
            check_shape("bias_schedules", self._bias_schedules, len(self.pool))
        if self._preset is not None:
            check_shape("preset", self._preset.biases, len(self.pool))

    def configure_learners(
        self,
        bounds: Sequence[Bound | None] | None,
        biases: Sequence[Bias] | None,
        scales: Sequence[float] | None,
        preset: Preset | None,
    ) -> None:
        count = len(self.pool)
        if preset is not None:
            if not isinstance(preset, Preset) or len(preset.bounds) != count:
                raise ValueError(f"preset must come from bandit_agents.presets, made for {count} sub-agents")
            if not (bounds is None and biases is None and scales is None):
                raise ValueError("a preset sets bounds, biases and scales itself")
            bounds, scales = preset.bounds, preset.scales.tolist()
        if biases is not None and (not isinstance(biases, Sequence | np.ndarray) or len(biases) != count):
            raise ValueError(f"biases must hold a number or a function for each of the {count} sub-agents")
        self._bound_functions = check_bounds(bounds, self.pool, "DynamicBalancing")
        if scales is not None:
            self._scales = check_weights("scales", scales, count)
        self._preset, self._bias_schedules = preset, None if biases is None else list(biases)
        self._update_biases(1)
        if not any(map(callable, self._bias_schedules or ())):
            self._bias_schedules = None

    def check_new_learner(self, handle: LearnerHandle) -> None:
        if self._preset or self._bias_schedules or self._biases.any() or (self._scales != 1).any():
            raise ValueError(
                "DynamicBalancing cannot add a sub-agent: its biases or scales assume a fixed pool"
            )
        if handle.regret_bounder is None:
            raise ValueError(f"DynamicBalancing needs regret_bound(), which {handle.get_name()} lacks")

    def set_learner_count(self, learner_count: int) -> None:
        super().set_learner_count(learner_count)
        self._bound_functions += [None] * (learner_count - len(self._bound_functions))
        self._bounds = extend_array(self._bounds, learner_count, 0.0)
        self._biases = extend_array(self._biases, learner_count, 0.0)
        self._scales = extend_array(self._scales, learner_count, 1.0)
        self._active = extend_array(self._active, learner_count, True)
        self._change_rounds = extend_array(self._change_rounds, learner_count, self.pool.round_count)
        if self.pool.round_count:
            self._next_index = self._rebalance_learners(self.pool.eligible, self._active, self._change_rounds)

    def select_learner(self, eligible: Bools, uniform_draw: float) -> tuple[int, float]:
        if eligible is self.pool.eligible:
            return self._next_index, 1.0
        return self._rebalance_learners(eligible, self._active.copy(), self._change_rounds.copy()), 1.0

    def record_reward(self, proposal: Proposal, reward: float) -> None:
        index, pool = proposal.learner_index, self.pool
        assert index is not None
        self.statistics.record_reward(index, reward)
        try:
            self._bounds[index] = read_bound(
                self._bound_functions[index], pool, index, pool.play_counts[index]
            )
            if self._preset or self._bias_schedules:
                self._update_biases(pool.round_count)
        finally:
            self._next_index = self._rebalance_learners(pool.eligible, self._active, self._change_rounds)

    def remove_learner(self, index: int) -> None:
        self._next_index = self._rebalance_learners(self.pool.eligible, self._active, self._change_rounds)

    def get_active(self) -> Bools:
        return self._active

    def get_status(self) -> dict[str, list[Any]]:
        return super().get_status() | {
            "since": self._change_rounds.tolist(),
            "band": self.statistics.bands.tolist(),
            "bound": self._bounds.tolist(),
            "bias": self._biases.tolist(),
        }

    def _update_biases(self, round_number: int) -> None:
        preset, statistics = self._preset, self.statistics
        if preset is not None:
            floor = 2 * statistics.pooled_std * math.sqrt(len(self.pool))
            floor *= statistics.compute_unit_band(round_number)
            np.maximum(preset.biases * round_number**preset.power, floor * preset.floored, out=self._biases)
        elif self._bias_schedules is not None:
            self._biases[:] = [
                check_number("a bias", bias(round_number) if callable(bias) else bias)
                for bias in self._bias_schedules
            ]

    def _rebalance_learners(self, eligible: Bools, active: Bools, change_rounds: Ints) -> int:
        """Update ``active`` and ``change_rounds`` in place, and return the learner that plays next."""
        # If every active learner was retired, the eliminated ones are readmitted.
        if self._is_permanent and np.count_nonzero(remaining := eligible & active):
            eligible = remaining
        return kernels.update_active_set(
            self.statistics.table, self._bounds, self._biases, self._scales, self._sign, eligible, active,
            change_rounds, self.pool.round_count,
        )  # fmt: skip


@register_state("dynamic_balancing")
class DynamicBalancing(Selector):
    """Plays the active sub-agent with the smallest candidate regret bound.

    A sub-agent is active while its mean reward, plus the regret that its bound allows, could match the
    best mean. The test is repeated every round, so a sub-agent can be reactivated.

    Args:
        bounds: for each sub-agent, its candidate bound (R) as a function of its play count, or None to use
            its own ``regret_bound()``.
        biases: for each sub-agent, a number or a function of the round, subtracted from its mean reward (b).
        scales: for each sub-agent, a factor on its bound when the bounds are compared (v).
        preset: bounds, biases and scales together, from :mod:`bandit_agents.presets`.
        sign: the end of the best sub-agent's confidence band that the others must reach. By default the
            paper's "upper" with biases or a preset, and otherwise "lower": without biases, "upper" can
            deactivate a sub-agent whose bound holds.
        permanent: never reactivate a sub-agent.
        noise_std: the noise level of rewards; estimated if not given.
        band_scale: sets the constant of the confidence bands (c) directly.
        delta: the probability of deactivating a sub-agent whose bound holds.

    Other arguments are those of every :class:`Selector`.
    """

    def __init__(
        self,
        learners: Candidates,
        *,
        bounds: Sequence[Bound | None] | None = None,
        biases: Sequence[Bias] | None = None,
        scales: Sequence[float] | None = None,
        preset: Preset | None = None,
        sign: Literal["lower", "upper"] | None = None,
        permanent: bool = False,
        noise_std: float | None = None,
        band_scale: float | None = None,
        delta: float = 0.05,
        share_data: bool = True,
        episodic: bool | None = None,
        action_space: spaces.Space[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        is_biased = biases is not None or preset is not None
        if sign not in ("lower", "upper", None):
            raise ValueError(f"sign must be 'lower' or 'upper', got {sign!r}")
        if permanent and (sign == "upper" or is_biased):
            raise ValueError(
                "permanent=True allows no biases, preset or sign='upper': they can eliminate the best"
            )
        is_upper = is_biased if sign is None else sign == "upper"
        statistics = RewardStatistics(delta, noise_std, band_scale)
        policy = DynamicBalancingPolicy(1.0 if is_upper else -1.0, bool(permanent), statistics)
        super().__init__(
            learners, policy, share_data=share_data, episodic=episodic, action_space=action_space, seed=seed
        )
        policy.configure_learners(bounds, biases, scales, preset)
