"""Finds the environment that a study names, and makes its registration available to workers."""

import dataclasses
import importlib
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

import bandit_envs  # noqa: F401  (registers the ids)

from .names import create_unknown_name_error, resolve_name


def find_registration(env_id: str) -> EnvSpec | None:
    """Return the registration of ``Id`` or ``module:Id``, or None for ``module:Class``."""
    module, _, name = env_id.rpartition(":")
    if module and hasattr(importlib.import_module(module), name):
        return None
    if name not in gym.registry:
        raise create_unknown_name_error("environment", name, gym.registry)
    return gym.registry[name]


def get_env_constructor(env_id: str, registration: EnvSpec | None) -> Callable[..., Any]:
    entry_point = resolve_name(env_id) if registration is None else registration.entry_point
    if entry_point is None:
        raise ValueError(f"{env_id} is registered only as a vector environment")
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def serialize_registration(registration: EnvSpec) -> bytes:
    """Return a pickle of the arguments of ``gym.register``, which a worker may not have executed."""
    entry_point = registration.entry_point
    module, name = getattr(entry_point, "__module__", ""), getattr(entry_point, "__qualname__", "")
    # By name, the class comes from the snapshot of the user's code and its annotations stay unevaluated.
    if hasattr(sys.modules.get(module), name):
        entry_point = f"{module}:{name}"
    return bytes(
        cloudpickle.dumps(dataclasses.replace(registration, entry_point=entry_point, vector_entry_point=None))
    )
