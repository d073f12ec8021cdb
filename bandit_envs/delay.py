"""A wrapper that delays, reorders or drops rewards."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from .validation import check_integer, check_non_negative

_DELAY_STREAM = 0xDE1A7  # keeps the delays apart from the environment's draws under the same seed

Delay = int | Sequence[int] | Callable[[np.random.Generator], int]


class DelayedReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Delay each reward by ``delay`` steps, or drop it with ``loss_probability``.

    ``delay`` is a number of steps, a pair ``(low, high)`` to draw from uniformly with both ends included, or
    a function from a NumPy generator to a number of steps.

    ``info["arrivals"]`` lists the ``(step, reward)`` pairs that arrive now, oldest first, with steps counted
    from 0 at each reset. The step's reward is their sum. The rest of ``info``, regret included, is not
    delayed. A reset drops the rewards that are still pending.
    """

    def __init__(self, env: gym.Env[Any, Any], delay: Delay, loss_probability: float = 0.0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, delay=delay, loss_probability=loss_probability)
        super().__init__(env)
        if isinstance(delay, tuple | list) and len(delay) == 2:
            low = check_integer("the minimum delay", delay[0], low=0)
            delay = (low, check_integer("the maximum delay", delay[1], low=low))
        elif not callable(delay):
            delay = check_integer("delay", delay, low=0)
        self.delay = delay
        self.loss_probability = check_non_negative("loss_probability", loss_probability, high=1)
        self._rng = np.random.default_rng()
        self._step_count = 0
        self._pending_rewards: dict[int, list[tuple[int, float]]] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[_DELAY_STREAM]))
        self._step_count, self._pending_rewards = 0, {}
        return result

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        arrival_step = self._step_count + self._draw_delay()
        if self._rng.random() >= self.loss_probability:
            self._pending_rewards.setdefault(arrival_step, []).append((self._step_count, float(reward)))
        arrivals = self._pending_rewards.pop(self._step_count, [])
        self._step_count += 1
        total = sum((value for _, value in arrivals), 0.0)
        return obs, total, terminated, truncated, {**info, "arrivals": arrivals}

    def _draw_delay(self) -> int:
        if isinstance(self.delay, int):
            return self.delay
        if callable(self.delay):
            return check_integer("the delay function's result", self.delay(self._rng), low=0)
        return int(self._rng.integers(self.delay[0], self.delay[1], endpoint=True))
