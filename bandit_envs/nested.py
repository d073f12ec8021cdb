"""NestedLinearBandit-v0."""

from dataclasses import dataclass

import numpy as np

from .base import AUTO, sample_unit_sphere
from .linear import LinearBandit
from .validation import Floats, check_integer


@dataclass(kw_only=True, eq=False, repr=False)
class NestedLinearBandit(LinearBandit):
    """
    ## Description
    A linear bandit in which only the first `true_dim` coordinates matter. A model of fewer coordinates is
    wrong, and one of more learns slowly.

    ## Action Space
    As in `LinearBandit`.

    ## Observation Space
    As in `LinearBandit`.

    ## Rewards
    `features @ theta` plus noise, where `theta` has length 1 and is zero past `true_dim`.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `true_dim=4` (at most `dim`); with your own `theta`, the position of its last non-zero entry
    - `n_actions=20`, `dim=64`, `action_set="fresh"`, and the rest as in `LinearBandit`
    """

    n_actions: int = 20
    action_set: str = "fresh"
    true_dim: int = AUTO

    _default_dim = 64

    def _configure(self) -> None:
        super()._configure()
        support_dim = (
            None if self._given_theta is None else max(1, len(np.trim_zeros(self._given_theta, "b")))
        )
        if self.true_dim is None:
            self.true_dim = support_dim or min(4, self.dim)
        self.true_dim = check_integer("true_dim", self.true_dim, high=self.dim)
        if support_dim and support_dim > self.true_dim:
            raise ValueError(f"theta uses {support_dim} coordinates, but true_dim is {self.true_dim}")

    def _draw_theta(self, rng: np.random.Generator) -> Floats:
        return np.pad(sample_unit_sphere(rng, self.true_dim), (0, self.dim - self.true_dim))
