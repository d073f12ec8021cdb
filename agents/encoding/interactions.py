"""Products of context and action features, without which a linear model's best action ignores the context."""

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.state import Derived, Stateful, check_state, register_state


@register_state("interaction_table")
class InteractionTable(Stateful):
    """Assigns each pair of a context column and an action column to one of ``width`` output columns.

    Pairs are numbered as their columns come into use. Beyond ``width`` pairs, they share output columns with
    pseudorandom signs, as in feature hashing.
    """

    width: int
    _pair_numbers: Ints  # (context columns, action columns)
    _columns: Derived[Ints]
    _signs: Derived[Floats]

    def __init__(self, width: int) -> None:
        self.width = width
        self._pair_numbers = np.empty((0, 0), np.int64)
        self.restore_state()

    def restore_state(self) -> None:
        numbers = self._pair_numbers
        check_state(self.width > 0 and numbers.ndim == 2, "invalid interaction table")
        hashes = np.random.default_rng(0).integers(2 * self.width, size=numbers.size)
        check_state(((numbers >= 0) & (numbers < numbers.size)).all(), "invalid pair numbers")
        is_shared = numbers >= self.width
        self._columns = np.where(is_shared, hashes[numbers] // 2, numbers)
        self._signs = np.where(is_shared, hashes[numbers] % 2 * 2.0 - 1, 1.0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pair_numbers.shape

    def extend_pairs(self, context_width: int, action_width: int) -> None:
        old = self._pair_numbers
        if old.shape != (context_width, action_width):
            numbers = np.full((context_width, action_width), -1)
            numbers[: old.shape[0], : old.shape[1]] = old
            numbers[numbers < 0] = np.arange(old.size, numbers.size)
            self._pair_numbers = numbers
            self.restore_state()

    def compute_projection(self, context: Floats, action_columns: Ints | None = None) -> Floats:
        """Return, for each action column (by default all), the output row when that column alone is 1."""
        nonzero = np.flatnonzero(context[: self.shape[0]])
        columns, signs = self._columns[nonzero], self._signs[nonzero]
        if action_columns is not None:
            columns, signs = columns[:, action_columns], signs[:, action_columns]
        row_count = columns.shape[1]
        cells = columns + self.width * np.arange(row_count)
        sums = np.bincount(cells.ravel(), (signs * context[nonzero, None]).ravel(), row_count * self.width)
        return sums.reshape(row_count, self.width)
