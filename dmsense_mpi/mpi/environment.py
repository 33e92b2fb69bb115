"""Whether this process is a rank, going by the variables that launchers set."""

import os
from contextlib import suppress
from typing import NamedTuple


class Launch(NamedTuple):
    rank: int
    ranks: int  # at least so many, where a launcher leaves the number for MPI to tell
    speaks: bool  # of a failure that all ranks find alike: one on each host does


# For this rank, the number of ranks, and its place on its host. The innermost launcher comes first.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),  # MVAPICH
    ("MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE", "MVP_COMM_WORLD_LOCAL_RANK"),
    ("MPIRUN_RANK", "MPIRUN_NPROCS", ""),
    ("PMI_ID", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"),  # MPICH with -pmi-port
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),  # MPICH, Intel MPI, Flux, srun --mpi=pmi2
    ("PALS_RANKID", "PALS_LOCAL_SIZE", "PALS_LOCAL_RANKID"),
    ("ALPS_APP_PE", "", ""),
)


def launched_as() -> Launch | None:
    """This process's place among the ranks, if a launcher started it."""
    variables = _own_variables()

    def number(name: str, default: int = 0) -> int:
        return int(text) if (text := variables.get(name, "")).isdecimal() else default

    for rank, ranks, on_host in _LAUNCHERS:
        if rank in variables:
            own = number(rank)
            return Launch(own, max(number(ranks), own + 1), not (own and number(on_host, own)))
    # In a Slurm step of one task, as in a batch script, we start the ranks ourselves.
    if (tasks := number("SLURM_STEP_NUM_TASKS")) > 1 and not _in_a_slurm_shell():
        # Below a task's own process, nothing shows that the other tasks run this command too.
        is_the_task = number("SLURM_TASK_PID") == os.getpid()
        own = number("SLURM_PROCID")
        return Launch(own, tasks, not (is_the_task and number("SLURM_LOCALID", own)))
    if "PMIX_RANK" in variables and "SLURM_PROCID" not in variables:
        own = number("PMIX_RANK")
        return Launch(own, own + 1, not own)
    return None


def for_a_launcher() -> dict[str, str]:
    """The environment for a launcher that we start."""
    # It may call srun, which would wait for ever for the cores of the step that we are in.
    shared = {"SLURM_OVERLAP": "1"} if "SLURM_STEP_ID" in os.environ else {}
    return _own_variables() | shared


def _own_variables() -> dict[str, str]:
    """The environment, without what makes an interactive Slurm shell look like a rank."""
    started_in_it = {"OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"} & os.environ.keys()
    if started_in_it or not _in_a_slurm_shell():
        return dict(os.environ)
    return {k: v for k, v in os.environ.items() if not k.startswith(("PMI_", "PMIX_", "PALS_"))}


def _in_a_slurm_shell() -> bool:
    """Of `srun --pty` or `salloc`. Tasks that it starts inherit its variables, but no terminal."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    import psutil

    with suppress(KeyError, ValueError, psutil.Error):
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        return task.pid != os.getpid() and task.terminal() is not None
    return True
