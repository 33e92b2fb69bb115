"""The range graph, of which each agent holds some edges and learns only sums by node."""

import math
import zlib
from copy import copy
from functools import cache, cached_property
from typing import cast

import numpy as np

from dmsense_mpi.applications.maps import kernels
from dmsense_mpi.applications.maps.kernels import plain
from dmsense_mpi.applications.maps.ranges import Ranges, holding, lengths_between
from dmsense_mpi.arrays import Array, compiled, components, copies
from dmsense_mpi.methods.certificate import Pooled

_EXACT_BITS = 52  # of a whole number that is summed as a float

Arcs = Array | slice
_ALL = slice(None)
_SAMPLED = 8  # about so many nodes tell how often pairs are repeated


class Messages:
    """All agents make the same calls, and get the same results.

    `own` is a stack, with an array for each of the agents held here.
    """

    def __init__(self, pooled: Pooled) -> None:
        self._pooled, self.stacked = pooled, len(pooled.problem.operators)

    def total(self, own: Array) -> Array:
        return _unpadded(self._pooled.total(_padded(own)), own) if own.size else own[0]

    def largest(self, own: Array) -> Array:
        return _unpadded(self._pooled.largest(_padded(own)), own) if own.size else own[0]

    def anywhere(self, own: Array) -> Array:
        """Which flags any agent has set. They travel as digits that no sum can overflow."""
        bits = self._pooled.agents.bit_length()
        shifts, count = np.arange(0, _EXACT_BITS - bits + 1, bits), own[0].size
        digits = np.zeros((len(own), math.ceil(count / len(shifts)) * len(shifts)))
        digits[:, :count] = own.reshape(len(own), count)
        words = self.total(digits.reshape(len(own), -1, len(shifts)) @ 2.0**shifts)
        masks = ((1 << bits) - 1) << shifts
        return (words.astype(np.int64)[:, None] & masks > 0).ravel()[:count].reshape(own.shape[1:])

    def agreed(self, values: Array) -> Array:
        """Values that every agent has computed, made the same on all: the largest.

        Only other processors can have rounded them otherwise, so mostly a checksum is enough.
        """
        values = np.asarray(values)
        checksum = float(zlib.crc32(np.ascontiguousarray(values).data))
        highest, lowest = self._pooled.largest(np.array([[checksum, -checksum]])) * [1, -1]
        if highest == lowest:
            return values
        return self.largest(copies(values.astype(float), self.stacked)).astype(values.dtype)


def _padded(own: Array) -> Array:
    """A transport keeps buffers for each length, so there are only four between two powers of 2."""
    count = own[0].size
    step = 1 << max((count - 1).bit_length() - 3, 0)
    rows = np.zeros((len(own), math.ceil(count / step) * step))
    rows[:, :count] = own.reshape(len(own), count)
    return rows


def _unpadded(row: Array, own: Array) -> Array:
    return row[: own[0].size].reshape(own.shape[1:])


def symmetric(triangles: Array, size: int) -> Array:
    """The matrices of these lower triangles, which is how they travel."""
    return triangles[..., _places(size)]


@cache
def _places(size: int) -> Array:
    row, column = np.indices((size, size))
    lower = np.maximum(row, column)
    return lower * (lower + 1) // 2 + np.minimum(row, column)


