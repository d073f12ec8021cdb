"""Biases and scales for ``DynamicBalancing(preset=...)``.

``coefficients[i]`` states that sub-agent i's candidate bound is ``coefficients[i] * plays ** exponent``, in
reward units and in any order. In the paper's symbols, C is their minimum, d_i is each divided by C,
beta is the exponent, and i is the rank from 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .core.arrays import Floats
from .core.state import Stateful, check_shape, register_state
from .core.validation import check_count, check_number, check_weights


@register_state("power_bound")
@dataclass(frozen=True)
class PowerBound(Stateful):
    """The candidate bound ``coefficient * plays ** exponent``."""

    coefficient: float
    exponent: float = 0.5

    def __call__(self, plays: int) -> float:
        return float(self.coefficient * plays**self.exponent)


@register_state("preset")
@dataclass(frozen=True, eq=False)
class Preset(Stateful):
    """The bias in round t is ``biases * t ** power``; if ``floored``, at least c sqrt(M ell(t) / t)."""

    bounds: list[PowerBound]
    scales: Floats
    biases: Floats
    power: float
    floored: bool = True

    def restore_state(self) -> None:
        check_shape("scales", self.scales, len(self.bounds))
        check_shape("biases", self.biases, len(self.bounds))


def theorem_1(coefficients: Sequence[float], exponent: float = 0.5) -> Preset:
    """The paper's Theorem 1, which at the default exponent is its Corollary 2."""
    bounds, min_coefficient, sizes = _parse_coefficients(coefficients, exponent)
    return _create_weighted_preset(
        bounds, min_coefficient, sizes, sizes ** (1 / exponent) * _compute_ranks(sizes) ** (1 - exponent)
    )


def corollary_2(coefficients: Sequence[float]) -> Preset:
    """The paper's Corollary 2, for bounds that grow as sqrt(plays)."""
    return theorem_1(coefficients)


def favoured(coefficients: Sequence[float], index: int) -> Preset:
    """Corollary 2, but with less regret if sub-agent ``index`` is the smallest whose bound holds."""
    bounds, min_coefficient, sizes = _parse_coefficients(coefficients, 0.5)
    index = check_count("index", index, low=0, high=len(sizes) - 1)
    weights = sizes**2 * np.sqrt(_compute_ranks(sizes))
    weights[index] = sizes[index]
    return _create_weighted_preset(bounds, min_coefficient, sizes, weights)


def corral_equivalent(coefficients: Sequence[float], rate: float, exponent: float = 0.5) -> Preset:
    """Aims at the guarantee of Corral with the learning rate ``rate`` (eta)."""
    bounds, min_coefficient, sizes = _parse_coefficients(coefficients, exponent)
    rate = check_number("rate", rate, exclusive=True)
    return Preset(
        bounds, 1 / sizes, 2 * (min_coefficient * sizes * rate ** (1 - exponent)) ** (1 / exponent), 0.0
    )


def pareto(targets: Sequence[float], horizon: int) -> Preset:
    """For sub-agents that are single arms: aims at a regret of ``targets[i]`` if arm i is the best."""
    regrets = check_weights("targets", targets)
    biases = regrets / check_count("horizon", horizon)
    return Preset([PowerBound(1.0)] * len(regrets), np.sqrt(regrets), biases, 0.0, floored=False)


def _parse_coefficients(
    coefficients: Sequence[float], exponent: float
) -> tuple[list[PowerBound], float, Floats]:
    values = check_weights("coefficients", coefficients)
    exponent = check_number("exponent", exponent, high=1, exclusive=True)
    return [PowerBound(value, exponent) for value in values.tolist()], values.min(), values / values.min()


def _compute_ranks(sizes: Floats) -> Floats:
    return sizes.argsort(kind="stable").argsort().astype(np.float64) + 1


def _create_weighted_preset(
    bounds: list[PowerBound], min_coefficient: float, sizes: Floats, weights: Floats
) -> Preset:
    """The family b_i = 2 C Z_i t^(beta - 1), v_i = (Z_i^(beta^2) / d_i)^(1 / (1 - beta)), for weights Z."""
    exponent = bounds[0].exponent
    scales = (weights ** (exponent**2) / sizes) ** (1 / (1 - exponent))
    return Preset(bounds, scales, 2 * min_coefficient * weights, exponent - 1)
