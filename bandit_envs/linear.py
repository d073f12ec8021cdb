"""LinearBandit-v0, and the action sets that the other linear bandits inherit."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from .bandit import Bandit
from .base import AUTO, sample_unit_sphere
from .validation import MAX_VALUES, Floats, check_choice, check_finite_array, check_integer


@dataclass(kw_only=True, eq=False, repr=False)
class LinearBandit(Bandit):
    """
    ## Description
    The mean reward of an action is its features times a hidden vector `theta`. Actions and `theta` are
    uniform on the unit sphere.

    ## Action Space
    `Discrete(n_actions)`: a row of the observation. On the ball, a `Box` vector of length `dim`; one longer
    than 1 is projected onto the ball.

    ## Observation Space
    `(n_actions, dim)`: the features of each action. On the ball, `dim` zeros.

    ## Rewards
    `features @ theta` plus noise. `info["regret"]` is the best mean reward less that of the action.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `n_actions=100`, `dim=10` (the length of `theta`, if that is given)
    - `action_set="fixed"`: the same actions in every round; `"fresh"`: new ones; `"ball"`: the unit ball
    - `theta=None`: your own vector, of any norm
    - `horizon=1000`, `noise_std=0.3` and the other shared settings
    """

    n_actions: int = 100
    dim: int = AUTO
    action_set: str = "fixed"
    theta: Floats = AUTO

    _default_dim = 10

    def _configure(self) -> None:
        check_choice("action_set", self.action_set, ["fixed", "fresh", "ball"])
        self._is_ball = self.action_set == "ball"
        self._has_fixed_actions = self.action_set != "fresh"
        self._given_theta = None if self.theta is None else check_finite_array("theta", self.theta, 1)
        if self.dim is None:
            self.dim = self._default_dim if self._given_theta is None else len(self._given_theta)
        self.dim = check_integer("dim", self.dim, high=MAX_VALUES)
        if self._given_theta is not None and len(self._given_theta) != self.dim:
            raise ValueError(f"theta has {len(self._given_theta)} entries, but dim is {self.dim}")
        if self._is_ball:
            self.observation_space = spaces.Box(-1.0, 1.0, (self.dim,), np.float64)
            self.action_space = spaces.Box(-1.0, 1.0, (self.dim,), np.float64)
        else:
            self._set_finite_spaces()

    def _draw_instance(self, rng: np.random.Generator) -> None:
        theta_rng, action_rng = rng.spawn(2)
        self.theta = self._draw_theta(theta_rng) if self._given_theta is None else self._given_theta
        if self._is_ball:
            self._fixed_round = np.zeros((1, self.dim)), self.theta[None]
        elif self._has_fixed_actions:
            actions = self._draw_actions(action_rng, 1)
            self._fixed_round = actions, self._mean_rewards(actions)

    def _draw_rounds(self, n: int) -> tuple[Floats, Floats]:
        if self._has_fixed_actions:
            return self._fixed_round
        actions = self._draw_actions(self._context_rng, n)
        return actions, self._mean_rewards(actions)

    def _compute_means(self, observations: Floats) -> Floats:
        if self._is_ball or self._given_theta is not None:
            raise ValueError("env must have a finite action set and no theta of its own")
        return self._mean_rewards(observations)

    def _draw_theta(self, rng: np.random.Generator) -> Floats:
        return sample_unit_sphere(rng, self.dim)

    def _draw_actions(self, rng: np.random.Generator, n: int) -> Floats:
        return sample_unit_sphere(rng, n, self.n_actions, self.dim)

    def _mean_rewards(self, actions: Floats) -> Floats:
        return (actions.reshape(-1, self.dim) @ self.theta).reshape(actions.shape[:-1])  # one BLAS call
