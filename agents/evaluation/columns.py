"""Choosing the columns of a table that become features, and whether each is numeric or categorical."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..tables.names import format_names, split_words
from ..tables.reader import Table

_IDENTIFIER_WORDS = {"id", "uuid", "guid"}
# These words also end the names of real features, so they count only for distinct whole numbers.
_ROW_NUMBER_WORDS = {
    "index",
    "idx",
    "row",
    "rownames",
    "no",
    "nr",
    "num",
    "number",
    "key",
    "record",
    "serial",
}
_PANDAS_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|level_0|#")


def build_feature_frame(
    table: Table, columns: Sequence[str], notes: list[str], named_columns: Collection[str] = ()
) -> pd.DataFrame:
    """Return ``columns`` as floats and categories, without identifiers. ``notes`` receives each omission.

    A numeric column among ``named_columns``, which the user named one by one, is never an identifier.
    """
    features = {}
    for column in columns:
        if table.holds_lists(column) and column not in named_columns:
            notes.append(f"Left out {column!r}: it holds lists.")
            continue
        is_named_as_identifier = not _IDENTIFIER_WORDS.isdisjoint(split_words(column)[-1:])
        values = _parse_feature(table, column, is_named_as_identifier)
        if values.dtype != float:
            if values.nunique() > max(values.count() / 2, 2):
                notes.append(f"Left out {column!r}: it looks like an identifier, a time or free text.")
                continue
        elif column not in named_columns and _has_distinct_integers(values):
            if _is_row_number(column, values):
                notes.append(f"Left out {column!r}: it looks like a row number.")
                continue
            if values.is_monotonic_increasing or values.is_monotonic_decreasing:
                notes.append(f"The rows are sorted by {column!r}. If it is an identifier, leave it out.")
        features[column] = values
    if categorical_columns := [column for column, values in features.items() if values.dtype != float]:
        notes.append(f"Categorical columns: {format_names(categorical_columns)}.")
    return pd.DataFrame(features, index=pd.RangeIndex(len(table)), copy=False)


def create_row_getter(frame: pd.DataFrame) -> Callable[[int], dict[str, Any]]:
    """Return a function from a row index to that row as a dict, with None for a missing value."""
    arrays = {}
    for column, values in frame.items():
        is_numeric = values.dtype == float
        categories = None if is_numeric else [*values.cat.categories.tolist(), None]
        arrays[str(column)] = (values if is_numeric else values.cat.codes).to_numpy(), categories
    return functools.partial(_get_row, arrays)


def convert_integer_names(names: Sequence[str]) -> list[str] | list[int]:
    """Return the names as integers if all are plain integers, which is how a service would pass them."""
    are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]*", name) for name in names)
    return list(map(int, names)) if are_integers else list(names)


def _get_row(arrays: dict[str, tuple[Any, list[Any] | None]], row_index: int) -> dict[str, Any]:
    row = {}
    for column, (array, categories) in arrays.items():
        value = array.item(row_index)
        row[column] = categories[value] if categories else value if value == value else None
    return row


def _parse_feature(table: Table, column: str, is_named_as_identifier: bool) -> pd.Series:
    if not is_named_as_identifier:
        return table.parse_values(column)
    categories = table.parse_categories(column)
    names = categories.cat.categories
    # A drain current named "Id" is a measurement; an identifier has no fraction.
    if names.str.fullmatch(r"-?\d*[.,]\d*[1-9]\d*").any():
        return table.parse_values(column)
    if names.str.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0+)?").all():
        integers = names.str.replace(r"\.0+$", "", regex=True).astype(np.int64)
        return categories.cat.rename_categories(integers.tolist()) if integers.is_unique else categories
    return categories


def _has_distinct_integers(values: pd.Series) -> bool:
    return len(values) > 2 and bool((values % 1 == 0).all()) and values.is_unique


def _is_row_number(column: str, values: pd.Series) -> bool:
    """A row number says nothing about new rows, and leaks the label of a file that is sorted by it."""
    words = split_words(column)
    if _PANDAS_INDEX_NAME.fullmatch(column) or (len(words) == 1 and words[0] in _ROW_NUMBER_WORDS):
        return True
    last_word = "".join(words[-1:])
    is_unnamed = column == "0"
    may_name_rows = last_word in _ROW_NUMBER_WORDS or last_word.endswith("id") or is_unnamed
    return may_name_rows and bool((values.diff().iloc[1:] == 1).mean() > 0.5)
