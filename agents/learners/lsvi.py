"""Optimistic least-squares value iteration for linear MDPs, after Jin, Yang, Wang and Jordan (2020)."""

import math
from typing import Any

import numpy as np

from ..core.agent import BaseAgent
from ..core.arrays import Floats
from ..core.memory import check_memory
from ..core.sampling import NO_MASK, select_best_action
from ..core.state import Derived, check_shape, check_state, register_state
from ..core.validation import check_action, check_count, check_mask, check_number, check_reward
from ..models.linear.features import MAX_DIM, check_magnitude, compute_feature_matrix
from ..models.reward_buffer import MAX_ROW_COUNT
from .linear import add_scale_setting, check_optional
from .lsvi_stages import AdaptiveStage, Stage, TextbookStage

MAX_STEPS = 10_000


@register_state("lsvi_ucb")
class LSVIUCB(BaseAgent):
    """Acts greedily on optimistic Q-values, refitted from the last step backwards before each episode.

    An observation has a row for each action: its features, then the number of steps left in the episode.
    The cost of an episode grows with the number of distinct states seen, not with the number of episodes.
    Give its selector ``episodic=True``. It is the textbook algorithm if ``max_reward`` and
    ``regularization`` are both given; otherwise it estimates the units, as :class:`OFUL` does.

    Args:
        dim: use only the first ``dim`` features.
        confidence_scale: the bonus is this, times the reward range, times the standard error (beta).
        max_reward: a step's mean reward must lie between 0 and this. By default both ends are estimated.
        delta: the probability that the noise term of ``regret_bound`` fails.
    """

    dim: int | None
    confidence_scale: float
    plays: int
    _max_reward: float | None
    _regularization: float | None
    _delta: float
    _width_sum: float
    _observation_shape: tuple[int, ...] | None
    _stages: list[Stage]  # indexed by the steps left, minus 1
    _reward_range: float = 0.0  # the largest estimate so far, so that ``regret_bound`` never decreases
    _reward_bounds: Derived[tuple[float, float]]
    _ends_early: bool = False  # whether an episode has terminated with steps left
    _fitted_stage_count: Derived[int]  # the number of leading stages whose weights are up to date

    def __init__(
        self,
        dim: int | None = None,
        confidence_scale: float = 1.0,
        seed: int | None = None,
        *,
        max_reward: float | None = None,
        regularization: float | None = None,
        delta: float = 0.05,
    ) -> None:
        super().__init__(seed)
        self.dim = None if dim is None else check_count("dim", dim, high=MAX_DIM)
        self.confidence_scale = check_number("confidence_scale", confidence_scale)
        self._max_reward = check_optional("max_reward", max_reward, exclusive=True)
        self._reward_bounds = 0.0, self._max_reward or 0.0
        self._regularization = check_optional("regularization", regularization, 1e-6)
        self._delta = check_number("delta", delta, high=1, exclusive=True)
        self.plays = 0
        self._width_sum = 0.0
        self._observation_shape, self._stages, self._fitted_stage_count = None, [], 0

    def restore_state(self) -> None:
        check_state((self._regularization or 0) >= 0, "regularization must not be negative")
        self._reward_bounds, self._fitted_stage_count = self._find_reward_bounds(), 0
        for stage in self._stages:
            n_actions, width = self._observation_shape or (0, 0)
            check_shape("next_states", stage.next_states, None, n_actions, self.dim or width - 1)
        check_state(not self._stages or not self._stages[0].state_count, "the last step has no next state")

    @property
    def is_textbook(self) -> bool:
        return None not in (self._max_reward, self._regularization)

    def estimate_bytes(self, obs: Any, snapshot_count: int = 0) -> int:
        """Return the memory of its regressions and of ``snapshot_count`` copies, without the next states."""
        features, steps = self._parse_observation(obs)
        size = len(features[0])
        stage_size = size**2 if self.is_textbook else (size + 3) * (3 * size + MAX_ROW_COUNT)
        return 8 * steps * stage_size * (1 + snapshot_count)

    def q_values(self, obs: Any) -> Floats:
        """The optimistic value of each action."""
        features, steps = self._parse_observation(obs)
        self._get_stage(obs, features, steps)
        # A step's data touches only stages that its episode has passed, so this refits once an episode.
        for index in range(self._fitted_stage_count, steps):
            stale_stage, next_values = self._stages[index], np.empty(0)
            if stale_stage.state_count:
                next_values = self._compute_values(index, stale_stage.next_states).max(axis=1)
            stale_stage.fit_weights(next_values)
        self._fitted_stage_count = max(self._fitted_stage_count, steps)
        return self._compute_values(steps, features)

    def act(self, obs: Any, mask: Any = None) -> int:
        allowed = NO_MASK if mask is None else check_mask(mask, len(self._parse_observation(obs)[0]))
        action = select_best_action(self.q_values(obs), allowed, self._random.draw)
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
        std_error = self._add_transition(obs, action, reward, next_obs, terminated)
        low, high = self._reward_bounds
        self._width_sum += min(
            2 * (self.confidence_scale * (high - low)) * std_error, len(self._stages) * (high - low)
        )
        self._reward_range = max(self._reward_range, high - low)
        self.plays += 1

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any = None,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        self._add_transition(obs, action, reward, next_obs, terminated)

    def predict_reward(self, obs: Any, action: Any) -> float:
        """The mean reward of this step alone."""
        features, steps = self._parse_observation(obs)
        row = features[check_action(action, len(features))]
        return self._get_stage(obs, features, steps).predict_reward(row)

    def regret_bound(self) -> float:
        """Twice the sum of the bonuses of its own steps, plus a bound on the transition noise."""
        if not self.plays:
            return 0.0
        reward_range = self._max_reward or self._reward_range
        log_odds = math.log(max(1.0, math.log(self.plays)) / self._delta)
        return self._width_sum + len(self._stages) * reward_range * math.sqrt(self.plays * log_odds)

    def _add_transition(self, obs: Any, action: Any, reward: float, next_obs: Any, terminated: bool) -> float:
        reward, (features, steps) = check_reward(reward), self._parse_observation(obs)
        action, next_state = check_action(action, len(features)), None
        if steps > 1 and not terminated:
            if next_obs is None:
                raise ValueError("LSVIUCB needs next_obs on every step but an episode's last")
            next_state, next_steps = self._parse_observation(next_obs)
            if next_steps != steps - 1 or np.shape(next_obs) != np.shape(obs):
                raise ValueError("next_obs must have the shape of obs, and one step fewer left")
        stage = self._get_stage(obs, features, steps)
        self._fitted_stage_count = min(self._fitted_stage_count, steps - 1)
        self._ends_early |= bool(terminated) and steps > 1
        previous_range = stage.typical_rewards
        std_error = stage.add_transition(features, action, reward, next_state)
        if self._max_reward is None and stage.typical_rewards != previous_range:
            self._reward_bounds, self._fitted_stage_count = self._find_reward_bounds(), 0
        return std_error

    def _find_reward_bounds(self) -> tuple[float, float]:
        if self._max_reward is not None:
            return 0.0, self._max_reward
        known = [bounds for stage in self._stages if (bounds := stage.typical_rewards) != (0.0, 0.0)]
        return min((low for low, _ in known), default=0.0), max((high for _, high in known), default=0.0)

    def _compute_values(self, steps: int, features: Floats) -> Floats:
        """Return optimistic values, clipped to the possible returns of ``steps`` steps."""
        low, high = self._reward_bounds
        values = self._stages[steps - 1].compute_values(features, self.confidence_scale * (high - low))
        min_steps = 1 if self._ends_early else steps
        return values.clip(min(steps * low, min_steps * low), max(steps * high, min_steps * high))

    def _parse_observation(self, obs: Any) -> tuple[Floats, int]:
        """Return the features in use, and the number of steps left."""
        matrix = compute_feature_matrix(obs, None, False)
        check_magnitude(matrix)
        if self._observation_shape not in (None, matrix.shape) or matrix.shape[1] <= (self.dim or 1):
            expected = self._observation_shape or f"at least {(self.dim or 1) + 1} columns"
            raise ValueError(f"observation has the wrong shape: {matrix.shape}, but LSVIUCB needs {expected}")
        steps, *other_values = set(matrix[:, -1].tolist())
        if other_values or not (steps.is_integer() and 1 <= steps <= MAX_STEPS):
            raise ValueError(f"the observation's last column must be the steps left, from 1 to {MAX_STEPS:,}")
        return matrix[:, : self.dim or -1], int(steps)

    def _get_stage(self, obs: Any, features: Floats, steps: int) -> Stage:
        if steps > len(self._stages):
            n_actions, dim = features.shape
            check_memory(self.estimate_bytes(obs))
            stage_class = TextbookStage if self.is_textbook else AdaptiveStage
            self._observation_shape = np.shape(obs)
            self._stages += [
                stage_class(n_actions, dim, self._regularization) for _ in range(len(self._stages), steps)
            ]
        return self._stages[steps - 1]

    def _get_display_settings(self) -> dict[str, Any]:
        return add_scale_setting({} if self.dim is None else {"dim": self.dim}, self.confidence_scale)
