"""MisspecifiedLinearBandit-v0."""

from dataclasses import dataclass

import numpy as np

from .linear import LinearBandit
from .validation import Floats, check_choice, check_non_negative

_FREQUENCY = 4.0  # several sign changes across the sphere, so that no linear model absorbs the error


@dataclass(kw_only=True, eq=False, repr=False)
class MisspecifiedLinearBandit(LinearBandit):
    """
    ## Description
    A bandit that is only nearly linear. Each action's mean is off by plus or minus `misspecification`; the
    sign is a hidden, fixed, non-linear function of its features.

    ## Action Space
    `Discrete(n_actions)`: a row of the observation.

    ## Observation Space
    `(n_actions, dim)`: the features of each action.

    ## Rewards
    `features @ theta`, plus the error, plus noise. Regret is against the best true mean, error included.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `misspecification=0.1`: the bound on the error (epsilon)
    - `action_set="fixed"` or `"fresh"`, and the rest as in `LinearBandit`
    """

    misspecification: float = 0.1

    def _configure(self) -> None:
        check_choice("action_set", self.action_set, ["fixed", "fresh"])
        self.misspecification = check_non_negative("misspecification", self.misspecification)
        super()._configure()

    def _draw_instance(self, rng: np.random.Generator) -> None:
        self._frequencies = _FREQUENCY * rng.standard_normal(self.dim)
        self._phase = rng.uniform(0, 2 * np.pi)
        super()._draw_instance(rng)

    def _mean_rewards(self, actions: Floats) -> Floats:
        error: Floats = np.copysign(self.misspecification, np.cos(actions @ self._frequencies + self._phase))
        return super()._mean_rewards(actions) + error
