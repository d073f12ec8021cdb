"""Evaluating agents that learn, by rejection replay of a log."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..core.arrays import Bools, Floats, Ints
from ..core.handle import LearnerHandle
from ..core.protocols import Agent
from ..core.requests import bind_request
from ..core.validation import check_action, check_count
from .candidates import needs_raw_requests
from .estimators import Z_95, Estimate, estimate_self_normalised_ips
from .log import Log

DEFAULT_REPEATS = 5
MAX_REPEATS = 1000
MIN_DEFAULT_HORIZON = 10_000
_RARE_CHOICE_SHARE = 0.05
_MIN_ROUND_COUNT = 30


@dataclass(frozen=True)
class AgentValue:
    """An agent's mean reward over its first ``rounds`` rounds, learning from scratch."""

    reward: Estimate
    rounds: float


def compute_acceptance_rate(propensities: Floats) -> float:
    """Return the probability that a row becomes one of the agent's rounds, whichever action it proposes.

    The minimum propensity would be exact, but one outlier would then discard most of the log. So the rarest
    5% of all choices may fall below the rate. Agents learn from those too rarely; the estimate still gives
    them their full weight.
    """
    return float(
        np.quantile(propensities, _RARE_CHOICE_SHARE, weights=1 / propensities, method="inverted_cdf")
    )


def count_rows_per_run(log: Log, repeats: int, horizon: int | None) -> int:
    """By default a run takes the share of a long log that lets DEFAULT_REPEATS runs cover it once."""
    check_count("repeats", repeats, low=2, high=MAX_REPEATS)  # two runs show how much the agent varies
    rate = compute_acceptance_rate(log.propensities)
    if horizon is not None:
        return min(len(log), math.ceil(check_count("horizon", horizon) / rate))
    return min(len(log), math.ceil(max(MIN_DEFAULT_HORIZON / rate, len(log) / DEFAULT_REPEATS)))


def check_time_order(log: Log) -> None:
    """In a log that is sorted by action or by reward, an agent could predict the next row."""
    for name, values in (("action", log.actions), ("reward", log.rewards)):
        change_count = np.count_nonzero(np.diff(values))
        frequencies = np.unique(values, return_counts=True)[1] / len(log)
        expected_change_count = len(log) * (1 - frequencies @ frequencies)
        if change_count < len(frequencies) < expected_change_count / 10:
            raise ValueError(f"The log is sorted by {name}, not by time. Name its time column with --time.")


def replay_agent(
    log: Log,
    make_agent: Callable[[int], Agent],
    repeats: int = DEFAULT_REPEATS,
    seed: int = 0,
    *,
    horizon: int | None = None,
    keep_order: bool = False,
    report_progress: Callable[[int], Any] | None = None,
) -> AgentValue:
    """Replay the log to ``repeats`` new agents, each made by ``make_agent(seed)``.

    An agent is scored on every row where it proposes the logged action, with weight 1 / propensity. It
    learns from such a row with probability acceptance rate / propensity: otherwise the actions that the log
    favours would reach it more often than they do live.

    Args:
        horizon: About how many rounds each run has, if the log is long enough. By default a run
            takes a fifth of the log, or more if that gives fewer than 10,000 rounds.
        keep_order: Replay the rows in the log's order, so that drift counts. By default they are shuffled.
        report_progress: Called with the number of rows after each block.
    """
    log.check_evaluable()
    if keep_order:
        check_time_order(log)
    row_count, rate = count_rows_per_run(log, repeats, horizon), compute_acceptance_rate(log.propensities)
    generator = np.random.default_rng(seed)
    shared_order = generator.permutation(len(log))
    total_weights, values, sampling_variances, round_count = np.zeros(len(log)), [], [], 0
    for run_index, rng in enumerate(generator.spawn(repeats)):
        agent = make_agent(int(rng.integers(2**31)))
        is_accepted = rng.random(len(log)) * log.propensities < rate
        # Consecutive slices of one permutation overlap as little as possible.
        rows = np.sort(shared_order.take(run_index * row_count + np.arange(row_count), mode="wrap"))
        rows = rows if keep_order else rng.permutation(rows)
        matched_rows = _run_replay(log.select_layout(agent), agent, rows, is_accepted, report_progress)
        round_count += int(is_accepted[matched_rows].sum())
        weights, rewards = 1 / log.propensities[matched_rows], log.rewards[matched_rows]
        total_weights[matched_rows] += weights
        if len(matched_rows):
            values.append(float(np.average(rewards, weights=weights)))
            sampling_variances.append(float(np.sum((weights / weights.sum() * (rewards - values[-1])) ** 2)))

    row_share = row_count / len(log)
    run_variance = _estimate_run_variance(values, sampling_variances, row_share)
    reward = estimate_self_normalised_ips(total_weights / (repeats * row_share), log.rewards, run_variance)
    if not reward.warning and round_count / repeats < max(_MIN_ROUND_COUNT, log.n_actions):
        reward = replace(reward, warning="too few rounds to learn from")
    return AgentValue(reward, round_count / repeats)


def _estimate_run_variance(values: list[float], sampling_variances: list[float], row_share: float) -> float:
    """Return the variance that the agent's own randomness adds to the mean of the runs' ``values``.

    Runs on the same rows (``row_share`` 1) are correlated, so their variance is not divided by their number.
    Runs on disjoint rows are independent. Their variance then includes sampling noise that the pooled
    estimate already counts, and has few degrees of freedom, for which Student's quantile allows.
    """
    if len(values) < 2:
        return 0.0
    variance = np.var(values, ddof=1) - (1 - row_share) * np.mean(sampling_variances)
    student_factor = (stdtrit(len(values) - 1, 0.975) / Z_95) ** 2 / len(values)
    return float(max(variance, 0.0) * min(1.0, max(row_share, student_factor)))


def _run_replay(
    log: Log, agent: Agent, rows: Ints, is_accepted: Bools, report_progress: Callable[[int], Any] | None
) -> Ints:
    """Play ``rows`` in order, and return those on which the agent proposed the logged action."""
    handle, action_count, masks = LearnerHandle(agent), log.n_actions, log.allowed
    act: Callable[..., Any] = agent.act
    get_request = log.get_request if needs_raw_requests(agent) else None
    no_request: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    matched_rows = []
    for block, observations in log.iterate_blocks(rows):
        for row, logged_action, obs in zip(
            block.tolist(), log.actions[block].tolist(), observations, strict=True
        ):
            with bind_request(*get_request(row)) if get_request else no_request:
                action = act(obs) if masks is None else act(obs, mask=masks[row])
                if check_action(action, action_count) == logged_action:
                    matched_rows.append(row)
                    if is_accepted[row]:
                        handle.update(obs, action, log.rewards.item(row), None, False, False)
                elif masks is not None and not masks[row, action]:
                    raise ValueError(f"The agent took action {action} on a row where it is not allowed.")
        if report_progress:
            report_progress(len(block))
    return np.array(matched_rows, np.int64)
