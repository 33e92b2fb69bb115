"""What the kinds that measure a quantum state say of it, and the states that have names."""

import re

import numpy as np

from dmsense_mpi.arrays import Array, adjoint, inner
from dmsense_mpi.errors import Diagnostic, InputError

FILE = "state.npy"
FIGURES = {"fidelity": ("fidelity", ".4f"), "purity": ("purity", ".4f")}
UNCERTAIN = {"fidelity": 1.0, "purity": 1.0}
NAMED = re.compile(r"(?i)ghz|w|[01]+")
_USUAL_RANK = 4  # that `rank: auto` is taken to reach


def of_trace_one(factors: Array) -> Array:
    """A factor, or each of a stack, scaled to be that of a state. Zero stays zero."""
    traces = inner(factors, factors)[..., None, None]
    return factors / np.sqrt(np.where(traces > 0, traces, 1))


def figures_of(state: Array, truth: Array | None) -> dict[str, float]:
    """For states U U^H and X X^H of trace 1, the fidelity is the squared nuclear norm of X^H U."""
    values = {"purity": min(1.0, float(np.linalg.norm(adjoint(state) @ state) ** 2))}
    if truth is not None:
        overlap = adjoint(of_trace_one(truth)) @ state
        values["fidelity"] = min(1.0, float(np.linalg.norm(overlap, "nuc") ** 2))
    return values


def left_open(what: str, span: int, dimension: int, rank: int | str) -> list[Diagnostic]:
    """A warning if measurements span neither all matrices nor twice the unknowns at this rank."""
    rank = min(rank if isinstance(rank, int) else _USUAL_RANK, dimension)
    warning = Diagnostic(
        "incomplete_span",
        f"the {what} span only {span:,} of the {dimension**2:,} dimensions of a state, so other "
        f"states may fit as well, and no error bar shows it. Add {what} in other bases.",
    )
    return [warning] * (span < min(dimension**2, 2 * rank * (2 * dimension - rank)))


def ket_named(name: str, dimension: int) -> Array:
    """The factor, shape (d, 1), of a state whose name is `NAMED`."""
    qubits, ket = dimension.bit_length() - 1, np.zeros((dimension, 1))
    if dimension != 2**qubits or not qubits:
        raise InputError(f"{name} is a state of qubits, but the data have dimension {dimension}.")
    if name.isdigit() and len(name) != qubits:
        raise InputError(f"{name} has {len(name)} bits, but the data are of {qubits} qubits.")
    places = {"ghz": [0, dimension - 1], "w": [2**qubit for qubit in range(qubits)]}
    ket[places.get(name.lower()) or int(name, 2)] = 1
    return of_trace_one(ket)
