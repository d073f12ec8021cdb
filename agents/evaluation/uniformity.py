"""Whether a log without a propensity column may be taken as uniformly random."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from ..core.arrays import Bools, Floats, Ints
from ..tables.names import format_names, split_words
from ..tables.reader import Table

FALSE_ALARM_RATE = 0.001
_MAX_GROUP_COUNT = 8
_MIN_EXPECTED_COUNT = 5  # for the chi-squared approximation
_PROBABILITY_NAME = re.compile(r"propens|probab|pscore|likelihood|\b(log)?(prob[as]?|p|ps|ip[sw]|iptw|pdf)\b")


def find_evidence_against_uniform(
    table: Table,
    columns: Sequence[str],
    context_columns: Collection[str],
    actions: Ints,
    action_count: int,
    allowed: Bools | None,
) -> str:
    """Return why the log does not look uniform, or "".

    Equal action counts do not show uniformity: a greedy policy has them too if each action is best equally
    often. So every column that could hold propensities is evidence. ``context_columns``, which the user
    declared as inputs of the decision, are so only by their name.
    """
    allowed_counts = np.full(len(table), action_count) if allowed is None else allowed.sum(axis=1)
    significance_level = FALSE_ALARM_RATE / (1 + len(columns))
    group_count = min(_MAX_GROUP_COUNT, len(table) // (_MIN_EXPECTED_COUNT * action_count))
    propensity_columns, dependencies = [], []
    for column in columns:
        has_probability_name = _PROBABILITY_NAME.search(" ".join(split_words(column))) is not None
        try:
            values = table.parse_values(column)
        except ValueError:  # an unused column must not stop the run
            propensity_columns += [column] * has_probability_name
            continue
        if values.dtype != float:
            propensity_columns += [column] * has_probability_name
        elif not _is_uniform_propensity(numbers := values.to_numpy(), allowed_counts) and (
            has_probability_name
            or (column not in context_columns and _is_calibrated(numbers, allowed_counts))
        ):
            propensity_columns.append(column)
        groups = _group_values(values, group_count) if group_count > 1 else None
        if (
            groups is not None
            and _compute_p_value(groups, actions, action_count, allowed) < significance_level
        ):
            dependencies.append(column)

    evidence = []
    if propensity_columns:
        evidence.append(f"{format_names(propensity_columns)} may hold the actions' probabilities")
    if _compute_p_value(np.zeros_like(actions), actions, action_count, allowed) < significance_level:
        evidence.append("some actions are much more frequent than others")
    elif dependencies:
        evidence.append(f"the action depends on the column {format_names(dependencies)}")
    return ", and ".join(evidence)


def _list_propensity_forms(values: Floats) -> list[Floats]:
    """Read ``values`` as probabilities, percentages, inverse weights and logarithms."""
    with np.errstate(all="ignore"):
        return [values, values / 100, 1 / values, np.exp(values)]


def _is_uniform_propensity(values: Floats, allowed_counts: Ints) -> bool:
    """Return whether ``values`` is 1 / allowed_counts, which may be rounded to two digits."""
    is_present = ~np.isnan(values)
    if np.ptp(allowed_counts) == 0 and is_present.any() and np.ptp(values[is_present]) > 1e-6:
        return False
    forms = _list_propensity_forms(values[is_present])
    return any((np.abs(form * allowed_counts[is_present] - 1) < 0.05).all() for form in forms)


def _is_calibrated(values: Floats, allowed_counts: Ints) -> bool:
    """Return whether ``values`` could be true propensities p, for which the mean of 1 / (K p) is 1."""
    is_present = ~np.isnan(values)
    values, allowed_counts = values[is_present], allowed_counts[is_present]
    if not len(values) or np.ptp(values) == 0:
        return False
    is_integer = bool((values % 1 == 0).all())
    for index, form in enumerate(_list_propensity_forms(values)):
        is_plain, is_percentage = index == 0, index == 1
        if (
            form.min() < 0
            or form.max() > 1
            or np.mean(form == 0) > 0.01
            or (is_integer and not is_percentage)
        ):
            continue
        weights = 1 / (np.maximum(form, 1e-9) * allowed_counts)
        # With heavy tails, any price or score would pass for a percentage or a weight.
        if not is_plain and weights.std() > 0.03 * np.sqrt(len(weights)) and len(np.unique(values)) > 50:
            continue
        rounding_error = 0.005 * (is_plain and np.array_equal(form, form.round(2)))
        min_weights = 1 / (np.maximum(form + rounding_error, 1e-9) * allowed_counts)
        # Capping bounds the variance and can only lower the mean, so a capped mean above 1 is decisive.
        is_too_large = any(_compute_z_score(np.minimum(min_weights, cap), 1.02) > 3 for cap in (3, 10, 30))
        # A policy that never takes some actions lowers the mean. Other forms match ordinary features too
        # easily to allow for that.
        if not is_too_large and _compute_z_score(weights, 0.5 if is_plain else 0.98) > -3:
            return True
    return False


def _compute_z_score(values: Floats, expected_mean: float) -> float:
    return float((values.mean() - expected_mean) * np.sqrt(len(values)) / max(float(values.std()), 1e-12))


def _compute_p_value(groups: Ints, actions: Ints, action_count: int, allowed: Bools | None) -> float:
    """A chi-squared test that the actions are uniform within each group."""
    shape = int(groups.max()) + 1, action_count
    observed = np.bincount(groups * action_count + actions, minlength=shape[0] * shape[1]).reshape(shape)
    if allowed is None:
        expected = observed.mean(axis=1, keepdims=True) * np.ones(action_count)
    else:
        expected = np.zeros(shape)
        np.add.at(expected, groups, allowed / allowed.sum(axis=1, keepdims=True))
    is_large = expected >= 1
    statistic = np.sum((observed - expected)[is_large] ** 2 / expected[is_large])
    return float(chdtrc(max(1, int(is_large.sum() - is_large.all(axis=1).sum())), float(statistic)))


def _group_values(values: pd.Series, group_count: int) -> Ints:
    """Group numbers by quantile. Other values form one group each if frequent, and one together if not."""
    sample = values.iloc[:: max(1, len(values) // 10_000)].dropna()
    if values.dtype == float and sample.nunique() > group_count:
        edges = np.quantile(sample, np.arange(1, group_count) / group_count, method="lower")
        return np.searchsorted(edges, values.to_numpy()).astype(np.int64)
    frequent_values = sample.value_counts().index[: group_count - 1]
    return np.asarray(frequent_values.get_indexer(pd.Index(values)) + 1, dtype=np.int64)
