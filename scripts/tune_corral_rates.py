"""Compare the paper's four learning rates for each Corral of balancing-figure-1, on seeds of their own."""

from paper_claims import (
    format_mean,
    get_final_regrets,
    load_builtin_study,
    parse_study_options,
    publish_table,
)

from bandit_agents.study import run_study

RATES = [1, 10, 100, 1000]


def main():
    study = load_builtin_study("balancing-figure-1")
    study["agents"] = [
        agent | {"name": f"`{agent['use']}`, rate {rate}", "rate": rate}
        for agent in study["agents"]
        if "rate" in agent
        for rate in RATES
    ]
    results = run_study(study | {"alone": False}, first_seed=1000, **parse_study_options(__doc__, 8))
    regrets = get_final_regrets(results)
    names = [agent["name"] for agent in study["agents"]]
    rows = [[name, *(format_mean(frame[name]) for frame in regrets.values())] for name in names]
    publish_table("corral-rates", rows, ["", *regrets])


if __name__ == "__main__":
    main()
