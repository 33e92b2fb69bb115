"""`dense`: y_j = trace(A_j Z), for symmetric or Hermitian matrices A_j given in full.

Under `data.shape` the A_j are any matrices of that shape.
"""

import numpy as np
from numpy.random import Generator

from dmsense_mpi import limits
from dmsense_mpi.applications.dense.operator import Dense
from dmsense_mpi.applications.dense.packing import packing_for
from dmsense_mpi.applications.tables.rectangle import DenseBlock
from dmsense_mpi.arrays import Array, adjoint
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.application import Application
from dmsense_mpi.formats.table import Table, double, require_numeric, tolerance
from dmsense_mpi.sensing import stacks
from dmsense_mpi.sensing.kind import Draw, Ensemble, Kind, Layout
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.settings import Data, Synthetic


@np.errstate(over="ignore")  # in a cast, whose infinity is then refused
def _read(table: Table, data: Data) -> Measurements:
    """`A` is packed a few matrices at a time."""
    if data.shape == "auto":
        raise InputError("shape: auto is for entries. Give the two sizes of the matrices A.")
    y = table.numbers("y") if data.shape else table.reals("y")
    count, matrices = len(y), _matrices(table, data.sizes)
    limits.require_memory(8.0 * (count + 8) * matrices[0].size, "A")
    if data.shape:
        stacks.require_in_range(matrices, "matrix", "A", table)
        return Measurements(DenseBlock(matrices), y, table.weights(count))
    packing = packing_for(matrices.shape[1], np.iscomplexobj(matrices))
    packed = np.empty((count, packing.width))
    for chunk in stacks.chunks(matrices):
        part = np.require(matrices[chunk], packing.dtype, ("C", "A"))
        stacks.require_in_range(part, "matrix", "A", table, chunk.start)
        if not np.array_equal(part, adjoint(part)):
            if (faulty := _lopsided(matrices[chunk])).any():
                raise InputError(
                    f"matrix {stacks.place(chunk.start + faulty.argmax(), table)} of A is not "
                    "symmetric (Hermitian, if complex). Replace each A by (A + A^H) / 2, which "
                    "measures the same. If Z itself is not symmetric, give data.shape."
                )
            part = (part + adjoint(part)) / 2
        packing.pack(part, packed[chunk])
    return Measurements(Dense(packed, packing), y, table.weights(count))


def _matrices(table: Table, shape: list[int] | None) -> Array:
    """`A` as a view of shape (n, d, d) or (n, *shape), whether it was saved so or with n last."""
    array, count = table["A"], table["y"].size
    require_numeric(array, "A")
    stack = array[None] if array.ndim == 2 else array  # MATLAB drops a last axis of length 1
    orders = [stack, np.moveaxis(stack, 2, 0)] if stack.ndim == 3 and stack.size else []
    orders = [each for each in orders if each.shape == (count, *(shape or [each.shape[2]] * 2))]
    if not orders:
        sides = ", ".join(map(str, shape or "dd"))
        raise InputError(
            f"{table.key('A')} has shape {array.shape}, but the {count} values of y need "
            f"({count}, {sides}) or ({sides}, {count})."
            + " If Z is rectangular, give data.shape."
            * (array.ndim == 3 and not shape)
        )
    if shape:
        return orders[-table.matlab]
    # With n = d the right order is the Hermitian one. If both are, they are the same matrices.
    if len(orders) == 2:
        return min(orders[:: -1 if table.matlab else 1], key=lambda each: _lopsided(each).sum())
    return orders[0]


def _lopsided(matrices: Array) -> Array:
    """Which matrices differ from their adjoints by more than rounding."""
    faulty = np.empty(len(matrices), bool)
    for chunk in stacks.chunks(matrices):
        part = matrices[chunk].astype(double(matrices), copy=False)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.abs(part - adjoint(part)).max(axis=(1, 2))
        faulty[chunk] = gaps > tolerance(matrices) * np.abs(part).max(axis=(1, 2))
    return faulty


def _members(table: Table, chosen: Array, data: Data) -> Array:
    matrices = _matrices(table, data.sizes)[chosen]
    return np.moveaxis(matrices, 0, 2) if table.matlab else matrices


def _ensemble(problem: Synthetic, order: Generator) -> Ensemble:
    """A = (S + S^H) / 2 with standard normal real and imaginary parts, so E <A, Z>^2 = ‖Z‖_F^2."""
    limits.require_memory(64.0 * problem.dimension**2, "a dense measurement matrix")
    packing = packing_for(problem.dimension, problem.complex)
    on_diagonal = packing.pack(np.eye(problem.dimension)[None])
    deviation = np.sqrt((1 + on_diagonal) / 2)

    def normal(scale: Array) -> Draw:
        return lambda rng, positions: scale * rng.standard_normal((len(positions), packing.width))

    def within(emphasis: Array, order: Generator) -> Draw:
        """A[i, j] has (e_i + e_j) / 2 times the variance: the window's rows and columns."""
        variance = np.add.outer(emphasis, emphasis) / 2 * (1 + 1j if problem.complex else 1)
        return normal(deviation * np.sqrt(packing.pack(variance[None])))

    return Ensemble(
        normal(deviation), lambda rows: Dense(rows, packing), packing.width, within=within
    )


class DenseSensing(Application):
    """The problem of both papers."""

    KIND = Kind(
        Dense.kind,
        (Layout(("A", "y"), _read, suits=stacks.has_matrices, members=_members, passing=("A",)),),
        keys=("shape", "floor", "predict"),
        ensemble=_ensemble,
        takes=("complex", "rows"),
    )
