"""Limited-memory BFGS in whitened coordinates, for a stack of agents. Nothing here communicates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from dmsense_mpi.arrays import Array, adjoint, inner

_PAIRS = 10  # the usual memory of L-BFGS
_DAMPING = 0.5  # mu, in units of the distance from Z to a perfect fit, sqrt(loss × gain)
_BOOST = 2.0  # of the gain, after a full step along which the loss is concave

_WIDEST = 1.0  # the trust radius, as a share of ‖U‖_F: a quartic is no quadratic beyond it
_NARROWEST = 1e-15  # a shorter step is lost in rounding
_SHRINK, _GROW = 0.3, 3.0  # the next radius, in units of a step that was rejected or accepted
_DOUBT = 0.1  # the distance that remains falls no faster, since one short step proves nothing
ROUNDING = 1e-14  # no smaller share of ‖Z‖ can be told from zero

DRIFT = 1e-12  # of ‖U‖: agents whose processors round differently are averaged beyond this
_SLACK = 1 + 1e-6  # by which rounding may make a lower loss seem higher

_EPSILON = float(np.finfo(float).eps)
_TINY = float(np.finfo(float).tiny)


class Coordinates(Protocol):
    """Coordinates at U in which the loss is about equally curved in every direction."""

    def of_step(self, step: Array) -> Array: ...
    def to_step(self, block: Array) -> Array: ...
    def of_gradient(self, gradient: Array) -> Array: ...
    def precondition(self, gradient: Array) -> Array: ...
    def length(self, step: Array) -> Array: ...
    def reach(self, step: Array) -> Array: ...
    def growth(self, gradient: Array) -> Array: ...


class Whitening:
    """The `Coordinates` for a loss in Z.

    A step D moves Z by U D^H + D U^H, so the curvature along a column of U grows with its square.
    With P = (U^H U + mu I)^(1/2), a step becomes D P and a gradient G P^-1. The damping mu stands
    for the curvature that a column keeps as it vanishes. P is the Hermitian root, which has no
    signs or order of eigenvectors for the agents to disagree on.

    Where the rows are measured unevenly, all this holds for S U, with `rows` on the diagonal of S.
    """

    def __init__(
        self, factor: Array, misfit: Array | float, gain: Array, rows: Array | float = 1.0
    ) -> None:
        factor, damping, self.rows = rows * factor, _DAMPING * np.sqrt(misfit * gain), rows
        gram = adjoint(factor) @ factor
        squares, self._vectors = np.linalg.eigh(np.where(np.isfinite(gram), gram, 0))
        self._factor = factor
        self._squares = np.abs(squares) + (_EPSILON * squares[:, -1:] + _TINY)  # (k, r)
        self.size = squares[:, -1] + _EPSILON * damping  # ‖Z‖, but never 0
        roots = np.sqrt(self._squares + damping[:, None])[:, None, :]
        self.root = (self._vectors * roots) @ adjoint(self._vectors)
        self.inverse = (self._vectors / roots) @ adjoint(self._vectors)
        self._basis = factor @ self.inverse

    def of_step(self, step: Array) -> Array:
        return (self.rows * step) @ self.root

    def to_step(self, block: Array) -> Array:
        return block @ self.inverse / self.rows

    def of_gradient(self, gradient: Array) -> Array:
        return (gradient / self.rows) @ self.inverse

    def length(self, step: Array) -> Array:
        """‖D‖_F / ‖U‖_F."""
        return norm(self.rows * step) / norm(self._factor)

    def precondition(self, gradient: Array) -> Array:
        """(I − Q Q^H / 2) G with Q = U P^-1: inside the range of U, both terms of a step move Z."""
        return gradient - self._basis @ (adjoint(self._basis) @ gradient / 2)

    def reach(self, step: Array) -> Array:
        """‖D U^H‖_F / ‖Z‖: about the share by which the step D changes Z."""
        moved = (self.rows * step @ self._vectors) * np.sqrt(self._squares)[:, None, :]
        return norm(moved) / self.size

    def growth(self, gradient: Array) -> Array:
        """The steepest descent in Z along a principal axis of U, over ‖Z‖, or 0 if there is none.

        It does not depend on the axis's length, so it sees a weak column that has yet to rise.
        """
        axes, gradient = self._factor @ self._vectors, gradient / self.rows @ self._vectors
        slopes = np.vecdot(axes.mT, gradient.mT).real
        return (slopes / self._squares).min(axis=1, initial=0) / -self.size


class ByBlock:
    """A `Whitening` for each block of rows, as for U and for the floor's row.

    In one for both, the floor would hide that a column of U is vanishing.
    """

    def __init__(
        self, blocks: list[slice], factor: Array, misfit: Array | float, gain: Array,
        rows: Array | float,
    ) -> None:  # fmt: skip
        self._rows = np.broadcast_to(rows, (factor.shape[1], 1))
        self._parts = [(s, Whitening(factor[:, s], misfit, gain, self._rows[s])) for s in blocks]
        self._length, size = norm(rows * factor), sum(part.size for _, part in self._parts)
        for _, part in self._parts:
            part.size = size

    def of_step(self, step: Array) -> Array:
        return np.hstack(self._each(Whitening.of_step, step))

    def to_step(self, block: Array) -> Array:
        return np.hstack(self._each(Whitening.to_step, block))

    def of_gradient(self, gradient: Array) -> Array:
        return np.hstack(self._each(Whitening.of_gradient, gradient))

    def precondition(self, gradient: Array) -> Array:
        return np.hstack(self._each(Whitening.precondition, gradient))

    def length(self, step: Array) -> Array:
        return norm(self._rows * step) / self._length

    def reach(self, step: Array) -> Array:
        return np.sum(self._each(Whitening.reach, step), axis=0)

    def growth(self, gradient: Array) -> Array:
        return np.max(self._each(Whitening.growth, gradient), axis=0)

    def _each(self, method: Callable[[Whitening, Array], Array], stack: Array) -> list[Array]:
        return [method(part, stack[:, rows]) for rows, part in self._parts]


class ByNode:
    """The `Coordinates` for a loss of lengths: each row is turned by the root of its curvature."""

    def __init__(self, factor: Array, root: Array, inverse: Array) -> None:
        self._root, self._inverse = root, inverse
        self._size = norm(factor - np.ones((1, factor.shape[1])) @ factor / factor.shape[1])

    @staticmethod
    def roots(blocks: Array) -> tuple[Array, Array]:
        """The roots of positive definite blocks, and their inverses."""
        squares, vectors = np.linalg.eigh(np.nan_to_num(blocks))
        roots = np.sqrt(squares)[..., None, :]
        return (vectors * roots) @ vectors.mT, (vectors / roots) @ vectors.mT

    def of_step(self, step: Array) -> Array:
        return np.einsum("...ab,...b->...a", self._root, step)

    def to_step(self, block: Array) -> Array:
        return np.einsum("...ab,...b->...a", self._inverse, block)

    def of_gradient(self, gradient: Array) -> Array:
        return self.to_step(gradient)

    def precondition(self, gradient: Array) -> Array:
        return gradient

    def length(self, step: Array) -> Array:
        """As a share of the map's size."""
        return norm(step) / self._size

    def reach(self, step: Array) -> Array:
        return self.length(step)

    def growth(self, gradient: Array) -> Array:
        return np.zeros(len(gradient))


