"""Native vector environments: the single environments' draws, stacked and played with array operations.

Given the same seed and actions they return what ``SyncVectorEnv`` does. All episodes of one environment have
the same length, so the copies move in lockstep and reset together.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from .bandit import Bandit
from .base import SimulatedEnv
from .classification import ClassificationBandit
from .legendre import LegendreBandit
from .linear import LinearBandit
from .logistic import LogisticBandit
from .mdp import LinearMDP, TransitionTables
from .misspecified import MisspecifiedLinearBandit
from .multi_armed import MultiArmedBandit
from .nested import NestedLinearBandit
from .nonlinear import NonlinearBandit
from .rendering import Frame, draw_bar_chart
from .sparse import SparseLinearBandit
from .validation import Floats, check_action_indices, check_integer, check_size_limit, project_to_ball

_MAX_COPIES = 100_000


class LockstepVectorEnv[Single: SimulatedEnv](VectorEnv[Any, Any, Any], ABC):
    """Seeding, blocks of draws and next-step auto-reset. ``envs`` holds each copy's hidden instance."""

    metadata = {**SimulatedEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, env_class: type[Single], num_envs: int = 1, **settings: Any) -> None:
        self.num_envs = check_integer("num_envs", num_envs, high=_MAX_COPIES)
        env = self._env = env_class(**settings)
        check_size_limit("num_envs x the size of one copy", self.num_envs * env._count_values_per_copy())
        self.envs = [copy.copy(env) for _ in range(self.num_envs)]  # shallow: they share the big arrays
        self.render_mode = env.render_mode
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.observation_space = batch_space(env.observation_space, self.num_envs)
        self.action_space = batch_space(env.action_space, self.num_envs)
        self._copy_indices = np.arange(self.num_envs)
        self._block_length = env._get_block_length(self.num_envs)
        self._cursor: int = self._block_length  # at the end of a block

    @abstractmethod
    def _begin_episode(self) -> Floats:
        """Start an episode in every copy, and return the observations."""

    @abstractmethod
    def _apply_actions(self, actions: Any) -> tuple[Floats, Floats, Floats, bool, bool]:
        """Check the actions and play them: observations, rewards, regrets, terminated, truncated."""

    def _take_draws(self) -> list[Floats]:
        if self._cursor == self._block_length:
            blocks = [env._draw_block(self._block_length) for env in self.envs]
            self._block = [np.stack(part, axis=1) for part in zip(*blocks, strict=True)]
            self._cursor = 0
        draws = [part[self._cursor % len(part)] for part in self._block]
        self._cursor += 1
        return draws

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        if options and "reset_mask" in options:
            raise ValueError('the copies reset together; for reset_mask use vectorization_mode="sync"')
        if seed is not None or self.envs[0]._needs_restart(None):
            for env, copy_seed in zip(self.envs, self._expand_seeds(seed), strict=True):
                env._restart_streams(copy_seed)
            self._cursor = self._block_length
        self._step_count, self._has_ended = 0, False
        return self._begin_episode(), {}

    def _expand_seeds(self, seed: Any) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if np.ndim(seed) == 0:
            first = check_integer("seed", seed, low=0)
            return range(first, first + self.num_envs)
        if len(seed) != self.num_envs:
            raise ValueError(f"seed must be one integer or {self.num_envs} of them, got {len(seed)}")
        return [None if each is None else check_integer("seed", each, low=0) for each in seed]

    def step(self, actions: Any) -> tuple[Floats, Floats, Any, Any, dict[str, Any]]:
        if not self.envs[0]._is_started:
            raise ResetNeeded("call reset() before step()")
        n = self.num_envs
        if self._has_ended:
            return self.reset()[0], np.zeros(n), np.zeros(n, bool), np.zeros(n, bool), {}
        observations, rewards, regrets, terminated, truncated = self._apply_actions(actions)
        self._has_ended = terminated or truncated
        info = {"regret": regrets, "_regret": np.ones(n, bool)}
        return observations, rewards, np.full(n, terminated), np.full(n, truncated), info

    @abstractmethod
    def _draw_frame(self, index: int) -> Frame:
        """Render one copy."""

    def render(self) -> tuple[Any, ...] | None:
        return None if self.render_mode is None else tuple(map(self._draw_frame, range(self.num_envs)))


