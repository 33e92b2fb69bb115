"""An agent's checked measurements: from its own file, or from a caller's named arrays."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from dmsense_mpi.arrays import Array, builtin
from dmsense_mpi.catalog import OPERATORS
from dmsense_mpi.errors import Diagnostic, InputError, located, suggestion
from dmsense_mpi.formats.headings import Columns, Headings, plain, unit_of
from dmsense_mpi.formats.table import PADDING, Table, Wanted, read_table
from dmsense_mpi.ids import Ids
from dmsense_mpi.sensing.kind import Kind, Layout, kind_named, shipped
from dmsense_mpi.sensing.measurements import Counts, Exact, Measurements
from dmsense_mpi.sensing.operator import Operator, Unmeasured
from dmsense_mpi.sensing.synthetic import generate
from dmsense_mpi.settings import Data

EXACT = "exact"
_MARKS = {"true": 1, "false": 0}  # as pandas, R and spreadsheets save them

PLACEHOLDER = re.compile(r"\{(agent|name)(?::([^{}]{0,4}))?\}")
_NUMBERED = re.compile(r"(\D*)(\d{1,9})(?:\.0)?")


def measurements(
    operator: str | Operator,
    *,
    dimension: int | None = None,
    index_base: int = 0,
    shape: Sequence[int] | Literal["auto"] | None = None,
    readout: str | os.PathLike[str] | ArrayLike | None = None,
    columns: Columns | None = None,
    **arrays: ArrayLike,
) -> Measurements:
    """Checked measurements from arrays that are named as in a file, and `weight` and `exact`.

    `operator` is a name, such as "dense" with `A` and `y`, or an `Operator` of your own with `y`.
    `shape` is that of a rectangular Z, for entries and dense measurements.
    `readout` is the calibration of counts: its file, or its two chances for qubit 0, 1, ...
    `columns` says which array holds what, as `data.columns` does, and the others are ignored.
    """
    keys = _keys(*map(builtin, (dimension, index_base, shape)))
    found = _from_arrays(operator, replace(keys, columns=dict(columns or {})), arrays)
    if isinstance(readout, str | os.PathLike):
        return found.with_readout(Path(readout))
    return found if readout is None else found.with_readout(builtin(readout))


def _keys(dimension: Any, index_base: Any, shape: Any) -> Data:
    if index_base not in (0, 1):
        raise InputError(f"index_base is {index_base!r}, but must be 0 or 1.")
    if dimension is not None and not (isinstance(dimension, int) and dimension > 0):
        raise InputError(f"dimension is {dimension!r}, but must be a positive integer.")
    sides = list(shape) if isinstance(shape, list | tuple) else []
    numbers = [type(side) is int and side > 0 for side in sides] == [True] * 2
    if not (numbers or shape is None or shape == "auto"):
        raise InputError(f"shape is {shape!r}, but must be two positive integers, or 'auto'.")
    if shape and dimension:
        raise InputError("shape takes the place of dimension. Remove one.")
    return Data(dimension=dimension, index_base=1 if index_base else 0, shape=sides or shape)


def _from_arrays(
    operator: str | Operator, data: Data, arrays: dict[str, ArrayLike]
) -> Measurements:
    kind = kind_named(operator) if isinstance(operator, str) else None
    if kind and kind.reader:
        return kind.reader.read(Table({k: _as_array(k, v) for k, v in arrays.items()}), data)
    wanted = wanted_for(kind, data)
    table = Table({name: _as_array(name, array) for name, array in arrays.items()}).renamed(wanted)
    frame = [*table.arrays] != [*arrays] or data.columns  # which may have any other columns
    for name in (name for name in table.arrays if not wanted.knows(name)):
        if not frame or get_close_matches(name.lower(), ["weight", EXACT], cutoff=0.8):
            raise InputError(f"unknown array '{name}'. {suggestion(name, wanted.names)}")
    if kind:
        kind.require_takes({"shape": data.shape})
        return _measured(kind, table, data)
    if not isinstance(operator, Operator) or not table.key("y"):
        raise InputError("give an operator's name, or an instance of Operator with its values y.")
    y = _filled(table, "y")[0].reals("y", operator.count)
    Kind(type(operator).__name__).require_takes({"shape": data.shape})
    found = Measurements(operator, y, table.weights(len(y)), exact=marks_in(table, len(y)))
    return _of_dimension(found, data.dimension)


def read_file(kind: Kind, path: Path, data: Data) -> Measurements:
    """The measurements in a file."""
    if kind.reader:
        table = read_table(path, kind.reader.wanted(path, data))
        with located(path):
            return kind.reader.read(table, data)
    passing = [name for layout in kind.layouts for name in layout.passing]
    table = read_table(path, replace(wanted_for(kind, data), passing=passing))
    with located(path):
        unit = unit_of(table.key(layout_for(kind, table).names[-1]) or "")
        return replace(_measured(kind, table, data), unit=unit)


def wanted_for(kind: Kind | None, data: Data) -> Wanted:
    """What to look for in a file of this kind, or of any. Other kinds are found too, to say so."""
    chosen = [kind] if kind else [*shipped().values()]
    kinds = chosen if kind and kind.name not in OPERATORS else shipped().values()
    wanted, own = _wanted_by(kinds), [layout for each in chosen for layout in each.layouts]
    headings = Headings([layout.synonyms for layout in own], data.columns or {})
    if not wanted.everything:
        headings.require_sound(_wanted_by(chosen).names)
    example = " or ".join(",".join(layout.names) for layout in own if not layout.members)
    return replace(wanted, example=example, headings=headings, choosable=True)


def _wanted_by(kinds: Collection[Kind]) -> Wanted:
    layouts = [layout for kind in kinds for layout in kind.layouts]
    tabular = [layout for layout in layouts if not layout.members]
    text = {name for layout in layouts for name in layout.text}

    def names_in(some: list[Layout]) -> list[str]:
        return sorted({n for each in some for n in (*each.names, *(each.optional or ()), "weight")})

    def numeric_columns(cells: list[str]) -> list[str]:
        fitting = [layout for layout in tabular if layout.fits(cells)]
        any_name = any(layout.optional is None for layout in fitting)
        names = set(map(plain, filter(None, cells) if any_name else names_in(fitting)))
        found = [cell for cell in cells if plain(cell) in names - text]
        return found or [cell for layout in tabular for cell in layout.other_header(cells)]

    def reshaped(table: Table) -> Table:
        for layout in () if any(each.fits(table.arrays) for each in tabular) else tabular:
            table = layout.reshaped(table)
        return table

    return Wanted(
        numeric_columns,
        example="",
        names=[*names_in(layouts), EXACT],
        text=text,
        whole={name for layout in layouts for name in layout.whole},
        labels={name for layout in layouts for name in layout.labels},
        everything=any(layout.optional is None for layout in layouts),
        formats={suffix: each for kind in kinds for suffix, each in kind.formats.items()},
        reshaped=reshaped,
    )


def layout_for(kind: Kind, table: Table) -> Layout:
    """The layout in which the table holds measurements of this kind."""
    for layout in kind.layouts:
        if layout.fits(table.arrays):
            return layout
    require_usable(table, [kind])
    needed = ", or else ".join(" and ".join(layout.names) for layout in kind.layouts)
    remedy = _other_kinds(table) or " Rename or add arrays, or set data.columns."
    raise InputError(
        f"the operator {kind.name} needs {needed}, but found {table.contents}.{remedy}"
    )


def require_usable(table: Table, kinds: Collection[Kind]) -> None:
    """Refuse a table that would fit, were all that its file holds arrays."""
    for layout in (layout for kind in kinds for layout in kind.layouts):
        for name in layout.names if layout.fits([*table.arrays, *table.unusable]) else ():
            table.key(name)


def kinds_in(table: Table) -> list[Kind]:
    """The shipped kinds that a table may hold, going by the names and shapes of its arrays."""
    layouts = [(kind, layout) for kind in shipped().values() for layout in kind.layouts]
    return [kind for kind, layout in layouts if layout.fits(table.arrays) and layout.suits(table)]


def from_table(kind: Kind, table: Table, data: Data) -> Measurements:
    """The checked measurements in a table."""
    layout = layout_for(kind, table)
    if not (kind.indexed or table[layout.names[-1]].size):
        if any(table[name].size for name in layout.names):
            raise InputError(f"{layout.names[-1]} is empty, but {layout.names[0]} is not.")
        return Measurements(Unmeasured(data.dimension or 1), np.zeros(0), np.zeros(0))
    try:
        found = _marked(layout.read(_filled(table, layout.names[-1])[0], data), layout, table)
        return found if found.ends else _of_dimension(found, data.dimension)
    except InputError as error:
        raise InputError(f"{error}{'' if layout.suits(table) else _other_kinds(table)}") from None


def _marked(found: Measurements, layout: Layout, table: Table) -> Measurements:
    """With its column `exact`, unless a user's operator has its own use for that name."""
    if EXACT in (*layout.names, *(layout.optional or ())):
        return found
    marks = marks_in(table, table[layout.names[-1]].size)
    if not isinstance(found, Counts):
        return replace(found, exact=marks)
    if marks and marks.marked.any():
        raise InputError("counts cannot be `exact`, as they hold only on average. Remove that.")
    return found


