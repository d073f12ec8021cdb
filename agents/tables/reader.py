"""Interpreting a table's cells as numbers, names or missing values."""

import fnmatch
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import Bools, Floats, Ints
from . import numbers
from .cells import MAX_EXACT_INTEGER, FileOptions, ReadOptions, format_numbers
from .formats import Source, get_source_name, read_cells
from .names import describe_unknown_column, normalize_name

_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
_MAX_STRAY_TEXT_SHARE = 0.1
_MAX_CATEGORY_NUMBER_COUNT = 10
_SAMPLE_ROW_COUNT = 1000
_TEXT_DTYPE = pd.StringDtype("pyarrow")
_COMMON_MISSING_MARKERS = pa.array(["", "NA", "N/A", "?", "null", "NULL"])


class _Spellings(NamedTuple):
    """A column's distinct cells, and each row's index among them. A null cell is the empty string."""

    codes: Ints
    text: pd.Series


class Table:
    """The columns of a file or DataFrame. Each is interpreted on demand, so unused ones cannot fail."""

    def __init__(self, source: Source, required: Sequence[str], **options: Unpack[FileOptions]) -> None:
        self.name, self._options = get_source_name(source), ReadOptions(**options)
        cells = read_cells(source, required, self._options)
        self._cells, self.row_numbers, self._separator = cells.columns, cells.row_numbers, cells.separator
        self.columns = list(self._cells)
        self._drop_matching_rows(lambda _: "")
        if not all(name.isdecimal() for name in self.columns):  # concatenating files repeats the header
            self._drop_matching_rows(lambda name: re.sub(r"^Unnamed: \d+$", "", name))
        if not len(self):
            raise ValueError(f"{self.name} has no rows of data.")
        for column, cells in self._cells.items():
            if _TOTAL.fullmatch(str(cells[-1]).strip()) and pc.sum(pc.equal(cells, cells[-1])).as_py() == 1:
                raise self.create_cell_error(column, len(self) - 1, "seems to mark totals. Delete that row")

    def __len__(self) -> int:
        return len(self.row_numbers)

    def keep_rows(self, mask: Bools) -> None:
        self.row_numbers = self.row_numbers[mask]
        for column, cells in self._cells.items():
            self._cells[column] = cells.filter(mask)

    def find_column(self, name: str | int) -> str:
        """Return the column that ``name`` means, whatever its case and spacing."""
        if (name := str(name)) in self._cells:
            return name
        matches = [column for column in self.columns if normalize_name(column) == normalize_name(name)]
        if not matches:
            raise ValueError(describe_unknown_column(self.name, name, self.columns))
        if len(matches) > 1:
            raise ValueError(f"{self.name}: {name!r} could mean any of {matches}. Spell it exactly.")
        return matches[0]

    def is_pattern(self, name: str | int) -> bool:
        return name not in self._cells and any(character in str(name) for character in "*?[")

    def match_columns(self, pattern: str | int) -> list[str]:
        """Return the columns that a name or a shell pattern means."""
        if not self.is_pattern(pattern):
            return [self.find_column(pattern)]
        if matches := [column for column in self.columns if fnmatch.fnmatchcase(column, str(pattern))]:
            return matches
        description = describe_unknown_column(self.name, str(pattern), self.columns)
        raise ValueError(f"{description.replace('no column', 'no column that matches', 1)} Case matters.")

    def holds_lists(self, column: str) -> bool:
        return bool(pa.types.is_nested(self._cells[column].type))

    def create_cell_error(self, column: str, row_index: int, problem: str) -> ValueError:
        cell = self._factorize_column(column, slice(row_index, row_index + 1)).text.iloc[0][:60]
        return ValueError(
            f"{self.name}, row {self.row_numbers[row_index]}, column {column!r}: {cell!r} {problem}."
        )

    def raise_on_invalid_cell(self, column: str, is_invalid: pd.Series[bool] | Bools, problem: str) -> None:
        """Raise an error that names the first row for which ``is_invalid`` is true, if there is one."""
        if is_invalid.any():
            raise self.create_cell_error(column, int(np.argmax(is_invalid)), problem)

    def parse_numbers(self, column: str) -> Floats:
        """Return a column that must be numeric. Missing cells are NaN."""
        values, is_text = self._parse_cells(column)
        self.raise_on_invalid_cell(column, is_text, "is not a number")
        return values

    def parse_values(self, column: str) -> pd.Series:
        """Return a column as floats if it is numeric, and otherwise as categories."""
        values, is_text = self._parse_cells(column)
        if not is_text.any():
            return pd.Series(values, copy=False)
        categories, parsed = self.parse_categories(column), values[~np.isnan(values)]
        # A few words among many numbers are mistakes, but "1", "2", "3", "4+" are categories.
        is_stray = is_text.sum() <= _MAX_STRAY_TEXT_SHARE * len(parsed) or categories[is_text].nunique() <= 3
        if is_stray and len(np.unique(parsed)) > _MAX_CATEGORY_NUMBER_COUNT:
            problem = "is not a number like the other cells. Correct it, or leave the column out"
            self.raise_on_invalid_cell(column, is_text, problem)
        return categories

    def parse_categories(self, column: str) -> pd.Series:
        """Return a Categorical. "None" is a category, and so is "NA" among codes like "EU"."""
        codes, text = self._factorize_column(column)
        is_missing = text.str.lower().isin(numbers.MISSING_MARKERS - {"none"})
        if (~is_missing).any() and text[~is_missing].str.fullmatch("[A-Z]{2,5}").all():
            is_missing &= text != "NA"
        text = text.mask(is_missing)
        category_codes, categories = pd.factorize(text)
        return pd.Series(pd.Categorical.from_codes(category_codes[codes], categories))

    def parse_names(self, column: str) -> tuple[Ints, list[str]]:
        """Return each row's index (-1 if missing) in the sorted list of classes or actions, and that list."""
        codes, text = self._factorize_column(column)
        values, is_text = self._parse_spellings(column, _Spellings(codes, text))
        lower_text, is_numeric = text.str.lower(), not is_text.any()
        is_ambiguous = lower_text.isin(["none"] if is_numeric else ["na", "-", "missing"]).to_numpy(bool)
        problem = "may be a name or a missing value. Rename it, or empty the cell"
        self.raise_on_invalid_cell(column, is_ambiguous[codes], problem)
        if is_numeric:
            text = text.mask(np.isnan(values)).str.replace(r"^(-?\d+)(?:\.0+|,0{1,2})$", r"\1", regex=True)
            sort_keys = values
        else:
            text = text.mask(lower_text.isin(numbers.MISSING_MARKERS - {"none"}))
            sort_keys = lower_text.str.rstrip(".").to_numpy(object)
        distinct = np.flatnonzero(text.notna() & ~text.duplicated())
        distinct = distinct[np.lexsort((text.iloc[distinct].to_numpy(object), sort_keys[distinct]))]
        names = text.iloc[distinct]
        # Distinct long identifiers may round to the same float.
        is_long = np.abs(values[distinct]) >= MAX_EXACT_INTEGER
        if (is_duplicate := pd.Series(sort_keys[distinct]).duplicated().to_numpy() & ~is_long).any():
            index = int(is_duplicate.argmax())
            problem = f"may or may not mean {names.iloc[index - 1]!r}. Spell them alike, or rename one"
            self.raise_on_invalid_cell(column, codes == distinct[index], problem)
        return pd.Index(names).get_indexer(pd.Index(text)).astype(np.int64)[codes], list(names)

    def _drop_matching_rows(self, get_text: Callable[[str], str]) -> None:
        """Drop each row whose cells all equal ``get_text(column)``. The first column rules out most rows."""
        matches = np.ones(len(self), bool)
        for column, cells in self._cells.items():
            if cells.type == pa.string():
                text = pc.utf8_trim_whitespace(cells.filter(matches)).fill_null("")
                matches[matches] = np.asarray(pc.equal(text, get_text(column)))
            else:
                matches &= np.asarray(cells.is_null(nan_is_null=True)) & (not get_text(column))
            if not matches.any():
                return
        self.keep_rows(~matches)

    def _factorize_column(self, column: str, rows: slice = slice(None)) -> _Spellings:
        if self.holds_lists(column):
            raise ValueError(f"{self.name}: column {column!r} holds lists. Give each item its own column.")
        encoded = self._cells[column][rows].combine_chunks().dictionary_encode(null_encoding="encode")
        text = encoded.dictionary
        if text.type != pa.string():
            text = format_numbers(text)
        text = pc.utf8_trim_whitespace(pc.utf8_rtrim(text.fill_null(""), "\0"))
        if self._separator:  # the parser keeps quotes that follow a space
            text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, '^"(.*)"$', r"\1"))
        series = pd.Series(text, dtype=_TEXT_DTYPE)
        if not series.str.isascii().all():  # an accent has two encodings, and a letter two widths
            series = series.str.normalize("NFC").str.replace("\N{NO-BREAK SPACE}", " ")
            series = series.groupby(series.str.normalize("NFKC")).transform("min")
        return _Spellings(np.asarray(encoded.indices), series)

    def _parse_cells(self, column: str) -> tuple[Floats, Bools]:
        """Return each row's number or NaN, and whether its cell is neither a number nor missing."""
        values, is_text = self._cast_plain_numbers(column), np.zeros(len(self), bool)
        if values is None:
            spellings = self._factorize_column(column)
            values, is_text = self._parse_spellings(column, spellings)
            values, is_text = values[spellings.codes], is_text[spellings.codes]
        self.raise_on_invalid_cell(column, np.isinf(values), "is not finite")
        return values, is_text

    def _cast_plain_numbers(self, column: str) -> Floats | None:
        """Handle the usual case, many times faster than ``_parse_spellings``. Return None for any other."""
        cells = self._cells[column]
        if cells.type == pa.float64():
            return np.asarray(cells)
        if cells.type != pa.string() or self._options.decimal == ",":
            return None
        cells = pc.if_else(pc.is_in(cells, _COMMON_MISSING_MARKERS), None, cells)
        sample = cells[:_SAMPLE_ROW_COUNT]
        try:
            sample.cast(pa.float64())  # a failing cast is slow
            values = np.asarray(cells.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None
        fractions = sample.filter(pc.match_substring(sample, "."))
        is_ambiguous = pc.all(
            pc.match_substring_regex(fractions, f"^{numbers.AMBIGUOUS_NUMBER}$"), min_count=0
        )
        return None if is_ambiguous.as_py() and pc.any(pc.match_substring(cells, ".")).as_py() else values

    def _parse_spellings(self, column: str, spellings: _Spellings) -> tuple[Floats, Bools]:
        codes, text = spellings.codes, numbers.normalize_number_text(spellings.text)
        decimal = "." if self._cells[column].type == pa.float64() else self._options.decimal
        values = numbers.parse_with_decimal_mark(text, decimal or ".")
        if decimal is None and text.str.contains("[.,]", na=False).any():
            comma_values = numbers.parse_with_decimal_mark(text, ",")
            gain = np.isnan(values).sum() - np.isnan(comma_values).sum()
            is_ambiguous = text.str.fullmatch(numbers.AMBIGUOUS_NUMBER, na=False).to_numpy(bool)
            is_undecided = gain == 0 and is_ambiguous.any() and (np.isnan(values) == text.isna()).all()
            if gain > 0 or (
                is_undecided and self._infer_decimal_mark(column, spellings, is_ambiguous) == ","
            ):
                values = comma_values
        is_text = np.isnan(values) & text.notna().to_numpy()
        units = {
            symbol: spellings.text.str.contains(symbol, regex=False).to_numpy(bool)
            for symbol in numbers.UNIT_SYMBOLS
        }
        is_percent = units.pop("%")
        currencies = [has_symbol for has_symbol in units.values() if has_symbol.any()]
        if not is_text.any():
            if len(currencies) > 1:
                self.raise_on_invalid_cell(
                    column, currencies[1][codes], "is in another currency than other cells"
                )
            if is_percent.any():
                problem = "has no percent sign, unlike other cells"
                self.raise_on_invalid_cell(column, (~is_percent & (np.abs(values) > 1))[codes], problem)
        return np.where(is_percent, values / 100, values), is_text

    def _infer_decimal_mark(self, column: str, spellings: _Spellings, is_ambiguous: Bools) -> str:
        used_mark = "," if "," in spellings.text[is_ambiguous].iloc[0] else "."
        if mark := numbers.infer_decimal_mark(self._decimal_evidence, self._separator, used_mark):
            return mark
        problem = "may have decimals or a thousands separator. Name the decimal mark with --decimal"
        raise self.create_cell_error(column, int(is_ambiguous[spellings.codes].argmax()), problem)

    @functools.cached_property
    def _decimal_evidence(self) -> set[tuple[str, bool]]:
        step = max(1, len(self) // _SAMPLE_ROW_COUNT)
        text_columns = [column for column, cells in self._cells.items() if cells.type == pa.string()]
        samples = (self._factorize_column(column, slice(None, None, step)).text for column in text_columns)
        evidence = (numbers.find_decimal_evidence(numbers.normalize_number_text(text)) for text in samples)
        return {each for each in evidence if each is not None}
