"""The settings for decisions whose reward never arrives."""

from dataclasses import dataclass

from ..core.state import Stateful, check_state, register_state
from ..core.validation import MAX_MAGNITUDE, check_number
from ..decisions.records import DecisionRecord

# Bounds the latency of the first request after an idle period; later calls continue the work.
MAX_TIMEOUTS_PER_CALL = 2_000


@register_state("reward_timeout")
@dataclass(frozen=True, slots=True)
class RewardTimeout(Stateful):
    seconds: float
    default_reward: float

    def restore_state(self) -> None:
        check_state(self.seconds > 0 and abs(self.default_reward) <= MAX_MAGNITUDE, "invalid reward timeout")

    def set_deadline(self, record: DecisionRecord, now: float) -> None:
        record.deadline, record.default_reward = now + self.seconds, self.default_reward


def create_timeout(reward_timeout: float | None, default_reward: float | None) -> RewardTimeout | None:
    if reward_timeout is None and default_reward is None:
        return None
    if reward_timeout is None or default_reward is None:
        raise ValueError(
            "reward_timeout and default_reward must be given together, "
            f"got reward_timeout={reward_timeout!r} and default_reward={default_reward!r}"
        )
    return RewardTimeout(
        check_number("reward_timeout", reward_timeout, exclusive=True),
        check_number("default_reward", default_reward, low=-MAX_MAGNITUDE, exclusive=True),
    )
