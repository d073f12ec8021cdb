"""Off-policy estimates of a policy's mean reward, with 95% intervals.

All arguments have one entry for each row. ``weights`` is the policy's probability of the logged action,
divided by the probability with which it was logged.
"""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats

Z_95 = 1.959964
MIN_EFFECTIVE_SIZE = 30


@dataclass(frozen=True)
class Estimate:
    """A mean reward and its 95% interval. ``warning`` says why it is unreliable, or is empty."""

    value: float
    low: float
    high: float
    effective_size: float
    warning: str = ""


def compute_effective_size(weights: Floats) -> float:
    """The number of equally weighted rows that would be as informative: (sum w)^2 / sum w^2."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def estimate_ips(weights: Floats, rewards: Floats) -> Estimate:
    """Inverse propensity scoring: the mean of w r."""
    terms = weights * rewards
    return _create_estimate(terms.mean(), terms.var() / len(terms), weights, rewards)


def estimate_self_normalised_ips(weights: Floats, rewards: Floats, extra_variance: float = 0.0) -> Estimate:
    """sum w r / sum w. ``extra_variance`` widens the interval for noise that the rows do not show."""
    if not weights.any():
        return _create_estimate(np.nan, np.nan, weights, rewards)
    normalised_weights = weights / weights.sum()
    value = float(normalised_weights @ rewards)
    return _create_estimate(
        value, np.sum((normalised_weights * (rewards - value)) ** 2) + extra_variance, weights, rewards
    )


def estimate_doubly_robust(
    weights: Floats, rewards: Floats, logged_predictions: Floats, policy_predictions: Floats
) -> Estimate:
    """The mean of q(policy) + w (r - q(logged action)), for a model q that was fitted on other rows."""
    terms = policy_predictions + weights * (rewards - logged_predictions)
    return _create_estimate(terms.mean(), terms.var() / len(terms), weights, rewards)


def _create_estimate(value: float, variance: float, weights: Floats, rewards: Floats) -> Estimate:
    size = compute_effective_size(weights)
    if size == 0:
        return Estimate(np.nan, np.nan, np.nan, 0.0, "no row matches the logged action")
    # A normal interval has no width if the rows that count hold no click. So, as in a score interval, each
    # side allows for extreme rewards that were missed by chance: no click in n rows gives [0, z^2 / n].
    lowest, highest = min(rewards.min(), value), max(rewards.max(), value)
    correction = Z_95**2 * np.array([value - lowest, highest - value]) / (2 * size)
    lower_margin, upper_margin = correction + np.sqrt(Z_95**2 * variance + correction**2)
    low, high = max(value - lower_margin, lowest), min(value + upper_margin, highest)
    return Estimate(float(value), float(low), float(high), size, _create_warning(weights, size))


def _create_warning(weights: Floats, size: float) -> str:
    # Weights average 1 if the propensities are true and the log takes every action that the policy takes.
    if abs(weights.mean() - 1) > max(4 * weights.std() / np.sqrt(len(weights)), 0.05):
        return (
            f"the weights average {weights.mean():.2f}, not 1, so the propensities are wrong or the log "
            "rarely takes the same actions"
        )
    return f"fewer than {MIN_EFFECTIVE_SIZE} effective rows" if size < MIN_EFFECTIVE_SIZE else ""
