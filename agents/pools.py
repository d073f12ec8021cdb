"""Predefined pools: lists of learners, each usable alone.

Further keywords, such as ``noise_std`` or ``n_actions``, go to every learner. ``seed`` gives each its own.
``learner`` replaces OFUL with another class that takes the same setting, such as ``LinTS`` or ``LSVIUCB``.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .core.sampling import RandomStream
from .core.validation import MAX_LEARNERS, check_count, check_index_lists, check_number
from .learners.model_based import (
    KernelLearner,
    LeastSquaresLearner,
    LogisticLearner,
    ModelBasedLearner,
    TreeLearner,
)
from .learners.oful import OFUL
from .learners.ucb import UCB
from .models.linear.features import MAX_DIM, FeatureMap


def default(n_actions: int | None = None, **settings: Any) -> list[ModelBasedLearner]:
    """Least-squares, logistic, kernel and tree learners, for raw features and rewards in any unit.

    With ``n_actions``, an observation is one context vector. Without, it has a row for each action.
    """
    seeds = _generate_seeds(settings.pop("seed", None))
    classes = LeastSquaresLearner, LogisticLearner, KernelLearner, TreeLearner
    return [learner_class(n_actions, seed=next(seeds), **settings) for learner_class in classes]


def confidence_grid(n: int = 10, low: float = 0.01, high: float = 1.0, **settings: Any) -> list[OFUL]:
    """``n`` OFUL learners whose confidence scales rise geometrically from ``low`` to ``high``."""
    low = check_number("low", low, exclusive=True)
    scales = np.geomspace(low, check_number("high", high, low), check_count("n", n, high=MAX_LEARNERS))
    return _create_pool(OFUL, "confidence_scale", scales.tolist(), settings)


def nested(max_dim: int, **settings: Any) -> list[OFUL]:
    """OFUL learners on the first 2, 4, 8, ..., ``max_dim`` features."""
    return _create_pool(OFUL, "dim", _list_doubling_dims(max_dim), settings)


def feature_maps(maps: Iterable[FeatureMap], **settings: Any) -> list[OFUL]:
    """One OFUL learner for each list of column indices, or function of the observation."""
    return _create_pool(OFUL, "features", check_index_lists("maps", maps), settings)


def misspecification_grid(dim: int, horizon: int, **settings: Any) -> list[OFUL]:
    """OFUL learners that allow for a model error of 1, 1/2, 1/4, ... over sqrt(``dim``).

    The grid ends where a smaller error would no longer change the order of the regret at ``horizon``.
    """
    dim = check_count("dim", dim, high=MAX_DIM)
    level_count = max(1, 1 + math.ceil(math.log2(math.sqrt(check_count("horizon", horizon)) / dim)))
    errors = [0.5**level / math.sqrt(dim) for level in range(level_count)]
    return _create_pool(OFUL, "misspecification", errors, settings | {"dim": dim})


def arm_subsets(subsets: Iterable[Iterable[int]], **settings: Any) -> list[UCB]:
    """One UCB learner for each list of arms."""
    return _create_pool(UCB, "arms", check_index_lists("subsets", subsets), settings)


def _list_doubling_dims(max_dim: int) -> list[int]:
    max_dim = check_count("max_dim", max_dim, high=MAX_DIM)
    return [2**power for power in range(1, (max_dim - 1).bit_length())] + [max_dim]


def _generate_seeds(seed: int | None) -> Iterator[int | None]:
    stream = RandomStream(seed)
    while True:
        yield stream.spawn_seed() if stream.seeded else None


def _create_pool[Learner](
    default_class: Callable[..., Learner], parameter_name: str, values: list[Any], settings: dict[str, Any]
) -> list[Learner]:
    """Return one learner for each of ``values`` of the parameter ``parameter_name``."""
    if parameter_name in settings:
        raise ValueError(f"this pool sets {parameter_name} itself")
    learner_class = settings.pop("learner", default_class)
    if not callable(learner_class):
        raise ValueError(f"learner must be a class, such as LinTS, got {learner_class!r}")
    seeds = _generate_seeds(settings.pop("seed", None))
    return [learner_class(**{parameter_name: value}, seed=next(seeds), **settings) for value in values]
