"""OFUL with a misspecification test, which is specific to this package."""

import math
from typing import Any

import numpy as np

from ..core.sampling import NO_MASK, select_best_action
from ..core.state import register_state
from ..core.validation import check_mask
from ..models.linear.features import FeatureMap
from .oful import OFUL

_MIN_TEST_WEIGHT = 30


@register_state("self_testing_oful")
class SelfTestingOFUL(OFUL):
    """Sets ``misspecified`` once its rewards contradict its confidence bounds, and then plays at random.

    A wrong model's regret is then linear, so a selector eliminates it sooner. A wrong model need not
    fail the test; a correct one fails with probability at most 2 ``delta``.

    Args:
        fixed_actions: asserts that the action set never changes and is never masked. The test is then
            sharper, since the lowest upper bound so far holds for every later round.

    Other arguments are those of :class:`OFUL`.
    """

    misspecified: bool
    _fixed_actions: bool
    _delta: float
    _upper_bound: float
    _sum_above_upper: float
    _sum_below_lower: float
    _revision: int = 0

    def __init__(
        self,
        dim: int | None = None,
        features: FeatureMap | None = None,
        confidence_scale: float = 1.0,
        noise_std: float | None = None,
        seed: int | None = None,
        *,
        fixed_actions: bool = False,
        n_actions: int | None = None,
        regularization: float | None = None,
        theta_bound: float | None = None,
        delta: float = 0.05,
    ) -> None:
        super().__init__(
            dim, features, confidence_scale, noise_std, seed,
            n_actions=n_actions, regularization=regularization, theta_bound=theta_bound, delta=delta,
        )  # fmt: skip
        self.misspecified = False
        self._fixed_actions, self._delta = bool(fixed_actions), float(delta)
        self._upper_bound = math.inf
        self._sum_above_upper = self._sum_below_lower = 0.0

    def act(self, obs: Any, mask: Any = None) -> int:
        if not self.misspecified:
            return super().act(obs, mask)
        n_actions = self._ridge.count_actions(self._ridge.check_features(obs))
        allowed = NO_MASK if mask is None else check_mask(mask, n_actions)
        action = select_best_action(np.zeros(n_actions), allowed, self._random.draw)
        self._random.advance()
        return action

    def _record_play(self, mean: float, width: float, reward: float) -> None:
        super()._record_play(mean, width, reward)
        ridge, noise_std = self._ridge, self._noise_std
        # Bounds from estimated scales are not valid at first, nor after the history has been revised.
        if not self.is_textbook and (
            ridge.revision != self._revision or ridge.weight < _MIN_TEST_WEIGHT or not ridge.reward_range
        ):
            self._revision, self._upper_bound = ridge.revision, math.inf
            self._sum_above_upper = self._sum_below_lower = 0.0
            return
        if noise_std is None:
            noise_std = ridge.estimate_noise_std(self._subset_index)
        self._upper_bound = min(self._upper_bound, mean + width) if self._fixed_actions else mean + width
        self._sum_above_upper += reward - self._upper_bound
        self._sum_below_lower += mean - width - reward
        log_odds = math.log(2 * max(1.0, math.log(self.plays)) / self._delta)
        noise_bound = 2 * noise_std * math.sqrt(self.plays * log_odds)
        self.misspecified |= max(self._sum_above_upper, self._sum_below_lower) > noise_bound
