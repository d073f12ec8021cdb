"""Uniform play, the baseline that learns nothing."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from ..core.agent import BaseAgent
from ..core.state import check_state, register_state
from ..core.validation import (
    check_action,
    check_count,
    check_finite,
    check_mask,
    check_reward,
    check_space,
    count_discrete_actions,
)


@register_state("uniform")
class Uniform(BaseAgent):
    """Plays at random: from ``action_space``, from ``n_actions``, or else among the observation's rows."""

    plays: int
    action_space: spaces.Space[Any] | None
    _n_actions: int | None

    def __init__(
        self,
        seed: int | None = None,
        *,
        n_actions: int | None = None,
        action_space: spaces.Space[Any] | None = None,
    ) -> None:
        super().__init__(seed)
        check_space(action_space)
        if count := count_discrete_actions(action_space):
            n_actions, action_space = count, None
        self._n_actions = None if n_actions is None else check_count("n_actions", n_actions)
        self.action_space = copy.deepcopy(
            action_space
        )  # sampling must not advance the generator of the caller's space
        self.plays = 0

    def restore_state(self) -> None:
        check_state(self._n_actions is None or self._n_actions > 0, "n_actions must be positive")

    @property
    def n_actions(self) -> int | None:
        return self._n_actions

    def act(self, obs: Any, mask: Any = None) -> Any:
        check_finite(obs)
        if self.action_space is not None:
            if mask is not None:
                raise ValueError("a mask needs actions numbered from 0")
            self.action_space.seed(self._random.spawn_seed())
            return self.action_space.sample()
        n_actions = self._count_actions(obs)
        allowed = range(n_actions) if mask is None else np.flatnonzero(check_mask(mask, n_actions))
        action = int(allowed[int(self._random.draw * len(allowed))])
        self._random.advance()
        return action

    def update(self, obs: Any, action: Any, reward: float, *args: Any, **kwargs: Any) -> None:
        self.observe(obs, action, reward)
        self.plays += 1

    def observe(self, obs: Any, action: Any, reward: float, *args: Any, **kwargs: Any) -> None:
        check_finite(obs)
        check_reward(reward)
        if self.action_space is None:
            check_action(action, self._count_actions(obs))

    def regret_bound(self) -> float:
        """Every play may lose the whole range of mean rewards, taken as [-1, 1]."""
        return 2.0 * self.plays

    def _count_actions(self, obs: Any) -> int:
        if self._n_actions is not None:
            return self._n_actions
        shape = np.shape(obs)
        if len(shape) != 2 or not shape[0]:
            raise ValueError(
                f"observation has shape {shape}, not (n_actions, dim): pass n_actions= or action_space="
            )
        return len(obs)
