"""Pools of Stable-Baselines3 models."""

import contextlib
import copy
import random
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import stable_baselines3
from stable_baselines3.common.base_class import BaseAlgorithm

from ...core.sampling import RandomStream
from ...core.validation import check_count, check_list, check_number
from .agent import SB3Agent
from .models import MAX_MODELS
from .streams import GlobalStreams

ALGORITHMS = ("PPO", "A2C", "DQN", "SAC", "TD3", "DDPG")
DEFAULT_RATES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)


def learning_rates(
    env: gym.Env[Any, Any] | str,
    rates: Iterable[float] = DEFAULT_RATES,
    *,
    algorithm: type[BaseAlgorithm] | str = "PPO",
    total_timesteps: int | None = None,
    seed: int | None = None,
    **settings: Any,
) -> list[SB3Agent]:
    """Create one model for each learning rate, each with its own seed. Further keywords go to every model.

    Only the spaces of ``env`` are used. Neither it nor the global random generators are changed.
    """
    checked_rates = [
        check_number("a rate", rate, exclusive=True) for rate in check_list("rates", rates, MAX_MODELS)
    ]
    check_count("the number of rates", len(checked_rates))
    if "learning_rate" in settings:
        raise ValueError("this pool sets learning_rate itself")
    if isinstance(algorithm, str) and algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be a class or one of {', '.join(ALGORITHMS)}, got {algorithm!r}")
    model_class: Any = getattr(stable_baselines3, algorithm) if isinstance(algorithm, str) else algorithm
    with gym.make(env) if isinstance(env, str) else contextlib.nullcontext(env) as source:
        spaces_env = _SpacesOnlyEnv(source)
    is_dict = isinstance(spaces_env.observation_space, gym.spaces.Dict)
    settings = {"policy": "MultiInputPolicy" if is_dict else "MlpPolicy", "device": "cpu", **settings}
    seeds, python_state = RandomStream(seed), random.getstate()
    agents = []
    try:
        with GlobalStreams().activate_all():  # Building a model reseeds all three global generators.
            for rate in checked_rates:
                model_settings = copy.deepcopy(settings)  # action noise has a state
                model = model_class(
                    env=_SpacesOnlyEnv(spaces_env),
                    learning_rate=rate,
                    seed=seeds.spawn_seed(),
                    **model_settings,
                )
                agents.append(SB3Agent(model, total_timesteps))
    finally:
        random.setstate(python_state)
    return agents


class _SpacesOnlyEnv(gym.Env[Any, Any]):
    """An environment's spaces and nothing else, so that a model is cheap to copy and to pickle."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self.observation_space = env.observation_space
        self.action_space = copy.deepcopy(env.action_space)
