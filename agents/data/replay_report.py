"""The HTML report of ``replay``."""

import base64
import functools
import math
import os
import textwrap
from pathlib import Path

from matplotlib.figure import Figure

from ..evaluation.comparison import Comparison, Section
from ..study.reporting.drawing import COLORS, GRAY, render_figure
from ..study.reporting.page import render_page
from ..study.store import OutputStore

REPORT_FILE = "report.html"
_MAX_PLOTTED_COUNT = 40


def check_report_directory(out: str | os.PathLike[str]) -> None:
    """Fail before a long replay if the report could not be written."""
    store = OutputStore(Path(out))
    with store.acquire_lock():
        store.check_writable([REPORT_FILE])


def write_report(comparison: Comparison, out: str | os.PathLike[str], title: str = "Replay") -> Path:
    """Write the result of ``compare_on_log`` to ``report.html`` in the directory ``out``; return its path."""
    sections = []
    for section in comparison.build_sections():
        png = render_figure(functools.partial(draw_estimates, comparison, section))["png"]
        caption = f"{section.title}: mean {comparison.outcome_name} with its 95% interval."
        sections.append((section, {"png": base64.b64encode(png).decode(), "caption": caption}))
    page = render_page(
        Path(__file__).with_name("replay_report.html.jinja"),
        title=title,
        description=comparison.describe_log(),
        sections=sections,
    )
    store = OutputStore(Path(out))
    with store.acquire_lock():
        store.write_file(REPORT_FILE, page.encode())
    return Path(out, REPORT_FILE)


def draw_estimates(comparison: Comparison, section: Section) -> Figure:
    """One interval for each candidate, the best at the top, against the mean of the log itself."""
    known = [(name, each) for name, each in section.estimates.items() if not math.isnan(each.value)]
    known.sort(key=lambda pair: pair[1].value, reverse=not comparison.log.has_costs)
    known = known[:_MAX_PLOTTED_COUNT]
    figure = Figure((8, 1.1 + 0.32 * len(known)), layout="constrained")
    axes = figure.add_subplot()
    handles = {
        "logging policy": axes.axvline(comparison.estimate_logged_mean().value, color=GRAY, linestyle="--")
    }
    for index, (_, estimate) in enumerate(known):
        color, fill = (COLORS[1], "white") if estimate.warning else (COLORS[0], COLORS[0])
        axes.hlines(index, estimate.low, estimate.high, color=color, linewidth=2)
        (marker,) = axes.plot(estimate.value, index, "o", color=color, markerfacecolor=fill)
        handles["unreliable estimate" if estimate.warning else "estimate"] = marker
    axes.set_yticks(range(len(known)), ["\n".join(textwrap.wrap(name, 40, max_lines=1)) for name, _ in known])
    axes.set_ylim(len(known) - 0.4, -0.6)
    direction = "lower" if comparison.log.has_costs else "higher"
    axes.set_xlabel(f"mean {comparison.outcome_name} ({direction} is better)")
    axes.grid(axis="x", color="#EEEEEE")
    figure.legend(handles.values(), handles, loc="outside upper right", ncols=3)
    return figure
