"""Measurements from named arrays, be they a file's or a caller's."""

import numpy as np
from numpy.typing import ArrayLike

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, located, suggestion
from dmsense_mpi.formats.table import Table
from dmsense_mpi.sensing import kind as layouts
from dmsense_mpi.sensing.kind import Layout
from dmsense_mpi.sensing.kinds import stacks
from dmsense_mpi.sensing.kinds.pauli import columns as pauli
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.sensing.unmeasured import Unmeasured

BYTES_PER_ROW = 256  # the least that a solver holds for each row of the factor


def measurements(
    operator: str | Operator,
    *,
    dimension: int | None = None,
    index_base: int = 0,
    **arrays: ArrayLike,
) -> Measurements:
    """Checked measurements from arrays that are named as in a file, each with optional `weight`.

    dense: `A`, `y`. rank_one: `a`, `y`. entries: `i`, `j`, `y`. distances: `i`, `j`, `distance`.
    pauli: `setting`, `outcome`, `count`, or `pauli`, `value`. An `Operator` of your own: `y`.
    """
    if index_base not in (0, 1):
        raise InputError(f"index_base is {index_base!r}, but must be 0 or 1.")
    if dimension is not None and not (isinstance(dimension, int | np.integer) and dimension > 0):
        raise InputError(f"dimension is {dimension!r}, but must be a positive integer.")
    table = Table({name: _as_array(name, array) for name, array in arrays.items()})
    if isinstance(operator, str):
        return from_table(layout_for(operator, table), table, dimension, index_base)
    if not isinstance(operator, Operator) or not table.key("y"):
        raise InputError("give an operator's name, or an instance of Operator with its values y.")
    y = table.reals("y", operator.count)
    return _of_dimension(Measurements(operator, y, table.weights(len(y))), dimension)


def layout_for(operator: str, table: Table) -> Layout:
    """The layout in which the table holds measurements for the operator with this name."""
    own = [layout for layout in layouts.LAYOUTS if layout.operator == operator]
    if not own:
        known = dict.fromkeys(layout.operator for layout in layouts.LAYOUTS)
        raise InputError(f"unknown operator '{operator}'. {suggestion(operator, known)}")
    fitting = [layout for layout in layouts.LAYOUTS if layout.fits(table.arrays)]
    for layout in fitting:
        if layout in own:
            return layout
    needed = ", or else ".join(" and ".join(layout.names) for layout in own)
    found = ", ".join([*table.arrays, *table.unread]) or "nothing"
    others = " or ".join(layout.operator for layout in fitting)
    remedy = f"For these, set data.operator: {others}." if others else "Rename or add arrays."
    raise InputError(f"the operator {operator} needs {needed}, but found {found}. {remedy}")


def from_table(
    layout: Layout, table: Table, dimension: int | None = None, index_base: int = 0
) -> Measurements:
    """The checked measurements in a table."""
    if layout in (layouts.ENTRIES, layouts.DISTANCES):
        return _from_pairs(layout, table, dimension, index_base)
    if not any(table[name].size for name in layout.names):
        return Measurements(Unmeasured(dimension or 1), np.zeros(0), np.zeros(0))
    if not table[layout.names[-1]].size:
        raise InputError(f"{layout.names[-1]} is empty, but {layout.names[0]} is not.")
    if layout is layouts.COUNTS:
        return _of_dimension(pauli.from_counts(table), dimension)
    if layout is layouts.EXPECTATIONS:
        return _of_dimension(pauli.from_expectations(table), dimension)
    y = table.reals("y")
    build = stacks.dense_operator if layout is layouts.DENSE else stacks.rank_one_operator
    return _of_dimension(Measurements(build(table, len(y)), y, table.weights(len(y))), dimension)


def _from_pairs(
    layout: Layout, table: Table, dimension: int | None, index_base: int
) -> Measurements:
    from dmsense_mpi.sensing.kinds.pairs import Distances, Entries

    y = table.reals("y") if layout is layouts.ENTRIES else table.non_negative("distance") ** 2
    pairs = np.column_stack([_indices(table, name, len(y), dimension, index_base) for name in "ij"])
    dimension = dimension or int(pairs.max(initial=0)) + 1
    limits.require_memory(float(BYTES_PER_ROW) * dimension, f"dimension {dimension}")
    if layout is layouts.ENTRIES:
        return Measurements(Entries(pairs, dimension), y, table.weights(len(y)))
    to_itself = (pairs[:, 0] == pairs[:, 1]) & (y > 0)
    table.refuse("distance", to_itself, "but i and j are the same point. Correct one of them.")
    return Measurements(Distances(pairs, dimension), y, table.weights(len(y)))


def _indices(table: Table, name: str, count: int, dimension: int | None, index_base: int) -> Array:
    """A column of indices, counted from 0."""
    indices = table.whole(name, count) - index_base
    table.refuse(name, indices < 0, "but data.index_base is 1. Set it to 0 if indices start at 0.")
    if dimension:
        table.refuse(
            name,
            indices >= dimension,
            f"but dimension {dimension} allows {index_base} to {dimension - 1 + index_base}. "
            "Correct it or data.dimension; if indices start at 1, set data.index_base: 1.",
        )
    if count:
        with located(table.cite(name, int(indices.argmax()))):
            limits.require_memory(BYTES_PER_ROW * indices.max(), "a factor with so many rows")
    return indices.astype(np.intp)


def _of_dimension(found: Measurements, dimension: int | None) -> Measurements:
    if dimension not in (None, found.operator.dimension):
        raise InputError(
            f"these measurements have dimension {found.operator.dimension}, but data.dimension is "
            f"{dimension}. Remove that key: the data tell it."
        )
    return found


def _as_array(name: str, array: ArrayLike) -> Array:
    if not layouts.is_known(name):
        raise InputError(f"unknown array '{name}'. {suggestion(name, layouts.NAMES)}")
    if np.ma.is_masked(array):
        raise InputError(f"{name} has masked values. Leave those measurements out of all arrays.")
    try:
        return np.asarray(array)
    except ValueError:
        raise InputError(f"{name} is not an array: its parts differ in shape.") from None
