"""`on_failure`, for ranks that we start: after a loss they are started again, or all but that."""

import shlex
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from dmsense_mpi.errors import DmsenseError, InputError, listed
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.mpi.launcher import launch
from dmsense_mpi.results.folder import Folder


def supervise(
    plan: Plan, experiment: Sequence[str], folder: Folder, progress: str,
    interrupted: Callable[[], bool], quiet: bool = False,
) -> int:  # fmt: skip
    """Run `dmsense run EXPERIMENT` in this folder to its end, and give its exit status."""
    mode, allowed, restarts = plan.experiment.on_failure, plan.experiment.restarts, 0
    members, last_fate = folder.planned(plan).topology, ""

    def stop(reason: str) -> NoReturn:
        command = shlex.join(["dmsense", "run", *experiment, *folder.flags()])
        raise DmsenseError(f"{reason}\nThe checkpoints are kept. Continue with: {command}")

    while True:
        arguments = ["run", *experiment, *folder.flags(), "--progress", progress]
        news = launch(plan, members.agents + 1, arguments, interrupted, quiet)
        if news.status is not None:
            return news.status
        folder = folder.again(news.out)
        roles = ["the logger", *map(members.label, range(members.agents))]
        fault = listed([f"{roles[rank]} {how}" for rank, how in sorted(news.ranks.items())])
        fault = fault or "a rank was lost"
        lost = [members.names[rank - 1] for rank in news.ranks if rank and mode == "continue"]
        if mode == "stop":
            stop(f"{fault}. With on_failure: restart or continue, a run outlives that.")
        if news.fate == "crashed":
            stop(f"{fault}, which would only happen again.")
        if news.fate == last_fate == "silent" and not news.saved:
            stop(f"{fault}, the second in a row. Raise `timeout` above the time of an iteration.")
        if interrupted():
            stop(f"{fault} while the run was stopping.")

        if lost:
            fewer = folder.again()
            fewer.without = [*folder.without, *lost]
            try:
                members, folder = fewer.planned(plan).topology, fewer
            except InputError as error:
                stop(f"{fault}, and the run {error}")
            remedy = f"The other {members.agents} go on" if members.agents > 1 else "One goes on"
        elif (restarts := restarts + 1) > allowed:
            stop(f"{fault}, and `restarts: {allowed}` allows no more.")
        else:
            remedy = f"Restart {restarts} of {allowed},"
        hint = " If it was only slow, raise `timeout`." * ((last_fate := news.fate) == "silent")
        print(f"warning: {fault}. {remedy} from the last checkpoint.{hint}", file=sys.stderr)
