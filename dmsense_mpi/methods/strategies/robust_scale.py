"""`loss_scale: auto`: the scale of `soft_l1` is the noise of a sound measurement.

It begins at the size of the data, where the loss is nearly a square, and follows the residuals.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.methods.strategies import PATIENCE, Fit, Search, Strategy, Verdict
from dmsense_mpi.methods.strategies.candidate import resolution_at
from dmsense_mpi.sensing.problem import Problem

_EDGES = 2.0 ** np.arange(-128, 8, 1 / 8)  # of a histogram, in units of the largest |y|
_QUARTILE = 0.6745  # the median size of a standard normal number
_MOST_SPENT = 0.6  # the share of the residuals that the unknowns are taken to absorb, at most
_SETTLED, _ALIKE = 1.2, 2.0  # ratios of two scales: for a fit, and for a search among minima
_MOST_DESCENTS, _MOST_SEARCHES = 40, 4
_ROUGH = 1e-2  # the tolerance of a descent, in units of its scale over the size of the data
# Of that size. At a smaller scale the loss is too much like |p − y| for descents from far away.
_SEARCHABLE = 1e-2
_SLOW = 10  # a fixed step gets so many times the patience

# The strategy of a fit at one scale: given its problem, and any start.
Fitter = Callable[[Problem, Array | None], Strategy[Verdict]]


def robust_scale(
    search: Search, problem: Problem, start: Array | None, fitter: Fitter
) -> Strategy[Verdict]:
    """Settle the scale, and fit. If the fit shows another scale, fit again."""
    pooled, choices = search.pooled(problem), search.choices
    largest = pooled.largest(np.array([np.abs(f.observed).max(initial=0) for f in problem.losses]))
    follower = _Follower(search, problem, float(largest) or 1.0)
    # A ridge and multipliers are balanced against the loss, so they need its final scale.
    balanced = problem.constrained or search.settings.ridge
    least = 0.0 if balanced or problem.design.common_part else _SEARCHABLE * follower.size

    fit, scale = yield from follower.settled(start, follower.size)
    for _ in range(_MOST_SEARCHES):
        if fit.overflowed:
            return Verdict(fit.factors, "diverged")
        searched = choices.loss_scale = max(scale, least)
        if search.settings.ridge == "auto":
            choices.ridge, choices.ridge_chosen = None, False
        verdict = yield from fitter(problem.with_scale(searched), fit.factors)
        if verdict.status == "diverged" or follower.meets(verdict.factors):
            return verdict
        fit, scale = yield from follower.settled(verdict.factors, searched)
        if _near(max(scale, least), searched, _ALIKE):
            break
    if balanced or fit.overflowed or scale == searched:
        choices.loss_scale = searched
        return verdict
    problem = fit.descent.problem
    last = search.warm_start(problem, fit.factors, search.tolerance, problem)
    fit = yield replace(last, unfinished=verdict.warnings)
    return verdict._replace(factors=fit.factors, optimality=verdict.optimality and "local")


class _Follower:
    """Rough descents, each at the scale that the one before has shown."""

    def __init__(self, search: Search, problem: Problem, largest: float) -> None:
        self._search, self._problem, self._edges = search, problem, largest * _EDGES
        self._pooled: Pooled = search.pooled(problem)
        values = [np.abs(f.observed[f.weights * f.observed != 0]) for f in problem.losses]
        self.size = self._quantile(values, 0.5)
        fine = ROUNDING if problem.design.common_part else resolution_at(search.tolerance)
        self._least = fine * self.size

    def settled(self, start: Array | None, scale: float) -> Strategy[tuple[Fit, float]]:
        """The last fit, and the scale at which it was made."""
        search, ridge = self._search, self._search.choices.ridge
        problem = self._problem if ridge is None else self._problem.with_ridge(ridge)
        patience, fit = PATIENCE * (1 if search.method.searches else _SLOW), None
        for _ in range(_MOST_DESCENTS):
            search.choices.loss_scale, scaled = scale, problem.with_scale(scale)
            tolerance = max(_ROUGH * min(scale / self.size, _ROUGH), search.tolerance)
            descent = search.warm_start(scaled, fit.factors if fit else start, tolerance, scaled)
            fit = yield replace(descent, patience=patience)
            if fit.overflowed or _near(following := self._noise(fit.factor), scale, _SETTLED):
                break
            scale = following
        assert fit
        return fit, search.choices.loss_scale or scale

    def meets(self, factors: Array) -> bool:
        """Whether no residual is left for any scale to bear on."""
        return self._quantile(self._residuals(self._pooled.mean(factors)), 1.0) <= self._least

    def _noise(self, factor: Array) -> float:
        unknowns = self._problem.model.unknowns(factor.shape[1], np.iscomplexobj(factor))
        counts = self._counts(self._residuals(factor))
        absorbed = unknowns / max(counts[-1], 1)
        return max(robust_deviation(self._edges, counts, absorbed), self._least)

    def _residuals(self, factor: Array) -> list[Array]:
        fits = self._problem.losses, self._problem.exact, self._pooled.measure(factor)
        return [np.abs(p - f.observed)[(f.weights > 0) & ~e] for f, e, p in zip(*fits, strict=True)]

    def _quantile(self, sizes: list[Array], share: float) -> float:
        counts = self._counts(sizes)
        return quantile(self._edges, counts, share) if counts[-1] else 1.0

    def _counts(self, sizes: list[Array]) -> Array:
        """How many of all agents' sizes are at most each edge. Only these counts travel."""
        bins = (np.searchsorted(self._edges[:-1], each) for each in sizes)
        own = [np.bincount(each, minlength=len(self._edges)) for each in bins]
        return self._pooled.total(np.array(own, float)).cumsum()


def quantile(edges: Array, counts: Array, share: float) -> float:
    """Of a cumulative histogram, whose `counts` are those of the values up to each edge."""
    return float(edges[np.searchsorted(counts, share * counts[-1])])


def robust_deviation(edges: Array, counts: Array, absorbed: float) -> float:
    """Of the noise, from the median residual once the unknowns have `absorbed` a share of them."""
    return quantile(edges, counts, (1 + min(absorbed, _MOST_SPENT)) / 2) / _QUARTILE


def _near(one: float, other: float, ratio: float) -> bool:
    return other / ratio <= one <= other * ratio
