"""One run from start to end, as every process of a team goes through it."""

from collections.abc import Callable

from dmsense_mpi.engine.examination import examine_map, examine_rank, examine_remains
from dmsense_mpi.engine.loop import Loop
from dmsense_mpi.engine.problem import Data, assemble, dealt_out, own_shares
from dmsense_mpi.engine.reports import Receiver, Reporter, Shape
from dmsense_mpi.engine.resuming import go_back
from dmsense_mpi.engine.team import Team
from dmsense_mpi.engine.violations import violations_of
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.method import Stage
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.observers import Observer, Record
from dmsense_mpi.results.predictions import Asked
from dmsense_mpi.results.result import Outcome
from dmsense_mpi.results.summary import conclude, examinations, final_factors


def run(
    team: Team,
    plan: Plan | None,
    record: Record,
    progress: Observer | None = None,
    data: Data = None,
    interrupted: Callable[[], bool] = lambda: False,
) -> Outcome | None:
    """Only the leader brings the `plan`, has its observers called, and gets the outcome.

    `data` are this process's measurements, if they are in memory.
    """
    plan = plan and team.seat(record.planned(plan), record, holding=bool(data))
    without_truth = team.share(plan and plan.without_truth())
    plan = plan or without_truth
    team.bequeath(plan, record)
    team.assign(plan)
    with plan.loaded():
        return _run(team, plan, record, progress or Observer(), data, interrupted)


def _run(
    team: Team, plan: Plan, record: Record, progress: Observer, data: Data,
    interrupted: Callable[[], bool],
) -> Outcome | None:  # fmt: skip
    # Set up. Nothing on disk changes until the input has proved sound on every process.
    data = dealt_out(plan, data) if team.alone else data
    totals, problem = assemble(team, plan, own_shares(plan, team.agents, data), record.census)
    plan = plan.for_nodes(totals.nodes).with_coarse(totals.coarse)
    logger = Logger(plan, totals, record, progress) if team.leads else None
    asked = Asked.by(plan, totals.nodes) if team.leads else None
    team.meet()
    plan, out, checkpoints, saved = go_back(team, plan, problem, logger)
    team.begun(record, out)

    # Iterate.
    rank, columns = plan.experiment.solver.columns, len(plan.method.log_columns)
    shape = Shape(plan.topology.agents, totals.model.rows, rank, totals.dtype, columns)
    channel = team.start(plan, Receiver(logger, shape) if logger else None)
    endings, terms = [], Stage()
    if problem:
        mix, reporter = Mix(team.transport(plan)), Reporter(channel, shape, len(team.agents))
        stops = interrupted, team.asked_to_stop
        loop = Loop(plan, problem, mix, reporter, checkpoints, stops)
        endings, terms = [loop.run(saved)], loop.terms
    else:
        team.serve(interrupted)

    # Conclude, once each agent has held the common estimate against its own data.
    endings = team.collect(endings)
    estimate = team.share(final_factors(endings, logger).mean(axis=0) if logger else None)
    fits = team.collect([problem.fit(estimate, terms)] if problem else [])
    own = violations_of(problem, terms, estimate) if problem and totals.exact else ()
    violations = team.collect(list(own))
    due = team.share(examinations(logger, endings, fits) if logger else None)
    objective = problem.objective_for(terms) if problem and due.rank else None
    findings = examine_rank(team, plan, objective, estimate) if due.rank else []
    findings += [] if due.axes is None else examine_remains(team, plan, problem, due.axes)
    answers = examine_map(team, plan, totals, problem, estimate, out) if due.map else None
    if not logger:
        return None
    outcome = conclude(
        logger, endings, fits, findings, answers, violations, asked, team.libraries()
    )
    for observer in record, progress:
        observer.end(outcome)
    return outcome
