"""The performance profile: each agent's distribution of normalized scores, over environments and seeds.

Agarwal et al., "Deep reinforcement learning at the edge of the statistical precipice", NeurIPS 2021.
"""

import numpy as np
from scipy import special

from ...core.arrays import Floats
from ..intervals import Interval
from ..results import Results

THRESHOLDS = np.linspace(0, 1.2, 121)


def compute_scores(results: Results) -> dict[str, Floats]:
    """Return each agent's scores, with a row for each of its environments and a column for each seed.

    In each environment the worst mean result scores 0 and the best scores 1, standalone learners included.
    A failed run scores minus infinity. An environment in which all means are equal is omitted.
    """
    scores: dict[str, list[Floats]] = {}
    seed_count = results.about["study"]["seeds"]
    for environment, rows in results.summary.groupby("environment", sort=False):
        means = rows.loc[rows["failed"] == 0, "mean"]
        if not means.min() < means.max():
            continue
        best, worst = (means.min(), means.max())[:: 1 if rows["metric"].iloc[0] == "regret" else -1]
        for agent in rows.loc[~rows["alone"], "agent"]:
            agent_scores = np.full(seed_count, -np.inf)
            if (records := results.successful_records[str(environment)].get(agent)) is not None:
                agent_scores[: len(records)] = (records["final"] - worst) / (best - worst)
            scores.setdefault(agent, []).append(agent_scores)
    return {agent: np.array(rows) for agent, rows in scores.items()}


def compute_profile(scores: Floats, thresholds: Floats = THRESHOLDS) -> Interval:
    """Return the fraction of ``scores`` (environments, seeds) above each threshold, with a pointwise band.

    The band uses the variance of the bootstrap that resamples the seeds within each environment.
    """
    environment_count, seed_count = scores.shape
    fractions = (scores[..., None] > thresholds).mean(axis=1)
    variance = (fractions * (1 - fractions)).sum(axis=0) / (seed_count * environment_count**2)
    mean, margin = fractions.mean(axis=0), special.ndtri(0.975) * np.sqrt(variance)
    return Interval(mean, np.maximum(mean - margin, 0), np.minimum(mean + margin, 1))
