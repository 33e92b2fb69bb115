"""What each method pays to reach an accuracy, at the best of its swept settings.

Each swept key names a problem, a method, a setting that is tuned, or a seed.
"""

import json
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dmsense_mpi.errors import InputError, suggestion
from dmsense_mpi.formats.writing import literal
from dmsense_mpi.limits import readable_size
from dmsense_mpi.results import result
from dmsense_mpi.results.stored import Run
from dmsense_mpi.settings import flattened
from dmsense_mpi.studies import COSTS, SIMULATED, figure, panels
from dmsense_mpi.studies.runs import (
    COLUMNS,
    SHARED,
    UNFINISHED,
    Labels,
    csv_text,
    described,
    distinct,
    keys_of,
    require_a_clock,
    seeds_joined,
    short,
    swept_key,
    value_of,
)

_METHOD, _FOLDER = "solver.method", "run"
# The rank, the loss and the ridge change what is solved, and the limits how far.
_TUNING = re.compile(
    r"solver\.(step_size|init|init_scale|init_iterations|options(\..+)?)"
    r"|network\.(rounds|gossip|target_rho)",
    re.IGNORECASE,
)

IN_ONE_PROCESS = "Seconds are those of all agents in one process, with no network."
BESIDE_OTHERS = "Seconds were taken while other runs shared the machine."
INCOMPLETE = "The sweep is unfinished, so methods, settings or seeds are missing."

CUT_SHORT = "solver.iterations cut short runs that were still falling, and might do better."
OWN_LOSSES = "A logged loss that is below the final estimate's counts as being as far above it."
_TELLING = 0.1  # the share of a cost from which the set-up's gets a note
_LATE = 0.9  # a run whose least value comes after this share of its log is still falling

_MARKUP = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")  # but not the _ in step_size
_TITLE_LETTERS = 44


class Contestant(NamedTuple):
    """One method on one problem."""

    problem: Labels
    method: str
    settings: dict[Labels, list[Run]]  # the seeds of each
    unlike: str = ""  # the problem's first method, if its data or its network are not these


def contestants(
    runs: Sequence[Run], tune: Sequence[str] = (), methods: str | None = None
) -> list[Contestant]:
    """Problem by problem, in the order of the runs.

    `tune` names the tuned keys in place of the usual ones, and `methods` the key whose values
    are the methods.
    """
    runs = [replace(run, labels=_spelled_out(run.labels)) for run in seeds_joined(runs)]
    naming = _naming_keys(runs, methods)
    tuned = _tuned_keys(runs, tune, {"seed", _FOLDER, _METHOD, *naming.values()})
    found: dict[Labels, dict[tuple[str, str], dict[Labels, list[Run]]]] = {}
    for run in runs:
        labels = dict(run.labels)
        folder = labels.pop(_FOLDER)
        method = labels.pop(naming[folder], None) or _method_of(run)
        labels.pop("seed", None)
        setting = tuple((key, labels.pop(key)) for key in tuned if key in labels)
        entered = found.setdefault(tuple(labels.items()), {})
        entered.setdefault((method, folder), {}).setdefault(setting, []).append(run)

    entries = []
    for problem, entered in found.items():
        apart = _folders_differ(entered)
        entrants = Counter(method for method, _ in entered)
        firsts: dict[str, tuple[str, Run]] = {}  # of each folder
        for (method, folder), settings in entered.items():
            first, theirs = firsts.setdefault(folder, (method, own := _sample(settings)))
            by_case = naming[folder] == "case" and not methods
            entries.append(
                Contestant(
                    ((_FOLDER, folder), *problem) if apart else problem,
                    f"{method} ({folder})" if entrants[method] > 1 and not apart else method,
                    {setting: distinct(seeds) for setting, seeds in settings.items()},
                    first if by_case and _problem_of(own) != _problem_of(theirs) else "",
                )
            )
    return entries


def _spelled_out(labels: dict[str, str]) -> dict[str, str]:
    """A section that is one value of the grid, such as {rounds: 2}, as the keys in it."""
    keys: dict[str, str] = {}
    for key, text in labels.items():
        section = None
        if text.startswith("{") and key not in ("case", _FOLDER):
            with suppress(ValueError):  # a pattern of files may begin so too
                section = flattened(json.loads(text), f"{key}.")
        keys |= {key: text} if section is None else {k: str(v) for k, v in section.items()}
    return {_METHOD if key.lower() == _METHOD else key: text for key, text in keys.items()}


