"""The design matrix of a Lasso, standardised implicitly so that a wide history is never copied."""

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.state import Stateful, check_shape, check_state, register_state

# A standard deviation below this fraction of the mean is rounding error.
MIN_RELATIVE_STD = 1e-12
# A reward divided by a smaller standard deviation, times a feature, could overflow.
_MIN_STD = 1e-100
# Keeps the squares of standardised features finite after an extreme change of scale.
_MAX_Z_SCORE = 1e50


class Design:
    """Rows of features and their targets, with the intercepts eliminated by orthogonal projection.

    Args:
        blocks: matrices whose vertical concatenation is the data. Columns after the features are the
            indicators of the intercepts, which are mutually orthogonal.
        targets: one for each row.
        multipliers: one for each feature column. The solver sees the column times its multiplier.
    """

    def __init__(self, blocks: list[Floats], targets: Floats, multipliers: Floats) -> None:
        self._blocks, self.multipliers = blocks, multipliers
        self._raw_targets = targets
        indicators = np.concatenate([block[:, len(multipliers) :] for block in blocks])
        self._indicators = indicators
        self.intercept_counts: Floats = np.einsum("ij,ij->j", indicators, indicators)
        self._averaging_matrix = (
            indicators / np.where(self.intercept_counts > 0, self.intercept_counts, 1)
        ).T
        self.targets = self._subtract_means(targets)

    def get_columns(self, columns: Ints) -> Floats:
        """Return a copy of the centred and scaled ``columns``."""
        return self._subtract_means(self._get_raw_columns(columns)) * self.multipliers[columns]

    def compute_correlations(self, residual: Floats) -> Floats:
        """Return each column's inner product with ``residual``, which must be centred."""
        total, start = np.zeros(self._blocks[0].shape[1]), 0
        for block in self._blocks:
            total += residual[start : start + len(block)] @ block
            start += len(block)
        return total[: len(self.multipliers)] * self.multipliers

    def compute_residual(self, coefficients: Floats) -> Floats:
        columns = np.flatnonzero(coefficients)
        return self.targets - self.get_columns(columns) @ coefficients[columns]

    def compute_intercepts(self, theta: Floats) -> Floats:
        """Return the least-squares intercepts for ``theta``, which is in the units of the raw columns."""
        columns = np.flatnonzero(theta)
        residual = self._raw_targets - self._get_raw_columns(columns) @ theta[columns]
        intercepts: Floats = self._averaging_matrix @ residual
        return intercepts

    def _get_raw_columns(self, columns: Ints) -> Floats:
        return np.concatenate([block[:, columns] for block in self._blocks])

    def _subtract_means(self, values: Floats) -> Floats:
        means: Floats = self._indicators @ (self._averaging_matrix @ values)
        return values - means


@register_state("column_moments")
class ColumnMoments(Stateful):
    """The mean and variance of each feature over all actions of all rounds, with equal weight on each round.

    With ``n_actions`` above 0, feature j of a context is column ``j * n_actions + action`` of a matrix, as in
    ``MapSet.compute_matrix``, and each action has an intercept. Otherwise there is one intercept.
    """

    _n_actions: int
    _round_count: int
    _means: Floats
    _variances: Floats

    def __init__(self, column_count: int, n_actions: int) -> None:
        self._n_actions, self._round_count = n_actions, 0
        self._means, self._variances = (np.zeros(column_count // self.intercept_count) for _ in range(2))

    def restore_state(self) -> None:
        check_state(min(self._n_actions, self._round_count) >= 0, "a count must not be negative")
        check_shape("means", self._means, None)
        check_shape("variances", self._variances, len(self._means))

    @property
    def intercept_count(self) -> int:
        return self._n_actions or 1

    @property
    def column_count(self) -> int:
        return len(self._means) * self.intercept_count

    def add_matrix(self, matrix: Floats) -> None:
        features = matrix[:1, :: self._n_actions] if self._n_actions else matrix
        self._round_count += 1
        weight = 1 / self._round_count
        row_weights = np.full(len(features), 1 / len(features))
        means = row_weights @ features
        variances, shift = row_weights @ (features - means) ** 2, means - self._means
        self._means += weight * shift
        self._variances += weight * (variances + (1 - weight) * shift**2 - self._variances)

    def compute_multipliers(self) -> Floats:
        """Return the factors that give each centred column a mean square of 1; 0 for a constant column."""
        stds = np.sqrt(self._variances / self.intercept_count)
        is_varying = stds > np.maximum(MIN_RELATIVE_STD * np.abs(self._means), _MIN_STD)
        return np.repeat(is_varying / np.maximum(stds, _MIN_STD), self.intercept_count)

    def get_indicators(self, actions: Ints) -> Floats:
        """Return the intercept columns of the rows of ``actions``."""
        if not self._n_actions:
            return np.ones((len(actions), 1))
        return np.equal.outer(actions, np.arange(self._n_actions)).astype(np.float64)

    def standardize_rows(self, matrix: Floats, actions: Ints) -> Floats:
        """Return z-scores, followed by intercept columns with the same expected norm as those."""
        indicators = self.get_indicators(actions)
        centers = (self._means[:, None] * indicators[:, None, :]).reshape(len(actions), -1)
        scores = ((matrix[actions] - centers) * self.compute_multipliers()).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        return np.hstack([scores, self.column_count**0.5 * indicators])
