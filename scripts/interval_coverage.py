"""Measure how often the 95% interval of a study's regret contains the true mean.

Each population is either the final regrets of one agent on many seeds of a built-in study, or a synthetic
distribution. Samples are drawn from it with replacement, so its mean is the true one.
"""

import numpy as np
from benchmark_pages import write_table
from tabulate import tabulate

from bandit_agents.study import run_study
from bandit_agents.study.intervals import compute_regret_interval, compute_student_interval

# The interval was designed on confidence-tuning, and on other synthetic distributions.
STUDY_NAMES = ("nested", "arm-subsets", "misspecified")
POPULATION_SEED_COUNT = 100
HORIZON = 600
SAMPLE_SIZES = (3, 5, 10, 30)
TRIAL_COUNT = 4000


def create_populations(rng):
    """Return a list of populations for each row of the table."""
    regrets = []
    for name in STUDY_NAMES:
        results = run_study(name, seeds=POPULATION_SEED_COUNT, first_seed=7000, horizon=HORIZON, jobs=1)
        results.raise_on_failure()
        groups = results.runs.groupby(["environment", "agent"])["final"]
        regrets += [finals.to_numpy() for _, finals in groups if finals.std() > 0]
    size = 100_000
    return {
        f"{len(regrets)} agents of built-in studies": regrets,
        "uniform": [rng.uniform(0, 1, size)],
        "gamma, shape 0.5": [rng.gamma(0.5, 1, size)],
        "log-normal, sigma 1.25": [rng.lognormal(0, 1.25, size)],
        "one seed in five has 20 times the regret": [rng.gamma(9, np.where(rng.random(size) < 0.2, 20, 1))],
    }


def measure_interval(compute_interval, population, samples):
    """Return the coverage, the fraction of lower limits that are wrongly negative, and the median width."""
    _, low, high = compute_interval(samples)
    is_covered = (low <= population.mean()) & (population.mean() <= high)
    return is_covered.mean(), np.mean(low < 0) * (population.min() >= 0), np.median(high - low)


def main():
    rng = np.random.default_rng(1)
    rows = []
    for name, populations in create_populations(rng).items():
        for sample_size in SAMPLE_SIZES:
            measured = []
            for population in populations:
                samples = rng.choice(population, (sample_size, TRIAL_COUNT))
                methods = (compute_regret_interval, compute_student_interval)
                measured.append([measure_interval(method, population, samples) for method in methods])
            (coverage, student_coverage), (_, negative), (width, student_width) = np.transpose(measured)
            cells = [
                f"{values.mean():.1%}" + (f" (lowest {values.min():.0%})" if len(values) > 1 else "")
                for values in (coverage, student_coverage)
            ]
            width_ratio = np.mean(width[student_width > 0] / student_width[student_width > 0])
            rows.append([name, sample_size, *cells, f"{negative.mean():.0%}", f"{width_ratio:.2f}"])
    headers = ["population", "seeds", "coverage", "Student's", "Student's below 0", "width over Student's"]
    table = tabulate(rows, headers, "pipe", disable_numparse=True, colalign=["left"] + ["right"] * 5)
    print(table)
    write_table("studies", "interval-coverage", table)


if __name__ == "__main__":
    main()
