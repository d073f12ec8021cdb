"""The actions of a log: their names, their indices, and the table of their features."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..core.arrays import Ints
from ..tables.names import format_names
from ..tables.reader import Table
from .log_schema import ActionTable

MAX_ACTION_COUNT = 1000


def list_action_names(
    table: Table, column: str, feature_table: Table | None, keep_unlogged: bool, notes: list[str]
) -> list[str]:
    """Return the actions that occur in the log, sorted, or else in the order of ``feature_table``."""
    names = table.parse_names(column)[1]
    if feature_table is None:
        return names
    codes, known_names = feature_table.parse_names(feature_table.find_column(column))
    logged_names = set(known_names if keep_unlogged else names)
    if unlogged_names := [name for name in known_names if name not in logged_names]:
        notes.append(f"Left out actions that the log never took: {format_names(unlogged_names)}.")
    return [known_names[code] for code in codes if code >= 0 and known_names[code] in logged_names]


def list_index_names(count: int) -> list[str]:
    return list(map(str, range(count)))


def check_action_count(source_name: str, count: int) -> None:
    if count > MAX_ACTION_COUNT:
        raise ValueError(f"{source_name} has {count:,} actions, above the limit of {MAX_ACTION_COUNT:,}.")


def parse_action_indices(table: Table, column: str, names: Sequence[str]) -> Ints:
    codes, column_names = table.parse_names(column)
    table.raise_on_invalid_cell(column, codes < 0, "is missing, but must name an action")
    index_by_name = {name: index for index, name in enumerate(names)}
    indices = np.array([index_by_name.get(name, -1) for name in column_names])[codes]
    table.raise_on_invalid_cell(
        column, indices < 0, f"is not one of the known actions ({format_names(names)})"
    )
    return indices


def match_action_rows(feature_table: Table, action_column: str, names: Sequence[str]) -> ActionTable:
    action_column = feature_table.find_column(action_column)
    codes, known_names = feature_table.parse_names(action_column)
    feature_table.raise_on_invalid_cell(action_column, pd.Series(codes).duplicated(), "is listed twice")
    row_by_name = {known_names[code]: row for row, code in enumerate(codes) if code >= 0}
    if unknown_names := [name for name in names if name not in row_by_name]:
        raise ValueError(f"{feature_table.name} has no row for the actions {format_names(unknown_names)}.")
    columns = [column for column in feature_table.columns if column != action_column]
    return ActionTable(feature_table, columns, np.array([row_by_name[name] for name in names], np.int64))
