"""Dense symmetric or Hermitian measurement matrices as packed triangles, and their gradients."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import threadpool_info

from dmsense_mpi.arrays import TINY, Array, compiled, number_type
from dmsense_mpi.sensing.losses import Loss, Squared
from dmsense_mpi.sensing.operator import CoarseCopy, Operator
from dmsense_mpi.sensing.stacks import chunks

_STEPS = np.iinfo(np.int16).max
# The least ratio of <q_j, D> to its rounding. Gaussian data have 3e4. It is far less where a few
# large numbers set the step of a row, and D avoids those: such a gradient is taken exactly.
_CLEAR = 1e3

# The bytes from which the compiled gradient repays its loading: one agent's, or a whole process's.
_WORTH_COMPILING, _WORTH_IT_TOGETHER = 16e6, 32e6
_CALL_OVERHEAD = 3e5  # bytes that could be read in the time that NumPy's calls take for one agent


class Packing:
    """Where the independent real numbers of a symmetric or Hermitian d×d matrix lie.

    A packed row holds the upper triangle's real parts and then, for complex matrices, the
    imaginary parts above the diagonal. That halves the memory, which is what bounds the gradient,
    and makes every pass over the data a real matrix-vector product.
    """

    def __init__(self, dimension: int, complex_valued: bool) -> None:
        self.dimension = dimension
        self.dtype = number_type(complex_valued)
        parts = 2 if complex_valued else 1
        place = np.arange(dimension * dimension * parts).reshape(dimension, dimension, parts)
        triangles = [(*np.triu_indices(dimension, part), part) for part in range(parts)]
        self.upper = np.concatenate([place[i, j, part] for i, j, part in triangles])
        lower = np.concatenate([place[j, i, part] for i, j, part in triangles])
        self.width = len(self.upper)
        self.multiplicity = np.where(self.upper == lower, 1.0, 2.0)
        self.source = np.zeros(place.size, np.intp)
        self.source[lower] = self.source[self.upper] = np.arange(self.width)
        self.sign = np.zeros(place.size)
        self.sign[lower] = np.where(lower % parts, -1.0, 1.0)
        self.sign[self.upper] = 1.0

    def pack(self, matrices: Array, out: Array | None = None) -> Array:
        """The packed rows, shape (n, width), of n matrices."""
        numbers = np.ascontiguousarray(matrices, self.dtype).view(np.float64)
        return numbers.reshape(len(matrices), len(self.source)).take(self.upper, 1, out, "clip")

    def unpack(self, row: Array) -> Array:
        """The d×d matrix of one packed row."""
        numbers = row.take(self.source, mode="clip")  # "clip" only skips the bounds check
        if self.dtype.kind == "c":
            numbers *= self.sign
        return self.as_matrix(numbers)

    def gram(self, factor: Array) -> Array:
        """The vector whose dot product with a packed A is <A, U U^H>."""
        row = self.outer(factor).take(self.upper, mode="clip")
        row *= self.multiplicity
        return row

    def outer(self, factor: Array) -> Array:
        """All the real numbers of U U^H, which is what `upper` indexes."""
        # With a copy on one side BLAS takes its general product, which beats syrk at these shapes.
        matrix = factor.dot(factor.conj().T.copy())
        matrix = matrix if self.dtype.kind == "c" else matrix.real
        return matrix.astype(self.dtype, copy=False).ravel().view(np.float64)

    def as_matrix(self, numbers: Array) -> Array:
        return numbers.view(self.dtype).reshape(self.dimension, self.dimension)


@cache
def packing_for(dimension: int, complex_valued: bool) -> Packing:
    """The one `Packing` that all agents in a process share."""
    return Packing(dimension, complex_valued)


class Pass:
    """Over these packed rows A_j, of any type, in the arithmetic of `precision`."""

    def __init__(self, rows: Array, packing: Packing, precision: DTypeLike = np.float64) -> None:
        self._rows, self._packing, self._precision = np.ascontiguousarray(rows), packing, precision
        self._run(self._rows[:1], np.zeros(len(packing.source)), np.zeros(1), np.zeros(1))

    def __call__(self, numbers: Array, observed: Array, weights: Array) -> tuple[float, Array]:
        """Overwrite Z's `numbers` with those of sum_j w_j r_j A_j, for r_j = <A_j, Z> − y_j.

        Gives the loss and the r_j.
        """
        if len(numbers) != len(self._packing.source):
            raise ValueError("this factor has another number of rows than the measurements")
        if not observed.shape == weights.shape == (len(self._rows),):
            raise ValueError("this loss has another number of terms than there are measurements")
        terms = (np.require(each, float, ("C", "W")) for each in (observed, weights))  # of one type
        return self._run(self._rows, numbers, *terms)

    def _run(self, rows: Array, numbers: Array, *terms: Array) -> tuple[float, Array]:
        packing = self._packing
        layout = packing.upper, packing.multiplicity, packing.source, packing.sign
        room = np.empty(2 * packing.width + len(rows) + 1, self._precision)
        compiled(_adjoint_of_residuals)(rows, *layout, *terms, numbers, room)
        return float(room[-1]), room[2 * packing.width : -1]


def _adjoint_of_residuals(
    rows: Array,
    upper: Array,
    multiplicity: Array,
    source: Array,
    sign: Array,
    observed: Array,
    weights: Array,
    numbers: Array,
    room: Array,
) -> None:
    """`room` holds two rows, and then gets the residuals and the loss.

    Four rows at a time come from memory for their inner products, while the four before them are
    added to the sum from the cache. They lie a quarter of the data apart: four long streams are
    prefetched best.
    """
    (count, width), real = rows.shape, room.dtype.type
    gram, total, found = room[:width], room[width : 2 * width], room[2 * width :]
    for t in range(width):
        gram[t] = numbers[np.uint64(upper[t])] * multiplicity[t]  # unsigned: no test for < 0
        total[t] = 0
    quarter, last = -(-count // 4), count - 1

    def four(first: int) -> tuple[Array, Array, Array, Array]:
        """The last row stands in for any past the end."""
        j, k, m = first + quarter, first + 2 * quarter, first + 3 * quarter
        return rows[min(first, last)], rows[min(j, last)], rows[min(k, last)], rows[min(m, last)]

    def pull(j: int, dot: float) -> float:
        if j > last:
            return real(0)
        found[j] = dot - observed[j]
        return real(weights[j] * found[j])

    e, f, g, h = four(0)
    p = q = r = s = real(0)
    for first in range(quarter):
        a, b, c, d = four(first)
        dot_a = dot_b = dot_c = dot_d = real(0)
        for t in range(width):
            dot_a += real(a[t]) * gram[t]
            dot_b += real(b[t]) * gram[t]
            dot_c += real(c[t]) * gram[t]
            dot_d += real(d[t]) * gram[t]
            total[t] += p * real(e[t]) + q * real(f[t]) + r * real(g[t]) + s * real(h[t])
        p, q = pull(first, dot_a), pull(first + quarter, dot_b)
        r, s = pull(first + 2 * quarter, dot_c), pull(first + 3 * quarter, dot_d)
        e, f, g, h = a, b, c, d
    for t in range(width):
        total[t] += p * real(e[t]) + q * real(f[t]) + r * real(g[t]) + s * real(h[t])
    for t in range(len(numbers)):
        numbers[t] = total[np.uint64(source[t])] * sign[t]
    value = 0.0
    for j in range(count):
        value += weights[j] * found[j] * found[j] / 4
    found[count] = value


class _Base(NamedTuple):
    """What an exact pass has found. Matrices are given by their numbers."""

    factor: Array
    loss: Loss
    matrix: Array
    value: float
    residuals: Array
    gradient: Array  # in Z
    heaviest: float  # of the weights that go with the rounded rows,
    weights: Array  # and those as shares of it, which single precision can hold


class CoarseDense(CoarseCopy):
    """A copy of the packed rows in 16 bits, which a pass reads in about half the time.

    With q_j the rounded A_j, and D = Z − B for a base B at which all is exact, the residuals are
    r_j(B) + <q_j, D>, and the gradient in Z is G(B) + sum_j w_j <q_j, D> q_j. The rounding bears
    on D alone, so it fades as the base moves up to the solution. The rows are rounded at the first
    gradient, so that a run's `seconds` include that.
    """

    def __init__(self, packed: Array, packing: Packing) -> None:
        self._packed, self._packing, self._zeros = packed, packing, np.zeros(len(packed))
        self._rounded = np.empty(packed.shape, np.int16)
        self._exact, self._rough = Pass(packed, packing), Pass(self._rounded, packing, np.float32)
        self._units = np.zeros(0)  # of each rounded row
        self._base: _Base | None = None

    def loss_and_gradient(self, factor: Array, loss: Loss, base: Array) -> tuple[float, Array]:
        if not (known := self._base):
            self._units = _round(self._packed, self._rounded)
        if not (known and known.loss is loss and np.array_equal(known.factor, base)):
            known = self._base = self._based_at(base, loss)
        value, numbers = self._from(known, self._packing.outer(factor))
        return value, self._packing.as_matrix(numbers).dot(factor)

    def _from(self, base: _Base, matrix: Array) -> tuple[float, Array]:
        """The loss of a matrix, and the gradient in Z."""
        change, loss = matrix - base.matrix, base.loss
        if not (size := np.abs(change).max()):
            return base.value, base.gradient
        change /= size
        # Each number's rounding has the variance 1/12, and one off the diagonal counts twice.
        noise = base.weights.sum() * (change @ change) / 6
        signal, responses = self._rough(change, self._zeros, base.weights)
        if not 4 * signal > _CLEAR**2 * noise:
            return self._exact(matrix, loss.observed, loss.weights)[0], matrix
        residuals = base.residuals + size * self._units * responses
        return float(loss.weights @ residuals**2 / 4), base.gradient + size * base.heaviest * change

    def _based_at(self, base: Array, loss: Loss) -> _Base:
        matrix, weights = self._packing.outer(base), loss.weights * self._units**2
        value, residuals = self._exact(gradient := matrix.copy(), loss.observed, loss.weights)
        heaviest = float(weights.max() + TINY)
        return _Base(
            base.copy(), loss, matrix, value, residuals, gradient, heaviest, weights / heaviest
        )


def _round(packed: Array, rounded: Array) -> Array:
    """Fill `rounded` with whole multiples of a unit for each row, and give those units."""
    units = np.empty(len(packed))
    for chunk in chunks(packed):
        rows = packed[chunk]
        units[chunk] = np.maximum(rows.max(axis=1), -rows.min(axis=1)) / _STEPS + TINY
        steps = (rows * (1 / units[chunk, None])).astype(np.float32)
        rounded[chunk] = np.rint(steps, out=steps)
    return units


class Dense(Operator):
    """y_j = trace(A_j Z) for matrices A_j given in full."""

    kind = "dense"

    def __init__(self, packed: Array, packing: Packing) -> None:
        self.packed = packed  # (n, packing.width)
        self.packing = packing
        self.dimension = packing.dimension
        self.count = len(packed)
        self.dtype = packing.dtype

    def measure(self, factor: Array) -> Array:
        return self.packed.dot(self.packing.gram(factor))

    def product(self, weights: Array, block: Array) -> Array:
        return self.packing.unpack(weights.dot(self.packed)).dot(block)

    def tuned(self, loss: Loss, agents: int) -> Operator:
        """The compiled gradient, where it is the faster."""
        size = self.packed.nbytes
        worth = size >= _WORTH_COMPILING or agents * (size + _CALL_OVERHEAD) >= _WORTH_IT_TOGETHER
        if not (self.count and worth and isinstance(loss, Squared)):
            return self
        if size > _CALL_OVERHEAD and any(pool["num_threads"] > 2 for pool in threadpool_info()):
            return self  # two passes by many threads beat one pass by one
        return FusedDense(self)

    def coarse_bytes(self) -> int:
        return self.packed.nbytes // 4

    def coarse_copy(self) -> CoarseDense | None:
        return CoarseDense(self.packed, self.packing) if self.count else None

    def select(self, indices: Array) -> "Dense":
        return Dense(self.packed[indices], self.packing)


class FusedDense(Dense):
    """Reads each packed row from memory once, where two products with BLAS read it twice."""

    def __init__(self, dense: Dense) -> None:
        super().__init__(dense.packed, dense.packing)
        self._pass = Pass(self.packed, self.packing)
        self._measured = np.zeros(0), np.zeros(0)

    def measure(self, factor: Array) -> Array:
        """A review and the conclusion ask several times for the same."""
        known, predicted = self._measured
        if not np.array_equal(factor, known):
            self._measured = factor.copy(), (predicted := super().measure(factor))
        return predicted.copy()

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        if not isinstance(loss, Squared):
            return super().loss_and_gradient(factor, loss)
        numbers = self.packing.outer(factor)
        value, _ = self._pass(numbers, loss.observed, loss.weights)
        return value, self.packing.as_matrix(numbers).dot(factor)
