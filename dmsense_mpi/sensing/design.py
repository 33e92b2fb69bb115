"""What an agent can tell of its A_j before a run, from a few of them and without their values."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.errors import InputError
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.operator import Operator

_SAMPLE = 64  # groups of measurements
_PROBES = 8
_GAP = 10.0  # between two singular values. Independent measurements give less than 3.
_ROUNDING = 1e-14  # of the largest: below it, measurements are the same and not merely alike


class Design(NamedTuple):
    """Properties that decide which steps and tests a fit needs."""

    # Whether the A_j have a large part in common. The loss is then far more curved along that part
    # than along the rest, and a fit of that part alone has a small misfit and a small gradient.
    common_part: bool = False
    # Whether each A_j is known to bear on every row. If not, a spare column may go unmeasured.
    dense: bool = True
    # Whether each bears on two rows at most, so that its value has the units of those.
    pairwise: bool = False

    @classmethod
    def of(cls, share: Measurements) -> "Design":
        used = np.flatnonzero(share.weight[share.grouping.starts])
        if not len(used) or (share.grouping.outcomes and not share.grouping.single):
            return cls()  # a setting's outcomes are orthogonal, and span every row
        operator, rng = share.operator, stream(0, "design")
        rows = share.grouping.rows(rng.permutation(used)[:_SAMPLE])
        with suppress(InputError):  # a user's operator need not have `select`
            operator, rows = operator.select(rows), np.arange(len(rows))
        block = gaussian(rng, (operator.dimension, _PROBES), operator.dtype)
        reached = max(np.count_nonzero(_row_gains(operator, row, block)) for row in rows[:3, None])
        pairwise = reached <= 2 < operator.dimension
        if of_pairs := bool(share.operator.identities()):  # distances have no unit for each row
            pairwise = share.operator.coverage(share.weight > 0) is not None
        dense = reached == operator.dimension and share.operator.kind and not of_pairs
        return cls(_have_a_common_part(operator, rows, block), bool(dense), bool(pairwise))

    @classmethod
    def joined(cls, designs: Iterable["Design"]) -> "Design":
        common_parts, dense, pairwise = zip(*designs, strict=True)
        return cls(any(common_parts), all(dense), any(pairwise))


def _row_gains(operator: Operator, rows: Array, block: Array) -> Array:
    """About how strongly these measurements bear on each row of U."""
    weights = np.zeros(operator.count)
    weights[rows] = np.cos(np.arange(len(rows)))  # uneven, so that no two cancel
    return np.abs(operator.product(weights, block)).max(axis=1)


def _have_a_common_part(operator: Operator, rows: Array, block: Array) -> bool:
    """Whether their values on random matrices nearly lie in a space of few dimensions.

    Rows in other units, and measurements of other sizes, are scaled out first.
    """
    gains = _row_gains(operator, rows, block)
    probes = block / np.where(gains > 0, gains / (gains.max() or 1), 1)[:, None]
    values = np.column_stack([operator.measure(probe[:, None].copy())[rows] for probe in probes.T])
    sizes = np.abs(values).max(axis=1, keepdims=True)
    spectrum = np.linalg.svd(
        np.nan_to_num(values / np.where(sizes > 0, sizes, 1)), compute_uv=False
    )
    spectrum = spectrum[spectrum > _ROUNDING * spectrum[0]]
    leading = spectrum[: len(spectrum) // 2 + 1]  # the last ones are small by chance
    return bool((leading[:-1] > _GAP * leading[1:]).any())
