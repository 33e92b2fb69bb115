"""A kind of measurement: how files hold it, and how to draw a synthetic problem of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, gaussian, number_type
from dmsense_mpi.catalog import OPERATORS
from dmsense_mpi.errors import InputError, suggestion
from dmsense_mpi.formats.headings import Synonyms, plain
from dmsense_mpi.formats.table import Format, Table, Wanted
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.settings import Data, Synthetic

Draw = Callable[[Generator, Array], Array]  # an ensemble's rows at these positions of the sequence


@dataclass(frozen=True)
class Layout:
    """One way to give measurements, as arrays or columns. Any may add `weight` and `exact`."""

    names: tuple[str, ...]  # the last holds the measured values
    read: Callable[[Table, Data], Measurements]  # and check them
    text: tuple[str, ...] = ()  # the names that hold text
    whole: tuple[str, ...] = ()  # and whole numbers
    labels: tuple[str, ...] = ()  # and of these, those that hold ids
    synonyms: Synonyms = field(default_factory=dict)
    optional: tuple[str, ...] | None = ()  # further names; None for any
    passing: tuple[str, ...] = ()  # the arrays that `read` neither changes nor keeps
    suits: Callable[[Table], bool] = lambda table: True  # by shape, where names leave a doubt
    # For a split: what is dealt, and the table with the number of the one that each row is in.
    dealt: str = "measurements"
    groups: Callable[[Table], tuple[Table, Array]] | None = None
    # If the first array is a stack, and so no column: its chosen members, ready to be saved.
    members: Callable[[Table, Array, Data], Array] | None = None
    # Another form of a text table: its header's numeric columns, and such a table in this form.
    other_header: Callable[[list[str]], list[str]] = lambda cells: []
    reshaped: Callable[[Table], Table] = lambda table: table

    def fits(self, names: Iterable[str]) -> bool:
        """Whether these names, however they are spelled, include all that are needed."""
        return set(map(plain, self.names)) <= set(map(plain, names))


@dataclass(frozen=True)
class Ensemble:
    """How to draw rows, each of which describes one group of measurements."""

    draw: Draw
    operator: Callable[[Array], Operator]  # of these rows
    width: int  # about so many 8-byte numbers hold one row in the operator
    # With shots, a row has so many outcomes, and this takes rows, cells and their counts.
    group: int = 1
    counted: Callable[[Array, Array, Array], Measurements] | None = None
    # For `shares.rows`: the draw of one agent, from a stream of its own and its emphasis e on each
    # row of Z. That is 0 outside its window, and 1 on average over all agents' measurements.
    within: Callable[[Array, Generator], Draw] | None = None
    overlap: int = 0  # the rows that successive windows need in common to determine Z


def random_axes(problem: Synthetic, rng: Generator, spectrum: Array) -> Array:
    """A random factor with these singular values."""
    shape = problem.dimension, problem.rank
    return np.linalg.qr(gaussian(rng, shape, number_type(problem.complex))).Q * spectrum


class Reader(NamedTuple):
    """For files whose columns have any names, and so follow no `Layout`. They are split by row."""

    wanted: Callable[[Path, Data], Wanted]
    read: Callable[[Table, Data], Measurements]


@dataclass(frozen=True)
class Kind:
    """The measurements that one `data.operator` names."""

    name: str
    layouts: tuple[Layout, ...] = ()
    reader: Reader | None = None
    formats: Mapping[str, Format] = field(default_factory=dict)  # of its own, by suffix
    indexed: bool = False  # its data hold indices, which bound d only from below
    alone: bool = False  # it fits a scale of its own, and so no other kind can join it
    keys: tuple[str, ...] = ("floor", "predict")  # of those that only some kinds take

    # Its synthetic problem. The stream is the one that all agents use to put things in one order.
    ensemble: Callable[[Synthetic, Generator], Ensemble] | None = None
    truth: Callable[[Synthetic, Generator, Array], Array] = random_axes
    takes: tuple[str, ...] = ()  # of the keys `complex`, `shots` and `rows`

    def require_takes(self, keys: Mapping[str, object]) -> None:
        """Refuse any of these keys that is set, and does not end in one of its own `keys`."""
        for key, value in keys.items():
            if value and not key.endswith(self.keys):
                raise InputError(f"{key} does not go with the operator {self.name}. Remove it.")


def kind_named(name: str) -> Kind:
    if name not in OPERATORS:
        raise InputError(f"unknown operator '{name}'. {suggestion(str(name), OPERATORS)}")
    return shipped()[name]


@cache
def shipped() -> dict[str, Kind]:
    """All kinds. Every rank that reads a file asks, so they import SciPy and Numba late."""
    return {name: resolve_name(place).KIND for name, place in OPERATORS.items()}
