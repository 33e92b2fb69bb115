"""Cutting pooled measurements into one share per agent, in memory or as files.

The measurements are dealt in turn, so that each share of a sorted file is like the whole.
"""

import re
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.catalog import OPERATORS
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.formats.table import Table, read_table, write_table
from dmsense_mpi.formats.text import ending
from dmsense_mpi.formats.writing import make_folder, rename, writing
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.kind import Kind, Layout, shipped
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.own import agree
from dmsense_mpi.sensing.reading import from_table, kinds_in, layout_for, require_usable, wanted_for
from dmsense_mpi.settings import Data


def split(measurements: Measurements, agents: int) -> list[Measurements]:
    """One share per agent, in whole groups: a setting's counts stay together."""
    _require_agents(agents)
    return [
        measurements.select_groups(own) for own in _dealt(np.arange(measurements.groups), agents)
    ]


def split_file(
    path: Path,
    agents: int,
    folder: Path,
    overwrite: bool,
    kind: Kind | None = None,
    data: Data | None = None,
) -> tuple[Kind, Layout, int]:
    """Write the shares that `split` would make as agent0, agent1, ..., in the file's own format.

    Returns the kind, which the file tells unless it is given, the file's layout, and the number of
    measurements or settings that were dealt.
    """
    _require_agents(agents)
    earlier = _earlier_shares(path, folder, overwrite)
    data, reader = data or Data(), kind.reader if kind else None
    wanted = reader.wanted(path, data) if reader else wanted_for(kind, data)
    table = read_table(path, wanted := replace(wanted, everything=True))
    with located(path):
        kind = kind or _kind_of(table, data.sizes)
        kind.require_takes({"--shape": data.shape})
        layout = Layout((), reader.read, dealt="rows") if reader else layout_for(kind, table)
        pooled = layout.read(table, data) if reader else from_table(kind, table, data)
        if not (total := len(next(iter(table.arrays.values()))) if reader else pooled.groups):
            raise InputError("there are no measurements to split.")
    table, groups = layout.groups(table) if layout.groups else (table, np.arange(total))
    dealt = _dealt(groups, agents)
    make_folder(folder)
    # A failure replaces nothing.
    with writing(folder), tempfile.TemporaryDirectory(dir=folder) as scratch:
        drafts = [Path(scratch, f"agent{agent}{ending(path)}") for agent in range(agents)]
        if kind.name not in OPERATORS:
            parts = (_part(table, layout, data, rows, len(groups)) for rows in dealt)
            _require_same((from_table(kind, part, data) for part in parts), pooled, dealt)
        for draft, rows in zip(drafts, dealt, strict=True):
            write_table(draft, _part(table, layout, data, rows, len(groups)), path, wanted)
        for share in earlier:
            share.unlink()
        for draft in drafts:
            rename(draft, folder / draft.name)
    return kind, layout, total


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
    name = re.compile(rf"agent\d+{re.escape(ending(path))}")
    with writing(folder):
        shares = sorted(share for share in folder.glob("agent*") if name.fullmatch(share.name))
    if any(share.resolve() == path.resolve() for share in shares):
        raise InputError(f"{path} would be replaced by its own shares. Choose another --out.")
    if shares and not overwrite:
        raise InputError(f"{shares[0]} exists. Choose another --out, or pass --overwrite.")
    return shares


def _kind_of(table: Table, shape: list[int] | None) -> Kind:
    """Given a shape, matrices of one row need not be told from vectors."""
    shaped = [kind for kind in shipped().values() if shape and "shape" in kind.keys]
    for kind in (
        *(k for k in shaped if k.layouts and k.layouts[0].fits(table.arrays)),
        *kinds_in(table),
    ):
        return kind
    require_usable(table, shipped().values())
    needed = "; ".join(", ".join(each.names) for k in shipped().values() for each in k.layouts)
    raise InputError(f"found {table.contents}, but measurements need one of these: {needed}.")


def _part(table: Table, layout: Layout, data: Data, chosen: Array, count: int) -> Table:
    """The chosen rows of each array that has one per measurement, and the other arrays whole."""
    arrays = {}
    for key, array in table.arrays.items():
        if layout.members and key == table.key(layout.names[0]):
            arrays[key] = layout.members(table, chosen, data)
        elif count in array.shape:
            arrays[key] = array[(slice(None),) * array.shape.index(count) + (chosen,)]
        else:
            arrays[key] = array
    return replace(table, arrays=arrays)


def _require_same(shares: Iterable[Measurements], pooled: Measurements, dealt: list[Array]) -> None:
    """Only the shapes of a user's arrays are known, and they may mislead."""
    probe = gaussian(stream(0, "probe"), (pooled.operator.dimension, 1), pooled.operator.dtype)
    expected = pooled.operator.measure(probe)
    for share, rows in zip(shares, dealt, strict=True):
        if not agree(share.operator.measure(probe[: share.operator.dimension]), expected[rows]):
            raise InputError(
                "the shares would not measure what the whole file does: each array is cut along "
                "its first axis that is as long as y. Write the agents' files yourself."
            )
