"""`rank_one`: covariance sketches, and the intensities of phase retrieval."""

from functools import partial

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, gaussian, number_type
from dmsense_mpi.experiment.application import Application
from dmsense_mpi.formats.table import Table
from dmsense_mpi.sensing.kind import Draw, Ensemble, Kind, Layout
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.stacks import Vectors, has_vectors, members_of, vectors_in
from dmsense_mpi.settings import Data, Synthetic


class RankOne(Vectors):
    kind = "rank_one"


def _read(table: Table, data: Data) -> Measurements:
    y = table.reals("y")
    return Measurements(RankOne(vectors_in(table, "y")), y, table.weights(len(y)))


_LAYOUT = Layout(("a", "y"), _read, suits=has_vectors, members=partial(members_of, values="y"))


def _ensemble(problem: Synthetic, order: Generator) -> Ensemble:
    """Vectors with independent normal entries of variance 1."""
    dtype = number_type(problem.complex)

    def draw(rng: Generator, positions: Array) -> Array:
        return gaussian(rng, (len(positions), problem.dimension), dtype)

    def within(emphasis: Array, order: Generator) -> Draw:
        """Entry i has variance e_i.

        That shows a principal block of Z, and so its rows of the factor up to a rotation, which
        as many common rows as the rank tie to the next block's.
        """
        return lambda rng, positions: np.sqrt(emphasis) * draw(rng, positions)

    width = problem.dimension * dtype.itemsize // 8
    return Ensemble(draw, RankOne, width, within=within, overlap=problem.rank)


class Sketching(Application):
    """A covariance from sketches."""

    KIND = Kind(RankOne.kind, (_LAYOUT,), ensemble=_ensemble, takes=("complex", "rows"))
