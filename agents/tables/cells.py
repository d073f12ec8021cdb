"""The form to which every file format is converted: Arrow columns of text or float64."""

import codecs
import decimal
import itertools
import numbers
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import Ints

MAX_CELL_COUNT = 500_000_000
MAX_EXACT_INTEGER = 2**53
_BATCH_ROW_COUNT = 10_000


class FileOptions(TypedDict, total=False):
    """The keywords of :class:`ReadOptions`, for functions that pass them on."""

    encoding: str
    no_header: bool
    sheet: str | None
    decimal: str | None


@dataclass(frozen=True)
class ReadOptions:
    """What a file does not say about itself.

    Attributes:
        encoding: The text encoding.
        no_header: The file has no header row. Its columns are then named "0", "1", ...
        sheet: The worksheet of a workbook; by default the only one that has the required columns.
        decimal: The decimal mark, "." or ","; by default the one that the file's numbers determine.
    """

    encoding: str = "utf-8"
    no_header: bool = False
    sheet: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}.")
        try:
            "a".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError(
                f"--encoding {self.encoding!r} is not a text encoding, such as cp1252."
            ) from None


@dataclass
class Cells:
    """Columns by name. A column of lists keeps its type; it is an error only if it is used."""

    columns: dict[str, pa.ChunkedArray]
    row_numbers: Ints
    separator: str | None = None


def create_cells(
    source_name: str, names: Sequence[str], columns: Iterable[pa.ChunkedArray], row_numbers: Ints
) -> Cells:
    names = [name.strip() or f"Unnamed: {index}" for index, name in enumerate(names)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{source_name} has two columns named {duplicates[0]!r}. Rename one.")
    return Cells(dict(zip(names, columns, strict=True)), row_numbers)


def check_cell_count(source_name: str, cell_count: int) -> None:
    if cell_count > MAX_CELL_COUNT:
        raise ValueError(f"{source_name} exceeds the limit of {MAX_CELL_COUNT:,} cells. Use fewer rows.")


def convert_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a typed column to what its CSV export would be parsed as."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        return convert_column(column.cast(data_type.value_type))
    if pa.types.is_nested(data_type) or data_type == pa.float64():
        return column
    try:
        if pa.types.is_integer(data_type):
            return column.cast(pa.float64())  # fails for identifiers that would lose digits
        # Via text, the float32 0.1 becomes 0.1 and not 0.10000000149.
        text = column.cast(pa.string())
        is_number = pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)
        return text.cast(pa.float64()) if is_number else text
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # also UUIDs and other binary values
        return pa.chunked_array([convert_objects(column.to_pylist())])


def convert_objects(values: Sequence[Any]) -> pa.Array:
    """Convert Python values to float64 if all are numbers, and otherwise to text."""
    if any(isinstance(value, list | tuple | dict | set | np.ndarray) for value in values):
        return pa.nulls(len(values), pa.list_(pa.null()))
    values = [None if value is None or pd.isna(value) or value == "" else value for value in values]
    if all(value is None or _is_exact_number(value) for value in values):
        return pa.array([None if value is None else float(value) for value in values], pa.float64())
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def convert_records(source_name: str, records: Iterable[dict[Any, Any]]) -> dict[Any, pa.ChunkedArray]:
    """Convert rows, each a dict that may lack some keys, to columns, one batch at a time."""
    chunks: dict[Any, list[pa.Array]] = {}
    row_count = 0
    for batch in itertools.batched(records, _BATCH_ROW_COUNT, strict=False):
        keys = dict.fromkeys(itertools.chain(chunks, *batch))
        check_cell_count(source_name, (row_count + len(batch)) * len(keys))
        for key in keys:
            if key not in chunks:
                chunks[key] = [pa.nulls(row_count, pa.float64())]
            chunks[key].append(convert_objects([record.get(key) for record in batch]))
        row_count += len(batch)
    return {key: _concatenate_chunks(arrays) for key, arrays in chunks.items()}


def format_numbers(values: pa.Array) -> pa.Array:
    """Return a float64 array as text, with whole numbers in full and without a fraction."""
    is_whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), float(MAX_EXACT_INTEGER)))
    integers = pc.if_else(is_whole, values, 0.0).cast(pa.int64())
    return pc.if_else(is_whole, integers.cast(pa.string()), values.cast(pa.string()))


def _is_exact_number(value: Any) -> bool:
    if isinstance(value, float):
        return True
    is_number = isinstance(value, numbers.Real | decimal.Decimal) and not isinstance(value, bool)
    return is_number and abs(value) < MAX_EXACT_INTEGER


def _concatenate_chunks(arrays: list[pa.Array]) -> pa.ChunkedArray:
    if nested := [array for array in arrays if pa.types.is_nested(array.type)]:
        return pa.chunked_array([pa.nulls(sum(map(len, arrays)), nested[0].type)])
    if any(array.type == pa.string() for array in arrays):
        arrays = [array if array.type == pa.string() else format_numbers(array) for array in arrays]
    return pa.chunked_array(arrays)