class VectorBandit(LockstepVectorEnv[Bandit]):
    """Copies of any bandit whose rounds do not depend on the actions or the step count."""

    def _begin_episode(self) -> Floats:
        observations = self._advance_round()
        self._last_step: tuple[Floats, Any] = (self._means, [None] * self.num_envs)
        return observations

    def _advance_round(self) -> Floats:
        observations, self._means, self._best_means, self._noise = self._take_draws()
        return observations.copy()

    def _apply_actions(self, actions: Any) -> tuple[Floats, Floats, Floats, bool, bool]:
        env = self._env
        if env._is_ball:
            actions = project_to_ball(actions, (self.num_envs, env.dim))
            means = np.einsum("ij,ij->i", actions, self._means)
        else:
            actions = check_action_indices(actions, self.num_envs, env.n_actions)
            means = self._means[self._copy_indices, actions]
        rewards, regrets = env._compute_reward(means, self._noise), np.maximum(self._best_means - means, 0.0)
        self._last_step = (self._means, actions)
        self._step_count += 1
        return self._advance_round(), rewards, regrets, False, self._step_count >= env.horizon

    def _draw_frame(self, index: int) -> Frame:
        means, actions = self._last_step
        return self._env._draw_chart(means[index], actions[index])


class VectorMDP(LockstepVectorEnv[LinearMDP]):
    """Copies of the linear MDP."""

    def _begin_episode(self) -> Floats:
        self._tables = self._env._tables
        self._instances: Any = 0
        if self._env.new_instance_on_reset:
            self._tables = TransitionTables(
                *map(np.concatenate, zip(*(env._tables for env in self.envs), strict=True))
            )
            self._instances = self._copy_indices
        self._states = self._env._compute_start_state(self._take_draws()[0])
        self._last_step: tuple[int, Any, Any] = (0, self._states, [None] * self.num_envs)
        return self._get_observations()

    def _get_observations(self) -> Floats:
        observations: Floats = self._tables.observations[self._instances, self._step_count, self._states]
        return observations

    def _apply_actions(self, actions: Any) -> tuple[Floats, Floats, Floats, bool, bool]:
        actions = check_action_indices(actions, self.num_envs, self._env.n_actions)
        self._last_step = (self._step_count, self._states, actions)
        uniforms, noise = self._take_draws()
        self._states, means, regrets = self._tables.look_up_step(
            (self._instances, *self._last_step), uniforms
        )
        self._step_count += 1
        return self._get_observations(), means + noise, regrets, *self._env._get_end_flags(self._step_count)

    def _draw_frame(self, index: int) -> Frame:
        stage, states, actions = self._last_step
        return draw_bar_chart(self.envs[index].q_values[stage, states[index]], actions[index])


# Entry points must be names in a module, or an EnvSpec cannot be written as JSON.
VectorLinearBandit = partial(VectorBandit, LinearBandit)
VectorNestedLinearBandit = partial(VectorBandit, NestedLinearBandit)
VectorMisspecifiedLinearBandit = partial(VectorBandit, MisspecifiedLinearBandit)
VectorSparseLinearBandit = partial(VectorBandit, SparseLinearBandit)
VectorLegendreBandit = partial(VectorBandit, LegendreBandit)
VectorMultiArmedBandit = partial(VectorBandit, MultiArmedBandit)
VectorClassificationBandit = partial(VectorBandit, ClassificationBandit)
VectorLogisticBandit = partial(VectorBandit, LogisticBandit)
VectorNonlinearBandit = partial(VectorBandit, NonlinearBandit)
VectorLinearMDP = partial(VectorMDP, LinearMDP)
