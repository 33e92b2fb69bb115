"""Mirror images that fit almost as well, as under anchors that all hang near one ceiling.

On the wrong side of neighbours that lie near one plane, a node hardly misses its ranges. That makes
no outlier, so it has to be looked for.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.survey.misfit import Misfit
from dmsense_mpi.methods.survey.placing import WORTH, gain, where_better
from dmsense_mpi.methods.survey.rigidity import THIN, Frame
from dmsense_mpi.methods.survey.trilateration import TIE, Star, guesses_for

_APART = 10.0  # in units of the noise: a place that far off is another one


class Rivals(NamedTuple):
    """Each node's best other place, with the rest held still."""

    places: Array
    nats: Array  # by which that is less likely; infinite if there is none

    @classmethod
    def of(cls, misfit: Misfit, among: Array, apart: float, rng: Generator) -> "Rivals":
        mesh, points = misfit.mesh, misfit.points
        places, nats = points.copy(), np.full(mesh.nodes, np.inf)
        if len(nodes := np.flatnonzero(among & (mesh.degree > 0) & ~mesh.fixed)):
            star = Star(mesh, nodes, mesh.degree > 0)
            guesses, costs, _ = guesses_for(star, points, misfit, rng, points[nodes, None])
            far = np.linalg.norm(guesses - points[nodes, None], axis=2) > apart
            halfway = star.agreement((guesses + points[nodes, None]) / 2, points, misfit.noise)[2]
            ends = star.agreement(guesses, points, misfit.noise)[2]
            parted = star.sums(np.log(ends / halfway)) > 0  # a flat valley is one place
            there, here = (np.where(each, costs, np.inf) for each in (far & parted, ~far))
            places[nodes] = guesses[np.arange(len(nodes)), there.argmin(axis=1)]
            nats[nodes] = there.min(axis=1) - np.nanmin(here, axis=1)
        return cls(places, mesh.agreed(nats))

    @classmethod
    def across(cls, misfit: Misfit, rng: Generator) -> "Rivals":
        """Those of the nodes whose neighbours lie near one line or plane."""
        frame = Frame(misfit.mesh, misfit.points, ~misfit.outlying, 0)
        return cls.of(misfit, np.isfinite(frame.mirror_errors()), _APART * misfit.noise, rng)


def flipped(misfit: Misfit, rng: Generator) -> Array:
    """The map with single nodes on their likelier side: itself, if all are."""
    places, nats = Rivals.across(misfit, rng)
    moved = nats < -WORTH
    return where_better(misfit, np.where(moved[:, None], places, misfit.points), moved)


def other_sides(misfit: Misfit) -> list[Array]:
    """The map mirrored in thinly spread anchors, and with all free nodes on either side."""
    if not (plane := _plane_of_anchors(misfit)):
        return []
    heights, normal = plane
    sides = -heights, np.abs(heights), -np.abs(heights)
    return [misfit.points + np.outer(each - heights, normal) for each in sides]


def mirrorable(misfit: Misfit) -> bool:
    """Whether the whole map, mirrored in thinly spread anchors, is about as likely."""
    if not (plane := _plane_of_anchors(misfit)):
        return False
    mirrored = replace(misfit, points=misfit.points - 2 * np.outer(*plane))
    return bool(gain(misfit, mirrored, np.zeros(misfit.mesh.nodes, int))[0] > -TIE)


def _plane_of_anchors(misfit: Misfit) -> tuple[Array, Array] | None:
    """The free nodes' heights over it, and its normal, if the anchors are held and lie near it."""
    mesh = misfit.mesh
    held = misfit.points[mesh.fixed]
    if not mesh.space < len(held) < np.count_nonzero(mesh.degree + mesh.fixed):
        return None
    _, lengths, axes = np.linalg.svd(held - held.mean(axis=0), full_matrices=False)
    if not mesh.agreed(np.array(lengths[-1] < THIN * lengths[0])):
        return None
    normal = axes[-1] * np.sign(axes[-1, np.abs(axes[-1]).argmax()])
    return (misfit.points - held.mean(axis=0)) @ normal * ~mesh.fixed, normal
