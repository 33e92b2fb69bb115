"""One agent's data."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
from threadpoolctl import ThreadpoolController

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.ids import Ids
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.operator import Block, Operator

Readout = Path | Sequence[Sequence[float]]  # a calibration's file, or its rows
_thread_pools = cache(ThreadpoolController)  # finding the libraries takes milliseconds

_PROBES = 4
_ROUNDING = 1e-5  # an operator may compute in single precision
_FRACTION = 1e-9  # of a count

_FEWEST_EXPECTED = 5
_LEAST_PART = 0.05  # of a setting's shots, that an agent is taken to hold
_FALSE_ALARM = 1e-4  # its chance in Pearson's test
_EXCESS = 1.5  # a lower ratio of variances hardly changes an error bar, however sure it is
_MOST_DRAWN = 1e15  # NumPy draws no Poisson number of any size, and these have no noise to speak of


@dataclass(frozen=True, eq=False)
class Groups:
    """The units in which measurements are shared out, held out or drawn."""

    size: int | Array  # of all groups, or of each
    measurements: int
    outcomes: bool = True  # whether they are a setting's, and not the parts of a complex value

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def single(self) -> bool:
        """Whether each measurement stands alone."""
        return bool(np.ndim(self.size) == 0 and self.size == 1)

    @cached_property
    def sizes(self) -> Array:
        count = np.size(self.size) if np.ndim(self.size) else self.measurements // int(self.size)
        return np.broadcast_to(self.size, count)

    @cached_property
    def starts(self) -> Array:
        return self.sizes.cumsum() - self.sizes

    def rows(self, chosen: Array) -> Array:
        """The measurements of these groups, in this order."""
        if self.single:
            return chosen
        sizes = self.sizes[chosen]
        shifts = self.starts[chosen] - sizes.cumsum() + sizes
        return np.repeat(shifts, sizes) + np.arange(sizes.sum())

    def numbers(self, rows: Array) -> Array:
        """The whole groups that these measurements make up: the inverse of `rows`."""
        return np.searchsorted(self.starts, rows[np.isin(rows, self.starts)])

    def among(self, rows: Array) -> int | Array:
        """The `size` of the whole groups that these measurements make up."""
        if not np.ndim(self.size):
            return self.size
        return self.sizes[self.numbers(rows)]

    def spread(self, values: Array) -> Array:
        """Each group's value, for each of its measurements."""
        return np.repeat(values, self.size)

    def sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)

    def independent(self, y: Array, weight: Array) -> int:
        """At most so many independent numbers are among these measurements.

        All settings' outcomes sum to the same trace, and those never seen count as one.
        """
        if self.single or not (self.outcomes and weight.any()):
            return int(np.count_nonzero(weight))
        return int(np.minimum(self.sums((weight * y != 0).astype(int)), self.sizes - 1).sum()) + 1


@dataclass(frozen=True, eq=False)
class Ends:
    """One agent's columns `i` and `j` as it gave them, until all agents know what they are."""

    ids: Sequence[Ids]
    operator: Callable[[Array, Nodes], Operator]  # of pairs among such nodes
    index_base: int
    named: bool = False  # whether they cannot be indices
    beyond: str = ""  # where a number is, if only its size rules that out
    sized: bool = False  # whether the dimension or the shape was stated
    two_sided: bool = False  # whether the header says that i and j are different things

    def names(self, sides: Sequence[int] = (0, 1)) -> set[str]:
        """Those in `i`, which is side 0, and in `j`."""
        return {name for side in sides for name in self.ids[side].names}

    def numbered(self, nodes: Nodes) -> Operator:
        pairs = np.empty((len(self.ids[0].codes), 2), np.intp)
        for column, side, ids in zip(pairs.T, nodes.sides, self.ids, strict=True):
            column[:] = side.rows_of(ids.names)[ids.codes]
        return self.operator(pairs, nodes)

    def select(self, indices: Array) -> "Ends":
        return replace(self, ids=[ids.select(indices) for ids in self.ids])


