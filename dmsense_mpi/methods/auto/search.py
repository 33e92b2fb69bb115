"""What both forms of `auto` share: descents, each followed by a review that decides on the next."""

from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.gossip.schedule import Schedule
from dmsense_mpi.methods.auto import escape, growth
from dmsense_mpi.methods.auto.leg import PATIENCE, Leg, Notes, rows_of
from dmsense_mpi.methods.auto.quasi_newton import ByBlock, Coordinates, Whitening
from dmsense_mpi.methods.auto.scales import row_scales
from dmsense_mpi.methods.auto.start import shared_start, with_seedlings
from dmsense_mpi.methods.method import Method, Next, Stage, StateT
from dmsense_mpi.methods.pooled import Pooled
from dmsense_mpi.seeds import stream
from dmsense_mpi.settings import Solver

_SEEDLINGS = 0.1  # their share of Z, in units of the noise
_AFTER = {
    "fit": escape.review,
    "strict": escape.review,
    "wider": escape.cut_back,
    "back": escape.compare,
    "afresh": escape.regrow,
    "first": growth.hold_out,
    "grow": growth.grown,
    "trim": growth.trimmed,
}


class Searching(Method[StateT]):
    """A descent, in each stage of the search. A subclass supplies its `start` and `step`."""

    iterations = 20_000
    examines_fit = True
    compressible = False  # its steps have nothing in common from one iteration to the next
    rows: Array | float = 1.0
    easy = True  # whether nothing has yet shown the problem to be badly conditioned

    @classmethod
    def doubts(cls, schedule: Schedule, settings: Solver) -> list[Diagnostic]:
        ignored = Diagnostic(
            "step_size_ignored", "auto chooses its own steps, so solver.step_size has no effect."
        )
        return [] if settings.step_size == "auto" else [ignored]

    @classmethod
    def first_stage(cls, settings: Solver) -> Stage:
        """On gossip, where a new start costs many rounds, a plain fit runs until rest."""
        choosing = settings.rank == "auto"
        notes = Notes(settings.tolerance, choosing, "first" if choosing else "fit")
        plain = not (choosing or settings.ridge or settings.floor)
        patience = None if plain and not cls.unanimous else PATIENCE
        return Stage({"rank": settings.columns}, notes._asdict(), patience=patience)

    def enter_stage(self, stage: Stage) -> None:
        self.rows = rows_of(stage)
        prolonged = stage.notes.get("patience", PATIENCE) > PATIENCE
        self.easy = not (prolonged or {"rows", "weight"} & stage.arrays.keys())

    def stage_from(self, settings: Solver, factor: Array) -> Stage:
        stage, pooled = super().stage_from(settings, factor), Pooled.of(self.objective, self.mix)
        rows = row_scales(pooled, factor, self.random_streams)
        notes = {**stage.notes, "choosing": settings.rank == "auto"}
        arrays = {} if rows is None else {"rows": [*pooled.stack(rows)]}
        return replace(stage, notes=notes, arrays=arrays, patience=PATIENCE)

    def opening(self, given: Array | None, accuracy: float | None = None) -> tuple[Array, Array]:
        """The first factors of a descent, and its first gain."""
        return shared_start(self, given, self.rows, accuracy)

    def coordinates(self, factor: Array, misfit: Array | float, gain: Array) -> Coordinates:
        if len(blocks := self.objective.model.blocks) > 1:
            return ByBlock(blocks, factor, misfit, gain, self.rows)
        return Whitening(factor, misfit, gain, self.rows)

    def loosened(self, factor: Array, noise: float) -> Array:
        """A fit as the start for data that differ by the share `noise`: no column stays zero."""
        draw = gaussian(stream(self.seed, "seedlings"), factor.shape, factor.dtype)
        size = (
            np.sqrt(_SEEDLINGS * noise) * np.linalg.norm(self.rows * factor) / np.linalg.norm(draw)
        )
        return with_seedlings(self.rows * factor, size * draw, self.objective.model) / self.rows

    def next_stage(self, stage: Stage, state: StateT, at_rest: bool) -> Next:
        """The checkpoints of the first release have no notes."""
        stage = stage if stage.notes else self.first_stage(self.settings)
        leg = Leg(self, stage, state.factor, at_rest, self.easy, self.coordinates)
        return _AFTER[leg.notes.phase](leg)
