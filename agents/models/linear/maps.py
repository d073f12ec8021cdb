"""Many feature maps as groups of columns of one matrix, in which a column that maps share appears once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...core.signatures import describe_error
from ...core.state import Stateful, check_indices, check_shape, check_state, register_state
from ...core.validation import check_count, check_index_lists
from . import kernels
from .features import OUT_OF_RANGE, FeatureFunction, FeatureMap, check_columns, compute_feature_matrix

MAX_COLUMNS = 500_000
MAX_MATRIX_VALUES = 2**28


class MapError(ValueError):
    """A map cannot be applied to an observation. ``index`` is its index in the list of maps."""

    index: int


@register_state("column_groups")
@dataclass(frozen=True)
class Groups(Stateful):
    """Concatenated lists of columns: group g is ``columns[bounds[g] : bounds[g + 1]]``."""

    columns: Ints
    bounds: Ints

    @classmethod
    def from_lists(cls, lists: Sequence[Any]) -> Groups:
        return cls(np.concatenate(lists, dtype=np.int64), np.cumsum([0, *map(len, lists)]))

    def restore_state(self) -> None:
        check_shape("columns", self.columns, None)
        check_shape("bounds", self.bounds, None)
        endpoints = [*self.bounds[:1], *self.bounds[-1:]]
        check_state(
            endpoints == [0, len(self.columns)] and (self.sizes > 0).all(),
            "bounds must increase from 0 to the length of columns",
        )

    @property
    def sizes(self) -> Ints:
        return self.bounds[1:] - self.bounds[:-1]

    def sum_by_group(self, values: Floats) -> Floats:
        """Return each group's sum of ``values``, which has one value for each entry of ``columns``."""
        return np.add.reduceat(values, self.bounds[:-1])


