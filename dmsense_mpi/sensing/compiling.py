"""Kernels compiled by Numba. Importing this loads it, which takes a second."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba

Kernel = Callable[..., Any]


def compiled(function: Kernel, rehearsal: Callable[[Kernel], object]) -> Kernel:
    """The kernel, compiled by a first call in `rehearsal`, and so before any clock starts."""
    try:
        rehearsal(kernel := _kernel(function, on_disk=True))
    except Exception:  # the cache has no place that can be written, no room, or a damaged file
        rehearsal(kernel := _kernel(function, on_disk=False))
    return kernel


@cache
def _kernel(function: Kernel, on_disk: bool) -> Kernel:
    """Its sums may vectorize, and NaN stays NaN."""
    return numba.njit(cache=on_disk, fastmath={"reassoc", "contract"})(function)
