"""Confidence sequences: intervals that hold at every look, with no declared reward range."""

from typing import Any

import numpy as np

# The mixture variance, in squared reward spans. It is also the variance that a sum is presumed to have
# before its terms vary, which keeps the coverage for rare and for heavy-tailed rewards.
_MIXTURE_SPANS = 5.0
# The minimum reward count from which their span is estimated.
MIN_REWARD_COUNT = 10


def compute_sum_radius(squared_deviations: Any, reward_span: float, error_probability: float) -> Any:
    """Return a bound on the deviation of a martingale sum from its mean, at all times simultaneously.

    It is Robbins's two-sided mixture boundary sqrt((V + rho) ln((V + rho) / (rho alpha^2))), where V is
    ``squared_deviations`` and alpha is ``error_probability``. V and rho are estimated from the data, so the
    guarantee is asymptotic. The result is infinite while ``reward_span``, the observed range, is 0.
    """
    if not reward_span > 0:
        return np.full(np.shape(squared_deviations), np.inf)
    ratio = 1 + np.maximum(squared_deviations, 0.0) / reward_span / reward_span / _MIXTURE_SPANS
    return reward_span * np.sqrt(_MIXTURE_SPANS * ratio * (np.log(ratio) - 2 * np.log(error_probability)))
