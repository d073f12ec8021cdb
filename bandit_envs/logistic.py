"""LogisticBandit-v0."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .linear import LinearBandit
from .validation import Floats, check_choice, check_non_negative


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticBandit(LinearBandit):
    """
    ## Description
    Rare clicks, whose log odds are linear in the features.

    ## Action Space
    `Discrete(n_actions)`: a row of the observation.

    ## Observation Space
    `(n_actions, dim)`: the features of each action, uniform on the unit sphere.

    ## Rewards
    1 with probability `sigmoid(logit(base_rate) + logit_std * sqrt(dim) * features @ theta)`, and otherwise
    0. `info["regret"]` is the highest probability less that of the action.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `base_rate=0.01`: the probability of the median action
    - `logit_std=1.0`: the standard deviation of the log odds over actions, for a `theta` of length 1
    - `n_actions=20`, `dim=10`, `action_set="fresh"` or `"fixed"`, `theta=None`
    - `horizon=20_000` and the other shared settings; `noise` and `noise_std` have no effect
    """

    base_rate: float = 0.01
    logit_std: float = 1.0
    n_actions: int = 20
    action_set: str = "fresh"
    horizon: int = 20_000

    def _configure(self) -> None:
        check_choice("action_set", self.action_set, ["fixed", "fresh"])
        self.base_rate = check_non_negative("base_rate", self.base_rate, high=1)
        if self.base_rate in (0, 1):
            raise ValueError(f"base_rate must be above 0 and below 1, got {self.base_rate}")
        self.logit_std = check_non_negative("logit_std", self.logit_std)
        super()._configure()

    def _mean_rewards(self, actions: Floats) -> Floats:
        intercept = math.log(self.base_rate / (1 - self.base_rate))
        logits = intercept + self.logit_std * math.sqrt(self.dim) * super()._mean_rewards(actions)
        return np.exp(-np.logaddexp(0.0, -logits))

    def _draw_noise(self, n: int) -> Floats:
        return self._noise_rng.random(n)

    def _compute_reward(self, mean: Any, noise: Any) -> Any:
        return 1.0 * (noise < mean)
