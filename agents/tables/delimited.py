"""Reading delimited text: CSV, TSV, and columns separated by spaces."""

import contextlib
import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from . import header
from .cells import Cells, ReadOptions, check_cell_count, create_cells

MAX_LINE_LENGTH = 2**26
_SEPARATORS = ",;\t|"
_MAX_SAMPLE_LENGTH = 2**20
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_SPACE_SEPARATED_CELL = re.compile(rf"{_QUOTED.pattern}(?!\S)|\S+")

type Opener = Callable[[], IO[bytes]]


@dataclass
class _Sample:
    """The first rows under one separator, and the number of the line on which each ends."""

    separator: str
    rows: list[list[str]]
    line_numbers: list[int]

    def count_row_name_cells(self, index: int) -> int:
        """Return 1 if the rows below the header start with the row numbers that R's write.table adds."""
        rows = [row for row in self.rows[index + 1 :] if any(row)]
        are_numbered = all(len(row) == len(self.rows[index]) + 1 and row[0].isdecimal() for row in rows)
        return int(self.separator in " \t" and are_numbered and 1 < len(rows) == len({r[0] for r in rows}))

    def matches_next_rows(self, index: int) -> bool:
        lengths = [len(row) for row in self.rows[index + 1 :] if any(row)]
        expected_length = len(self.rows[index]) + self.count_row_name_cells(index)
        return 2 * lengths.count(expected_length) >= len(lengths)


def open_text(open_file: Opener, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_file(), encoding, newline="")


def read_line(source_name: str, text: IO[str]) -> str:
    line = text.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
        raise ValueError(
            f"{source_name} has a line that exceeds the limit of {MAX_LINE_LENGTH:,} characters."
        )
    return line.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")


def read_delimited(
    source_name: str, open_file: Opener, required: Sequence[str], options: ReadOptions
) -> Cells:
    lines = _read_first_lines(source_name, open_file, options.encoding)
    samples = [_parse_sample(lines, separator) for separator in _SEPARATORS + " "]
    if options.no_header:
        sample, index = _find_data(source_name, samples)
        names = [str(column_index) for column_index in range(len(sample.rows[index]))]
        skipped_line_count = sample.line_numbers[index - 1] if index else 0
    else:
        sample, index = _find_header(source_name, samples, required)
        sample.rows[index][:0] = [""] * sample.count_row_name_cells(index)
        header.check_header(source_name, sample.rows, index, required)
        names, skipped_line_count = sample.rows[index], sample.line_numbers[index]

    blank_row_numbers = []

    def skip_blank_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(sample.separator, "").strip():
            return "error"
        blank_row_numbers.append(row.number)
        return "skip"

    is_space_separated, keys = sample.separator == " ", [str(key) for key in range(len(names))]
    file = _replace_spaces(source_name, open_file, options.encoding) if is_space_separated else open_file()
    with file:
        reader = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                column_names=keys,
                skip_rows=skipped_line_count,
                use_threads=False,  # rows have numbers only when one thread reads them
                block_size=max(2**22, 8 * max(map(len, lines))),
                encoding="utf-8" if is_space_separated else options.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter="\t" if is_space_separated else sample.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip_blank_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                null_values=["NA"],
                strings_can_be_null=_quotes_all_strings(lines[skipped_line_count:]),
                quoted_strings_can_be_null=False,
            ),
        )
        batches, row_count = [], 0
        for batch in reader:
            batches.append(batch)
            row_count += len(batch)
            check_cell_count(source_name, row_count * len(names))
    row_numbers = np.arange(row_count + len(blank_row_numbers)) + skipped_line_count + 1
    row_numbers = np.setdiff1d(row_numbers, blank_row_numbers, assume_unique=True)
    cells = create_cells(
        source_name, names, pa.Table.from_batches(batches, reader.schema).columns, row_numbers
    )
    cells.separator = sample.separator
    if (row_index := _find_unclosed_quote(cells)) is not None:
        raise ValueError(
            f"{source_name}, row {row_numbers[row_index]}: an unclosed quote merges the rows after it."
        )
    return cells


def _read_first_lines(source_name: str, open_file: Opener, encoding: str) -> list[str]:
    lines: list[str] = []
    length = 0
    with open_text(open_file, encoding) as text:
        while len(lines) < (header.SAMPLE_ROW_COUNT if length < _MAX_SAMPLE_LENGTH else 3):
            if not (line := read_line(source_name, text)):
                break
            if line.startswith("\0") or (not lines and "\0" in line):  # ASCII in UTF-16 is valid UTF-8
                raise UnicodeError
            lines.append(line)
            length += len(line)
    return lines


def _parse_sample(lines: list[str], separator: str) -> _Sample:
    sample = _Sample(separator, [], [])
    if separator == " ":
        lines, separator = list(map(_join_with_tabs, lines)), "\t"
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # under the wrong separator, a long line is one oversized cell
        for row in reader:
            sample.rows.append([cell.strip() for cell in row])
            sample.line_numbers.append(reader.line_num)
    return sample


