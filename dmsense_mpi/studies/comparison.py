"""What each method pays to reach an accuracy, at the best of its swept settings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dmsense_mpi.errors import InputError
from dmsense_mpi.studies.contest import Contestant, Labels, described
from dmsense_mpi.studies.runs import COLUMNS, Run, short
from dmsense_mpi.studies.sweep import SHARED
from dmsense_mpi.studies.sweep_table import UNFINISHED

COSTS = ("rounds", "bytes", "gradients", "seconds")
IN_ONE_PROCESS = "Seconds are those of all agents in one process, with no network."
BESIDE_OTHERS = "Seconds were taken while other runs shared the machine."
INCOMPLETE = "The sweep is unfinished, so methods, settings or seeds are missing."

CUT_SHORT = "solver.iterations cut short runs that were still falling, and might do better."
_LATE = 0.9  # a run whose least value comes after this share of its log is still falling


class Goal(NamedTuple):
    """To bring a column of metrics.csv down to `accuracy` for the least `cost`."""

    accuracy: float
    metric: str = "relative_error"
    cost: str = "rounds"


class Arrival(NamedTuple):
    """How one run fared."""

    costs: list[float]  # in the order of COSTS; infinite if it did not arrive
    final: float  # of the metric; infinite if it diverged
    unlogged: int  # the iterations just before its arrival that have no row
    soonest: list[float]  # the least costs that it could have with more iterations


@dataclass(frozen=True)
class Score:
    """How one setting fared over its seeds."""

    setting: Labels
    runs: list[Run]
    arrivals: list[Arrival]

    @property
    def costs(self) -> dict[str, float]:
        """The medians, which are finite only if more than half of the seeds arrived."""
        medians = np.median([each.costs for each in self.arrivals], axis=0)
        return dict(zip(COSTS, medians.tolist(), strict=True))

    @property
    def reached(self) -> int:
        return sum(each.costs[0] < np.inf for each in self.arrivals)

    @property
    def final(self) -> float:
        return float(np.median([each.final for each in self.arrivals]))

    def merit(self, cost: str) -> tuple[float, ...]:
        """The less the better. Where the cost does not decide, reliability and then error do."""
        lost = np.mean([each.final == np.inf for each in self.arrivals])
        return self.costs[cost], -self.reached / len(self.runs), self.final, float(lost)


class Entry(NamedTuple):
    """A row of the comparison."""

    problem: Labels
    method: str
    best: Score
    notes: list[str]


def compare(contestants: Sequence[Contestant], goal: Goal) -> list[Entry]:
    """Each contestant at its best setting."""
    if not 0 < goal.accuracy < np.inf:
        raise InputError(f"--accuracy is {goal.accuracy:g}, but should be a positive number")
    entries = []
    for problem, method, settings, unlike in contestants:
        scores = [
            Score(setting, runs, [arrival(run, goal) for run in runs])
            for setting, runs in settings.items()
        ]
        least = min(score.merit(goal.cost) for score in scores)
        tied = [score for score in scores if score.merit(goal.cost) == least]
        notes = [*_edges(tied, scores), *_safer(tied[0], scores, goal.cost)]
        notes += [*_cut_short(tied[0], scores, goal.cost), *_doubts(tied[0], scores)]
        notes += [f"Its data or its network are not those of '{unlike}'."] * bool(unlike)
        entries.append(Entry(problem, method, tied[0], notes))
    return entries


def arrival(run: Run, goal: Goal) -> Arrival:
    """The costs at the first row from which the metric stays within the accuracy to the end."""
    if run.summary.get("status") in (None, "interrupted"):
        raise InputError(f"{run.folder} has not finished. Let it, or leave it out.")
    run = replace(run)  # a copy takes the log with it, since those of all runs may not fit
    values, never = run.column(goal.metric), [np.inf] * len(COSTS)
    if run.diverged or not len(values) or np.isnan(values[-1]):
        return Arrival(never, np.inf, 0, never)
    row = np.flatnonzero(~(values <= goal.accuracy)).max(initial=-1) + 1
    costs = [float(run.column(COLUMNS.get(name, name))[: row + 1][-1]) for name in COSTS]
    if row == len(values):
        falling = not run.at_rest and values.argmin() >= _LATE * (len(values) - 1)
        return Arrival(never, float(values[-1]), 0, costs if falling else never)
    iterations = run.column("iteration")
    unlogged = int(iterations[row] - iterations[row - 1]) - 1 if row else 0
    return Arrival(costs, float(values[-1]), unlogged, costs)


def _edges(tied: Sequence[Score], scores: Sequence[Score]) -> Iterator[str]:
    """The keys of which a value beyond the swept ones might do better."""
    for key, _ in tied[0].setting:
        swept, best = ({_number(each.setting, key) for each in some} for some in (scores, tied))
        numbers, value = [each for each in swept if each is not None], best.pop()
        if best or len(numbers) < 2:  # the key made no difference, or was not varied
            continue
        if value == max(numbers):
            yield f"The best {short(key)} is the largest that was swept."
        elif value == min(numbers) and value != (1 if key == "network.rounds" else 0):
            yield f"The best {short(key)} is the smallest that was swept."


def _safer(best: Score, scores: Sequence[Score], cost: str) -> Iterator[str]:
    """The best median may belong to a setting at which some seeds fail."""
    safe = [score for score in scores if score.reached == len(score.runs)]
    if safe and best.reached < len(best.runs):
        other = min(safe, key=lambda score: score.merit(cost))
        yield (
            f"All seeds get there with {described(other.setting)}, in a median of "
            f"{other.costs[cost]:,.{3 if cost == 'seconds' else 0}f} {cost}."
        )


def _cut_short(best: Score, scores: Sequence[Score], cost: str) -> Iterator[str]:
    """One limit of iterations allows a setting with cheap ones less than the others."""
    soonest = (np.median([a.soonest[COSTS.index(cost)] for a in s.arrivals]) for s in scores)
    if min(soonest) < best.costs[cost]:
        yield CUT_SHORT


def _doubts(best: Score, scores: Sequence[Score]) -> Iterator[str]:
    if lost := sum(run.diverged for run in best.runs):
        yield f"{lost} of {len(best.runs)} seeds diverged."
    if short := sum(bool(run.summary.get("lost_agents")) for s in scores for run in s.runs):
        yield f"{short} of its runs lost an agent, and so ended on other data."
    if any((run.folder.parent / UNFINISHED).exists() for run in best.runs):
        yield INCOMPLETE
    elif len({len(score.runs) for score in scores}) > 1:
        yield "The settings differ in their number of seeds, as in an unfinished sweep."
    if any(each.unlogged for each in best.arrivals):
        every = max(run.experiment.log.every for run in best.runs)
        yield f"With log.every = {every}, costs may be too high by up to that many iterations."
    if any(run.summary.get("backend") == "local" for run in best.runs):
        yield IN_ONE_PROCESS
    if any(run.has(SHARED) for run in best.runs):
        yield BESIDE_OTHERS


def _number(setting: Labels, key: str) -> float | None:
    with suppress(KeyError, ValueError):
        return float(dict(setting)[key])
    return None
