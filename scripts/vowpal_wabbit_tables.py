"""Play one labelled table with Vowpal Wabbit, for scripts/tables.py, which runs this in another interpreter.

The argument is an .npz file with ``features`` and ``labels``. The output is JSON with the fraction of wrong
actions and the CPU microseconds of a round. It needs only numpy and vowpalwabbit.
"""

import json
import sys
import time

import numpy as np
from vowpalwabbit import Workspace

# The best of 76 settings over the 19 tables, by the geometric mean of the loss.
SETTINGS = "--cb_explore_adf --epsilon 0 --cb_type mtr --loss0 0 --loss1 1 -l 1 --quiet"


def format_examples(features, labels):
    """Standardise numeric columns with whole-table statistics, clipped at 5. Indicators stay sparse."""
    is_numeric = ~np.isin(features, [0, 1]).all(axis=0)
    numbers = features[:, is_numeric]
    features[:, is_numeric] = ((numbers - numbers.mean(axis=0)) / (numbers.std(axis=0) + 1e-12)).clip(-5, 5)
    return [
        f"{label + 1} | " + " ".join(f"f{column}:{row[column]:.5g}" for column in np.flatnonzero(row))
        for row, label in zip(features, labels, strict=True)
    ]


def play_table(features, labels):
    examples = format_examples(features, labels)
    workspace = Workspace(f"--cbify {labels.max() + 1} {SETTINGS}")
    start = time.process_time()
    for example in examples:
        workspace.learn(example)
    seconds = time.process_time() - start
    return {"loss": workspace.get_sum_loss() / len(labels), "microseconds": seconds / len(labels) * 1e6}


if __name__ == "__main__":
    with np.load(sys.argv[1]) as table:
        print(json.dumps(play_table(table["features"], table["labels"])))