def _naming_keys(runs: Sequence[Run], asked: str | None) -> dict[str, str]:
    """For each folder, the key that names its methods. Cases do if they differ in the method."""
    key = asked and swept_key(runs, asked)
    if asked and key in (None, "seed", _FOLDER):
        known = keys_of(runs, "seed", _FOLDER)
        raise InputError(f"--methods: '{asked}' cannot name them. {suggestion(asked, known)}")
    folders: dict[str, list[Run]] = {}
    for run in runs:
        folders.setdefault(run.labels[_FOLDER], []).append(run)
    naming = {}
    for folder, own in folders.items():
        swept = keys_of(own)
        by_case = "case" in swept and _METHOD not in swept and len({*map(_method_of, own)}) > 1
        naming[folder] = key if key and key in swept else "case" if by_case else _METHOD
    return naming


def _tuned_keys(runs: Sequence[Run], asked: Sequence[str], never: set[str]) -> list[str]:
    """A name stands for a key, for its last part, or for all keys of a section."""
    keys = keys_of(runs, *never)
    if not asked:
        return [key for key in keys if _TUNING.fullmatch(key)]
    tuned = set()
    for name in (name for name in asked if name != "none"):
        full = swept_key(runs, name)
        if not (named := {key for key in keys if key == full or key.startswith(f"{name}.")}):
            raise InputError(
                f"--tune: '{name}' is not swept, or is the method or the seed. "
                + suggestion(name, [*keys, "none"])
            )
        tuned |= named
    return [key for key in keys if key in tuned]


def _method_of(run: Run) -> str:
    return run.summary.get("method", "")


def _folders_differ(entered: dict[tuple[str, str], dict[Labels, list[Run]]]) -> bool:
    """Whether folders with the same labels hold different data or networks."""
    samples = {folder: _sample(own) for (_, folder), own in entered.items()}
    return len(samples) > 1 and len({*map(_problem_of, samples.values())}) > 1


def _sample(settings: dict[Labels, list[Run]]) -> Run:
    return next(iter(settings.values()))[0]


def _problem_of(run: Run) -> tuple[str, bytes]:
    network = replace(run.experiment.network, rounds="auto", gossip=None, target_rho=None)
    return repr((run.experiment.data, network)), run.copy_of(result.TOPOLOGY)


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
        """The lower the better. Where the cost does not decide, reliability and then error do."""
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
    if goal.cost == SIMULATED:
        require_a_clock(run for each in contestants for run in chain(*each.settings.values()))
    entries = []
    for problem, method, settings, unlike in contestants:
        scores = [
            Score(setting, runs, [arrival(run, goal) for run in runs])
            for setting, runs in settings.items()
        ]
        least = min(score.merit(goal.cost) for score in scores)
        tied = [score for score in scores if score.merit(goal.cost) == least]
        notes = [*_edges(tied, scores), *_safer(tied[0], scores, goal.cost)]
        notes += [*_cut_short(tied[0], scores, goal.cost), *_caveats(tied[0], scores)]
        notes += [*_set_up(tied[0], goal.cost), *[OWN_LOSSES] * (goal.metric == "loss")]
        notes += [f"Its data or its network are not those of '{unlike}'."] * bool(unlike)
        entries.append(Entry(problem, method, tied[0], notes))
    return entries


def arrival(run: Run, goal: Goal) -> Arrival:
    """The costs at the first row from which the metric stays within the accuracy to the end."""
    if run.summary.get("status") in (None, "interrupted"):
        raise InputError(f"{run.folder} has not finished. Let it, or leave it out.")
    run = _as_judged(run, goal)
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


def _as_judged(run: Run, goal: Goal) -> Run:
    """A copy to judge by. Its log is freed with it, since those of all runs may not fit in memory.

    The logged loss is each agent's own, at its own factor. By disagreeing, agents can take that
    below the loss of any common factor. So what it lacks of the estimate's counts against it.
    """
    metrics = (run := replace(run)).metrics
    metrics.setdefault(SIMULATED, np.zeros(len(run.column("iteration"))))
    if goal.metric == "loss":
        pooled = run.summary.get("loss", 0)
        metrics["loss"] = pooled + np.abs(run.column("loss") - pooled)
    return run


