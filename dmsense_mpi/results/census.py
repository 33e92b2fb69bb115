"""Who takes part in a run, and what is known of the data from the time when all did."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from dmsense_mpi.arrays import builtin
from dmsense_mpi.errors import reading
from dmsense_mpi.formats.writing import write_text
from dmsense_mpi.results.facts import Totals, Values
from dmsense_mpi.results.result import FORMAT, read_json
from dmsense_mpi.sensing.nodes import Nodes


class Census(NamedTuple):
    """It outlasts an agent, so that the rows of U and the share of its data do too."""

    lost: tuple[str, ...] = ()  # the agents that stay out
    measurements: int | None = None  # of all agents, unless one was lost before it had told
    nodes: Nodes | None = None
    values: Values | None = None

    def updated(self, lost: list[str], totals: Totals) -> "Census":
        measurements = self.measurements if lost else totals.measurements
        return Census(tuple(lost), measurements, totals.nodes, totals.values)

    def save(self, path: Path) -> None:
        write_text(path, json.dumps({"format": FORMAT} | builtin(self._asdict())) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Census":
        with reading(path, "a list of members"):
            saved = read_json(path)
            nodes, values = _nodes(*saved["nodes"]), Values(*saved["values"])
            return cls(tuple(saved["lost"]), saved["measurements"], nodes, values)


def _nodes(dimension: int, names: list[str], index_base: int, table: Any) -> Nodes:
    return Nodes(dimension, tuple(names), index_base, table and tuple(_nodes(*s) for s in table))
