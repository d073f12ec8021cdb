"""Array type aliases, and growing per-learner arrays."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]


def extend_array[Scalar: np.generic](values: NDArray[Scalar], length: int, fill: float) -> NDArray[Scalar]:
    """Return a copy whose last axis is padded to ``length`` with ``fill``."""
    padding = np.full((*values.shape[:-1], length - values.shape[-1]), fill, values.dtype)
    return np.concatenate([values, padding], axis=-1)
