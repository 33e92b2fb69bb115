"""One run from start to end, as every process of a team goes through it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dmsense_mpi.engine.checkpoints import Checkpoints, Snapshot, whole_generations
from dmsense_mpi.engine.loop import Loop
from dmsense_mpi.engine.problem import Problem, assemble, load_shares
from dmsense_mpi.engine.reports import Receiver, Reporter, Shape
from dmsense_mpi.engine.team import Team
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.results.destination import Destination
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.observers import Observer, Record
from dmsense_mpi.results.result import Outcome
from dmsense_mpi.results.summary import conclude, final_factors
from dmsense_mpi.sensing.measurements import Measurements


def announce(team: Team, plan: Plan | None, record: Record) -> Plan:
    """Give every process the leader's plan, and its agents. The truth stays with the leader."""
    if plan:
        record.require_free()
    shared = team.share(plan and replace(plan, truth=None))
    team.assign(shared)
    return plan or shared


def run(
    team: Team,
    plan: Plan,
    record: Record,
    progress: Observer | None = None,
    shares: Sequence[Measurements] | None = None,
    interrupted: Callable[[], bool] = lambda: False,
) -> Outcome | None:
    """The outcome of an announced plan, on the leader. `shares` are data that are in memory."""
    # Set up. Nothing on disk changes until the input has proved sound on every process.
    shares = load_shares(plan, team.agents) if shares is None else shares
    totals, parts = assemble(team, plan, shares)
    problem = Problem(plan, team.agents, totals, parts) if parts else None
    logger = Logger(plan, totals, [record, progress or Observer()]) if team.leads else None
    team.meet()
    checkpoints = saved = None
    destination: Destination | None = team.share(record.open() if logger else None)
    if destination and destination.path:
        fingerprints = problem.fingerprints() if problem else []
        checkpoints = Checkpoints(destination.path, plan, team.agents, fingerprints)
        saved = _go_back(team, plan, destination, checkpoints, logger)
    elif logger:
        logger.begin(None)

    # Iterate.
    shape = Shape(plan.topology.agents, totals.dimension, plan.experiment.solver.rank, totals.dtype)
    channel, endings = team.start(plan, Receiver(logger, shape) if logger else None), []
    if problem:
        mix, reporter = Mix(team.transport(plan)), Reporter(channel, shape, len(team.agents))
        endings = [Loop(plan, problem, mix, reporter, checkpoints, interrupted).run(saved)]
    else:
        team.serve()

    # Conclude, once each agent has held the common estimate against its own data.
    endings = team.collect(endings)
    estimate = team.share(final_factors(endings, logger).mean(axis=0) if logger else None)
    fits = team.collect([problem.fit(estimate)] if problem else [])
    if not logger:
        return None
    outcome = conclude(plan, totals, endings, fits, logger, record, team.libraries())
    logger.end(outcome)
    return outcome


def _go_back(
    team: Team,
    plan: Plan,
    destination: Destination,
    checkpoints: Checkpoints,
    logger: Logger | None,
) -> Snapshot | None:
    """Take the folder back to the newest generation that all agents have, or to the start."""
    readable = team.collect(checkpoints.readable() if destination.resume else [])
    whole = team.share(whole_generations(readable, plan.topology) if readable else [])
    if logger:
        logger.begin(whole[-1] if whole else None)
        if destination.resume and not whole:
            folder = destination.path
            logger.say(f"{folder} has no checkpoint that is whole for all agents: starting anew")
    team.meet()
    checkpoints.keep_only(whole)
    return checkpoints.load(whole[-1]) if whole and team.agents else None
