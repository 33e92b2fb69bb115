"""The stated limits on input and on memory. Past them the answer is a quick refusal."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from dmsense_mpi.errors import InputError

AGENTS = 4096  # the spectrum of W comes from a dense eigendecomposition
ROUNDS_PER_MIX = 10**9
SEQUENCE_ROUNDS = 1000
DELAY = 1000  # rounds, for each of which a link keeps a message
SWEEP_RUNS = 100_000
RESAMPLES = 100_000
YAML_BYTES = 4 * 2**20
YAML_DEPTH = 32
YAML_VALUES = 10**6  # with every alias expanded
GRAPH_FILE_BYTES = 64 * 2**20
QUBITS = 30  # a Pauli string is numbered by one 64-bit integer
MAGNITUDE = 1e75  # of a number in the data, whose fourth power must not overflow
TITLE_ROWS = 100  # above the header of a table
WORKING_BLOCKS = 64  # of d×r, a generous bound on what any descent holds for one agent
_SEARCH_BLOCKS, _SEARCH_COLUMNS = 48, 192  # and the trials of `auto` besides: of d×r, and of d
NETWORKX_BYTES = 250  # that a link takes in a networkx graph

PROCESS = Path("/proc/self")
_LIMIT_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}


def readable_size(size: float) -> str:
    """A number of bytes as people write it."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def require_file_size(size: int, limit: int) -> None:
    """Refuse a file of more than `limit` bytes."""
    if size > limit:
        raise InputError(f"is past the limit of {limit // 2**20} MiB")


def require_memory(size: float, what: str) -> None:
    """Refuse to allocate `size` bytes for `what` in a process that cannot have them."""
    if size < 2**24:  # always there, and not worth importing psutil for
        return
    most, whose = ceiling()
    if size > most:
        raise InputError(
            f"{what} would take {readable_size(size)} of memory, and {whose} "
            f"{readable_size(most)}. Make the problem smaller, or give it more memory or machines."
        )


def iterate_bytes(rows: int, columns: int, searching: bool, copies: int = 1) -> int:
    """What a method may hold for a factor of this shape, with so many real `copies` of it."""
    search = _SEARCH_BLOCKS * columns + _SEARCH_COLUMNS if searching else 0
    return 8 * rows * (WORKING_BLOCKS * columns * copies + search)


def require_iterates(rows: int, columns: int, searching: bool, copies: int = 1) -> None:
    size = iterate_bytes(rows, columns, searching, copies)
    require_memory(size, f"iterates of {rows}×{columns} (solver.rank)")


def require_room(name: str, shape: Sequence[int], item_bytes: int) -> None:
    """Refuse an array by what its header announces, if it would not fit in double precision."""
    size = math.prod(map(float, shape)) * max(item_bytes, 8)
    require_memory(size, f"{name}, of shape {tuple(map(int, shape))},")


def ceiling() -> tuple[int, str]:
    """The least of the limits in bytes, and whose it is, as the start of a clause."""
    import psutil

    limits = [(psutil.virtual_memory().total, "this machine has")]
    with suppress(OSError, ValueError):  # there is no /proc
        limits += [(size, "this job's cgroup allows") for size in _cgroup_limits()]
    with suppress(ImportError):
        import resource

        for kind, flag in (resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d"):
            if (size := resource.getrlimit(kind)[0]) > 0:
                limits.append((size, f"this process's limit (ulimit {flag}) is"))
    return min(limits)


def _cgroup_limits() -> Iterator[int]:
    """Those of our cgroup and of all above it: Slurm sets a job's two levels up from its task."""
    groups = {}
    for line in (PROCESS / "cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in (PROCESS / "mountinfo").read_text().splitlines():
        place, _, kind = (part.split() for part in line.partition(" - "))
        (root, mount), system = place[3:5], kind[0]
        if system in groups and groups[system].is_relative_to(root):
            below = groups[system].relative_to(root)
            for level in below, *below.parents:
                with suppress(OSError, ValueError):  # another controller's, or "max"
                    yield int(Path(mount, level, _LIMIT_FILES[system]).read_text())
