"""A Stable-Baselines3 model as a learner with ``act`` and ``update``."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from ...core.actions import ActionValidator
from ...core.state import Derived, Stateful, check_state, register_state
from ...core.validation import check_count, check_finite, check_reward
from .drivers import ActionSample, Driver, OffPolicyDriver, OnPolicyDriver, is_same_batch
from .logs import DeferredLogger
from .models import check_zero_based
from .streams import GlobalStreams

# DQN's exploration is spread over a share of the run, so a run of unknown length needs a nominal one.
DEFAULT_TIMESTEPS = 100_000
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_DRIVER_CLASSES: dict[Any, type[Driver]] = {
    OnPolicyAlgorithm.collect_rollouts: OnPolicyDriver,
    OffPolicyAlgorithm.collect_rollouts: OffPolicyDriver,
}


@register_state("sb3_agent")
class SB3Agent(Stateful):
    """Trains ``model`` step by step, as ``model.learn(total_timesteps, reset_num_timesteps=False)`` would.

    Args:
        model: PPO, A2C, DQN, SAC, TD3 or DDPG, built on one environment with the right spaces. That
            environment is never stepped.
        total_timesteps: how many further steps of its own the model's schedules span. Needed if the learning
            rate or the clip range has a schedule. Otherwise it only sets DQN's exploration
            schedule, and is 100,000.
        name: its name in selectors' tables and errors.
    """

    needs_prompt_rewards = True

    model: BaseAlgorithm
    name: str
    action_space: spaces.Space[Any]
    _driver: Driver
    _sample: ActionSample | None
    _is_seeded: bool
    _predict_streams: GlobalStreams
    _predict_space: spaces.Space[Any]
    _validator: Derived[ActionValidator]

    def __init__(
        self, model: BaseAlgorithm, total_timesteps: int | None = None, *, name: str | None = None
    ) -> None:
        _check_model(model, total_timesteps)
        step_count = check_count(
            "total_timesteps", DEFAULT_TIMESTEPS if total_timesteps is None else total_timesteps
        )
        self.model = model
        self.name = name or f"{type(model).__name__}(learning_rate={model.lr_schedule(1.0):.3g})"
        # Models built on one environment share its action space, and they sample from it.
        model.action_space = copy.deepcopy(model.action_space)
        self.action_space = copy.deepcopy(model.action_space)
        if not model._custom_logger:
            model.set_logger(DeferredLogger())
        self._validator = ActionValidator(self.action_space)
        self._sample = None
        driver_class = _DRIVER_CLASSES[type(model).collect_rollouts]  # type: ignore[attr-defined]
        self._driver = driver_class(model, model.num_timesteps + step_count, GlobalStreams())
        self._is_seeded = model.seed is not None
        self._set_seed(int(np.random.default_rng().integers(2**31)) if model.seed is None else model.seed)
        if model.seed == torch.initial_seed():
            # The model has just seeded the global generators: continue from their state, as learn() would.
            self._driver.streams = GlobalStreams()

    def restore_state(self) -> None:
        check_state(self._driver.model is self.model, "the driver belongs to another model")
        self._validator = ActionValidator(self.action_space)

    @property
    def requires_episodes(self) -> bool:
        """Whether the model values later rewards, so that selectors must compare whole episodes."""
        return bool(self.model.gamma > 0)  # type: ignore[attr-defined]

    def act(self, obs: Any) -> Any:
        self._sample = self._driver.sample_action(self._to_batch(obs))
        action = self._sample.action.reshape(self.action_space.shape)
        return (
            int(action)
            if isinstance(self.action_space, spaces.Discrete)
            else action.astype(self.action_space.dtype)
        )

    def update(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any = None,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """Store the step, and train when that is due. With no ``next_obs``, the step is a whole episode."""
        reward = check_reward(reward)
        if abs(reward) > _FLOAT32_MAX:
            raise ValueError(f"reward {reward:g} is too large for the model's 32-bit floats")
        self._validator.check_action(obs, action)
        batch, actions = self._to_batch(obs), np.array([action], self.action_space.dtype)
        next_batch = batch if next_obs is None else self._to_batch(next_obs)
        terminated = bool(terminated) or next_obs is None
        sample, self._sample = self._sample, None
        if sample is None or not (
            is_same_batch(sample.obs, batch) and is_same_batch(sample.action.ravel(), actions.ravel())
        ):
            sample = self._driver.evaluate_action(batch, actions)
        is_timeout = bool(truncated) and not terminated
        self._driver.record_step(sample, reward, next_batch, terminated or is_timeout, is_timeout)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """Call the model's ``predict``, with random streams separate from training's and the user's."""
        if deterministic:
            return self.model.predict(observation, state, episode_start, deterministic)
        training_space, self.model.action_space = self.model.action_space, self._predict_space
        try:
            with self._predict_streams.activate_all():
                return self.model.predict(observation, state, episode_start, deterministic)
        finally:
            self.model.action_space = training_space

    def seed_if_unseeded(self, seed: int) -> None:
        """Seed its later draws. Only the model's own ``seed`` determines its initial weights."""
        if not self._is_seeded:
            self._is_seeded = True
            self._set_seed(seed % 2**32)

    def __repr__(self) -> str:
        return f"SB3Agent({self.name})"

    def _set_seed(self, seed: int) -> None:
        self._driver.streams = GlobalStreams(seed)
        self.model.action_space.seed(seed)
        predict_seed = int(np.random.default_rng([seed, 1]).integers(2**31))
        self._predict_streams = GlobalStreams(predict_seed)
        self._predict_space = copy.deepcopy(self.action_space)
        self._predict_space.seed(predict_seed)

    def _to_batch(self, obs: Any) -> Any:
        """Return a copy of one observation, as a batch of one in the model's layout."""
        space = self.model.observation_space
        if isinstance(space, spaces.Dict) and not (isinstance(obs, dict) and obs.keys() == space.keys()):
            raise ValueError(f"observation must be a dict with the keys {list(space.keys())}")
        tensor, is_batch = self.model.policy.obs_to_tensor(obs)
        if is_batch:
            raise ValueError(f"observation has the wrong shape: expected one from {space}, not a batch")
        if isinstance(tensor, dict):
            return {key: _to_valid_array(part, space[key]) for key, part in tensor.items()}  # type: ignore[index]
        return _to_valid_array(tensor, space)


