"""`projectors`: a quantum state from counts in kets, such as photons behind polarizers.

A count has the mean exposure × a^H Z a. Z is the state times an intensity that is fitted with it.
"""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from dmsense_mpi.applications.tomography import Tomography, figures_of, left_open, of_trace_one
from dmsense_mpi.applications.tomography.columns import letters_in
from dmsense_mpi.applications.tomography.products import WORTH_COMPILING, Products, written_out
from dmsense_mpi.arrays import Array, adjoint, slices
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.application import Answers
from dmsense_mpi.formats.table import Table
from dmsense_mpi.results import result
from dmsense_mpi.sensing import stacks
from dmsense_mpi.sensing.kind import Kind, Layout
from dmsense_mpi.sensing.measurements import Counts, Measurements
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.sensing.stacks import Vectors, members_of, vectors_in
from dmsense_mpi.settings import Data

NAME = "projectors"
LETTERS = "DARLHV"  # in the order of `products.BRAS`
_SPANNED = 16  # up to this d, the span of the projectors is worked out
_ALIKE = 1.02  # squared lengths that differ by less are those of kets typed with a few digits
_ROUNDING = 1e-9


class Kets(Vectors):
    kind = NAME


class ProductKets(Products):
    kind = NAME


def _from_letters(table: Table, data: Data) -> Measurements:
    letters = letters_in(table, "projector", table["count"].size, LETTERS)
    if len(letters) << letters.shape[1] > WORTH_COMPILING:
        return _counted(ProductKets(letters), table)
    return _counted(Kets(written_out(letters)), table)


def _from_kets(table: Table, data: Data) -> Measurements:
    kets = vectors_in(table, "count").astype(complex, copy=False)
    dark = ~kets.any(axis=1) & (table.non_negative("count") > 0)
    table.refuse("count", dark, "but its ket is zero. Correct one of them.")
    return _counted(Kets(kets), table)


def _counted(operator: Operator, table: Table) -> Measurements:
    counts = table.non_negative("count")
    exposure = np.ones(len(counts))
    if table.key("exposure"):
        shared = table["exposure"].size == 1
        exposure *= table.non_negative("exposure", None if shared else len(counts))
        table.refuse("count", (exposure == 0) & (counts > 0), "but its exposure is 0.")
    rates = counts / np.where(exposure > 0, exposure, 1)
    return Counts(operator, rates, exposure * table.weights(len(counts)), exposure=exposure)


class _Design(NamedTuple):
    """What an agent tells of its kets."""

    kets: int
    lengths: tuple[float, float]  # the least and the greatest, squared
    real: bool  # whether all are, but for their phases
    gram: Array | None  # sum_j vec(P_j) vec(P_j)^H


def _gram(kets: Array) -> Array:
    total = np.zeros((kets.shape[1] ** 2,) * 2, complex)
    for chunk in slices(len(kets), stacks.CHUNK // len(total)):
        unit = of_trace_one(kets[chunk, :, None])
        rows = (unit @ adjoint(unit)).reshape(len(unit), -1)
        total += adjoint(rows) @ rows
    return total


def _warnings_of(designs: list[_Design], rank: int | str | None) -> Iterator[Diagnostic]:
    least, greatest = (pick(n for each in designs for n in each.lengths) for pick in (min, max))
    if greatest > _ALIKE * least:
        yield Diagnostic(
            "kets_not_normalized",
            f"the kets differ in length: their squared norms run from {least:.3g} to "
            f"{greatest:.3g}, and multiply the expected counts as an exposure does. Unless you "
            "mean that, normalize them.",
        )
    if all(each.real for each in designs):
        yield Diagnostic(
            "real_kets",
            "all kets are real, so the counts say nothing of the state's imaginary part. Add "
            "projectors such as R or L.",
        )
    elif grams := [each.gram for each in designs if each.gram is not None]:
        sizes = np.linalg.eigvalsh(np.sum(grams, axis=0))
        span, dimension = int((sizes > _ROUNDING * sizes[-1]).sum()), round(len(sizes) ** 0.5)
        if span < sum(each.kets for each in designs):  # or else their number tells all
            yield from left_open(NAME, span, dimension, rank)


_LAYOUTS = (
    Layout(("projector", "count"), _from_letters, text=("projector",), optional=("exposure",)),
    Layout(
        ("a", "count"),
        _from_kets,
        optional=("exposure",),
        suits=lambda table: not table.row_name,
        members=partial(members_of, values="count"),
    ),
)


class ProjectorTomography(Tomography):
    """It fits an intensity too, so its measures are those of the state with trace 1."""

    KIND = Kind(NAME, _LAYOUTS, alone=True, keys=())
    defaults: ClassVar = {"method": "auto", "loss": "likelihood"}
    uncertain: ClassVar = {**Tomography.uncertain, "intensity": np.inf}
    figures: ClassVar = {**Tomography.figures, "intensity": ("intensity", ".6g")}

    def comparable(self, factors: Array) -> Array:
        return of_trace_one(factors)

    def tell(self, share: Measurements) -> _Design | None:
        if not (isinstance(share, Counts) and (used := np.flatnonzero(share.weight)).size):
            return None
        operator = share.operator
        if isinstance(operator, ProductKets) and operator.dimension > _SPANNED:
            real = not np.isin(operator.states[used], [*map(LETTERS.index, "RL")]).any()
            return _Design(len(used), (1.0, 1.0), real, None)
        assert isinstance(operator, Kets | ProductKets)
        kets = operator.vectors if isinstance(operator, Kets) else written_out(operator.states)
        lengths = np.vecdot(kets, kets).real[used]
        real = (np.abs(np.einsum("ja,ja->j", kets, kets))[used] >= (1 - _ROUNDING) * lengths).all()
        gram = _gram(kets[used]) if operator.dimension <= _SPANNED else None
        return _Design(len(used), (lengths.min(), lengths.max()), bool(real), gram)

    def review(self, told: list[tuple[str, _Design]]) -> list[Diagnostic]:
        return [*_warnings_of([design for _, design in told], self.experiment.solver.rank)]

    def interpret(self, estimate: Array, truth: Array | None) -> Answers:
        state, intensity = of_trace_one(estimate), float(np.linalg.norm(estimate) ** 2)
        return Answers({"intensity": intensity} | figures_of(state, truth), {result.STATE: state})
