"""Statistics that several packages share."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats
from .state import Stateful, register_state


@register_state("running_moments")
@dataclass(slots=True)
class RunningMoments(Stateful):
    """Count, mean and sum of squared deviations of a stream of values, by Welford's algorithm."""

    count: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0

    @property
    def variance(self) -> float:
        """The population variance; 0 before the first value."""
        return self.squared_deviations / self.count if self.count else 0.0

    def add_value(self, value: float) -> None:
        self.count += 1
        deviation = value - self.mean
        self.mean += deviation / self.count
        self.squared_deviations += deviation * (value - self.mean)


def compute_softmax(scores: Floats) -> Floats:
    """Return exp(scores), normalised to sum to 1. A score of -inf gets weight 0."""
    weights: Floats = np.exp(scores - scores.max())
    weights /= weights.sum()
    return weights
