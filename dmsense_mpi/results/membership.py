"""Who takes part in a run, and what it says of the agents that it has lost."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dmsense_mpi.arrays import builtin
from dmsense_mpi.errors import Diagnostic, listed, reading
from dmsense_mpi.formats.writing import write_text
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.results.result import FORMAT, read_json
from dmsense_mpi.sensing.nodes import Nodes, table_of
from dmsense_mpi.sensing.totals import Totals, Values


class Membership(NamedTuple):
    """What a run stores of its agents, so that the rows of U and the data's size outlast a loss."""

    lost: tuple[str, ...] = ()  # the agents that stay out
    measurements: int | None = None  # of all agents, unless one was lost before it had told
    nodes: Nodes | None = None
    values: Values | None = None

    def updated(self, lost: list[str], totals: Totals) -> "Membership":
        """Rows that stay at their sites leave with them, so their names are not kept."""
        measurements, nodes = self.measurements if lost else totals.measurements, totals.nodes
        if totals.values.columns:
            nodes = table_of(nodes.sides[0]._replace(names=()), nodes.sides[1])
        return Membership(tuple(lost), measurements, nodes, totals.values)

    def save(self, path: Path) -> None:
        in_parts, columns = self.values or Values()
        own = self._asdict() | {"values": [in_parts], "columns": columns}
        write_text(path, json.dumps({"format": FORMAT} | builtin(own)) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Membership":
        with reading(path, "a list of members"):
            saved = read_json(path)
            nodes = _nodes(*saved["nodes"])
            values = Values(saved["values"][0], saved.get("columns", ()))
            return cls(tuple(saved["lost"]), saved["measurements"], nodes, values)


def _nodes(dimension: int, names: list[str], index_base: int, table: Any) -> Nodes:
    return Nodes(dimension, tuple(names), index_base, table and tuple(_nodes(*s) for s in table))


def flags_without(names: Iterable[str]) -> list[str]:
    """The options of `dmsense run` that leave these agents out."""
    return [word for name in names for word in ("--without", name)]


class Lost(NamedTuple):
    """The agents that a run has lost, for its summary and its warnings."""

    founding: Topology
    since: Mapping[str, int]  # for each lost agent, the iteration from which it was left out
    remaining: int  # measurements
    whole: int | None  # and those of all agents, if that is known

    def values(self) -> dict[str, Any]:
        """For the summary."""
        share = self.whole and 1 - self.remaining / self.whole
        more = {"lost_at": list(self.since.values()), "lost_share": share}
        return {"lost_agents": list(self.since)} | (more if self.since else {})

    def warnings(self) -> Iterator[Diagnostic]:
        if not self.since:
            return
        labels = [
            f"{self.founding.label(self.founding.names.index(name))} from iteration {iteration:,}"
            for name, iteration in self.since.items()
        ]
        amount = "How many are lost is not known, since the run has never seen them all."
        if self.whole:
            lost = self.whole - self.remaining
            amount = f"Lost are {lost:,} of {self.whole:,}, or {100 * lost / self.whole:.3g}%."
        yield Diagnostic(
            "agents_lost",
            f"the run goes on without {listed(labels)}, and fits only the {self.remaining:,} "
            f"measurements that remain. {amount}",
        )

    def at_the_limit(self, iteration: int) -> Iterator[Diagnostic]:
        """A warning if the fit has had less time to forget the lost data than to learn them."""
        if iteration < 2 * (last := max(self.since.values(), default=0)):
            yield Diagnostic(
                "limit_after_loss",
                f"the limit came {iteration - last:,} iterations after the loss, so the fit "
                "may still bear the lost data. Raise solver.iterations, and resume.",
            )


def typed_without(names: Iterable[str]) -> str:
    """Those options as they are typed in a shell."""
    return shlex.join(flags_without(names))
