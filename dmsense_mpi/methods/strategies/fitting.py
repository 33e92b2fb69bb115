"""A whole fit: choose a scale and a ridge, minimize, and meet the exact measurements."""

from functools import partial

import numpy as np

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.methods.starts import leading_axes
from dmsense_mpi.methods.strategies import Descent, Minimizer, Search, Strategy, Verdict
from dmsense_mpi.methods.strategies.multipliers import multipliers, with_penalties
from dmsense_mpi.methods.strategies.ridge_path import DivergedError, ridge_path
from dmsense_mpi.methods.strategies.robust_scale import robust_scale
from dmsense_mpi.sensing.problem import Problem

_SPARE = 1e-3  # the length of a new column, as a share of ‖U‖_F: a zero one would stay zero


def fitting(
    search: Search,
    problem: Problem,
    minimizer: Minimizer,
    given: Array | None,
    inherited: Array | None,
) -> Strategy[Verdict]:
    """`minimizer` is the application's search among minima, for the methods that search.

    `given` are the factors of `solver.init`. Factors that are `inherited` from an earlier search
    take their place. A path of ridges and a choice of the rank cannot go on from those, so until
    they have ended, the inherited factors stay the answer.
    """
    minimizer = minimizer if search.method.searches else _one_descent
    start = given
    if inherited is not None:
        search.earlier_fit = inherited if problem.dtype.kind == "c" else inherited.real.copy()
        start = _at_first_rank(search, problem, search.earlier_fit)
    weighted = with_penalties(search, problem) if problem.constrained else problem
    fitter = partial(_at_one_scale, search, minimizer, problem, given)
    if search.settings.loss_scale == "auto" and search.method.iterative:
        return (yield from robust_scale(search, weighted, start, fitter))
    return (yield from fitter(weighted, start))


def _at_one_scale(
    search: Search,
    minimizer: Minimizer,
    unweighted: Problem,
    given: Array | None,
    problem: Problem,
    start: Array | None,
) -> Strategy[Verdict]:
    settings, choices = search.settings, search.choices
    if settings.ridge == "auto" and not choices.ridge_chosen:
        try:
            first = yield from ridge_path(search, problem, given)
        except DivergedError as error:
            return Verdict(error.args[0], "diverged")
    elif problem.constrained or choices.ridge_chosen:
        problem = problem if choices.ridge is None else problem.with_ridge(choices.ridge)
        cold = settings.rank == "auto"  # which has a way of its own to its columns
        first = search.warm_start(problem, None if cold else start, settings.tolerance, unweighted)
    else:
        first = Descent(problem, start, settings.tolerance)

    if settings.rank != "auto":  # or else it stays until the minimizer has chosen the rank
        search.earlier_fit = None
    if problem.constrained and search.method.iterative:
        return (yield from multipliers(search, first, minimizer))
    return (yield from minimizer(search, first))


def _one_descent(search: Search, first: Descent) -> Strategy[Verdict]:
    fit = yield first
    return Verdict(fit.factors)


def _at_first_rank(search: Search, problem: Problem, factors: Array) -> Array:
    """Each agent's own factor, cut or widened alike on all to the rank at which a run begins."""
    rank, rng = search.settings.columns, search.shared_stream
    if factors.shape[2] == rank:
        return factors
    model, own = problem.model, problem.model.low_rank(factors)
    mean = search.pooled(problem).mean(own)
    if mean.shape[1] > rank:
        return model.joined(own @ leading_axes(mean, rank, rng), factors)
    spare = gaussian(rng, (len(mean), rank - mean.shape[1]), mean.dtype)
    spare *= _SPARE * np.linalg.norm(mean) / np.linalg.norm(spare, axis=0)
    return model.joined(np.dstack([own, np.stack([spare] * len(own))]), factors)
