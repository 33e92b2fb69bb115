"""The descents of the search for a map. Each goes from one `Misfit` to the next."""

from collections.abc import Sequence

import numpy as np

from dmsense_mpi.applications.maps.graph import RangeGraph
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.residuals import WIDTH
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.strategies import Descent, Search, Strategy
from dmsense_mpi.sensing.losses import Cauchy
from dmsense_mpi.sensing.problem import Problem

# Of successive rough descents. Each has a new preconditioner, which a rough map soon outgrows.
PATIENCES = 4, 5, 6, 10, 16, 24, 32, 40, 40
_ROUGH = 3e-2  # in units of the spread: a rough descent ends at steps of this size
_CALM = 0.5  # in units of the spread: the root mean square change of the residuals
_SHARPER = 0.7  # a descent that leaves this share of the spread has not yet found the noise

_UNFINISHED = Diagnostic(
    "map_unfinished",
    "the map may be folded: the search for it had not ended. Raise solver.iterations, and resume.",
)


def sharper(new: Misfit, old: Misfit) -> bool:
    """Whether the new map has a clearly smaller spread of its residuals."""
    return new.spread <= _SHARPER * old.spread and old.spread > old.rounding


def calm(new: Misfit, old: Misfit) -> bool:
    """Whether the residuals have changed by little beside their spread."""
    change = new.graph.overall(np.square(new.residuals - old.residuals))[0]
    return bool(change <= 2 * new.graph.ranges * (_CALM * new.spread) ** 2)


def under_cauchy(graph: RangeGraph, noise: float) -> Problem:
    """The graph's ranges, under the robust loss for this noise."""
    losses = graph.problem.losses
    return graph.problem.with_losses(
        [Cauchy(f.observed, f.weights, WIDTH * noise, graph.mean_weight) for f in losses]
    )


def roughly(
    search: Search,
    misfit: Misfit,
    patience: int,
    best: Misfit | None = None,
    problem: Problem | None = None,
) -> Strategy[tuple[Misfit, bool]]:
    """A descent to well within the noise: by default, under the Cauchy loss for that."""
    graph = misfit.graph
    extent = np.sqrt(misfit.points.var(axis=0).sum()) + graph.typical
    rough = graph.agreed(np.array(_ROUGH * max(misfit.spread, misfit.rounding) / extent))
    problem = problem or under_cauchy(graph, misfit.most_noise)
    return descended(search, problem, misfit, max(float(rough), search.tolerance), patience, best)


def descended(
    search: Search,
    problem: Problem,
    misfit: Misfit,
    tolerance: float,
    patience: int,
    best: Misfit | None = None,
    warnings: Sequence[Diagnostic] = (_UNFINISHED,),
) -> Strategy[tuple[Misfit, bool]]:
    """The map after one descent, and whether that came to rest.

    A run that ends meanwhile gives these warnings, and the `best` map if there is one.
    """
    start, kept = factors_of(misfit), factors_of(best) if best else None
    scales = search.scales_at(problem, start[0])
    fit = yield Descent(problem, start, tolerance, patience, scales, best=kept, unfinished=warnings)
    return misfit.of_factor(fit.factor), fit.at_rest


def factors_of(misfit: Misfit) -> Array:
    return np.stack([misfit.factor] * misfit.graph.stacked)
