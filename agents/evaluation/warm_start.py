"""Starting an agent from a log of earlier decisions."""

import numpy as np

from ..core.arrays import Ints
from ..core.protocols import Observes
from ..encoding.agent import count_declared_actions
from ..tables.formats import Source
from ..tables.names import format_names
from .log import Log
from .log_actions import MAX_ACTION_COUNT
from .log_reader import read_log


def warm_start(agent: Observes, log: Log | Source) -> None:
    """Pass every logged decision that has a reward to ``agent.observe``. None counts as the agent's play.

    ``log`` is a decision log, or the result of ``read_log`` for any other file.
    """
    if not isinstance(agent, Observes):
        raise ValueError(f"{type(agent).__name__} has no observe method, so it cannot learn from a log.")
    is_decision_log = not isinstance(log, Log)
    if not isinstance(log, Log):
        log = read_log(log, uniform=True)  # learning needs no propensities
        if not all(name.isdecimal() for name in log.action_names):
            raise ValueError(
                "The log's actions are names, not indices. "
                "Pass read_log(path), whose action_names give their order."
            )
    actions = _map_action_indices(agent, log, is_decision_log)
    # A row with the highest action goes first, so that an agent with too few actions fails unchanged.
    first_row = int(actions.argmax())
    observe_rows(agent, log, np.r_[first_row, :first_row, first_row + 1 : len(log)], actions)


def observe_rows(agent: Observes, log: Log, rows: Ints, actions: Ints) -> None:
    for block, observations in log.select_layout(agent).iterate_blocks(rows):
        for row, obs in zip(block.tolist(), observations, strict=True):
            agent.observe(obs, actions.item(row), log.rewards.item(row))


def _map_action_indices(agent: Observes, log: Log, are_indices: bool) -> Ints:
    """Numbers such as 0, 2, 3 are the agent's own indices, unless it has exactly one action for each."""
    action_count = count_declared_actions(agent)
    if not log.has_ambiguous_indices or (action_count == log.n_actions and not are_indices):
        return log.actions
    numbers = list(map(int, log.action_names))
    if (action_count is None and not are_indices) or max(numbers) >= (action_count or MAX_ACTION_COUNT):
        raise ValueError(
            f"The log's actions {format_names(log.action_names)} are not the agent's indices. "
            "Pass read_log(path, action_names=[...]), with the agent's actions in order."
        )
    return np.array(numbers)[log.actions]
