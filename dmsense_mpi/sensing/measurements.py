"""One agent's data."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from dmsense_mpi.arrays import Array, gaussian, group_rows
from dmsense_mpi.errors import InputError
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.anchors import Anchors
from dmsense_mpi.sensing.ends import Ends
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.sensing.ranges import Ranges

_thread_pools = cache(ThreadpoolController)  # finding the libraries takes milliseconds


@contextmanager
def single_threaded() -> Iterator[None]:
    """Round in the same way inside, however many threads BLAS has outside."""
    with _thread_pools().limit(limits=1):
        yield


@dataclass(frozen=True, eq=False)
class Measurements:
    """An operator with the values that it measured."""

    operator: Operator
    y: Array  # (n,)
    weight: Array  # (n,), not negative; for counts it includes the setting's shots
    group: int = 1  # so many consecutive measurements belong together: a setting's outcomes
    unit: str = ""  # of the values, where a file's header states it
    ends: Ends | None = None  # of pairs that may have names, until the nodes are `numbered`

    @property
    def groups(self) -> int:
        """The number of whole groups: the units in which measurements are shared or held out."""
        return len(self.y) // self.group

    @property
    def independent(self) -> int:
        """At most so many independent numbers were measured."""
        return independent(self.weight, self.group)

    @property
    def mean_square(self) -> float:
        """Of y, by the weights."""
        return float(self.weight @ self.y**2 / (self.weight.sum() or 1))

    def balanced(self) -> "Measurements":
        """With weights that make up for the units of y."""
        return replace(self, weight=self.weight / (self.mean_square or 1))

    def numbered(self, nodes: Nodes) -> "Measurements":
        """With the rows that all agents have agreed on."""
        if self.ends and nodes.names:
            return replace(self, operator=self.ends.numbered(nodes), ends=None)
        if nodes.names and len(self.y):
            raise InputError("other agents name their nodes, which these measurements cannot.")
        if self.ends:
            self.ends.require_indices()
        return replace(self, operator=self.operator.widened(nodes.dimension), ends=None)

    def as_ranges(self, anchors: Anchors) -> "Measurements":
        """The lengths of which these are the squares. Synthetic noise may leave one negative."""
        return replace(self, operator=Ranges.of(self.operator, anchors), y=np.sqrt(self.y.clip(0)))

    def require_suits(self, loss: str) -> None:
        """Refuse a loss that has no meaning for these measurements."""
        if loss == "likelihood" and self.group == 1 and len(self.y):
            raise InputError(
                "solver.loss: likelihood needs counts (of each setting's outcomes, or of synthetic "
                "shots). Use squared or soft_l1 for these measurements."
            )

    def select(self, indices: Array) -> "Measurements":
        """These measurements alone, in this order. The indices must list whole groups."""
        operator, ends = self.operator.select(indices), self.ends and self.ends.select(indices)
        y, weight = self.y[indices], self.weight[indices]
        return replace(self, operator=operator, y=y, weight=weight, ends=ends)

    def select_groups(self, groups: Array) -> "Measurements":
        """These groups alone, in this order."""
        return self.select(group_rows(groups, self.group))

    def hold_out(
        self, share: float, rng: np.random.Generator
    ) -> tuple["Measurements", "Measurements"]:
        """The measurements to fit and, in whole groups, the `share` of them that is held back."""
        held = held_out(self.groups, share, rng)
        return self.select_groups(np.flatnonzero(~held)), self.select_groups(np.flatnonzero(held))

    def fingerprint(self) -> str:
        """A checksum of the data, which sees the operator through its measurements of a probe."""
        operator = self.operator.released() if isinstance(self.operator, Ranges) else self.operator
        probe = gaussian(stream(0, "probe"), (operator.dimension, 1), operator.dtype)
        with single_threaded():
            response = np.ascontiguousarray(operator.measure(probe), np.float64)
        leading_bits = response.view(np.uint64) >> 28  # another processor rounds the rest otherwise
        checksum = hashlib.sha256()
        for part in (self.y, self.weight, leading_bits):
            checksum.update(np.ascontiguousarray(part).data)
        return checksum.hexdigest()[:16]


def independent(weight: Array, group: int) -> int:
    """At most so many independent numbers are among measurements with these weights."""
    counted = int(np.count_nonzero(weight))
    if group == 1 or not counted:
        return counted
    return counted - counted // group + 1  # all settings' outcomes sum to the same trace


def held_out(groups: int, share: float, rng: np.random.Generator) -> Array:
    """Which of so many groups to hold back.

    Their number is rounded up or down at random, so that a network of agents with two or three
    groups each still holds back the right share.
    """
    return rng.permutation(groups) < int(share * groups + rng.random())
