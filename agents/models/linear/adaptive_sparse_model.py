"""The group Lasso for data in any units, with outliers and drift."""

import math

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.state import check_shape, check_state, register_state
from ...drift import DriftDetector, GradualDriftDetector
from ..reward_buffer import REWARD, WEIGHT, RewardBuffer, find_inlier_range
from .design import MIN_RELATIVE_STD, ColumnMoments, Design
from .sparse_model import LassoProblem, SparseModel

# The prior standard deviation of a mean reward, as a fraction of the range of the rewards. Unlike their
# standard deviation, the range does not shrink when one action is played most of the time.
_PRIOR_RANGE_FRACTION = 0.5
# If the range shrinks by this factor, the last fit contained an outlier.
_OUTLIER_RANGE_RATIO = 3.0
# A fit is due when the data have grown by this fraction, or by this many observations.
_REFIT_GROWTH = 0.02
_MAX_REFIT_INTERVAL = 16


@register_state("adaptive_sparse_model", version=2)
class AdaptiveSparseModel(SparseModel):
    """A :class:`SparseModel` on standardised columns, with an unpenalised intercept.

    If the observation is a context, each action has an intercept. The model excludes outliers, restarts
    after an abrupt change of the reward function and discounts its history after a gradual one.
    """

    # The first observation replaces these empty defaults.
    _moments: ColumnMoments = ColumnMoments(0, 0)
    _buffer: RewardBuffer = RewardBuffer(0)
    _drift_detector: DriftDetector = DriftDetector()
    _gradual_drift_detector: GradualDriftDetector = GradualDriftDetector()
    _intercepts: Floats = np.zeros(0)
    _total_weight: float = 0.0
    _revision: int = 0

    def restore_state(self) -> None:
        super().restore_state()
        if not self.maps.column_count:
            return
        check_shape("intercepts", self._intercepts, self._intercept_count)
        shape = self._moments.column_count, self._moments.intercept_count
        check_state(shape == (len(self.theta), self._intercept_count), "moments must match the maps")
        self._buffer.check_layout(self.history.column_count, 1)

    @property
    def revision(self) -> int:
        return self._revision

    @property
    def _intercept_count(self) -> int:
        return self.maps.n_actions or 1

    def predict_rewards(self, matrix: Floats) -> Floats:
        return matrix @ self.theta + self._intercepts if self.observation_count else np.zeros(len(matrix))

    def check_capacity(self) -> None:
        self.history.check_capacity(self._buffer.row_count + 1)

    def reset_estimate(self) -> None:
        super().reset_estimate()
        self._moments = ColumnMoments(len(self.theta), self.maps.n_actions)
        self._buffer, self._drift_detector = RewardBuffer(self.history.column_count), DriftDetector()
        self._gradual_drift_detector = GradualDriftDetector(self.history.column_count)
        self._intercepts = np.zeros(self._intercept_count)
        self._total_weight = 0.0
        self._revision += 1

    def _transform_rows(self, matrix: Floats, actions: Ints) -> Floats:
        return self._moments.standardize_rows(matrix, actions)

    def _record_observation(self, matrix: Floats, action: int, reward: float) -> bool:
        actions = np.array([action])
        is_novel = self._respond_to_drift(matrix, actions, reward) if self.prior_scale else True
        self._moments.add_matrix(matrix)
        self._predictive_variance.add_row(self._transform_rows(matrix, actions)[0])
        self._total_weight += 1
        buffer = self._buffer
        buffer.rows[buffer.row_count, :REWARD] = np.append(
            matrix[action], self._moments.get_indicators(actions)
        )
        if buffer.add_row(reward, 0):
            for row in buffer.release_rows():
                self.history = self.history.add_row(row[:REWARD], row.item(REWARD), row.item(WEIGHT))
        interval = min(_REFIT_GROWTH * self._total_weight, _MAX_REFIT_INTERVAL)
        return is_novel or self._unfitted_count + 1 >= interval

    def _respond_to_drift(self, matrix: Floats, actions: Ints, reward: float) -> bool:
        """Test the prediction error for drift. Returns whether the observation justifies a fit at once."""
        row = self._transform_rows(matrix, actions)
        std_error = self._predictive_variance.compute_std_errors(row).item()
        predictive_std = math.hypot(self.noise_std, std_error, MIN_RELATIVE_STD * self.prior_scale)
        residual = (reward - self.predict_rewards(matrix)[actions].item()) / predictive_std
        if self._drift_detector.detect_drift(residual):
            buffer = self._buffer
            buffer.discount_rows(0, self._drift_detector.run_length - 1)
            self.reset_estimate()
            self._buffer, self._total_weight = buffer, buffer.row_count
            return True
        # Unselected columns would dilute the test.
        intercept_scales = np.full(self._intercept_count, len(self.theta) ** -0.5)
        features = row[0] * np.append(self.theta != 0, intercept_scales)
        discount = self._gradual_drift_detector.compute_discount(residual, features, self._total_weight)
        if discount < 1:
            self.history.apply_discount(discount)
            self._buffer.discount_rows(discount, 0)
            self._predictive_variance.apply_discount(discount)
            self._total_weight *= discount
        return std_error > self.noise_std

    def _build_problem(self) -> LassoProblem:
        rows, targets, residual_squares, total_weight = self.history.compute_data()
        buffered = self._buffer.rows[: self._buffer.row_count]
        rewards, weights = buffered[:, REWARD], buffered[:, WEIGHT]
        low, high = find_inlier_range(np.sort(rewards), self._buffer.reward_count)
        is_inlier = (low <= rewards) & (rewards <= high)
        buffered = buffered[is_inlier] * np.sqrt(weights[is_inlier, None])
        multipliers = self._moments.compute_multipliers()
        self._mean_squares = (multipliers > 0).astype(np.float64)
        design = Design([rows, buffered[:, :REWARD]], np.append(targets, buffered[:, REWARD]), multipliers)
        total_weight += weights[is_inlier].sum()
        reward_range = float(np.ptp(rewards[is_inlier]))
        if reward_range <= MIN_RELATIVE_STD * np.abs(rewards[is_inlier]).max():
            return LassoProblem(design, residual_squares, total_weight, 0.0, 0.0)
        means, counts = design.compute_intercepts(np.zeros(len(multipliers))), design.intercept_counts
        between_squares = counts @ (means - counts @ means / total_weight) ** 2
        reward_std = math.sqrt(
            (design.targets @ design.targets + residual_squares + between_squares) / total_weight
        )
        return LassoProblem(
            design, residual_squares, total_weight, reward_std, _PRIOR_RANGE_FRACTION * reward_range
        )

    def _solve_problem(self, problem: LassoProblem) -> None:
        if _OUTLIER_RANGE_RATIO * problem.prior_scale < self.prior_scale:
            self._revision += 1
            self.weights[:] = 0.0
            self.noise_std = 0.0 if self._estimates_noise else self.noise_std
        super()._solve_problem(problem)
        design, counts = problem.design, problem.design.intercept_counts
        self._intercepts = design.compute_intercepts(self.theta)
        if not counts.all():  # an action that was never played gets the mean reward
            means = design.compute_intercepts(np.zeros_like(self.theta))
            self._intercepts[counts == 0] = counts @ means / problem.total_weight