def _edges(tied: Sequence[Score], scores: Sequence[Score]) -> Iterator[str]:
    """The keys of which a value beyond the swept ones might do better."""
    for key, _ in tied[0].setting:
        numbers = [each for each in _swept(scores, key) if isinstance(each, float)]
        best = _swept(tied, key)
        value = best.pop()
        if best or len(numbers) < 2:  # the key made no difference, or was not varied
            continue
        if value == max(numbers):
            yield f"The best {short(key)} is the largest that was swept."
        elif value == min(numbers) and value != (1 if key == "network.rounds" else 0):
            yield f"The best {short(key)} is the smallest that was swept."


def _swept(scores: Sequence[Score], key: str) -> set[float | str]:
    return {value_of(dict(score.setting).get(key, "")) for score in scores}


def _safer(best: Score, scores: Sequence[Score], cost: str) -> Iterator[str]:
    """The best median may belong to a setting at which some seeds fail."""
    safe = [score for score in scores if score.reached == len(score.runs)]
    if safe and best.reached < len(best.runs):
        other = min(safe, key=lambda score: score.merit(cost))
        yield (
            f"All seeds get there with {described(other.setting)}, in a median of "
            f"{other.costs[cost]:,.{3 if 'seconds' in cost else 0}f} {cost}."
        )


def _cut_short(best: Score, scores: Sequence[Score], cost: str) -> Iterator[str]:
    """A setting with cheap iterations may hit their limit before it has spent the best cost."""
    soonest = (np.median([a.soonest[COSTS.index(cost)] for a in s.arrivals]) for s in scores)
    if min(soonest) < best.costs[cost]:
        yield CUT_SHORT


def _set_up(best: Score, cost: str) -> Iterator[str]:
    key = f"setup_{COLUMNS.get(cost, cost)}"
    paid = float(np.median([run.summary.get(key, 0) for run in best.runs]))
    if paid > _TELLING * best.costs[cost]:
        yield f"Of its {cost}, the set-up takes {_amount(cost, paid)}."


def _caveats(best: Score, scores: Sequence[Score]) -> Iterator[str]:
    if lost := sum(run.diverged for run in best.runs):
        yield f"{lost} of {len(best.runs)} seeds diverged."
    if reduced := sum(bool(run.summary.get("lost_agents")) for s in scores for run in s.runs):
        yield f"{reduced} of its runs lost an agent, and so ended on other data."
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


def as_csv(entries: Sequence[Entry], goal: Goal) -> str:
    """Plain numbers, with `inf` for never, and a column for each key."""
    problems = _keys([entry.problem for entry in entries])
    tuned = _keys([entry.best.setting for entry in entries])
    costs = _costs_in(entries)
    results = ["accuracy", "reached", "seeds", *costs, f"final_{goal.metric}", "notes"]
    rows = [[*problems, "method", *tuned, *results]]
    for problem, method, best, notes in entries:
        names = [*_values(problem, problems), method, *_values(best.setting, tuned)]
        spent = map(best.costs.get, costs)
        numbers = [goal.accuracy, best.reached, len(best.runs), *spent, best.final]
        rows.append([*names, *(f"{n:.15g}" for n in numbers), " ".join(notes)])
    return csv_text(rows)


def as_markdown(entries: Sequence[Entry], goal: Goal) -> str:
    """The table between its heading and its notes."""
    rows, numeric, notes = _table(entries, goal)
    header, *body = ([*map(_escaped, row)] for row in rows)
    rule = ["---:" if each else "---" for each in numeric]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *body)]
    paragraphs = [_escaped(_heading(goal)), "\n".join(lines), *map(_escaped, notes)]
    return "\n\n".join(paragraphs) + "\n"


def as_text(entries: Sequence[Entry], goal: Goal) -> str:
    """The same in aligned columns."""
    rows, numeric, notes = _table(entries, goal)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    flush = [str.rjust if each else str.ljust for each in numeric]
    lines = [
        "  ".join(pad(cell, width) for pad, cell, width in zip(flush, row, widths, strict=True))
        for row in rows
    ]
    heading = textwrap.fill(_heading(goal), 100)
    return "\n".join([heading, "", *map(str.rstrip, lines), "", *notes])


