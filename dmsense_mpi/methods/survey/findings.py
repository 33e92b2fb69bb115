"""All that the agents' ranges say of a finished map."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.survey.misfit import Misfit
from dmsense_mpi.methods.survey.placing import torn
from dmsense_mpi.methods.survey.rigidity import Frame

_GROUP = 4  # so many loose nodes together are a part of the map


class Findings(NamedTuple):
    """Each array has an entry for each node."""

    residual_rms: float
    spread: float  # of a sound range
    noise: float  # the same, as the test of outliers takes it
    ranges: int
    outliers: int
    pull: float  # the outliers' squared pull on the map, over that of all other ranges
    ranged: Array  # whether it has any range
    loose: Array  # whether the ranges that the map meets leave it another place
    unfixed: Array  # and whether nothing else speaks against that one
    gathered: Array  # the share of outliers around it, where that is beyond chance
    crowded: Array  # whether it lies among strangers

    @classmethod
    def of(cls, misfit: Misfit, rng: Generator) -> "Findings":
        mesh, points, outlying = misfit.mesh, misfit.points, misfit.outlying
        plain = mesh.residuals(points)
        pulls = misfit.residuals**2 / (1 + (plain / misfit.scale) ** 2)
        squares, wrong, sound = mesh.overall(plain**2, pulls * outlying, pulls * ~outlying)

        loose = Frame(mesh, points, ~outlying, misfit.noise / 2).loose()
        groups = mesh.clusters(loose)
        unfixed = Frame(mesh, points, np.ones_like(outlying), misfit.rounding).dangling()
        unfixed |= (np.bincount(groups)[groups] >= _GROUP) | torn(misfit, loose, rng)
        return cls(
            residual_rms=float(np.sqrt(squares / max(2 * mesh.ranges, 1))),
            spread=misfit.spread,
            noise=misfit.noise,
            ranges=mesh.ranges,
            outliers=int(misfit.outliers.sum()) // 2,
            pull=float(wrong / (sound or 1)),
            ranged=mesh.degree > 0,
            loose=loose | unfixed,
            unfixed=unfixed,
            gathered=misfit.gathered,
            crowded=misfit.crowded,
        )
