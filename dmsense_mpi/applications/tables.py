"""`data.shape`: a rectangular Z = L R^H, such as a table of ratings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np

from dmsense_mpi.arrays import (
    Array,
    adjoint,
    components,
    gathered,
    in_joint_basis,
    relative_difference,
)
from dmsense_mpi.errors import Diagnostic, listed, refuse_first
from dmsense_mpi.experiment.application import Answers, Application, Solution
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.strategies.rank_choice import FEWEST_GROUPS
from dmsense_mpi.results import result
from dmsense_mpi.sensing.models import DOMINANT, Model, leverage
from dmsense_mpi.sensing.nodes import SIDES, Nodes, pattern, pieces
from dmsense_mpi.sensing.operator import Block, Shape
from dmsense_mpi.sensing.totals import Totals
from dmsense_mpi.settings import Experiment

_LARGER = 3.0  # the root mean square of all entries, over that of the measured ones
_CHANCE = 1e-4  # that a row of a random factor draws the warning


class TableCompletion(Application):
    """From entries, or from dense measurements."""

    defaults: ClassVar = {"method": "auto"}
    files = result.LEFT, result.RIGHT

    def planned(self, method: type[Method[Any]], folder: Path) -> Experiment:
        data, solver = self.experiment.data, self.experiment.solver
        others = {
            "data.dimension, whose place it takes": data.dimension,
            "data.synthetic, whose problems are square": data.synthetic,
            "solver.floor: a rectangular Z has no identity to add": solver.floor,
            "log.theory, which is about a positive semidefinite Z": self.experiment.log.theory,
            "solver.loss: likelihood, which is for counts": solver.loss == "likelihood",
        }
        refuse_first(*((used, f"data.shape does not go with {k}.") for k, used in others.items()))
        return super().planned(method, folder)

    def model(self, nodes: Nodes) -> Model:
        return Rectangle(nodes.dimension, nodes.shape)

    def diagnose(self, totals: Totals, components: list[Array]) -> Iterator[Diagnostic]:
        yield from totals.nodes.strays()
        yield from self.underdetermined(totals, self.experiment.solver.columns)
        yield from _unmeasured(totals)
        yield from _in_pieces(components)

    def underdetermined(self, totals: Totals, rank: int) -> Iterator[Diagnostic]:
        """Rows and columns that nobody measured are predicted as 0, and so are no unknowns."""
        measured = totals._replace(model=replace(totals.model, dimension=totals.measured))
        yield from (too_few := [*super().underdetermined(measured, rank)])
        if not (too_few or self.experiment.solver.ridge):
            yield from _thin(totals, rank)

    def answers(self, solution: Solution) -> Answers:
        totals, warnings = solution.totals, []
        left, right = self.sides(totals, solution.estimate)
        if self.kind.indexed and not self.experiment.solver.ridge:
            warnings = _between_entries(totals, left, right, solution.mean_square)
        tables = {result.LEFT: left, result.RIGHT: right}
        return Answers({"shape": list(totals.nodes.shape)}, tables, warnings)

    def sides(self, totals: Totals, estimate: Array) -> tuple[Array, Array]:
        model, (rows, columns) = cast(Rectangle, totals.model), totals.unmeasured
        if totals.coverage is not None:
            estimate = (totals.coverage > 0)[:, None] * estimate
        left, right = model.sides(model.balanced(estimate))
        left[rows] = right[columns] = 0  # and not only to rounding
        return left, right


@dataclass(frozen=True)
class Rectangle(Model):
    """Z = L R^H, a block of U U^H for U = [L; R]."""

    shape: tuple[int, int]

    @property
    def highest_rank(self) -> int:
        return min(self.shape)

    def unknowns(self, rank: int, complex_valued: bool) -> int:
        rank = min(rank, self.highest_rank)
        return (1 + complex_valued) * rank * (self.dimension - rank)

    def roots(self, low_rank: Array) -> Array:
        return self.balanced(low_rank) / 2**0.5

    def relative_error(
        self, factors: Array, truth: Array, joint: tuple[Array, Array] | None = None
    ) -> Array:
        (left, first), (right, second) = map(in_joint_basis, self.sides(factors), self.sides(truth))
        return relative_difference(left @ adjoint(right), first @ adjoint(second))

    def least(self, factors: Array) -> Array:
        """Only a ridge tells L M and R M^-H from L and R, so a descent gets there slowly."""
        balanced = self.balanced(factors)
        left, _, right = np.linalg.svd(adjoint(balanced) @ factors)
        return balanced @ (left @ right)

    def sides(self, factors: Array) -> tuple[Array, Array]:
        """L and R."""
        return factors[..., : self.shape[0], :], factors[..., self.shape[0] :, :]

    def balanced(self, factors: Array) -> Array:
        """[P S^(1/2); Q S^(1/2)] for Z = P S Q^H: of all factors of Z, one with the least norm."""
        (left, first), (right, second) = map(np.linalg.qr, self.sides(factors))
        p, values, q = np.linalg.svd(first @ adjoint(second), full_matrices=False)
        axes = np.concatenate([left @ p, right @ adjoint(q)], axis=-2)
        spare = [(0, 0)] * (axes.ndim - 1) + [(0, factors.shape[-1] - axes.shape[-1])]
        return np.pad(axes * np.sqrt(values)[..., None, :], spare)


class Cells(Block):
    """y = Z[i, j] of a rectangular Z."""

    kind = "entries"

    def __init__(self, pairs: Array, shape: Shape, parts: int = 1) -> None:
        super().__init__(len(pairs), shape, parts, complex_valued=False)
        self.pairs = pairs

    @cached_property
    def _pattern(self) -> Any:
        return pattern(self.pairs, self.shape)

    @cached_property
    def _mirrored(self) -> Any:
        return self._pattern.T

    def components(self, used: Array) -> Array:
        return components(self._ends[used[:: self.parts]], self.dimension)

    def coverage(self, used: Array) -> Array:
        return np.bincount(self._ends[used[:: self.parts]].ravel(), minlength=self.dimension)

    def identities(self) -> tuple[Array, int]:
        return self._ends @ [self.dimension, 1], self.dimension**2

    @property
    def _ends(self) -> Array:
        """The two rows of the factor that each entry joins."""
        return self.pairs + np.array([0, self.shape[0]])

    def _values(self, left: Array, right: Array) -> Array:
        return gathered(left, right, *self._pattern.coords)

    def _sum(self, weights: Array) -> tuple[Any, Any]:
        self._pattern.data = self._mirrored.data = weights
        return self._pattern, self._mirrored

    def _of(self, chosen: Array | slice, parts: int) -> "Cells":
        return Cells(self.pairs[chosen], self.shape, parts)


class DenseBlock(Block):
    """y_j = trace(A_j^H Z) for matrices A_j of the shape of Z."""

    kind = "dense"

    def __init__(self, matrices: Array, parts: int = 1) -> None:
        count, height, width = matrices.shape
        super().__init__(count, (height, width), parts, np.iscomplexobj(matrices))
        self.matrices = np.require(matrices, self.dtype, ("C", "W"))  # never a file's pages
        self._rows = self.matrices.reshape(count, height * width)

    def coverage(self, used: Array) -> Array:
        touched = np.hstack([self.matrices.any(axis) for axis in (2, 1)])  # (n, d)
        return touched[used[:: self.parts]].sum(axis=0)

    def _values(self, left: Array, right: Array) -> Array:
        return self._rows.dot((left @ adjoint(right)).conj().ravel()).conj()

    def _sum(self, weights: Array) -> tuple[Array, Array]:
        total = weights.dot(self._rows).reshape(self.shape)
        return total, total.T

    def _of(self, chosen: Array | slice, parts: int) -> "DenseBlock":
        return DenseBlock(self.matrices[chosen], parts)


def _remedy(totals: Totals) -> str:
    ridge = ": auto" if totals.free >= FEWEST_GROUPS else " to a number"
    return f"Set solver.ridge{ridge}, or lower solver.rank."


def _unmeasured(totals: Totals) -> Iterator[Diagnostic]:
    for side, what, places in zip(totals.nodes.sides, SIDES, totals.unmeasured, strict=True):
        if len(places):
            names = [*map(str, side.named_at(places))]
            which = f": {listed(names)}" * bool(names)
            hint = "Check data.shape and data.index_base"
            yield Diagnostic(
                "unmeasured_rows",
                f"nobody measured {len(places):,} of the {side.dimension:,} {what}s, whose "
                f"entries are predicted as 0{which}. "
                f"{f'The data name {len(side.names):,} {what}s' if side.names else hint}.",
            )


def _in_pieces(labels: Sequence[Array]) -> Iterator[Diagnostic]:
    """`labels` holds each agent's `components`."""
    sizes = np.bincount(pieces(labels)) if labels else np.zeros(0)
    if (count := np.count_nonzero(sizes > 1)) > 1:
        yield Diagnostic(
            "disconnected",
            f"the measured entries fall into {count:,} blocks that share no row and no column, "
            "so the data say nothing of the entries between them. Measure some of those.",
        )


