"""The procedure for a table whose rows stay at their sites."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.applications.tables import findings
from dmsense_mpi.applications.tables.answers import Part, SiteFit, TableConclusion, solved
from dmsense_mpi.applications.tables.elimination import Elimination, Rows, compile_kernels
from dmsense_mpi.applications.tables.holding import Eliminated, Own, Scattered, Spectrum
from dmsense_mpi.applications.tables.numbering import (
    CellSample,
    Coded,
    Layout,
    Sharing,
    by_row,
    clashes,
    sides_of,
)
from dmsense_mpi.applications.tables.rectangle import Cells
from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.ballot import HEADER_WIDTH
from dmsense_mpi.engine.earlier import earlier_result, places_in, require_a_match
from dmsense_mpi.engine.loop import Loop
from dmsense_mpi.engine.procedure import Procedure, SetUp, SiteTables
from dmsense_mpi.engine.setup import weighed
from dmsense_mpi.engine.totals import add_up, summarized
from dmsense_mpi.errors import Diagnostic, InputError, located
from dmsense_mpi.experiment.application import Answers, Site
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.results import result
from dmsense_mpi.results.facts import Ending
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.membership import Membership
from dmsense_mpi.results.posterior import width_of
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes, first_of_each, table_nodes, table_of
from dmsense_mpi.sensing.totals import Extent, Totals, Values, common_table

# These warnings may name rows, and so only the leader has their text.
_NAMING = "similar_names", "stray_names", "unmeasured_rows", "thin_rows", "unmeasured_predictions"
_ENTRY_BYTES = 120  # of the arrays that an agent keeps for each entry

# For one site: which of its rows are shared, and their places if the log needs those.
Hand = tuple[Sharing | None, Array | None]


class RowsAtSites(Procedure):
    """The leader matches the columns by name, and unless the rows are private, those too."""

    whole = False
    _places: list[Array]  # on the leader: of each agent's rows, if they are collected

    def assemble(
        self, plan: Plan, shares: list[Measurements], extents: list[Extent], membership: Membership
    ) -> SetUp:
        team, self._private = self.team, plan.experiment.data.rows == "private"
        sides = [*map(sides_of, shares)]
        told = team.collect(
            [(len(i.names), () if self._private else i.names, j.names) for i, j in sides]
        )
        nodes, layout, hands, start = Nodes(0), None, list[Hand](), None
        if team.leads:
            nodes, layout, hands = self._numbered(plan, extents, told, membership)
            plan, start = self._start(plan, nodes, layout.fitted)
        layout = team.share(layout)
        experiment, start = team.share((plan.experiment, start))
        hands = team.deal(hands)
        plan, self._layout = plan.with_experiment(experiment), layout

        sites, rows, self._own = [], [], []
        for agent, share, (i, j), (sharing, places) in zip(
            team.agents, shares, sides, hands, strict=True
        ):
            sites.append(self._site(plan, agent, share, i, j))
            entries, sequence = by_row(sites[-1].fitted, sharing or Sharing.alone(len(i.names)))
            rows.append(entries)
            self._own.append(Own(i.names, sequence, places))
        self._numbers = [site.number for site in sites]
        totals = self._totals(plan, nodes, sites, rows)
        if not sites:
            return SetUp(plan, totals, None)
        compile_kernels(rows[0].starts.dtype)
        sizes = len(layout.fitted), layout.shared, layout.height
        problem = Elimination(rows, *sizes, totals.weight, plan.topology.agents)
        # A checkpoint does not ask for the same start, which may be the folder that it replaces.
        known = replace(plan, experiment=experiment.with_solver(init=plan.method.init), given=None)
        holding = Eliminated(known, totals, team.agents, sites, self._own, problem, start)
        return SetUp(plan, totals, holding)

    def _numbered(
        self, plan: Plan, extents: list[Extent], told: list[Any], membership: Membership
    ) -> tuple[Nodes, Layout, list[Hand]]:
        """On the leader: number the rows and columns. After a loss the columns keep theirs."""
        heights, row_names, column_names = zip(*told, strict=True)
        rows, columns = self.common(plan, extents, row_names, column_names).sides
        fitted = np.unique(np.concatenate([self.places_of(own, columns) for own in column_names]))
        if plan.lost and membership.nodes and membership.values:
            (before, columns), fitted = membership.nodes.sides, np.array(membership.values.columns)
            if not rows.names:
                rows = rows._replace(dimension=max(rows.dimension, before.dimension))
        hands: list[Hand] = [(None, None)] * len(told)
        height, shared = sum(heights), 0
        each = 8 * width_of(plan.experiment.solver.columns)  # bytes of a row's or column's moments
        if self._private:
            rows = Nodes(height, index_base=columns.index_base)
        else:
            limits.require_memory(each * rows.dimension, "the rows of data.shape")
            every = rows.rows_of(name for own in row_names for name in own)
            self._places = np.split(every, np.cumsum(heights)[:-1])
            sharings, height, shared = Sharing.of_all(self._places)
            pairs = zip(sharings, self._places, strict=True)
            hands = [(sharing, None if plan.truth is None else own) for sharing, own in pairs]
        limits.require_memory(each * columns.dimension, "the columns of data.shape")
        layout = Layout(table_of(rows._replace(names=()), columns), fitted.tolist(), height, shared)
        return table_of(rows, columns), layout, hands

    def common(
        self,
        plan: Plan,
        extents: list[Extent],
        rows: Sequence[list[str]],
        columns: Sequence[list[str]],
    ) -> Nodes:
        """The rows and columns of the table, from the names that each agent has."""
        names = [{name for own in side for name in own} for side in (rows, columns)]
        return common_table(plan.experiment.data, extents, names)

    def places_of(self, names: list[str], columns: Nodes) -> Array:
        return columns.rows_of(names)

    def _start(self, plan: Plan, nodes: Nodes, fitted: list[int]) -> tuple[Plan, Any]:
        """On the leader: the columns to start from. The rows follow from them."""
        if not (earlier := earlier_result(plan)):
            if plan.given is None or plan.given.shape[-2] != nodes.dimension:
                return plan, None  # or the totals refuse it
            given = plan.given.real.reshape(-1, *plan.given.shape[-2:]).mean(axis=0)
            return plan, given[nodes.shape[0] :][fitted].astype(float)
        places = places_in(earlier, nodes, 1)[fitted]
        require_a_match(places)
        plan = replace(plan, given=None)
        if earlier.posterior and plan.experiment.solver.ridge == "auto":
            return plan, earlier.posterior.at(places)
        assert earlier.right is not None
        return plan, earlier.right.real[places] * (places >= 0)[:, None]

    def _site(self, plan: Plan, agent: int, share: Measurements, i: Coded, j: Coded) -> Site:
        """With the site's own numbers for its rows, and the common ones for the fitted columns."""
        layout, data = self._layout, plan.experiment.data
        if data.sizes and not layout.nodes.named:  # this refuses an entry that lies outside
            with located(plan.topology.label(agent)):
                share.numbered(table_nodes(data.sizes, [(), ()], data.index_base))
        places = self.places_of(j.names, layout.nodes.sides[1])
        if not np.isin(places, layout.fitted).all():
            raise InputError(
                f"{plan.topology.label(agent)} has columns that it did not have before the loss."
            )
        pairs = np.column_stack([i.codes, np.searchsorted(layout.fitted, places)[j.codes]])
        cells = Cells(pairs, (len(i.names), len(layout.fitted)))
        return weighed(plan, agent, Measurements(cells, share.y, share.weight, unit=share.unit))

    def _totals(self, plan: Plan, nodes: Nodes, sites: list[Site], rows: list[Rows]) -> Totals:
        """Only the leader's totals have the names of the rows, and how many entries each has."""
        team, layout, width = self.team, self._layout, len(self._layout.fitted)
        summaries = team.collect([summarized(plan, site, by_row=False) for site in sites])
        told = team.collect(
            [self._coverage(plan, *pair) for pair in zip(rows, self._own, strict=True)]
        )
        sampled = (_cell_sample(own, width) for own in rows)
        self.refutations = clashes(team, [*sampled]) if layout.shared else []
        if not team.leads:
            return team.share(None)
        by_rows, by_columns, labels, thin = zip(*told, strict=True)
        coverage, height = np.zeros(nodes.dimension, int), nodes.shape[0]
        by_column = np.sum(by_columns, axis=0)
        coverage[np.add(height, layout.fitted).astype(int)] = by_column
        if self._private:
            coverage[:height] = width
        for places, counts in () if self._private else zip(self._places, by_rows, strict=True):
            coverage[places] += counts
        logged = Spectrum(1) if plan.truth is None else Scattered(nodes.dimension, nodes.shape)
        known = {"coverage": coverage, "measured": np.count_nonzero(coverage), "logged": logged}
        totals = add_up(plan, nodes, Values(columns=layout.fitted), summaries, **known)
        warnings = *findings.in_pieces(labels, by_column), *self._thin(plan, sum(thin))
        team.share(totals._replace(nodes=layout.nodes, coverage=None, warnings=()))
        return totals._replace(warnings=(*totals.warnings, *warnings, *self.refutations))

    def _coverage(self, plan: Plan, rows: Rows, own: Own) -> tuple[Array | None, Array, Array, int]:
        """Its entries by row and by column, what they connect, and its count of thin rows."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        width, counts = len(self._layout.fitted), np.diff(rows.starts)
        ends = np.append(np.zeros(width, rows.starts.dtype), rows.starts)
        graph = csr_array((rows.weights, rows.columns, ends), (width + rows.height,) * 2)
        pieces = connected_components(graph, directed=False)[1]
        labels = np.append(pieces[:width], len(pieces) + np.arange(self._layout.shared))
        labels[width + rows.slots] = pieces[width + rows.alone :]
        by_columns = np.bincount(rows.columns, minlength=width)
        if not self._private:
            return counts[np.argsort(own.sequence)], by_columns, labels, 0
        thin = np.count_nonzero((counts > 0) & (counts < plan.experiment.solver.columns))
        return None, by_columns, first_of_each(labels), int(thin)  # so no label counts the rows

    def _thin(self, plan: Plan, count: int) -> Iterator[Diagnostic]:
        if count and not (solver := plan.experiment.solver).ridge:
            yield Diagnostic(
                "thin_rows",
                f"{count:,} rows have fewer entries than the rank {solver.rank}, so their "
                "predictions are arbitrary. Set solver.ridge: auto, or lower solver.rank.",
            )

    def nodes_at(self, number: int | None, totals: Totals) -> Nodes:
        if number is None:
            return totals.nodes
        names, columns = self._own[self._numbers.index(number)].names, totals.nodes.sides[1]
        return table_of(Nodes(len(names), tuple(names), columns.index_base), columns)

    def conclude(
        self,
        set_up: SetUp,
        loop: Loop | None,
        endings: Sequence[Ending],
        logger: Logger | None,
        out: Path | None,
    ) -> tuple[result.Outcome | None, SiteTables]:
        """Each site solves its rows once more, and sends them on only if they are collected."""
        team, (_, totals, holding) = self.team, set_up
        fits, own, common = [], SiteTables(), Answers()
        if loop and isinstance(holding, Eliminated):
            mix = loop.search.mix
            rounds, sent = mix.rounds, mix.transport.bytes_sent
            with np.errstate(all="ignore"):
                fits = solved(holding, loop.answer, mix)
                own = {fit.site.number: fit.tables(totals) for fit in fits}
                common = self.analysed(holding, fits, mix, own)
            counters = endings[0].counters
            counters = counters._replace(
                gossip_rounds=counters.gossip_rounds + mix.rounds - rounds,
                bytes_sent=counters.bytes_sent + mix.transport.bytes_sent - sent,
            )
            endings = [endings[0]._replace(counters=counters)]
        endings, first = team.collect(endings), 0 in team.agents
        parts = team.collect([Part.of(fit, self._private) for fit in fits])
        found = team.collect([(fits[0].common, common)] if first else [])
        predictors: dict[int | None, Any] = {
            fit.site.number: fit.predictor() for fit in fits if fit.site.number in self._asked
        }
        conclusion = None
        if logger:
            (shared, common), places = found[0], None if self._private else self._places
            conclusion = TableConclusion(
                logger, endings, shared, parts, places, self._layout.shared
            )
            predictors[None] = conclusion.predictor
        predictions = self.predicted(predictors, own)
        if not conclusion:
            return None, own
        answers = conclusion.answers() + common + Answers(refuted=bool(self.refutations))
        return conclusion.outcome(answers, predictions, team.libraries()), own

    def analysed(
        self, holding: Eliminated, fits: list[SiteFit], mix: Mix, own: SiteTables
    ) -> Answers:
        """What all agents find alike from the fit, besides. They may add to their `own` tables."""
        return Answers()

    def summary_for_sites(self, summary: dict[str, Any]) -> dict[str, Any]:
        pairs = zip(summary["warning_codes"], summary["warnings"], strict=True)
        withheld = "see the summary of rank 0, which may name other sites' rows."
        warnings = [
            f"{c}: {withheld}" if c in _NAMING and not self._private else m for c, m in pairs
        ]
        return {k: v for k, v in summary.items() if k != "unmeasured_rows"} | {"warnings": warnings}

    def forecast(self, set_up: SetUp) -> dict[str, str]:
        plan, _, holding = set_up
        assert isinstance(holding, Eliminated)
        solver, layout, tree = plan.experiment.solver, self._layout, plan.topology.tree
        rank = solver.rank if isinstance(solver.rank, int) else 10
        numbers = (len(layout.fitted) + layout.shared) * (width_of(rank + 2 * holding.bayesian) + 1)
        sent, size = 8 * (HEADER_WIDTH + numbers) * tree.degrees, limits.readable_size
        entries = max(len(site.values) for site in holding.problem.sites)
        return {
            "rows": f"{plan.experiment.data.rows}; {layout.shared:,} of {layout.height:,} are at "
            "several sites",
            "traffic per iteration": f"{size(sent.max())} from the busiest agent, "
            f"{size(sent.sum())} in all, at rank {rank}",
            "memory per agent": f"about {size(_ENTRY_BYTES * entries)} for its entries and "
            f"{size(holding.bytes_at(rank))} for sums at that rank, besides Python and MPI",
        }


def _cell_sample(rows: Rows, width: int) -> CellSample:
    slots = np.append(np.full(rows.alone, -1), rows.slots).repeat(np.diff(rows.starts))
    return CellSample.of(slots, rows.columns, rows.values, width)
