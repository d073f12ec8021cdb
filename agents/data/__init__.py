"""Labelled tables and logged decisions: read them, and evaluate agents on them."""

lazy from ..evaluation.classification import load_classification, read_labelled_table
lazy from ..evaluation.comparison import compare_on_log
lazy from ..evaluation.estimators import Estimate
lazy from ..evaluation.log import Log
lazy from ..evaluation.log_reader import read_log
lazy from ..evaluation.policies import evaluate_policy
lazy from ..evaluation.replay import replay_agent
lazy from ..evaluation.warm_start import warm_start
lazy from .replay_report import write_report
lazy from .table_study import try_table

__all__ = [
    "Estimate",
    "Log",
    "compare_on_log",
    "evaluate_policy",
    "load_classification",
    "read_labelled_table",
    "read_log",
    "replay_agent",
    "try_table",
    "warm_start",
    "write_report",
]
