"""DriftingBandit-v0."""

import copy
from dataclasses import dataclass, field, fields
from typing import Any

import gymnasium as gym
import numpy as np

from .bandit import Bandit
from .base import AUTO, SimulatedEnv
from .validation import Floats, check_choice, check_integer


@dataclass(kw_only=True, eq=False, repr=False)
class DriftingBandit(Bandit):
    """
    ## Description
    Wraps another bandit, and changes its reward function over time. Period k has the reward function of
    `get_instance(k)`, an independent random instance of that bandit. A reset returns to period 0.

    ## Action Space
    That of `env`, which must be finite.

    ## Observation Space
    That of `env`. The distribution of observations does not change.

    ## Rewards
    With `drift="abrupt"`, the means of the current instance. With `"gradual"`, they move linearly to those
    of the next instance during each period. `info["regret"]` is against the best action at that step.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `env="NestedLinearBandit-v0"`: the id of a bandit with a random reward function, or such a bandit
    - `env_settings={}`: the settings for that id, except the shared ones
    - `drift="abrupt"` or `"gradual"`, `period=None` (half of `horizon`)
    - `horizon=4000`, `noise_std=0.3` and the other shared settings, which replace those of `env`
    """

    env: str | gym.Env[Any, Any] = "NestedLinearBandit-v0"
    env_settings: dict[str, Any] = field(default_factory=dict)
    drift: str = "abrupt"
    period: int = AUTO
    horizon: int = 4000

    def _configure(self) -> None:
        check_choice("drift", self.drift, ["abrupt", "gradual"])
        default_period = max(1, check_integer("horizon", self.horizon) // 2)
        self.period = check_integer("period", default_period if self.period is None else self.period)
        self._prototype = self._create_prototype()
        self.n_actions, self.dim = self._prototype.n_actions, self._prototype.dim
        self.observation_space = self._prototype.observation_space
        self.action_space = copy.deepcopy(self._prototype.action_space)
        self._prototype._compute_means(np.zeros((1, *(self.observation_space.shape or ()))))

    def _create_prototype(self) -> Bandit:
        if shared := self.env_settings.keys() & {each.name for each in fields(SimulatedEnv)}:
            raise ValueError(f"pass {', '.join(sorted(shared))} to DriftingBandit, not in env_settings")
        env = self.env
        if isinstance(env, str) and env in gym.registry:
            env = gym.make(env, **self.env_settings)
        elif self.env_settings:
            raise ValueError(f"env_settings needs a registered id as env, got {env!r}")
        bandit = getattr(env, "unwrapped", None)
        if not isinstance(bandit, Bandit):
            raise ValueError(f"env must be a bandit of this package or its registered id, got {self.env!r}")
        return copy.copy(bandit)

    def get_instance(self, period_index: int) -> Bandit:
        """Return the bandit whose reward function holds at the start of a period."""
        instance = copy.copy(self._prototype)
        instance._set_instance(self._first_seed + check_integer("period_index", period_index, low=0))
        return instance

    def _draw_instance(self, rng: np.random.Generator) -> None:
        self._first_seed = int(rng.integers(2**62))
        self._instances: dict[int, Bandit] = {}
        self._source = self.get_instance(0)
        self._source.noise, self._source.noise_std = self.noise, self.noise_std

    def _needs_restart(self, seed: int | None) -> bool:
        return True  # rounds drawn ahead depend on the previous episode's step count

    def _restart_streams(self, seed: int | None) -> None:
        super()._restart_streams(seed)
        self._source._context_rng, self._source._noise_rng = self._context_rng, self._noise_rng

    def _draw_rounds(self, n: int) -> tuple[Floats, Floats]:
        observations, _ = self._source._draw_rounds(n)
        observations = np.broadcast_to(observations, (n, *observations.shape[1:]))
        periods, remainders = np.divmod(np.arange(self._step_count, self._step_count + n), self.period)
        is_gradual = self.drift == "gradual"
        indices = range(periods[0], periods[-1] + 1 + is_gradual)
        self._instances = {index: self._instances.get(index) or self.get_instance(index) for index in indices}
        means = np.empty((n, self.n_actions))
        for index in range(periods[0], periods[-1] + 1):
            rounds = periods == index
            means[rounds] = self._instances[index]._compute_means(observations[rounds])
            if is_gradual:
                change = self._instances[index + 1]._compute_means(observations[rounds]) - means[rounds]
                means[rounds] += remainders[rounds, None] / self.period * change
        return observations, means

    def _draw_noise(self, n: int) -> Floats:
        return self._source._draw_noise(n)

    def _compute_reward(self, mean: Any, noise: Any) -> Any:
        return self._source._compute_reward(mean, noise)
