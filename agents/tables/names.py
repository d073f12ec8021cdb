"""Matching column names, and listing them in messages."""

import re
import unicodedata
from collections.abc import Sequence


def normalize_name(name: str) -> str:
    """Return a column name without letter case, whitespace and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold() or name


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a name such as ``userId`` or ``Action probability``."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    text = ", ".join(repr(name[:60]) for name in names[:max_count]) or "none"
    return text + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")


def describe_unknown_column(source_name: str, name: str, columns: Sequence[str]) -> str:
    return f"{source_name} has no column {name!r}. Its columns are: {format_names(columns)}."
