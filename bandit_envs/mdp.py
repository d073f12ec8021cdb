"""LinearMDP-v0."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from .base import AUTO, SimulatedEnv
from .rendering import Frame, draw_bar_chart
from .validation import Floats, check_integer, check_size_limit

_CONCENTRATION = 0.3  # of every Dirichlet draw: low, so that actions differ substantially
_MAX_EPISODE_LENGTH = 1000


class TransitionTables(NamedTuple):
    """The precomputed results of a step, indexed by instance, stage and state."""

    observations: Floats
    mean_rewards: Floats
    regrets: Floats
    cumulative_transitions: Floats

    def look_up_step(self, index: tuple[Any, ...], uniform: Any) -> tuple[Any, Any, Any]:
        """Next state, mean reward and regret at (instance, stage, state, action), for one copy or many."""
        next_state = (uniform < self.cumulative_transitions[index].T).argmax(axis=0)
        return next_state, self.mean_rewards[index], self.regrets[index]


@dataclass(kw_only=True, eq=False, repr=False)
class LinearMDP(SimulatedEnv):
    """
    ## Description
    An episodic MDP whose rewards and transitions are linear in the first `true_dim` features; the others are
    a nuisance. It starts in a uniformly drawn state. `features` is indexed by state and action;
    `mean_rewards`, `transitions` and the optimal `q_values` by stage, state and action.

    ## Action Space
    `Discrete(n_actions)`: a row of the observation.

    ## Observation Space
    `(n_actions, dim + 1)`: each action's features in the current state, of length at most 1, and then the
    number of steps left: `episode_length` at first, and 0 in the terminal observation.

    ## Rewards
    A mean in [0, 1] plus noise. `info["regret"]` is V*(s) - Q*(s, a), whose sum over an episode has the
    expectation V*(start) - V^policy(start).

    ## Episode End
    Terminated after `episode_length` steps. `horizon` never lengthens an episode: as in the bandits, it
    truncates one after that many steps, so it has no effect unless it is below `episode_length`.

    ## Arguments
    - `n_states=20`, `n_actions=4`, `episode_length=5` (H), `dim=16`, `true_dim=4` (at most `dim`)
    - `horizon=1000`, `noise_std=0.0` and the other shared settings
    """

    n_states: int = 20
    n_actions: int = 4
    episode_length: int = 5
    dim: int = 16
    true_dim: int = AUTO
    noise_std: float = 0.0

    def _configure(self) -> None:
        self.n_states = check_integer("n_states", self.n_states)
        self.n_actions = check_integer("n_actions", self.n_actions)
        self.episode_length = check_integer("episode_length", self.episode_length, high=_MAX_EPISODE_LENGTH)
        self.dim = check_integer("dim", self.dim)
        true_dim = min(4, self.dim) if self.true_dim is None else self.true_dim
        self.true_dim = check_integer("true_dim", true_dim, high=self.dim)
        size = (self.episode_length + 1) * self.n_states * self.n_actions * (self.n_states + self.dim + 1)
        check_size_limit("(episode_length + 1) x n_states x n_actions x (n_states + dim + 1)", size)
        high = np.ones((self.n_actions, self.dim + 1))
        high[:, -1] = self.episode_length
        self.observation_space = spaces.Box(np.zeros_like(high), high, dtype=np.float64)
        self.action_space = spaces.Discrete(self.n_actions)

    def _draw_instance(self, rng: np.random.Generator) -> None:
        length, pairs = self.episode_length, (self.n_states, self.n_actions)
        mixture = rng.dirichlet(np.full(self.true_dim, _CONCENTRATION), pairs)
        next_states = rng.dirichlet(np.full(self.n_states, _CONCENTRATION), (length, self.true_dim))
        self.mean_rewards = np.einsum("sak,hk->hsa", mixture, rng.random((length, self.true_dim)))
        self.transitions = mixture @ next_states[:, None]
        nuisance = rng.dirichlet(np.full(self.dim - self.true_dim, _CONCENTRATION), pairs)
        self.features = np.concatenate([mixture, nuisance], axis=-1) / np.sqrt(2)

        self.q_values = self.mean_rewards.copy()
        for stage in reversed(range(length - 1)):
            self.q_values[stage] += self.transitions[stage] @ self.q_values[stage + 1].max(axis=1)

        observations = np.empty((length + 1, *pairs, self.dim + 1))
        observations[..., :-1] = self.features
        observations[..., -1] = np.arange(length, -1, -1)[:, None, None]
        regrets = self.q_values.max(axis=-1, keepdims=True) - self.q_values
        cumulative = self.transitions.cumsum(axis=-1)
        cumulative[..., -1] = 1.0  # so that rounding leaves no uniform draw without a state
        self._tables = TransitionTables(
            observations[None], self.mean_rewards[None], regrets[None], cumulative[None]
        )

    def _count_values_per_copy(self) -> int:
        if self.new_instance_on_reset:
            return sum(table.size for table in self._tables)
        return super()._count_values_per_copy()

    def _get_block_length(self, copies: int = 1) -> int:
        length = super()._get_block_length(copies)
        return min(length, self.episode_length + 1) if self.new_instance_on_reset else length

    def _draw_block(self, n: int) -> tuple[Floats, ...]:
        return self._context_rng.random(n), self._draw_noise(n)

    def _compute_start_state(self, uniform: Any) -> Any:
        return np.int64(uniform * self.n_states)

    def _get_end_flags(self, stage: int) -> tuple[bool, bool]:
        """Whether the episode is terminated, and whether it is truncated."""
        return stage == self.episode_length, self.horizon <= stage < self.episode_length

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        if self._needs_restart(seed):
            self._restart_streams(seed)
            self._draws: list[list[float]] = []
        self.stage, self.state = 0, int(self._compute_start_state(self._take_draw()[0]))
        self._last_step: tuple[int, int, int | None] = (0, self.state, None)
        return self._tables.observations[0, 0, self.state].copy(), {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        if not self._is_started or self.stage == self.episode_length:
            raise ResetNeeded("call reset() before the first step of each episode")
        self._last_step = (self.stage, self.state, check_integer("action", action, 0, self.n_actions - 1))
        uniform, noise = self._take_draw()
        state, mean, regret = self._tables.look_up_step((0, *self._last_step), uniform)
        self.stage, self.state = self.stage + 1, int(state)
        observation = self._tables.observations[0, self.stage, self.state].copy()
        return observation, float(mean) + noise, *self._get_end_flags(self.stage), {"regret": float(regret)}

    def _take_draw(self) -> list[float]:
        if not self._draws:
            self._draws = np.column_stack(self._draw_block(self._get_block_length()))[::-1].tolist()
        return self._draws.pop()

    def render(self) -> Frame | None:
        if self.render_mode is None:
            return None
        stage, state, action = self._last_step
        return draw_bar_chart(self.q_values[stage, state], action)
