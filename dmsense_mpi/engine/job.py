"""One run from start to end, as every process of a team goes through it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmsense_mpi.bootstrap.bars import with_error_bars
from dmsense_mpi.bootstrap.refits import bootstrap
from dmsense_mpi.engine.checkpoints import Checkpoints, Newest, Snapshot, whole_generations
from dmsense_mpi.engine.examination import answers_of_exact, examine, violations_in
from dmsense_mpi.engine.loop import Loop
from dmsense_mpi.engine.reports import Receiver, Reporter, Shape
from dmsense_mpi.engine.setup import Holding, InMemory, assemble, dealt_out, own_shares
from dmsense_mpi.engine.team import Team
from dmsense_mpi.experiment.application import Answers
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.strategies import Choices
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.observers import Observer, Record
from dmsense_mpi.results.predictions import Asked
from dmsense_mpi.results.result import Outcome
from dmsense_mpi.results.summary import Conclusion

Loading = Callable[[], AbstractContextManager[None]]


def run(
    team: Team,
    plan: Plan | None,
    record: Record,
    progress: Observer | None = None,
    data: InMemory = None,
    interrupted: Callable[[], bool] = lambda: False,
    loading: Loading = nullcontext,
) -> Outcome | None:
    """Only the leader brings the `plan`, has its observers called, and gets the outcome.

    `data` are this process's measurements, if they are in memory. Files are read inside `loading`.
    """
    plan = plan and team.seat(record.planned(plan), record, holding=bool(data))
    without_truth = team.share(plan and plan.without_truth())
    plan = plan or without_truth
    team.replicate(plan, record)
    team.assign(plan)
    with plan.loaded():
        return _run(team, plan, record, progress or Observer(), data, interrupted, loading)


def _run(
    team: Team,
    plan: Plan,
    record: Record,
    progress: Observer,
    data: InMemory,
    interrupted: Callable[[], bool],
    loading: Loading,
) -> Outcome | None:
    # Set up. Nothing on disk changes until the input has proved sound on every process.
    data = dealt_out(plan, data) if team.alone else data
    with loading():
        shares = own_shares(plan, team.agents, data)
    plan, totals, holding = assemble(team, plan, shares, record.membership)
    del shares  # the agents may hold them in another form
    plan = plan.for_nodes(totals.nodes).with_coarse(totals.coarse)
    logger = Logger(plan, totals, record, progress) if team.leads else None
    with loading():
        asked = Asked.by(plan, totals.nodes) if team.leads else None
    team.meet()
    plan, out, checkpoints, saved = _go_back(team, plan, holding, logger)
    team.begun(record, out)

    # Iterate.
    rank, columns = plan.experiment.solver.columns, len(plan.method.log_columns)
    shape = Shape(plan.topology.agents, totals.model.rows, rank, totals.dtype, columns)
    channel = team.start(plan, Receiver(logger, shape) if logger else None)
    endings, choices, wanted = [], Choices(), plan.experiment.uncertainty
    if holding:
        mix, reporter = Mix(team.transport(plan)), Reporter(channel, shape, len(team.agents))
        loop = Loop(plan, holding, mix, reporter, checkpoints, (interrupted, team.asked_to_stop))
        linear = plan.application.linear
        sequel = (
            partial(bootstrap, holding.sites, totals, wanted.resamples, linear) if wanted else None
        )
        endings, choices = [loop.run(saved, sequel)], loop.search.choices
    else:
        team.serve(interrupted)

    # Conclude, once each agent has tested the common estimate on its own data.
    endings = team.collect(endings)
    conclusion = Conclusion(logger, endings) if logger else None
    estimate = team.share(conclusion.estimate if conclusion else None)
    goodness = team.collect([holding.goodness(estimate, choices)] if holding else [])
    violations = team.collect(violations_in(holding, choices, estimate) if holding else [])
    due = team.share(conclusion.tests_due(goodness) if conclusion else None)
    findings = examine(team, holding, choices, estimate, due, out)
    if not conclusion:
        return None
    solution = conclusion.solution(findings.application)
    answers = plan.application.answers(solution)
    if wanted:
        answers = with_error_bars(answers, plan, solution, conclusion.ending)
    answers += answers_of_exact(violations, totals.exact, conclusion.status, plan.method.iterative)
    outcome = conclusion.outcome(
        answers + Answers(warnings=findings.warnings, refuted=findings.refuted),
        asked,
        team.libraries(),
    )
    for observer in record, progress:
        observer.end(outcome)
    return outcome


class _Beginning(NamedTuple):
    plan: Plan
    out: Path | None
    checkpoints: Checkpoints | None
    saved: Snapshot | None


def _go_back(team: Team, plan: Plan, holding: Holding | None, logger: Logger | None) -> _Beginning:
    """Open the leader's record, and cut all that lies beyond that point from every host."""
    out, resume = team.share((logger.record.open(), logger.record.resume) if logger else None)
    checkpoints = Checkpoints(out, plan, holding) if out else None
    readable = team.collect(checkpoints.readable() if checkpoints and resume else [])
    whole = team.share(whole_generations(readable, plan.topology) if readable else [])
    newest = team.collect(checkpoints.newest(whole) if checkpoints else [])
    damaged = team.collect(checkpoints.damaged if checkpoints else [])
    lost = team.share(_lost_since(plan, newest) if logger else None)
    plan = plan.after_a_loss_at(max(lost.values(), default=0))

    if logger:
        edited = dict.fromkeys(warning for each in newest for warning in each.edited)
        logger.begin(plan, newest[0].iteration if newest else None, lost, [*edited], damaged)
    # No checkpoint goes before this exchange, at which all learn of a record that has refused.
    unclaimed = team.share(_sent_by_the_lost(logger.record, newest, lost) if logger else None)
    saved = checkpoints.go_back(whole, lost) if checkpoints and holding else None
    if saved:
        sent = saved.counters.bytes_sent + unclaimed * np.equal(team.agents, 0)
        saved = saved._replace(counters=saved.counters._replace(bytes_sent=sent))
    return _Beginning(plan, out, checkpoints, saved)


def _lost_since(plan: Plan, newest: list[Newest]) -> dict[str, int]:
    """For each agent that is left out, the iteration from which it is."""
    iteration, earlier = (newest[0].iteration, newest[0].lost) if newest else (0, {})
    return earlier | {name: iteration for name in plan.lost if name not in earlier}


def _sent_by_the_lost(record: Record, newest: list[Newest], lost: dict[str, int]) -> int:
    """The bytes of the agents lost since the checkpoint, which only the log knows."""
    if not (newest and newest[0].iteration and lost != newest[0].lost):
        return 0
    logged = record.metrics()["bytes_sent"].max(initial=0)
    return max(int(logged) - sum(each.bytes_sent for each in newest), 0)
