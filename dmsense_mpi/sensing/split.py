"""Cutting pooled measurements into one share per agent, in memory or as files.

The measurements are dealt in turn, so that each share of a sorted file is like the whole.
"""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.formats.files import read_table, write_table
from dmsense_mpi.formats.table import Table
from dmsense_mpi.sensing import kind as layouts
from dmsense_mpi.sensing.kind import Layout
from dmsense_mpi.sensing.kinds import stacks
from dmsense_mpi.sensing.kinds.pauli import columns as pauli
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.reading import from_table


def split(measurements: Measurements, agents: int) -> list[Measurements]:
    """One share per agent, in whole groups: a setting's counts stay together."""
    _require_agents(agents)
    return [
        measurements.select_groups(own) for own in _dealt(np.arange(measurements.groups), agents)
    ]


def split_file(path: Path, agents: int, folder: Path, overwrite: bool) -> tuple[Layout, int]:
    """Write the shares that `split` would make as agent0, agent1, ..., in the file's own format.

    Returns the file's layout, and the number of measurements or settings that were dealt.
    """
    _require_agents(agents)
    earlier = _earlier_shares(path, folder, overwrite)
    table = read_table(path, everything=True)
    with located(path):
        layout = _layout_of(table)
        total = from_table(layout, table).groups
        if not total:
            raise InputError("there are no measurements to split.")
    groups = np.arange(total)
    if layout is layouts.COUNTS:
        settings, groups = pauli.settings_of(table)
        table = _with_whole_outcomes(table, qubits=settings.shape[1])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:  # a failure replaces nothing
            drafts = [Path(scratch, f"agent{agent}{path.suffix}") for agent in range(agents)]
            for draft, rows in zip(drafts, _dealt(groups, agents), strict=True):
                write_table(draft, _part(table, layout, rows, len(groups)), path)
            for share in earlier:
                share.unlink()
            for draft in drafts:
                draft.rename(folder / draft.name)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there: {error.strerror or error}") from None
    return layout, total


def _require_agents(agents: int) -> None:
    if not 1 <= agents <= limits.AGENTS:
        raise InputError(f"cannot split among {agents} agents. Choose 1 to {limits.AGENTS}.")


def _dealt(groups: Array, agents: int) -> list[Array]:
    """Each agent's rows, given each row's group."""
    owners = groups % agents
    ends = np.bincount(owners, minlength=agents).cumsum()
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])


def _earlier_shares(path: Path, folder: Path, overwrite: bool) -> list[Path]:
    """The files of an earlier split, which must all go: any that stayed would repeat data."""
    name = re.compile(rf"agent\d+{re.escape(path.suffix)}")
    shares = sorted(share for share in folder.glob("agent*") if name.fullmatch(share.name))
    if any(share.resolve() == path.resolve() for share in shares):
        raise InputError(f"{path} would be replaced by its own shares. Choose another --out.")
    if shares and not overwrite:
        raise InputError(f"{shares[0]} exists. Choose another --out, or pass --overwrite.")
    return shares


def _layout_of(table: Table) -> Layout:
    """What kind of measurements a table holds, going by the names and shapes of its arrays."""
    fitting = [layout for layout in layouts.LAYOUTS if layout.fits(table.arrays)]
    if table.row_name:  # a column of text is no stack of matrices or vectors
        fitting = [layout for layout in fitting if layout not in (layouts.DENSE, layouts.RANK_ONE)]
    if not fitting:
        needed = "; ".join(", ".join(layout.names) for layout in layouts.LAYOUTS)
        found = ", ".join([*table.arrays, *table.unread]) or "nothing"
        raise InputError(f"found {found}, but measurements need one of these: {needed}.")
    if fitting[0] is not layouts.DENSE:
        return fitting[0]
    shape, count = table["A"].shape, table["y"].size
    matrices = shape[1] > 1 if len(shape) == 3 else count == 1 and 1 not in shape
    return layouts.DENSE if matrices else layouts.RANK_ONE


def _with_whole_outcomes(table: Table, qubits: int) -> Table:
    """Restore leading zeros while all rows are there to show that they were lost."""
    if not table.row_name:
        return table
    outcomes = {str(table.key("outcome")): pauli.outcomes_of(table, qubits)}
    return replace(table, arrays=table.arrays | outcomes)


def _part(table: Table, layout: Layout, chosen: Array, count: int) -> Table:
    """The chosen rows of each array that has one per measurement, and the other arrays whole."""
    stack_key = table.key(layout.names[0]) if layout in (layouts.DENSE, layouts.RANK_ONE) else None
    arrays = {}
    for key, array in table.arrays.items():
        if key == stack_key:
            arrays[key] = _part_of_stack(table, layout, chosen, count)
        elif count in array.shape:
            arrays[key] = array[(slice(None),) * array.shape.index(count) + (chosen,)]
        else:
            arrays[key] = array
    return replace(table, arrays=arrays)


def _part_of_stack(table: Table, layout: Layout, chosen: Array, count: int) -> Array:
    """The chosen matrices or vectors, in an order of axes that leaves no doubt."""
    if layout is layouts.DENSE:
        matrices = stacks.matrices_of(table, count)[chosen]
        return np.moveaxis(matrices, 0, 2) if table.matlab else matrices
    vectors = stacks.vectors_of(table, count)[chosen]
    return vectors.T[:, None] if table.matlab and len(vectors) == vectors.shape[1] else vectors
