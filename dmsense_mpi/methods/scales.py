"""Measurements of unequal size: rows to scale, terms to reweight, and agents that a fit ignores."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.certificate import Pooled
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
    problem, squares = pooled.problem, np.zeros((len(streams), len(factor)))
    fits = zip(problem.losses, pooled.measure(factor), problem.exact, strict=True)
    roots = [np.sqrt(~exact * loss.stiffness(predicted)) for loss, predicted, exact in fits]
    factor = problem.model.joined(problem.model.low_rank(factor))  # a low floor is not soft
    for _ in range(_PROBES):
        pairs = zip(roots, streams, strict=True)
        draws = [root * rng.standard_normal(len(root)) for root, rng in pairs]
        squares += np.square(np.abs(problem.product(draws, pooled.stack(factor)))).sum(axis=2)
    diagonal = pooled.mean(squares) + problem.shrinkage(np.ones(factor.shape)).sum(axis=1)
    seen = diagonal[diagonal > 0]
    if not (len(seen) and np.mean(seen) * np.mean(1 / seen) > _UNEVEN_ROWS):
        return None
    return np.sqrt(np.where(diagonal > 0, diagonal / seen.mean(), 1))[:, None]


def levels_at(pooled: Pooled, probes: Array) -> list[Array]:
    """Each measurement's mean square over these factors."""
    responses = zip(*map(pooled.measure, probes), strict=True)
    return [np.square(each).mean(axis=0) for each in responses]


class Imbalance(NamedTuple):
    """How the terms of the loss compare in size, and whether the fit has ignored the small ones."""

    weights: list[Array] | None  # that scale the dominant terms down, if there are any such
    gradient: float  # the norm of the pooled gradient, over the smallest agent's gradient scale
    smallest: int  # that agent
    largest: int  # and the one with the largest terms

    def diagnostic(self, topology: Topology, counts: bool) -> Diagnostic:
        """For a fit that has come to rest where `gradient` is not small."""
        if self.weights and not counts and self.smallest != self.largest:
            smallest, largest = topology.label(self.smallest), topology.label(self.largest)
            return Diagnostic(
                "site_ignored",
                f"the fit came to rest before the data of {smallest} had their say: those of "
                f"{largest} swamp them. If the sites use different units, set data.balance: true.",
            )
        return Diagnostic(
            "gradient_not_zero",
            "the fit has stopped where the gradient is not zero. The measurements may differ too "
            "much in size for double precision: give them weights that make up for it. Under "
            "soft_l1, solver.loss_scale may be far too small.",
        )


def imbalance_at(
    pooled: Pooled, mix: Mix, factor: Array, rows: Array | float, rng: Generator
) -> Imbalance:
    """A site with small values can be ignored by the fit.

    So the pooled gradient is compared with that site's own gradient scale: how much its gradient
    changes when U changes by its own size.
    """
    problem = pooled.problem
    probes = gaussian(rng, (_PROBES, *factor.shape), factor.dtype)
    # A setting's outcomes are reweighted together, or they would no longer sum to the trace.
    # Exact measurements are meant to dominate.
    terms = problem.losses, problem.exact, problem.groups, levels_at(pooled, probes)
    levels = [
        groups.spread((~exact * loss.weights * each)[groups.starts])
        for loss, exact, groups, each in zip(*terms, strict=True)
    ]
    typical = np.array([np.median(v[v > 0]) if v.any() else np.inf for v in levels])
    means = np.array([v[v > 0].mean() if v.any() else 0.0 for v in levels])

    dominant, largest = _highest(mix, means)
    least = -_highest(mix, -typical)[0]
    weights = None
    if dominant > _UNEVEN_TERMS * least:
        pairs = zip(problem.losses, levels, strict=True)
        weights = [loss.weights / (1 + level / least) for loss, level in pairs]
        rows = 1.0  # they would hide what is left to do in the rows of the dominant terms

    nudge = _NUDGE * probes[0] / rows * np.linalg.norm(factor * rows) / np.linalg.norm(probes[0])
    own, nudged = (problem.evaluate(pooled.stack(f))[1] / rows for f in (factor, factor + nudge))
    scales = np.linalg.norm(nudged - own, axis=(1, 2)) / _NUDGE * typical / means
    scale, smallest = _highest(mix, -np.where(scales > 0, scales, np.inf))
    return Imbalance(weights, float(np.linalg.norm(pooled.mean(own)) / -scale), smallest, largest)


def _highest(mix: Mix, values: Array) -> tuple[float, int]:
    """The highest of all agents' values, and an agent that has it."""
    (highest,) = mix.agree(values[:, None])
    (holder,) = mix.agree(np.where(values == highest[:, 0], mix.agents, -1)[:, None])
    return highest[0, 0], int(holder[0, 0])
