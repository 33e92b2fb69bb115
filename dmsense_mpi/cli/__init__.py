"""The `dmsense` command. Each subcommand imports what it needs only once it runs."""

import importlib
import io
import sys

import click

from dmsense_mpi.errors import DmsenseError
from dmsense_mpi.mpi.launcher import tell_launcher
from dmsense_mpi.mpi.library import launched_as

COMMANDS = ("run", "init", "check", "topology", "split", "sweep", "plot", "doctor")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dmsense-mpi")
def dmsense() -> None:
    """Recover a low-rank PSD matrix from measurements spread over a network with no server."""


def main() -> None:
    """Run the command line.

    Of many ranks that fail alike, rank 0 alone says why. It alone fails, too, or a launcher might
    end it before it has spoken.
    """
    status, message = _outcome()
    rank, _ = launched_as() or (0, 0)
    if rank == 0:
        if message:
            click.echo(message, err=True)
        sys.exit(0 if tell_launcher(status) else status)


def _outcome() -> tuple[int, str]:
    try:
        return dmsense.main(prog_name="dmsense", standalone_mode=False) or 0, ""
    except click.ClickException as error:
        text = io.StringIO()
        error.show(text)
        return error.exit_code, text.getvalue().rstrip()
    except DmsenseError as error:
        return error.exit_status, f"error: {error}"
    except MemoryError as error:
        return 1, f"error: out of memory. {error}"
    except click.Abort:
        return 1, "stopped"
