"""The group Lasso with overlapping groups, solved by celer."""

import math
import warnings

import numpy as np
lazy from celer import celer_path

from ...core.arrays import Bools, Floats, Ints
from .design import Design
from .maps import Groups

# One pass adds at most this many groups to the working set, or doubles it if it is larger.
_MIN_WORKING_SET_GROWTH = 8
_MAX_PASSES = 12
_MAX_EPOCHS = 500
# A warm start is discarded if its residual exceeds the largest target by this factor.
_MAX_WARM_START_RESIDUAL = 1e6


def solve_group_lasso(
    design: Design,
    groups: Groups,
    penalties: Floats,
    initial_weights: Floats,
    tolerance: float = 1e-3,
    max_epochs: int = _MAX_EPOCHS,
) -> Floats:
    """Minimise |y - sum_g X[:, g] w_g|^2 / 2 + sum_g penalties[g] |w_g| from ``initial_weights``.

    The result has a weight for each entry of ``groups.columns``: groups that share a column each get their
    own copy of it. Columns are copied only for a working set, which grows until no other group violates the
    optimality condition |X[:, g]' residual| <= penalties[g]. So a pass reads ``design`` once, however much
    the groups overlap. An infinite penalty excludes a group. A fit that reaches the iteration limits returns
    its current weights, as the warm start of the next fit.
    """
    sizes = groups.sizes
    weights = np.where(np.repeat(penalties < np.inf, sizes), initial_weights, 0.0)
    largest_target = np.abs(design.targets).max(initial=0)
    if not largest_target:
        return np.zeros_like(weights)
    residual = design.compute_residual(merge_weights(groups, weights, len(design.multipliers)))
    if not np.abs(residual).max() <= _MAX_WARM_START_RESIDUAL * largest_target:
        weights, residual = np.zeros_like(weights), design.targets
    # Targets of magnitude 1 keep the squared gradients finite. Division by a power of 2 is exact.
    unit = math.ldexp(1.0, math.frexp(largest_target)[1])
    targets, residual, weights, penalties = (x / unit for x in (design.targets, residual, weights, penalties))
    is_solved = np.zeros(len(sizes), np.bool_)
    for pass_index in range(_MAX_PASSES):
        working_set = find_nonzero_groups(groups, weights)
        gradient = design.compute_correlations(residual)[groups.columns]
        gradient_ratios = np.sqrt(groups.sum_by_group(gradient**2)) / penalties
        violators = np.flatnonzero((gradient_ratios > 1 + tolerance) & ~working_set & ~is_solved)
        if not violators.size and (pass_index or not working_set.any()):
            break
        growth = max(_MIN_WORKING_SET_GROWTH, working_set.sum())
        working_set[violators[np.argsort(-gradient_ratios[violators])[:growth]]] = True
        entries = np.repeat(working_set, sizes)
        matrix = np.asfortranarray(design.get_columns(groups.columns[entries]))
        solution = _solve_disjoint_groups(
            matrix, targets, sizes[working_set], penalties[working_set], weights[entries], tolerance,
            max_epochs,
        )  # fmt: skip
        weights[entries], residual, is_solved = solution, targets - matrix @ solution, working_set
    return unit * weights


def merge_weights(groups: Groups, weights: Floats, column_count: int) -> Floats:
    """Return one coefficient for each column: the sum of the weights of its copies."""
    return np.bincount(groups.columns, weights, column_count).astype(np.float64, copy=False)


def find_nonzero_groups(groups: Groups, weights: Floats) -> Bools:
    return groups.sum_by_group(np.abs(weights)) > 0


def _solve_disjoint_groups(
    matrix: Floats, targets: Floats, sizes: Ints, penalties: Floats, initial_weights: Floats,
    tolerance: float, max_epochs: int,
) -> Floats:  # fmt: skip
    """Solve for groups that are consecutive column ranges of ``matrix``."""
    norms = np.sqrt(np.add.reduceat(np.einsum("ij,ij->j", matrix, matrix), sizes.cumsum() - sizes))
    if not norms.any():
        return np.zeros_like(initial_weights)
    # celer divides the duality gap by |targets|^2. This requests a fraction of the penalty of an exact fit.
    duality_gap = tolerance / (np.linalg.norm(targets) * (norms / penalties).max())
    warm_start = np.where(np.repeat(norms > 0, sizes), initial_weights, 0.0)  # celer skips all-zero groups
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Objective did not converge")
        # The function behind celer's GroupLasso, whose parameter validation costs more than a warm fit.
        path: Floats = celer_path(
            matrix, targets, "grouplasso", alphas=[1 / len(targets)], groups=sizes.tolist(),
            weights=penalties, coef_init=warm_start, tol=duality_gap, max_iter=1, max_epochs=max_epochs,
            p0=len(sizes), prune=False,
        )[1]  # fmt: skip
    return path[:, 0]
