"""Nodes that each have a small problem of their own, since their neighbours are held still.

A descent cannot carry a node across the line of its neighbours. Here each node starts from both
sides of it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from dmsense_mpi.applications.maps.geometry import ridge_for
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.residuals import WIDTH
from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.sensing.losses import Cauchy, Robust, Squared

# A loss for given values and weights, which may be columns for several guesses at once.
LossOf = Callable[[Array, Array], Robust | Squared]

_RIDGE = 1e-3  # of a node's curvature, for the directions that its ranges leave open
_SUBSETS = 7  # of a tag's anchors, from which it starts besides
_STEPS = 30  # at most, to a tag's minima
_AT_REST = 1e-3  # of a tag's loss: the last descent removes the rest
_CLOSE_BY = 0.1  # of the neighbours' spread: there is no room for two minima within that
_ARCS = 2**15  # of the tags that are solved at once


def robust(noise: float) -> LossOf:
    return partial(Cauchy, scale=WIDTH * noise)


class Star:
    """Some nodes, and their arcs to nodes that are `placed`. Guesses have shape (n, c, s)."""

    def __init__(self, misfit: Misfit, nodes: Array, placed: Array) -> None:
        graph = self.graph = misfit.graph
        arcs, slots = graph.leaving(nodes)
        kept = placed[graph.head[arcs]]
        self.nodes, self.placed, self._arcs, self.slots = nodes, placed, arcs[kept], slots[kept]
        self.head, self.weight = graph.head[self._arcs], graph.weight[self._arcs]
        self.length, self._misfit = misfit.lengths(self._arcs), misfit

    def sums(self, values: Array) -> Array:
        return self.graph.sums(self.slots, len(self.nodes), values, self._arcs)

    def moments(self, rows: Array, weights: Array) -> Array:
        return self.graph.moments(self.slots, len(self.nodes), rows, weights, self._arcs)

    def surprises(self, guesses: Array, points: Array, noise: float) -> Array:
        """At each arc's residual under each guess, in nats."""
        residuals = self.length[:, None] - self._spans(guesses, points)[1]
        return self._misfit.nats(residuals * np.sqrt(self.weight)[:, None], noise)

    def costs(self, guesses: Array, points: Array, loss_of: LossOf) -> Array:
        return self.sums(self._loss(loss_of).terms(self._spans(guesses, points)[1]))

    def steps(
        self, guesses: Array, points: Array, loss_of: LossOf, damping: Array | float = _RIDGE
    ) -> Array:
        """A Levenberg-Marquardt step from each guess."""
        spans, lengths = self._spans(guesses, points)
        rows = np.empty((*lengths.shape, self.graph.space + 1))
        rows[..., :-1] = spans / np.where(lengths > 0, lengths, 1)[..., None]
        rows[..., -1] = self.length[:, None] - lengths
        weights = np.broadcast_to(self._loss(loss_of).curvature(lengths), lengths.shape)
        sums = self.moments(rows, weights)
        return _solved(sums[..., :-1, :-1], sums[..., :-1, -1], damping)

    def mirror_images(self, points: Array, subsets: int, rng: Generator) -> Array:
        """A guess on each side of the plane that fits a node's neighbours.

        With the neighbours p about their centre, ‖x − p‖² = y² less its mean is linear in x. That
        gives x within the plane, and the mean gives its distance from the centre. An outlier
        spoils the guesses that heed it, so further pairs of them heed random `subsets`.
        """
        heed = np.ones((len(self.head), 1 + subsets))
        heed[:, 1:] = rng.random((self.graph.nodes, subsets)).take(self.head, axis=0) ** 6
        weights, neighbours = heed * self.weight[:, None], points.take(self.head, axis=0)[:, None]
        sums = self.sums(weights[..., None] * np.dstack([neighbours, np.ones((len(heed), 1))]))
        centres, total = sums[..., :-1] / sums[..., -1:], sums[..., -1]
        offsets = neighbours - centres.take(self.slots, axis=0)
        excess = np.vecdot(offsets, offsets) - self.length[:, None] ** 2
        moments = self.moments(np.dstack([offsets, excess / 2, np.ones(excess.shape)]), weights)
        scatter, pull = moments[..., :-2, :-2], moments[..., :-2, -2]
        # A random tilt picks the plane where neighbours leave it open, and which side comes first.
        draws = rng.standard_normal(centres.shape)
        draws /= np.linalg.norm(draws, axis=-1, keepdims=True)
        tilt = 1e-6 * total[..., None, None] * self.graph.typical**2
        flattest = scatter - tilt * draws[..., None] * draws[..., None, :]
        normals = np.linalg.eigh(flattest).eigenvectors[..., 0]
        normals *= np.copysign(1, np.vecdot(normals, draws))[..., None]
        within = _solved(scatter, pull, _RIDGE)
        within -= normals * np.vecdot(normals, within)[..., None]
        heights = np.sqrt(np.abs(-2 * moments[..., -1, -2] / total - np.vecdot(within, within)))
        feet, rise = centres + within, heights[..., None] * normals
        return np.hstack([feet + rise, feet - rise])

    def is_unique(self, points: Array) -> Array:
        """Which nodes meet their ranges so well that any better place would be close by.

        The squares of the lengths l are linear in the place but for a common term. So with the
        residuals r, and neighbours that spread by t across their flattest plane, such a place is
        within about 2 l r / t. Each of these is a root mean square.
        """
        spans, lengths = self._spans(points[self.nodes, None], points)
        rows = np.dstack([spans, lengths, self.length[:, None] - lengths, np.ones(lengths.shape)])
        sums = self.moments(rows, self.weight[:, None])[:, 0]
        means = sums / sums[:, -1:, -1:]
        scatter = means[:, :-3, :-3] - means[:, :-3, -1:] * means[:, -1:, :-3]
        thinnest = np.linalg.eigvalsh(np.nan_to_num(scatter))[:, 0]
        return 2 * np.sqrt(means[:, -3, -3] * means[:, -2, -2]) < _CLOSE_BY * thinnest

    def _spans(self, guesses: Array, points: Array) -> tuple[Array, Array]:
        spans = guesses.take(self.slots, axis=0) - points.take(self.head, axis=0)[:, None]
        return spans, np.sqrt(np.einsum("acs,acs->ac", spans, spans))

    def _loss(self, loss_of: LossOf) -> Robust | Squared:
        return loss_of(self.length[:, None], self.weight[:, None])