@dataclass(frozen=True, eq=False)
class Memory:
    """The last steps s and their changes y of the gradient, oldest first, scaled to <s, y> = 1.

    A pair stays in the whitened coordinates in which it was taken. There it remains true while a
    column grows or shrinks by orders of magnitude. An empty place holds zeros and has no effect.
    """

    pairs: Array  # (k, 2, places, n), with blocks as rows of n real numbers
    gain: Array  # (k,): the inverse curvature that is assumed wherever the pairs say nothing

    @classmethod
    def empty(cls, factor: Array, gain: Array) -> "Memory":
        return cls(np.zeros((len(factor), 2, _PAIRS, _rows(factor).shape[-1])), gain)

    def cleared(self) -> "Memory":
        return Memory(np.zeros_like(self.pairs), self.gain)

    def after_concave(self, shortened: bool) -> "Memory":
        """The memory after a step along which the loss is concave, and so no pair can tell of."""
        return Memory(np.zeros_like(self.pairs), self.gain * (1.0 if shortened else _BOOST))

    def with_pair(self, step: Array, change: Array, whitening: Coordinates) -> "Memory":
        """The memory with this pair in place of its oldest, and with the gain that fits it.

        A step that is lost in rounding shows no curvature, and leaves the memory as it is.
        """
        step, change = whitening.of_step(step), whitening.of_gradient(change)
        curvature = np.abs(inner(step, change))
        pairs, scale = np.empty_like(self.pairs), np.sqrt(curvature)[:, None, None]
        pairs[:, :, :-1] = self.pairs[:, :, 1:]
        pairs[:, 0, -1:], pairs[:, 1, -1:] = _rows(step) / scale, _rows(change) / scale
        gain, flat = curvature / inner(change, whitening.precondition(change)), curvature == 0
        pairs[flat], gain[flat] = self.pairs[flat], self.gain[flat]
        return Memory(pairs, gain)

    def step(self, gradient: Array, whitening: Coordinates) -> Array:
        """The quasi-Newton step −H G, by the compact form of the two-loop recursion.

        With the pairs as rows of S and Y, R the upper triangle of S Y^T, and g the whitened G:
        a = R^-1 S g, q = H_0 (g − Y^T a), and H g = q + S^T R^-T (a − Y q).
        """
        steps, changes = self.pairs[:, 0], self.pairs[:, 1]
        above, identity = _above_and_on_diagonal(steps.shape[1])
        inverse = np.linalg.inv(above * (steps @ changes.mT) + identity)
        row = _rows(whitening.of_gradient(gradient))
        shares = row @ steps.mT @ inverse.mT
        rest = _blocks(row - shares @ changes, gradient)
        row = _rows(whitening.precondition(rest)) * self.gain[:, None, None]
        row += (shares - row @ changes.mT) @ inverse @ steps
        return -whitening.to_step(_blocks(row, gradient))

    def proposal(
        self, gradient: Array, whitening: Coordinates, radius: Array | float
    ) -> tuple[Array, ...]:
        """The step within the radius, and the length and the reach of the full one."""
        step = self.step(gradient, whitening)
        length = whitening.length(step)
        return step * np.minimum(radius / length, 1)[:, None, None], length, whitening.reach(step)

    def remaining(self, reach: Array, gradient: Array, whitening: Coordinates) -> Array:
        """The distance from the solution, as a share of ‖Z‖, given the reach of a full step."""
        return np.maximum(reach, (self.gain * whitening.growth(gradient)) ** 2)


