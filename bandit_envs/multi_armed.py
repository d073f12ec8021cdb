"""MultiArmedBandit-v0."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .bandit import Bandit
from .base import AUTO
from .validation import Floats, check_choice, check_finite_array, check_integer


@dataclass(kw_only=True, eq=False, repr=False)
class MultiArmedBandit(Bandit):
    """
    ## Description
    Arms with unrelated mean rewards, `means`, uniform in [0, 1] unless you give them.

    ## Action Space
    `Discrete(n_actions)`.

    ## Observation Space
    The `(n_actions, n_actions)` identity, so that linear agents can play too.

    ## Rewards
    The arm's mean plus noise; or, with `rewards="bernoulli"`, 1 with that probability and otherwise 0.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `n_actions=10` (the length of `means`, if that is given), `means=None`
    - `rewards="gaussian"` or `"bernoulli"`, which has no use for `noise` and `noise_std`
    - `horizon=1000`, `noise_std=1.0` and the other shared settings
    """

    n_actions: int = AUTO
    means: Floats = AUTO
    rewards: str = "gaussian"
    noise_std: float = 1.0

    _has_fixed_actions = True

    def _configure(self) -> None:
        check_choice("rewards", self.rewards, ["gaussian", "bernoulli"])
        given = self._given_means = None if self.means is None else check_finite_array("means", self.means, 1)
        if self.n_actions is None:
            self.n_actions = 10 if given is None else len(given)
        self.dim = check_integer("n_actions", self.n_actions)
        if given is not None and len(given) != self.dim:
            raise ValueError(f"means has {len(given)} entries, but n_actions is {self.dim}")
        if given is not None and self.rewards == "bernoulli" and (given.min() < 0 or given.max() > 1):
            raise ValueError("means must be from 0 to 1 for Bernoulli rewards")
        self._set_finite_spaces()
        self._identity = np.eye(self.dim)[None]

    def _draw_instance(self, rng: np.random.Generator) -> None:
        self.means = rng.random(self.n_actions) if self._given_means is None else self._given_means

    def _draw_rounds(self, n: int) -> tuple[Floats, Floats]:
        return self._identity, self.means[None]

    def _compute_means(self, observations: Floats) -> Floats:
        if self._given_means is not None:
            raise ValueError("env must have no means of its own")
        return observations @ self.means

    def _draw_noise(self, n: int) -> Floats:
        return self._noise_rng.random(n) if self.rewards == "bernoulli" else super()._draw_noise(n)

    def _compute_reward(self, mean: Any, noise: Any) -> Any:
        return 1.0 * (noise < mean) if self.rewards == "bernoulli" else mean + noise