def _measured(kind: Kind, table: Table, data: Data) -> Measurements:
    """Without those that have neither a value nor a weight, if the operator can spare them."""
    found = from_table(kind, table, data)
    absent = _filled(table, layout_for(kind, table).names[-1])[1]
    selectable = type(found.operator).select is not Operator.select
    if not (len(absent) and found.grouping.single and selectable):
        return found
    return found.select(np.delete(np.arange(len(found.y)), absent))


def _filled(table: Table, name: str) -> tuple[Table, Array]:
    """The table with 0 for each missing value of weight 0, and the places of those."""
    idle = np.flatnonzero(table.weights(table[name].size) == 0 if table.key("weight") else [])
    absent = idle[table.missing(name, idle)]
    if not len(absent):
        return table, absent
    values = table[name].copy()
    values.reshape(-1)[absent] = 0
    return replace(table, arrays=table.arrays | {str(table.key(name)): values}), absent


def _other_kinds(table: Table) -> str:
    others = " or ".join(dict.fromkeys(kind.name for kind in kinds_in(table)))
    return others and f" For these, set data.operator: {others}."


def _of_dimension(found: Measurements, dimension: int | None) -> Measurements:
    if dimension not in (None, found.operator.dimension):
        raise InputError(
            f"these measurements have dimension {found.operator.dimension}, but data.dimension is "
            f"{dimension}. Remove that key: the data tell it."
        )
    return found