@dataclass(frozen=True, eq=False)
class Exact:
    """One agent's marks."""

    marked: Array  # (n,), bool
    places: Array  # (n,): where each measurement stands in the file or the arrays
    row_name: Callable[[int], str] | None  # that of a text file

    def select(self, indices: Array) -> "Exact":
        return replace(self, marked=self.marked[indices], places=self.places[indices])

    def where(self, index: int) -> str:
        place = int(self.places[index])
        return self.row_name(place) if self.row_name else f"measurement {place} (counting from 0)"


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
        return Groups(self.group, len(self.y), outcomes=not self.is_block)

    @property
    def is_block(self) -> bool:
        """Whether they are of a rectangular Z."""
        return isinstance(self.operator, Block)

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
        if self.ends and self.ends.two_sided and not nodes.table:
            raise InputError(
                "users and items are the two sides of a table, but with no data.shape they would "
                "be one set of rows. Set it to auto."
            )
        if self.ends and (nodes.named or (nodes.table and not self.ends.sized and self.is_block)):
            return replace(self, operator=self.ends.numbered(nodes), ends=None)
        if nodes.named and len(self.y):
            raise InputError("other agents name their nodes, which these measurements cannot.")
        if nodes.table:
            return replace(self, operator=self.operator.in_shape(nodes.shape), ends=None)
        return replace(self, operator=self.operator.widened(nodes.dimension), ends=None)

    def in_parts(self) -> "Measurements":
        """With each value of a rectangular Z as a group of two: its real and its imaginary part."""
        if not isinstance(self.operator, Block):
            return self
        y, twice = np.array(self.y, complex).view(np.float64), np.arange(len(self.y)).repeat(2)
        return replace(
            self,
            operator=self.operator.in_parts(),
            y=y,
            weight=self.weight[twice],
            group=2,
            exact=self.exact and self.exact.select(twice),
        )

    def in_full(self) -> "Measurements":
        """With a row for each measurement, where counts had one for all that never occurred."""
        return self

    def with_readout(self, readout: Readout) -> "Measurements":
        """With these errors of the readout in the operator."""
        if len(self.y):
            raise InputError(
                "a readout goes with counts by setting and outcome only, and these measurements "
                "are none. Remove it."
            )
        return self

    def as_counts(self) -> "Measurements":
        """For the likelihood, which takes each y for a Poisson count with the mean <A_j, Z>."""
        if not len(self.y):
            return self
        operator = self.operator
        probes = gaussian(stream(0, "probe"), (_PROBES, operator.dimension, 1), operator.dtype)
        means = np.array([operator.measure(probe) for probe in probes])
        faults = {
            "these are values for pairs": operator.identities() or not self.grouping.single,
            "some A_j is not positive semidefinite": means.min() < -_ROUNDING * means.max(),
            "some y is negative": (self.y < 0).any(),
            "some are marked `exact`": self.binding.any(),
        }
        for fault in filter(faults.get, faults):
            raise InputError(
                f"solver.loss: likelihood needs counts, but {fault}. Use squared or soft_l1 for "
                "these measurements."
            )
        return Counts(operator, self.y, self.weight, unit=self.unit, exposure=np.ones(len(self.y)))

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
        self, predicted: Array, noise: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The y and the weights of another such experiment, given the fit's predictions.

        `noise` holds the residuals, enlarged for what the fit has absorbed. They get random signs
        (the wild bootstrap).
        """
        return predicted + noise * rng.choice([-1.0, 1.0], len(self.y)), self.weight

    def pearson(self, predicted: Array) -> tuple[float, int, float]:
        """For counts: their chi-squared, its degrees of freedom before any fit, and their sum."""
        return 0.0, 0, 0.0

    def fingerprint(self) -> str:
        """A checksum of the data, which sees the operator through its measurements of a probe."""
        operator = self.operator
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


@dataclass(frozen=True, eq=False)
class Counts(Measurements):
    """y is a count over its exposure, by which the weight is multiplied too."""

    exposure: Array = field(kw_only=True)  # one for each group; for a setting, its shots

    @property
    def counts(self) -> Array:
        return self.y * self.grouping.spread(self.exposure)

    def as_counts(self) -> "Counts":
        return self

    @property
    def whole(self) -> bool:
        """Whether all that have any weight can be numbers of events."""
        counts = self.counts[self.weight > 0]
        return bool(np.allclose(counts, counts.round(), rtol=_FRACTION, atol=0))

    def select(self, indices: Array) -> Self:
        exposure = self.exposure[self.grouping.numbers(indices)]
        return replace(super().select(indices), exposure=exposure)

    def pearson(self, predicted: Array) -> tuple[float, int, float]:
        """Of those that are expected often enough to be about normal.

        A setting's are compared among themselves, since other agents may hold its other outcomes.
        """
        groups, counts = self.grouping, self.counts * (self.weight > 0)
        means = predicted * groups.spread(self.exposure)
        tested = (means >= _FEWEST_EXPECTED) & (self.weight > 0) & ((counts > 0) | groups.single)
        freedom = int(tested.sum())
        if not groups.single:
            found, expected = groups.sums(counts * tested), groups.sums(means * tested)
            means = means * groups.spread(found / np.where(found > 0, expected, 1))
            freedom -= int(np.count_nonzero(found))
        terms = (counts - means)[tested] ** 2 / means[tested]
        return float(terms.sum()), freedom, float(counts.sum())

    def deviation(self, predicted: Array) -> tuple[float, int]:
        """Likewise, but also of frequent outcomes that the fit rules out, and so in square roots.

        Other agents may hold most of a setting's outcomes, but not nearly all.
        """
        groups, counts = self.grouping, self.counts * (self.weight > 0)
        means = predicted.clip(0) * groups.spread(self.exposure) * (self.weight > 0)
        if not groups.single:
            means *= counts > 0
            share = groups.sums(means) / np.where(self.exposure > 0, self.exposure, 1)
            means /= groups.spread(share.clip(_LEAST_PART))
        tested = np.maximum(counts, means) >= _FEWEST_EXPECTED
        return float(4 * np.sum((counts**0.5 - means**0.5)[tested] ** 2)), int(tested.sum())

    def resampled(
        self, predicted: Array, noise: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Each count is drawn from the Poisson distribution that has it as its mean.

        A setting's shots are then their sum. With many, that is as drawing the same number of
        shots again. Unlike that, it keeps the noise of a setting with one shot, or of one whose
        outcomes lie with several agents.
        """
        seen, groups, y = np.flatnonzero(self.y), self.grouping, self.y.copy()
        means = np.minimum(self.counts[seen], _MOST_DRAWN)
        y[seen] *= rng.poisson(means) / means
        if groups.single:
            return y, self.weight
        share = groups.spread(groups.sums(y))
        return y / np.where(share > 0, share, 1), self.weight * share


def beyond_shot_noise(chi_squared: float, freedom: float) -> Iterator[Diagnostic]:
    """Pearson's test of whether a fit meets its counts as well as their own noise allows."""
    from scipy.special import chdtri

    if chi_squared > max(chdtri(freedom, _FALSE_ALARM), _EXCESS * freedom):
        yield Diagnostic(
            "beyond_shot_noise",
            "the fit misses the counts by more than their noise: chi-squared is "
            f"{chi_squared:,.0f} for about {freedom:,.0f} degrees of freedom, which no "
            "error bar allows for. The rank may be too low, the source may have drifted or "
            "differ between sites, or a readout or an exposure may be missing.",
        )
