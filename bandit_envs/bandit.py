"""The round loop that all the bandits share."""

from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from .base import SimulatedEnv
from .rendering import Frame, draw_bar_chart
from .validation import Floats, check_integer, check_size_limit, project_to_ball


class Bandit(SimulatedEnv):
    """The base class of the bandits. A subclass defines each round's observation and mean rewards."""

    n_actions: int
    dim: int
    _is_ball = False  # the action is a vector, and a round's "means" are the reward's coefficients
    _has_fixed_actions = False

    @abstractmethod
    def _draw_rounds(self, n: int) -> tuple[Floats, Floats]:
        """Observations and mean rewards of the next ``n`` rounds, or of one if ``_has_fixed_actions``."""

    def _compute_means(self, observations: Floats) -> Floats:
        """The mean rewards of any rounds' observations, for ``DriftingBandit``."""
        raise ValueError(f"env must have a random reward function, which {type(self).__name__} lacks")

    def _set_finite_spaces(self) -> None:
        self.n_actions = check_integer("n_actions", self.n_actions)
        check_size_limit("the observation's size (n_actions x dim)", self.n_actions * self.dim)
        self.observation_space = spaces.Box(-1.0, 1.0, (self.n_actions, self.dim), np.float64)
        self.action_space = spaces.Discrete(self.n_actions)

    def _count_values_per_draw(self) -> int:
        return 1 if self._has_fixed_actions else self._get_observation_size() + self.n_actions

    def _draw_block(self, n: int) -> tuple[Floats, ...]:
        observations, means = self._draw_rounds(n)
        # NumPy is slow to reduce many short rows, unless they are laid out by column.
        best = np.linalg.norm(means, axis=1) if self._is_ball else np.asfortranarray(means).max(axis=1)
        return observations, means, best, self._draw_noise(n)

    def _compute_reward(self, mean: Any, noise: Any) -> Any:
        """Accepts floats, or arrays of them."""
        return mean + noise

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        if self._needs_restart(seed):
            self._restart_streams(seed)
            self._noise: list[float] = []  # of the block's unplayed rounds, last first
            self._block_length = self._get_block_length()
        else:
            self._noise.pop()  # discard the current, unplayed round
        self._step_count = 0
        self._last_step: tuple[Floats, int, Any, float] | None = None
        return self._advance_round(), {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        if not self._is_started:
            raise ResetNeeded("call reset() before step()")
        row = self._block_row
        if self._is_ball:
            action = project_to_ball(action, (self.dim,))
            mean = float(action @ self._means[row])
            regret = max(self._best_means[row] - mean, 0.0)  # rounding can take it below zero
        else:
            action = check_integer("action", action, 0, self.n_actions - 1)
            mean = self._means.item(row, action)
            regret = self._best_means[row] - mean
        reward = self._compute_reward(mean, self._noise.pop())
        self._last_step = (self._means, row, action, reward)
        self._step_count += 1
        return self._advance_round(), reward, False, self._step_count >= self.horizon, {"regret": regret}

    def _advance_round(self) -> Floats:
        if not self._noise:
            self._observations, self._means, best, noise = self._draw_block(self._block_length)
            self._best_means: list[float] = best.tolist()
            self._noise = noise[::-1].tolist()
            self._block_row = 0
        elif not self._has_fixed_actions:
            self._block_row += 1
        observation: Floats = self._observations[self._block_row].copy()
        return observation

    def render(self) -> Frame | None:
        if self.render_mode is None:
            return None
        means, row, action, _ = self._last_step or (self._means, self._block_row, None, 0.0)
        return self._draw_chart(means[row], action)

    def _draw_chart(self, means: Floats, action: Any) -> Frame:
        if not self._is_ball:
            return draw_bar_chart(means, action)
        played = 0.0 if action is None else action @ means
        return draw_bar_chart(np.array([np.linalg.norm(means), played]), None if action is None else 1)
