"""The number of links between every two agents of a connected graph."""

import numpy as np

from dmsense_mpi.arrays import Array

_DENSE = 64  # links per agent, from which products of matrices beat a search from each agent
_FEW = 512  # agents, up to which they take less time than importing SciPy


def hops(adjacent: Array) -> Array:
    """From each agent to each other, given who sends to whom, with a false diagonal."""
    agents = len(adjacent)
    by_products = agents <= _FEW or np.count_nonzero(adjacent) > _DENSE * agents
    if by_products and (adjacent == adjacent.T).all():
        return _by_squaring(adjacent)
    from scipy.sparse import csgraph, csr_array

    return csgraph.shortest_path(csr_array(adjacent), unweighted=True).astype(np.float32)


def _by_squaring(adjacent: Array) -> Array:
    """Seidel's recursion on the graph that also links neighbours' neighbours.

    A distance is twice that graph's, less one if the neighbours are nearer on average. All sums
    are whole numbers below 2^24, and so exact in single precision.
    """
    if np.count_nonzero(adjacent) == len(adjacent) * (len(adjacent) - 1):
        return adjacent.astype(np.float32)
    squared = adjacent | (adjacent.astype(np.float32) @ adjacent.astype(np.float32) > 0)
    np.fill_diagonal(squared, False)
    halved, links = _by_squaring(squared), adjacent.astype(np.float32)
    return 2 * halved - (halved @ links < halved * links.sum(axis=0))
