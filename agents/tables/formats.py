"""From a file of any supported format, or a DataFrame, to cells. The file's suffix selects the format."""

import bz2
import functools
import gzip
import itertools
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from pathlib import Path, PurePath
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
lazy import openpyxl

from . import header
from .cells import (
    Cells,
    ReadOptions,
    check_cell_count,
    convert_column,
    convert_objects,
    convert_records,
    create_cells,
)
from .delimited import Opener, open_text, read_delimited, read_line
from .names import format_names

type Source = str | os.PathLike[str] | pd.DataFrame

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".feather", ".pkl", ".rds", ".tar", ".7z")
_FILE_ERRORS = (
    *(OSError, EOFError, pa.ArrowException, ParseError, RecursionError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError),
)


def get_source_name(source: Source) -> str:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise ValueError(f"Expected a file path or a pandas DataFrame, got {type(source).__name__}.")
    return "DataFrame" if isinstance(source, pd.DataFrame) else str(source)


def read_cells(source: Source, required: Sequence[str], options: ReadOptions) -> Cells:
    """Read a table. In text and worksheets, the header is the first row that has the ``required`` names."""
    source_name = get_source_name(source)
    if isinstance(source, pd.DataFrame):
        return _convert_frame(source_name, source)
    try:
        suffix, open_file = _create_opener(Path(source))
        if suffix in _UNSUPPORTED_SUFFIXES:
            raise ValueError(f"{source}: {suffix} files are not supported. Save it as CSV, .xlsx or Parquet.")
        if suffix in (".parquet", ".pq"):
            return _read_parquet(source_name, open_file)
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(source_name, open_file, required, options)
        if suffix in (".jsonl", ".ndjson", ".json"):
            return _read_json(source_name, open_file, options.encoding)
        return read_delimited(source_name, open_file, required, options)
    except (UnicodeError, *_FILE_ERRORS) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise ValueError(
                f"{source} is not {options.encoding.upper()} text. "
                "Name its encoding with --encoding, such as cp1252 or utf-16."
            ) from None
        raise ValueError(f"Cannot read {source}: {error}") from None


def _create_opener(path: Path) -> tuple[str, Opener]:
    """Return the suffix of the uncompressed file, and a function that opens it."""
    if path.exists() and not path.is_file():  # the file is read twice, so a pipe would lose rows
        raise ValueError(f"{path} is not a regular file.")
    suffix = path.suffix.lower()
    if suffix in _DECOMPRESSORS:
        return PurePath(path.stem).suffix.lower(), functools.partial(_DECOMPRESSORS[suffix], path)
    if suffix != ".zip":
        return suffix, lambda: path.open("rb")
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden files to an archive.
        members = [m for m in archive.infolist() if not m.is_dir() and PurePath(m.filename).name[0] != "."]
    if len(members) != 1:
        names = format_names([member.filename for member in members])
        raise ValueError(f"{path} must contain exactly one file, but contains {names}. Extract the table.")

    def open_member() -> IO[bytes]:
        with zipfile.ZipFile(path) as archive:
            try:
                return archive.open(members[0].filename)
            except RuntimeError as error:  # encryption, or an unsupported compression method
                raise OSError(error) from None

    return PurePath(members[0].filename).suffix.lower(), open_member


def _convert_frame(source_name: str, frame: pd.DataFrame) -> Cells:
    check_cell_count(source_name, frame.size)
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if index_names:
        frame = frame.reset_index(index_names)
    columns = [_convert_series(series) for _, series in frame.items()]
    return create_cells(source_name, list(map(str, frame.columns)), columns, np.arange(len(frame)))


def _convert_series(series: pd.Series) -> pa.ChunkedArray:
    if series.dtype.kind in "biufM" and not isinstance(series.dtype, pd.SparseDtype):
        return convert_column(pa.table({"values": series})["values"])
    if isinstance(series.dtype, pd.StringDtype):
        return pa.table({"values": series})["values"].cast(pa.string())
    return pa.chunked_array([convert_objects(series.tolist())])


