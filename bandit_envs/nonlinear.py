"""NonlinearBandit-v0."""

import math
from dataclasses import dataclass, field

import numpy as np

from .base import AUTO, sample_unit_sphere
from .linear import LinearBandit
from .validation import Floats, check_choice, check_integer

_TERM_COUNT = 4
# Both are in units of a coordinate's standard deviation.
_MAX_THRESHOLD, _BUMP_WIDTH = 0.5, 0.7


@dataclass(kw_only=True, eq=False, repr=False)
class NonlinearBandit(LinearBandit):
    """
    ## Description
    The mean reward is a sum of four nonlinear terms, each of two coordinates, with the weights `theta`.
    With z = `sqrt(dim) * features`, a term is a Gaussian bump in (z_i, z_j) for `function="bumps"`, or the
    exclusive or of z_i > a and z_j > b for `"thresholds"`. A linear model explains little of either.

    ## Action Space
    `Discrete(n_actions)`: a row of the observation.

    ## Observation Space
    `(n_actions, dim)`: the features of each action, uniform on the unit sphere.

    ## Rewards
    The mean plus noise. `info["regret"]` is the best mean reward less that of the action.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `function="bumps"` or `"thresholds"`
    - `n_actions=20`, `dim=6` (at least 2), `action_set="fresh"` or `"fixed"`
    - `horizon=5000`, `noise_std=0.1` and the other shared settings
    """

    function: str = "bumps"
    n_actions: int = 20
    action_set: str = "fresh"
    horizon: int = 5000
    noise_std: float = 0.1
    theta: Floats = field(default=AUTO, init=False)

    _default_dim = 6

    def _configure(self) -> None:
        check_choice("function", self.function, ["bumps", "thresholds"])
        check_choice("action_set", self.action_set, ["fixed", "fresh"])
        super()._configure()
        check_integer("dim", self.dim, low=2)

    def _draw_theta(self, rng: np.random.Generator) -> Floats:
        self._columns = np.array([rng.choice(self.dim, 2, replace=False) for _ in range(_TERM_COUNT)])
        self._offsets = rng.uniform(-_MAX_THRESHOLD, _MAX_THRESHOLD, (_TERM_COUNT, 2))
        return sample_unit_sphere(rng, _TERM_COUNT)

    def _mean_rewards(self, actions: Floats) -> Floats:
        differences = math.sqrt(self.dim) * actions[..., self._columns] - self._offsets
        first, second = differences[..., 0], differences[..., 1]
        if self.function == "bumps":
            terms: Floats = np.exp(-(first**2 + second**2) / (2 * _BUMP_WIDTH**2))
        else:
            terms = ((first > 0) ^ (second > 0)).astype(np.float64)
        return terms @ self.theta
