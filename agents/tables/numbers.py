"""Parsing numbers in any regional convention. Each function takes the distinct spellings of one column."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from ..core.arrays import Floats

MISSING_MARKERS = frozenset(
    ["", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "\\n", "na", "n/a", "n.a.", "#n/a", "<na>"]
) | {"nan", "null", "(null)", "none", "missing"}
# The mark in 1,234 is either a decimal mark or a thousands separator.
AMBIGUOUS_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
UNIT_SYMBOLS = "%$€£¥"
_BOOLEANS = {"true": "1", "yes": "1", "false": "0", "no": "0", "1": "1", "0": "0"}


def normalize_number_text(spellings: pd.Series) -> pd.Series:
    """Remove units, and rewrite booleans, full-width digits and accounting negatives. Missing becomes NA."""
    text = spellings.str.lower()
    text = text.mask(text.isin(MISSING_MARKERS))
    if text.dropna().isin(list(_BOOLEANS)).all():
        return text.map(_BOOLEANS).astype(spellings.dtype)
    if not text.dropna().str.isascii().all():
        # NFKC alone would turn 10², or 10 with a footnote mark, into 102.
        text = text.str.replace(r"(\d)([¹²³⁰⁴-⁹])", r"\1^\2", regex=True).str.normalize("NFKC")
    text = text.str.replace("\N{MINUS SIGN}", "-")
    text = text.str.replace(r"^([-+(]?)[$€£¥] ?| ?[%$€£¥](\)?)$", r"\1\2", regex=True)
    return text.str.replace(r"^\((.+)\)$|^(.+)-$", r"-\1\2", regex=True)


def parse_with_decimal_mark(text: pd.Series, mark: str) -> Floats:
    """Return the number of each spelling, or NaN where it is none under this decimal mark."""
    group_separator = "[ '\N{RIGHT SINGLE QUOTATION MARK}" + ".,".replace(mark, "") + "]"
    whole_part = rf"(\d+|[1-9]\d{{0,2}}({group_separator}\d{{3}})+)"
    pattern = rf"[+-]?(({whole_part}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)"
    valid_text = text.where(text.str.fullmatch(pattern, na=False))
    plain_text = valid_text.str.replace(group_separator, "", regex=True).str.replace(mark, ".")
    return np.asarray(pa.array(plain_text, pa.string(), from_pandas=True).cast(pa.float64()), np.float64)


def find_decimal_evidence(text: pd.Series) -> tuple[str, bool] | None:
    """Return the only decimal mark under which a whole column is numeric, and whether that is conclusive.

    It is not conclusive if the cells could be something else: 1,2 may be a list, and 1.2 a version.
    """
    text = text.dropna()
    marks = [mark for mark in ".," if not np.isnan(parse_with_decimal_mark(text, mark)).any()]
    if len(marks) != 1:
        return None
    mark = re.escape(marks[0])
    return marks[0], bool(text.str.contains(rf"{mark}0\d|{mark}\d{{4}}|\..*,|,.*\.").any())


def infer_decimal_mark(evidence: set[tuple[str, bool]], separator: str | None, used_mark: str) -> str | None:
    """Return the decimal mark for a column of ambiguous numbers that contain ``used_mark``, or None.

    ``evidence`` is from the file's other columns.
    """
    conventional_mark = "," if separator == ";" else "."
    marks = {mark for mark, _ in evidence}
    conclusive_marks = {mark for mark, is_conclusive in evidence if is_conclusive}
    if separator in (",", None) and used_mark == ".":  # these formats write their own numbers with a point
        conclusive_marks.discard(",")
    if conclusive_marks:
        return conclusive_marks.pop() if len(conclusive_marks) == 1 else None
    if marks == {conventional_mark}:
        return conventional_mark
    return "." if used_mark == conventional_mark == "." and marks != {","} else None
