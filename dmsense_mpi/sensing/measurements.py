"""One agent's data."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
from threadpoolctl import ThreadpoolController

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.errors import InputError
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.anchors import Anchors
from dmsense_mpi.sensing.blocks import Block
from dmsense_mpi.sensing.ends import Ends
from dmsense_mpi.sensing.exact import Exact
from dmsense_mpi.sensing.groups import Groups
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.sensing.ranges import Ranges

Readout = Path | Sequence[Sequence[float]]  # a calibration's file, or its rows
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
    y: Array  # (n,); those of a rectangular Z may be complex, until they are `in_parts`
    weight: Array  # (n,), not negative; for counts it includes the setting's shots
    group: int | Array = 1  # the size of all `Groups`, or of each: a setting's outcomes
    unit: str = ""  # of the values, where a file's header states it
    ends: Ends | None = None  # of pairs that may have names, until the nodes are `numbered`
    exact: Exact | None = None

    @cached_property
    def grouping(self) -> Groups:
        return Groups(self.group, len(self.y), outcomes=not isinstance(self.operator, Block))

    @property
    def groups(self) -> int:
        """The number of whole groups: the units in which measurements are shared or held out."""
        return len(self.grouping)

    @property
    def size(self) -> int:
        """The number of measurements, were they given `in_full`."""
        return int(self.operator.count)

    @property
    def independent(self) -> int:
        """At most so many independent numbers were measured."""
        return self.grouping.independent(self.y, self.weight)

    @property
    def binding(self) -> Array:
        """Which measurements must hold exactly."""
        return (self.weight > 0) & (self.exact.marked if self.exact else False)

    @property
    def mean_square(self) -> float:
        """Of y, by the weights."""
        return float(self.weight @ self.y**2 / (self.weight.sum() or 1))

    def balanced(self) -> "Measurements":
        """With weights that make up for the units of y."""
        return replace(self, weight=self.weight / (self.mean_square or 1))

    def numbered(self, nodes: Nodes) -> "Measurements":
        """With the rows that all agents have agreed on."""
        if self.ends and nodes.named:
            return replace(self, operator=self.ends.numbered(nodes), ends=None)
        if nodes.named and len(self.y):
            raise InputError("other agents name their nodes, which these measurements cannot.")
        if self.ends:
            self.ends.require_indices()
        if nodes.table:
            return replace(self, operator=self.operator.in_shape(nodes.shape), ends=None)
        return replace(self, operator=self.operator.widened(nodes.dimension), ends=None)

    def in_parts(self) -> "Measurements":
        """With each value of a rectangular Z as a group of two: its real and its imaginary part."""
        if not isinstance(self.operator, Block):
            return self
        y, twice = np.array(self.y, complex).view(np.float64), np.arange(len(self.y)).repeat(2)
        return replace(
            self, operator=self.operator.in_parts(), y=y, weight=self.weight[twice], group=2,
            exact=self.exact and self.exact.select(twice),
        )  # fmt: skip

    def as_ranges(self, anchors: Anchors) -> "Measurements":
        """The lengths of which these are the squares. Synthetic noise may leave one negative."""
        return replace(self, operator=Ranges.of(self.operator, anchors), y=np.sqrt(self.y.clip(0)))

    def in_full(self) -> "Measurements":
        """With a row for each measurement, where counts had one for all that never occurred."""
        return self

    def for_callers(self) -> "Measurements":
        """As if `in_full`, at no cost until that is looked at."""
        return self

    def for_a_run(self) -> "Measurements":
        """What `for_callers` was given."""
        return self

    def with_readout(self, readout: Readout) -> "Measurements":
        """With these errors of the readout in the operator."""
        if len(self.y):
            raise InputError(
                "a readout goes with counts by setting and outcome only, and these measurements "
                "are none. Remove it."
            )
        return self

    def require_suits(self, loss: str) -> None:
        """Refuse a loss that has no meaning for these measurements."""
        if loss == "likelihood" and self.grouping.single and len(self.y):
            raise InputError(
                "solver.loss: likelihood needs counts (of each setting's outcomes, in projectors, "
                "or of synthetic shots). Use squared or soft_l1 for these measurements."
            )

    def select(self, indices: Array) -> Self:
        """These measurements alone, in this order. The indices must list whole groups."""
        operator, ends = self.operator.select(indices), self.ends and self.ends.select(indices)
        y, weight, group = self.y[indices], self.weight[indices], self.grouping.among(indices)
        marks = self.exact and self.exact.select(indices)
        return replace(
            self, operator=operator, y=y, weight=weight, group=group, ends=ends, exact=marks
        )

    def select_groups(self, groups: Array) -> "Measurements":
        """These groups alone, in this order."""
        return self.select(self.grouping.rows(groups))

    def hold_out(
        self, share: float, rng: np.random.Generator
    ) -> tuple["Measurements", "Measurements"]:
        """The measurements to fit and, in whole groups, the `share` of them that is held back."""
        held = held_out(self.groups, share, rng) & ~self.binding[self.grouping.starts]
        return self.select_groups(np.flatnonzero(~held)), self.select_groups(np.flatnonzero(held))

    def resampled(
        self, predicted: Array, inflation: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The y and the weights of another such experiment, given the fit's predictions.

        Residuals stand for the noise, enlarged by `inflation` for what the fit has absorbed, and
        with random signs (the wild bootstrap). Ranges also trade theirs, since a node with few
        meets those too well, and would seem the better placed for it.
        """
        noise = inflation * (self.y - predicted) * rng.choice([-1.0, 1.0], len(self.y))
        if isinstance(self.operator, Ranges):
            used = np.flatnonzero(self.weight)
            roots = np.sqrt(self.weight[used])
            noise[used] = rng.choice(noise[used] * roots, len(used)) / roots
        return predicted + noise, self.weight

    def pearson(self, predicted: Array) -> tuple[float, int, float]:
        """For counts: their chi-squared, its degrees of freedom before any fit, and their sum."""
        return 0.0, 0, 0.0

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


def held_out(groups: int, share: float, rng: np.random.Generator) -> Array:
    """Which of so many groups to hold back.

    Their number is rounded up or down at random, so that a network of agents with two or three
    groups each still holds back the right share.
    """
    return rng.permutation(groups) < int(share * groups + rng.random())
