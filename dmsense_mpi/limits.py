"""The stated limits on input. Past them the answer is a quick refusal."""

import math
from collections.abc import Sequence

from dmsense_mpi import memory
from dmsense_mpi.errors import InputError

AGENTS = 4096  # the spectrum of W comes from a dense eigendecomposition
ROUNDS_PER_MIX = 10**9
SEQUENCE_ROUNDS = 1000
SWEEP_RUNS = 100_000
RESAMPLES = 100_000
YAML_BYTES = 4 * 2**20
YAML_DEPTH = 32
YAML_VALUES = 10**6  # with every alias expanded
GRAPH_FILE_BYTES = 64 * 2**20
QUBITS = 30  # a Pauli string is numbered by one 64-bit integer
MAGNITUDE = 1e75  # of a number in the data, whose fourth power must not overflow
TITLE_ROWS = 100  # above the header of a table
NETWORKX_BYTES = 250  # that a link takes in a networkx graph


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
    most, whose = memory.ceiling()
    if size > most:
        raise InputError(
            f"{what} would take {readable_size(size)} of memory, and {whose} "
            f"{readable_size(most)}. Make the problem smaller, or give it more memory or machines."
        )


def require_room(name: str, shape: Sequence[int], item_bytes: int) -> None:
    """Refuse an array by what its header announces, if it would not fit in double precision."""
    size = math.prod(map(float, shape)) * max(item_bytes, 8)
    require_memory(size, f"{name}, of shape {tuple(map(int, shape))},")
