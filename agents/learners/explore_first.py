"""Baselines for choosing among feature maps: explore uniformly, then select maps by a group Lasso."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.agent import BaseAgent
from ..core.arrays import Bools, Floats
from ..core.sampling import NO_MASK, select_best_action
from ..core.state import check_shape, check_state, register_state
from ..core.statistics import RunningMoments
from ..core.validation import MAX_MAGNITUDE, check_action, check_count, check_mask, check_reward
from ..drift import DriftDetector
from ..models.linear.adaptive_sparse_model import AdaptiveSparseModel
from ..models.linear.features import FeatureMap
from ..models.linear.maps import MapSet
from ..models.linear.sparse_model import DEFAULT_PENALTY_SCALE, SparseModel
from .oful import OFUL

# Residuals that calibrate the drift detector before it starts.
_CALIBRATION_COUNT = 10
# The calibration clips residuals at this many standard deviations, so that an outlier does not mask drift.
_MAX_Z_SCORE = 6.0
_MIN_REPLAY_CAPACITY = 512
_TEXTBOOK_OFUL_SETTINGS = {"regularization": 1.0, "theta_bound": 1.0}


class _ExploreFirst(BaseAgent):
    """Plays uniformly for ``explore_rounds`` rewards, and further until the Lasso selects some map."""

    exploring: bool
    _explore_rounds: int
    _model: SparseModel
    # Both monitor the residuals of an adaptive model after exploration.
    _drift_detector: DriftDetector | None = None
    _residual_moments: RunningMoments | None = None
    # The runs of equal rewards in this exploration phase, and the value of the last run.
    _run_count: int = 0
    _last_reward: float | None = None

    def __init__(
        self,
        maps: Iterable[FeatureMap],
        explore_rounds: int,
        noise_std: float | None,
        penalty_scale: float,
        is_textbook: bool,
        seed: int | None,
    ) -> None:
        super().__init__(seed)
        self._explore_rounds = check_count("explore_rounds", explore_rounds)
        model_class = SparseModel if is_textbook else AdaptiveSparseModel
        self._model = model_class(MapSet(maps), noise_std, penalty_scale)
        self.exploring = True

    def restore_state(self) -> None:
        check_state(self.exploring or self._model.observation_count, "exploration ended with no observation")
        is_monitored = not self.exploring and self._drift_detector is not None
        check_state(not is_monitored or self._model.prior_scale > 0, "model.prior_scale must be positive")
        check_state(not self._model.maps.n_actions, "maps must have a row for each action")

    @property
    def selected(self) -> Bools:
        """Which maps the Lasso uses."""
        return self._model.selected.copy()

    def act(self, obs: Any, mask: Any = None) -> int:
        matrix = self._model.maps.compute_matrix(obs)
        if self.exploring:
            action = self._select_best_action(np.zeros(len(matrix)), mask)
        else:
            action = self._select_exploit_action(matrix, mask)
        self._random.advance()
        return action

    def update(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any = None,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        model = self._model
        matrix = model.maps.compute_matrix(obs)
        action, reward = check_action(action, len(matrix)), check_reward(reward)
        if self.exploring:
            model.add_observation(obs, matrix, action, reward)
            # An adaptive model must not commit on a first click, so equal consecutive rewards count once.
            self._run_count += reward != self._last_reward
            self._last_reward = reward
        self._record_observation(matrix, action, reward)
        if not self.exploring:
            if self._detect_drift(matrix, action, reward):
                self._restart_exploration()
            return
        count = self._run_count if isinstance(model, AdaptiveSparseModel) else model.observation_count
        if count == self._explore_rounds:
            model.fit_lasso()
        if count >= self._explore_rounds and model.selected.any():
            self._end_exploration()

    def _detect_drift(self, matrix: Floats, action: int, reward: float) -> bool:
        """Test the residual against those since exploration ended, which include the Lasso's own error."""
        detector, moments = self._drift_detector, self._residual_moments
        if detector is None or moments is None:
            return False
        residual = reward - self._model.predict_rewards(matrix).item(action)
        residual = min(max(residual / self._model.prior_scale, -MAX_MAGNITUDE), MAX_MAGNITUDE)
        is_calibrated = moments.count >= _CALIBRATION_COUNT and moments.variance > 0
        center, std = (moments.mean, math.sqrt(moments.variance)) if is_calibrated else (0.0, 1.0)
        z_score = (residual - center) / std
        moments.add_value(center + std * min(max(z_score, -_MAX_Z_SCORE), _MAX_Z_SCORE))
        return is_calibrated and detector.detect_drift(z_score)

    def _end_exploration(self) -> None:
        self.exploring = False
        if isinstance(self._model, AdaptiveSparseModel):
            self._drift_detector, self._residual_moments = DriftDetector(), RunningMoments()

    def _restart_exploration(self) -> None:
        self._model.reset_estimate()
        self.exploring, self._run_count = True, 0

    def _select_best_action(self, scores: Floats, mask: Any) -> int:
        allowed = NO_MASK if mask is None else check_mask(mask, len(scores))
        return select_best_action(scores, allowed, self._random.draw)

    @abstractmethod
    def _select_exploit_action(self, matrix: Floats, mask: Any) -> int: ...

    def _record_observation(self, matrix: Floats, action: int, reward: float) -> None:
        """Called with each reward, during and after exploration."""

    def _get_display_settings(self) -> dict[str, Any]:
        return {"explore_rounds": self._explore_rounds}


