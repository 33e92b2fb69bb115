"""The MPI that is installed, and the launcher that this process may be running under."""

import os
import re
import shutil
import subprocess
import sysconfig
from typing import TYPE_CHECKING

from dmsense_mpi.errors import InputError

if TYPE_CHECKING:
    from mpi4py import MPI

_NO_MPI = (
    "Install the extra `mpich` (pip install mpich), load your cluster's MPI module, or run in one "
    "process with --backend local."
)
# The launchers' variables for the number of ranks and this one's, the innermost launcher first.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


def launched_as() -> tuple[int, int] | None:
    """This process's rank and the number of ranks, if a launcher started it."""
    for size, rank in _LAUNCHERS:
        # A Slurm step of one task is an interactive shell, in which we start the ranks ourselves.
        if size in os.environ and not (size.startswith("SLURM") and os.environ[size] == "1"):
            return int(os.environ.get(rank, 0)), int(os.environ[size])
    if "PMIX_RANK" in os.environ and "SLURM_PROCID" not in os.environ:
        return int(os.environ["PMIX_RANK"]), 0  # the number is MPI's to tell
    return None


def world() -> "MPI.Intracomm":
    """Start MPI, and check that it sees the ranks that the launcher started."""
    name = library_name()
    from mpi4py import MPI

    _, ranks = launched_as() or (0, 0)
    if ranks > 1 and MPI.COMM_WORLD.size == 1:
        raise InputError(
            f"the launcher started {ranks} ranks, but {name} sees only one: the launcher belongs "
            "to another MPI. Use this MPI's own mpiexec (or with srun, the matching --mpi "
            "option). `dmsense doctor` shows both."
        )
    return MPI.COMM_WORLD


def library_name() -> str:
    """The MPI library's name and version."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"no MPI library could be loaded ({cause}). {_NO_MPI}") from None
    name, numbers = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, numbers))}"


def mpiexec(ranks: int) -> list[str]:
    """The command that starts `ranks` processes here, however few the cores."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    path = shutil.which("mpiexec", path=folders) or shutil.which("mpirun", path=folders)
    if path is None:
        raise InputError(f"there is no mpiexec to start the ranks with. {_NO_MPI}")
    flags = []
    if launcher_name(path).startswith("Open MPI"):
        flags = ["--oversubscribe", "--bind-to", "none"]
        flags += ["--allow-run-as-root"] * (os.geteuid() == 0)
    return [path, *flags, "-n", str(ranks)]


def launcher_name(path: str) -> str:
    """Which MPI's launcher the program at `path` is, and its version."""
    banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    families = {
        "Open MPI": "Open MPI",
        "OpenRTE": "Open MPI",
        "HYDRA": "MPICH",
        "Intel": "Intel MPI",
    }
    family = next((name for mark, name in families.items() if mark in banner), "unknown")
    version = re.search(r"\d+(\.\d+)+", banner)
    return f"{family} {version[0]}" if version else family
