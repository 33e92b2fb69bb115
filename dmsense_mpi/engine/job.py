"""One run from start to end, as every process of a team goes through it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import keep_freed_memory
from dmsense_mpi.engine.checkpoints import Checkpoints, Newest, Snapshot, whole_generations
from dmsense_mpi.engine.loop import Loop
from dmsense_mpi.engine.procedure import SetUp, procedure_for
from dmsense_mpi.engine.reports import Receiver, Reporter, Shape
from dmsense_mpi.engine.setup import Holding, InMemory, dealt_out, own_shares
from dmsense_mpi.engine.team import Team
from dmsense_mpi.engine.trials import pooled_truth
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results.folder import write_site
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.observers import Observer, Record
from dmsense_mpi.results.result import SITE, Outcome

Loading = Callable[[], AbstractContextManager[None]]


def run(
    team: Team,
    plan: Plan | None,
    record: Record,
    progress: Observer | None = None,
    data: InMemory = None,
    interrupted: Callable[[], bool] = lambda: False,
    loading: Loading = nullcontext,
) -> Outcome:
    """Only the leader brings the `plan`, has its observers called, and gets the whole outcome.

    Each process gets the answers of its own sites. `data` are its measurements, if they are in
    memory. Files are read inside `loading`.
    """
    keep_freed_memory()
    plan = plan and team.seat(record.planned(plan), record, holding=bool(data))
    shared = team.share(plan and plan.for_other_ranks())
    plan = plan or shared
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
) -> Outcome:
    # Set up. Nothing on disk changes until the input has proved sound on every process.
    data = dealt_out(plan, data) if team.alone else data
    with loading():
        shares = own_shares(plan, team.agents, data)
    plan, extents, procedure = procedure_for(team, plan, shares)
    plan, totals, holding = procedure.assemble(plan, shares, extents, record.membership)
    del shares  # the agents may hold them in another form
    plan = plan.for_nodes(totals.nodes) if procedure.whole or team.leads else plan
    plan = plan.with_solver(coarse=totals.coarse)
    truth = plan.truth
    if plan.experiment.data.pooled_truth:  # for the log alone: it is no true state or true map
        if team.leads:
            progress.say("fitting all the data first, for truth: pooled")
        with loading():
            truth, totals = pooled_truth(team, plan, totals, holding)
    logger = Logger(plan, totals, record, progress, truth) if team.leads else None
    with loading():
        procedure.read_lists(plan, totals)
    team.meet()
    plan, out, checkpoints, saved = _go_back(team, plan, holding, logger)
    team.begun(record, out)

    # Iterate.
    rank, columns = plan.experiment.solver.columns, len(plan.method.log_columns)
    shape = Shape(plan.topology.agents, totals.logged.rows, rank, totals.dtype, columns)
    channel = team.start(plan, Receiver(logger, shape) if logger else None)
    endings, loop = [], None
    if holding:
        mix = plan.mix_over(team.transport(plan))
        reporter = Reporter(channel, shape, len(team.agents))
        loop = Loop(plan, holding, mix, reporter, checkpoints, (interrupted, team.asked_to_stop))
        endings = [loop.run(saved, procedure.sequel(plan, holding))]
    else:
        team.serve(interrupted)

    # Conclude. The leader's summary is written last, once every site has written its own answers.
    outcome, own = procedure.conclude(SetUp(plan, totals, holding), loop, endings, logger, out)
    summary = team.share(outcome and procedure.summary_for_sites(outcome.summary))
    sites = {
        number: Outcome.of_a_site(number, summary, own[number]) for number in own if own[number]
    }
    if out:
        for number in own:
            write_site(out / SITE.format(number), sites.get(number))
    team.meet()
    if outcome:
        record.end(outcome)
        progress.end(outcome)
    return (outcome or Outcome(summary, {}))._replace(sites=sites, whole=procedure.whole)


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
