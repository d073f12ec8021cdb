"""Acting on the batches of observations that Stable-Baselines3 passes to ``predict``."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from .signatures import accepts_arguments


def predict_with_agent(
    agent: Any, observation: Any, state: Any, episode_start: Any, deterministic: bool
) -> Any:
    """Any agent's ``predict``: its own if it has that of Stable-Baselines3, or else the ``act`` of a copy."""
    arguments = {"state": state, "episode_start": episode_start, "deterministic": deterministic}
    if hasattr(agent, "predict") and accepts_arguments(agent.predict, observation, **arguments):
        return agent.predict(observation, **arguments)
    return act_on_batch(copy.deepcopy(agent).act, observation, episode_start), state


def act_on_batch(act: Callable[[Any], Any], observation: Any, episode_start: Any) -> Any:
    """An array with the action for one observation, or with those for a batch.

    Agents know no observation space. So a batch is whatever comes with an ``episode_start`` for each of its
    rows, has three axes without being an image, or has two where the agent reads one context vector.
    """
    if _is_batch(observation, episode_start):
        return np.array([act(obs) for obs in _split_batch(observation)])
    try:
        action = act(observation)
    except ValueError as error:
        if getattr(observation, "ndim", 0) != 2:
            raise
        try:
            return np.array([act(obs) for obs in observation])
        except ValueError:
            raise error from None
    return action if isinstance(action, dict | tuple) else np.array(action)


def _is_batch(observation: Any, episode_start: Any) -> bool:
    if isinstance(observation, np.ndarray) and episode_start is None:
        return observation.ndim == 3 and observation.dtype != np.uint8
    while isinstance(observation, dict | tuple):
        observation = next(iter(observation.values() if isinstance(observation, dict) else observation))
    return np.ndim(episode_start) == 1 and np.shape(observation)[:1] == np.shape(episode_start)


def _split_batch(batch: Any) -> list[Any]:
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in _split_batch(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(_split_batch, batch), strict=True))
    return list(batch)