def _read_parquet(source_name: str, open_file: Opener) -> Cells:
    with open_file() as file:
        parquet_file = pyarrow.parquet.ParquetFile(file)
        check_cell_count(source_name, parquet_file.metadata.num_rows * parquet_file.metadata.num_columns)
        table = parquet_file.read()
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    row_numbers = np.arange(len(table)) + 1
    return create_cells(source_name, table.column_names, map(convert_column, table.columns), row_numbers)


def _read_json(source_name: str, open_file: Opener, encoding: str) -> Cells:
    """Read one object a line, or one array of objects. A nested key becomes a column such as ``user.age``."""

    def parse_records(text: IO[str]) -> Iterator[dict[str, Any]]:
        for line_number, line in enumerate(iter(lambda: read_line(source_name, text), ""), 1):
            is_array = line_number == 1 and line.lstrip().startswith("[")
            try:
                records = json.loads(line + text.read()) if is_array else [json.loads(line.strip() or "{}")]
            except json.JSONDecodeError as error:
                line_number += error.lineno - 1
                raise ValueError(f"{source_name}, line {line_number}: invalid JSON ({error.msg}).") from None
            for record in records:
                if not isinstance(record, dict):
                    raise ValueError(f"{source_name}, line {line_number}: each row must be a JSON object.")
                yield dict(_flatten_record(record, ""))

    with open_text(open_file, encoding) as text:
        columns = convert_records(source_name, parse_records(text))
    row_count = max(map(len, columns.values()), default=0)
    return create_cells(source_name, list(columns), columns.values(), np.arange(row_count) + 1)


def _flatten_record(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if type(value) is dict:
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _read_workbook(
    source_name: str, open_file: Opener, required: Sequence[str], options: ReadOptions
) -> Cells:
    with open_file() as file:
        try:
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except KeyError:
            raise ValueError(f"{source_name} is not an Excel workbook.") from None
        sheets = {sheet.title: sheet for sheet in workbook.worksheets if options.sheet in (None, sheet.title)}
        if not sheets:
            titles = format_names(workbook.sheetnames)
            raise ValueError(f"{source_name} has no sheet {options.sheet!r}. Its sheets are: {titles}.")
        samples = {title: _read_first_rows(sheet) for title, sheet in sheets.items()}
        title, index = _find_sheet(source_name, samples, required, options.no_header)
        if not options.no_header:
            header.check_header(source_name, samples[title], index, required)
        first_row_number = index + (1 if options.no_header else 2)
        rows = sheets[title].iter_rows(min_row=first_row_number, values_only=True)
        records = ({i: cell for i, cell in enumerate(row) if cell is not None} for row in rows)
        columns = convert_records(source_name, records)
    header_row = samples[title][index]
    row_count = max(map(len, columns.values()), default=0)
    keys = sorted({*columns, *(i for i, name in enumerate(header_row) if name)})
    names = [str(key) if options.no_header else "".join(header_row[key : key + 1]) for key in keys]
    empty_column = pa.chunked_array([pa.nulls(row_count, pa.float64())])
    arrays = [columns.get(key, empty_column) for key in keys]
    return create_cells(source_name, names, arrays, np.arange(row_count) + first_row_number)


def _read_first_rows(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # some writers declare a wrong range, which would truncate the sheet
    rows = list(itertools.islice(sheet.iter_rows(values_only=True), header.SAMPLE_ROW_COUNT))
    width = max(map(len, rows), default=0)
    return [
        ["" if cell is None else str(cell).strip() for cell in row] + [""] * (width - len(row))
        for row in rows
    ]


def _find_sheet(
    source_name: str, samples: dict[str, list[list[str]]], required: Sequence[str], no_header: bool
) -> tuple[str, int]:
    """Return the title of the only sheet with a table, and the index of the table's first row."""
    matches = {}
    for title, rows in samples.items():
        candidates = header.list_header_candidates(rows, required)
        index = header.find_first_data_row(rows) if no_header else next(iter(candidates), None)
        if index is not None:
            matches[title] = index
    if not matches:
        raise header.create_missing_header_error(source_name, itertools.chain(*samples.values()), required)
    if len(matches) > 1:
        raise ValueError(
            f"{source_name} has a table on the sheets {format_names(list(matches))}. Use --sheet."
        )
    return matches.popitem()
