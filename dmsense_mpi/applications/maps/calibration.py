"""What `loss: auto` decides from a map's residuals: an offset of all ranges, and a robust loss."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy
from numpy.random import Generator

from dmsense_mpi.applications.maps.descents import PATIENCES, roughly, sharper
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.residuals import WIDTH
from dmsense_mpi.applications.maps.stars import LossOf, robust, with_best_tags
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.strategies import Search, Strategy
from dmsense_mpi.sensing.losses import Cauchy, SoftL1, Squared

_MATERIAL = 0.15  # of the spread. Blocked paths pull an offset of a third of that out of nothing.
_CHANCE = 5e-4  # that noise passes for an offset
_TELLING = 12.0  # the variances that an offset must remove for that, on many ranges
_UNIT = 0.05  # of a typical length. Even a yard is 9% from a metre.
_LUCK = 2.0  # ranges are few if their noise may be so many times what the residuals show
_LEAST_SHOWN = 0.05  # the share of an offset that is taken to stay in the residuals of a map


def with_offset(search: Search, misfit: Misfit, meshed: bool) -> Strategy[Misfit]:
    """The map with a fitted offset, if a likelihood ratio shows one. Otherwise itself.

    In a `meshed` map some of any offset stays in the mean residual, which can spare the trial.
    """
    graph, sought = misfit.graph, search.settings.loss == "auto" and not misfit.offset
    if not sought or misfit.noiseless or misfit.spare_pairs < 2:
        return misfit
    heed = graph.root_weight / (1 + np.square(misfit.residuals / (WIDTH * misfit.most_noise)))
    pull, weight = graph.overall(heed * misfit.residuals, heed * graph.root_weight) / 2
    least = max(_MATERIAL, (_TELLING / (_LEAST_SHOWN * weight or 1)) ** 0.5)  # that would count
    if not abs(pull) > meshed * _LEAST_SHOWN * least * weight * misfit.spread:
        return misfit
    trial = replace(misfit, offset=float(pull / weight))
    for patience in PATIENCES[2:]:
        before, (trial, at_rest) = trial, (yield from roughly(search, trial, patience, misfit))
        if trial.noiseless or (at_rest and not sharper(trial, before)):
            break
    believable = is_material(trial) and trial.precise  # any wrong map gains from an offset
    return trial if believable and _clearly_better(trial, misfit) else misfit


def _clearly_better(new: Misfit, old: Misfit) -> bool:
    """An F-test for one more unknown, in which a pair's repeated readings count once."""
    scale, spare = old.resolving(0).most_noise, max(new.spare_pairs, 1)
    left = max(min(new.loss(scale) / spare, new.spread**2 * new.graph.repeats), new.rounding**2)
    by_chance = scipy.special.fdtri(1, spare, 1 - _CHANCE) * left
    return bool(new.graph.agreed(np.array(old.loss(scale) - new.loss(scale) > by_chance)))


def as_a_scale(held: Misfit) -> Misfit | None:
    """A start with free anchors, in which the ranges have another unit in place of their offset.

    There is none for an offset that is too small to stand for a unit.
    """
    graph = held.graph
    if abs(held.offset) <= _UNIT * (graph.typical - held.offset):
        return None
    points = held.points * graph.typical / (graph.typical - held.offset)
    return replace(held, graph=graph.with_anchors(held=False), points=points, offset=0.0)


def scale_warnings(held: Misfit, scaled: Misfit) -> list[Diagnostic]:
    """A warning, unless the map with an offset fits clearly better than one of another scale."""
    if _clearly_better(held, scaled):
        return []
    stretch = held.graph.typical / (held.graph.typical - held.offset)
    doubt = Diagnostic(
        "offset_or_scale",
        f"the map has an offset of {held.offset:.3g}, but the ranges would fit about as well if "
        f"they read {stretch:.3g} times the lengths. Check that ranges and anchors have one unit.",
    )
    return [doubt]


def without_blunders(misfit: Misfit, rng: Generator) -> Misfit:
    """With the tags fitted to most of their ranges, if the rest then stand out. Otherwise itself.

    Among a few ranges a blunder spreads over all, and a scale that follows them never sees it.
    """
    if misfit.most_noise < _LUCK * misfit.noise or misfit.spread <= misfit.resolution:
        return misfit
    trial = with_best_tags(misfit, robust(misfit.resolution), rng)
    return trial if sharper(trial, misfit) and trial.heavy_tailed else misfit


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
            scale = WIDTH * min(misfit.most_noise, _LUCK * misfit.noise)
            return cls(scale, partial(Cauchy, scale=scale))
        if settings.loss != "soft_l1":
            return cls(None, Squared)
        scale = settings.stated_scale or misfit.noise
        return cls(None if settings.stated_scale else scale, partial(SoftL1, scale=scale))
