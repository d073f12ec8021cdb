"""A selector's report: each learner's value with an interval, as a table or a plot."""

from collections.abc import Sequence

import numpy as np
lazy import pandas as pd
lazy from matplotlib.artist import Artist
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import PercentFormatter

from ..core.arrays import Floats
from ..core.validation import check_number
from .value_log import PLAYS, ValueHistory

_MAX_PLOTTED_LEARNERS = 10  # the number of distinct colours


def create_report(
    names: list[str], plays: Sequence[int], history: ValueHistory, confidence: float
) -> pd.DataFrame:
    values, lower, upper = history.compute_intervals(check_confidence(confidence))
    return pd.DataFrame(
        {"name": names, "plays": plays, "value": values[-1], "lower": lower[-1], "upper": upper[-1]}
    )


def draw_report(names: list[str], history: ValueHistory, confidence: float) -> Figure:
    """Draw the values with their intervals, and the traffic shares, of the most played learners."""
    values, lower, upper = history.compute_intervals(check_confidence(confidence))
    rounds, plays = history.rounds, history.statistics[PLAYS]
    if len(rounds) < 2:
        raise ValueError("there is nothing to plot: the selector has finished no round")
    shown = np.sort(np.argsort(-plays[-1], kind="stable")[:_MAX_PLOTTED_LEARNERS])
    figure = Figure(figsize=(8, 6), layout="constrained")
    value_axes, share_axes = figure.subplots(2, sharex=True)
    # Early estimates and the widest intervals would flatten everything else.
    bottom, top = _compute_value_limits(values[len(rounds) // 4 :, shown], lower[-1], upper[-1])
    is_shaded = (lower > bottom) | (upper < top)  # any other band would tint the whole plot
    shares, baseline = np.diff(plays, axis=0) / np.diff(rounds)[:, None], np.zeros(len(rounds) - 1)
    handles: list[Artist] = []
    labels = [names[index] for index in shown]
    for colour_index, index in enumerate(shown):
        colour = f"C{colour_index}"
        handles += value_axes.plot(rounds, values[:, index], color=colour)
        value_axes.fill_between(
            rounds, lower[:, index], upper[:, index], is_shaded[:, index], color=colour, alpha=0.15, lw=0
        )
        share_axes.stairs(baseline + shares[:, index], rounds, baseline=baseline, fill=True, color=colour)
        baseline = baseline + shares[:, index]
    if plays[-1, shown].sum() < rounds[-1]:  # the selector's own actions, and learners that are not shown
        handles.append(
            share_axes.stairs(np.ones_like(baseline), rounds, baseline=baseline, fill=True, color="0.85")
        )
        labels.append("other rounds")
    if np.isfinite(bottom):
        value_axes.set_ylim(bottom, top)
    value_axes.set(ylabel=f"value, with {100 * confidence:g}% interval\n(omitted where it exceeds the axis)")
    share_axes.set(xlabel="round", ylabel="share of rounds", xlim=(0, rounds[-1]), ylim=(0, 1))
    share_axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend = figure.legend(handles, labels, loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _compute_value_limits(values: Floats, lower: Floats, upper: Floats) -> tuple[float, float]:
    """Return axis limits around ``values`` and the narrowest interval; infinite if those have no range."""
    narrowest = np.argmin(upper - lower)
    points = np.append(values, [lower[narrowest], upper[narrowest]])
    points = points[np.isfinite(points)]
    if points.size and (margin := np.ptp(points) / 2):
        return points.min() - margin, points.max() + margin
    return -np.inf, np.inf


def check_confidence(confidence: float) -> float:
    return check_number("confidence", confidence, high=1, exclusive=True)