def _solved(matrices: Array, vectors: Array, share: Array | float) -> Array:
    return np.linalg.solve(matrices + ridge_for(matrices, share), vectors[..., None])[..., 0]


def with_best_tags(misfit: Misfit, loss_of: LossOf, rng: Generator) -> Misfit:
    """With each tag at the best of its minima, if the anchors are held."""
    graph, fixed = misfit.graph, misfit.graph.fixed
    if not (graph.holding and len(tags := np.flatnonzero(graph.is_tag))):
        return misfit
    tags = tags[~graph.agreed(Star(misfit, tags, fixed).is_unique(misfit.points))]
    if not len(tags):
        return misfit
    points = misfit.points.copy()
    for part in slices(len(tags), max(int(_ARCS / graph.degree[tags].mean()), 1)):
        points[tags[part]] = _best_minima(misfit, tags[part], loss_of, rng)
    return misfit.at(points)


def _best_minima(misfit: Misfit, tags: Array, loss_of: LossOf, rng: Generator) -> Array:
    """Levenberg-Marquardt from each tag's place and from its mirror images, all side by side."""
    points, fixed = misfit.points, misfit.graph.fixed
    star, going = Star(misfit, tags, fixed), np.arange(len(tags))
    guesses = np.hstack([points[tags, None], star.mirror_images(points, _SUBSETS, rng)])
    costs = np.nan_to_num(star.costs(guesses, points, loss_of), nan=np.inf)
    damping = np.full(costs.shape, _RIDGE)
    for left in range(_STEPS, 0, -1):
        now, before = guesses[going], costs[going]
        trials = now + star.steps(now, points, loss_of, damping[going, :, None, None])
        tried = star.costs(trials, points, loss_of)
        guesses[going] = np.where((tried < before)[..., None], trials, now)
        damping[going] *= np.where(tried < before, 1 / 3, 10)
        after = costs[going] = np.fmin(tried, before)
        # A guess is given up once the steps that are left, at its pace, would not make it the best.
        least = after.min(axis=1, keepdims=True)
        behind = after - least + _AT_REST * least + misfit.rounding**2
        going = going[(left * np.abs(tried - before) > behind).any(axis=1)]
        if not len(going):
            break
        star = Star(misfit, tags[going], fixed)
    return guesses[np.arange(len(costs)), costs.argmin(axis=1)]
