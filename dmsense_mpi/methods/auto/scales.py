"""Measurements of unequal size: rows to scale, terms to turn down, and agents that go unheard."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.pooled import Pooled
from dmsense_mpi.network.topology import Topology

_PROBES = 8  # random ones, which give a size to within a factor of about 2
_UNEVEN_ROWS = 2.0  # the mean over the harmonic mean; the probes' own scatter gives 4/3 at most
_UNEVEN_TERMS = 100.0
_NUDGE = 0.1  # of ‖U‖


def row_scales(pooled: Pooled, factor: Array, streams: list[Generator]) -> Array | None:
    """The root of the Gauss-Newton matrix's diagonal, shape (d, 1), unless that is about even.

    For row i the diagonal is sum_j w_j ‖(A_j U)_i‖^2, which is the mean square of that row of
    (sum_j e_j sqrt(w_j) A_j) U over random e_j. Each agent works out its own part, and a
    ridge adds to it. Exact measurements are left out: each is stiff in one direction only.
    """
    objective, squares = pooled.objective, np.zeros((len(streams), len(factor)))
    fits = zip(objective.losses, pooled.measure(factor), objective.exact, strict=True)
    roots = [np.sqrt(~exact * loss.stiffness(predicted)) for loss, predicted, exact in fits]
    factor = objective.model.joined(objective.model.low_rank(factor))  # a low floor is not soft
    for _ in range(_PROBES):
        pairs = zip(roots, streams, strict=True)
        draws = [root * rng.standard_normal(len(root)) for root, rng in pairs]
        squares += np.square(np.abs(objective.product(draws, pooled.stack(factor)))).sum(axis=2)
    diagonal = pooled.mean(squares) + objective.shrinkage(np.ones(factor.shape)).sum(axis=1)
    seen = diagonal[diagonal > 0]
    if not (len(seen) and np.mean(seen) * np.mean(1 / seen) > _UNEVEN_ROWS):
        return None
    return np.sqrt(np.where(diagonal > 0, diagonal / seen.mean(), 1))[:, None]


class Hearing(NamedTuple):
    """How the terms of the loss compare, and whether the fit has heeded them all."""

    evened: list[Array] | None  # weights with the loud terms turned down, if there are any such
    unheeded: float  # the pooled gradient, as a share of the faintest agent's pull
    faintest: int
    loudest: int

    def complaint(self, topology: Topology) -> Diagnostic:
        """The warning for a fit that rests, and has not heeded them all."""
        if self.evened and self.faintest != self.loudest:
            faintest, loudest = topology.label(self.faintest), topology.label(self.loudest)
            return Diagnostic(
                "site_ignored",
                f"the fit came to rest before the data of {faintest} had their say: those of "
                f"{loudest} swamp them. If the sites use different units, set data.balance: true.",
            )
        return Diagnostic(
            "gradient_not_zero",
            "the fit came to rest where the gradient is not zero. The measurements may differ too "
            "much in size for double precision: give them weights that make up for it.",
        )


def hearing(
    pooled: Pooled, mix: Mix, factor: Array, rows: Array | float, rng: Generator
) -> Hearing:
    """An agent's pull is how much its gradient changes when U does, by U's own size.

    A gradient that is small beside the pooled pull may still be all that a faint agent asks for.
    """
    objective = pooled.objective
    probes = gaussian(rng, (_PROBES, *factor.shape), factor.dtype)
    responses = zip(*map(pooled.measure, probes), strict=True)
    # A setting's outcomes are turned down together, or they would no longer sum to the trace.
    # Exact measurements are meant to be loud.
    terms = zip(objective.losses, objective.exact, objective.groups, responses, strict=True)
    levels = [
        groups.spread((~exact * loss.weights * np.square(each).mean(axis=0))[groups.starts])
        for loss, exact, groups, each in terms
    ]
    typical = np.array([np.median(v[v > 0]) if v.any() else np.inf for v in levels])
    means = np.array([v[v > 0].mean() if v.any() else 0.0 for v in levels])

    loud, loudest = _highest(mix, means)
    quiet = -_highest(mix, -typical)[0]
    evened = None
    if loud > _UNEVEN_TERMS * quiet:
        pairs = zip(objective.losses, levels, strict=True)
        evened = [loss.weights / (1 + level / quiet) for loss, level in pairs]
        rows = 1.0  # they would hide what is left to do in the rows of the loud terms

    nudge = _NUDGE * probes[0] / rows * np.linalg.norm(factor * rows) / np.linalg.norm(probes[0])
    own, nudged = (objective.evaluate(pooled.stack(f))[1] / rows for f in (factor, factor + nudge))
    pulls = np.linalg.norm(nudged - own, axis=(1, 2)) / _NUDGE * typical / means
    pull, faintest = _highest(mix, -np.where(pulls > 0, pulls, np.inf))
    return Hearing(evened, float(np.linalg.norm(pooled.mean(own)) / -pull), faintest, loudest)


def _highest(mix: Mix, values: Array) -> tuple[float, int]:
    """The highest of all agents' values, and an agent that has it."""
    (highest,) = mix.agree(values[:, None])
    (holder,) = mix.agree(np.where(values == highest[:, 0], mix.agents, -1)[:, None])
    return highest[0, 0], int(holder[0, 0])
