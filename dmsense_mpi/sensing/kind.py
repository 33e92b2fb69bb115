"""What a kind of measurement says of itself. Each in kinds/ fills in one `Kind`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, gaussian, number_type
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.formats.table import Format, Table, plain
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.settings import Data, Experiment, Synthetic

Draw = Callable[[Generator, Array], Array]  # an ensemble's rows at these positions of the sequence


@dataclass(frozen=True)
class Layout:
    """One way to give measurements, as arrays or columns. Any may add `weight` and `exact`."""

    names: tuple[str, ...]  # the last holds the measured values
    read: Callable[[Table, Data], Measurements]  # and check them
    text: tuple[str, ...] = ()  # the names that hold text
    whole: tuple[str, ...] = ()  # and whole numbers
    labels: tuple[str, ...] = ()  # and of these, those that may hold the names of nodes instead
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


@dataclass(frozen=True)
class Answers:
    """Numbers for the summary, an array or named columns for each file, and reasons for doubt."""

    values: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Array | dict[str, Array]] = field(default_factory=dict)
    warnings: list[Diagnostic] = field(default_factory=list)
    refuted: bool = False  # whether a fit at rest has only stalled
    unbounded: Array | bool = False  # the nodes of a map that could as well lie elsewhere

    def __add__(self, other: "Answers") -> "Answers":
        return Answers(
            self.values | other.values, self.tables | other.tables, self.warnings + other.warnings,
            self.refuted or other.refuted, self.unbounded | other.unbounded,
        )  # fmt: skip


def random_axes(problem: Synthetic, rng: Generator, spectrum: Array) -> Array:
    """A random factor with these singular values."""
    shape = problem.dimension, problem.rank
    return np.linalg.qr(gaussian(rng, shape, number_type(problem.complex))).Q * spectrum


@dataclass(frozen=True)
class Kind:
    """All that is particular to one `data.operator`."""

    name: str
    layouts: tuple[Layout, ...] = ()
    formats: Mapping[str, Format] = field(default_factory=dict)  # of its own, by suffix
    indexed: bool = False  # its data hold indices, which bound d only from below
    spatial: bool = False  # its pairs are points, which may have names, a space and anchors
    alone: bool = False  # it fits a scale of its own, and so no other kind can join it
    models: tuple[str, ...] = ("floor", "predict")  # which of these keys and `shape` it takes
    solver: Mapping[str, Any] = field(default_factory=dict)  # its defaults for these keys

    # What an agent tells of its data, and from all that was told, by agent, warnings or a refusal.
    tell: Callable[[Measurements, Experiment], Any] = lambda share, experiment: None
    review: Callable[[list[tuple[str, Any]], Experiment], list[Diagnostic]] = lambda told, _: []

    # Its synthetic problem. The stream is the one that all agents use to put things in one order.
    ensemble: Callable[[Synthetic, Generator], Ensemble] | None = None
    truth: Callable[[Synthetic, Generator, Array], Array] = random_axes
    takes: tuple[str, ...] = ()  # of the keys `complex`, `shots` and `rows`

    # A factor, or a stack of them, without what these measurements cannot see.
    comparable: Callable[[Array], Array] = lambda factors: factors
    # What an estimate says in the user's terms, given it and the truth as factors.
    interpret: Callable[[Array, Array | None], Answers] = lambda estimate, truth: Answers()
    files: tuple[str, ...] = ()  # that its answers may fill
    # Of the values of its answers, those that get error bars, with the most that each can be.
    uncertain: Mapping[str, float] = field(default_factory=dict)
    figures: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # to print: label, format

    def require_takes(self, keys: Mapping[str, object]) -> None:
        """Refuse any of these keys that is set, and does not end in one of its `models`."""
        for key, value in keys.items():
            if value and not key.endswith(self.models):
                raise InputError(f"{key} does not go with the operator {self.name}. Remove it.")

    def answers(self, estimate: Array, truth: Array | None) -> Answers:
        """None are given for an estimate that has vanished or overflowed."""
        with np.errstate(over="ignore", invalid="ignore"):
            usable = 0 < np.linalg.norm(estimate) < np.inf
        return self.interpret(estimate, truth) if usable else Answers()
