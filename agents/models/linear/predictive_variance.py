"""The uncertainty of an action's mean reward, under a model that contains every feature map."""

import numpy as np

from ...core.arrays import Floats
from ...core.state import Stateful, check_shape, register_state

# More columns are projected to this many dimensions, so that the cost stays linear in their number.
_MAX_DIM = 64
# Upper limit of a standard error, in reward scales: one outlying row must not outweigh all later rounds.
_MAX_RELATIVE_STD_ERROR = 3.0


@register_state("predictive_variance")
class PredictiveVariance(Stateful):
    """The posterior standard deviation of a Bayesian regression on all the features at once."""

    _projection: Floats | None
    _gram: Floats
    _covariance: Floats
    _max_std_error: float

    def __init__(self, column_count: int) -> None:
        self._projection = None
        if column_count > _MAX_DIM:
            signs = np.random.default_rng(0).choice([-1.0, 1.0], (column_count, _MAX_DIM))
            self._projection = signs / _MAX_DIM**0.5
        dim = min(column_count, _MAX_DIM)
        self._gram, self._covariance = np.zeros((dim, dim)), np.zeros((dim, dim))
        self._max_std_error = 0.0

    def restore_state(self) -> None:
        check_shape("gram", self._gram, None, None)
        dim = len(self._gram)
        check_shape("gram", self._gram, dim, dim)
        check_shape("covariance", self._covariance, dim, dim)
        if self._projection is not None:
            check_shape("projection", self._projection, None, dim)

    @property
    def column_count(self) -> int:
        return len(self._gram if self._projection is None else self._projection)

    def add_row(self, row: Floats) -> None:
        projected = self._project_rows(row)
        self._gram += np.outer(projected, projected)

    def apply_discount(self, discount: float) -> None:
        self._gram *= discount

    def update_posterior(self, noise_std: float, reward_scale: float, mean_squares: Floats) -> None:
        """Condition on the rows so far, with a prior in which the features explain ``reward_scale``."""
        dim = len(self._gram)
        if self._projection is not None:
            mean_squares = np.full(dim, mean_squares.sum() / dim)
        mean_squares = np.where(mean_squares > 0, mean_squares, mean_squares.max())
        ridge = (noise_std / reward_scale) ** 2 * dim * mean_squares
        ridge += 1e-12 * self._gram.diagonal()  # exceeds the rounding error at any observation count
        with np.errstate(over="ignore"):
            self._covariance = noise_std**2 * np.linalg.inv(self._gram + np.diag(ridge))
        self._max_std_error = _MAX_RELATIVE_STD_ERROR * reward_scale

    def compute_std_errors(self, rows: Floats) -> Floats:
        projected = self._project_rows(rows)
        # A row far larger than all earlier ones can overflow to inf or NaN, which fmin turns into the limit.
        with np.errstate(over="ignore", invalid="ignore"):
            variances: Floats = np.einsum("ij,ij->i", projected @ self._covariance, projected)
        return np.fmin(np.sqrt(np.abs(variances)), self._max_std_error)

    def _project_rows(self, rows: Floats) -> Floats:
        return rows if self._projection is None else rows @ self._projection
