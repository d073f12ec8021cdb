"""The ``run``, ``list``, ``show`` and ``report`` commands."""

import math
import tomllib
from pathlib import Path
from typing import Any

import click

from .. import study
from ..study.catalog import find_study, list_builtin_studies

jobs_option = click.option("--jobs", type=int, help="Worker processes.  [default: one for each core]")
run_timeout_option = click.option(
    "--run-timeout",
    type=float,
    default=math.inf,  # Unlike None, this keeps runs out of the command's process with --jobs 1.
    metavar="SECONDS",
    help="Stop a run that takes longer, and report it as failed.  [default: no limit]",
)


@click.command("run")
@click.argument("name_or_file")
@click.option(
    "--out",
    "output_directory",
    type=click.Path(path_type=Path),
    help="Output directory.  [default: results/NAME]",
)
@click.option("--seeds", type=int, help="Number of seeds, instead of the study's.")
@click.option("--first-seed", type=int, help="First seed, instead of the study's.")
@click.option("--horizon", type=int, help="Steps in each run, instead of the study's.")
@jobs_option
@run_timeout_option
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
def run_command(name_or_file: str, output_directory: Path | None, **options: Any) -> None:
    """Run a built-in study or a TOML file.

    Finished runs are kept, so the same command resumes an interrupted study.
    """
    output_directory = output_directory or Path("results", find_study(name_or_file).stem)
    results = study.run_study(name_or_file, output_directory, **options)
    click.echo(f"{results}\n\nReport: {output_directory / 'report.html'}")
    results.raise_on_failure()


@click.command("list")
def list_command() -> None:
    """List the built-in studies."""
    formatter = click.HelpFormatter()
    studies = {name: tomllib.loads(path.read_text("utf-8")) for name, path in list_builtin_studies().items()}
    formatter.write_dl([(name, table.get("description", "")) for name, table in studies.items()])
    click.echo(formatter.getvalue(), nl=False)


@click.command("show")
@click.argument("name")
def show_command(name: str) -> None:
    """Print a built-in study's file, to copy and edit."""
    click.echo(find_study(name).read_text("utf-8"), nl=False)


@click.command("report")
@click.argument("directory", type=click.Path(path_type=Path))
@jobs_option
def report_command(directory: Path, jobs: int | None) -> None:
    """Rebuild the tables, plots and report in DIRECTORY."""
    click.echo(f"{study.rebuild_report(directory, jobs)}\n\nReport: {directory / 'report.html'}")
