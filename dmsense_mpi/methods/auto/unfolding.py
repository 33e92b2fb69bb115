"""`auto` under `data.space`: a search among maps, in place of the one among ranks.

An attempt is a few rough descents, between which the nodes that fit worst are placed again. The
first starts from landmarks, and each further one grows the whole map anew from one patch. The
anchors are free until a map is confirmed, so that they can be held against it, and then are held.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.auto.quasi_newton import ByNode, Coordinates
from dmsense_mpi.methods.auto.search import Searching
from dmsense_mpi.methods.method import Conclusion, Next, Stage, StateT
from dmsense_mpi.methods.pooled import Pooled
from dmsense_mpi.methods.survey.control import contradiction, strained
from dmsense_mpi.methods.survey.landmarks import first_map
from dmsense_mpi.methods.survey.mesh import Mesh
from dmsense_mpi.methods.survey.mirrors import flipped, other_sides
from dmsense_mpi.methods.survey.misfit import Misfit
from dmsense_mpi.methods.survey.placing import gain, mended, regrown
from dmsense_mpi.methods.survey.trilateration import curvatures
from dmsense_mpi.settings import Solver

_FIRST, _PATIENCE = 10, 40  # iterations of the first descent, which has no blocks, and of others
_DESCENTS = 3  # at most, in one attempt
_ATTEMPTS = 6  # at most, with the anchors free and again with them held
_AGREEING = 2  # that must come to a map again, to end the search while there are signs of a fold
_ROUGH = 1e-2  # in units of the noise: a rough descent ends at steps of this size
_SAME = 0.01  # two attempts agree if their losses differ by less than this share
_AS_STATED = 1.5  # a spread of up to so many times `loss_scale` needs no second attempt to agree

_CUT_SHORT = Diagnostic(
    "map_unfinished",
    "the map may be folded: the search for it had not ended. Raise solver.iterations, and resume.",
)
_UNCONFIRMED = (
    "the map may be folded: {attempts} attempts from different starts did not come to it twice. "
    "Add ranges or anchors, or try another seed. If you know the error of a sound range, give it "
    "as solver.loss_scale."
)


class Notes(NamedTuple):
    """What the search remembers from one descent to the next."""

    tolerance: float  # the experiment's
    loss_scale: float | None
    descents: int = 0  # of this attempt
    attempts: int = 0  # that have ended
    agreed: int = 0  # those that have come again to the best map, which is the stage's `answer`
    confirmed: bool = False  # whether the best with free anchors was: the array `unheld`
    last: bool = False  # whether this descent goes to the experiment's tolerance
    doubts: Sequence[Diagnostic] = (_CUT_SHORT,)  # of the map as it stands


class Unfolding(Searching[StateT]):
    """A subclass supplies the descent, as for any `Searching`."""

    blocks_by_node: Array | None = None

    @classmethod
    def first_stage(cls, settings: Solver) -> Stage:
        return Stage(
            notes=Notes(settings.tolerance, settings.loss_scale)._asdict(),
            patience=_FIRST,
            released=True,
        )

    def enter_stage(self, stage: Stage) -> None:
        self.blocks_by_node = stage.arrays["blocks"][0] if "blocks" in stage.arrays else None

    def opening(self, given: Array | None, accuracy: float | None = None) -> tuple[Array, Array]:
        if given is not None and self.blocks_by_node is not None:
            return given, np.ones(len(given))
        factors, step = first_map(self.objective, self.mix, self.seed, given)
        return factors, np.full(len(factors), step)

    def coordinates(self, factor: Array, misfit: Array | float, gain: Array) -> Coordinates:
        return ByNode(factor, *self._roots)

    def loosened(self, factor: Array, noise: float) -> Array:
        return factor

    def next_stage(self, stage: Stage, state: StateT, at_rest: bool) -> Next:
        own = state.factor
        points = own[0] if self.unanimous else Pooled.of(self.objective, self.mix).mean(own)
        search = _Search(self, stage, Notes(**stage.notes), Mesh.over(self.objective, self.mix))
        return (
            search.finish(points, at_rest) if search.notes.last else search.go_on(points, at_rest)
        )

    def doubts_at_the_limit(self, stage: Stage) -> Sequence[Diagnostic]:
        return Diagnostic.all_in(Notes(**stage.notes).doubts)

    @cached_property
    def _roots(self) -> tuple[Array, ...]:
        identity = np.eye(self.settings.columns)
        return ByNode.roots(identity if self.blocks_by_node is None else self.blocks_by_node)


@dataclass(frozen=True, eq=False)
class _Search:
    """The search at the end of a descent. Maps have shape (d, s), and are alike on all agents."""

    method: Unfolding[Any]
    stage: Stage
    notes: Notes
    mesh: Mesh

    def go_on(self, points: Array, at_rest: bool) -> Next:
        """Mend the map and descend again, until that changes nothing."""
        misfit, rng = self._misfit(points), self.method.shared_stream
        better = points
        for remedy in (mended, flipped) if self.stage.settings else ():
            better = remedy(misfit if better is points else self._misfit(better), rng)
        finer = self._rough(misfit) < self.stage.settings.get("tolerance", np.inf) / 4
        if (finer or not at_rest or better is not points) and self.notes.descents < _DESCENTS:
            return self._noting(descents=self.notes.descents + 1)._descend(better)
        return self._compare(better)

    def finish(self, points: Array, at_rest: bool) -> Next:
        if not at_rest:
            return self._descend(points)
        misfit = self._misfit(points)
        warnings = self._doubts(misfit)
        status: Any = "stalled" if warnings else "converged"
        conclusion = Conclusion(status, "global" if misfit.exact else "local", warnings)
        return conclusion, self._stack(points)

    def _compare(self, points: Array) -> Next:
        """An attempt has ended. Keep the best map, and try again unless that is sound."""
        notes = self.notes
        if self.stage.released:
            points = self.mesh.anchors.aligned(points, self.mesh.pieces)
        if notes.attempts:
            old, new = self._misfit(self._kept("answer")), self._misfit(points)
            nats = gain(old, new, np.zeros(self.mesh.nodes, int))[0]
            same = abs(nats) <= _SAME * self.mesh.ranges + 1
            notes = notes._replace(agreed=int(notes.agreed * (same or nats <= 0) + same))
            points = points if nats > 0 else old.points
        notes = notes._replace(attempts=notes.attempts + 1, descents=0)
        search, misfit = replace(self, notes=notes)._keeping(answer=points), self._misfit(points)
        if not misfit.exact and notes.attempts <= len(sides := other_sides(misfit)):
            return search._descend(sides[notes.attempts - 1])
        if not search._sound(misfit) and notes.attempts < _ATTEMPTS:
            return search._descend(regrown(misfit, self.method.shared_stream))
        if not (self.stage.released and len(self.mesh.anchors)):
            search = search._noting(last=True, doubts=search._doubts(misfit))
            return search._keeping(answer=None)._descend(points)
        held = Notes(notes.tolerance, notes.loss_scale, confirmed=search._confirmed(misfit))
        search = replace(search, stage=replace(search.stage, released=False), notes=held)
        return search._keeping(answer=None, unheld=points)._descend(self.mesh.anchors.held(points))

    def _doubts(self, misfit: Misfit) -> list[Diagnostic]:
        strain = "unheld" in self.stage.arrays and self._strained(misfit)
        warnings = contradiction(self._unheld()) if strain else []
        if warnings or self.notes.confirmed or self._confirmed(misfit):
            return warnings
        return [Diagnostic("map_unconfirmed", _UNCONFIRMED.format(attempts=self.notes.attempts))]

    def _sound(self, misfit: Misfit) -> bool:
        if misfit.exact or self.notes.agreed >= _AGREEING:
            return True
        tested = self.notes.attempts > 1 and self._confirmed(misfit)
        borne_out = self.notes.confirmed and not self._strained(misfit)
        return (tested or borne_out) and not (misfit.gathered.any() or misfit.crowded.any())

    def _confirmed(self, misfit: Misfit) -> bool:
        stated = self.notes.loss_scale or 0
        return misfit.exact or self.notes.agreed > 0 or misfit.spread <= _AS_STATED * stated

    def _strained(self, misfit: Misfit) -> bool:
        return strained(misfit, self._unheld())

    def _rough(self, misfit: Misfit) -> float:
        extent = np.sqrt(misfit.points.var(axis=0).sum()) + self.mesh.typical
        return float(self.mesh.agreed(np.array(_ROUGH * misfit.noise / extent)))

    def _descend(self, points: Array) -> Next:
        misfit, notes = self._misfit(points), self.notes
        scale = misfit.scale if notes.last else max(misfit.scale, misfit.spread)
        blocks = curvatures(misfit, scale)
        tolerance = notes.tolerance if notes.last else max(self._rough(misfit), notes.tolerance)
        # A fresh descent forgets its curvature, so the last ones grow longer.
        patience = 2 * (self.stage.patience or _PATIENCE) if notes.last else _PATIENCE
        settings = {"tolerance": tolerance, "loss_scale": min(scale, 1e300)}  # JSON has no inf
        stage = self._keeping(blocks=blocks).stage
        stage = replace(stage, settings=settings, notes=notes._asdict(), patience=patience)
        return stage, self._stack(points)

    def _misfit(self, points: Array) -> Misfit:
        return Misfit(
            self.mesh, points, replace(self.method.settings, loss_scale=self.notes.loss_scale)
        )

    def _unheld(self) -> Misfit:
        return replace(self._misfit(self._kept("unheld")), mesh=self.mesh.released())

    def _kept(self, name: str) -> Array:
        return self.stage.arrays[name][0]

    def _stack(self, array: Array) -> Array:
        return np.stack([array] * len(self.method.mix.agents))

    def _noting(self, **changes: Any) -> "_Search":
        return replace(self, notes=self.notes._replace(**changes))

    def _keeping(self, **arrays: Array | None) -> "_Search":
        """With these arrays, alike for each agent, in the next stage. None drops one."""
        agents = len(self.method.mix.agents)
        stacks = {name: None if each is None else [each] * agents for name, each in arrays.items()}
        return replace(self, stage=self.stage.keeping(**stacks))
