"""The ``bandit-select`` command. Imports are lazy, so that ``--help`` is fast."""

from typing import Any

import click

from .data import replay_command, try_command
from .study import list_command, report_command, run_command, show_command


class ErrorReportingGroup(click.Group):
    """Prints a ValueError or OSError as one line, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click exits without a message.
        except (ValueError, OSError) as error:
            raise click.ClickException(" ".join(str(error).split())) from error


@click.group(cls=ErrorReportingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="bandit-select")
def main() -> None:
    """Online model selection for bandits and reinforcement learning."""


for command in (run_command, list_command, show_command, report_command, try_command, replay_command):
    main.add_command(command)
