"""The true answer, always as a factor X of X X^H."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, adjoint
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.formats import npz
from dmsense_mpi.formats.headings import POINT, Headings, plain
from dmsense_mpi.formats.table import Table, Wanted, double, in_range, read_table, require_numeric
from dmsense_mpi.ids import INDEX
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.settings import Truth

_NAMED = re.compile(r"(?i)ghz|w|[01]+")
ROUNDING = 1e-5  # so far a true matrix, perhaps in single precision, may be from Hermitian and PSD
_XYZ = {"x": 0, "y": 1, "z": 2}
AXIS = re.compile(r"(?i)([xyz]|(x|axis|dim|pc)[ _]?\d+) ?([(\[][^;\t]*)?")  # a name, perhaps a unit


def read_truth(truth: Truth, folder: Path, shape: list[int] | None = None) -> Array | None:
    """The truth in the file that `data.truth` names. A state's name must wait for d."""
    if bool(truth.factor) == bool(truth.matrix):
        raise InputError("data.truth needs either 'factor' or 'matrix'")
    if name_of(truth):
        return None
    path = folder / str(truth.factor or truth.matrix)
    if truth.factor and not (path.suffix or path.exists()):
        raise InputError(
            f"data.truth: '{truth.factor}' is no file, and no state: those are ghz, w, and bits "
            "such as 0110."
        )
    array = _read_coordinates(path) if _is_table(truth) else read_array(path)
    with located(path):
        return as_factor(array, "factor" if truth.factor else "matrix", shape)


def name_of(truth: Truth | None) -> str | None:
    """That of a state, if it is given in place of a file."""
    return truth.factor if truth and _NAMED.fullmatch(truth.factor or "") else None


def read_truth_names(truth: Truth, folder: Path) -> list[str] | None:
    """The column `name` of a truth that is a table: [] if it has none."""
    if not _is_table(truth):
        return None
    table = _read_table(folder / str(truth.factor))
    if not table.key("name"):
        return []
    with located(truth.factor):
        return table.ids("name").by_row()


def in_order_of(nodes: Nodes, truth: Array, names: list[str] | None, spatial: bool) -> Array:
    """The truth with a row for each node. For indices, `name` counts only in a space."""
    if nodes.names and names == []:
        raise InputError("the nodes have names, so the table of data.truth needs a column `name`")
    if not names:
        return truth
    if not nodes.names:
        kept = [row for row, name in enumerate(names) if not name.startswith("#")]
        counting = all(map(INDEX.fullmatch, names)) and {*np.diff([*map(int, names)])} == {1}
        if (counting and len(names) == nodes.dimension) or not spatial:
            return truth[kept]
    rows, ordered = nodes.rows_of(names), np.full((nodes.dimension, truth.shape[1]), np.nan)
    for row in np.flatnonzero(np.bincount(rows[rows >= 0]) > 1):
        raise InputError(f"data.truth has several rows with the name or id {nodes.labels()[row]}")
    ordered[rows[rows >= 0]] = truth[rows >= 0]
    if missing := [nodes.labels()[row] for row in np.flatnonzero(np.isnan(ordered[:, 0]))[:1]]:
        raise InputError(f"data.truth has no row with the name or id {missing[0]}")
    return ordered


def as_factor(array: ArrayLike, kind: str, shape: list[int] | None = None) -> Array:
    """The (d, r) factor of a truth that is given as a "factor", which may be a ket, or "matrix".

    That of a rectangular Z is [L; R], which is taller than Z, so the array's shape tells.
    """
    numbers = _checked(np.asarray(array), f"the true {kind}")
    if not numbers.any():
        raise InputError(f"the true {kind} is zero or empty, so no error is relative to it.")
    if shape and list(numbers.shape) == shape:
        left, values, right = np.linalg.svd(numbers, full_matrices=False)
        kept = values > max(shape) * np.finfo(float).eps * values[0]
        return (np.vstack([left, adjoint(right)]) * np.sqrt(values))[:, kept]
    if shape and (kind == "matrix" or numbers.shape[:1] != (sum(shape),)):
        raise InputError(f"the true {kind} has shape {numbers.shape}, but data.shape is {shape}.")
    if kind == "matrix":
        return _factor_of(numbers)
    if numbers.ndim not in (1, 2):
        raise InputError(f"the true factor has shape {numbers.shape}, but must be (d, r) or (d,).")
    return numbers.reshape(len(numbers), -1)


