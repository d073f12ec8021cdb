"""What an agent sees on each row of a log: a context vector, or one feature vector for each action."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.arrays import Bools, Floats, Ints
from ..core.requests import Request
from ..encoding.requests import RequestEncoder
from ..tables.names import format_names, normalize_name
from ..tables.reader import Table
from .columns import build_feature_frame, convert_integer_names, create_row_getter
from .log import GetObservations, GetRequest

_MAX_LISTED_COLUMN_COUNT = 200


class Observations(NamedTuple):
    get_rows: GetObservations
    encoder: RequestEncoder | None = None
    get_request: GetRequest | None = None
    without_interactions: Observations | None = None


class ActionTable(NamedTuple):
    """The table of action features, its feature columns, and the row of each action of the log."""

    table: Table
    columns: list[str]
    rows: Ints


def find_numbered_columns(table: Table, pattern: str) -> dict[tuple[int, ...], str]:
    """Return columns such as x0, x1, ..., sorted by the numbers that ``pattern`` captures."""
    columns: dict[tuple[int, ...], str] = {}
    for column in table.columns:
        if match := re.fullmatch(pattern, normalize_name(column)):
            first = columns.setdefault(tuple(map(int, match.groups())), column)
            if first != column:
                raise ValueError(f"{table.name}: {first!r} and {column!r} have the same number. Rename one.")
    return dict(sorted(columns.items()))


def select_context_columns(
    table: Table, patterns: Sequence[str], reserved: set[str], notes: list[str]
) -> list[str]:
    """Return the columns that these names and shell patterns mean. Patterns skip ``reserved`` columns."""
    selected = []
    for pattern in patterns:
        matches = [column for column in table.match_columns(pattern) if column not in reserved]
        if not matches:
            raise ValueError(f"{pattern!r} records the decision or its outcome, so it cannot be context.")
        if table.is_pattern(pattern):
            notes.append(f"Context {pattern!r} matches {format_names(matches, _MAX_LISTED_COLUMN_COUNT)}.")
        selected += matches
    return list(dict.fromkeys(selected))


def read_raw_observations(table: Table, columns: Sequence[str], actions: ActionTable | None) -> Observations:
    """Keep the numbers as they are. Each action feature is multiplied by each context feature."""
    contexts = _read_matrix(table, columns)
    if actions is None:
        return Observations(contexts.__getitem__)
    features = _read_matrix(actions.table, actions.columns)[actions.rows]
    _check_actions_differ(actions, pd.DataFrame(features))

    def multiply_features(rows: Ints) -> Floats:
        products: Floats = np.einsum("nc,kf->nkcf", contexts[rows], features)
        return products.reshape(len(rows), len(features), -1)

    return Observations(multiply_features)


def encode_observations(
    frame: pd.DataFrame,
    action_names: list[str],
    actions: ActionTable | None,
    notes: list[str],
    *,
    requests_are_arrays: bool,
) -> Observations:
    """Fit the encoder that a service would use for raw requests with the columns of ``frame``."""
    if requests_are_arrays:  # the encoder names the fields of an array by index
        frame = frame.set_axis(list(map(str, range(frame.shape[1]))), axis=1)
    request_names = convert_integer_names(action_names)
    offered: Any = request_names
    if actions is not None:
        attributes = build_feature_frame(actions.table, actions.columns, notes).iloc[actions.rows]
        _check_actions_differ(actions, attributes)
        offered = dict(zip(offered, map(create_row_getter(attributes), range(len(attributes))), strict=True))
    get_row = create_row_getter(frame)

    def get_request(row: int) -> tuple[Request, Sequence[Any]]:
        context = np.array(list(get_row(row).values())) if requests_are_arrays else get_row(row)
        return Request(context, offered), request_names

    def fit_encoder(interactions: bool) -> Observations:
        encoder = RequestEncoder.from_frame(frame, offered, interactions, spare_column_count=0)
        return Observations(encoder.index_frame(frame), encoder, get_request)

    observations = fit_encoder(interactions=True)
    assert observations.encoder is not None
    notes += observations.encoder.notes
    return observations._replace(without_interactions=actions and fit_encoder(interactions=False))


def read_per_action_features(table: Table) -> tuple[Floats, Bools] | None:
    """Return the ``(rows, n_actions, dim)`` array in columns a0_x0, a0_x1, ..., and the actions present."""
    columns = find_numbered_columns(table, r"a(\d+)x(\d+)")
    if not columns:
        return None
    action_count, dim = (max(numbers) + 1 for numbers in zip(*columns, strict=True))
    if len(columns) != action_count * dim:
        raise ValueError(f"{table.name} lacks some columns from a0_x0 to a{action_count - 1}_x{dim - 1}.")
    features = np.empty((len(table), action_count, dim))
    for (action, index), column in columns.items():
        features[:, action, index] = table.parse_numbers(column)
    is_present = np.asarray(~np.isnan(features).all(axis=2))
    for (action, index), column in columns.items():
        is_missing = is_present[:, action] & np.isnan(features[:, action, index])
        table.raise_on_invalid_cell(column, is_missing, "is missing, unlike the action's other features")
    return np.nan_to_num(features, copy=False), is_present


def read_masks(table: Table) -> Bools | None:
    """Return the ``(rows, n_actions)`` array in columns allowed0, allowed1, ..."""
    columns = find_numbered_columns(table, r"allowed(\d+)")
    if not columns:
        return None
    if list(columns) != [(action,) for action in range(len(columns))]:
        raise ValueError(f"{table.name} must number its columns allowed0, allowed1, ... without a gap.")
    masks = np.empty((len(table), len(columns)), bool)
    for (action,), column in columns.items():
        values = table.parse_numbers(column)
        table.raise_on_invalid_cell(column, ~np.isin(values, (0, 1)), "is neither 0 nor 1")
        masks[:, action] = values
    return masks


def _read_matrix(table: Table, columns: Sequence[str]) -> Floats:
    """Return the numeric ``columns``, or a constant if there are none."""
    matrix = np.ones((len(table), len(columns) or 1))
    for index, column in enumerate(columns):
        matrix[:, index] = table.parse_numbers(column)
        problem = "is missing. Fill it in, or read the log with encode=True"
        table.raise_on_invalid_cell(column, np.isnan(matrix[:, index]), problem)
    return matrix


def _check_actions_differ(actions: ActionTable, features: pd.DataFrame) -> None:
    if not (features.nunique(dropna=False) > 1).any():
        raise ValueError(f"{actions.table.name} has no usable column that distinguishes the log's actions.")
