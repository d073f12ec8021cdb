"""Importance-weighted estimates of the difference in value between each pair of learners."""

import math

import numpy as np

from ..core.arrays import Floats
from ..core.confidence import MIN_REWARD_COUNT, compute_sum_radius
from ..core.jit import compile_kernel
from ..core.state import Stateful, check_shape, register_state
from ..core.statistics import RunningMoments

# The sums of h, h D, h^2, h^2 D and h^2 D^2 for each pair.
WEIGHT, DIFFERENCE, SQUARED_WEIGHT, CROSS_PRODUCT, SQUARED_DIFFERENCE = range(5)
_SUM_COUNT = 5


@register_state("pairwise_differences")
class PairwiseDifferences(Stateful):
    """A round estimates value i minus value j by D = (reward - mean reward) (w_i - w_j).

    w_i is 1 / (probability of the played action) if learner i proposed that action, and otherwise 0. So D is
    exactly 0 where both agree, and those rounds add no noise. The round has weight h = min(q_i, q_j), where
    q holds the sampling probabilities, which were fixed before the observation was seen.
    """

    _sums: Floats  # (sum, i, j)
    _rewards: RunningMoments
    _min_reward: float
    _max_reward: float

    def __init__(self) -> None:
        self._sums, self._rewards = np.zeros((_SUM_COUNT, 0, 0)), RunningMoments()
        self._min_reward, self._max_reward = math.inf, -math.inf

    def restore_state(self) -> None:
        check_shape("sums", self._sums, _SUM_COUNT, None, None)
        check_shape("sums", self._sums, _SUM_COUNT, self.learner_count, self.learner_count)

    @property
    def learner_count(self) -> int:
        return int(self._sums.shape[1])

    def set_learner_count(self, learner_count: int) -> None:
        padding = (0, learner_count - self.learner_count)
        self._sums = np.pad(self._sums, ((0, 0), padding, padding))

    def record_reward(self, probabilities: Floats, importance_weights: Floats, reward: float) -> None:
        if self._rewards.count:  # the first reward has no mean to be centred on
            _add_round(self._sums, probabilities, importance_weights, reward - self._rewards.mean)
        self._rewards.add_value(reward)
        self._min_reward, self._max_reward = min(self._min_reward, reward), max(self._max_reward, reward)

    def estimate_differences(self, error_probability: float) -> tuple[Floats, Floats]:
        """Return the matrix of estimated differences, and that of their confidence radii."""
        weights, totals, squared_weights, cross_products, squares = self._sums
        means = totals / np.where(weights > 0, weights, 1.0)
        deviations = squares - 2 * means * cross_products + means**2 * squared_weights
        span = self._max_reward - self._min_reward if self._rewards.count >= MIN_REWARD_COUNT else 0.0
        with np.errstate(divide="ignore"):
            return means, compute_sum_radius(deviations, span, error_probability) / weights


@compile_kernel
def _add_round(
    sums: Floats, probabilities: Floats, importance_weights: Floats, centred_reward: float
) -> None:
    for i in range(probabilities.size):
        for j in range(probabilities.size):
            weight = min(probabilities[i], probabilities[j])
            difference = weight * centred_reward * (importance_weights[i] - importance_weights[j])
            sums[WEIGHT, i, j] += weight
            sums[DIFFERENCE, i, j] += difference
            sums[SQUARED_WEIGHT, i, j] += weight * weight
            sums[CROSS_PRODUCT, i, j] += weight * difference
            sums[SQUARED_DIFFERENCE, i, j] += difference * difference
