"""Limited-memory BFGS within a trust radius, for a batch of descents, under any preconditioner."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from dmsense_mpi.arrays import Array, copies, inner, norm
from dmsense_mpi.gossip.mix import Mix

_BOOST = 2.0  # of the gain, after a full step along which the loss is concave

_WIDEST = 1.0  # the trust radius, as a share of ‖U‖_F: a quartic is no quadratic beyond it
_NARROWEST = 1e-15  # a shorter step is lost in rounding
_SHRINK, _GROW = 0.3, 3.0  # the next radius, in units of a step that was rejected or accepted
_DOUBT = 0.1  # the distance that remains falls no faster, since one short step proves nothing
ROUNDING = 1e-14  # no smaller share of ‖Z‖ can be told from zero

_DRIFT = 1e-12  # of ‖U‖: agents whose processors round differently are averaged beyond this
_SLACK = 1 + 1e-6  # by which rounding may make a lower loss seem higher


class Coordinates(Protocol):
    """Coordinates at U in which the loss is about equally curved in every direction."""

    def of_step(self, step: Array) -> Array: ...
    def to_step(self, block: Array) -> Array: ...
    def of_gradient(self, gradient: Array) -> Array: ...
    def precondition(self, gradient: Array) -> Array: ...
    def length(self, step: Array) -> Array: ...
    def reach(self, step: Array) -> Array: ...
    def growth(self, gradient: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Memory:
    """The last steps s and their changes y of the gradient, oldest first, scaled to <s, y> = 1.

    A pair stays in the whitened coordinates in which it was taken. There it remains true while a
    column grows or shrinks by orders of magnitude. An empty place holds zeros and has no effect.
    """

    pairs: Array  # (k, 2, places, n), with blocks as rows of n real numbers
    gain: Array  # (k,): the inverse curvature that is assumed wherever the pairs say nothing

    @classmethod
    def empty(cls, factor: Array, gain: Array, places: int) -> "Memory":
        return cls(np.zeros((len(factor), 2, places, _rows(factor).shape[-1])), gain)

    def after_concave(self, shortened: bool) -> "Memory":
        """The memory after a step along which the loss is concave, and so no pair can tell of."""
        return Memory(np.zeros_like(self.pairs), self.gain * (1.0 if shortened else _BOOST))

    def with_pair(
        self, step: Array, change: Array, coordinates: Coordinates, where: Array | bool = True
    ) -> "Memory":
        """The memory with this pair in place of its oldest, and with the gain that fits it.

        It stays as it is outside `where`, and for a step that is lost in rounding.
        """
        step, change = coordinates.of_step(step), coordinates.of_gradient(change)
        curvature = np.abs(inner(step, change))
        pairs, scale = np.empty_like(self.pairs), np.sqrt(curvature)[:, None, None]
        pairs[:, :, :-1] = self.pairs[:, :, 1:]
        pairs[:, 0, -1:], pairs[:, 1, -1:] = _rows(step) / scale, _rows(change) / scale
        gain = curvature / inner(change, coordinates.precondition(change))
        kept = (curvature == 0) | np.logical_not(where)
        pairs[kept], gain[kept] = self.pairs[kept], self.gain[kept]
        return Memory(pairs, gain)

    def step(self, gradient: Array, coordinates: Coordinates) -> Array:
        """The quasi-Newton step −H G, by the compact form of the two-loop recursion.

        With the pairs as rows of S and Y, R the upper triangle of S Y^T, and g the whitened G:
        a = R^-1 S g, q = H_0 (g − Y^T a), and H g = q + S^T R^-T (a − Y q).
        """
        steps, changes = self.pairs[:, 0], self.pairs[:, 1]
        above, identity = _above_and_on_diagonal(steps.shape[1])
        inverse = np.linalg.inv(above * (steps @ changes.mT) + identity)
        row = _rows(coordinates.of_gradient(gradient))
        shares = row @ steps.mT @ inverse.mT
        rest = _blocks(row - shares @ changes, gradient)
        row = _rows(coordinates.precondition(rest)) * self.gain[:, None, None]
        row += (shares - row @ changes.mT) @ inverse @ steps
        return -coordinates.to_step(_blocks(row, gradient))

    def proposal(
        self,
        gradient: Array,
        coordinates: Coordinates,
        radius: Array | float,
        full: Array | None = None,
    ) -> tuple[Array, ...]:
        """The step within the radius, and the length and the reach of the `full` one."""
        step = self.step(gradient, coordinates) if full is None else full
        length = coordinates.length(step)
        return step * np.minimum(radius / length, 1)[:, None, None], length, coordinates.reach(step)

    def remaining(self, reach: Array, gradient: Array, coordinates: Coordinates) -> Array:
        """The distance from the solution, as a share of ‖Z‖, given the reach of a full step."""
        return np.maximum(reach, (self.gain * coordinates.growth(gradient)) ** 2)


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


class Iterates(NamedTuple):
    """b descents, on the first axis. All agents hold the same."""

    factors: Array
    pooled: Array  # the loss
    gradient: Array
    pairs: Array  # with `gain`, the `Memory`
    gain: Array
    trust: Array  # (b, 2): the `Trust`


class Step:
    """One step of each descent: the agents evaluate their losses at `trial`, and then `take` it."""

    def __init__(self, now: Iterates, coordinates: Coordinates, full: Array | None = None) -> None:
        """It aims at the `full` step, or else at that of the memory."""
        self._now, self._coordinates = now, coordinates
        memory = self._memory = Memory(now.pairs, now.gain)
        self.step, self._length, reach = memory.proposal(
            now.gradient, coordinates, now.trust[:, 0], full
        )
        self.remaining = memory.remaining(reach, now.gradient, coordinates)
        self.trial = now.factors + self.step

    def take(
        self, mix: Mix, losses: Array, gradients: Array, *notes: Array, room: int = 1
    ) -> Iterates:
        """The next iterates, from the k agents' `losses`, shape (k, b), and `gradients`.

        All that decides goes through one relay, so the agents decide alike on any processors.
        Afterwards this holds the pooled `loss` and `gradient` at the trial, which steps were
        `accepted`, and the largest of all agents' `notes`. A message has `room` for so many
        descents, since a transport keeps buffers for each length.
        """
        now, place = self._now, checksum(self._now.factors)
        opinions = np.column_stack([self._length, self.remaining, place, -place, *notes])
        slopes = np.empty((*losses.shape, 2))
        slopes[..., 0] = inner(self.step, now.gradient)
        slopes[..., 1] = inner(self.step, gradients)
        largest, slopes, self.loss, self.gradient = _relayed(
            mix, room, np.fmin(opinions, np.inf), slopes, losses, gradients
        )
        (length, remaining, high, low, *self.notes), (before, after) = largest.T, slopes.T

        # Unlike a difference of losses, the mean of the slopes does not cancel near a solution.
        accepted = self.accepted = (before + after < 0) & (self.loss <= _SLACK * now.pooled)
        curved, shortened = accepted & (after > before), length > now.trust[:, 0]
        change = self.gradient - now.gradient
        memory = self._memory.with_pair(self.step, change, self._coordinates, curved)
        factors, pooled, gradient = self.trial, self.loss, self.gradient
        if not curved.all():
            memory.pairs[~curved & (accepted | shortened)] = 0
            memory.gain[~curved & accepted & ~shortened] *= _BOOST
            factors = np.where(accepted[:, None, None], factors, now.factors)
            gradient = np.where(accepted[:, None, None], gradient, now.gradient)
            pooled = np.where(accepted, pooled, now.pooled)
        outcomes = (each.tolist() for each in (now.trust, accepted, length, remaining))
        trusts = [Trust(*old).after(*new) for old, *new in zip(*outcomes, strict=True)]

        kept = [factors, memory.pairs, memory.gain]
        if (high + low > _DRIFT * high).any():
            _, *kept = _relayed(mix, room, opinions, *(copies(each, len(losses)) for each in kept))
        return Iterates(kept[0], pooled, gradient, kept[1], kept[2], np.array(trusts))


def _relayed(mix: Mix, room: int, opinions: Array, *own: Array) -> list[Array]:
    """The maxima over all agents of `opinions`, shape (b, s), and the means of the stacks."""
    size, own = len(opinions), (copies(opinions, len(mix.agents)), *own)
    if spare := max(room - size, 0):
        own = tuple(np.pad(a, [(0, 0), (0, spare), *[(0, 0)] * (a.ndim - 2)]) for a in own)
    largest, *means = mix.agree(own[0].reshape(len(own[0]), -1), *own[1:], accuracy=0.0)
    return [each[0, :size] for each in (largest.reshape(own[0].shape), *means)]


def checksum(factors: Array) -> Array:
    """A number for each factor, by which agents see that theirs have drifted apart."""
    return norm(factors + np.abs(factors[:, ::-1]))


@cache
def _above_and_on_diagonal(size: int) -> tuple[Array, Array]:
    return np.triu(np.ones((size, size)), 1), np.eye(size)


def _rows(blocks: Array) -> Array:
    return np.ascontiguousarray(blocks).reshape(len(blocks), 1, -1).view(np.float64)


def _blocks(rows: Array, like: Array) -> Array:
    return rows.view(like.dtype).reshape(like.shape)
