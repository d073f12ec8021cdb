"""Outlier rejection that can be reversed, so that rare real rewards are not lost."""

import math

import numpy as np

from ..core.arrays import Floats
from ..core.state import Stateful, check_indices, check_shape, check_state, register_state

# The last columns of a row; the caller's values precede them.
REWARD, ARM, WEIGHT = -3, -2, -1
# The latest rows are retained, since they are all that is valid after an abrupt change.
RECENT_ROW_COUNT = 32
_BATCH_SIZE = 512
# A high reward is an outlier until 2 of its magnitude exist, and a low one until 4 do: rejecting a real loss
# corrects itself, as the action is played again. Both counts grow by 1 in each _REWARDS_PER_OUTLIER rewards.
_HIGH_RANK, _LOW_RANK, _MAX_EXTRA_RANK, _REWARDS_PER_OUTLIER = 2, 4, 12, 2000
_EXTREME_ROW_COUNT = _LOW_RANK + _MAX_EXTRA_RANK
MAX_ROW_COUNT = _BATCH_SIZE + RECENT_ROW_COUNT + 2 * _EXTREME_ROW_COUNT
# A retained row is released once discounting has made it negligible.
_MIN_WEIGHT = 0.01


def find_typical_range(sorted_rewards: Floats, reward_count: int) -> tuple[float, float]:
    """Return the range of the rewards without the few most extreme. It is empty below 4 rewards.

    ``sorted_rewards`` must include the 16 lowest and the 16 highest of all ``reward_count`` rewards.
    """
    if len(sorted_rewards) < 4:
        return 0.0, 0.0
    extra_rank = min(reward_count // _REWARDS_PER_OUTLIER, _MAX_EXTRA_RANK)
    max_rank = 1 + len(sorted_rewards) // 4
    low_rank, high_rank = min(_LOW_RANK + extra_rank, max_rank), min(_HIGH_RANK + extra_rank, max_rank)
    return sorted_rewards.item(low_rank - 1), sorted_rewards.item(-high_rank)


def find_inlier_range(sorted_rewards: Floats, reward_count: int) -> tuple[float, float]:
    """Return the interval outside which a reward is an outlier; unbounded if the typical range is empty."""
    low, high = find_typical_range(sorted_rewards, reward_count)
    margin = (high - low) * (2 + 40 / reward_count) if high > low else math.inf
    return low - margin, high + margin


@register_state("reward_buffer")
class RewardBuffer(Stateful):
    """The rows that a model has not yet summed: the latest ones, and those with the most extreme rewards.

    A model that is refitted from its sums and ``get_inlier_rows`` drops an outlier even if that was the first
    reward, and regains it once similar rewards have confirmed it.

    Attributes:
        rows: the first ``row_count`` are in use, oldest first. There is always a free row.
        low, high: the inlier range as of the last ``release_rows``.
        typical_low, typical_high: the result of :func:`find_typical_range` at that time.
    """

    rows: Floats
    row_count: int
    reward_count: int
    low: float
    high: float
    typical_low: float
    typical_high: float

    def __init__(self, value_count: int) -> None:
        self.rows = np.zeros((1, value_count + 3))
        self.rows[:, WEIGHT] = 1.0
        self.row_count = self.reward_count = 0
        self.low, self.high = -math.inf, math.inf
        self.typical_low = self.typical_high = 0.0

    def restore_state(self) -> None:
        check_shape("rows", self.rows, None, None)
        check_indices("row_count", self.row_count, len(self.rows))
        check_state(self.reward_count >= self.row_count, "reward_count must be at least row_count")

    @property
    def typical_range(self) -> float:
        return self.typical_high - self.typical_low

    def check_layout(self, value_count: int, arm_count: int) -> None:
        check_shape("rows", self.rows, None, value_count + 3)
        check_indices("arms", self.rows[:, ARM], arm_count)

    def add_row(self, reward: float, arm: int) -> bool:
        """Complete ``rows[row_count]``. Returns True if ``release_rows`` must be called now."""
        rows, index = self.rows, self.row_count
        rows[index, REWARD] = reward
        if arm:
            rows[index, ARM] = arm
        self.row_count = index + 1
        self.reward_count += 1
        return index + 1 == len(rows)

    def release_rows(self) -> Floats:
        """Update the inlier range. Remove and return the inliers that need not be retained any longer."""
        rows = self.rows[: self.row_count]
        order = rows[:, REWARD].argsort(kind="stable")
        rewards = rows[order, REWARD]
        self.low, self.high = find_inlier_range(rewards, self.reward_count)
        self.typical_low, self.typical_high = find_typical_range(rewards, self.reward_count)
        if len(rows) <= RECENT_ROW_COUNT:
            self._set_rows(rows)
            return rows[:0]
        is_retained = np.zeros(len(rows), np.bool_)
        is_retained[order[:_EXTREME_ROW_COUNT]] = is_retained[order[-_EXTREME_ROW_COUNT:]] = True
        is_retained &= rows[:, WEIGHT] > _MIN_WEIGHT
        is_retained[-RECENT_ROW_COUNT:] = True
        self._set_rows(rows[is_retained])
        return self._select_inliers(rows[~is_retained])

    def get_inlier_rows(self) -> Floats:
        return self._select_inliers(self.rows[: self.row_count])

    def discount_rows(self, factor: float, exempt_count: int) -> None:
        """Multiply the weights by ``factor``, except in the last ``exempt_count`` rows. 0 deletes rows."""
        stop = max(self.row_count - exempt_count, 0)
        if factor:
            self.rows[:stop, WEIGHT] *= factor
        else:
            self._set_rows(self.rows[max(stop, self.row_count - RECENT_ROW_COUNT) : self.row_count])
            self.reward_count = self.row_count

    def _select_inliers(self, rows: Floats) -> Floats:
        rewards = rows[:, REWARD]
        return rows[(rewards >= self.low) & (rewards <= self.high)]

    def _set_rows(self, rows: Floats) -> None:
        """Allocate half as many free rows as there were rewards, so that releases thin out geometrically."""
        self.row_count = len(rows)
        free_count = min(max(self.reward_count // 2, 1), _BATCH_SIZE)
        self.rows = np.zeros((len(rows) + free_count, rows.shape[1]))
        self.rows[: len(rows)] = rows
        self.rows[len(rows) :, WEIGHT] = 1.0
