"""Learners' candidate regret bounds: their own, or the user's functions of the play count."""

import math
from collections.abc import Callable, Iterable

from ..core.validation import check_list
from .pool import LearnerPool

type Bound = Callable[[int], float]


def check_bounds(bounds: Iterable[Bound | None] | None, pool: LearnerPool, user: str) -> list[Bound | None]:
    """Return a function for each learner, or None where its own ``regret_bound()`` applies."""
    functions: list[Bound | None] = check_list("bounds", [None] * len(pool) if bounds is None else bounds)
    if len(functions) != len(pool) or not all(f is None or callable(f) for f in functions):
        raise ValueError(
            f"bounds must hold a function of the play count for each of the {len(pool)} sub-agents"
        )
    for index, function in enumerate(functions):
        if function is None and pool.handles[index].regret_bounder is None:
            remedy = "pass bounds=, functions of the play count"
            raise pool.create_capability_error(index, "regret_bound", user, remedy)
    return functions


def read_bound(function: Bound | None, pool: LearnerPool, index: int, play_count: int) -> float:
    try:
        bound: float = pool.learners[index].regret_bound() if function is None else function(play_count)
        if not 0 <= bound < math.inf:
            raise ValueError(f"a bound must be finite and not negative, got {bound}")
    except Exception as error:
        raise pool.create_learner_error(index, "its regret bound", error) from error
    return bound
