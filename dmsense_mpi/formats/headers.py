"""Refusing an array by what its header announces, before any of it is read or unpacked."""

import math
from collections.abc import Sequence

from dmsense_mpi import limits


def require_room(name: str, shape: Sequence[int], item_bytes: int) -> None:
    """Refuse an array that would not fit in memory, in double precision at least."""
    size = math.prod(map(float, shape)) * max(item_bytes, 8)
    limits.require_memory(size, f"{name}, of shape {tuple(map(int, shape))},")
