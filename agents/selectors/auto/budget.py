"""The rounds that a source of the black-box policy plays regardless of its proposal's value."""

import numpy as np

from ...core.arrays import Bools, Floats, extend_array
from ...core.state import Derived, Stateful, check_shape, register_state
from .black_box_config import BlackBoxConfig


@register_state("forced_round_budget")
class ForcedRoundBudget(Stateful):
    """Schedules forced rounds. Their cost is their estimated regret, in noise stds.

    After t rounds, each of M sources may have spent base_budget sqrt(t) / M, and a round costs at least
    ``min_round_cost``. A learner that learns only from its own proposals gets up to
    learning_budget sqrt(t) / M more, but no more than its share of the summed shortfall of the best proposal
    to the best action.
    """

    spent: Floats
    _config: BlackBoxConfig
    _start_round: int
    _shortfall_sum: float
    # The source whose budget first exceeds what it has spent, and the round in which that happens.
    next_source: Derived[int]
    next_round: Derived[float]
    _eligible: Derived[Bools]
    _learning_sources: Derived[list[int]]

    def __init__(self, config: BlackBoxConfig, start_round: int) -> None:
        self._config, self._start_round = config, start_round
        self.spent, self._shortfall_sum = np.empty(0), 0.0

    def restore_state(self) -> None:
        """The policy then calls ``set_sources``."""
        check_shape("spent", self.spent, None)

    def add_sources(self, count: int) -> None:
        self.spent = extend_array(self.spent, len(self.spent) + count, 0.0)

    def start_trial(self, source: int) -> None:
        """Give a new source credit for ``trial_rounds`` rounds. It is due at once, as with no credit."""
        self.spent[source] = -self._config.trial_rounds * self._config.min_round_cost

    def set_sources(self, eligible: Bools, learning_sources: list[int]) -> None:
        self._eligible, self._learning_sources = eligible, learning_sources
        self._schedule_next_round()

    def record_round(self, source: int, cost: float) -> None:
        self.spent[source] += self._config.min_round_cost if self.spent[source] < 0 else cost
        self._schedule_next_round()

    def limit_spent(self, max_spent: float) -> None:
        self.spent = np.minimum(self.spent, max_spent)
        self._schedule_next_round()

    def record_shortfall(self, shortfall: float) -> None:
        self._shortfall_sum += shortfall
        self._schedule_next_round()

    def _schedule_next_round(self) -> None:
        config, spent = self._config, np.maximum(self.spent, 0.0) * self._eligible.sum()
        due_rounds = (spent / config.base_budget) ** 2
        if learning := self._learning_sources:
            capped_rounds = (spent[learning] / (config.base_budget + config.learning_budget)) ** 2
            uncovered = np.maximum(spent[learning] - self._shortfall_sum, 0.0)
            due_rounds[learning] = np.maximum(capped_rounds, (uncovered / config.base_budget) ** 2)
        self.next_source = int(np.where(self._eligible, due_rounds, np.inf).argmin())
        self.next_round = self._start_round + float(due_rounds[self.next_source])
