"""Training an agent on a log or a labelled table, and saving it with its encoder."""

import copy
import os
from typing import Any

import numpy as np

from ..encoding.agent import RequestAgent
from ..encoding.requests import RequestEncoder
from ..storage.files import save
from .baselines import create_default_agent
from .classification import LabelledTable
from .log import Log
from .warm_start import observe_rows

_MAX_TABLE_OBSERVATION_COUNT = 200_000


def save_log_agent(log: Log, path: str | os.PathLike[str], seed: int, keep_order: bool) -> None:
    agent = create_default_agent(log.n_actions if len(log.observation_shape) == 1 else None, seed)
    rows = np.arange(len(log)) if keep_order else np.random.default_rng(seed).permutation(len(log))
    observe_rows(agent, log, rows, log.actions)
    _save_with_encoder(agent, log.select_layout(agent).encoder, path)


def save_table_agent(table: LabelledTable, path: str | os.PathLike[str]) -> None:
    """The label gives the reward of every action, so the agent observes them all."""
    action_count = len(table.classes)
    agent = create_default_agent(action_count, seed=0)
    rows = np.random.default_rng(0).permutation(len(table.labels))
    for row in rows[: _MAX_TABLE_OBSERVATION_COUNT // action_count]:
        for action in range(action_count):
            agent.observe(table.features[row], action, float(action == table.labels[row]))
    _save_with_encoder(agent, table.encoder, path)


def _save_with_encoder(agent: Any, encoder: RequestEncoder | None, path: str | os.PathLike[str]) -> None:
    save(agent if encoder is None else RequestAgent(agent, copy.deepcopy(encoder)), path)
