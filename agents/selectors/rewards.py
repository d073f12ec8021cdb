"""Reward statistics that need no reward range: means, confidence bands and scaled losses."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Floats, extend_array
from ..core.state import Stateful, check_shape, check_state, register_state
from ..core.statistics import RunningMoments
from ..core.validation import MAX_MAGNITUDE, check_list, check_number, convert_nested_list
from . import kernels

# Contexts are i.i.d., so if they vary at all, they vary within this many steps.
_CONTEXT_CHECK_COUNT = 32


@register_state("reward_statistics")
class RewardStatistics(Stateful):
    """Bands are c sqrt(ell(n) / n), with ell(n) = ln(M max(1, ln n) / delta) and c twice the reward std.

    That std is ``noise_std`` if it is given and the observation is constant. Varying contexts add
    variance, so otherwise it is each learner's sample std, with one extra deviation of half the range of
    all rewards: a few equal rewards then prove nothing. ``band_scale`` sets c directly.
    """

    table: Floats  # rows as in kernels, with a column for each learner
    min_reward: float
    max_reward: float
    context_checks_left: int
    _log_odds: float  # ln(M / delta)
    _noise_std: float
    _estimates_std: bool
    _first_obs: Any

    def __init__(self, delta: float, noise_std: float | None, band_scale: float | None = None) -> None:
        self._log_odds = -math.log(check_number("delta", delta, high=1, exclusive=True))
        self._noise_std = 0.0 if noise_std is None else check_number("noise_std", noise_std)
        if band_scale is not None:
            self._noise_std = check_number("band_scale", band_scale) / 2
        self._estimates_std = noise_std is None and band_scale is None
        self.context_checks_left = _CONTEXT_CHECK_COUNT if noise_std is not None and band_scale is None else 0
        self._first_obs = None
        self.table = np.zeros((kernels.ROW_COUNT, 1))
        self.table[kernels.BAND] = np.inf
        self.min_reward, self.max_reward = math.inf, -math.inf

    def restore_state(self) -> None:
        check_shape("table", self.table, kernels.ROW_COUNT, None)
        is_valid = not np.isnan(self.table).any() and (self.counts >= 0).all()
        check_state(is_valid, "table must hold no NaN and no negative count")

    @property
    def counts(self) -> Floats:
        return self.table[kernels.COUNT]  # type: ignore[no-any-return]

    @property
    def means(self) -> Floats:
        return self.table[kernels.MEAN]  # type: ignore[no-any-return]

    @property
    def bands(self) -> Floats:
        return self.table[kernels.BAND]  # type: ignore[no-any-return]

    @property
    def pooled_std(self) -> float:
        """One reward std for all learners: half of c."""
        if not self._estimates_std or self.min_reward > self.max_reward:
            return self._noise_std
        return max(self._noise_std, kernels.compute_pooled_std(self.table, self.max_reward - self.min_reward))

    def set_learner_count(self, learner_count: int) -> None:
        """Extend the table, which starts with one column."""
        previous_count = self.table.shape[1]
        self._log_odds += math.log(learner_count / previous_count)
        self.table = extend_array(self.table, learner_count, 0.0)
        self.table[kernels.BAND, previous_count:] = np.inf

    def compute_unit_band(self, count: int) -> float:
        """Return sqrt(ell(count) / count)."""
        return kernels.compute_unit_band(self._log_odds, float(count))

    def extend_range(self, low: float, high: float) -> None:
        self.min_reward, self.max_reward = min(self.min_reward, low), max(self.max_reward, high)

    def record_reward(self, index: int, reward: float) -> None:
        if not self.min_reward <= reward <= self.max_reward:
            self.extend_range(reward, reward)
        reward_span = self.max_reward - self.min_reward
        kernels.record_reward(
            self.table, index, reward, self._log_odds, reward_span, self._noise_std, self._estimates_std
        )

    def record_rewards(self, index: int, rewards: list[float]) -> None:
        """Equivalent to ``record_reward`` for each value, but vectorised."""
        if len(rewards) > 1:
            batch, column = np.array(rewards[:-1]), self.table[:, index]
            self.extend_range(float(batch.min()), float(batch.max()))
            shift, previous_count = batch.mean() - column[kernels.MEAN], column[kernels.COUNT]
            fraction = len(batch) / (previous_count + len(batch))
            column[kernels.COUNT] += len(batch)
            column[kernels.MEAN] += fraction * shift
            column[kernels.SQUARES] += len(batch) * batch.var() + previous_count * fraction * shift**2
        if rewards:
            self.record_reward(index, rewards[-1])

    def check_context(self, obs: Any) -> None:
        """Detect varying contexts. Call it with each obs while ``context_checks_left`` is positive."""
        self.context_checks_left -= 1
        if type(obs) is list:
            obs = convert_nested_list(obs)
        if self._first_obs is None and isinstance(obs, np.ndarray | int | np.integer):
            self._first_obs = np.array(obs)
        elif obs is not None and (self._first_obs is None or not np.array_equal(obs, self._first_obs)):
            self._estimates_std, self.context_checks_left = True, 0  # other types count as varying
        if not self.context_checks_left:
            self._first_obs = None


@register_state("loss_scale")
class LossScale(Stateful):
    """Converts rewards to losses of about unit magnitude.

    With a ``reward_range``, the loss is 0 at its upper end and 1 at its lower end; the range is not
    enforced. Otherwise it is (mean so far - reward) / (2 std). Centring removes most of the variance of an
    importance-weighted loss.
    """

    _range: tuple[float, float] | None
    _moments: RunningMoments

    def __init__(self, reward_range: Sequence[float] | None) -> None:
        self._range = None if reward_range is None else check_reward_range(reward_range)
        self._moments = RunningMoments()

    def convert_reward(self, reward: float) -> float:
        """Record ``reward``, and return its loss."""
        if self._range is not None:
            low, high = self._range
            return (high - reward) / (high - low)
        moments = self._moments
        moments.add_value(reward)
        squares = moments.squared_deviations
        return (moments.mean - reward) / math.sqrt(4 * squares / moments.count) if squares else 0.0


def check_reward_range(reward_range: Any) -> tuple[float, float]:
    limits = check_list("reward_range", reward_range)
    if len(limits) != 2:
        raise ValueError(f"reward_range must be a pair (low, high), got {reward_range!r}")
    low = check_number("the low end of reward_range", limits[0], -MAX_MAGNITUDE)
    return low, check_number("the high end of reward_range", limits[1], low, exclusive=True)