def _as_array(name: str, array: ArrayLike) -> Array:
    if np.ma.is_masked(array):
        raise InputError(f"{name} has masked values. Leave those measurements out of all arrays.")
    try:
        found = np.asarray(array)
        is_text = found.dtype.kind == "U"
        if is_text and isinstance(array, list | tuple) and float in map(type, array):
            return np.array(array, object)  # or a NaN would become the name "nan"
        return found
    except ValueError:
        raise InputError(f"{name} is not an array: its parts differ in shape.") from None


def marks_in(table: Table, count: int) -> Exact | None:
    """`count` is the table's number of measurements."""
    if not table.key(EXACT):
        return None
    cells = Ids.of(table.column(EXACT, count))
    marks = np.array([*map(_mark, cells.cells)], complex)[cells.codes]
    table.refuse(
        EXACT,
        (marks != 0) & (marks != 1),
        "but must be 1 for a measurement that has to hold, and else 0. If that column means "
        f"something else, rename it, or set data.columns: {{{EXACT}: null}}.",
    )
    return Exact(marks == 1, np.arange(count), table.row_name)


def _mark(cell: object) -> complex:
    text = str(cell).strip(PADDING).lower().replace(",", ".")
    try:
        return complex(_MARKS.get(text, text))
    except ValueError:
        return np.nan