@register_state("explore_then_commit")
class ExploreThenCommit(_ExploreFirst):
    """After exploring, always plays the action with the highest Lasso estimate, and stops learning.

    Args:
        maps: the candidates, each a list of column indices or a function of the observation.
        explore_rounds: how many uniform rounds come first (n0). More follow while the Lasso selects no map.
        noise_std: the noise level of rewards. If given, the Lasso is the textbook one, with no intercept.
            Otherwise it adapts to the data, and an abrupt change of the rewards restarts the exploration.
        penalty_scale: multiplies the Lasso's penalty.
    """

    def __init__(
        self,
        maps: Iterable[FeatureMap],
        *,
        explore_rounds: int = 10,
        noise_std: float | None = None,
        penalty_scale: float = DEFAULT_PENALTY_SCALE,
        seed: int | None = None,
    ) -> None:
        super().__init__(maps, explore_rounds, noise_std, penalty_scale, noise_std is not None, seed)

    def _select_exploit_action(self, matrix: Floats, mask: Any) -> int:
        return self._select_best_action(self._model.predict_rewards(matrix), mask)


@register_state("explore_then_select")
class ExploreThenSelect(_ExploreFirst):
    """After exploring, plays OFUL on the selected maps, which starts from the data so far and keeps learning.

    Args:
        oful: keywords for that :class:`OFUL`. Its ``noise_std`` is this agent's, unless it is set here.
            The Lasso is the textbook one only if this also sets ``regularization`` and ``theta_bound``.

    Other arguments are those of :class:`ExploreThenCommit`.
    """

    _oful_settings: dict[str, Any]
    _learner: OFUL
    # The latest rows and rewards of exploration; None if the model is the textbook one.
    _replay_buffer: deque[tuple[Floats, float]] | None = None

    def __init__(
        self,
        maps: Iterable[FeatureMap],
        *,
        explore_rounds: int = 10,
        noise_std: float | None = None,
        penalty_scale: float = DEFAULT_PENALTY_SCALE,
        oful: dict[str, Any] | None = None,
        seed: int | None = None,
    ) -> None:
        self._oful_settings = dict(oful or {})
        if self._oful_settings.keys() & {"features", "dim", "n_actions", "seed"}:
            raise ValueError("oful cannot set features, dim, n_actions or seed: this agent chooses them")
        self._learner = OFUL(**self._oful_settings)  # rejects invalid settings now, not when exploration ends
        is_textbook = noise_std is not None and self._oful_settings.keys() >= _TEXTBOOK_OFUL_SETTINGS.keys()
        super().__init__(maps, explore_rounds, noise_std, penalty_scale, is_textbook, seed)
        if not is_textbook:
            self._replay_buffer = deque(maxlen=max(self._explore_rounds, _MIN_REPLAY_CAPACITY))
            if noise_std is not None:
                self._oful_settings.setdefault("noise_std", self._model.noise_std)

    def restore_state(self) -> None:
        super().restore_state()
        is_adaptive = isinstance(self._model, AdaptiveSparseModel)
        check_state(is_adaptive == (self._replay_buffer is not None), "replay_buffer must match the model")
        for row, _ in self._replay_buffer or ():
            check_shape("replay_buffer", row, self._model.maps.column_count)

    def _end_exploration(self) -> None:
        model, settings = self._model, self._oful_settings
        if self._replay_buffer is None:
            settings = _TEXTBOOK_OFUL_SETTINGS | {"noise_std": model.noise_std} | settings
            # The compressed rows give a ridge regression the same estimate as the rounds themselves.
            data = model.history.compute_data()
            observations = list(zip(data.rows, data.targets, strict=True))
        else:
            observations = list(self._replay_buffer)
            self._replay_buffer.clear()
        self._learner = OFUL(
            features=model.selected_columns.tolist(), seed=self._random.spawn_seed(), **settings
        )
        for row, reward in observations:
            self._learner.observe(row[None], 0, reward)
        super()._end_exploration()

    def _select_exploit_action(self, matrix: Floats, mask: Any) -> int:
        return self._learner.act(matrix, mask)

    def _record_observation(self, matrix: Floats, action: int, reward: float) -> None:
        if not self.exploring:
            self._learner.update(matrix, action, reward)
        elif self._replay_buffer is not None:
            self._replay_buffer.append((matrix[action].copy(), reward))
