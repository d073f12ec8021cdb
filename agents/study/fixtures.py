"""Adversarial learners and wrappers that test a selector, for the ``leaderboard`` study and your own."""

import math
from collections.abc import Iterable
from typing import Any

from ..learners.oful import OFUL


class BlackBoxWrapper:
    """Hides every capability of a learner except ``act``, ``update`` and seeding."""

    def __init__(self, learner: Any) -> None:
        self._learner = learner
        self.name = f"black-box {learner!r}"

    def act(self, obs: Any) -> Any:
        return self._learner.act(obs)

    def update(self, *transition: Any) -> None:
        self._learner.update(*transition)

    def seed_if_unseeded(self, seed: int) -> None:
        self._learner.seed_if_unseeded(seed)


class RewardMinimizingOFUL(OFUL):
    """Fits the same model as OFUL, but selects the action that minimises the reward."""

    def act(self, obs: Any, mask: Any = None) -> int:
        return super().act(-obs, mask)


class UnderstatedBoundOFUL(OFUL):
    """Reports a regret bound of 0.01 sqrt(``plays``), even if its model is misspecified."""

    def regret_bound(self) -> float:
        return 0.01 * math.sqrt(self.plays)


def wrap_black_boxes(learners: Iterable[Any]) -> list[BlackBoxWrapper]:
    return [BlackBoxWrapper(learner) for learner in learners]
