"""All that the agents' ranges say of a finished map."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.survey.misfit import Misfit
from dmsense_mpi.methods.survey.placing import gain, torn
from dmsense_mpi.methods.survey.rigidity import Frame
from dmsense_mpi.methods.survey.trilateration import TIE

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

        frame = Frame(mesh, points, ~outlying, misfit.noise / 2)
        loose = frame.loose()
        unfixed = Frame(mesh, points, np.ones_like(outlying), misfit.rounding).dangling()
        unfixed |= _adrift(misfit, frame, loose) | torn(misfit, loose, rng)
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
            crowded=misfit.crowded & (loose.any() or not misfit.exact),
        )


def _adrift(misfit: Misfit, frame: Frame, loose: Array) -> Array:
    """The groups of loose nodes, but for those that could only flip over onto strangers."""
    groups = misfit.mesh.clusters(loose)
    large = np.bincount(groups)[groups] >= _GROUP
    if not large.any():
        return large
    points, braced = frame.mirrored(large, groups)
    nats = gain(misfit, replace(misfit, points=points), np.where(large, groups, -1))
    return large & ~(braced & (nats[groups] < -TIE))
