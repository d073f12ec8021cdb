"""Detecting a service that reports only its successes."""

import math
import warnings

from ..core.state import Stateful, register_state

_MIN_UNRESOLVED_COUNT = 100
_MIN_EQUAL_REWARD_COUNT = 5
_MIN_POSITIVE_REWARD_COUNT = 50
# The counts restart after this many decisions, so that old rewards do not hide a change in the reporting.
_WINDOW_SIZE = 100_000


@register_state("reward_monitor")
class RewardMonitor(Stateful):
    """Warns if most decisions lack a reward while the others' rewards are all equal, or all positive.

    The warning repeats each time the number of unresolved decisions has doubled.
    """

    unresolved_count: int = 0
    _decision_count: int = 0
    _reward_count: int = 0
    _min_reward: float = math.inf
    _max_reward: float = -math.inf
    _next_warning_count: int = _MIN_UNRESOLVED_COUNT

    def record_decision(self) -> None:
        if self._decision_count >= _WINDOW_SIZE:
            vars(self).clear()
        self._decision_count += 1
        self.unresolved_count += 1

    def record_reward(self, reward: float) -> None:
        self.unresolved_count -= 1
        self._reward_count += 1
        self._min_reward, self._max_reward = min(self._min_reward, reward), max(self._max_reward, reward)

    def warn_if_censored(self) -> None:
        unresolved_count, reward_count = self.unresolved_count, self._reward_count
        if unresolved_count < self._next_warning_count:
            return
        if self._min_reward == self._max_reward:
            is_censored = (
                _MIN_EQUAL_REWARD_COUNT <= reward_count <= unresolved_count and self._min_reward != 0
            )
            pattern = f"equal {self._min_reward:g}"
        else:
            is_censored = (
                _MIN_POSITIVE_REWARD_COUNT <= reward_count <= unresolved_count / 4 and self._min_reward > 0
            )
            pattern = "are positive"
        if is_censored:
            self._next_warning_count = 2 * unresolved_count
            warnings.warn(
                f"{unresolved_count:,} decisions have no reward, and all {reward_count:,} rewards {pattern}. "
                "An agent that learns only from successes cannot tell which action succeeds most often: pass "
                "reward_timeout= and default_reward= to LiveAgent, or resolve the other decisions too",
                RuntimeWarning,
                stacklevel=3,
            )
