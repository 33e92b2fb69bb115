"""All that the agents' ranges say of a finished map."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.survey.mirrors import Rivals, mirrorable
from dmsense_mpi.methods.survey.misfit import OUTLIER, Misfit
from dmsense_mpi.methods.survey.placing import WORTH, gain
from dmsense_mpi.methods.survey.rigidity import Frame
from dmsense_mpi.methods.survey.trilateration import TIE

_GROUP = 4  # so many loose nodes together are a part of the map
_SMALL = 0.1  # of all nodes: the side on which a larger part lies is not left to strangers
_FAR = 0.5  # of a mean range: a loose node's other place matters by itself beyond this
_CLOSE = 2.0  # nats, within which the ranges do not choose between two places
_MATERIAL = 5.0  # in units of the noise: the RMS doubt over all nodes that is worth a warning


class Findings(NamedTuple):
    """Each array has an entry for each node."""

    residual_rms: float
    spread: float  # of a sound range
    noise: float  # the same, but no less than the loss or rounding allow
    tolerated: float  # the largest residual that is no outlier
    ranges: int
    outliers: int
    pull: float  # the outliers' squared pull on the map, over that of all other ranges
    ranged: Array  # whether it has any range
    loose: Array  # whether the ranges that the map meets leave it another place
    unfixed: Array  # and whether nothing else speaks against that one
    gathered: Array  # the share of outliers around it, where that is beyond chance
    crowded: Array  # whether it lies among strangers
    mirrorable: bool  # the whole map, in its anchors
    narrow: bool  # whether most nodes could change sides and make no outlier

    @classmethod
    def of(cls, misfit: Misfit, rng: Generator) -> "Findings":
        mesh, points, outlying = misfit.mesh, misfit.points, misfit.outlying
        plain = mesh.residuals(points)
        pulls = misfit.residuals**2 / (1 + (plain / misfit.scale) ** 2)
        squares, wrong, sound = mesh.overall(plain**2, pulls * outlying, pulls * ~outlying)

        frame = Frame(mesh, points, ~outlying, misfit.noise / 2)
        loose = frame.loose()
        unfixed = Frame(mesh, points, np.ones_like(outlying), misfit.rounding).dangling()
        unfixed |= _adrift(misfit, frame, loose)
        unfixed |= Rivals.of(misfit, loose, _FAR * mesh.typical, rng).nats < WORTH
        torn, material = _torn(misfit, rng)
        unfixed = (unfixed | (torn & material)) & (mesh.degree > 0)
        blurred = (
            frame.mirror_errors()[(mesh.degree > mesh.space) & ~mesh.fixed]
            < OUTLIER * misfit.spread
        )
        return cls(
            residual_rms=float(np.sqrt(squares / max(2 * mesh.ranges, 1))),
            spread=misfit.spread,
            noise=misfit.noise,
            tolerated=OUTLIER * misfit.most_noise,
            ranges=mesh.ranges,
            outliers=int(misfit.outliers.sum()) // 2,
            pull=float(wrong / (sound or 1)),
            ranged=mesh.degree > 0,
            loose=loose | unfixed | torn,
            unfixed=unfixed,
            gathered=misfit.gathered,
            crowded=misfit.crowded & (loose.any() or not misfit.exact),
            mirrorable=mirrorable(misfit),
            narrow=bool(2 * blurred.sum() > len(blurred)),
        )


def _adrift(misfit: Misfit, frame: Frame, loose: Array) -> Array:
    """The groups of loose nodes, but for those that could only flip over onto strangers."""
    groups = misfit.mesh.clusters(loose)
    sizes = np.bincount(groups)[groups]
    if not (large := sizes >= _GROUP).any():
        return large
    points, braced = frame.mirrored(large, groups)
    nats = gain(misfit, replace(misfit, points=points), np.where(large, groups, -1))
    return large & ~(braced & (nats[groups] < -TIE) & (sizes <= _SMALL * len(sizes)))


def _torn(misfit: Misfit, rng: Generator) -> tuple[Array, bool]:
    """The nodes that fit about as well across their neighbours, and whether that spoils the map."""
    mesh, (places, nats) = misfit.mesh, Rivals.across(misfit, rng)
    torn, free = nats < _CLOSE, np.count_nonzero(mesh.degree * ~mesh.fixed)
    doubt = np.square(places - misfit.points)[torn].sum()
    return torn, bool(mesh.agreed(np.array(doubt > free * (_MATERIAL * misfit.noise) ** 2)))
