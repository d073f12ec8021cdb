"""The records that agents exchange."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from .state import Stateful, register_state


class Transition(NamedTuple):
    """One environment step: the arguments of ``update`` and ``observe``."""

    obs: Any
    action: Any
    reward: float
    next_obs: Any = None
    terminated: bool = False
    truncated: bool = False


@register_state("proposal")
@dataclass(slots=True)
class Proposal(Stateful):
    """A decision that awaits its reward. It is plain data, so a file or a database row can hold it.

    Attributes:
        learner_index: the learner that proposed ``action``; None for the selector's own action.
        selection_probability: the probability with which that learner was selected.
        policy_data: whatever else the selection policy needs when the reward arrives.
        children: the pending proposals of nested selectors.
        is_deferred: whether ``register_pending`` has counted it.
    """

    action: Any
    learner_index: int | None
    selection_probability: float = 1.0
    policy_data: Any = None
    children: dict[int, Proposal] | None = None
    is_deferred: bool = False


@register_state("episode")
@dataclass(slots=True)
class Episode(Stateful):
    """An episodic selector's round in progress."""

    first_proposal: Proposal
    total_reward: float = 0.0
    step_count: int = 0
