"""Tabulate the final regret of built-in studies that illustrate a paper's bounds or show the defaults."""

import argparse

from paper_claims import format_mean, get_final_regrets, load_builtin_study, publish_table

from bandit_agents.study import run_study

# The page of each study's table.
PAGES = {
    "confidence-tuning": "reproductions",
    "adversarial": "reproductions",
    "misspecified": "reproductions",
    "linear-mdp": "reproductions",
    "arm-subsets": "reproductions",
    "sparse": "alexp",
}


def publish_study(name, jobs):
    study = load_builtin_study(name)
    study["agents"] = [agent for agent in study["agents"] if agent["use"] != "AutoSelect"]
    results = run_study(study, seeds=10, jobs=jobs)
    standalone = list(results.runs.loc[results.runs["alone"], "agent"].unique())
    agents = list(results.runs.loc[~results.runs["alone"], "agent"].unique())
    rows = []
    for problem, frame in get_final_regrets(results).items():
        rows.append([problem, *(format_mean(frame[agent]) if agent in frame else "" for agent in agents)])
        if standalone:
            means = frame[standalone].mean()
            rows[-1] += [f"{means.min():,.0f}", f"{means.max():,.0f}"]
    extremes = ["best learner alone", "worst learner alone"] if standalone else []
    publish_table(name, rows, ["problem", *agents, *extremes], PAGES[name])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=PAGES, help="by default all")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    for study_name in options.studies or PAGES:
        publish_study(study_name, options.jobs)
