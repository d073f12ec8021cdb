"""An online estimate of the reward that uses few of many feature maps."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...core.state import State, Stateful, check_indices, check_shape, check_state, register_state
from ...core.validation import check_count, check_number
from . import group_lasso
from .design import Design
from .history import DistinctRowHistory, History, TriangularHistory, create_history
from .maps import Groups, MapSet
from .predictive_variance import PredictiveVariance

DEFAULT_PENALTY_SCALE = 0.5
PUBLISHED_PENALTY_SCALE = 0.009
MAX_ROWS = 10_000
# The minimum noise level, relative to the rewards: with no penalty the solver would not converge.
_MIN_RELATIVE_NOISE = 1e-4
# A history of r rows is refitted every r / this many observations, which bounds the amortised cost.
_ROWS_PER_OBSERVATION = 512
_VERSION_1_DEFAULT_MAX_ROWS = 512


class LassoProblem(NamedTuple):
    design: Design
    residual_squares: float  # the part of the squared error that no theta changes
    total_weight: float
    reward_scale: float  # the root mean squared error of the model without features
    prior_scale: float  # the prior standard deviation of a mean reward


@register_state("sparse_model", version=2)
class SparseModel(Stateful):
    """A group Lasso with one group for each map, fitted to all rewards so far, with no intercept.

    After n rewards, it minimises |y - X theta|^2 / 2n + sum_j lambda_j |theta_j|, where

        lambda_j = penalty_scale sigma c_j (sqrt(s_j) + sqrt(2 ln M)) / sqrt(n)

    for a map of s_j features whose root mean square over the available actions is c_j. At a scale of 1, this
    is about the largest gradient norm of M maps under pure noise, in any units of features and rewards.
    With ``published``, lambda_j is that of the ALEXP authors' code, which assumes features of magnitude 1:

        lambda_j = penalty_scale 8 sigma sqrt(1 + (5 sqrt(s_j l) + 12 l) / sqrt(2)) / sqrt(n), l = ln(80 M)
    """

    maps: MapSet
    noise_std: float
    observation_count: int
    selected: Bools
    _estimates_noise: bool
    _penalty_scale: float
    _refit: bool
    _published: bool
    _max_rows: int | None
    _unfitted_count: int = 0
    prior_scale: float = 0.0  # of the last fit
    # The first observation replaces these empty defaults.
    groups: Groups = Groups(np.zeros(0, np.int64), np.zeros(1, np.int64))
    history: History = TriangularHistory(0)
    weights: Floats = np.zeros(0)
    theta: Floats = np.zeros(0)
    _mean_squares: Floats = np.zeros(0)
    _predictive_variance: PredictiveVariance = PredictiveVariance(0)

    def __init__(
        self,
        maps: MapSet,
        noise_std: float | None,
        penalty_scale: float,
        refit: bool = False,
        max_rows: int | None = None,
        published: bool = False,
    ) -> None:
        self.maps = maps
        self._estimates_noise = noise_std is None
        self.noise_std = 0.0 if noise_std is None else check_number("noise_std", noise_std)
        self._penalty_scale = check_number("penalty_scale", penalty_scale, exclusive=True)
        self._refit, self._published = bool(refit), bool(published)
        self._max_rows = None if max_rows is None else check_count("max_rows", max_rows, high=MAX_ROWS)
        self.observation_count = 0
        self.selected = np.zeros(len(maps), np.bool_)

    @classmethod
    def migrate_state(cls, state: State, version: int) -> State:
        """Version 1 evicted rows by default. Such a model keeps every row from now on."""
        if state.get("max_rows") != _VERSION_1_DEFAULT_MAX_ROWS:
            return state
        if isinstance(history := state.get("history"), DistinctRowHistory):
            history.disable_eviction()
        return state | {"max_rows": None}

    def restore_state(self) -> None:
        check_count("observation_count", self.observation_count, low=0)
        check_count("max_rows", self._max_rows or 1, high=MAX_ROWS)
        check_number("noise_std", self.noise_std, high=math.inf)
        check_number("penalty_scale", self._penalty_scale, exclusive=True)
        check_shape("selected", self.selected, len(self.maps))
        column_count = self.maps.column_count
        if not column_count and not self.observation_count:
            return
        check_shape("groups.sizes", self.groups.sizes, len(self.maps))
        check_indices("groups.columns", self.groups.columns, column_count)
        check_shape("weights", self.weights, len(self.groups.columns))
        check_shape("theta", self.theta, column_count)
        check_shape("mean_squares", self._mean_squares, column_count)
        column_count += self._intercept_count
        check_state(
            self.history.column_count == self._predictive_variance.column_count == column_count,
            f"history and predictive_variance must have {column_count} columns",
        )

    @property
    def _intercept_count(self) -> int:
        return 0

    @property
    def revision(self) -> int:
        """Increases when the model discards data that it had used, so that its earlier estimates are void."""
        return 0

    @property
    def selected_columns(self) -> Ints:
        """The distinct columns of the selected maps."""
        return np.unique(self.groups.columns[np.repeat(self.selected, self.groups.sizes)])

    def predict_rewards(self, matrix: Floats) -> Floats:
        """Return the estimated mean reward of each row of ``maps.compute_matrix(obs)``."""
        return matrix @ self.theta if self.observation_count else np.zeros(len(matrix))

    def compute_std_errors(self, matrix: Floats, actions: Ints) -> Floats:
        """Return the standard errors of the mean rewards of ``actions``, in a regression on all features."""
        if not self.observation_count:
            return np.zeros(len(actions))
        return self._predictive_variance.compute_std_errors(self._transform_rows(matrix, actions))

    def add_observation(self, obs: Any, matrix: Floats, action: int, reward: float) -> None:
        """``matrix`` is ``maps.compute_matrix(obs)``."""
        self.check_capacity()
        if not self.maps.column_count:
            self.groups = self.maps.freeze_layout(obs)
            self.reset_estimate()
        is_informative = self._record_observation(matrix, action, reward)
        self.observation_count += 1
        self._unfitted_count += 1
        row_count = min(self.history.row_count, self.observation_count)
        if is_informative and self._unfitted_count * _ROWS_PER_OBSERVATION >= row_count:
            self.fit_lasso()

    def check_capacity(self) -> None:
        """Raise ValueError if the history cannot store another observation."""
        self.history.check_capacity(1)

    def reset_estimate(self) -> None:
        """Discard all observations."""
        column_count = self.maps.column_count
        self.observation_count = self._unfitted_count = 0
        self.history = create_history(column_count, self._intercept_count, self._max_rows)
        self.weights, self.selected = np.zeros(len(self.groups.columns)), np.zeros(len(self.maps), np.bool_)
        self.theta, self._mean_squares = np.zeros(column_count), np.zeros(column_count)
        self._predictive_variance = PredictiveVariance(column_count + self._intercept_count)
        self.prior_scale = 0.0
        if self._estimates_noise:
            self.noise_std = 0.0

    def fit_lasso(self) -> None:
        """Bring the estimate up to date with every observation."""
        if self._unfitted_count:
            self._unfitted_count = 0
            self._solve_problem(self._build_problem())

    def _record_observation(self, matrix: Floats, action: int, reward: float) -> bool:
        """Store the observation. Returns whether it justifies a fit."""
        self.history = self.history.add_row(matrix[action], reward)
        self._predictive_variance.add_row(matrix[action])
        squares = np.einsum("ij,ij->j", matrix, matrix) / len(matrix)
        self._mean_squares += (squares - self._mean_squares) / (self.observation_count + 1)
        return True

    def _transform_rows(self, matrix: Floats, actions: Ints) -> Floats:
        """Return the rows of ``actions`` in the coordinates of the predictive variance."""
        return matrix[actions]

    def _build_problem(self) -> LassoProblem:
        rows, targets, residual_squares, total_weight = self.history.compute_data()
        reward_scale = math.sqrt((targets @ targets + residual_squares) / total_weight)
        design = Design([rows], targets, np.ones(len(self.theta)))
        return LassoProblem(design, residual_squares, total_weight, reward_scale, reward_scale)

    def _solve_problem(self, problem: LassoProblem) -> None:
        design, residual_squares, count, reward_scale, prior_scale = problem
        self.prior_scale = prior_scale
        if not reward_scale or not self._mean_squares.any():
            self.weights[:], self.theta[:], self.selected[:] = 0.0, 0.0, False
            return
        noise = self.noise_std or (reward_scale if self._estimates_noise else 0.0)
        noise = max(noise, _MIN_RELATIVE_NOISE * reward_scale)
        reward_scale, prior_scale = max(reward_scale, noise), max(prior_scale, noise)
        factors, groups = self._compute_penalty_factors(), self.groups
        penalties = self._penalty_scale * noise * math.sqrt(count) * factors
        penalties[~self.maps.is_active | (factors == 0)] = np.inf
        self.weights = group_lasso.solve_group_lasso(design, groups, penalties, self.weights)
        self.selected = group_lasso.find_nonzero_groups(groups, self.weights)
        coefficients = group_lasso.merge_weights(groups, self.weights, len(self.theta))
        if not self._published:
            mean_squares = np.append(self._mean_squares, np.ones(self._intercept_count))
            self._predictive_variance.update_posterior(noise, prior_scale, mean_squares)
        if self._estimates_noise:
            residual = design.compute_residual(coefficients)
            # Without the correction for the selected maps, overfitting would lower the penalty further.
            parameter_count = int(self.selected.sum()) + np.count_nonzero(design.intercept_counts)
            variance = (residual @ residual + residual_squares) / max(count - parameter_count, count / 4)
            self.noise_std = min(math.sqrt(variance), reward_scale)
        if self._refit:
            coefficients = self._fit_ridge(design, noise / prior_scale)
        self.theta = coefficients * design.multipliers

    def _compute_penalty_factors(self) -> Floats:
        """Return each map's lambda, divided by penalty_scale sigma / sqrt(n)."""
        groups, sizes = self.groups, self.groups.sizes
        if self._published:
            log = math.log(80 * len(self.maps))
            factors: Floats = 8 * np.sqrt(1 + (5 * np.sqrt(sizes * log) + 12 * log) / math.sqrt(2))
        else:
            feature_scales = np.sqrt(groups.sum_by_group(self._mean_squares[groups.columns]) / sizes)
            factors = feature_scales * (np.sqrt(sizes) + math.sqrt(2 * math.log(len(self.maps))))
        return factors

    def _fit_ridge(self, design: Design, noise_ratio: float) -> Floats:
        """Return the posterior mean on the selected maps, or on all maps if none is selected."""
        columns = self.selected_columns if self.selected.any() else np.arange(len(self.theta))
        columns = columns[self._mean_squares[columns] > 0]
        scales, coefficients = np.sqrt(self._mean_squares[columns]), np.zeros(len(self.theta))
        left, values, right = np.linalg.svd(design.get_columns(columns) / scales, full_matrices=False)
        coefficients[columns] = (
            (design.targets @ left * values / (values**2 + noise_ratio**2)) @ right / scales
        )
        return coefficients
