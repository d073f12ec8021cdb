"""An index rule on rewards alone, for arms whose mean reward still improves."""

import math

import numpy as np

from ...core.arrays import Bools, Floats, extend_array
from ...core.jit import compile_kernel
from ...core.state import Derived, Stateful, check_indices, check_shape, register_state
from .config import AutoSelectConfig

# Rows of the table, which has a column for each arm. The RECENT rows weight later rounds more.
ROUNDS, STEPS, MEAN, RECENT_MEAN, RECENT_VARIANCE, RECENT_LENGTH, BONUS_SCALE = range(7)
_ROW_COUNT = 7
_PARAMETER_NAMES = (
    "recency_exponent", "trend_coefficient", "std_error_coefficient", "learning_bonus_coefficient",
    "underexploration_coefficient", "warmup_rounds", "min_steps_coefficient", "min_rank_weight",
)  # fmt: skip


@register_state("reward_index")
class RewardIndex(Stateful):
    """Selects an arm that is below its minimum step count, or else the arm with the highest index.

    An arm's round k has weight about k^(recency_exponent - 1) in its recent statistics. With n rounds,

        index = recent mean + trend_coefficient max(recent mean - mean, 0) + bonus scale x bonus
        bonus = std_error_coefficient sqrt(u variance / n) + learning_bonus_coefficient reward std / n
        u = 1 + underexploration_coefficient ln(all steps / own steps).

    A deep RL agent shows no progress for thousands of steps. So in its first ``warmup_rounds`` rounds an arm
    gets at least min_steps_coefficient sqrt(all steps) x the longest round x (min_rank_weight + rank) steps,
    where rank goes from 0 for the worst recent mean to 1 for the best. A bonus scale of 0 excludes an arm.
    """

    next_arm: int
    _config: AutoSelectConfig
    _table: Floats
    _parameters: Derived[np.ndarray]  # one record of the config's fields

    def __init__(self, config: AutoSelectConfig, bonus_scales: list[float]) -> None:
        self._config, self.next_arm = config, 0
        self._table = np.zeros((_ROW_COUNT, len(bonus_scales)))
        self._table[BONUS_SCALE] = bonus_scales
        self.restore_state()

    def restore_state(self) -> None:
        check_shape("table", self._table, _ROW_COUNT, None)
        check_indices("next_arm", self.next_arm, self.arm_count)
        values = tuple(getattr(self._config, name) for name in _PARAMETER_NAMES)
        self._parameters = np.array([values], [(name, np.float64) for name in _PARAMETER_NAMES])

    @property
    def arm_count(self) -> int:
        return int(self._table.shape[1])

    def find_best_arm(self) -> int:
        """Return the arm with the best recent mean minus one standard error."""
        rounds, means, variances, scales = self._table[[ROUNDS, RECENT_MEAN, RECENT_VARIANCE, BONUS_SCALE]]
        played = (rounds > 0) & (scales > 0)
        lower_bounds = means - np.sqrt(
            variances.max() * self._config.recency_exponent / np.maximum(rounds, 1)
        )
        return int(np.where(played, lower_bounds, -np.inf).argmax()) if played.any() else self.next_arm

    def select_arm(self, eligible: Bools) -> int:
        table = self._table.copy()
        table[BONUS_SCALE] *= eligible
        return _select_arm(table, self._parameters)

    def record_reward(self, arm: int, reward: float, step_count: int) -> None:
        self.next_arm = _record_reward(self._table, self._parameters, arm, reward, step_count)

    def set_bonus_scale(self, arm: int, scale: float) -> None:
        """``arm`` may be ``arm_count``, which adds an arm."""
        self._table = extend_array(self._table, max(arm + 1, self.arm_count), 0.0)
        self._table[BONUS_SCALE, arm] = scale
        self.next_arm = _select_arm(self._table, self._parameters)


@compile_kernel
def _record_reward(table: Floats, parameters: np.ndarray, arm: int, reward: float, step_count: int) -> int:
    exponent = parameters[0].recency_exponent
    weight = exponent * step_count / (table[STEPS, arm] + exponent * step_count)
    deviation = reward - table[RECENT_MEAN, arm]
    table[ROUNDS, arm] += 1
    table[STEPS, arm] += step_count
    table[MEAN, arm] += (reward - table[MEAN, arm]) * step_count / table[STEPS, arm]
    table[RECENT_MEAN, arm] += weight * deviation
    table[RECENT_VARIANCE, arm] = (1 - weight) * (table[RECENT_VARIANCE, arm] + weight * deviation**2)
    table[RECENT_LENGTH, arm] += weight * (step_count - table[RECENT_LENGTH, arm])
    return _select_arm(table, parameters)


@compile_kernel
def _select_arm(table: Floats, parameters: np.ndarray) -> int:
    config = parameters[0]
    arm_count = total_steps = max_length = overall_mean = within_variance = between_squares = 0.0
    min_mean, max_mean = np.inf, -np.inf
    for arm in range(table.shape[1]):
        if table[BONUS_SCALE, arm]:
            if not table[ROUNDS, arm]:
                return arm
            recent_mean = table[RECENT_MEAN, arm]
            arm_count += 1
            total_steps += table[STEPS, arm]
            max_length = max(max_length, table[RECENT_LENGTH, arm])
            min_mean, max_mean = min(min_mean, recent_mean), max(max_mean, recent_mean)
            within_variance += (table[RECENT_VARIANCE, arm] - within_variance) / arm_count
            deviation = recent_mean - overall_mean
            overall_mean += deviation / arm_count
            between_squares += deviation * (recent_mean - overall_mean)
    reward_std = math.sqrt(within_variance + between_squares / arm_count)
    min_steps = config.min_steps_coefficient * max_length * math.sqrt(total_steps)
    best_arm, best_key = 0, (0.0, -np.inf, 0.0)
    for arm in range(table.shape[1]):
        scale = table[BONUS_SCALE, arm]
        if scale:
            rounds, steps, recent_mean = table[ROUNDS, arm], table[STEPS, arm], table[RECENT_MEAN, arm]
            rank = (recent_mean - min_mean) / (max_mean - min_mean) if max_mean > min_mean else 0.0
            step_deficit = scale * min_steps * (config.min_rank_weight + rank) / steps
            underexploration = 1 + config.underexploration_coefficient * math.log(total_steps / steps)
            std_error = math.sqrt(
                underexploration * (table[RECENT_VARIANCE, arm] + within_variance) / 2 / rounds
            )
            bonus = (
                config.std_error_coefficient * std_error
                + config.learning_bonus_coefficient * reward_std / rounds
            )
            trend = config.trend_coefficient * max(recent_mean - table[MEAN, arm], 0.0)
            priority = max(step_deficit, 1.0) if rounds < config.warmup_rounds else 1.0
            key = (priority, recent_mean + trend + scale * bonus, -rounds)
            if key > best_key:
                best_arm, best_key = arm, key
    return best_arm
