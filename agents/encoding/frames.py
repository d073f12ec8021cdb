"""Reading the columns of a DataFrame as numbers and category codes."""

from typing import Any

import numpy as np
lazy import pandas as pd

from ..core.arrays import Floats, Ints
from .parsing import normalize_category, parse_number

_NUMERIC_OBJECT_KINDS = ("integer", "floating", "mixed-integer-float", "decimal")


def expand_rows(
    z_scores: dict[int, Floats], indicators: list[Any], width: int, scale: float, row_indices: Ints
) -> Floats:
    matrix = np.zeros((len(row_indices), width))
    matrix[:, 0] = 1.0
    for column_index, scores in z_scores.items():
        matrix[:, column_index] = scores[row_indices]
    for column_indices in indicators:
        matrix[np.arange(len(row_indices)), column_indices[row_indices]] = 1.0
    matrix *= scale
    return matrix


def is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf" or pd.api.types.infer_dtype(values) in _NUMERIC_OBJECT_KINDS


def get_numbers(field: str, values: pd.Series) -> Floats:
    if not is_numeric(values):
        values = values.astype(object).map(lambda value: parse_number(normalize_category(value)))
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
    if np.isinf(numbers).any():
        raise ValueError(f"column {field!r} holds an infinite value")
    return numbers


def factorize_categories(values: pd.Series) -> tuple[Ints, Any]:
    """Return each row's code, and the category of each code. Several codes may share a category."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return codes, np.array(
        ["" if pd.isna(value) else normalize_category(value) for value in distinct], object
    )