def draw(entries: Sequence[Entry], goal: Goal, x: str) -> Figure:
    """A panel for each problem, and in it a curve for each method."""
    methods = [*dict.fromkeys(entry.method for entry in entries)]
    problems: dict[Labels, list[panels.Curve]] = {}
    for problem, method, best, _ in entries:
        runs = [_as_judged(run, goal) for run in best.runs]
        curve = panels.Curve(method, methods.index(method), runs)
        problems.setdefault(problem, []).append(curve)
    drawing, row = figure.layout(len(problems))
    for axes, (problem, curves) in zip(row, problems.items(), strict=True):
        axes.axhline(goal.accuracy, color="0.4", linewidth=0.7)
        panels.curves(axes, curves, COLUMNS.get(x, x), goal.metric)
        axes.set_title(literal(textwrap.fill(described(problem), _TITLE_LETTERS)), fontsize=10)
    if any(axes.get_xscale() == "log" for axes in row):  # or the shapes could not be compared
        for axes in row:
            axes.set_xscale("log", nonpositive="mask")
            axes.autoscale(axis="x")
    tuned = any(entry.best.setting for entry in entries)
    timing = (IN_ONE_PROCESS, BESIDE_OTHERS) if "seconds" in (x, goal.cost) else ()
    sentences = [
        f"Each method at its best setting for {goal.cost} to {goal.accuracy:g}." * tuned,
        panels.caption([curve for curves in problems.values() for curve in curves]),
        *(note for note in (*timing, INCOMPLETE) if any(note in entry.notes for entry in entries)),
    ]
    figure.explain(drawing, row, " ".join(filter(None, sentences)))
    return drawing


def _heading(goal: Goal) -> str:
    return (
        f"The cost until {goal.metric} stays at or below {goal.accuracy:g}, at the setting with "
        f"the fewest {goal.cost}. Medians over seeds, in which one that never gets there counts as "
        "infinite."
    )


def _table(entries: Sequence[Entry], goal: Goal) -> tuple[list[list[str]], list[bool], list[str]]:
    """The header and the rows, whether each column holds numbers, and the notes.

    A note that holds for only some rows has a number, which those rows cite.
    """
    notes = [*dict.fromkeys(note for entry in entries for note in entry.notes)]
    general = [note for note in notes if all(note in entry.notes for entry in entries)]
    numbers = {note: n for n, note in enumerate((n for n in notes if n not in general), 1)}
    keys, costs = _keys([entry.problem for entry in entries]), _costs_in(entries)
    names = [short(key, [*keys, "method", *COSTS]) for key in keys]
    words, figures = [*names, "method", "best setting"], ["reached", *costs, f"final {goal.metric}"]
    rows, numeric = [[*words, *figures, "notes"]], [False] * len(words) + [True] * len(figures)
    for entry in entries:
        marks = ", ".join(str(number) for note, number in numbers.items() if note in entry.notes)
        rows.append([*_values(entry.problem, keys), *_cells(entry, costs), marks])
    lines = [*(f"({number}) {note}" for note, number in numbers.items()), *general]
    return [[" ".join(cell.splitlines()) for cell in row] for row in rows], [*numeric, False], lines


def _costs_in(entries: Sequence[Entry]) -> Sequence[str]:
    """Those to show: the simulated one only if any run had a clock."""
    timed = any(run.summary.get(SIMULATED) for entry in entries for run in entry.best.runs)
    return COSTS if timed else COSTS[:-1]


def _cells(entry: Entry, costs: Sequence[str]) -> Iterator[str]:
    best = entry.best
    yield from (entry.method, described(best.setting), f"{best.reached}/{len(best.runs)}")
    yield from (_amount(name, best.costs[name]) for name in costs)
    yield "diverged" if math.isinf(best.final) else f"{best.final:.1e}"


def _amount(name: str, cost: float) -> str:
    if math.isinf(cost):
        return "never"
    if name == "bytes":
        return readable_size(cost)
    precise = "seconds" in name or cost % 1
    return f"{cost:.3g}" if precise and cost < 100 else f"{math.ceil(cost):,}"


def _keys(labelled: Sequence[Labels]) -> list[str]:
    return [*{key: None for labels in labelled for key, value in labels if value}]


def _values(labels: Labels, keys: Sequence[str]) -> list[str]:
    return [dict(labels).get(key, "") for key in keys]


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
