"""The columns `i` and `j` hold indices, unless any agent's file has a name in them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.operator import Operator


@dataclass(frozen=True, eq=False)
class Ends:
    """One agent's columns `i` and `j` as it gave them, until all agents know what they are."""

    columns: tuple[Array, ...]
    labels: Callable[[Array], tuple[list[str], Array]]  # a column's names, and each cell's place
    operator: Callable[[Array, int], Operator]  # of pairs, in a dimension
    index_base: int
    named: bool = False  # whether any cell is no number
    objection: str = ""  # why numbers cannot be indices, which is no fault if others have names

    def names(self) -> set[str]:
        return {name for column in self.columns for name in self.labels(column)[0]}

    def pairs(self, nodes: Nodes) -> Array:
        rows = [nodes.rows_of(names)[codes] for names, codes in map(self.labels, self.columns)]
        return np.column_stack(rows)

    def numbered(self, nodes: Nodes) -> Operator:
        return self.operator(self.pairs(nodes), nodes.dimension)

    def require_indices(self) -> None:
        if self.objection:
            raise InputError(self.objection)

    def select(self, indices: Array) -> "Ends":
        return replace(self, columns=tuple(column[indices] for column in self.columns))
