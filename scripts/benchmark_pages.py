"""Writes a script's table of figures into its page under docs/benchmarks."""

import re
from pathlib import Path

PAGES_DIRECTORY = Path(__file__).parents[1] / "docs" / "benchmarks"


def write_table(page_name, table_name, markdown):
    """Replace the text between ``<!-- begin TABLE_NAME -->`` and ``<!-- end TABLE_NAME -->`` in a page."""
    path = PAGES_DIRECTORY / f"{page_name}.md"
    begin, end = f"<!-- begin {table_name} -->", f"<!-- end {table_name} -->"
    pattern = re.compile(f"{re.escape(begin)}.*?{re.escape(end)}", re.DOTALL)
    text, count = pattern.subn(lambda _: f"{begin}\n\n{markdown.strip()}\n\n{end}", path.read_text("utf-8"))
    if count != 1:
        raise ValueError(f"{path} must contain {begin} ... {end} exactly once, found {count}")
    path.write_text(text, "utf-8")
