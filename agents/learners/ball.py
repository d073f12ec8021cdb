"""Linear learners whose action is any vector of length at most 1.

The observation is a vector as long as an action; its values are not used.
"""

import math
from typing import Any

import numpy as np
from scipy.optimize import brentq

from ..core.arrays import Floats
from ..core.state import register_state
from ..core.validation import check_finite
from ..models.linear.kernels import SCALE, SHIFT
from .linear import LinearLearner
from .lints import LinTS
from .oful import OFUL

_TOLERANCE = 1e-12
_ASCENT_STEPS = 12


def find_farthest_point(centre: Floats, covariance: Floats, radius: float) -> Floats:
    """Return the point z farthest from the origin with (z - centre)' V (z - centre) <= radius^2, given V^-1.

    Its direction is the unit vector with the highest upper confidence bound, and its length is that bound.
    Local ascent can miss it, so this solves for the Lagrange multiplier in V's eigenbasis.
    """
    variances, axes = np.linalg.eigh(covariance)
    semi_major_axis = radius * math.sqrt(variances[-1])
    if semi_major_axis <= _TOLERANCE**2 * math.hypot(*centre.tolist()):  # any step would be lost in rounding
        return centre
    # V's eigenvalues over its least one, which is the last; lengths are in units of the longest half-axis.
    eigenvalue_ratios = variances[-1] / np.maximum(variances, _TOLERANCE**2 * variances[-1])
    scaled_centre = axes.T @ centre / semi_major_axis

    def compute_step(log_multiplier: float) -> Floats:
        step: Floats = scaled_centre / (eigenvalue_ratios - 1 + math.exp(log_multiplier) * eigenvalue_ratios)
        return step

    def compute_constraint_excess(log_multiplier: float) -> float:
        return float(eigenvalue_ratios @ compute_step(log_multiplier) ** 2 - 1)

    if compute_constraint_excess(math.log(_TOLERANCE)) > 0:
        offset = compute_step(
            brentq(
                compute_constraint_excess, math.log(_TOLERANCE), math.log(2 * np.linalg.norm(scaled_centre))
            )
        )
    else:  # the centre is orthogonal to the longest axis, which takes the remaining radius
        offset = np.divide(
            scaled_centre,
            eigenvalue_ratios - 1,
            out=np.zeros_like(scaled_centre),
            where=eigenvalue_ratios > 1 + _TOLERANCE,
        )
        offset[-1] = math.sqrt(max(1 - eigenvalue_ratios @ offset**2, 0.0))
    farthest: Floats = centre + semi_major_axis * axes @ offset
    return farthest


def find_optimistic_direction(theta: Floats, slopes: Floats, offset: Floats) -> Floats:
    """Return a unit vector a with a high upper bound theta.a + |slopes a + offset|, or 0 if that is constant.

    The offset, which an intercept causes, rules out a closed form. The bound is convex, so each step to its
    normalised gradient raises it; the ascent starts from theta and from both ends of every principal axis.
    """
    unit = max(np.abs(slopes).max(), np.abs(theta).max())
    if not 0 < unit < np.inf:
        return np.zeros_like(theta)
    theta, slopes, offset = theta / unit, slopes / unit, offset / unit
    axes = np.linalg.eigh(slopes.T @ slopes)[1].T
    actions = np.vstack([axes, -axes, _normalize_rows(theta[None])])
    for _ in range(_ASCENT_STEPS):
        actions = _normalize_rows(theta + _normalize_rows(actions @ slopes.T + offset) @ slopes)
    best: Floats = actions[(actions @ theta + np.linalg.norm(actions @ slopes.T + offset, axis=1)).argmax()]
    return best


def _normalize_rows(rows: Floats) -> Floats:
    normalized: Floats = rows / np.sqrt(np.vecdot(rows, rows) + 1e-300)[:, None]
    return normalized


class _UnitBallLearner(LinearLearner):
    """Learns from an action vector by treating it as an action set with one row."""

    _has_common_unit = True

    def update(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any = None,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        super().update(self._create_action_set(obs, action), 0, reward)

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any = None,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        super().observe(self._create_action_set(obs, action), 0, reward)

    def predict_reward(self, obs: Any, action: Any) -> float:
        return super().predict_reward(self._create_action_set(obs, action), 0)

    def check_observation(self, obs: Any) -> None:
        super().check_observation(self._create_action_set(obs, obs))

    def _get_width(self, obs: Any) -> int:
        return len(obs)

    def _create_action_set(self, obs: Any, action: Any) -> Floats:
        if self._ridge.config.function or self._ridge.config.n_arms:
            raise ValueError("on the ball, features must be column indices, and n_actions has no meaning")
        check_finite(obs)
        vector = np.asarray(action)
        if vector.ndim != 1 or vector.shape != np.shape(obs) or vector.dtype.kind not in "iuf":
            raise ValueError(
                "on the ball, the observation and the action must be real vectors of one length, "
                f"got shapes {np.shape(obs)} and {vector.shape}"
            )
        length = math.hypot(*vector.tolist())
        if not math.isfinite(length):
            raise ValueError("action holds a NaN or infinite value")
        return np.asarray(vector[None] / max(length, 1.0), np.float64)

    def _get_radius(self, obs: Any, mask: Any) -> float:
        """Validate the arguments of ``act`` and return the confidence radius."""
        if mask is not None:
            raise ValueError("a mask needs actions numbered from 0")
        return self._ridge.estimate_reward(
            self._ridge.check_features(self._create_action_set(obs, obs)), self._subset_index, 0
        )[2]

    def _normalize_direction(self, target: Floats) -> Floats:
        if not target.any():
            columns = list(self._ridge.subsets[self._subset_index].get_columns(len(target)))
            target[columns] = self._random.generator.standard_normal(len(columns))
        return target / math.hypot(*target.tolist())


@register_state("ball_oful")
class BallOFUL(_UnitBallLearner, OFUL):
    """:class:`OFUL` on the unit ball, whose step is exact in the textbook case. Unused coordinates are 0."""

    def act(self, obs: Any, mask: Any = None) -> Any:
        radius = self._get_radius(obs, mask)
        model, target = self._ridge.get_posterior(self._subset_index), np.zeros(len(obs))
        (factor,), (z,) = model.factor, model.z
        if self.is_textbook:
            target[model.columns] = find_farthest_point(z @ factor, factor.T @ factor, radius)
        else:
            slopes, offset = (factor * model.transform[:, SCALE])[:, 1:], factor @ model.transform[:, SHIFT]
            target[model.columns[1:]] = find_optimistic_direction(
                z @ slopes, radius * slopes, radius * offset
            )
        return self._normalize_direction(target)

    def lower_bound(self, obs: Any, action: Any) -> float:
        return super().lower_bound(self._create_action_set(obs, action), 0)


@register_state("ball_lints")
class BallLinTS(_UnitBallLearner, LinTS):
    """:class:`LinTS` on the unit ball: it plays the direction of the drawn theta."""

    def act(self, obs: Any, mask: Any = None) -> Any:
        self._get_radius(obs, mask)
        return self._normalize_direction(self._sample_coefficients(len(obs))[0])
