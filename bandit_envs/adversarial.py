"""AdversarialContextBandit-v0."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import adversaries
from .adversaries import OBLIVIOUS_ADVERSARIES, Adversary, AdversaryView
from .base import AUTO, normalize_vectors
from .nested import NestedLinearBandit
from .validation import Floats, check_choice, check_finite_array, check_integer

_MIN_TRUE_DIMS = {"phases": 2, "drift": 2, "misleading": 4, "adaptive": 1}


@dataclass(kw_only=True, eq=False, repr=False)
class AdversarialContextBandit(NestedLinearBandit):
    """
    ## Description
    A nested linear bandit in which an adversary picks each round's actions, so that average rewards over
    different rounds cannot be compared. Each of the first `true_dim` coordinates has real weight in `theta`.

    ## Action Space
    `Discrete(n_actions)`: a row of the observation.

    ## Observation Space
    `(n_actions, dim)`: the features of each action.

    ## Rewards
    `features @ theta` plus noise. Regret is against the best action that the adversary offered.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `adversary="phases"`, `"drift"`, `"misleading"`, `"adaptive"`, or a function from an `AdversaryView` to
      an `(n_actions, dim)` array with entries in [-1, 1]
    - `period=None` (a fifth of `horizon`): the time scale of the first three, in rounds
    - `n_actions=10`, `dim=16`, `true_dim=4`, `theta=None`
    - `horizon=1000`, `noise_std=0.1` and the other shared settings
    """

    adversary: str | Adversary = "phases"
    period: int = AUTO
    n_actions: int = 10
    noise_std: float = 0.1
    action_set: str = field(default="fresh", init=False)

    _default_dim = 16

    def _configure(self) -> None:
        super()._configure()
        if self.period is None:
            self.period = max(1, check_integer("horizon", self.horizon) // 5)
        self.period = check_integer("period", self.period)
        if callable(self.adversary):
            self._adaptive_adversary: Adversary | None = self.adversary
            return
        check_choice("adversary", self.adversary, _MIN_TRUE_DIMS)
        check_integer(f"true_dim for {self.adversary!r}", self.true_dim, _MIN_TRUE_DIMS[self.adversary])
        self._adaptive_adversary = (
            None if self.adversary in OBLIVIOUS_ADVERSARIES else adversaries.remove_played_direction
        )

    def _draw_theta(self, rng: np.random.Generator) -> Floats:
        weights = rng.uniform(0.5, 1.0, self.true_dim) * rng.choice([-1.0, 1.0], self.true_dim)
        return np.pad(normalize_vectors(weights), (0, self.dim - self.true_dim))

    def _compute_means(self, observations: Floats) -> Floats:
        raise ValueError("env must not have an adversary")

    def _needs_restart(self, seed: int | None) -> bool:
        return True  # rounds drawn ahead depend on the previous episode's step count

    def _get_block_length(self, copies: int = 1) -> int:
        return 1 if self._adaptive_adversary else min(super()._get_block_length(copies), self.horizon + 1)

    def _draw_actions(self, rng: np.random.Generator, n: int) -> Floats:
        shape = (self.n_actions, self.dim)
        if self._adaptive_adversary is None:
            time = np.arange(self._step_count, self._step_count + n) / self.period
            transform = OBLIVIOUS_ADVERSARIES[str(self.adversary)]
            return transform(rng.standard_normal((n, *shape)), time, self.theta, self.true_dim)
        last: tuple[Any, Any, Any] = (None, None, None)
        if self._last_step is not None:
            last = (self._observations[0].copy(), *self._last_step[2:])
        self._is_started = False  # if the adversary fails, there is no round to play until the next reset
        view = AdversaryView(self._step_count, self.n_actions, self.theta.copy(), rng, *last)
        actions = check_finite_array("the adversary's result", self._adaptive_adversary(view), 2)
        if actions.shape != shape:
            raise ValueError(f"the adversary's result must have shape {shape}, got {actions.shape}")
        if np.abs(actions).max() > 1:
            raise ValueError("the adversary's result must have entries from -1 to 1")
        self._is_started = True
        return actions[None]
