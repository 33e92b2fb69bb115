"""The order of all stages: ridges, then the method's own, with multipliers until those hold.

    ridges → … → own → multipliers → … → own

A run with neither `ridge: auto` nor exact measurements has only the method's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.method import Conclusion, Method, Stage, State
from dmsense_mpi.methods.outer import multipliers, ridges
from dmsense_mpi.methods.outer.turn import Move, Turn
from dmsense_mpi.sensing.objective import Objective
from dmsense_mpi.settings import Solver


@dataclass(frozen=True, eq=False)
class Course:
    solver: Solver
    objective: Objective
    ridge_unit: float  # what a ridge of 1 adds to a loss, for ‖U‖_F = 1
    constrained: bool  # whether any agent has exact measurements

    def first(self, method: Method[Any], given: Array | None) -> Move | None:
        """Nothing, if the method's first stage is the run's."""
        turn = Turn(method, self.solver, self.objective, Stage(), given)
        turn = multipliers.weighted(turn) if self.constrained else turn
        if self.solver.ridge == "auto":
            return ridges.begin(turn, self.ridge_unit)
        return self._to_the_end(turn.hand_over(given), turn) if self.constrained else None

    def after(
        self, method: Method[Any], terms: Stage, stage: Stage, state: State, at_rest: bool
    ) -> Move | None:
        """Once `stage` has ended. Nothing, if it is to go on."""
        turn = Turn(method, self.solver, self.objective, terms, state.factor, at_rest)
        match terms.notes.get("phase"):
            case ridges.PHASE | multipliers.PHASE if turn.overflowed:
                return None  # the ballot will say so
            case ridges.PHASE:
                return self._to_the_end(ridges.after(turn), turn)
            case multipliers.PHASE:
                return multipliers.after(turn, state)
        ended = (Conclusion(), state.factor) if at_rest else None
        if not (own := method.next_stage(stage, state, at_rest) or ended):
            return None
        following, factors = own
        if isinstance(following, Conclusion) and self.constrained and method.iterative:
            return multipliers.concluded(replace(turn, factors=factors), following, state)
        return Move(terms, following, factors)

    def doubts_at_the_limit(
        self, method: Method[Any], terms: Stage, stage: Stage
    ) -> Sequence[Diagnostic]:
        choosing = terms.notes.get("phase") == ridges.PHASE
        return [ridges.UNFINISHED] if choosing else method.doubts_at_the_limit(stage)

    def chosen(self, terms: Stage) -> dict[str, Any]:
        """For the summary: the ridge, and any that were tried for it."""
        tried = terms.notes.get("tried")
        path = tried and [{"ridge": ridge, "holdout_loss": loss} for ridge, loss in tried]
        return {"ridge": terms.settings.get("ridge", self.solver.ridge), "ridge_path": path}

    def _to_the_end(self, move: Move, turn: Turn) -> Move:
        """A search finds the valley before the multipliers do the rest. Other methods have none."""
        method, own = turn.method, move.terms.notes["phase"] != ridges.PHASE
        searches = method.examines_fit and self.solver.tolerance  # with none it would never end
        if own and self.constrained and method.iterative and not searches:
            return multipliers.begin(replace(turn, terms=move.terms, factors=move.factors))
        return move
