"""The probabilities of all outcomes when each qubit is measured in the basis X, Y or Z.

A setting is cut into a head and a short tail. The factor is rotated into each head's basis down a
tree, so that settings with a common prefix share that work. On the tail's qubits the rotated rows
form small Gram matrices, and one matrix product takes these to the outcomes of every tail.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from dmsense_mpi.applications.tomography import as_numbers
from dmsense_mpi.applications.tomography.products import BASES
from dmsense_mpi.arrays import Array, adjoint, batches
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.operator import Operator

TAIL = 2  # qubits
STAGE = 3  # qubits that one level of the tree rotates
CHUNK = 2**12  # amplitudes per column of the factor that are rotated at once
KEPT_BYTES = 2**27  # a gradient keeps its rotated factors up to this size, or else rotates twice


@dataclass(frozen=True, eq=False)
class _Level:
    """The distinct prefixes that end at one depth of the tree, in sorted order."""

    rotations: Array  # (3^q, 2^q, 2^q) for the q qubits of this level
    letters: Array  # each prefix's place among these
    parents: Array  # each prefix's place in the level above
    first_children: Array  # for each prefix of the level above, where its children start here


@dataclass(frozen=True, eq=False)
class _Chunk:
    """The settings under a few consecutive heads."""

    levels: list[_Level]
    settings: Array  # their numbers among all settings
    heads: Array  # each one's place in the last level
    tails: Array  # each one's tail, as a number in base 3


class PauliCounts(Operator):
    """y[s, o] = <o| V_s Z V_s^H |o>, flattened, where V_s rotates into the basis of setting s."""

    kind = "pauli"

    def __init__(self, letters: Array) -> None:
        self.letters = letters  # (settings, qubits): 0, 1, 2 for X, Y, Z
        qubits = letters.shape[1]
        self.dimension = 2**qubits
        self.count = len(letters) * self.dimension
        self.dtype = np.dtype(np.complex128)
        self._tail = min(TAIL, qubits)
        self._shape = self.dimension >> self._tail, 2**self._tail  # outcomes of head and of tail
        self._chunks = _plan(letters, qubits - self._tail)

    def measure(self, factor: Array) -> Array:
        return self._read(factor, [])

    def product(self, weights: Array, block: Array) -> Array:
        return self._spread(weights, block, [])

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        room = KEPT_BYTES // (16 * max(CHUNK, self.dimension) * factor.shape[1])
        kept = [self._rotate(factor, chunk) for chunk in self._chunks[:room]]
        value, slopes = loss(self._read(factor, kept))
        return value, self._spread(2 * slopes, factor, kept)

    def select(self, indices: Array) -> "PauliCounts":
        return PauliCounts(self.letters[indices[:: self.dimension] // self.dimension])

    def _read(self, factor: Array, kept: list[Array]) -> Array:
        """The probabilities, given the rotated factors of the first chunks."""
        probabilities = np.empty((len(self.letters), *self._shape))
        projectors = _projectors(self._tail)
        for index, chunk in enumerate(self._chunks):
            rotated = kept[index] if index < len(kept) else self._rotate(factor, chunk)
            grams = (rotated @ adjoint(rotated)).view(np.float64)
            table = grams.reshape(-1, projectors.shape[1]) @ projectors.T
            table = table.reshape(*rotated.shape[:2], -1, self._shape[1])
            probabilities[chunk.settings] = table[chunk.heads, :, chunk.tails]
        return np.maximum(probabilities, 0, out=probabilities).ravel()

    def _spread(self, weights: Array, block: Array, kept: list[Array]) -> Array:
        """The product, given the rotated blocks of the first chunks."""
        total = np.zeros(block.shape, self.dtype)
        weights = weights.reshape(-1, *self._shape)
        projectors = _projectors(self._tail)
        for index, chunk in enumerate(self._chunks):
            rotated = kept[index] if index < len(kept) else self._rotate(block, chunk)
            table = np.zeros((*rotated.shape[:2], 3**self._tail, self._shape[1]))
            np.add.at(table.swapaxes(1, 2), (chunk.heads, chunk.tails), weights[chunk.settings])
            sums = (table.reshape(-1, len(projectors)) @ projectors).view(self.dtype)
            total += self._rotate_back(sums.reshape(*rotated.shape[:3], -1) @ rotated, chunk)
        return total

    def _rotate(self, block: Array, chunk: _Chunk) -> Array:
        """V in the basis of each head, shape (heads, outcomes of head, outcomes of tail, r)."""
        nodes, done = block.astype(self.dtype, copy=False)[None], 1
        for level in chunk.levels:
            size = level.rotations.shape[1]
            nodes = nodes.reshape(len(nodes), done, size, -1)[level.parents]
            nodes = level.rotations[level.letters, None] @ nodes
            done *= size
        return nodes.reshape(len(nodes), *self._shape, -1)

    def _rotate_back(self, nodes: Array, chunk: _Chunk) -> Array:
        """The adjoint of `_rotate`."""
        done = self._shape[0]
        for level in reversed(chunk.levels):
            size = level.rotations.shape[1]
            done //= size
            nodes = nodes.reshape(len(nodes), done, size, -1)
            nodes = adjoint(level.rotations[level.letters, None]) @ nodes
            nodes = np.add.reduceat(nodes, level.first_children)
        return nodes.reshape(self.dimension, -1)


def _plan(letters: Array, head: int) -> list[_Chunk]:
    """The settings, sorted into chunks by their first `head` letters."""
    qubits = letters.shape[1]
    prefixes, tails = np.divmod(as_numbers(letters, 3), 3 ** (qubits - head))
    heads, places = np.unique(prefixes, return_inverse=True)
    width = max(1, CHUNK >> qubits)
    return [
        _Chunk(_tree(heads[first : first + width], head), own, places[own] - first, tails[own])
        for first, own in batches(places, width)
    ]


def _tree(heads: Array, qubits: int) -> list[_Level]:
    """The levels of the prefix tree of sorted, distinct heads, which are numbers in base 3."""
    levels = []
    for above, depth in pairwise([0, *range(qubits, 0, -STAGE)[::-1]]):
        prefixes = np.unique(heads // 3 ** (qubits - depth))
        stems, letters = np.divmod(prefixes, 3 ** (depth - above))
        _, first_children, parents = np.unique(stems, return_index=True, return_inverse=True)
        levels.append(_Level(_rotations(depth - above), letters, parents, first_children))
    return levels


@cache
def _rotations(qubits: int) -> Array:
    """V_s for every setting s of so many qubits."""
    if qubits == 1:
        return BASES
    return np.array([np.kron(first, rest) for first in BASES for rest in _rotations(qubits - 1)])


@cache
def _projectors(qubits: int) -> Array:
    """A row for each setting and outcome: the real and imaginary parts of its projector."""
    bras = _rotations(qubits).reshape(-1, 1, 2**qubits)
    return (adjoint(bras) @ bras).reshape(len(bras), -1).view(np.float64)