def load_shares(
    kind: Kind, data: Data, seed: int, agents: Sequence[int], names: Sequence[str], folder: Path
) -> list[Measurements]:
    """The shares of these agents. `names` lists all agents; file names are relative to `folder`."""
    if data.synthetic:
        return generate(kind, data.synthetic, seed, agents, len(names))
    if len(names) > 1 and not by_agent(data.files):
        raise InputError(
            f"data.files: '{data.files}' is one file, but each of the {len(names)} agents reads "
            "its own. Put {agent} or {name} in the file name. To cut a pooled file, run "
            f"`dmsense split FILE --agents {len(names)} --out DIR`."
        )
    files = [folder / file_of(data, agent, names) for agent in agents]
    return [read_file(kind, file, data) for file in files]


def file_of(data: Data, agent: int, names: Sequence[str], key: str = "files") -> str:
    """The name of an agent's file under this key."""
    files = getattr(data, key)
    with located(f"data.{key}"):
        if not isinstance(files, dict):
            return PLACEHOLDER.sub(lambda match: _fill(match, agent, names[agent]), files)
        by_name = {str(name): file for name, file in files.items()}
        for name in (name for name in by_name if name not in names):
            raise InputError(f"the topology has no agent '{name}'. {suggestion(name, names)}")
        if names[agent] not in by_name:
            raise InputError(f"no file is listed for the agent '{names[agent]}'.")
        return by_name[names[agent]]


def by_agent(files: object) -> bool:
    """Whether the value of a key gives each agent a file of its own."""
    return isinstance(files, dict) or bool(isinstance(files, str) and PLACEHOLDER.search(files))


def left_over(data: Data, names: Sequence[str], folder: Path) -> list[Diagnostic]:
    """A warning if the numbered files go on past the last agent's."""
    if not _by_number(data):
        return []
    following = file_of(data, len(names), [*names, ""])
    unread = Diagnostic(
        "file_left_over",
        f"{following} exists, but the topology ends at agent {len(names) - 1}, so its measurements "
        "are left out. Add agents, or split the data anew.",
    )
    return [unread] if os.path.exists(folder / following) else []  # noqa: PTH110 (never raises)


def out_of_order(data: Data, names: Sequence[str]) -> list[Diagnostic]:
    """A warning if the agents' names are numbered, but not in the order in which they get files."""
    found = [_NUMBERED.fullmatch(name) for name in names]
    numbers = [int(each[2]) for each in found if each and found[0] and each[1] == found[0][1]]
    if not _by_number(data) or len(numbers) < len(names) or numbers == sorted(numbers):
        return []
    return [
        Diagnostic(
            "files_out_of_order",
            f"node {names[agent]} reads {file_of(data, agent, names)}, because {{agent}} counts "
            "the nodes in the order in which the topology lists them. If each has the file of its "
            "own name, write {name} in data.files.",
        )
        for agent, number in enumerate(numbers)
        if number != agent + (0 not in numbers) and number <= len(names)
    ][:1]


def _by_number(data: Data) -> bool:
    pattern = data.files if isinstance(data.files, str) else ""
    return {key for key, _ in PLACEHOLDER.findall(pattern)} == {"agent"}


def _fill(placeholder: re.Match[str], agent: int, name: str) -> str:
    key, form = placeholder.groups("")
    if key == "name" and (name in ("", ".", "..") or re.search(r"[/\\\0]", name)):
        raise InputError(
            f"the name {name!r} of agent {agent} cannot be part of a file name. "
            "Rename the agent, or use {agent}."
        )
    try:
        return format(name if key == "name" else agent, form)
    except ValueError:
        raise InputError(
            f"{placeholder[0]} is not a format. Use {{agent}}, {{agent:02d}} or {{name}}."
        ) from None
