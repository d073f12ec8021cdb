"""The agents that ``try`` and ``replay`` compare by default."""

from collections.abc import Callable
from typing import Any

from .. import pools
from ..core.protocols import Agent
from ..learners.lints import LinTS
from ..learners.oful import OFUL, Greedy
from ..selectors.auto.select import AutoSelect

type AgentFactory = Callable[[int], Agent]


def create_default_agent(n_actions: int | None, seed: int) -> AutoSelect:
    return AutoSelect(pools.default(n_actions, seed=seed), seed=seed)


def list_baselines(
    dim: int, noise_std: float, theta_bound: float
) -> list[tuple[type[Agent], dict[str, Any]]]:
    """Return the linear learners, each with the settings that make it the textbook algorithm."""
    return [
        (OFUL, {"noise_std": noise_std, "theta_bound": theta_bound, "regularization": 1.0}),
        # This scale samples the plain posterior. The theory's wider one would be a needlessly weak baseline.
        (LinTS, {"noise_std": noise_std, "confidence_scale": dim**-0.5, "regularization": 1.0}),
        (Greedy, {"regularization": 1.0}),
    ]
