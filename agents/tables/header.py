"""Finding the header among the first rows of a text file or a worksheet."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from .names import describe_unknown_column, normalize_name
from .numbers import MISSING_MARKERS

SAMPLE_ROW_COUNT = 200
_NUMBER = re.compile(r"[-+($€£¥]*\.?\d[\d.,' ]*([eE][+-]?\d+)?[ %)$€£¥]*")
_NO_HEADER_HINT = "If it has no header, pass --no-header: the columns are then named 0, 1, ..."

type Rows = Sequence[Sequence[str]]


class _CellKind(Enum):
    DATA = auto()
    UNSEEN_CATEGORY = auto()
    TEXT_ABOVE_NUMBERS = auto()
    UNKNOWN = auto()


def count_filled_cells(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def list_header_candidates(rows: Rows, required: Sequence[str]) -> list[int]:
    """Return the indices of the rows that name all ``required`` columns, the most plausible first.

    A title may name them too, but it fills few of the columns, or another header follows it.
    """
    keys = set(map(normalize_name, required))
    indices = [
        index
        for index, row in enumerate(rows)
        if count_filled_cells(row) > 1 and keys.issubset(map(normalize_name, row))
    ]
    max_filled_count = max(map(count_filled_cells, rows), default=0)
    indices.sort(key=lambda index: 2 * count_filled_cells(rows[index]) <= max_filled_count)
    if len(indices) > 1 and indices[1] > indices[0] and rows[indices[1]] != rows[indices[0]]:
        kinds = _classify_row(rows[indices[1]], _list_columns_below(rows, indices[1]))
        if not _resembles_data(kinds) and not _is_name_a_value(rows[indices[1]], kinds, required):
            return indices[1:]
    return indices


def find_first_data_row(rows: Rows) -> int | None:
    """In a file without a header, return the first row with the usual length and several filled cells."""
    lengths = Counter(len(row) for row in rows if count_filled_cells(row))
    usual_length = max(lengths, key=lambda length: (lengths[length], length), default=0)
    matches = (i for i, row in enumerate(rows) if len(row) == usual_length and count_filled_cells(row) > 1)
    return next(matches, None)


def check_header(source_name: str, rows: Rows, header_index: int, required: Sequence[str]) -> None:
    """Raise ValueError if the header, or a row above it, is indistinguishable from the data below."""
    header, columns = rows[header_index], _list_columns_below(rows, header_index)
    kinds = _classify_row(header, columns)
    is_pandas_default = list(header) == [str(index) for index in range(len(header))]
    has_values = _is_name_a_value(header, kinds, required) or _has_typical_numbers(header, columns)
    if has_values and _resembles_data(kinds) and not is_pandas_default:
        raise ValueError(
            f"{source_name} seems to have no header: the row that contains {required[0]!r} looks like data. "
            + _NO_HEADER_HINT
        )
    for row in rows[:header_index]:
        is_full = len(row) == len(header) and 2 * count_filled_cells(row) > len(header)
        if is_full and _resembles_data(_classify_row(row, columns)):
            raise ValueError(
                f"{source_name} has rows of data above the header that contains {required[0]!r}. "
                f"Move the header to the top. {_NO_HEADER_HINT}"
            )


def create_missing_header_error(
    source_name: str, rows: Iterable[Sequence[str]], required: Sequence[str]
) -> ValueError:
    """Describe the row that is closest to a header."""
    keys = set(map(normalize_name, required))
    closest_row = max(
        rows,
        key=lambda row: (len(keys.intersection(map(normalize_name, row))), min(count_filled_cells(row), 3)),
        default=[],
    )
    for name in required:
        if normalize_name(name) not in map(normalize_name, closest_row):
            return ValueError(f"{describe_unknown_column(source_name, name, closest_row)} {_NO_HEADER_HINT}")
    return ValueError(
        f"{source_name} needs a header and two or more columns, with the same number of cells in each row. "
        "The separator may be a comma, a semicolon, a tab, a vertical bar or spaces."
    )


def _list_columns_below(rows: Rows, index: int) -> list[list[str]]:
    """Return the cells of each column below a row, without missing values and repeats of that row."""
    data_rows = [row for row in rows[index + 1 :] if len(row) == len(rows[index]) and row != rows[index]]
    return [
        [row[column] for row in data_rows if row[column].lower() not in MISSING_MARKERS]
        for column in range(len(rows[index]))
    ]


def _classify_row(row: Sequence[str], columns: list[list[str]]) -> list[_CellKind]:
    return list(map(_classify_cell, row, columns, strict=True))


def _is_name_a_value(row: Sequence[str], kinds: list[_CellKind], required: Sequence[str]) -> bool:
    data_cells = {
        normalize_name(cell) for cell, kind in zip(row, kinds, strict=True) if kind is _CellKind.DATA
    }
    return not data_cells.isdisjoint(map(normalize_name, required))


def _has_typical_numbers(row: Sequence[str], columns: list[list[str]]) -> bool:
    """Return whether several cells are in their column's range. Column numbers and years usually are not."""
    cells, in_range = [], []
    for cell, column in zip(row, columns, strict=True):
        with contextlib.suppress(ValueError):
            values = [float(value.replace(",", ".")) for value in (cell, *column)]
            low, high = min(values[1:]), max(values[1:])
            cells.append(values[0])
            in_range.append(2 * low - high <= values[0] <= 2 * high - low)
    are_consecutive = all(right == left + 1 for left, right in itertools.pairwise(cells))
    return all(in_range) and not are_consecutive


def _classify_cell(cell: str, column: Sequence[str]) -> _CellKind:
    if not column or cell.lower() in MISSING_MARKERS:
        return _CellKind.UNKNOWN
    if 2 * sum(_NUMBER.fullmatch(value) is not None for value in column) > len(column):
        return _CellKind.DATA if _NUMBER.fullmatch(cell) else _CellKind.TEXT_ABOVE_NUMBERS
    if cell in column:
        return _CellKind.DATA
    return _CellKind.UNSEEN_CATEGORY if 2 * len(set(column)) <= len(column) else _CellKind.UNKNOWN


def _resembles_data(kinds: list[_CellKind]) -> bool:
    has_majority = kinds.count(_CellKind.DATA) > kinds.count(_CellKind.UNSEEN_CATEGORY)
    return has_majority and _CellKind.TEXT_ABOVE_NUMBERS not in kinds
