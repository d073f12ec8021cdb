"""Check the ALEXP paper's claims on the legendre study. Exits with 1 if one fails with no known cause."""

import sys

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

from bandit_agents.study import run_study

PUBLISHED = "published ALEXP"
EXPLORE_FIRST = ["ExploreThenSelect", "ExploreThenCommit"]
# The authors tuned this for each problem. Taking the best in hindsight favours these baselines.
EXPLORE_ROUNDS = [6, 10, 14, 20]
EARLY_ROUND_COUNT = 10
HIGH_REGRET = 10


def create_study():
    study = load_builtin_study("legendre")
    for agent in study["agents"]:
        if agent["use"] in EXPLORE_FIRST:
            agent["grid"] = {"explore_rounds": EXPLORE_ROUNDS}
    return study


def select_explore_rounds(frame):
    """Replace each explore-first grid by its best column."""
    for name in EXPLORE_FIRST:
        grid = frame.filter(like=name)
        frame = frame.drop(columns=grid.columns).assign(**{name: grid[grid.mean().idxmin()]})
    return frame


def describe_gap(runs, problem, baseline):
    """Split the regret of both agents into the early rounds and the rest."""
    parts = []
    for name in (PUBLISHED, baseline):
        own = runs[(runs["environment"] == problem) & (runs["agent"] == name)]
        early = np.mean([np.interp(EARLY_ROUND_COUNT, run.steps, run.curve) for run in own.itertuples()])
        parts.append((early, own["final"].mean() - early))
    (early, late), (baseline_early, baseline_late) = parts
    return (
        f"Regret is {early:.1f} against {baseline_early:.1f} in the first {EARLY_ROUND_COUNT} rounds, "
        f"and {late:.1f} against {baseline_late:.1f} later"
    )


def main():
    results = run_study(create_study(), **parse_study_options(__doc__, 40))
    regrets = {name: select_explore_rounds(frame) for name, frame in get_final_regrets(results).items()}
    rows = [
        [
            agent,
            *(f"{format_mean(frame[agent], 1)} ({frame[agent].median():.1f})" for frame in regrets.values()),
        ]
        for agent in sum(frame.mean() for frame in regrets.values()).sort_values().index
    ]
    publish_table("alexp-regret", rows, ["", *regrets])

    def create_claim(text, baseline, check, cause=None, **keywords):
        outcomes = {
            name: check(frame[PUBLISHED], frame[baseline], **keywords) for name, frame in regrets.items()
        }
        causes = {name: cause(name, baseline) for name in regrets} if cause else None
        return Claim(text, outcomes, causes)

    def explain_oracle_gap(problem, baseline):
        return f"The map is unknown at first. {describe_gap(results.records, problem, baseline)}"

    def explain_naive_tie(problem, baseline):
        return f"There are only 11 features to learn. {describe_gap(results.records, problem, baseline)}"

    def explain_heavy_tail(problem, baseline):
        own, other = regrets[problem][PUBLISHED], regrets[problem][baseline]
        return (
            f"The baseline's median is {other.median():.1f} against ALEXP's {own.median():.1f}, but "
            f"{(other > HIGH_REGRET).sum()} of its {len(other)} runs exceed {HIGH_REGRET}, against "
            f"{(own > HIGH_REGRET).sum()}. That tail widens the interval"
        )

    claims = [
        create_claim(
            "Close to oracle UCB: within a factor of 2", "oracle UCB", check_ratio, explain_oracle_gap, high=2
        ),
        create_claim(
            "Below naive UCB at the authors' model noise", "naive UCB, model noise 0.5", check_lower, digits=1
        ),
        create_claim(
            "Below naive UCB at the true noise", "naive UCB", check_lower, explain_naive_tie, digits=1
        ),
        create_claim(
            "Below `ExploreThenSelect`", "ExploreThenSelect", check_lower, explain_heavy_tail, digits=1
        ),
        create_claim("Below `ExploreThenCommit`", "ExploreThenCommit", check_lower, digits=1),
        create_claim("Below `Corral`", "Corral", check_lower, digits=1),
    ]
    return publish_claims("alexp", claims)


if __name__ == "__main__":
    sys.exit(main())