def _thin(totals: Totals, rank: int) -> Iterator[Diagnostic]:
    """Without a ridge, r entries are the least that determine a row."""
    if totals.coverage is None:
        return
    counts = np.split(totals.coverage, totals.nodes.shape[:1])
    rank, names = min(rank, totals.model.highest_rank), []
    for side, what, count in zip(totals.nodes.sides, SIDES, counts, strict=True):
        names += [
            f"{what} {n}" for n in side.named_at(np.flatnonzero((count > 0) & (count < rank)))
        ]
    if names:
        yield Diagnostic(
            "thin_rows",
            f"rank {rank} needs {rank} entries in each row and column, and there are fewer in "
            f"{listed(names)}. Their predictions are arbitrary. {_remedy(totals)}",
        )


def _between_entries(
    totals: Totals, left: Array, right: Array, mean_square: float
) -> list[Diagnostic]:
    """Without a ridge, a column of the factors can be of any size where no entry is measured.

    The factors are balanced. In a random one, each row's leverage has a beta distribution.
    """
    from scipy.special import betainccinv

    cells, parts = len(left) * len(right), 1 + totals.values.in_parts
    if totals.independent >= parts * cells or not (left.any() and mean_square):
        return []
    ratio = np.linalg.norm(np.vecdot(left.T, left.T)) / (cells * parts * mean_square) ** 0.5
    if ratio > _LARGER:
        return [
            Diagnostic(
                "large_entries",
                f"the fit's entries are {ratio:.2g} times as large as the measured ones. "
                f"{_remedy(totals)}",
            )
        ]
    for what, factor in zip(SIDES, (left, right), strict=True):
        (share, rank), size = leverage(factor), np.count_nonzero(factor.any(axis=1))
        if share > max(betainccinv(rank / 2, (size - rank) / 2, _CHANCE / size), DOMINANT):
            return [
                Diagnostic(
                    "spare_column",
                    f"one of the {len(factor):,} {what}s holds {share:.0%} of a direction of the "
                    "fit. That may be a spare column, which the entries do not determine. "
                    f"{_remedy(totals)}",
                )
            ]
    return []
