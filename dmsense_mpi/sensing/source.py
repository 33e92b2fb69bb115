"""An agent's own measurements, from wherever the experiment says that they come."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from dmsense_mpi.errors import Diagnostic, InputError, located
from dmsense_mpi.sensing.kind import Kind
from dmsense_mpi.sensing.measurements import Measurements, Readout
from dmsense_mpi.sensing.reading import read_file
from dmsense_mpi.sensing.synthetic import generate
from dmsense_mpi.settings import Data

PLACEHOLDER = re.compile(r"\{(agent|name)(?::([^{}]{0,4}))?\}")
_NUMBERED = re.compile(r"(\D*)(\d{1,9})(?:\.0)?")


def load(
    kind: Kind, data: Data, seed: int, agents: Sequence[int], names: Sequence[str], folder: Path
) -> list[Measurements]:
    """The shares of these agents. `names` lists all agents; file names are relative to `folder`."""
    if data.synthetic:
        return generate(kind, data.synthetic, seed, agents, len(names))
    if len(names) > 1 and not PLACEHOLDER.search(str(data.files)):
        raise InputError(
            f"data.files: '{data.files}' is one file, but each of the {len(names)} agents reads "
            "its own. Put {agent} or {name} in the file name. To cut a pooled file, run "
            f"`dmsense split FILE --agents {len(names)} --out DIR`."
        )
    files = [folder / describe(data, agent, names) for agent in agents]
    return [read_file(kind, file, data, alone=len(names) == 1) for file in files]


def describe(data: Data, agent: int, names: Sequence[str], key: str = "files") -> str:
    """The name of an agent's file under this key."""
    with located(f"data.{key}"):
        return PLACEHOLDER.sub(lambda match: _fill(match, agent, names[agent]), getattr(data, key))


def readout_of(data: Data, agent: int, names: Sequence[str], folder: Path) -> Readout | None:
    """An agent's calibration."""
    if isinstance(data.readout, str):
        return folder / describe(data, agent, names, "readout")
    return data.readout


def left_over(data: Data, names: Sequence[str], folder: Path) -> list[Diagnostic]:
    """A warning if the numbered files go on past the last agent's."""
    if not _by_number(data):
        return []
    following = describe(data, len(names), [*names, ""])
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
            f"node {names[agent]} reads {describe(data, agent, names)}, because {{agent}} counts "
            "the nodes in the order in which the topology lists them. If each has the file of its "
            "own name, write {name} in data.files.",
        )
        for agent, number in enumerate(numbers)
        if number != agent + (0 not in numbers) and number <= len(names)
    ][:1]


def _by_number(data: Data) -> bool:
    return {key for key, _ in PLACEHOLDER.findall(data.files or "")} == {"agent"}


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
