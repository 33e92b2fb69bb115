"""The journal of a strategy's finished descents, and the replay that takes a resumed run up again.

A generator cannot be saved. So a resume runs the strategy from its top, and answers each descent
that had finished with the fit in the journal, until it asks for the one that was under way.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.lbfgs import checksum
from dmsense_mpi.methods.strategies import Choices, Descent, Fit, Search, Strategy

_ALIKE = 1e-6  # by this share a descent's signature may differ, as it does on another processor


class Position(NamedTuple):
    """All that code between two descents depends on, besides the fits."""

    rounds: int  # which decide what links are up
    streams: Array | None  # for each agent, as JSON: the shared stream's state and its own

    @classmethod
    def of(cls, search: Search) -> "Position":
        shared = search.shared_stream.bit_generator.state
        own = (json.dumps([shared, each.bit_generator.state]) for each in search.random_streams)
        return cls(search.mix.rounds, np.array([*own]))

    def restore(self, search: Search) -> None:
        """With no `streams`, those of a new search stay as the seed gave them."""
        search.mix.rounds = self.rounds
        if self.streams is not None:
            for generator, saved in zip(search.random_streams, self.streams, strict=True):
                states = json.loads(saved)
                search.shared_stream.bit_generator.state, generator.bit_generator.state = states


class Origin(NamedTuple):
    """Where a strategy begins."""

    position: Position
    choices: Choices
    inherited: Array | None = None  # the factors of a search that could not go on


class Entry(NamedTuple):
    """A finished descent."""

    signature: Array
    factors: Array
    at_rest: bool
    step_size: float | None
    position: Position  # at its end
    state: dict[str, Any]  # its last, if it is `remembered`


def signature_of(descent: Descent) -> Array:
    """A few numbers for each agent, which tell this descent from others that could be asked for."""
    problem, start = descent.problem, descent.start
    rank, places = (0, 0) if start is None else (start.shape[2], checksum(start))
    terms = np.array([(f.weights.sum(), f.weights @ np.abs(f.observed)) for f in problem.losses])
    asked = rank, descent.tolerance, descent.patience or 0, descent.step_size or 0, problem.ridge
    return np.column_stack(np.broadcast_arrays(*asked, places, *terms.T))


def replay(
    strategy: Strategy[Any],
    search: Search,
    journal: Sequence[Entry] | None,
    under_way: Array | None,
    alive: Callable[[], None],
) -> Descent | None:
    """The descent that was under way, unless the strategy now asks for others than it did then.

    `under_way` is that descent's signature, if it is known. A journal that is damaged is None.
    """
    descent = next(strategy)
    if _anywhere(search, journal is None):
        return None
    for entry in journal or ():
        if _anywhere(search, _differs(descent, entry.signature)):
            return None
        entry.position.restore(search)
        state = type(search.method_for(descent)).state_type(**entry.state) if entry.state else None
        try:
            descent = strategy.send(
                Fit(search, descent, entry.factors, entry.at_rest, entry.step_size, state)
            )
        except StopIteration:
            return None
        alive()
    return None if _anywhere(search, _differs(descent, under_way)) else descent


def _differs(descent: Descent, signature: Array | None) -> bool:
    if signature is None:
        return False
    return not np.allclose(signature_of(descent), signature, _ALIKE, atol=0, equal_nan=True)


def _anywhere(search: Search, found: bool) -> bool:
    """Whether any process has found it."""
    return bool(search.mix.total(np.full(len(search.mix.agents), float(found))).any())
