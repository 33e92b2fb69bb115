"""A comparison as a table, in CSV, in Markdown and for a terminal, and as a figure."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from dmsense_mpi.formats.rows import inert
from dmsense_mpi.limits import readable_size
from dmsense_mpi.studies import figure, panels
from dmsense_mpi.studies.comparison import (
    BESIDE_OTHERS,
    COSTS,
    IN_ONE_PROCESS,
    INCOMPLETE,
    Entry,
    Goal,
)
from dmsense_mpi.studies.contest import Labels, described
from dmsense_mpi.studies.labels import literal
from dmsense_mpi.studies.runs import COLUMNS, short

_MARKUP = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")  # but not the _ in step_size
_NUMBERS = slice(-len(COSTS) - 3, -1)  # the columns that are set flush right
_TITLE_LETTERS = 44


def as_csv(entries: Sequence[Entry], goal: Goal) -> str:
    """Plain numbers, with `inf` for never, and a column for each key."""
    problems = _keys([entry.problem for entry in entries])
    tuned = _keys([entry.best.setting for entry in entries])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    results = ["accuracy", "reached", "seeds", *COSTS, f"final_{goal.metric}", "notes"]
    writer.writerow(map(inert, [*problems, "method", *tuned, *results]))
    for problem, method, best, notes in entries:
        names = [*_values(problem, problems), method, *_values(best.setting, tuned)]
        numbers = [goal.accuracy, best.reached, len(best.runs), *best.costs.values(), best.final]
        writer.writerow(
            [*map(inert, names), *(f"{n:.15g}" for n in numbers), inert(" ".join(notes))]
        )
    return text.getvalue()


def as_markdown(entries: Sequence[Entry], goal: Goal) -> str:
    """The table between its heading and its notes."""
    rows, notes = _table(entries, goal)
    header, *body = ([*map(_escaped, row)] for row in rows)
    rule = ["---"] * len(header)
    rule[_NUMBERS] = ["---:"] * len(rule[_NUMBERS])
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *body)]
    paragraphs = [_escaped(_heading(goal)), "\n".join(lines), *map(_escaped, notes)]
    return "\n\n".join(paragraphs) + "\n"


def as_text(entries: Sequence[Entry], goal: Goal) -> str:
    """The same in aligned columns."""
    rows, notes = _table(entries, goal)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    flush = [str.ljust] * len(widths)
    flush[_NUMBERS] = [str.rjust] * len(flush[_NUMBERS])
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
        curve = panels.Curve(method, methods.index(method), best.runs)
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


def _table(entries: Sequence[Entry], goal: Goal) -> tuple[list[list[str]], list[str]]:
    """The header and the rows, and the notes. Those that hold for only some rows have a number."""
    notes = [*dict.fromkeys(note for entry in entries for note in entry.notes)]
    general = [note for note in notes if all(note in entry.notes for entry in entries)]
    numbers = {note: n for n, note in enumerate((n for n in notes if n not in general), 1)}
    keys = _keys([entry.problem for entry in entries])
    names = [short(key, [*keys, "method", *COSTS]) for key in keys]
    rows = [[*names, "method", "best setting", "reached", *COSTS, f"final {goal.metric}", "notes"]]
    for entry in entries:
        marks = ", ".join(
            map(str, sorted(numbers[note] for note in entry.notes if note in numbers))
        )
        rows.append([*_values(entry.problem, keys), *_cells(entry), marks])
    lines = [*(f"({number}) {note}" for note, number in numbers.items()), *general]
    return [[" ".join(cell.splitlines()) for cell in row] for row in rows], lines


def _cells(entry: Entry) -> Iterator[str]:
    best = entry.best
    yield from (entry.method, described(best.setting), f"{best.reached}/{len(best.runs)}")
    for name, cost in best.costs.items():
        if math.isinf(cost):
            yield "never"
        elif name == "bytes":
            yield readable_size(cost)
        else:
            yield f"{cost:.3g}" if name == "seconds" and cost < 100 else f"{math.ceil(cost):,}"
    yield "diverged" if math.isinf(best.final) else f"{best.final:.1e}"


def _keys(labelled: Sequence[Labels]) -> list[str]:
    return [*{key: None for labels in labelled for key, value in labels if value}]


def _values(labels: Labels, keys: Sequence[str]) -> list[str]:
    return [dict(labels).get(key, "") for key in keys]


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
