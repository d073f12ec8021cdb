"""SparseLinearBandit-v0."""

from dataclasses import dataclass, field

import numpy as np

from .base import AUTO, sample_unit_sphere
from .linear import LinearBandit
from .validation import MAX_MAP_COLUMNS, MAX_MAPS, Floats, check_integer, check_size_limit


@dataclass(kw_only=True, eq=False, repr=False)
class SparseLinearBandit(LinearBandit):
    """
    ## Description
    A linear bandit whose columns come in groups, of which only `n_active` matter. `maps` lists the columns
    of each group, and `true_map` those of the active ones.

    ## Action Space
    As in `LinearBandit`.

    ## Observation Space
    `(n_actions, n_groups * group_size)`. Each group of an action is on a unit sphere of its own, so that the
    signal does not fade as groups are added.

    ## Rewards
    `features @ theta` plus noise, where `theta` has length 1, shared equally by the active groups.

    ## Episode End
    Truncated after `horizon` steps.

    ## Arguments
    - `n_groups=200`, `group_size=3`, `n_active=1`
    - `n_actions=50`, `action_set="fixed"`, `"fresh"` or `"ball"`
    - `horizon=100`, `noise_std=0.1` and the other shared settings
    """

    n_groups: int = 200
    group_size: int = 3
    n_active: int = 1
    n_actions: int = 50
    horizon: int = 100
    noise_std: float = 0.1
    dim: int = field(default=AUTO, init=False)
    theta: Floats = field(default=AUTO, init=False)

    def _configure(self) -> None:
        self.n_groups = check_integer("n_groups", self.n_groups, high=MAX_MAPS)
        self.group_size = check_integer("group_size", self.group_size)
        self.n_active = check_integer("n_active", self.n_active, high=self.n_groups)
        self.dim = self.n_groups * self.group_size
        check_size_limit("n_groups x group_size", self.dim, MAX_MAP_COLUMNS)
        super()._configure()
        self.maps: list[list[int]] = np.arange(self.dim).reshape(self.n_groups, -1).tolist()

    def _draw_theta(self, rng: np.random.Generator) -> Floats:
        active = np.sort(rng.choice(self.n_groups, self.n_active, replace=False))
        self.true_map = [column for group in active for column in self.maps[group]]
        theta = np.zeros(self.dim)
        theta[self.true_map] = (
            sample_unit_sphere(rng, self.n_active, self.group_size).ravel() / self.n_active**0.5
        )
        return theta

    def _draw_actions(self, rng: np.random.Generator, n: int) -> Floats:
        groups = sample_unit_sphere(rng, n, self.n_actions, self.n_groups, self.group_size)
        return groups.reshape(n, self.n_actions, self.dim)
