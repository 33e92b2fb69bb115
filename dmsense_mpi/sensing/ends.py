"""The columns `i` and `j` hold indices, unless any agent's file has a name in them."""

from collections.abc import Callable, Sequence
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
    operator: Callable[[Array, Nodes], Operator]  # of pairs among such nodes
    index_base: int
    named: bool = False  # whether any cell is no number
    objection: str = ""  # why numbers cannot be indices, which is no fault if others have names

    def names(self, sides: Sequence[int] = (0, 1)) -> set[str]:
        """Those in `i`, which is side 0, and in `j`."""
        return {name for side in sides for name in self.labels(self.columns[side])[0]}

    def numbered(self, nodes: Nodes) -> Operator:
        labelled = zip(nodes.sides, map(self.labels, self.columns), strict=True)
        rows = [side.rows_of(names)[codes] for side, (names, codes) in labelled]
        return self.operator(np.column_stack(rows), nodes)

    def require_indices(self) -> None:
        if self.objection:
            raise InputError(self.objection)

    def select(self, indices: Array) -> "Ends":
        return replace(self, columns=tuple(column[indices] for column in self.columns))
