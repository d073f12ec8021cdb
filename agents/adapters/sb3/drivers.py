"""The two ``learn()`` loops of Stable-Baselines3, as objects that advance one step at a time.

Observations and actions here are batches of one, as a model's buffers take them. The order of every draw and
every update is that of ``learn()``, and the tests compare the weights.
"""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import obs_as_tensor

from ...core.state import Stateful, check_state, register_state
from .logs import get_log_interval, start_model_log
from .models import detach_distributions, truncate_stored_episodes
from .streams import GlobalStreams


@register_state("sb3_action_sample")
@dataclass(slots=True)
class ActionSample(Stateful):
    obs: Any
    action: Any  # for the environment
    buffer_action: Any  # unclipped, or scaled to [-1, 1]
    value: Any = None
    log_probability: Any = None


def is_same_batch(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return all(np.array_equal(part, second[key]) for key, part in first.items())
    return np.array_equal(first, second)


class Driver(Stateful, ABC):
    """Trains ``model``. Its schedules end when ``model.num_timesteps`` reaches ``total_timesteps``."""

    model: Any
    total_timesteps: int
    streams: GlobalStreams
    _rollout_steps: int = 0
    _expected_obs: Any = None  # the result of the last step; None if that step ended an episode
    _episode_return: float = 0.0
    _episode_length: int = 0

    def __init__(self, model: Any, total_timesteps: int, streams: GlobalStreams) -> None:
        self.model, self.total_timesteps, self.streams = model, total_timesteps, streams
        self._prepare_for_acting()

    def restore_state(self) -> None:
        check_state(self.total_timesteps > 0, "total_timesteps must be positive")

    @abstractmethod
    def sample_action(self, obs: Any) -> ActionSample: ...

    @abstractmethod
    def evaluate_action(self, obs: Any, action: Any) -> ActionSample:
        """Return what ``sample_action`` would have, had it drawn ``action``."""

    def record_step(
        self, sample: ActionSample, reward: float, next_obs: Any, has_ended: bool, is_timeout: bool
    ) -> None:
        """Store a step, and train if that is due."""
        model = self.model
        start_model_log(model)
        if self._expected_obs is not None and not is_same_batch(self._expected_obs, sample.obs):
            # Another learner played in between, or the environment was reset.
            self._truncate_episode()
            self._expected_obs = None
        if self._expected_obs is None:
            self._episode_return, self._episode_length = 0.0, 0
        self._store_step(sample, reward, next_obs, has_ended, is_timeout)
        self._expected_obs = None if has_ended else next_obs
        self._episode_return += reward
        self._episode_length += 1
        if has_ended:
            model.ep_info_buffer.append({"r": self._episode_return, "l": self._episode_length})
        self._rollout_steps += 1
        model.num_timesteps += 1
        # Schedules read this attribute, which has no public setter.
        model._current_progress_remaining = max(1 - model.num_timesteps / self.total_timesteps, 0.0)
        self._finish_step(next_obs, has_ended)
        if model.num_timesteps == self.total_timesteps + 1 and model.lr_schedule(0.0) <= 0:
            warnings.warn(
                f"{type(model).__name__} has used its total_timesteps: its learning rate stays 0",
                stacklevel=3,
            )

    @abstractmethod
    def _truncate_episode(self) -> None:
        """Treat the last stored step as the end of a truncated episode."""

    @abstractmethod
    def _store_step(
        self, sample: ActionSample, reward: float, next_obs: Any, has_ended: bool, is_timeout: bool
    ) -> None: ...

    @abstractmethod
    def _finish_step(self, next_obs: Any, has_ended: bool) -> None: ...

    def _resample_noise(self) -> None:
        """State-dependent exploration draws new noise for each rollout, and at set intervals within it."""
        model, step_count = self.model, self._rollout_steps
        if model.use_sde and step_count == 0:
            model.policy.reset_noise(1)
        if model.use_sde and model.sde_sample_freq > 0 and step_count % model.sde_sample_freq == 0:
            model.policy.reset_noise(1)

    def _dump_logs_if_due(self, event_count: int) -> None:
        if self.model.logger.output_formats and event_count % get_log_interval(self.model) == 0:
            self.model.dump_logs()

    def _train_model(self, **settings: int) -> None:
        self._rollout_steps = 0
        try:
            with self.streams.activate_all():
                self.model.train(**settings)
        finally:
            self._prepare_for_acting()

    def _prepare_for_acting(self) -> None:
        self.model.policy.set_training_mode(False)
        detach_distributions(self.model.policy)


@register_state("sb3_on_policy_driver")
class OnPolicyDriver(Driver):
    """PPO and A2C."""

    def sample_action(self, obs: Any) -> ActionSample:
        policy, space = self.model.policy, self.model.action_space
        with self.streams.activate_torch(), torch.no_grad():
            self._resample_noise()
            drawn, value, log_probability = policy(self._to_tensor(obs))
        action = buffer_action = drawn.cpu().numpy()
        if isinstance(space, spaces.Box):
            action = (
                policy.unscale_action(action) if policy.squash_output else action.clip(space.low, space.high)
            )
        return ActionSample(obs, action, buffer_action, value, log_probability)

    def evaluate_action(self, obs: Any, action: Any) -> ActionSample:
        policy = self.model.policy
        buffer_action = policy.scale_action(action) if policy.squash_output else action
        with torch.no_grad():
            value, log_probability, _ = policy.evaluate_actions(
                self._to_tensor(obs), self._to_tensor(buffer_action).float()
            )
        return ActionSample(obs, action, buffer_action, value, log_probability)

    def _truncate_episode(self) -> None:
        if self._rollout_steps:
            buffer = self.model.rollout_buffer
            buffer.rewards[buffer.pos - 1] += self._predict_discounted_value(self._expected_obs)

    def _store_step(
        self, sample: ActionSample, reward: float, next_obs: Any, has_ended: bool, is_timeout: bool
    ) -> None:
        buffer = self.model.rollout_buffer
        if self._rollout_steps == 0:
            buffer.reset()
        rewards = np.array([reward], np.float32)
        if is_timeout:
            rewards += self._predict_discounted_value(next_obs)
        is_start = np.array([self._expected_obs is None])
        buffer.add(sample.obs, sample.buffer_action, rewards, is_start, sample.value, sample.log_probability)

    def _finish_step(self, next_obs: Any, has_ended: bool) -> None:
        buffer = self.model.rollout_buffer
        if buffer.full:
            buffer.compute_returns_and_advantage(self._predict_value(next_obs), np.array([has_ended]))
            self._dump_logs_if_due(self.model.num_timesteps // self.model.n_steps)
            self._train_model()

    def _to_tensor(self, batch: Any) -> Any:
        return obs_as_tensor(batch, self.model.device)

    def _predict_value(self, obs: Any) -> Any:
        with torch.no_grad():
            return self.model.policy.predict_values(self._to_tensor(obs))

    def _predict_discounted_value(self, obs: Any) -> float:
        return float(self.model.gamma * self._predict_value(obs))


@register_state("sb3_off_policy_driver")
class OffPolicyDriver(Driver):
    """DQN, SAC, TD3 and DDPG."""

    _rollout_episodes: int = 0

    def __init__(self, model: Any, total_timesteps: int, streams: GlobalStreams) -> None:
        super().__init__(model, total_timesteps, streams)
        self._truncate_episode()  # a pretrained model can have stopped within an episode

    def sample_action(self, obs: Any) -> ActionSample:
        model = self.model
        model._last_obs = obs
        with self.streams.activate_all(), torch.no_grad():
            self._resample_noise()
            return ActionSample(obs, *model._sample_action(model.learning_starts, model.action_noise))

    def evaluate_action(self, obs: Any, action: Any) -> ActionSample:
        is_box = isinstance(self.model.action_space, spaces.Box)
        return ActionSample(obs, action, self.model.policy.scale_action(action) if is_box else action)

    def _truncate_episode(self) -> None:
        truncate_stored_episodes(self.model.replay_buffer)

    def _store_step(
        self, sample: ActionSample, reward: float, next_obs: Any, has_ended: bool, is_timeout: bool
    ) -> None:
        infos = [{"TimeLimit.truncated": is_timeout}]
        self.model.replay_buffer.add(
            sample.obs, next_obs, sample.buffer_action, np.array([reward]), np.array([has_ended]), infos
        )

    def _finish_step(self, next_obs: Any, has_ended: bool) -> None:
        model = self.model
        model._on_step()  # DQN updates its target network and its exploration rate here.
        if has_ended:
            self._rollout_episodes += 1
            model._episode_num += 1
            if model.action_noise is not None:
                model.action_noise.reset()
            self._dump_logs_if_due(model._episode_num)
        counts_steps = model.train_freq.unit == TrainFrequencyUnit.STEP
        if (self._rollout_steps if counts_steps else self._rollout_episodes) >= model.train_freq.frequency:
            gradient_steps = model.gradient_steps if model.gradient_steps >= 0 else self._rollout_steps
            self._rollout_steps = self._rollout_episodes = 0
            if model.num_timesteps > model.learning_starts and gradient_steps:
                self._train_model(batch_size=model.batch_size, gradient_steps=gradient_steps)
