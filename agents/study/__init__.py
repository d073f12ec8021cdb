"""Studies: environments x agents x seeds, from a TOML file to stored results and a report."""

lazy from .results import Results
lazy from .runner import load_results, rebuild_report, run_study

__all__ = ["Results", "load_results", "rebuild_report", "run_study"]
