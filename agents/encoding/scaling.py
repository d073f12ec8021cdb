"""Standardising one numeric field, whatever its unit."""

import math

import numpy as np

from ..core.arrays import Floats
from ..core.state import Stateful, check_state, register_state

MAX_Z_SCORE = 5.0
_SAMPLE_SIZE = 512
# The gain in Gaussian log-likelihood for each value at which the logarithm is used, as in a Box-Cox fit.
_MIN_LOG_GAIN = 0.04
# A refit is discarded unless it moves the z-scores by this much (root mean square), because what the agent
# has learned refers to the current scaling. The first threshold applies during the warm-up, which is eight
# times as long for a change between the linear and the logarithmic scale.
_MIN_EARLY_CHANGE, _MIN_LATE_CHANGE = 0.15, 0.75
_WARMUP_COUNT = 128
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@register_state("number_scaler")
class NumberScaler(Stateful):
    """Maps a number to a clipped z-score, after a signed logarithm if that makes the values more normal.

    The statistics come from a winsorised reservoir sample, and are refitted when the count has doubled.
    """

    _sample: list[float]
    _count: int
    _next_refit_count: int
    _log_unit: float  # 0 for no logarithm
    _mean: float
    _inverse_std: float  # 0 while all values are equal
    _warmup_count: int = _WARMUP_COUNT

    def __init__(self, values: Floats | None = None) -> None:
        self._sample, self._count, self._next_refit_count = [], 0, 1
        self._log_unit = self._mean = self._inverse_std = 0.0
        if values is not None:
            self._sample = np.random.default_rng(0).permutation(values)[:_SAMPLE_SIZE].tolist()
            self._count = len(values)
            self._warmup_count = 0
            self._fit_scale(values)

    def restore_state(self) -> None:
        values = [*self._sample, self._log_unit, self._mean, self._inverse_std]
        check_state(np.isfinite(values).all() and self._log_unit >= 0, "a scaler's statistics are invalid")

    def record_value(self, value: float) -> None:
        self._count += 1
        is_first_change = not self._inverse_std and value != self._mean
        if len(self._sample) < _SAMPLE_SIZE:
            self._sample.append(value)
        else:
            # A low-discrepancy sequence replaces random draws, so that all replicas keep the same sample.
            index = 0 if is_first_change else int(self._count * _GOLDEN_RATIO % 1 * self._count)
            if index < _SAMPLE_SIZE:
                self._sample[index] = value
        if is_first_change or self._count >= self._next_refit_count:
            self._fit_scale(np.array(self._sample))

    def finish_warmup(self) -> None:
        """Fit to the values so far, and from now on refit only after a large change."""
        self._inverse_std, self._warmup_count = 0.0, 0
        self._fit_scale(np.array(self._sample))

    def scale_value(self, value: float) -> float:
        if self._log_unit:
            value = math.copysign(math.log1p(abs(value) / self._log_unit), value)
        return max(-MAX_Z_SCORE, min(MAX_Z_SCORE, (value - self._mean) * self._inverse_std))

    def scale_values(self, values: Floats) -> Floats:
        """The vectorised ``scale_value``. NaN maps to 0."""
        return _compute_z_scores(values, self._log_unit, self._mean, self._inverse_std)

    def _fit_scale(self, values: Floats) -> None:
        self._next_refit_count = 2 * self._count
        values = _winsorize_values(values)
        if values[0] == values[-1]:
            if not self._inverse_std:
                self._mean = float(values[0])
            return
        log_unit = float(values[0] / 10 if values[0] > 0 else np.median(np.abs(values[values != 0])))
        mean, std = _compute_moments(values)
        log_mean, log_std = _compute_moments(_apply_signed_log(values, log_unit))
        use_log = False
        if min(std, log_std) > 0:
            gain = math.log(std) - math.log(log_std) - np.log(np.abs(values) + log_unit).mean()
            use_log = bool(gain > (0 if self._log_unit else _MIN_LOG_GAIN))
        parameters = (log_unit, log_mean, 1 / log_std) if use_log else (0.0, mean, 1 / max(std, 1e-300))
        change = _compute_z_scores(values, *parameters) - self.scale_values(values)
        is_early = self._count <= self._warmup_count * (1 if use_log == bool(self._log_unit) else 8)
        threshold = _MIN_EARLY_CHANGE if is_early else _MIN_LATE_CHANGE
        if not self._inverse_std or np.mean(change**2) > threshold**2:
            self._log_unit, self._mean, self._inverse_std = parameters


def _winsorize_values(values: Floats) -> Floats:
    """Return the sorted values with the extreme 1% at each end clipped, unless that leaves a constant."""
    values = np.sort(values)
    tail_count = math.ceil(len(values) / 100) if len(values) >= 8 else 0
    low, high = values[tail_count], values[-1 - tail_count]
    return values.clip(low, high) if low < high else values


def _apply_signed_log(values: Floats, unit: float) -> Floats:
    with np.errstate(over="ignore"):
        return np.copysign(np.log1p(np.minimum(np.abs(values) / unit, 1e308)), values) if unit else values


def _compute_moments(values: Floats) -> tuple[float, float]:
    """Return the mean and the standard deviation."""
    spread = float(np.ptp(values))  # dividing by it keeps the squares from underflowing
    return float(values.mean()), spread and spread * float(np.std(values / spread))


def _compute_z_scores(values: Floats, log_unit: float, mean: float, inverse_std: float) -> Floats:
    with np.errstate(over="ignore"):
        scores = (_apply_signed_log(values, log_unit) - mean) * inverse_std
    return np.nan_to_num(scores).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
