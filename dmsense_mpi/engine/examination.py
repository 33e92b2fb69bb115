"""What the agents find out together about the common estimate, in the final collection.

The sums and maxima go through the leader, and change no iterate.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.determinacy import can_move, in_pieces
from dmsense_mpi.engine.problem import Problem
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.methods.pooled import Pooled, rank_too_low
from dmsense_mpi.methods.survey.findings import Findings
from dmsense_mpi.methods.survey.mesh import Mesh
from dmsense_mpi.methods.survey.misfit import Misfit
from dmsense_mpi.results import maps
from dmsense_mpi.results.facts import Totals
from dmsense_mpi.results.lost import UNDETERMINED
from dmsense_mpi.results.residuals import write_residuals
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.kind import Answers
from dmsense_mpi.sensing.objective import Objective

T = TypeVar("T")


@np.errstate(all="ignore")
def examine_rank(
    team: Team, plan: Plan, objective: Objective | None, estimate: Array
) -> list[Diagnostic]:
    """On the leader, a warning if one more column would fit far better."""
    pool = _Pool(team)
    if not objective:
        return pool.serve()
    pooled = pool.pooled(objective, plan)
    column = pooled.best_column(estimate, stream(plan.experiment.seed, "examination"))
    clear = pooled.evidence(estimate, column.added_to(estimate)).beyond_noise
    rank = estimate.shape[1]
    return pool.close([rank_too_low(rank, rank + 1, column.gain)] if clear else [])


@np.errstate(all="ignore")
def examine_remains(
    team: Team, plan: Plan, problem: Problem | None, axes: Array
) -> list[Diagnostic]:
    """On the leader, a warning if the data that remain do not determine a fit with these axes."""
    pool = _Pool(team)
    if not problem:
        return pool.serve()
    pooled = pool.pooled(problem.objective, plan)
    rng = stream(plan.experiment.seed, "remains")
    free = in_pieces(pooled, axes, rng) | can_move(pooled, axes, plan.kind.comparable, rng)
    return pool.close([UNDETERMINED] * free)


@np.errstate(all="ignore")
def examine_map(
    team: Team, plan: Plan, totals: Totals, problem: Problem | None, estimate: Array,
    out: Path | None,
) -> Answers | None:  # fmt: skip
    """On the leader, the map with its warnings. Each agent writes its own residuals into `out`."""
    pool, solver, anchors = _Pool(team), plan.experiment.solver, totals.anchors
    assert anchors is not None
    points = team.share(maps.coordinates_of(estimate, anchors) if team.leads else None)
    if problem:
        mesh = Mesh(problem.objective, pool.total, pool.largest)
        found = Findings.of(
            Misfit(mesh, points, solver), stream(plan.experiment.seed, "examination")
        )
        unit = mesh.mean_weight / problem.weight_scale  # the mean of the weights as they were given
        for agent, parts in zip(map(plan.topology.number, team.agents), problem.parts, strict=True):
            if out:
                write_residuals(
                    out, agent, parts, totals.nodes, points, found.tolerated * unit**0.5
                )
        pool.close(found)
    else:
        found = pool.serve()
    if not team.leads:
        return None
    return maps.answers(points, found, totals.nodes, anchors, solver, plan.truth)


class _Part(NamedTuple):
    reduction: Callable[..., Array]
    own: Array


class _Pool(NamedTuple):
    team: Team

    def pooled(self, objective: Objective, plan: Plan) -> Pooled:
        return Pooled(objective, lambda own: self.total(own)[None], plan.topology.agents)

    def total(self, own: Array) -> Array:
        return self._reduced(self.team.collect([_Part(np.sum, own.sum(axis=0))]))

    def largest(self, own: Array) -> Array:
        return self._reduced(self.team.collect([_Part(np.max, own.max(axis=0))]))

    def close(self, findings: T) -> T:
        """Hand over what all agents have found alike."""
        self.team.collect([findings])
        self.team.share(None)
        return findings

    def serve(self) -> Any:
        """In a process with no agents, take part until they send their findings to the leader."""
        while self._reduced(parts := self.team.collect(list[Any]())) is not None:
            pass
        return parts[0] if parts else []

    def _reduced(self, parts: list[Any]) -> Array:
        due = parts and isinstance(parts[0], _Part)
        return self.team.share(parts[0].reduction([p.own for p in parts], 0) if due else None)
