"""The MPI that is installed, its launcher, and whether it suits the one that started us."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import nullcontext
from typing import TYPE_CHECKING

from dmsense_mpi.errors import InputError, LaunchError
from dmsense_mpi.mpi import ulfm
from dmsense_mpi.mpi.environment import launched_as

if TYPE_CHECKING:
    from mpi4py import MPI

_NO_MPI = (
    "Install the extra `mpich` (pip install mpich), load your cluster's MPI module, or run in one "
    "process with --backend local."
)
_OTHER_MPI = (
    "the launcher belongs to another MPI. Use this MPI's own mpiexec (or with srun, the matching "
    "--mpi option). `dmsense doctor` shows both."
)


def world() -> "MPI.Intracomm":
    """Start MPI, and check that it sees the ranks that the launcher started."""
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    os.environ.setdefault("UCX_DEBUG_SIGNO", "0")  # or that transport takes SIGHUP for itself
    name, launch = library_name(), launched_as()
    from mpi4py import MPI

    if not MPI.Is_initialized():
        # MPICH aborts if it is offered only PMIx, unless it was built for that.
        only_pmix = "PMIX_RANK" in os.environ and not {"PMI_FD", "PMI_PORT"} & os.environ.keys()
        if only_pmix and name.startswith("MPICH") and not _built_with_pmix():
            raise LaunchError(f"the launcher offers PMIx, which {name} lacks: {_OTHER_MPI}")
        with ulfm.watching_the_start() if ulfm.enabled() else nullcontext():
            MPI.Init_thread()
    if launch and launch.ranks > 1 and MPI.COMM_WORLD.size == 1:
        raise LaunchError(
            f"the launcher started several ranks, but {name} sees only one: {_OTHER_MPI}"
        )
    return MPI.COMM_WORLD


def joined() -> bool:
    """Whether this process has started MPI along with others, who thus share its failures."""
    module = sys.modules.get("mpi4py.MPI")
    return bool(module and module.Is_initialized() and module.COMM_WORLD.size > 1)


def leads() -> bool:
    """Whether this is the lowest rank that lives, once it has `joined`."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    dead = comm.Get_failed().Translate_ranks(None, comm.group) if ulfm.enabled() else ()
    return all(rank in dead for rank in range(comm.rank))


def _built_with_pmix() -> bool:
    """Its options say so, or else PMIx was loaded with it."""
    from mpi4py import MPI

    loaded = hasattr(ctypes.CDLL(None), "PMIx_Init")
    return loaded or bool(re.search(r"--with-pmi\S*(x|cray)", MPI.Get_library_version()))


def library_name() -> str:
    """The MPI library's name and version."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise LaunchError(f"no MPI library could be loaded ({cause}). {_NO_MPI}") from None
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
