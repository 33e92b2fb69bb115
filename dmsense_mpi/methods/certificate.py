"""The pooled loss at a factor that all agents share, and the certificate that it is optimal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.sensing.problem import Problem

_LEAST_GAIN = 1e-8  # the share of the loss that a column must remove, if it has no promise
# At an optimum, the gradient in Z keeps what the descent has left, and may hold nothing else. So a
# negative eigenvalue promises nothing if it is small beside the others or beside the loss.
_LEAST_SLOPE, _CLOSE = 1e-5, 1e-3

_LANCZOS_STEPS = 60
_SHARP = 0.2  # the residual of a negative Ritz pair, as a share of its value, that suffices
_EXHAUSTED = 1e-6  # the same for any other, as a share of the spectrum
_LENGTHS = 2.0 ** -np.arange(-1, 40)  # squared, to try for a new column; 1 predicts the size of y

# Noise lets a column gain about twice what as many unknowns of a linear fit would, since it can
# choose its direction. This leaves room for measurements that are less even than Gaussian ones.
_CHOICE, _CONFIDENCE = 3.0, 0.999
_FEWEST_WITNESSES = 5  # a gain that comes from fewer measurements is put down to outliers
_BEYOND_DOUBT = 1e-6  # unless it leaves no more than this share of the loss


class Column(NamedTuple):
    """One more column for a factor."""

    vector: Array  # (d, 1)
    gain: float  # the share of the loss that it removes, with the others held still
    slope: float  # the descent in Z along it, as a share of the steepest in either sense
    promise: float  # the loss that such a slope would remove under Gaussian measurements

    @property
    def helps(self) -> bool:
        """Under stiff measurements it may gain nothing until the others give way."""
        return self.gain > _LEAST_GAIN or self.promise > 0

    def added_to(self, factor: Array) -> Array:
        return np.hstack([factor, self.vector])


class FTest(NamedTuple):
    """Whether the gain of further columns is clearly more than noise gives, or clearly not."""

    beyond_noise: bool
    within_noise: bool


@dataclass(frozen=True, eq=False)
class Pooled:
    """Factors here have shape (d, r). All agents make the same calls, and get the same results."""

    problem: Problem
    total: Callable[[Array], Array]  # from a stack of the agents held here to the sum over all
    largest: Callable[[Array], Array]  # and likewise to the maximum
    agents: int  # m

    @classmethod
    def of(cls, problem: Problem, mix: Mix) -> "Pooled":
        """With sums and maxima that travel between neighbours."""

        def largest(own: Array) -> Array:
            return mix.agree(own.reshape(len(own), -1))[0][0].reshape(own.shape[1:])

        return cls(problem, lambda own: mix.total(own)[0], largest, mix.schedule.topology.agents)

    def mean(self, own: Array | Sequence[Any]) -> Any:
        """The mean over all agents of a number or an array, given for each agent held here."""
        return self.total(np.array(own)) / self.agents

    def any(self, found: bool | np.bool) -> bool:
        """Whether any agent has found it. Each may round otherwise, and all must decide alike."""
        return bool(self.largest(self.stack(np.array(float(found)))))

    def stack(self, factor: Array) -> Array:
        return np.stack([factor] * len(self.problem.losses))

    def measure(self, factor: Array) -> list[Array]:
        return self.problem.measure(self.stack(factor))

    def tempered(self, factor: Array) -> list[Array]:
        """The predictions by which fits of different ranks are compared."""
        pairs = zip(self.problem.losses, self.measure(factor), strict=True)
        return [loss.tempered(predicted) for loss, predicted in pairs]

    def size_for(self, predictions: list[Array]) -> float:
        """The multiple of these predictions that is as large as y."""
        pairs = zip(self.problem.losses, predictions, strict=True)
        own = [(f.weights @ f.observed**2, f.weights @ p**2) for f, p in pairs]
        observed, made = self.mean(own)
        return float(np.sqrt(observed / made)) if made else 0.0

    def lowest(
        self, slopes: Sequence[Array], rng: Generator, rows: Array | float = 1.0
    ) -> tuple[float, float, Array]:
        """The lowest eigenvalue of the gradient in Z, its largest modulus, and the eigenvector.

        The gradient is sum_j slope_j A_j, and a multiple of I for the ridge.
        """
        problem = self.problem

        def applied(vector: Array) -> Array:
            own = problem.product(slopes, self.stack(vector / rows))
            return (self.mean(own) + problem.shrinkage(vector / rows)) / rows

        start = gaussian(rng, (problem.dimension, 1), problem.dtype)
        value, spread, vector = lowest_eigenpair(applied, start)
        return value, spread, vector / rows

    def best_column(self, factor: Array, rng: Generator, rows: Array | float = 1.0) -> Column:
        """The lowest eigenvector of the gradient G in Z, at the length that lowers the loss most.

        The loss is convex in Z, so where U is stationary and G is positive semidefinite, no matrix
        of any rank fits better. Scaled `rows` change G's eigenvalues, but not their signs.
        """
        losses, predictions = self.problem.losses, self.measure(factor)
        slopes = [loss(p)[1] for loss, p in zip(losses, predictions, strict=True)]
        lowest, spread, vector = self.lowest(slopes, rng, rows)
        if not lowest < 0:
            return Column(0 * vector, 0.0, 0.0, 0.0)
        added = self.measure(vector)
        lines = list(zip(losses, predictions, added, strict=True))
        lengths = np.append(0, _LENGTHS * self.size_for(added))
        values = self.mean([[f(p + t * q)[0] for t in lengths] for f, p, q in lines])
        values += self.problem.penalty(factor) + lengths * self.problem.penalty(vector)
        best = np.nanargmin(values)
        gain = float(1 - values[best] / values[0])
        slope = -lowest / spread
        bound = -lowest * np.linalg.norm(factor * rows) ** 2  # on the gain of any Z of this trace
        squared, count = self._squared_loss(slopes)
        level = min(values[0], squared)  # the two differ where outliers pull less than they count
        room = factor.shape[1] < self.problem.model.highest_rank
        telling = slope > _LEAST_SLOPE and bound > _CLOSE * level and room
        promise = telling * slope**2 * min(4 * len(factor) / count, 1) * level
        return Column(np.sqrt(lengths[best or -1]) * vector, gain, slope, float(promise))

    def _squared_loss(self, slopes: list[Array]) -> tuple[float, float]:
        """The squared loss that would have these slopes, and the count of its terms.

        The slopes of exact terms are multipliers and no misfit. They count only if they are alone.
        """
        own, problem = [], self.problem
        terms = problem.losses, slopes, problem.exact, problem.independent
        for loss, each, exact, count in zip(*terms, strict=True):
            parts = (loss.weights > 0) & ~exact, exact
            sums = ((each[used] ** 2 / loss.weights[used]).sum() for used in parts)
            own.append((*sums, count * self.agents))
        squared, of_exact, count = self.mean(own)
        return squared or of_exact, count

    def evidence(self, narrow: Array, wide: Array) -> FTest:
        """An F-test of the loss that the further columns of `wide` remove against what is left."""
        own, (less, more) = [], map(self.problem.penalty, (narrow, wide))
        fits = self.problem.losses, self.tempered(narrow), self.tempered(wide)
        sizes = self.problem.independent, self._agent_weights()
        for loss, p, q, count, weight in zip(*fits, *sizes, strict=True):
            value, slopes = loss(p)
            gains = weight * slopes * (p - q)
            values = weight * (value + less), weight * (loss(q)[0] + more)
            own.append((*values, gains.sum(), gains @ gains, count * self.agents))
        before, after, gains, squares, count = self.mean(own)
        unknowns = self.problem.model.unknowns
        few, many = (unknowns(f.shape[1], np.iscomplexobj(f)) for f in (narrow, wide))
        if not few < many < count:
            return FTest(beyond_noise=False, within_noise=False)
        witnessed = self.agents * gains**2 > _FEWEST_WITNESSES * squares
        clear = beyond_noise(before, after, few, many, count, witnessed)
        return FTest(clear, bool(before - after <= _gain_of_noise(after, few, many, count)))

    def _agent_weights(self) -> Array:
        """A weight for each agent that is low where its values are large, as its noise may be."""
        counts = np.array(self.problem.independent)
        sizes = np.array([loss.weights @ loss.observed**2 for loss in self.problem.losses])
        levels, telling = sizes / counts.clip(1), (counts >= _FEWEST_WITNESSES) & (sizes > 0)
        inverses = telling * counts / np.where(telling, levels, 1)
        inverse, count = self.mean(np.column_stack([inverses, telling * counts]))
        return 1 / (1 + levels * inverse / (count or 1))


def beyond_noise(
    before: float, after: float, few: int, many: int, count: float, witnessed: bool = True
) -> bool:
    """Whether a loss has fallen by more than noise explains, with `many` unknowns for `few`."""
    if not few < many < count:
        return False
    clear = witnessed and before - after > _CHOICE * _gain_of_noise(after, few, many, count)
    return bool(clear or after < _BEYOND_DOUBT * before)


def _gain_of_noise(after: float, few: int, many: int, count: float) -> float:
    from scipy.special import fdtri

    return fdtri(many - few, count - many, _CONFIDENCE) * after * (many - few) / (count - many)


def rank_too_low(rank: int, wider: int, gain: float) -> Diagnostic:
    """The warning for a fit whose loss falls by the share `gain` at the rank `wider`."""
    percent = min(100 * gain, 99)
    return Diagnostic(
        "rank_too_low",
        f"the rank is too low: at rank {wider} the loss is {percent:.2g}% lower than at "
        f"rank {rank}, which is more than noise would explain. Raise solver.rank, or set "
        "solver.rank: auto with solver.method: auto.",
    )


def lowest_eigenpair(apply: Callable[[Array], Array], start: Array) -> tuple[float, float, Array]:
    """By the Lanczos method, and with the largest modulus seen. A negative value may be rough."""
    steps = min(_LANCZOS_STEPS, len(start))
    basis, projected = np.zeros((steps, len(start)), start.dtype), np.zeros((steps, steps))
    rest, size = start[:, 0], np.linalg.norm(start)
    for k in range(steps):
        basis[k] = rest / size
        rest, known = apply(basis[k, :, None])[:, 0], basis[: k + 1]
        for _ in range(2):  # once more, for what rounding has left
            shares = known.conj() @ rest
            rest, projected[k, : k + 1] = rest - shares @ known, projected[k, : k + 1] + shares.real
        size = np.linalg.norm(rest)
        values, vectors = np.linalg.eigh(np.nan_to_num(projected[: k + 1, : k + 1]))
        residual, spread = size * abs(vectors[-1, 0]), np.abs(values).max()
        if not (residual > -_SHARP * values[0] and size > _EXHAUSTED * spread):
            break
    return values[0], spread, (np.copysign(1, vectors[0, 0]) * vectors[:, 0] @ known)[:, None]
