"""The `dmsense` command. Each subcommand imports what it needs only once it runs."""

import gc
import importlib
import io
import os
import sys

import click

from dmsense_mpi.errors import NO_WINDOWS, DmsenseError, LaunchError, explained
from dmsense_mpi.formats.writing import forgive_standard_streams
from dmsense_mpi.version import __version__

COMMANDS = {  # and the module of each
    "run": "run",
    **dict.fromkeys(("init", "check", "topology", "split", "doctor"), "preparing"),
    **dict.fromkeys(("sweep", "plot", "compare"), "studies"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}"), cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def dmsense() -> None:
    """Recover a low-rank PSD matrix from measurements spread over a network with no server."""


def main() -> None:
    """Run the command line.

    Of many ranks that fail alike, one says why. It alone fails, too, or a launcher might end it
    before it has spoken.
    """
    if sys.platform == "win32":
        sys.exit(f"error: {NO_WINDOWS}")
    from dmsense_mpi.mpi.environment import cap_accelerate, launched_as
    from dmsense_mpi.mpi.library import joined, leads
    from dmsense_mpi.mpi.status_lines import tell_status

    if launch := launched_as():
        cap_accelerate(max(launch.ranks - 1, 1))
    # Idle BLAS threads spin for 2^22 cycles, not for a tenth of a second on other ranks' cores.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    gc.set_threshold(10_000)  # Numba and SciPy load late, with many objects that all last
    forgive_standard_streams()
    status, message, alike = _outcome()
    gc.freeze()  # at its exit, Python would search Numba's objects for garbage for 0.2 s
    if not leads() if joined() else launch and alike and not launch.speaks:
        return
    if message:
        click.echo(message, err=True)
    sys.exit(0 if joined() and tell_status(status) else status)


def _outcome() -> tuple[int, str, bool]:
    """The exit status, a message, and whether all ranks must have failed so."""
    try:
        return dmsense.main(prog_name="dmsense", standalone_mode=False) or 0, "", False
    except click.ClickException as error:
        text = io.StringIO()
        error.show(text)
        return error.exit_code, text.getvalue().rstrip(), True
    except (DmsenseError, MemoryError) as error:
        status = getattr(error, "exit_status", 1)
        return status, f"error: {explained(error)}", isinstance(error, LaunchError)
    except click.Abort:
        return 1, "stopped", False