@register_state("map_set")
class MapSet(Stateful):
    """Applies all the maps at once. Each distinct function, and the observation itself, is one source.

    Args:
        maps: column indices, a function of the observation, or None for all columns.
        dims: how many leading features of each map are used; None for all.
        n_actions: if given, a source is one context vector, and each action has its own copy of its columns.
    """

    n_actions: int  # 0 if each source has a row for each action
    is_active: Bools
    _columns: list[tuple[int, ...] | None]
    _dims: list[int | None]
    _sources: list[FeatureFunction | None]
    _source_map_indices: list[Ints]
    # Both are empty until ``freeze_layout``.
    _source_widths: list[int]
    _used_columns: Ints

    def __init__(
        self,
        maps: Iterable[FeatureMap | None],
        dims: Sequence[int | None] | None = None,
        n_actions: int | None = None,
    ) -> None:
        map_list = check_index_lists("maps", maps)
        self.n_actions = 0 if n_actions is None else check_count("n_actions", n_actions)
        self.is_active = np.ones(len(map_list), np.bool_)
        self._columns = [None if each is None or callable(each) else check_columns(each) for each in map_list]
        self._dims = [None] * len(map_list) if dims is None else list(dims)
        indices_by_source: dict[int, list[int]] = {}
        for index, each in enumerate(map_list):
            indices_by_source.setdefault(id(each if callable(each) else None), []).append(index)
        self._source_map_indices = [np.array(indices) for indices in indices_by_source.values()]
        first_maps = (map_list[indices[0]] for indices in indices_by_source.values())
        self._sources = [each if callable(each) else None for each in first_maps]
        self._source_widths = []
        self._used_columns = np.empty(0, np.int64)

    def restore_state(self) -> None:
        check_count("n_actions", self.n_actions, low=0)
        check_shape("is_active", self.is_active, len(self._columns))
        check_shape("dims", self._dims, len(self))
        check_shape("source_map_indices", self._source_map_indices, len(self._sources))
        map_indices = np.sort(np.concatenate(self._source_map_indices))
        check_state(np.array_equal(map_indices, range(len(self))), "each map must have exactly one source")
        for columns in self._columns:
            if columns is not None:
                check_columns(columns)
        check_shape("source_widths", self._source_widths, len(self._sources) if self._source_widths else 0)
        check_shape("used_columns", self._used_columns, None)
        check_indices("used_columns", self._used_columns, sum(self._source_widths))

    def __len__(self) -> int:
        return len(self.is_active)

    @property
    def column_count(self) -> int:
        """The number of columns of :meth:`compute_matrix`; 0 until :meth:`freeze_layout`."""
        return len(self._used_columns) * (self.n_actions or 1)

    def compute_matrix(self, obs: Any) -> Floats:
        """Return a row for each action and a column for each distinct feature. Changes no state."""
        blocks = self._evaluate_sources(obs)
        used_columns = self._used_columns
        if not self._source_widths:
            used_columns = self._compute_layout([block.shape[1] for block in blocks])[0]
        matrix = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
        if len(used_columns) < matrix.shape[1]:
            matrix = matrix.take(used_columns, axis=1)
        if not self.n_actions:
            return matrix
        check_count("n_actions^2 x features", self.n_actions**2 * len(used_columns), high=MAX_MATRIX_VALUES)
        return np.kron(matrix, np.eye(self.n_actions)).astype(np.float64, copy=False)

    def freeze_layout(self, obs: Any) -> Groups:
        """Fix the source widths to those of ``obs``. Returns each map's columns in :meth:`compute_matrix`."""
        self._source_widths = [block.shape[1] for block in self._evaluate_sources(obs)]
        self._used_columns, groups = self._compute_layout(self._source_widths)
        copy_count = self.n_actions or 1
        columns = groups.columns[:, None] * copy_count + np.arange(copy_count)
        return Groups(columns.ravel(), groups.bounds * copy_count)

    def _evaluate_sources(self, obs: Any) -> list[Floats]:
        """Return each source's features. A source with no active map is not called, and gives zeros."""
        blocks: dict[int, Floats] = {}
        row_count = 0
        for index, (source, indices) in enumerate(zip(self._sources, self._source_map_indices, strict=True)):
            if not self.is_active[indices].any():
                continue
            try:
                block = blocks[index] = compute_feature_matrix(obs, source, self.n_actions > 0)
                width = self._source_widths[index] if self._source_widths else block.shape[1]
                expected = row_count or len(block), width
                if block.shape != expected:
                    raise ValueError(f"the features have the wrong shape: {block.shape}, not {expected}")
                if not kernels.is_in_range(block):
                    raise ValueError(OUT_OF_RANGE)
            except Exception as error:
                map_index = indices[self.is_active[indices].argmax()]
                raise _create_map_error(map_index, describe_error(error)) from error
            row_count = len(block)
        widths = self._source_widths or [1] * len(self._sources)
        return [blocks[i] if i in blocks else np.zeros((row_count, width)) for i, width in enumerate(widths)]

    def _compute_layout(self, widths: list[int]) -> tuple[Ints, Groups]:
        """Return the sources' columns that some map uses, and each map's indices into those."""
        lists: list[Any] = [None] * len(self)
        offsets = np.cumsum([0, *widths[:-1]])
        for indices, width, offset in zip(self._source_map_indices, widths, offsets, strict=True):
            for index in indices.tolist():
                dim, is_active = self._dims[index], self.is_active[index]
                columns = (self._columns[index] or range(dim or width))[:dim] if is_active else [0]
                if max(columns) >= width:
                    detail = f"{width} features, but a map needs {max(columns) + 1}"
                    raise _create_map_error(index, f"observation has the wrong shape: {detail}")
                lists[index] = offset + np.array(columns)
        groups = Groups.from_lists(lists)
        used_columns, inverse = np.unique(groups.columns, return_inverse=True)
        column_count = len(used_columns) * (self.n_actions or 1)
        check_count("the number of distinct features", column_count, high=MAX_COLUMNS)
        return used_columns, Groups(inverse, groups.bounds)


def _create_map_error(index: int, message: str) -> MapError:
    error = MapError(f"map {index}: {message}")
    error.index = int(index)
    return error
