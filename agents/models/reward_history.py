"""The sufficient statistics of least squares, without outliers, and discounted after drift."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..core.arrays import Floats
from ..core.state import Stateful, check_indices, check_shape, check_state, register_state
from ..drift import DriftDetector, GradualDriftDetector
from .reward_buffer import ARM, REWARD, WEIGHT, RewardBuffer

# A refit is due when the history's weight has grown by this factor.
_REFIT_GROWTH = 1.5
_TEST_INTERVAL = 16
REWARDS_PER_PARAMETER = 2.0
# Gradual drift tends to continue. So after an alarm, the history is discounted _FORGETTING_COUNT more times,
# each time that its weight exceeds a limit that grows by _WINDOW_GROWTH.
_STALE_DISCOUNT, _FORGETTING_COUNT, _WINDOW_GROWTH = 0.25, 16, 1.15


@register_state("reward_history")
class RewardHistory(Stateful):
    """Second moments of (inputs, reward) for several models and arms. Input 0 of a model is the constant 1.

    The owner updates its estimates with each inlier, and recomputes them from ``compute_moments`` when
    ``release_rows`` says so. A row of ``buffer`` holds the inputs of all models, in order.

    Args:
        batch_shapes: (model count, input count) for each run of equally large models.

    Attributes:
        weight: the discounted number of inliers.
        revision: incremented whenever a reward is rejected, or the weights of earlier rewards change.
        min_window: gradual drift never shortens the history below this. Its owner sets it to the number of
            parameters times ``REWARDS_PER_PARAMETER``.
        test_batch: rows for :meth:`GradualDriftDetector.compute_batch_discount`; ``test_count`` are filled.
        origin: subtracted from the inputs and the reward, so that a large offset costs no precision.
    """

    buffer: RewardBuffer
    weight: float
    revision: int
    min_window: float
    test_batch: Floats
    test_count: int
    origin: Floats
    moments: list[Floats]  # of the released rows; each of shape (models, arms, inputs + 1, inputs + 1)
    _released_weight: float
    _refit_weight: float
    _max_weight: float
    _forgetting_count: int
    _abrupt_detector: DriftDetector
    _gradual_detector: GradualDriftDetector

    def __init__(self, batch_shapes: Sequence[tuple[int, int]], arm_count: int) -> None:
        input_count = sum(count * size for count, size in batch_shapes)
        self.buffer = RewardBuffer(input_count)
        self.weight = self._released_weight = self._refit_weight = self._max_weight = 0.0
        self.min_window = REWARDS_PER_PARAMETER * arm_count * batch_shapes[0][1]
        self.revision = self._forgetting_count = 0
        self.origin = np.zeros(input_count + 1)
        self.moments = [np.zeros((count, arm_count, size + 1, size + 1)) for count, size in batch_shapes]
        self.test_batch, self.test_count = np.ones((_TEST_INTERVAL, batch_shapes[0][1] + 2)), 0
        self._abrupt_detector = DriftDetector()
        self._gradual_detector = GradualDriftDetector(batch_shapes[0][1], arm_count)

    def check_layout(self, batch_shapes: Sequence[tuple[int, int]], arm_count: int) -> None:
        input_count = sum(count * size for count, size in batch_shapes)
        self.buffer.check_layout(input_count, arm_count)
        check_shape("origin", self.origin, input_count + 1)
        check_shape("moments", self.moments, len(batch_shapes))
        for moments, (count, size) in zip(self.moments, batch_shapes, strict=True):
            check_shape("moments", moments, count, arm_count, size + 1, size + 1)
        check_shape("test_batch", self.test_batch, _TEST_INTERVAL, batch_shapes[0][1] + 2)
        check_indices("test_count", self.test_count, _TEST_INTERVAL)
        check_state(self.weight >= 0, "weight must not be negative")

    def add_reward(self, reward: float, arm: int, standardized_residual: float) -> bool:
        """Complete the next rows of ``buffer`` and ``test_batch``, whose inputs the owner has written.

        Returns True if ``release_rows`` must be called now.
        """
        buffer = self.buffer
        is_inlier = buffer.low <= reward <= buffer.high
        is_full = buffer.add_row(reward, arm)
        if self._abrupt_detector.detect_drift(standardized_residual):
            self._gradual_detector.reset_statistics()
            self.test_count = 0
            self.discount_history(0.0, self._abrupt_detector.run_length)
            return True
        if not is_inlier:
            self.revision += 1
            return True
        self.weight += 1.0
        self.test_count += 1
        return (
            self._discount_after_gradual_drift() or is_full if self.test_count == _TEST_INTERVAL else is_full
        )

    def _discount_after_gradual_drift(self) -> bool:
        discount, self.test_count = (
            self._gradual_detector.compute_batch_discount(self.test_batch, self.weight),
            0,
        )
        if discount < 1 and self.weight > 2 * (window := max(discount * self.weight, self.min_window)):
            self.discount_history(_STALE_DISCOUNT * window / self.weight, int(window))
            self._max_weight, self._forgetting_count = 2 * window, _FORGETTING_COUNT
        elif self._forgetting_count > 0 and self.weight > self._max_weight > 0:
            self.discount_history(_STALE_DISCOUNT, int(self._max_weight / 4))
            self._max_weight *= _WINDOW_GROWTH
            self._forgetting_count -= 1
        else:
            return False
        return True

    def discount_history(self, factor: float, exempt_count: int) -> None:
        """Multiply the weights by ``factor``, except for the latest ``exempt_count`` buffered rows."""
        self.buffer.discount_rows(factor, exempt_count)
        for moments in self.moments:
            moments *= factor
        self._released_weight *= factor
        self._refit_weight = 0.0
        self.revision += 1

    def release_rows(self) -> bool:
        """Move rows from the buffer to the moments. Returns whether the estimates must be recomputed."""
        released = self.buffer.release_rows()
        retained = self.buffer.get_inlier_rows()
        if not self._released_weight:
            self.origin = retained[retained[:, REWARD].argsort()[len(retained) // 2], : REWARD + 1].copy()
        self._add_rows(self.moments, released)
        self._released_weight += float(released[:, WEIGHT].sum())
        previous_weight, self.weight = self.weight, self._released_weight + float(retained[:, WEIGHT].sum())
        is_revised = abs(self.weight - previous_weight) > 1e-3
        self.revision += is_revised
        return is_revised or self.weight >= self._refit_weight

    def compute_moments(self) -> list[Floats]:
        """Return the moments of all inliers, about ``origin``."""
        moments = [released.copy() for released in self.moments]
        self._add_rows(moments, self.buffer.get_inlier_rows())
        self._refit_weight = _REFIT_GROWTH * self.weight
        return moments

    def _add_rows(self, batches: list[Floats], rows: Floats) -> None:
        if not len(rows):
            return
        centred, roots = rows[:, : REWARD + 1] - self.origin, np.sqrt(rows[:, WEIGHT, None])
        start = 0
        for moments in batches:
            count, arm_count, size, _ = moments.shape
            stop = start + count * (size - 1)
            values = np.empty((count, len(rows), size))
            values[:, :, :-1] = centred[:, start:stop].reshape(len(rows), count, -1).swapaxes(0, 1)
            values[:, :, 0], values[:, :, -1] = 1.0, centred[:, -1]
            values *= roots
            for arm, own in _split_by_arm(values, rows[:, ARM]) if arm_count > 1 else [(0, values)]:
                moments[:, arm] += own.mT @ own
            start = stop


def _split_by_arm(values: Floats, arms: Floats) -> Iterator[tuple[int, Floats]]:
    order = arms.argsort()
    values, arms = values[:, order], arms[order]
    starts = [0, *(np.flatnonzero(arms[1:] != arms[:-1]) + 1).tolist()]
    for start, stop in zip(starts, [*starts[1:], len(arms)], strict=True):
        yield int(arms.item(start)), values[:, start:stop]
