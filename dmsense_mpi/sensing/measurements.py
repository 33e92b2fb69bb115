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
from dmsense_mpi.sensing.operator import Operator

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

    def require_suits(self, loss: str) -> None:
        """Refuse a loss that has no meaning for these measurements."""
        if loss == "likelihood" and self.group == 1 and len(self.y):
            raise InputError(
                "solver.loss: likelihood needs counts (of each setting's outcomes, or of synthetic "
                "shots). Use squared or soft_l1 for these measurements."
            )

    def select(self, indices: Array) -> "Measurements":
        """These measurements alone, in this order. The indices must list whole groups."""
        operator = self.operator.select(indices)
        return replace(self, operator=operator, y=self.y[indices], weight=self.weight[indices])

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
        probe = gaussian(stream(0, "probe"), (self.operator.dimension, 1), self.operator.dtype)
        with single_threaded():
            response = np.ascontiguousarray(self.operator.measure(probe), np.float64)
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
