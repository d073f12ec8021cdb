"""What a set of estimates says about the order of the candidates."""

import math
from collections import defaultdict
from collections.abc import Mapping

from .estimators import Estimate

_MAX_USEFUL_ROW_FACTOR = 1000


def list_plausible_leaders(estimates: Mapping[str, Estimate]) -> list[str]:
    """Return the names whose interval is not entirely below another. One with a warning rules nothing out."""
    threshold = max((each.low for each in estimates.values() if not each.warning), default=-math.inf)
    return [name for name, each in estimates.items() if each.warning or each.high >= threshold]


def find_best(estimates: Mapping[str, Estimate]) -> str | None:
    leaders = list_plausible_leaders(estimates)
    return leaders[0] if len(leaders) == 1 < len(estimates) else None


def estimate_row_factor(first: Estimate, second: Estimate) -> float:
    """Return the multiple of the rows at which the intervals would separate, if the values stayed the same.

    The width of an interval falls with the square root of the rows.
    """
    gap = first.value - second.value
    return ((first.value - first.low + second.high - second.value) / gap) ** 2 if gap > 0 else math.inf


def describe_ranking(estimates: Mapping[str, Estimate], kind: str, row_count: int) -> list[str]:
    names_by_warning = defaultdict(list)
    for name, estimate in estimates.items():
        names_by_warning[estimate.warning].append(name)
    lines = [
        f"Do not rely on {', '.join(names)}: {text}." for text, names in names_by_warning.items() if text
    ]
    leaders = list_plausible_leaders(estimates)
    if best := find_best(estimates):
        return [*lines, f"{best} is best: its interval overlaps no other."]
    if len(leaders) < len(estimates):
        trailing_names = ", ".join(name for name in estimates if name not in leaders)
        lines.append(f"Clearly behind: {trailing_names}. The log is too small to rank the other {kind}.")
    elif len(estimates) > 1:
        lines.append(f"The log is too small to rank these {kind}.")
    return lines + _describe_required_rows(estimates, row_count)


def _describe_required_rows(estimates: Mapping[str, Estimate], row_count: int) -> list[str]:
    known_names = [name for name, estimate in estimates.items() if not math.isnan(estimate.value)]
    ranked_names = sorted(
        known_names, key=lambda name: (bool(estimates[name].warning), -estimates[name].value)
    )
    if len(ranked_names) < 2:
        return []
    first, second = sorted(ranked_names[:2], key=lambda name: -estimates[name].value)
    factor = estimate_row_factor(estimates[first], estimates[second])
    if factor <= 1:
        return []
    if factor > _MAX_USEFUL_ROW_FACTOR:
        amount = f"over {_MAX_USEFUL_ROW_FACTOR * row_count:,}"
    else:
        amount = f"about {float(f'{max(row_count * (factor - 1), 1):.2g}'):,.0f}"
    return [f"Separating {first} from {second} would take {amount} more rows, if their difference holds."]
