"""95% confidence intervals for a mean over seeds. Samples lie along the first axis."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy import stats

from ..core.arrays import Floats

RESAMPLE_COUNT = 2000
# A resampled mean stays within the range of the samples, which for two samples has a coverage of 50%.
MIN_BOOTSTRAP_SAMPLE_COUNT = 10
_MAX_BATCH_VALUE_COUNT = 10**6


class Interval(NamedTuple):
    """``low`` and ``high`` are NaN for a single sample."""

    mean: Floats
    low: Floats
    high: Floats


def compute_student_interval(samples: Floats) -> Interval:
    count, mean = len(samples), samples.mean(axis=0)
    if count < 2:
        return Interval(mean, mean * np.nan, mean * np.nan)
    margin = special.stdtrit(count - 1, 0.975) * samples.std(axis=0, ddof=1) / math.sqrt(count)
    return Interval(mean, mean - margin, mean + margin)


def compute_regret_interval(samples: Floats) -> Interval:
    """Return an interval that allows for skewness, and that is not negative unless a sample is.

    Each margin is the standard error times Student's quantile t, which is raised on the side of the longer
    tail by the Cornish-Fisher term skewness * (2 t^2 + 1) / (6 sqrt(n)). For non-negative samples the
    variance is taken to be proportional to the mean, so a limit solves (mean - mu)^2 = margin^2 * mu / mean.
    """
    count, mean = len(samples), samples.mean(axis=0)
    if count < 2:
        return compute_student_interval(samples)
    std, quantile = samples.std(axis=0, ddof=1), special.stdtrit(count - 1, 0.975)
    cubes = ((samples - mean) / np.where(std > 0, std, 1)) ** 3
    skewness = cubes.sum(axis=0) * count / ((count - 1) * max(count - 2, 1))
    correction = skewness * (2 * quantile**2 + 1) / (6 * math.sqrt(count))
    is_bounded = (samples.min(axis=0) >= 0) & (mean > 0)
    limits = []
    for sign in (-1, 1):
        margin = (quantile + np.maximum(sign * correction, 0)) * std / math.sqrt(count)
        log_ratio = 2 * np.arcsinh(margin / np.where(is_bounded, 2 * mean, np.inf))  # |log(mu / mean)|
        limits.append(np.where(is_bounded, mean * np.exp(sign * log_ratio), mean + sign * margin)[()])
    return Interval(mean, *limits)


def compute_metric_interval(samples: Floats, metric: str) -> Interval:
    return compute_regret_interval(samples) if metric == "regret" else compute_student_interval(samples)


def compute_paired_interval(differences: Floats) -> Interval:
    """Return Student's interval for few samples, or else an expanded percentile bootstrap interval."""
    count = len(differences)
    if count < MIN_BOOTSTRAP_SAMPLE_COUNT or np.ptp(differences) == 0:
        return compute_student_interval(differences)
    tail_probability = special.ndtr(special.stdtrit(count - 1, 0.025) * math.sqrt(count / (count - 1)))
    low, high = stats.bootstrap(
        (differences,),
        np.mean,
        n_resamples=RESAMPLE_COUNT,
        batch=max(1, _MAX_BATCH_VALUE_COUNT // count),
        confidence_level=float(1 - 2 * tail_probability),
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Interval(differences.mean(axis=0), np.asarray(low), np.asarray(high))
