"""Dense symmetric or Hermitian measurement matrices, and the passes over them."""

from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_info

from dmsense_mpi.applications.dense.jacobian import Jacobian
from dmsense_mpi.applications.dense.packing import Packing
from dmsense_mpi.arrays import Array, compiled
from dmsense_mpi.sensing.losses import Loss, Squared
from dmsense_mpi.sensing.operator import Operator

# The bytes from which the compiled gradient repays its loading: one agent's, or a whole process's.
_WORTH_COMPILING, _WORTH_IT_TOGETHER = 16e6, 32e6
_CALL_OVERHEAD = 3e5  # bytes that could be read in the time that NumPy's calls take for one agent


class Dense(Operator):
    """y_j = trace(A_j Z) for matrices A_j given in full.

    It remembers its last predictions and its last sum of the A_j, each beside the bytes that it
    was asked for. So after a gradient, any product with the gradient in Z reads no data.
    """

    kind = "dense"

    def __init__(self, packed: Array, packing: Packing) -> None:
        self.packed = np.ascontiguousarray(packed)  # (n, packing.width)
        self.packing = packing
        self.dimension = packing.dimension
        self.count = len(packed)
        self.dtype = packing.dtype
        self._measured: tuple[bytes | None, Array] = None, np.zeros(0)
        self._summed: tuple[bytes | None, Array] = None, np.zeros(0)

    def measure(self, factor: Array) -> Array:
        known, predicted = self._measured
        if known != (asked := factor.tobytes()):
            self._measured = asked, (predicted := self._predictions(factor))
        return predicted.copy()

    def product(self, weights: Array, block: Array) -> Array:
        known, total = self._summed
        if known != (asked := weights.tobytes()):
            self._summed = asked, (total := self._sum(weights))
        return total.dot(block)

    def tuned(self, loss: Loss, agents: int) -> Operator:
        """The compiled gradient, where it is the faster."""
        size = self.packed.nbytes
        worth = size >= _WORTH_COMPILING or agents * (size + _CALL_OVERHEAD) >= _WORTH_IT_TOGETHER
        if not (self.count and worth and isinstance(loss, Squared)):
            return self
        if size > _CALL_OVERHEAD and any(pool["num_threads"] > 2 for pool in threadpool_info()):
            return self  # two passes by many threads beat one pass by one
        return FusedDense(self.packed, self.packing)

    def jacobian_bytes(self) -> int:
        return self.packed.nbytes // 4

    def linearized(self, factor: Array, weights: Array) -> Callable[[Array], Array]:
        size = np.sqrt(weights @ self.measure(factor) ** 2) / (np.linalg.norm(factor) or 1.0)
        return Jacobian(self.packed, self.packing, factor, weights, size or 1.0)

    def select(self, indices: Array) -> "Dense":
        return Dense(self.packed[indices], self.packing)

    def _predictions(self, factor: Array) -> Array:
        return self.packed.dot(self.packing.gram(factor))

    def _sum(self, weights: Array) -> Array:
        return self.packing.unpack(weights.dot(self.packed))


class FusedDense(Dense):
    """A gradient reads each packed row from memory once, where BLAS would read it twice.

    One kernel serves all purposes, so that what is remembered has the bits that a new pass would
    give. A resumed run, which remembers nothing, depends on that.
    """

    def __init__(self, packed: Array, packing: Packing) -> None:
        super().__init__(packed, packing)
        _pass(self.packed[:1], packing, np.zeros(len(packing.source)), np.zeros(1), np.zeros(1))

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        if not isinstance(loss, Squared):
            return super().loss_and_gradient(factor, loss)
        numbers = self.packing.outer(factor)
        predicted, slopes = _pass(self.packed, self.packing, numbers, loss.observed, loss.weights)
        self._measured = factor.tobytes(), predicted
        self._summed = slopes.tobytes(), (gradient := self.packing.as_matrix(numbers))
        return float(slopes.dot(predicted - loss.observed)) / 4, gradient.dot(factor)

    def _predictions(self, factor: Array) -> Array:
        zeros = np.zeros(self.count)
        return _pass(self.packed, self.packing, self.packing.outer(factor), zeros, zeros)[0]

    def _sum(self, weights: Array) -> Array:
        numbers = np.zeros(len(self.packing.source))
        _pass(self.packed, self.packing, numbers, np.full(self.count, -1.0), weights)
        return self.packing.as_matrix(numbers)


def _pass(rows: Array, packing: Packing, numbers: Array, observed: Array, weights: Array) -> Array:
    """What `_adjoint_of_residuals` finds. The sizes are checked here, as it checks none."""
    if len(numbers) != len(packing.source):
        raise ValueError("this factor has another number of rows than the measurements")
    if not observed.shape == weights.shape == (len(rows),):
        raise ValueError("this loss has another number of terms than there are measurements")
    terms = (np.require(each, float, ("C", "W")) for each in (observed, weights))  # of one type
    layout = packing.upper, packing.multiplicity, packing.source, packing.sign
    found = np.empty((2, len(rows)))
    compiled(_adjoint_of_residuals)(rows, *layout, *terms, numbers, found)
    return found


def _adjoint_of_residuals(
    rows: Array,
    upper: Array,
    multiplicity: Array,
    source: Array,
    sign: Array,
    observed: Array,
    weights: Array,
    numbers: Array,
    found: Array,
) -> None:
    """Overwrite Z's `numbers` with those of sum_j s_j A_j, for s_j = w_j (<A_j, Z> − y_j).

    The two rows of `found` get the predictions and the s_j.
    Four rows at a time come from memory for their inner products, while the four before them are
    added to the sum from the cache. They lie a quarter of the data apart: four long streams are
    prefetched best.
    """
    count, width = rows.shape
    gram, total = np.empty(width), np.zeros(width)
    for t in range(width):
        gram[t] = numbers[np.uint64(upper[t])] * multiplicity[t]  # unsigned: no test for < 0
    quarter, last = -(-count // 4), count - 1

    def four(first: int) -> tuple[Array, Array, Array, Array]:
        """The last row stands in for any past the end."""
        j, k, m = first + quarter, first + 2 * quarter, first + 3 * quarter
        return rows[min(first, last)], rows[min(j, last)], rows[min(k, last)], rows[min(m, last)]

    def pull(j: int, dot: float) -> float:
        if j > last:
            return 0.0
        found[0, j], found[1, j] = dot, weights[j] * (dot - observed[j])
        return found[1, j]

    e, f, g, h = four(0)
    p = q = r = s = 0.0
    for first in range(quarter):
        a, b, c, d = four(first)
        dot_a = dot_b = dot_c = dot_d = 0.0
        for t in range(width):
            dot_a += a[t] * gram[t]
            dot_b += b[t] * gram[t]
            dot_c += c[t] * gram[t]
            dot_d += d[t] * gram[t]
            total[t] += p * e[t] + q * f[t] + r * g[t] + s * h[t]
        p, q = pull(first, dot_a), pull(first + quarter, dot_b)
        r, s = pull(first + 2 * quarter, dot_c), pull(first + 3 * quarter, dot_d)
        e, f, g, h = a, b, c, d
    for t in range(width):
        total[t] += p * e[t] + q * f[t] + r * g[t] + s * h[t]
    for t in range(len(numbers)):
        numbers[t] = total[np.uint64(source[t])] * sign[t]
