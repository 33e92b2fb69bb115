"""How agents agree on an event with no coordinator: by votes that ride in the gossip's header.

The header merges by maximum. A graph diameter of rounds after a ballot opens, every agent holds
the same result. All count the same rounds, so all close the ballot at the same iteration, act on it
there, and open the next.
"""

import math
from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from dmsense_mpi.arrays import TINY, Array, gaussian
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.methods.method import Method, State, unmoved
from dmsense_mpi.seeds import stream


class Event(IntEnum):
    """What any one agent can call for. The value is the place in the header."""

    DIVERGED = 0
    INTERRUPTED = 1
    CHECKPOINT = 2
    REPORT = 3
    UNSETTLED = 4


# Agents that have settled also vote on where they are: the size of their factor, and the largest
# and smallest of a few random projections of it. The spread of those is their disagreement.
_EVENTS = tuple(Event)
_SIZE = len(Event)
_PROJECTIONS = 3
_LARGEST = slice(_SIZE + 1, _SIZE + 1 + _PROJECTIONS)
_SMALLEST_NEGATED = slice(_LARGEST.stop, _LARGEST.stop + _PROJECTIONS)
HEADER_WIDTH = _SMALLEST_NEGATED.stop
_DEPARTURE = 1e-3  # a loss this close to its value at U = 0 is still at the small start
_NUDGE = 1e-3  # of U
_LEEWAY = 30.0  # in tolerances, since a method's own step may be that much shorter


class Ballot:
    """The votes of the agents in this process."""

    def __init__(self, method: Method[Any]) -> None:
        self._method, self._mix = method, method.mix
        self._mix.header = np.zeros(HEADER_WIDTH)
        self._mix.header[Event.UNSETTLED] = 1
        self.opened = self._mix.rounds  # at this round

    @cached_property
    def _probes(self) -> Array:
        method, objective = self._method, self._method.objective
        shape = (_PROJECTIONS, objective.dimension * method.settings.columns)
        return gaussian(stream(method.seed, "ballot"), shape, objective.dtype)

    @cached_property
    def _loss_at_zero(self) -> Array:
        losses = self._method.objective.losses
        return np.array([loss(np.zeros_like(loss.observed))[0] for loss in losses])

    def closed(self) -> bool:
        """Whether every vote has reached every agent."""
        return self._mix.rounds - self.opened >= self._mix.reach

    def result(self) -> tuple[set[Event], bool]:
        """The events that anyone called for, and whether the run has converged."""
        header = self._mix.header
        events = {event for event, vote in zip(_EVENTS, header.tolist(), strict=False) if vote}
        if Event.UNSETTLED in events:
            return events, False
        spread = np.sqrt(np.mean((header[_LARGEST] + header[_SMALLEST_NEGATED]) ** 2))
        return events, bool(spread < self._method.settings.tolerance * header[_SIZE])

    def open(self, before: State, after: State, events: Iterable[Event]) -> None:
        """Open the next ballot with these `events`, and the verdict on the last step."""
        header, self.opened = self._mix.header, self._mix.rounds
        header[:] = 0
        for event in events:
            header[event] = 1
        if not is_finite(after):
            header[Event.DIVERGED] = header[Event.UNSETTLED] = 1
        elif self._method.unanimous or not self.settled(before, after):
            header[Event.UNSETTLED] = 1
        else:
            flat = after.factor.reshape(len(after.factor), -1)
            departed = np.abs(after.loss - self._loss_at_zero) > _DEPARTURE * self._loss_at_zero
            projections = (flat @ self._probes.T).real
            if departed.any() or self._method.searches:
                header[_SIZE] = max(np.linalg.norm(flat, axis=1).max(), TINY)
            header[_LARGEST] = projections.max(axis=0)
            header[_SMALLEST_NEGATED] = -projections.min(axis=0)

    def settled(self, before: State, after: State) -> bool:
        """Whether the agents held here would stop. With a tolerance of 0 they never do."""
        method = self._method
        return bool(
            method.settings.tolerance and method.settled(before, after) and is_finite(after)
        )

    def borne_out(self, before: State, after: State) -> bool:
        """Whether a vote to stop stands, given the step with which it was counted.

        An agent may only have skipped a step. So the rest must have lasted, and a step along the
        pooled gradient must not end it. That step's size is 1 over the curvature along U.
        """
        method, mix, factors = self._method, self._mix, after.factor
        if method.searches or not method.iterative:
            return True
        moving = np.full(len(factors), float(not self.settled(before, after)))
        own, farther = (method.objective.evaluate(f)[1] for f in (factors, (1 + _NUDGE) * factors))
        moving, *sums = (each[:1] for each in mix.total(moving, factors, own, farther - own))
        factor, gradient, change = (each / mix.schedule.topology.agents for each in sums)
        size = _NUDGE * np.linalg.norm(factor) / (np.linalg.norm(change) + TINY)
        tolerance = _LEEWAY * max(method.settings.tolerance, ROUNDING)
        doubt = moving.any() or not unmoved(factor, factor - size * gradient, tolerance)
        return not mix.total(np.full(len(factors), float(doubt))).any()

    def restore(self, header: Array, opened: int) -> None:
        """Take up a saved ballot, without the events that belonged to the earlier job's clock."""
        self._mix.header[:], self.opened = header, opened
        self._mix.header[[Event.INTERRUPTED, Event.CHECKPOINT, Event.REPORT]] = 0


def is_finite(state: State) -> bool:
    """Whether the factors and losses are free of overflow and NaN."""
    return math.isfinite(state.loss.sum() + np.vdot(state.factor, state.factor).real)
