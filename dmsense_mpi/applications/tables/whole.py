"""The procedure for a table of which every agent holds the whole factor."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dmsense_mpi.applications.tables.numbering import CellSample, clashes, grouped
from dmsense_mpi.applications.tables.rectangle import Cells
from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.loop import Loop
from dmsense_mpi.engine.procedure import Procedure, SetUp, SiteTables
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.remedies import with_conditions
from dmsense_mpi.results import result
from dmsense_mpi.results.facts import Ending
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.membership import Membership
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.totals import Extent


class WholeTable(Procedure):
    """It also looks for ids that clash, and leaves each site the list of its entries."""

    def assemble(
        self, plan: Plan, shares: list[Measurements], extents: list[Extent], membership: Membership
    ) -> SetUp:
        plan, totals, holding = super().assemble(plan, shares, extents, membership)
        sampled = []
        for _, share, _ in holding.sites if holding else ():
            if isinstance(cells := share.operator, Cells):
                used = share.weight[:: cells.parts] > 0
                (rows, columns), values = cells.pairs[used].T, share.y[:: cells.parts][used]
                sampled.append(CellSample.of(rows, columns, values, cells.shape[1]))
        found = clashes(self.team, sampled)
        self.refutations = [with_conditions(warning, plan.experiment) for warning in found]
        return SetUp(plan, totals._replace(warnings=(*totals.warnings, *self.refutations)), holding)

    def conclude(
        self,
        set_up: SetUp,
        loop: Loop | None,
        endings: Sequence[Ending],
        logger: Logger | None,
        out: Path | None,
    ) -> tuple[result.Outcome | None, SiteTables]:
        outcome, own = super().conclude(set_up, loop, endings, logger, out)
        labels = np.array(set_up.totals.nodes.sides[0].labels(), object)
        for number, *shares in set_up.holding.sites if set_up.holding else ():
            operators = [share.operator for share in shares if share]
            if pairs := [each.pairs for each in operators if isinstance(each, Cells)]:
                rows, columns = np.concatenate(pairs).T
                held, rows = np.unique(rows, return_inverse=True)
                own[number] |= entries_of_a_site(labels[held], rows, columns)
        return outcome, own


def entries_of_a_site(names: Array, rows: Array, columns: Array) -> dict[str, dict[str, Array]]:
    """The files from which `Result.top` knows the columns that each of its rows has."""
    starts, order = grouped(rows, len(names))
    return {
        result.NAMES[0]: {"name": names},
        result.MEASURED: {"starts": starts.astype(int), "columns": columns.astype(np.int32)[order]},
    }
