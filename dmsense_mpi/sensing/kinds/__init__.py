"""The kinds of measurement that `data.operator` can name, each in a module or folder."""

from functools import cache
from pkgutil import resolve_name

from dmsense_mpi.errors import InputError, suggestion
from dmsense_mpi.sensing.kind import Kind

KINDS = {
    "dense": "dmsense_mpi.sensing.kinds.dense:KIND",
    "rank_one": "dmsense_mpi.sensing.kinds.rank_one:KIND",
    "entries": "dmsense_mpi.sensing.kinds.entries:KIND",
    "distances": "dmsense_mpi.sensing.kinds.distances:KIND",
    "pauli": "dmsense_mpi.sensing.kinds.pauli:KIND",
    "projectors": "dmsense_mpi.sensing.kinds.projectors:KIND",
}


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise InputError(f"unknown operator '{name}'. {suggestion(str(name), KINDS)}")
    return shipped()[name]


@cache
def shipped() -> dict[str, Kind]:
    """All of them. Every rank that reads a file asks, so they import SciPy and Numba late."""
    return {name: resolve_name(reference) for name, reference in KINDS.items()}
