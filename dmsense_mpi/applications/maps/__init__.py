"""Points from the distances between them. `localization` has the maps of `data.space`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, cast

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, distance
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.experiment.application import Answers, Application, Solution, chosen_by
from dmsense_mpi.formats.headings import Synonyms
from dmsense_mpi.formats.table import Table
from dmsense_mpi.results import result
from dmsense_mpi.sensing.kind import Kind, Layout
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import disconnected
from dmsense_mpi.sensing.operator import Quadratic
from dmsense_mpi.sensing.pairs import ENDS, Pairs
from dmsense_mpi.sensing.totals import Totals
from dmsense_mpi.settings import Data, Experiment, Synthetic

RESIDUALS = "residuals"  # a folder of the results, into which each agent of a map writes
_SYNONYMS: Synonyms = {
    ENDS: [("from", "to"), ("source", "target"), ("tag", "anchor"), ("node1", "node2")],
    ("distance",): [("range",), ("dist",), ("length",)],
}
_BELOW_ZERO = 0.05  # of the median range: noise and an offset may take a short one so far
_SPARE = 0.01  # the share of the extent that further axes may hold


class Distances(Pairs, Quadratic):
    """y = Z[i,i] + Z[j,j] − 2 Z[i,j] = ‖U[i] − U[j]‖^2, which is a^T Z a for a = e_i − e_j."""

    kind = "distances"
    smallest_gap = 1

    def __init__(self, pairs: Array, dimension: int) -> None:
        from scipy.sparse import csr_array

        super().__init__(pairs, dimension)
        signs, starts = np.tile([1.0, -1.0], self.count), np.arange(0, pairs.size + 1, 2)
        self._vectors = csr_array((signs, pairs.flatten(), starts), (self.count, dimension))
        self._transposed = self._vectors.T

    def _project(self, block: Array) -> Array:
        return self._vectors @ block

    def _combine(self, rows: Array) -> Array:
        return self._transposed @ rows


def _read(table: Table, data: Data) -> Measurements:
    """The squared distances. A negative one stands for a range that noise took below 0."""
    ranges = table.reals("distance")
    usual = np.median(np.abs(ranges)) if len(ranges) else 0
    table.refuse(
        "distance",
        ranges < -_BELOW_ZERO * usual,
        "but cannot be negative by more than noise. Correct it, or leave it out.",
    )
    table.refuse(
        "distance",
        (ranges == -1) & (ranges % 1).any(),
        "which is what loggers write for a range that failed. Leave those out.",
    )
    y = ranges * np.abs(ranges)
    operator, ends = Distances.read(table, len(y), data)
    to_itself = np.equal(*cast(Distances, operator).pairs.T) & (y != 0)
    table.refuse("distance", to_itself, "but i and j are the same point. Correct one of them.")
    return Measurements(operator, y, table.weights(len(y)), ends=ends)


def _centred(factors: Array) -> Array:
    """Column by column, since NumPy is slow along an axis of two or three."""
    columns = np.moveaxis(factors, -1, 0)
    return np.stack([each - each.mean(axis=-1, keepdims=True) for each in columns], axis=-1)


def _truth(problem: Synthetic, rng: Generator, spectrum: Array) -> Array:
    if problem.rank == (size := problem.dimension):
        raise InputError(f"rank is {size}, but dimension {size} allows at most {size - 1}.")
    return np.linalg.qr(_centred(rng.standard_normal((size, problem.rank)))).Q * spectrum


def _spare_axes(points: Array, space: int) -> list[Diagnostic]:
    share = np.linalg.norm(points[:, space:]) / (np.linalg.norm(points) or 1)
    warning = Diagnostic(
        "spare_axes",
        f"the axes beyond the first {space} hold {share:.0%} of the points' extent, so the leading "
        "ones alone break the distances that the fit meets. If the points lie in a plane or in "
        "space, set data.space to 2 or 3.",
    )
    return [warning] if share > _SPARE else []


class Embedding(Application):
    """With no `data.space`, the squared distances are fitted as linear measurements of Z."""

    KIND = Kind(
        Distances.kind,
        (Layout(("i", "j", "distance"), _read, whole=ENDS, labels=ENDS, synonyms=_SYNONYMS),),
        indexed=True,
        keys=("space",),
        ensemble=Distances.ensemble,
        truth=_truth,
        takes=("rows",),
    )
    files = result.COORDINATES, f"{RESIDUALS}/agent*.csv"
    figures: ClassVar = {
        "residual_rms": ("RMS residual", ".3g"),
        "range_noise": ("noise of a range", ".2g"),
        "range_offset": ("offset of the ranges", ".3g"),
        "median_node_error": ("median node error", ".2g"),
        "outliers": ("likely outliers", ","),
        "rmsd": ("RMSD", ".3g"),
    }
    plots = f"{__name__}.plots"

    @classmethod
    def implied(cls, experiment: Experiment) -> Experiment:
        """Measured distances with no rank are those of a map."""
        data, solver = experiment.data, experiment.solver
        unplaced = data.space is None and data.anchors is None and not data.synthetic
        if unplaced and solver.rank is None and solver.method in (None, "auto"):
            solver = replace(solver, rank="auto", method="auto")
            experiment = replace(experiment, data=replace(data, space="auto"), solver=solver)
            return chosen_by(experiment.data).implied(experiment)
        return super().implied(experiment)

    def diagnose(self, totals: Totals, components: list[Array]) -> Iterator[Diagnostic]:
        """Points often have names of which only some are words, so those draw no warning."""
        yield from totals.nodes.strays(words=False)
        yield from self.underdetermined(totals, self.experiment.solver.columns)
        yield from disconnected(components)

    def comparable(self, factors: Array) -> Array:
        return _centred(factors)

    def answers(self, solution: Solution) -> Answers:
        answers, names = super().answers(solution), solution.totals.nodes.names
        if not (names and answers.tables):
            return answers
        table = {"name": np.array(names, object)} | answers.tables[result.COORDINATES]
        return replace(answers, tables={result.COORDINATES: table})

    def interpret(self, estimate: Array, truth: Array | None) -> Answers:
        """The points on their principal axes, and their RMSD after the best rigid motion."""
        points = on_principal_axes(estimate.real)
        names = ["x", "y", "z", *(f"axis_{i + 1}" for i in range(3, points.shape[1]))]
        values = {}
        if truth is not None:
            apart = distance(points[:, : truth.shape[1]], _centred(truth))
            values["rmsd"] = float(apart / np.sqrt(len(truth)))
        spare = _spare_axes(points, 3 if truth is None else truth.shape[1])
        table = dict(zip(names, points.T, strict=False))
        return Answers(values, {result.COORDINATES: table}, spare)


def on_principal_axes(points: Array) -> Array:
    """Centred, with the farthest on the positive side of each axis, which fixes the signs."""
    axes, lengths, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    farthest = np.abs(axes).argmax(axis=0)
    return axes * lengths * np.sign(axes[farthest, np.arange(len(lengths))])
