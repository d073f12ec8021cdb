"""Comparing agents on a labelled table, by running a study of it."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..evaluation.baselines import list_baselines
from ..evaluation.candidates import CandidateSource
from ..evaluation.classification import LabelledTable, read_labelled_table
from ..evaluation.saving import save_table_agent
from ..storage.files import check_save_path
from ..study import Results, run_study
from ..tables.cells import FileOptions
from ..tables.formats import Source, get_source_name
from .table_candidates import list_candidate_entries

DEFAULT_MAX_HORIZON = 10_000
_NOISE_STD = 0.5  # the maximum for a reward of 0 or 1


def try_table(
    path: Source,
    label: str | int,
    out: str | Path | None = None,
    *,
    ignore: Sequence[str] = (),
    horizon: int | None = None,
    candidates: CandidateSource | None = None,
    save: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Run ``AutoSelect``, its pool and baselines on a labelled table. Regret counts the wrong predictions.

    The result's ``about["notes"]`` says which columns and rows were left out.

    Args:
        horizon: By default one pass over the rows, or 10,000 of them.
        candidates: Further agents and policies: "module:function", that function, or a dict by name.
        save: A file for an ``AutoSelect`` that has learned from the table, with its encoder.
        options: ``encoding``, ``no_header``, ``sheet``, ``decimal``, and the keywords of ``run_study``.
    """
    if save is not None:
        check_save_path(Path(save))
    file_options = {name: options.pop(name) for name in FileOptions.__annotations__ if name in options}
    table = read_labelled_table(path, label, ignore, **file_options)
    row_count, dim = table.features.shape
    if horizon is None:
        horizon = min(row_count, DEFAULT_MAX_HORIZON)
    if horizon > row_count:
        raise ValueError(f"The horizon may be at most {row_count:,}: agents would memorise repeated rows.")
    name = Path(get_source_name(path)).name
    with tempfile.TemporaryDirectory() as directory:
        own_entries = [] if candidates is None else list_candidate_entries(candidates, table, Path(directory))
        study = {
            "name": name,
            "description": _describe_table(table, horizon),
            "horizon": horizon,
            "environments": [
                {"name": name, "id": "ClassificationBandit-v0", "layout": "context", "table": table}
            ],
            "agents": [*_list_default_entries(dim), *own_entries],
        }
        results = run_study(study, out, **options)
    if save is not None:
        save_table_agent(table, save)
    return results


def _list_default_entries(dim: int) -> list[dict[str, Any]]:
    shape = {"n_actions": {"from_env": "n_actions"}}
    baselines = list_baselines(dim, _NOISE_STD, theta_bound=1.0)
    return [
        {"use": "AutoSelect", "pool": {"use": "default", **shape}},
        *({"use": learner_class.__name__, **shape, **settings} for learner_class, settings in baselines),
        {"use": "Uniform", **shape},
    ]


def _describe_table(table: LabelledTable, horizon: int) -> str:
    row_count, dim = table.features.shape
    counts = np.bincount(table.labels)
    majority_regret = horizon * (1 - counts.max() / row_count)
    return (
        f"{row_count:,} rows, {len(table.classes)} classes, {dim} features from "
        f"{len(table.columns)} columns.\n"
        f"Regret is the number of wrong predictions in {horizon:,} rounds. Always predicting the most "
        f"frequent class, {table.classes[counts.argmax()]!r}, would make about {majority_regret:,.0f}."
    )
