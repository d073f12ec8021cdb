"""A labelled table as the features and labels of a classification bandit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from ..core.arrays import Floats, Ints
from ..encoding.requests import RequestEncoder
from ..tables.cells import FileOptions
from ..tables.formats import Source
from ..tables.reader import Table
from .columns import build_feature_frame, convert_integer_names

MAX_CLASS_COUNT = 200
MAX_FRACTIONAL_CLASS_COUNT = 10  # half-star ratings are classes; more fractions than that are measurements
MAX_FEATURE_VALUE_COUNT = 30_000_000  # 240 MB


@dataclass(frozen=True)
class LabelledTable:
    """``labels`` index ``classes``. ``notes`` says what was left out or simplified.

    ``encoder`` turns the rows of ``frame``, or raw requests with the same keys, into ``features``.
    """

    features: Floats
    labels: Ints
    classes: list[str]
    columns: list[str]
    notes: list[str]
    encoder: RequestEncoder = field(repr=False)
    frame: pd.DataFrame = field(repr=False)


def read_labelled_table(
    path: Source, label: str | int, ignore: Sequence[str] = (), **file_options: Unpack[FileOptions]
) -> LabelledTable:
    """Read a file or a DataFrame. Every column except ``label`` and those in ``ignore`` is a feature.

    ``ignore`` holds names or shell patterns. The further keywords are ``encoding``, ``no_header``, ``sheet``
    and ``decimal``.
    """
    table = Table(path, [str(label)], **file_options)
    label = table.find_column(label)
    labels, classes = table.parse_names(label)
    notes = []
    if (is_unlabelled := labels < 0).any():
        notes.append(f"Left out {is_unlabelled.sum():,} rows that have no label.")
        table.keep_rows(~is_unlabelled)
        labels = labels[~is_unlabelled]
    _check_classes(table, label, classes)
    patterns = [ignore] if isinstance(ignore, str) else ignore
    excluded = {label, *(column for pattern in patterns for column in table.match_columns(pattern))}
    frame = build_feature_frame(table, [column for column in table.columns if column not in excluded], notes)
    source_name = table.name
    del table
    pa.default_memory_pool().release_unused()  # Arrow would keep the text's memory beside the matrix

    encoder = RequestEncoder.from_frame(frame, convert_integer_names(classes), spare_column_count=0)
    notes += encoder.notes
    if not encoder.columns:
        raise ValueError(" ".join([f"{source_name} has no column to predict {label!r} from.", *notes]))
    if len(frame) > (max_row_count := MAX_FEATURE_VALUE_COUNT // encoder.width):
        rows = np.sort(np.random.default_rng(0).choice(len(frame), max_row_count, replace=False))
        frame, labels = frame.iloc[rows], labels[rows]
        notes.append(f"Kept a random sample of {max_row_count:,} rows.")
    return LabelledTable(encoder.encode_frame(frame), labels, classes, encoder.columns, notes, encoder, frame)


def load_classification(
    path: Source, label: str | int, ignore: Sequence[str] = (), **file_options: Unpack[FileOptions]
) -> tuple[Floats, Ints]:
    """Return the ``features`` and ``labels`` for ``ClassificationBandit-v0``; see ``read_labelled_table``."""
    table = read_labelled_table(path, label, ignore, **file_options)
    return table.features, table.labels


def _check_classes(table: Table, label: str, classes: list[str]) -> None:
    prefix = f"{table.name}: the label {label!r} has {len(classes):,} different values in {len(table):,} rows"
    if len(classes) < 2:
        raise ValueError(f"{prefix}. It needs at least two classes.")
    values = table.parse_values(label)
    is_fractional = values.dtype == float and (values % 1 > 0).any()
    if len(classes) > min(MAX_FRACTIONAL_CLASS_COUNT if is_fractional else MAX_CLASS_COUNT, len(table) / 2):
        raise ValueError(
            f"{prefix}, so it looks like a measurement or an identifier. Choose another column, or group its "
            f"values into at most {MAX_CLASS_COUNT} named classes."
        )
