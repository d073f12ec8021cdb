"""Validation of settings and actions, and the size limits. Each failure raises a ValueError."""

import math
import operator
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]

MAX_VALUES = 50_000_000  # in one observation or table: 400 MB
MAX_MAPS = 200_000
MAX_MAP_COLUMNS = 2_000_000  # summed over all the maps


def check_integer(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """``value`` as a Python int. NumPy integers and 0-d arrays pass; floats and booleans do not."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be an integer, got {value!r}") from None
    if isinstance(value, bool) or not low <= number <= high:
        raise ValueError(f"{name} must be an integer {_format_range(low, high)}, got {value!r}")
    return number


def check_non_negative(name: str, value: Any, high: float = math.inf) -> float:
    if not (isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= high):
        raise ValueError(f"{name} must be a finite number {_format_range(0, high)}, got {value!r}")
    return float(value)


def _format_range(low: int, high: float) -> str:
    return f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"


def check_choice(name: str, value: Any, options: Collection[Any]) -> None:
    if value not in list(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")


def check_finite_array(name: str, value: Any, ndim: int) -> Floats:
    """A float64 copy of ``value``, so that the caller may later change its own array."""
    try:
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if array.ndim != ndim or array.size == 0:
        raise ValueError(f"{name} must be a non-empty {ndim}-D array, got shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must not contain NaN or infinite values")
    return array


def check_size_limit(name: str, size: int, limit: int = MAX_VALUES, hint: str = "") -> None:
    """Call this before allocating, so that an oversized input fails quickly."""
    if size > limit:
        raise ValueError(f"{name} is {size:,}, which exceeds the limit of {limit:,}{hint}")


def check_action_indices(actions: Any, count: int, n_actions: int) -> Ints:
    """One legal action for each of ``count`` copies."""
    indices = np.asarray(actions)
    if indices.shape != (count,) or indices.dtype.kind not in "iu":
        raise ValueError(f"actions must be {count} integers, got {indices.dtype} of shape {indices.shape}")
    if indices.min() < 0 or indices.max() >= n_actions:
        raise ValueError(f"actions must be from 0 to {n_actions - 1}, got {indices.min()} to {indices.max()}")
    return indices.astype(np.int64)


def project_to_ball(action: Any, shape: tuple[int, ...]) -> Floats:
    """The vectors along the last axis of ``action``, projected onto the unit ball."""
    points = check_finite_array("action", action, len(shape))
    if points.shape != shape:
        raise ValueError(f"action must have shape {shape}, got {points.shape}")
    points /= np.maximum(np.hypot.reduce(points, axis=-1, keepdims=True), 1.0)  # hypot cannot overflow
    return points
