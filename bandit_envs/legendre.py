"""LegendreBandit-v0."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from .bandit import Bandit
from .base import normalize_vectors
from .validation import MAX_MAP_COLUMNS, MAX_MAPS, Floats, check_integer, check_size_limit

_MAX_DEGREE = 500


@dataclass(kw_only=True, eq=False, repr=False)
class LegendreBandit(Bandit):
    """
    ## Description
    The ALEXP authors' test problem: find the peak of a hidden sum of `map_size` Legendre polynomials on
    [-1, 1]. `maps` lists every set of that many columns, and `true_map` is the one in use.

    ## Action Space
    `Discrete(n_actions)`: a point of `mesh`, which is evenly spaced.

    ## Observation Space
    `(n_actions, degree + 1)`: the polynomials of degree 0 to `degree` at each point divided by 1.1.

    ## Rewards
    `features @ theta` plus noise. On `true_map`, `theta` has sizes uniform in [0.01, 1] and random signs,
    and is then scaled to length 1.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `degree=10` (p), `map_size=2` (s), `n_actions=2000`
    - `horizon=100`, `noise_std=0.01` and the other shared settings
    """

    degree: int = 10
    map_size: int = 2
    n_actions: int = 2000
    horizon: int = 100
    noise_std: float = 0.01

    _has_fixed_actions = True

    def _configure(self) -> None:
        self.degree = check_integer("degree", self.degree, 0, _MAX_DEGREE)
        self.dim = self.degree + 1
        self.map_size = check_integer("map_size", self.map_size, high=self.dim)
        map_count = math.comb(self.dim, self.map_size)
        check_size_limit("the number of maps (degree + 1 choose map_size)", map_count, MAX_MAPS)
        check_size_limit("the number of maps x map_size", map_count * self.map_size, MAX_MAP_COLUMNS)
        self._set_finite_spaces()
        self.maps = [list(columns) for columns in itertools.combinations(range(self.dim), self.map_size)]
        self.mesh = np.linspace(-1.0, 1.0, self.n_actions)
        basis = np.polynomial.legendre.legvander(self.mesh / 1.1, self.degree)
        self._basis = np.ascontiguousarray(basis, dtype=np.float64)[None]

    def _draw_instance(self, rng: np.random.Generator) -> None:
        self.true_map = list(self.maps[rng.integers(len(self.maps))])
        coefficients = rng.uniform(0.01, 1.0, self.map_size) * rng.choice([-1.0, 1.0], self.map_size)
        self.theta = np.zeros(self.dim)
        self.theta[self.true_map] = normalize_vectors(coefficients)

    def _draw_rounds(self, n: int) -> tuple[Floats, Floats]:
        return self._basis, self._basis @ self.theta

    def _compute_means(self, observations: Floats) -> Floats:
        return observations @ self.theta
