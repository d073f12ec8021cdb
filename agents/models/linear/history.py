"""Past features and rewards, in at most as many rows as there are columns.

For every theta, the sum of squared errors of the observations that a history holds is
``|targets - rows @ theta|^2 + residual_squares``. So a solver can use ``rows`` and ``targets`` as the data.
"""

import hashlib
import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ...core.arrays import Floats
from ...core.state import Stateful, check_shape, check_state, register_state

# Up to this many columns, updating a triangular factor costs less than a Lasso fit.
_MAX_EAGER_TRIANGLE_COLUMNS = 512
MAX_HISTORY_VALUES = 2**28
_LAPACK_BLOCK_SIZE = 8

type History = TriangularHistory | DistinctRowHistory


class CompressedData(NamedTuple):
    rows: Floats
    targets: Floats
    residual_squares: float
    total_weight: float  # the number of observations, unless they were discounted


def create_history(feature_count: int, intercept_count: int, max_rows: int | None) -> History:
    if feature_count <= (max_rows or _MAX_EAGER_TRIANGLE_COLUMNS):
        return TriangularHistory(feature_count + intercept_count)
    return DistinctRowHistory(feature_count + intercept_count, max_rows)


@register_state("triangular_history")
class TriangularHistory(Stateful):
    """All observations, as the triangular factor R of [features, rewards] = QR."""

    _count: float
    _factor: Floats
    # Rows enter the factor in batches, so that a large factor is not traversed for each observation.
    _buffered_rows: tuple[Floats, ...] = ()

    def __init__(self, column_count: int) -> None:
        self._count = 0
        self._factor = np.zeros((column_count + 1, column_count + 1), order="F")

    @classmethod
    def from_data(cls, data: CompressedData) -> TriangularHistory:
        history = cls(data.rows.shape[1])
        history._count, history._factor[-1, -1] = data.total_weight, math.sqrt(data.residual_squares)
        history._update_factor(np.column_stack([data.rows, data.targets]))
        return history

    def restore_state(self) -> None:
        check_shape("factor", self._factor, None, None)
        check_shape("factor", self._factor, *[max(len(self._factor), 1)] * 2)
        for row in self._buffered_rows:
            check_shape("buffered_rows", row, len(self._factor))
        check_state(self._count >= 0, "count must not be negative")
        self._factor = np.asfortranarray(self._factor)

    @property
    def column_count(self) -> int:
        return len(self._factor) - 1

    @property
    def row_count(self) -> int:
        return self.column_count

    def check_capacity(self, new_row_count: int) -> None:
        """A triangular factor holds any number of observations."""

    def add_row(self, row: Floats, reward: float, weight: float = 1.0) -> History:
        self._buffered_rows += (math.sqrt(weight) * np.append(row, reward),)
        self._count += weight
        return self

    def compute_data(self) -> CompressedData:
        if self._buffered_rows:
            self._update_factor(np.array(self._buffered_rows))
            self._buffered_rows = ()
        factor = self._factor
        return CompressedData(factor[:-1, :-1], factor[:-1, -1], float(factor[-1, -1] ** 2), self._count)

    def apply_discount(self, discount: float) -> None:
        """Multiply the weight of every observation so far by ``discount``."""
        self.compute_data()
        self._factor *= math.sqrt(discount)
        self._count *= discount

    def _update_factor(self, rows: Floats) -> None:
        block_size = min(_LAPACK_BLOCK_SIZE, len(self._factor))
        self._factor = lapack.dtpqrt(0, block_size, self._factor, rows, overwrite_a=True)[0]


@register_state("distinct_row_history")
class DistinctRowHistory(Stateful):
    """One row for each distinct observed row, until a triangular factor is smaller.

    With ``max_rows``, a new row evicts the least recently observed one when that many are stored.
    """

    _max_rows: int | None
    _digests: list[str]
    _rows: Floats
    # For each row: time of its last observation, count, mean reward and sum of squared deviations.
    _row_statistics: Floats
    _time: int

    def __init__(self, column_count: int, max_rows: int | None) -> None:
        self._max_rows = max_rows
        self._digests = []
        self._rows = np.zeros((1, column_count))
        self._row_statistics = np.zeros((1, 4))
        self._time = 0

    def restore_state(self) -> None:
        check_shape("row_statistics", self._row_statistics, None, 4)
        check_shape("rows", self._rows, len(self._row_statistics), None)
        check_state(
            max(self.row_count, 1) <= len(self._rows) <= self._get_capacity(),
            "the number of allocated rows must be between the digest count and the capacity",
        )

    @property
    def column_count(self) -> int:
        return int(self._rows.shape[1])

    @property
    def row_count(self) -> int:
        return len(self._digests)

    def disable_eviction(self) -> None:
        self._max_rows = None

    def check_capacity(self, new_row_count: int) -> None:
        """Raise ValueError if ``new_row_count`` more distinct rows would exceed the memory limit."""
        row_count = self.row_count + new_row_count
        if self._max_rows is None and self.column_count > self._get_capacity() < row_count:
            raise ValueError(
                f"{row_count:,} observations of {self.column_count:,} features exceed the "
                f"Lasso's limit of {MAX_HISTORY_VALUES:,} values: use fewer features, or ALEXP's max_rows"
            )

    def add_row(self, row: Floats, reward: float, weight: float = 1.0) -> History:
        """Return the history that holds all the data from now on."""
        index = self._allocate_row(hashlib.sha256(row.tobytes()).hexdigest())
        _, count, mean, squares = self._row_statistics[index]
        new_mean = mean + weight * (reward - mean) / (count + weight)
        squares += weight * (reward - mean) * (reward - new_mean)
        self._time += 1
        self._row_statistics[index] = self._time, count + weight, new_mean, squares
        self._rows[index] = math.sqrt(count + weight) * row
        return TriangularHistory.from_data(self.compute_data()) if self.row_count >= len(row) else self

    def compute_data(self) -> CompressedData:
        _, counts, means, squares = self._row_statistics[: self.row_count].T
        rows = self._rows[: self.row_count]
        return CompressedData(rows, np.sqrt(counts) * means, float(squares.sum()), float(counts.sum()))

    def apply_discount(self, discount: float) -> None:
        self._rows *= math.sqrt(discount)
        self._row_statistics[:, 1::2] *= discount

    def _get_capacity(self) -> int:
        if self._max_rows is not None:
            return self._max_rows
        return min(self.column_count, MAX_HISTORY_VALUES // max(self.column_count, 1))

    def _allocate_row(self, digest: str) -> int:
        if digest in self._digests:
            return self._digests.index(digest)
        index = self.row_count
        if index == self._max_rows:
            index = int(self._row_statistics[:, 0].argmin())
            self._digests[index], self._row_statistics[index] = digest, 0.0
            return index
        if index == len(self._rows):
            padding = (0, min(index, self._get_capacity() - index)), (0, 0)
            self._rows = np.pad(self._rows, padding)
            self._row_statistics = np.pad(self._row_statistics, padding)
        self._digests.append(digest)
        return index
