"""Checks of Stable-Baselines3 models, and operations on their weights and buffers."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from ...core.validation import check_list

MAX_MODELS = 1000


def check_models(models: Any) -> dict[str, BaseAlgorithm]:
    """Return the models of a list or a dict by name. A model in a list is named as in ``0_PPO``."""
    values = check_list("models", models.values() if isinstance(models, Mapping) else models, MAX_MODELS)
    if not values:
        raise ValueError(f"models must be a list or a dict of 1 to {MAX_MODELS:,} models, got {models!r}")
    names = (
        list(models)
        if isinstance(models, Mapping)
        else [f"{index}_{type(model).__name__}" for index, model in enumerate(values)]
    )
    for name, model in zip(names, values, strict=True):
        if not isinstance(name, str) or not name:
            raise ValueError(f"a model's name must be a non-empty string, got {name!r}")
        if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
            raise ValueError(
                f"model {name!r} must be an on-policy or off-policy Stable-Baselines3 model, got {model!r}"
            )
        check_zero_based(model.action_space, "action")
        check_zero_based(model.observation_space, "observation")
    if len(set(map(id, values))) < len(values):
        raise ValueError("models holds the same model twice")
    return dict(zip(names, values, strict=True))


def prepare_env(env: Any, models: Mapping[str, BaseAlgorithm]) -> VecEnv:
    """Wrap ``env`` as a model's constructor would, and check that it fits every model."""
    if not isinstance(env, VecEnv | gym.Env):
        raise ValueError(f"vec_env must be a Stable-Baselines3 VecEnv, as from make_vec_env(), got {env!r}")
    vec_env = BaseAlgorithm._wrap_env(env)
    for name, model in models.items():
        for model_key, env_key in [("n_envs", "num_envs"), ("observation_space",) * 2, ("action_space",) * 2]:
            if (expected := getattr(model, model_key)) != (actual := getattr(vec_env, env_key)):
                raise ValueError(
                    f"model {name!r} has {model_key}={expected}, but vec_env has {actual}: "
                    "build or load every model with vec_env"
                )
    return vec_env


def check_zero_based(space: spaces.Space[Any], role: str) -> None:
    """Stable-Baselines3 ignores ``start``. ``role`` is "action" or "observation"."""
    for subspace in space.values() if isinstance(space, spaces.Dict) else [space]:
        if isinstance(subspace, spaces.Discrete | spaces.MultiDiscrete) and np.any(subspace.start):
            raise ValueError(
                f"the {role} space {subspace} has start={subspace.start}, but Stable-Baselines3 counts from "
                f"0: shift it with gymnasium.wrappers.Transform{role.title()}"
            )


def truncate_stored_episodes(buffer: Any) -> None:
    """Mark the last rows of a replay buffer as ends of episodes, because the next rows do not follow them.

    N-step returns, hindsight goals and ``optimize_memory_usage`` read across consecutive rows.
    """
    if buffer is None or not buffer.size():
        return
    if isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings(action="ignore"):  # it always warns that it truncates
            buffer.truncate_last_trajectory()
    elif buffer.handle_timeout_termination or buffer.optimize_memory_usage:
        is_unfinished = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1] = 1
        buffer.timeouts[buffer.pos - 1, is_unfinished] = buffer.handle_timeout_termination


def share_replay_buffers(models: Iterable[Any]) -> None:
    """Give models whose replay buffers sample alike one buffer: the fullest, or else the largest.

    A model keeps a buffer that holds data already, or that is of a custom class.
    """
    groups: dict[tuple[Any, ...], list[Any]] = {}
    for model in models:
        buffer = getattr(model, "replay_buffer", None)
        if type(buffer) in (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer):
            names = ("device", "handle_timeout_termination", "optimize_memory_usage", "n_steps", "gamma")
            key = (type(buffer), *(getattr(buffer, name, None) for name in names))
            groups.setdefault(key, []).append(model)
    for group in groups.values():
        shared = max(
            (model.replay_buffer for model in group), key=lambda each: (each.size(), each.buffer_size)
        )
        for model in group:
            if not model.replay_buffer.size():
                model.replay_buffer = shared


def copy_weights(source: BaseAlgorithm, target: BaseAlgorithm) -> bool:
    """Give ``target`` the weights of ``source`` and empty optimizer states, if their networks are alike."""
    policies = source.policy, target.policy
    # A module's repr lists its class, and its layers with their sizes and activations.
    layouts = [
        (repr(policy), policy.squash_output, [value.shape for value in policy.state_dict().values()])
        for policy in policies
    ]
    if layouts[0] != layouts[1]:
        return False
    target.policy.load_state_dict(source.policy.state_dict())
    for module in target.policy.modules():
        if isinstance(optimizer := getattr(module, "optimizer", None), torch.optim.Optimizer):
            optimizer.state.clear()
    return True


def detach_distributions(policy: torch.nn.Module) -> None:
    """Drop the autograd graph that training leaves in a policy, which ``copy.deepcopy`` would reject."""
    for module in policy.modules():
        distribution = getattr(module, "action_dist", None)
        if isinstance(distribution, Distribution):
            for name, value in vars(distribution).items():
                if isinstance(value, torch.Tensor):
                    setattr(distribution, name, value.detach())
                elif name in ("distribution", "weights_dist"):  # rebuilt before each use
                    setattr(distribution, name, None)
