"""Check the Dynamic Balancing paper's claims about its Figure 1. Exits with 1 if one fails unexplained."""

import math
import re
import sys

import gymnasium as gym
import numpy as np
from paper_claims import (
    Claim,
    check_lower,
    check_ratio,
    format_mean,
    get_final_regrets,
    load_builtin_study,
    parse_study_options,
    publish_claims,
    publish_table,
)

import bandit_envs  # noqa: F401
from bandit_agents import DynamicBalancing, StochasticCorral, pools, run_agent
from bandit_agents.study import run_study

STUDY = load_builtin_study("balancing-figure-1")
SELECTORS = ["DynamicBalancing", "StochasticCorral", "Corral"]
# The paper's best confidence scale at noise 1, 0.3 and 0.05.
PAPER_BEST_SCALES = [0.36, 0.13, 0.07]
GRID_STEP = 100 ** (1 / 9)
# "Near" and "similar" are within the first factor, and "far worse" is beyond the second.
SIMILAR_RATIO, FAR_RATIO = 1.5, 2.0


def rank_learners(frame):
    """Return the names of the standalone learners, by increasing mean regret."""
    return frame.drop(columns=SELECTORS).mean().sort_values().index


def get_scale(learner_name):
    return float(re.search(r"confidence_scale=([\d.]+)", learner_name)[1])


def check_best_scale(frame, expected):
    scale = get_scale(rank_learners(frame)[0])
    return abs(round(math.log(scale / expected, GRID_STEP))) <= 1, f"{scale:g} (paper: {expected})"


def measure_round_regrets(selector_class, noise_level, seeds, **keywords):
    """Return the regret of each seed and round on one of the study's problems."""
    problem = {key: value for key, value in STUDY["environments"][0].items() if key not in ("name", "grid")}
    pool_settings = {key: value for key, value in STUDY["pool"].items() if key != "use"}
    regrets = []
    for seed in seeds:
        env = gym.make(**problem, noise_std=noise_level, horizon=STUDY["horizon"], instance_seed=seed)
        selector = selector_class(pools.confidence_grid(**pool_settings), seed=seed, **keywords)
        regrets.append(run_agent(selector, env.unwrapped, STUDY["horizon"], seed=seed).regrets)
    return np.array(regrets)


def explain_high_noise(frame):
    keywords = {"horizon": STUDY["horizon"], "rate": STUDY["agents"][1]["rate"]}
    regrets = measure_round_regrets(StochasticCorral, 1.0, frame.index.tolist(), **keywords)
    current, replayed = (format_mean(regrets[:, start::2].sum(axis=1)) for start in (0, 1))
    return (
        f"In separate runs, its replays of past policies cost {replayed} and its other rounds {current}. "
        f"All rounds of Dynamic Balancing cost {format_mean(frame['DynamicBalancing'])}"
    )


def explain_low_noise(frame):
    regrets = measure_round_regrets(DynamicBalancing, 0.05, frame.index.tolist(), noise_std=0.05).sum(axis=1)
    difference = check_lower(regrets, frame["StochasticCorral"])[1]
    return f'The sign: with `sign="lower"`, Dynamic Balancing has {format_mean(regrets)}; {difference}'


def main():
    results = run_study("balancing-figure-1", **parse_study_options(__doc__, 20))
    regrets = get_final_regrets(results)
    high_noise, _, low_noise = regrets
    rows = [
        [name, *(format_mean(frame[agent]) for agent in [*SELECTORS, *rank_learners(frame)[:2]])]
        for name, frame in regrets.items()
    ]
    publish_table("figure-1-regret", rows, ["problem", *SELECTORS, "best learner alone", "second best"])

    def check_each(check):
        return {name: check(frame) for name, frame in regrets.items()}

    def check_stochastic_corral(frame):
        balancing, corral = frame["DynamicBalancing"], frame["StochasticCorral"]
        if frame is regrets[high_noise]:
            return check_ratio(corral, balancing, 1 / SIMILAR_RATIO, SIMILAR_RATIO)
        return check_lower(balancing, corral)

    claims = [
        Claim(
            "The best scale is the paper's, within one grid step",
            dict(
                zip(
                    regrets,
                    map(check_best_scale, regrets.values(), PAPER_BEST_SCALES, strict=True),
                    strict=True,
                )
            ),
        ),
        Claim(
            f"Dynamic Balancing is near the second-best learner: at most {SIMILAR_RATIO} times its regret",
            check_each(
                lambda f: check_ratio(f["DynamicBalancing"], f[rank_learners(f)[1]], high=SIMILAR_RATIO)
            ),
        ),
        Claim(
            f"Stochastic Corral is similar at noise 1 (ratio at most {SIMILAR_RATIO}), and worse otherwise",
            check_each(check_stochastic_corral),
            {
                high_noise: explain_high_noise(regrets[high_noise]),
                low_noise: explain_low_noise(regrets[low_noise]),
            },
        ),
        Claim(
            f"Corral is far worse: at least {FAR_RATIO:g} times Dynamic Balancing's regret",
            check_each(lambda f: check_ratio(f["Corral"], f["DynamicBalancing"], low=FAR_RATIO)),
        ),
    ]
    return publish_claims("figure-1", claims)


if __name__ == "__main__":
    sys.exit(main())
