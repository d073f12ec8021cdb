"""ClassificationBandit-v0."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
lazy from sklearn.datasets import load_digits

from .bandit import Bandit
from .base import AUTO, normalize_vectors
from .validation import Floats, Ints, check_choice, check_finite_array, check_size_limit

MAX_BLOCK_VALUES = 2_000_000  # the block matrix is nearly all zeros, and is built anew at each step


class _SharedTable(np.ndarray[Any, Any]):
    """A read-only view that a deep copy does not duplicate."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class ClassificationBandit(Bandit):
    """
    ## Description
    A labelled table as a bandit: observe a row, predict its label, and learn only whether that was correct.
    Rows come in shuffled passes, so none repeats before all have been shown. `n_actions` is the number of
    labels, and `dim` the number of columns.

    ## Action Space
    `Discrete(n_actions)`: action `k` predicts `classes[k]`. The classes are the sorted labels.

    ## Observation Space
    With `layout="blocks"`, `(n_actions, n_actions * dim)`: row `k` holds the table's row in its `k`-th block
    of columns. With `layout="context"`, the table's row alone, of shape `(dim,)`.

    ## Rewards
    1 for the correct label and 0 for any other, plus noise. `info["regret"]` is 1 for a wrong label.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `features=None`, `labels=None`: a table of numbers, used unscaled, and a label of any type for each
      row. The default is scikit-learn's digits, centred, with a constant column and rows of length 1.
    - `layout="blocks"` or `"context"`
    - `horizon=None` (the number of rows), `noise_std=0.0` and the other shared settings. The table is the
      instance, so `instance_seed` changes only the order of the rows.
    """

    features: Floats = AUTO
    labels: Any = None
    layout: str = "blocks"
    horizon: int = AUTO
    noise_std: float = 0.0

    _spec = None

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        # Every wrapper deep-copies the spec, and would copy the caller's table with it.
        if spec is not None and spec.kwargs.get("features") is not None:
            spec = replace(spec, kwargs=spec.kwargs | {"features": self.features.view(_SharedTable)})
        self._spec = spec

    @property
    def row_index(self) -> int:
        """The table row of the observation that was returned last."""
        return int(self._block_rows[self._block_row])

    def _configure(self) -> None:
        check_choice("layout", self.layout, ["blocks", "context"])
        if (self.features is None) != (self.labels is None):
            raise ValueError("give both features and labels, or neither")
        if self.features is None:
            self.features, self.labels = _load_digits()
        self.features = check_finite_array("features", self.features, 2)
        self.features.flags.writeable = False
        row_count, self.dim = self.features.shape
        self.classes, self._label_indices = _encode_labels(self.labels, row_count)
        self.n_actions = len(self.classes)
        if self.horizon is None:
            self.horizon = row_count

        shape: tuple[int, ...] = (self.dim,)
        if self.layout == "blocks":
            shape = (self.n_actions, self.n_actions * self.dim)
            name = f"the block matrix's size for {self.n_actions:,} labels and {self.dim:,} columns"
            check_size_limit(name, shape[0] * shape[1], MAX_BLOCK_VALUES, '; use layout="context"')
        bound = max(1.0, self.features.max(), -self.features.min())
        self.observation_space = spaces.Box(-bound, bound, shape, np.float64)
        self.action_space = spaces.Discrete(self.n_actions)

    def _draw_instance(self, rng: np.random.Generator) -> None:
        self._row_order = rng.permutation(len(self.features))

    def _count_values_per_copy(self) -> int:
        return super()._count_values_per_copy() + len(self.features)  # its own order of the rows

    def _restart_streams(self, seed: int | None) -> None:
        super()._restart_streams(seed)
        self._queued_rows = self._row_order[:0]

    def _draw_rounds(self, n: int) -> tuple[Floats, Floats]:
        while len(self._queued_rows) < n:
            self._queued_rows = np.concatenate(
                [self._queued_rows, self._context_rng.permutation(self._row_order)]
            )
        rows, self._queued_rows = self._queued_rows[:n], self._queued_rows[n:]
        self._block_rows = rows
        actions = np.arange(self.n_actions)
        means = (self._label_indices[rows, None] == actions).astype(np.float64)
        if self.layout == "context":
            return self.features[rows], means
        blocks = np.zeros((n, self.n_actions, self.n_actions, self.dim))
        blocks[:, actions, actions] = self.features[rows, None]
        return blocks.reshape(n, self.n_actions, -1), means


def _load_digits() -> tuple[Floats, Ints]:
    pixels, labels = load_digits(return_X_y=True)
    centred = normalize_vectors(pixels - pixels.mean(axis=0))
    return normalize_vectors(np.column_stack([np.full(len(pixels), 0.3), centred])), labels


def _encode_labels(labels: Any, row_count: int) -> tuple[list[Any], Ints]:
    """The distinct labels in order, and each row's index among them."""
    values = np.asarray(labels, dtype=object)  # as objects, 1 and "1" stay apart
    if values.shape != (row_count,):
        raise ValueError(f"labels must have shape ({row_count},), one for each row, got {values.shape}")
    try:
        distinct = set(values)
        missing = any(label is None or label != label for label in distinct)
    except TypeError as error:  # an unhashable label, or pandas.NA
        raise ValueError(f"labels must be hashable, with none missing: {error}") from None
    if missing:
        raise ValueError("labels must not hold missing values (None or NaN)")
    if len(distinct) < 2:
        raise ValueError("labels must hold at least two distinct values")
    try:
        classes = sorted(distinct)
    except TypeError:  # mixed types
        classes = sorted(distinct, key=repr)
    indices = {label: index for index, label in enumerate(classes)}
    return classes, np.fromiter((indices[label] for label in values), np.int64, row_count)
