"""Gymnasium environments for model selection, each with exact regret. Importing registers their ids."""

import gymnasium as gym

from .adversarial import AdversarialContextBandit
from .adversaries import AdversaryView
from .bandit import Bandit
from .classification import ClassificationBandit
from .delay import DelayedReward
from .drifting import DriftingBandit
from .legendre import LegendreBandit
from .linear import LinearBandit
from .logistic import LogisticBandit
from .mdp import LinearMDP
from .misspecified import MisspecifiedLinearBandit
from .multi_armed import MultiArmedBandit
from .nested import NestedLinearBandit
from .nonlinear import NonlinearBandit
from .sparse import SparseLinearBandit

__all__ = [
    "ENV_IDS",
    "AdversarialContextBandit",
    "AdversaryView",
    "Bandit",
    "ClassificationBandit",
    "DelayedReward",
    "DriftingBandit",
    "LegendreBandit",
    "LinearBandit",
    "LinearMDP",
    "LogisticBandit",
    "MisspecifiedLinearBandit",
    "MultiArmedBandit",
    "NestedLinearBandit",
    "NonlinearBandit",
    "SparseLinearBandit",
]


def _register_env(env_class: type, native_vector: bool = True) -> str:
    name = env_class.__name__
    vector = f"{__name__}.vector:Vector{name}" if native_vector else None
    gym.register(f"{name}-v0", f"{__name__}:{name}", vector_entry_point=vector)
    return f"{name}-v0"


ENV_IDS = (
    _register_env(LinearBandit),
    _register_env(NestedLinearBandit),
    _register_env(MisspecifiedLinearBandit),
    _register_env(AdversarialContextBandit, native_vector=False),
    _register_env(LinearMDP),
    _register_env(MultiArmedBandit),
    _register_env(LegendreBandit),
    _register_env(SparseLinearBandit),
    _register_env(ClassificationBandit),
    _register_env(LogisticBandit),
    _register_env(NonlinearBandit),
    _register_env(DriftingBandit, native_vector=False),
)