def _to_valid_array(tensor: torch.Tensor, space: spaces.Space[Any]) -> Any:
    values = tensor.cpu().numpy()
    check_finite(values)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and values[0] not in space:
        raise ValueError(f"observation {values[0]} is not in {space}")
    return values


def _check_model(model: Any, total_timesteps: int | None) -> None:
    if getattr(type(model), "collect_rollouts", None) not in _DRIVER_CLASSES:
        raise ValueError(
            "model must be a Stable-Baselines3 model that collects steps as PPO or DQN does "
            f"(SB3Selector takes others), got {model!r}"
        )
    if model.n_envs != 1:
        raise ValueError(
            f"model was built on {model.n_envs} environments, but SB3Agent plays one: use SB3Selector"
        )
    if model.get_vec_normalize_env() is not None:
        raise ValueError(
            "VecNormalize would be bypassed: wrap the environment that you step in "
            "gymnasium.wrappers.NormalizeObservation, or use SB3Selector"
        )
    check_zero_based(model.action_space, "action")
    check_zero_based(model.observation_space, "observation")
    # A schedule with a warm-up can have equal values at both ends.
    progress_values = np.linspace(0, 1, 21).tolist()
    schedules = [getattr(model, name, None) for name in ("lr_schedule", "clip_range", "clip_range_vf")]
    if total_timesteps is None and any(
        len(set(map(each, progress_values))) > 1 for each in schedules if each
    ):
        raise ValueError("the model has a schedule, so it needs total_timesteps=")