def above_the_floor(truth: Array) -> Array:
    """A truth of full rank has a floor of its own: its least eigenvalue."""
    axes, lengths, _ = np.linalg.svd(truth, full_matrices=False)
    above = lengths**2 - lengths[-1] ** 2
    kept = above > ROUNDING**2 * lengths[0] ** 2
    return (axes * np.sqrt(above))[:, kept] if len(lengths) == len(truth) and kept.any() else truth


def read_array(path: Path) -> Array:
    """The finite numbers in a .npy file, in double precision."""
    array = npz.read_npy(path, "the array")
    with located(path):
        return _checked(array, "the array")


def _is_table(truth: Truth) -> bool:
    return bool(truth.factor and not name_of(truth) and not truth.factor.lower().endswith(".npy"))


def _axes(names: list[str]) -> list[str]:
    found = [name for name in names if AXIS.fullmatch(name)]
    return found if len(found) > 1 or found == names else []


def _read_table(path: Path) -> Table:
    def header(cells: list[str]) -> list[str]:
        named = [cell for cell in cells if plain(cell) == "name"]
        return (axes := _axes(cells)) and [*named, *axes]

    wanted = Wanted(header, "x,y,z", ["name"], labels=["name"], everything=True, is_id=bool)
    return read_table(path, replace(wanted, headings=Headings([POINT])))


def _read_coordinates(path: Path) -> Array:
    """A point for each row."""
    table = _read_table(path)
    with located(path):
        axes = sorted(_axes(list(table.arrays)), key=lambda name: _XYZ.get(plain(name), 3))
        return np.column_stack([table.reals(name) for name in axes])


def _checked(array: Array, what: str) -> Array:
    require_numeric(array, what)
    if not in_range(array).all():
        raise InputError(f"{what} holds NaN, infinity or a number beyond {limits.MAGNITUDE:g}.")
    return array.astype(double(array), order="C")


def _factor_of(matrix: Array) -> Array:
    """The eigenvectors of a PSD matrix, each scaled by the root of its eigenvalue."""
    remedy = "If it is X of X X^H, give it as a factor."
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise InputError(f"the true matrix has shape {matrix.shape}, which is not square. {remedy}")
    if np.abs(matrix - adjoint(matrix)).max() > ROUNDING * np.abs(matrix).max():
        raise InputError(f"the true matrix is not symmetric (Hermitian, if complex). {remedy}")
    values, vectors = np.linalg.eigh((matrix + adjoint(matrix)) / 2)
    if values[0] < -ROUNDING * values[-1]:
        raise InputError(
            f"the true matrix is not positive semidefinite: its eigenvalues run from "
            f"{values[0]:.3g} to {values[-1]:.3g}. Clip them at zero."
        )
    # A negative eigenvalue shows how large rounding has made those that should be zero.
    kept = values > max(len(matrix) * np.finfo(float).eps * values[-1], -2 * values[0])
    return np.ascontiguousarray((vectors[:, kept] * np.sqrt(values[kept]))[:, ::-1])


def ket_named(name: str, dimension: int) -> Array:
    """The factor, shape (d, 1), of a state of qubits that has a name."""
    qubits, ket = dimension.bit_length() - 1, np.zeros((dimension, 1))
    if dimension != 2**qubits or not qubits:
        raise InputError(f"{name} is a state of qubits, but the data have dimension {dimension}.")
    if name.isdigit() and len(name) != qubits:
        raise InputError(f"{name} has {len(name)} bits, but the data are of {qubits} qubits.")
    places = {"ghz": [0, dimension - 1], "w": [2**qubit for qubit in range(qubits)]}
    ket[places.get(name.lower()) or int(name, 2)] = 1
    return ket / np.sqrt(ket.sum())
