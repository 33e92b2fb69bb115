"""What `loss: auto` decides from a map's residuals: an offset of all ranges, and a robust loss."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dmsense_mpi.applications.maps.descents import PATIENCES, roughly, sharper
from dmsense_mpi.applications.maps.misfit import WIDTH, Misfit
from dmsense_mpi.applications.maps.stars import LossOf
from dmsense_mpi.methods.strategies import Search, Strategy
from dmsense_mpi.sensing.losses import Cauchy, SoftL1, Squared

_MATERIAL = 0.15  # of the spread. Blocked paths pull an offset of a third of that out of nothing.
_TELLING = 12.0  # variances of a range that an offset must remove: noise does in 1 of 1,000 maps
_LEAST_SHOWN = 0.05  # the share of an offset that is taken to stay in the residuals of a map


def with_offset(search: Search, misfit: Misfit) -> Strategy[Misfit]:
    """The map with a fitted offset, if a likelihood ratio shows one. Otherwise itself."""
    if search.settings.loss != "auto" or misfit.offset or misfit.noiseless or misfit.spare < 2:
        return misfit
    graph, own = misfit.graph, misfit.resolving(0)
    heed = 1 / (1 + np.square(misfit.residuals / (WIDTH * misfit.most_noise)))
    pulls = heed * graph.root_weight * misfit.residuals
    pull, weight = graph.overall(pulls, heed * graph.weight) / 2
    # The nodes absorb most of an offset. The least that would count leaves this mean residual.
    least = max(_MATERIAL, (_TELLING / (_LEAST_SHOWN * weight or 1)) ** 0.5) * _LEAST_SHOWN
    if not abs(pull) > least * weight * misfit.spread:
        return misfit
    trial = replace(misfit, offset=float(pull / weight))
    for patience in PATIENCES[2:]:
        before, (trial, at_rest) = trial, (yield from roughly(search, trial, patience, misfit))
        if trial.noiseless or (at_rest and not sharper(trial, before)):
            break
    removed = misfit.loss(own.most_noise) - trial.loss(own.most_noise)
    telling = removed > _TELLING * trial.resolving(0).most_noise ** 2
    believable = is_material(trial) and trial.precise  # any wrong map gains from an offset
    return trial if graph.agreed(np.array(telling and believable)) else misfit


def is_material(misfit: Misfit) -> bool:
    return abs(misfit.offset) > _MATERIAL * max(misfit.spread, misfit.rounding)


class FinalLoss(NamedTuple):
    scale: float | None  # if it is robust, and the experiment has left that to the run
    of: LossOf

    @classmethod
    def at(cls, misfit: Misfit) -> "FinalLoss":
        """The experiment's, with all that it leaves open as these residuals say."""
        settings = misfit.settings
        if settings.loss == "auto" and misfit.heavy_tailed:
            return cls(scale := WIDTH * misfit.most_noise, partial(Cauchy, scale=scale))
        if settings.loss != "soft_l1":
            return cls(None, Squared)
        scale = settings.stated_scale or misfit.noise
        return cls(None if settings.stated_scale else scale, partial(SoftL1, scale=scale))
