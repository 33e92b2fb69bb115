"""The range graph, of which each agent holds some edges and learns only sums by node."""

from functools import cached_property
from typing import Any, cast

import numpy as np

from dmsense_mpi.applications.maps.ranges import Ranges
from dmsense_mpi.arrays import Array, components
from dmsense_mpi.methods.certificate import Pooled


class RangeGraph:
    """Each range held here is two arcs, from `tail` to `head` and back.

    All agents make the same calls, and get the same results. Points have shape (d, s).
    """

    def __init__(self, pooled: Pooled, space: int) -> None:
        problem, self._total, self._largest = pooled.problem, pooled.total, pooled.largest
        operators, self._stacked = cast(list[Ranges], problem.operators), len(problem.operators)
        self.anchors, self.holding = operators[0].anchors, operators[0].holding
        self.nodes, self.space = problem.dimension, space
        self.scale: float = getattr(problem.losses[0], "scale", np.inf)  # if the loss is robust

        pairs = np.concatenate([operator.pairs for operator in operators])
        weights = np.concatenate([loss.weights for loss in problem.losses])
        lengths = np.concatenate([loss.observed for loss in problem.losses])
        owners = np.repeat(np.arange(len(operators)), [each.count for each in operators])
        used = np.flatnonzero((weights > 0) & np.not_equal(*pairs.T))
        self.tail, self.head = pairs[used].ravel(), pairs[used, ::-1].ravel()
        self.length, self._owner = lengths[used].repeat(2), owners[used].repeat(2)
        weights = weights[used].repeat(2)
        arcs, weight, length = self.overall(np.ones(len(weights)), weights, self.length)
        self.ranges, self.mean_weight = int(arcs) // 2, float(weight / arcs) if arcs else 1.0
        self.weight = weights / self.mean_weight
        self.typical = float(length / arcs) if length else 1.0  # the mean length

    @cached_property
    def degree(self) -> Array:
        """The number of ranges at each node."""
        return self.at_nodes(np.ones(len(self.tail)))

    @cached_property
    def pieces(self) -> Array:
        """The labels of `clusters` for the whole graph."""
        return self.clusters(np.ones(self.nodes, bool))

    @cached_property
    def keys(self) -> Array:
        """tail × d + head for the arcs held here, in order."""
        return np.unique(self.tail.astype(np.int64) * self.nodes + self.head)

    @property
    def fixed(self) -> Array:
        """Which nodes may not move."""
        return np.isin(np.arange(self.nodes), self.anchors.rows) & self.holding

    def spans(self, points: Array) -> Array:
        """From each arc's head to its tail. `take` is several times as fast as an index."""
        return points.take(self.tail, axis=0) - points.take(self.head, axis=0)

    def residuals(self, points: Array) -> Array:
        """Each arc's measured length less its length on the map."""
        return self.length - lengths_of(self.spans(points))

    def sums(
        self, bins: Array, count: int, values: Array, arcs: Array | slice = slice(None)
    ) -> Array:
        """The sums over all agents of these arcs' `values`, each into one of `count` bins."""
        room = self._room(count)
        places, shape = self._owner[arcs] * room + bins, values.shape[1:]
        columns = values.reshape(len(values), int(np.prod(shape))).T
        own = np.stack([np.bincount(places, each, self._stacked * room) for each in columns], 1)
        return self._total(own.reshape(self._stacked, room, *shape).astype(float))[:count]

    def at_nodes(self, values: Array, arcs: Array | slice = slice(None)) -> Array:
        """The sums over the arcs that leave each node."""
        return self.sums(self.tail[arcs], self.nodes, values, arcs)

    def overall(self, *values: Array) -> Array:
        """The sums over all arcs."""
        return self.sums(np.zeros(len(self.tail), int), 1, np.column_stack(values))[0]

    def agreed(self, values: Array) -> Array:
        """The largest of all agents' values: a choice that rests on it is the same on all."""
        return np.asarray(self._largest(values[None].astype(float))).astype(values.dtype)

    def padded(self, values: Array) -> Array:
        return np.pad(values, [(0, self._room(len(values)) - len(values))] + [(0, 0)] * 2)

    def _room(self, count: int) -> int:
        """Messages come in few lengths, since a transport keeps buffers for each."""
        return count if count == self.nodes else 1 << (count - 1).bit_length()

    def least_onward(self, values: Array, steps: Array, arcs: Array) -> Array:
        """The least of `values`, shape (d, c), over paths of these arcs, plus their `steps`."""
        changed: Any = np.isfinite(values).any(axis=1)
        while changed.any():
            live = arcs[changed[self.head[arcs]]]
            own = values.copy()
            tails = self.tail[live]
            onward = values.take(self.head[live], axis=0) + steps[live, None]
            for column, offers in zip(own.T, onward.T, strict=True):  # `at` is quick on one axis
                np.minimum.at(column, tails, offers)
            merged = -self.agreed(-own)
            changed, values = (merged < values).any(axis=1), merged
        return values

    def clusters(self, among: Array, along: Array | bool = True) -> Array:
        """For each node, the first that it is connected to `among` these nodes, `along` arcs."""
        inside = np.flatnonzero(among[self.tail] & among[self.head] & along)
        labels, before = np.arange(self.nodes), np.zeros(0, np.intp)
        while not np.array_equal(labels, before):
            own, before = labels.copy(), labels
            np.minimum.at(own, labels[self.tail[inside]], labels[self.head[inside]])
            roots = np.column_stack([np.arange(self.nodes), -self.agreed(-own)])
            joined = components(roots, self.nodes)
            labels = np.unique(joined, return_index=True)[1][joined]
        return labels


def lengths_of(spans: Array) -> Array:
    """Axis by axis, since NumPy is slow along one of two or three."""
    return np.sqrt(sum(np.square(spans[..., axis]) for axis in range(spans.shape[-1])))


def best_of_each(labels: Array, scores: Array) -> Array:
    """The index of the highest score under each label, the first among equals."""
    order = np.lexsort((-scores, labels))
    return order[np.unique(labels[order], return_index=True)[1]]
