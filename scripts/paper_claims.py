"""Checks a paper's claims against the runs of a study, and tabulates the claims and the deviations."""

import argparse
import tomllib
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from benchmark_pages import write_table
from scipy import stats
from tabulate import tabulate


class Claim(NamedTuple):
    """``results`` maps each problem to whether the claim holds there, and the figure that decides it."""

    text: str
    results: dict[str, tuple[bool, str]]
    # For each problem on which the claim is known to fail, its cause with the figures of this run.
    causes: dict[str, str] | None = None


def load_builtin_study(name):
    return tomllib.loads((files("bandit_agents.study") / "builtin" / f"{name}.toml").read_text("utf-8"))


def parse_study_options(description, seed_count):
    """Return keywords for ``run_study``."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=seed_count)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--out", help="a directory that keeps the runs, for resuming")
    return vars(parser.parse_args())


def get_final_regrets(results):
    """Return, for each environment, a frame with a row for each seed and a column for each agent."""
    results.raise_on_failure()
    groups = results.runs.groupby("environment", observed=True, sort=False)
    return {name: runs.pivot(index="seed", columns="agent", values="final") for name, runs in groups}


def compute_margin(values):
    """Return the half-width of Student's 95% interval for the mean."""
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def format_mean(values, digits=0):
    return f"{np.mean(values):,.{digits}f} ± {compute_margin(values):,.{digits}f}"


def check_lower(regrets, other_regrets, digits=0):
    """Holds if the paired 95% interval of ``other_regrets - regrets`` is above 0."""
    differences = other_regrets - regrets
    return differences.mean() > compute_margin(differences), f"difference {format_mean(differences, digits)}"


def check_ratio(regrets, other_regrets, low=0.0, high=np.inf):
    ratio = regrets.mean() / other_regrets.mean()
    return low <= ratio <= high, f"ratio {ratio:.2f}"


def publish_table(name, rows, headers, page="reproductions"):
    table = tabulate(rows, headers, "github", disable_numparse=True)
    print(table, end="\n\n")
    write_table(page, name, table)


def publish_claims(name, claims):
    """Write the tables NAME-claims and NAME-deviations. Returns 1 if a claim fails with no known cause."""
    rows, deviations, exit_code = [], [], 0
    for claim in claims:
        cells = [f"{'yes' if holds else '**no**'}: {figure}" for holds, figure in claim.results.values()]
        rows.append([claim.text, *cells])
        for problem, (holds, _) in claim.results.items():
            if not holds:
                cause = (claim.causes or {}).get(problem)
                deviations.append([claim.text, problem, cause or "unknown"])
                exit_code |= cause is None
    publish_table(f"{name}-claims", rows, ["claim", *claims[0].results])
    publish_table(f"{name}-deviations", deviations, ["claim that fails", "problem", "measured cause"])
    return exit_code
