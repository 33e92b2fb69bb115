"""The random measurements of synthetic problems. Operators with slow imports load on demand."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.schema import Synthetic
from dmsense_mpi.sensing.kinds.pauli.counts import PauliCounts
from dmsense_mpi.sensing.kinds.pauli.expectations import LETTERS, PauliExpectations
from dmsense_mpi.sensing.kinds.rank_one import RankOne
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.sensing.shuffle import Shuffle


@dataclass(frozen=True)
class Ensemble:
    """How to draw rows, each of which describes one group of measurements."""

    draw: Callable[[Generator, Array], Array]  # the rows at these positions of the sequence
    operator: Callable[[Array], Operator]  # of these rows
    width: int  # about so many 8-byte numbers hold one row in the operator
    group: int = 1


def _dense(problem: Synthetic, order: Generator) -> Ensemble:
    """A = (S + S^H) / 2 with standard normal real and imaginary parts, so E <A, Z>^2 = ‖Z‖_F^2."""
    from dmsense_mpi.sensing.kinds.dense.operator import Dense, packing_for

    limits.require_memory(64.0 * problem.dimension**2, "a dense measurement matrix")
    packing = packing_for(problem.dimension, problem.complex)
    on_diagonal = packing.pack(np.eye(problem.dimension)[None])
    deviation = np.sqrt((1 + on_diagonal) / 2)
    return Ensemble(
        lambda rng, positions: deviation * rng.standard_normal((len(positions), packing.width)),
        lambda rows: Dense(rows, packing),
        packing.width,
    )


def _rank_one(problem: Synthetic, order: Generator) -> Ensemble:
    """Vectors with independent normal entries of variance 1."""
    dtype = np.dtype(complex if problem.complex else float)
    return Ensemble(
        lambda rng, positions: gaussian(rng, (len(positions), problem.dimension), dtype),
        RankOne,
        problem.dimension * dtype.itemsize // 8,
    )


def _entries(problem: Synthetic, order: Generator) -> Ensemble:
    from dmsense_mpi.sensing.kinds.pairs import Entries

    return _pairs(Entries, problem.dimension, order, smallest_gap=0)


def _distances(problem: Synthetic, order: Generator) -> Ensemble:
    from dmsense_mpi.sensing.kinds.pairs import Distances

    return _pairs(Distances, problem.dimension, order, smallest_gap=1)


def _pairs(
    operator: Callable[[Array, int], Operator], dimension: int, order: Generator, smallest_gap: int
) -> Ensemble:
    """Unordered pairs without replacement, numbered by their gap around a circle of d points."""
    shuffle = Shuffle(dimension * (dimension + 1) // 2 - smallest_gap * dimension, order)

    def draw(rng: Generator, positions: Array) -> Array:
        gap, first = np.divmod(shuffle(positions), dimension)
        return np.column_stack([first, (first + gap + smallest_gap) % dimension])

    return Ensemble(draw, lambda pairs: operator(pairs, dimension), width=6)


def _pauli(problem: Synthetic, order: Generator) -> Ensemble:
    """Settings or strings without replacement. The identity comes first: it fixes the trace."""
    qubits = problem.dimension.bit_length() - 1
    if problem.dimension != 2**qubits or not 1 <= qubits <= limits.QUBITS:
        raise InputError(
            f"dimension is {problem.dimension}, but the operator pauli needs 2^q for q qubits: "
            f"2, 4, 8, ..., up to 2^{limits.QUBITS}."
        )
    base = 3 if problem.shots else len(LETTERS)
    shuffle = Shuffle(base**qubits, order)
    offset = shuffle.total - 1 - shuffle(np.array([0]))  # the last string is all I, or all Z

    def draw(rng: Generator, positions: Array) -> Array:
        numbers = (shuffle(positions) + offset) % shuffle.total
        return (numbers[:, None] // base ** np.arange(qubits) % base).astype(np.uint8)

    if problem.shots:
        return Ensemble(draw, PauliCounts, width=8, group=problem.dimension)
    return Ensemble(draw, PauliExpectations, width=8)


# Each takes the stream that all agents use to put pairs or strings in the same random order.
ENSEMBLES: dict[str, Callable[[Synthetic, Generator], Ensemble]] = {
    "dense": _dense,
    "rank_one": _rank_one,
    "entries": _entries,
    "distances": _distances,
    "pauli": _pauli,
}