def _find_header(source_name: str, samples: list[_Sample], required: Sequence[str]) -> tuple[_Sample, int]:
    """Return the first row that names the required columns, preferring one as long as the next rows."""
    delimited_samples, spaced_sample = samples[:-1], samples[-1]
    candidates = [
        (sample, index)
        for sample in delimited_samples
        for index in header.list_header_candidates(sample.rows, required)
    ]
    if candidates:
        return next((pair for pair in candidates if pair[0].matches_next_rows(pair[1])), candidates[0])
    # Any title splits at its spaces, so they separate columns only if nothing else does.
    for index in header.list_header_candidates(spaced_sample.rows, required):
        has_other_separator = any(
            separator in cell for cell in spaced_sample.rows[index] for separator in _SEPARATORS
        )
        if spaced_sample.matches_next_rows(index) and not has_other_separator:
            return spaced_sample, index
    consistent_samples = _list_consistent_samples(delimited_samples) or _list_consistent_samples(samples)
    rows = [row for sample, index in consistent_samples for row in sample.rows[index:]] or samples[0].rows
    raise header.create_missing_header_error(source_name, rows, required)


def _list_consistent_samples(samples: list[_Sample]) -> list[tuple[_Sample, int]]:
    """Return the samples whose usual row has several cells, each with the index of the first such row."""
    pairs = [(sample, header.find_first_data_row(sample.rows)) for sample in samples]
    return [(sample, index) for sample, index in pairs if index is not None]


def _find_data(source_name: str, samples: list[_Sample]) -> tuple[_Sample, int]:
    """Return the separator and the first row of a file without a header."""
    candidates = _list_consistent_samples(samples[:-1]) or _list_consistent_samples(samples[-1:])
    if not candidates:
        raise header.create_missing_header_error(source_name, [], [])
    rectangular = [
        (sample, index)
        for sample, index in candidates
        if all(len(row) == len(sample.rows[index]) for row in sample.rows[index:] if any(row))
    ]
    candidates = rectangular or candidates
    sample, index = candidates[-1]
    cells = [cell for row in sample.rows[index:] for cell in row if "," in cell]
    has_decimal_commas = all(re.fullmatch(r"[^,]*\d,\d[^,]*", cell) for cell in cells)
    if len(candidates) > 1 + (candidates[0][0].separator == "," and has_decimal_commas):
        separators = " or ".join(repr(sample.separator) for sample, _ in candidates)
        raise ValueError(f"{source_name}: the separator could be {separators}. Add a header row.")
    return sample, index


def _join_with_tabs(line: str) -> str:
    return "\t".join(_SPACE_SEPARATED_CELL.findall(line)) + "\n"


def _replace_spaces(source_name: str, open_file: Opener, encoding: str) -> IO[bytes]:
    """Arrow's parser has no separator for a run of spaces."""
    buffer, cell_count = io.BytesIO(), 0
    with open_text(open_file, encoding) as text:
        while line := read_line(source_name, text):
            line = _join_with_tabs(line)
            cell_count += line.count("\t") + 1
            check_cell_count(source_name, cell_count)
            buffer.write(line.encode())
    buffer.seek(0)
    return buffer


def _quotes_all_strings(lines: list[str]) -> bool:
    """Return whether strings are quoted as R quotes them, so that an unquoted NA is a missing value."""
    unquoted_text, quoted_count = _QUOTED.subn("", "".join(lines))
    words = set(re.findall(r"[^\W\d]+", re.sub(r"\d[eE][+-]?\d", "", unquoted_text)))
    return quoted_count > 0 and words <= {"NA", "NaN", "Inf", "TRUE", "FALSE"}


def _find_unclosed_quote(cells: Cells) -> int | None:
    """Return the index of a row whose stray quote extends a cell to the next quote or the end of the file."""
    assert cells.separator is not None
    columns, row_count = list(cells.columns.values()), len(cells.row_numbers)
    separator, separator_count = cells.separator.replace(" ", "\t"), len(columns) - 1
    last_lines = str(columns[-1][-1]).splitlines() if row_count else []
    if len(last_lines) > 1 and last_lines[-1].count(separator) == separator_count:
        return row_count - 1
    for column in columns:
        if not any(b"\n" in bytes(chunk.buffers()[2] or b"") for chunk in column.chunks):
            continue
        is_multiline = pc.match_substring(column, "\n")
        multiline_cells = column.filter(is_multiline).to_pylist()
        # Real multi-line text does not always have one row's separators for each line break.
        if 0 < len(multiline_cells) <= row_count / 2 and all(
            cell.count(separator) == separator_count * cell.count("\n") for cell in multiline_cells
        ):
            return int(pc.index(is_multiline, True).as_py())
    return None
