"""AutoSelect(pools.default()) on labelled tables played as bandits, for docs/benchmarks/tables.md.

    python scripts/tables.py loss DIRECTORY
    python scripts/tables.py time DIRECTORY --vw-python PYTHON
    python scripts/tables.py ablation DIRECTORY

DIRECTORY holds NAME.csv.gz files with a ``label`` column, and reference_losses.csv with the columns ``table``
and ``vw_best_single``. PYTHON is an interpreter with numpy and vowpalwabbit.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from benchmark_pages import write_table
from scipy import stats
from tabulate import tabulate

from bandit_agents import AutoSelect, pools
from bandit_agents.models.base import ModelConfig

# Each entry removes one mechanism. ``omitted`` names a learner class.
ABLATIONS = {
    "nothing": {},
    "the trees": {"omitted": "TreeLearner"},
    "the kernel model": {"omitted": "KernelLearner"},
    "the logistic model": {"omitted": "LogisticLearner"},
    "exploration (`exploration_scale=0`)": {"exploration_scale": 0.0},
    "weighting (`score_temperature=0`)": {"score_temperature": 0.0},
    "exclusive variants": {"exclusive_variants": False},
}


def read_tables(directory):
    """Return each table's raw features and label indices.

    Categories become indicators. A missing number becomes the previous row's, with an indicator.
    """
    tables = {}
    for path in sorted(directory.glob("*.csv.gz")):
        frame = pd.read_csv(path, na_values="?", keep_default_na=False)
        labels = pd.factorize(frame.pop("label"), sort=True)[0]
        frame = pd.get_dummies(frame, dtype=float)
        missing = frame.isna().loc[:, frame.isna().any()]
        features = np.column_stack([frame.ffill().fillna(0), missing])
        tables[path.name.removesuffix(".csv.gz")] = np.ascontiguousarray(features, np.float64), labels
    return tables


def play_table(features, labels, seed=0, omitted=None, **config):
    """Return the fraction of wrong actions in one pass, and the CPU microseconds of a round."""
    learners = pools.default(int(labels.max()) + 1, config=ModelConfig(**config))
    agent = AutoSelect([learner for learner in learners if type(learner).__name__ != omitted], seed=seed)
    error_count, start = 0, time.process_time()
    for obs, label in zip(features, labels.tolist(), strict=True):
        action = agent.act(obs)
        agent.update(obs, action, float(action == label))
        error_count += action != label
    return error_count / len(labels), (time.process_time() - start) / len(labels) * 1e6


def format_geometric_mean(ratios):
    """With a 95% bootstrap interval over the tables."""
    low, high = stats.bootstrap([ratios], stats.gmean, method="percentile", rng=0).confidence_interval
    return f"{stats.gmean(ratios):.3f} [{low:.2f}, {high:.2f}]"


def report_loss(tables, reference, arguments):
    rows = []
    for index, (name, table) in enumerate(tables.items()):
        loss = np.mean([play_table(*table, seed)[0] for seed in range(arguments.seeds)])
        rows.append(
            [name, "held out" if index % 2 else "tuning", loss, reference[name], loss / reference[name]]
        )
    summary = []
    for label, subset in {"tuning": rows[::2], "held out": rows[1::2], "all": rows}.items():
        ratios = [row[-1] for row in subset]
        summary.append([f"{label} ({len(subset)})", format_geometric_mean(ratios), max(ratios)])
    headers = ["table", "half", "loss", "VW's loss", "ratio"]
    summary_headers = ["tables", "loss over VW's, geometric mean", "worst table"]
    return "\n\n".join([
        tabulate(summary, summary_headers, "github", floatfmt=".2f"),
        tabulate(rows, headers, "github", floatfmt=["", "", ".4f", ".4f", ".2f"]),
    ])  # fmt: skip


def report_time(tables, reference, arguments):
    """Alternate between the two libraries, one table at a time."""
    play_table(*(values[:600] for values in next(iter(tables.values()))))  # compiles the kernels
    rows, command = [], [arguments.vw_python, Path(__file__).with_name("vowpal_wabbit_tables.py")]
    with tempfile.TemporaryDirectory() as directory:
        for name, (features, labels) in tables.items():
            np.savez(path := Path(directory) / "table.npz", features=features, labels=labels)
            peer = json.loads(subprocess.run([*command, path], stdout=subprocess.PIPE, check=True).stdout)
            microseconds = play_table(features, labels)[1]
            rows.append([
                name, features.shape[1], labels.max() + 1, microseconds, peer["microseconds"],
                microseconds / peer["microseconds"], peer["loss"],
            ])  # fmt: skip
    rows.insert(0, ["geometric mean", None, None, *stats.gmean([row[3:] for row in rows])])
    headers = ["table", "columns", "actions", "µs a round", "VW's µs", "ratio", "VW's loss in this run"]
    return tabulate(rows, headers, "github", floatfmt=["", "", "", ".0f", ".1f", ".1f", ".4f"])


def report_ablation(tables, reference, arguments):
    held_out, rows, baseline = list(tables.values())[1::2], [], None
    for label, settings in ABLATIONS.items():
        losses = np.array([play_table(*table, **settings)[0] for table in held_out])
        if baseline is None:
            baseline = losses
        else:
            rows.append([label, format_geometric_mean(losses / baseline)])
    return tabulate(rows, ["without", "loss over the default's, on the held-out tables"], "github")


def main():
    reports = {"loss": report_loss, "time": report_time, "ablation": report_ablation}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("report", choices=reports)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--vw-python", default="python")
    arguments = parser.parse_args()
    reference = pd.read_csv(arguments.directory / "reference_losses.csv", index_col="table")["vw_best_single"]
    markdown = reports[arguments.report](read_tables(arguments.directory), reference, arguments)
    write_table("tables", arguments.report, markdown)
    print(markdown)


if __name__ == "__main__":
    main()