class Trust(NamedTuple):
    """How far a step may go, as a share of ‖U‖_F, and how far the solution is, of ‖Z‖."""

    radius: float = _WIDEST
    remaining: float = 1.0

    def after(self, accepted: bool, length: float, remaining: float) -> "Trust":
        """After a step of this full length, which suggests that so much remains."""
        taken = min(length, self.radius)
        remaining = max(min(remaining, 1.0), _DOUBT * self.remaining)
        if accepted:
            return Trust(min(max(self.radius, _GROW * taken), _WIDEST), remaining)
        return Trust(max(_SHRINK * taken, _NARROWEST), remaining)

    def at_rest(self, tolerance: float, misfit: float) -> bool:
        """It also holds at a perfect fit, and after NaN."""
        return not (self.remaining > max(tolerance, ROUNDING) and misfit > 0)

    @property
    def spent(self) -> bool:
        """Whether even the shortest step has failed."""
        return self.radius <= _NARROWEST


def descended(before: Any, after: Any, old: Any, new: Any) -> Any:
    """Whether a step is accepted, by the slopes along it and the losses at its two ends."""
    return (before + after < 0) & (new <= _SLACK * old)


def checksum(factors: Array) -> Array:
    """A number for each factor, by which agents see that theirs have drifted apart."""
    return norm(factors + np.abs(factors[:, ::-1]))


def norm(blocks: Array) -> Array:
    """The Frobenius norm of each block in a stack."""
    return np.sqrt(inner(blocks, blocks))


@cache
def _above_and_on_diagonal(size: int) -> tuple[Array, Array]:
    return np.triu(np.ones((size, size)), 1), np.eye(size)


def _rows(blocks: Array) -> Array:
    return np.ascontiguousarray(blocks).reshape(len(blocks), 1, -1).view(np.float64)


def _blocks(rows: Array, like: Array) -> Array:
    return rows.view(like.dtype).reshape(like.shape)