class RangeGraph(Messages):
    """Each range held here is two arcs, from `tail` to `head` and back, in the order of those.

    Points have shape (d, s). Work on some nodes costs only their arcs, and sends only their sums.
    """

    def __init__(self, pooled: Pooled, space: int) -> None:
        super().__init__(pooled)
        self.problem = problem = pooled.problem
        operators = cast(list[Ranges], problem.operators)
        self.anchors, self.holding = operators[0].anchors, operators[0].holding
        self.nodes, self.space = problem.model.dimension, space

        pairs = np.concatenate([operator.pairs for operator in operators])
        weights = np.concatenate([loss.weights for loss in problem.losses])
        lengths = np.concatenate([loss.observed for loss in problem.losses])
        owners = np.repeat(np.arange(len(operators)), [each.count for each in operators])
        used = np.flatnonzero((weights > 0) & np.not_equal(*pairs.T))
        pairs = pairs.take(used, axis=0)
        arcs = np.stack([pairs, pairs[:, ::-1]], axis=1).reshape(-1, 2)
        order = np.lexsort(arcs.T[::-1].astype(np.min_scalar_type(self.nodes)))
        self.arcs, used = arcs.take(order, axis=0), used[order // 2]
        self.tail, self.head = np.array(self.arcs.T, order="C")
        self.starts = np.searchsorted(self.tail, np.arange(self.nodes + 1))
        self.length, self.owner, weights = lengths[used], owners[used], weights[used]

        count, weight, length = self.overall(np.ones(len(used)), weights, self.length.clip(0))
        self.ranges, self.mean_weight = int(count) // 2, float(weight / count) if count else 1.0
        self.weight = weights / self.mean_weight
        self.root_weight = np.sqrt(self.weight)
        self.typical = float(length / count) if length else 1.0  # the mean length
        self.degree = self.at_nodes(np.ones(len(used)))  # the number of ranges at each node
        self.is_anchor = np.zeros(self.nodes, bool)
        self.is_anchor[self.anchors.rows] = True

    def with_anchors(self, held: bool) -> "RangeGraph":
        other = copy(self)
        other.holding, other.problem = held, holding(self.problem, held)
        return other

    @cached_property
    def pieces(self) -> Array:
        """The labels of `clusters` for the whole graph."""
        return self.clusters(np.ones(self.nodes, bool))

    @cached_property
    def is_tag(self) -> Array:
        """Which nodes have ranges to anchors, and to no others."""
        arcs = self.leaving(self.anchors.rows)[0]
        to_anchors = self.sums(self.head[arcs], self.nodes, np.ones(len(arcs)), arcs)
        return (to_anchors == self.degree) & (self.degree > 0) & ~self.is_anchor

    @cached_property
    def repeats(self) -> float:
        """How often a pair is measured, going by a few nodes. Its readings may share an error."""
        ranged = np.flatnonzero(self.degree)
        nodes = ranged[:: max(len(ranged) // _SAMPLED, 1)]
        arcs, slots = self.leaving(nodes)
        own = np.zeros((self.stacked, len(nodes), self.nodes), bool)
        own[self.owner[arcs], slots, self.head[arcs]] = True
        return float(self.degree[nodes].sum() / self.anywhere(own).sum()) if len(nodes) else 1.0

    @property
    def fixed(self) -> Array:
        """Which nodes may not move."""
        return self.is_anchor & self.holding

    def leaving(self, nodes: Array) -> tuple[Array, Array]:
        """The arcs that leave these nodes, and the place of each one's tail among them."""
        counts = self.starts[nodes + 1] - self.starts[nodes]
        slots = np.repeat(np.arange(len(nodes)), counts)
        return np.arange(len(slots)) + (self.starts[nodes + 1] - counts.cumsum())[slots], slots

    def lengths(self, points: Array, arcs: Arcs = _ALL) -> Array:
        """Those of the arcs on a map."""
        return lengths_between(self.arcs[arcs], points)

    def sums(self, bins: Array, count: int, values: Array, arcs: Arcs = _ALL) -> Array:
        """The sums over all agents of these arcs' `values`, each into one of `count` bins."""
        width = int(np.prod(values.shape[1:]))
        own = np.zeros((self.stacked * count, width))
        rows = plain(values).reshape(len(values), width)
        compiled(kernels.add_rows)(self._places(bins, count, arcs), rows, own)
        return self.total(own.reshape(self.stacked, count, *values.shape[1:]))

    def moments(self, bins: Array, count: int, rows: Array, weights: Array, arcs: Arcs) -> Array:
        """Likewise the sums of w x x^T, for `rows` x of shape (n, c, t) and weights (n, c)."""
        _, columns, size = rows.shape
        own = np.zeros((self.stacked * count, columns, size * (size + 1) // 2))
        places = self._places(bins, count, arcs)
        compiled(kernels.add_moments)(places, plain(rows), plain(weights), own)
        return symmetric(self.total(own.reshape(self.stacked, count, *own.shape[1:])), size)

    def at_nodes(self, values: Array, arcs: Arcs = _ALL) -> Array:
        """The sums over the arcs that leave each node."""
        return self.sums(self.tail[arcs], self.nodes, values, arcs)

    def around(self, nodes: Array, values: Array) -> Array:
        """For each of these nodes, the sum of the `values` of the nodes that its ranges go to."""
        arcs, slots = self.leaving(nodes)
        return self.sums(slots, len(nodes), values.take(self.head[arcs], axis=0), arcs)

    def overall(self, *values: Array) -> Array:
        """The sums over all arcs."""
        return self.sums(np.zeros(len(self.tail), np.intp), 1, np.column_stack(values))[0]

    def beside(self, marked: Array) -> Array:
        """Which nodes have a range to a marked one."""
        if not marked.any():
            return marked
        arcs, own = self.leaving(np.flatnonzero(marked))[0], self._flags()
        own[self.owner[arcs], self.head[arcs]] = True
        return self.anywhere(own)

    def joins(self, nodes: Array, others: Array) -> Array:
        """Whether a range held here joins each node to each in its row of `others`."""
        keys, wanted = self._keys, nodes[:, None] * self.nodes + others
        return (keys[np.searchsorted(keys, wanted)] == wanted) & (others >= 0)

    def shared(self) -> Array:
        """Which nodes have ranges at more than one agent."""
        own = self._flags()
        own[self.owner, self.tail] = True
        return self.total(own) > 1

    def clusters(self, among: Array, along: Array | None = None) -> Array:
        """For each node, the first that it is connected to `among` these nodes, `along` arcs.

        Each agent joins the clusters that its own ranges connect, until none has any more.
        """
        roots, labels = np.flatnonzero(among), np.arange(self.nodes)
        arcs = self.leaving(roots)[0]
        arcs = arcs[among[self.head[arcs]] & (self.tail[arcs] < self.head[arcs])]
        arcs = arcs if along is None else arcs[along[arcs]]
        pairs, owners = self.arcs.take(arcs, axis=0), self.owner[arcs]
        while self.largest(np.bincount(owners, minlength=self.stacked)):
            slots, count = np.empty(self.nodes, np.intp), len(roots)
            slots[roots] = np.arange(count)
            own = _firsts(slots[pairs] + count * owners[:, None], self.stacked * count) % count
            least = -self.largest(-own.reshape(self.stacked, count)).astype(np.intp)
            merged = np.arange(self.nodes)
            merged[roots] = roots[_firsts(np.column_stack([np.arange(count), least]), count)]
            labels, pairs, roots = merged[labels], merged[pairs], roots[merged[roots] == roots]
            apart = np.not_equal(*pairs.T)
            pairs, owners = pairs[apart], owners[apart]
        return labels

    @cached_property
    def _keys(self) -> Array:
        """A number for each arc, in rising order, and a last one that is above any."""
        return np.append(self.tail * self.nodes + self.head, self.nodes**2)

    def _places(self, bins: Array, count: int, arcs: Arcs) -> Array:
        return plain(bins if self.stacked == 1 else self.owner[arcs] * count + bins, np.intp)

    def _flags(self) -> Array:
        return np.zeros((self.stacked, self.nodes), bool)


def _firsts(pairs: Array, count: int) -> Array:
    """For each point, the first that the pairs connect it to."""
    labels = components(pairs, count)
    return np.unique(labels, return_index=True)[1][labels]


def best_of_each(labels: Array, scores: Array) -> Array:
    """The index of the highest score under each label, the first among equals."""
    scores, highest = np.nan_to_num(scores), np.full(labels.max(initial=0) + 1, -np.inf)
    np.maximum.at(highest, labels, scores.astype(float))
    best = np.flatnonzero(scores == highest[labels])
    return best[np.unique(labels[best], return_index=True)[1]]
