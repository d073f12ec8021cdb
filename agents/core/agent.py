"""The base class of the built-in agents. Users' agents do not need it."""

import copy
import weakref
from abc import ABC, abstractmethod
from typing import Any

from .batches import act_on_batch
from .sampling import RandomStream
from .state import Stateful

# The random numbers of ``predict`` are kept outside the agents, so that predicting changes nothing in one.
_predict_streams: weakref.WeakKeyDictionary[BaseAgent, RandomStream] = weakref.WeakKeyDictionary()


class BaseAgent(Stateful, ABC):
    _random: RandomStream

    def __init__(self, seed: int | None) -> None:
        self._random = RandomStream(seed)

    @abstractmethod
    def act(self, obs: Any, mask: Any = None) -> Any:
        """Propose an action, among those where ``mask`` is True if one is given."""

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's ``predict``: what the agent would play now, for one observation or a batch.

        The agent stays exactly as it was. With ``deterministic``, every call uses the same random numbers.
        """
        agent_copy = self._copy_for_prediction()
        fixed_seed = int(self._random.draw * 2**53)
        if not deterministic and self not in _predict_streams:
            _predict_streams[self] = RandomStream(fixed_seed)

        def act(obs: Any) -> Any:
            agent_copy._random = RandomStream(
                fixed_seed if deterministic else _predict_streams[self].spawn_seed()
            )
            return agent_copy.act(obs)

        return act_on_batch(act, observation, episode_start), state

    def seed_if_unseeded(self, seed: int) -> None:
        if not self._random.seeded:
            self._random = RandomStream(seed)

    def reseed(self) -> None:
        """Draw from fresh entropy from now on, so that copies in several processes make independent draws."""
        self._random = RandomStream(None)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self._get_display_settings().items())
        return f"{type(self).__name__}({settings})"

    def _copy_for_prediction(self) -> BaseAgent:
        """Return a copy that may act. A shallow copy suffices if ``act`` changes only ``_random``."""
        return copy.deepcopy(self)

    def _get_display_settings(self) -> dict[str, Any]:
        """Return the settings that distinguish this agent within a pool."""
        return {}
