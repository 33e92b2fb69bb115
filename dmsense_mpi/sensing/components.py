"""Which of the d points the measured pairs connect, for one agent and for all."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, components
from dmsense_mpi.errors import Diagnostic


def pattern(pairs: Array, shape: tuple[int, int]) -> Any:
    """The sparse matrix with a 1 for each pair, in their order."""
    from scipy.sparse import coo_array

    return coo_array((np.ones(len(pairs)), pairs.T.copy()), shape)


def paired(labels: Sequence[Array]) -> Array:
    """Which points any agent has in a pair, given each one's `Operator.components()`."""
    return np.any([np.bincount(own)[own] > 1 for own in labels], axis=0)


def pieces(labels: Sequence[Array], tied: Array | None = None) -> Array:
    """A label for each point, by all agents' pairs together. Those at `tied` count as one."""
    points = np.arange(len(labels[0]))
    joined = points if tied is None else np.where(np.isin(points, tied), -1, points)
    for own in labels:
        pairs = [np.column_stack([points, _first_of_each(each)]) for each in (joined, own)]
        joined = components(np.concatenate(pairs), len(points))
    return joined


def disconnected(labels: Sequence[Array], tied: Array | None = None) -> Iterator[Diagnostic]:
    """A warning if the points are in several `pieces`."""
    if labels and len(sizes := np.bincount(pieces(labels, tied))) > 1:
        yield (
            Diagnostic(
                "disconnected",
                f"the measured pairs leave the {sizes.sum()} points in {len(sizes)} disconnected "
                f"pieces, the largest with {sizes.max()}. The data do not say how the pieces lie "
                "to each other. Measure pairs between them, and check data.index_base and "
                "data.dimension.",
            )
        )


def _first_of_each(labels: Array) -> Array:
    """For each point, the first point with the same label."""
    unique = np.unique_all(labels)
    return unique.indices[unique.inverse_indices]
