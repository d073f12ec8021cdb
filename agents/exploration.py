"""Exploration strategies: from estimated rewards and their standard errors to an action."""

import math
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from .core.arrays import Bools, Floats
from .core.sampling import sample_index, select_best_action
from .core.state import Stateful, register_state
from .core.validation import check_number


@runtime_checkable
class ExplorationStrategy(Protocol):
    """Selects an action. It holds no learned state, so that ``act`` changes nothing."""

    def select_action(self, means: Floats, std_errors: Floats, mask: Bools, uniform_draw: float) -> int:
        """``means`` and ``std_errors`` have one entry for each action. An empty ``mask`` allows them all."""


@register_state("upper_confidence_bound")
@dataclass(frozen=True)
class UpperConfidenceBound(Stateful):
    """Plays the highest mean plus ``scale`` standard errors. A ``scale`` of 0 is greedy."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", check_number("scale", self.scale))

    def restore_state(self) -> None:
        self.__post_init__()

    def select_action(self, means: Floats, std_errors: Floats, mask: Bools, uniform_draw: float) -> int:
        return select_best_action(means + self.scale * std_errors, mask, uniform_draw)


@register_state("inverse_gap_weighting")
@dataclass(frozen=True)
class InverseGapWeighting(Stateful):
    """SquareCB (Foster and Rakhlin, 2020). A ``scale`` of 0 is greedy.

    An action whose mean is g below the best of K has probability 1 / (K + g sqrt(K) / (scale s)), where s
    is the mean standard error. The best actions share the remainder.
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", check_number("scale", self.scale))

    def restore_state(self) -> None:
        self.__post_init__()

    def compute_probabilities(self, means: Floats, std_error: float) -> Floats:
        gaps, action_count = means.max() - means, len(means)
        tolerance = self.scale * std_error / math.sqrt(action_count)
        is_best = gaps == 0
        probabilities = np.zeros(action_count)
        probabilities[~is_best] = tolerance / (action_count * tolerance + gaps[~is_best])
        probabilities[is_best] = (1 - probabilities.sum()) / is_best.sum()
        return probabilities

    def select_action(self, means: Floats, std_errors: Floats, mask: Bools, uniform_draw: float) -> int:
        allowed = np.flatnonzero(mask) if mask.size else np.arange(len(means))
        probabilities = self.compute_probabilities(means[allowed], float(std_errors[allowed].mean()))
        return int(allowed[sample_index(probabilities, uniform_draw)])
