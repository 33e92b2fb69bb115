"""A point between two stages, at which the terms of the objective may change."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, gaussian, inner
from dmsense_mpi.methods.auto.start import with_seedlings
from dmsense_mpi.methods.method import Conclusion, Method, Stage
from dmsense_mpi.methods.pooled import Pooled
from dmsense_mpi.sensing.objective import Objective
from dmsense_mpi.settings import Solver

OWN = "own"  # the phase in which the method chooses its stages
_UNSEEN = 0.01  # what seedlings add to Z, in tolerances


class Move(NamedTuple):
    """What comes next. The `terms` hold for every stage of the method until they change."""

    terms: Stage
    following: Stage | Conclusion
    factors: Any  # (k, d, r), or None for the method's own start


@dataclass(frozen=True, eq=False)
class Turn:
    """All agents make the same calls, and decide alike."""

    method: Method[Any]  # that of the stage which has ended, or which would be the first
    solver: Solver  # the experiment's
    objective: Objective  # and so are its values and weights
    terms: Stage
    factors: Any  # (k, d, r); before the first stage those of `solver.init`, or None
    at_rest: bool = False

    @cached_property
    def pooled(self) -> Pooled:
        return Pooled.of(self.method.objective, self.method.mix)

    @cached_property
    def factor(self) -> Array:
        """The agents' mean. A start from a file may differ by agent, under any method."""
        return self.pooled.mean(self.factors)

    @property
    def overflowed(self) -> bool:
        return not np.isfinite(inner(self.factor, self.factor) ** 2)

    @property
    def weights(self) -> list[Array]:
        own = [loss.weights for loss in self.objective.losses]
        return list(self.terms.arrays.get("weight", own))

    def setting(self, **keys: Any) -> "Turn":
        """The same, with these keys of `solver` from now on."""
        return self._with(self.terms.setting(**keys))

    def noting(self, **notes: Any) -> "Turn":
        return self._with(self.terms.noting(**notes))

    def keeping(self, **arrays: Any) -> "Turn":
        return self._with(self.terms.keeping(**arrays))

    def descend(self, phase: str, factors: Any, tolerance: float, patience: int) -> Move:
        """A stage of the method's descent alone. Columns that vanished may rise again."""
        stage = replace(self._first_stage(factors).setting(tolerance=tolerance), patience=patience)
        return Move(self.terms.noting(phase=phase), stage, self._loosened(factors, tolerance))

    def hand_over(self, factors: Any) -> Move:
        """The method's own stages, from these factors or else from its own start."""
        stage, tolerance = self._first_stage(factors), self.solver.tolerance
        return Move(self.terms.noting(phase=OWN), stage, self._loosened(factors, tolerance))

    def _first_stage(self, factors: Array | None) -> Stage:
        if factors is None:
            return self.method.first_stage(self.solver)
        return self.method.stage_from(self.solver, replace(self, factors=factors).factor)

    def _loosened(self, factors: Array | None, tolerance: float) -> Array | None:
        if factors is None:
            return None
        factors = self.objective.model.least(factors)
        draw = gaussian(self.method.shared_stream, factors.shape[1:], factors.dtype)
        sizes = (_UNSEEN * tolerance * inner(factors, factors) / inner(draw, draw)) ** 0.5
        return with_seedlings(factors, sizes[:, None, None] * draw, self.objective.model)

    def _with(self, terms: Stage) -> "Turn":
        other = replace(self, terms=terms)
        vars(other).update({k: v for k, v in vars(self).items() if k != "terms"})
        return other
