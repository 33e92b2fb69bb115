"""The answers for a table whose rows stay at their sites: each site's own, and the leader's."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from dmsense_mpi.applications.tables import TableCompletion, findings
from dmsense_mpi.applications.tables.bayes import BayesState, Tally
from dmsense_mpi.applications.tables.directions import Sides
from dmsense_mpi.applications.tables.holding import Eliminated, Own
from dmsense_mpi.applications.tables.noise import steps_between_ties
from dmsense_mpi.applications.tables.rectangle import Cells
from dmsense_mpi.applications.tables.whole import entries_of_a_site
from dmsense_mpi.arrays import Array, gathered
from dmsense_mpi.experiment.application import Answers, Site
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.method import State
from dmsense_mpi.results import result
from dmsense_mpi.results.facts import Ending, Goodness
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.posterior import Posterior, packed, spreads_in, triangle
from dmsense_mpi.results.predictions import Predictor
from dmsense_mpi.results.summary import Conclusion
from dmsense_mpi.sensing.totals import Totals

_LISTED = 0.9  # the chance of being an outlier from which an entry is listed
_VANISHED = 1e-18  # what a ridge has left of a component, as a share of the squared residuals
_LARGE = 2**22  # numbers in factors.npy


class Common(NamedTuple):
    """What all sites know of the fit. Its columns are all those of the table."""

    sides: Sides
    posterior: Posterior | None  # with no row but the unseen one
    unmeasured: Array  # the places of the columns that no entry bears on

    def with_rows(
        self, parts: Iterable[tuple[Array | slice, Array, Array]], height: int
    ) -> "Fitted":
        """The table with each part's means and spreads at its places, and unseen rows elsewhere."""
        turn, right, known = self.sides.turn, self.sides.right, self.posterior
        unseen = (
            (known.rows, known.row_spreads)
            if known
            else (np.zeros((1, len(turn))), np.zeros((1, 0)))
        )
        rows, spreads = (each.repeat(height + 1, axis=0) for each in unseen)
        for places, means, own in parts:
            rows[:-1][places], spreads[:-1][places] = means, own
        posterior = known._replace(rows=rows, row_spreads=spreads) if known else None
        return Fitted(rows[:-1] @ turn, right, posterior)


class Fitted(NamedTuple):
    left: Array
    right: Array
    posterior: Posterior | None

    @property
    def tables(self) -> dict[str, Any]:
        known = {result.POSTERIOR: self.posterior._asdict()} if self.posterior else {}
        return {result.LEFT: self.left, result.RIGHT: self.right} | known

    def predictor(self, unmeasured: list[Array]) -> Predictor:
        return Predictor(self.left, self.right, 0.0, unmeasured, self.posterior)


class SiteFit(NamedTuple):
    """One site's rows, in the order of their names, and its entries, in that of its `Rows`."""

    common: Common
    site: Site
    own: Own
    means: Array
    spreads: Array
    residuals: Array
    outlying: Array  # whether each is listed
    outliers: dict[str, Array]
    goodness: Goodness
    pattern: findings.Residuals

    @property
    def fitted(self) -> Fitted:
        return self.common.with_rows([(slice(None), self.means, self.spreads)], len(self.means))

    def predictor(self) -> Predictor:
        return self.fitted.predictor([np.zeros(0, int), self.common.unmeasured])

    def tables(self, totals: Totals) -> dict[str, Any]:
        """The files of this site's own results folder."""
        shares, columns = filter(None, self.site[1:]), totals.nodes.sides[1]
        rows, fitted = np.concatenate([cast(Any, share).operator.pairs for share in shares]).T
        places = np.array(totals.values.columns, np.int32)[fitted]
        names = np.array(self.own.names, object)
        tables = self.fitted.tables | entries_of_a_site(names, rows, places)
        if columns.names:
            tables[result.NAMES[1]] = {"name": np.array(columns.names, object)}
        return tables | ({result.OUTLIERS: self.outliers} if self.common.posterior else {})


def solved(holding: Eliminated, state: State, mix: Mix) -> list[SiteFit]:
    """Each site's rows, solved once more at the final columns."""
    problem, (columns, credence) = holding.problem, holding.columns_in(state)
    size = columns.size
    belief = state.belief if isinstance(state, BayesState) else None
    counts = problem.counts(mix)
    steps = steps_between_ties(problem, mix, counts) if belief and belief.outlying else 0 * counts
    tally = Tally(counts, steps, True, counts.sum() / problem.weight)
    width = len(triangle(size)[0]) * bool(belief)
    means = [np.empty((site.height, size)) for site in problem.sites]
    spreads = [np.empty((site.height, width), np.float32) for site in problem.sites]
    residuals = problem.empty()
    outlying = [np.zeros(len(site.values), bool) for site in problem.sites]
    grams = np.zeros((len(means), size, size))
    for block in problem.solved(mix, columns, credence):
        k, rows = block.site, holding.own[block.site].sequence[block.rows]
        means[k][rows], residuals[k][block.entries] = block.means, block.residuals
        grams[k] += block.gram
        if belief:
            spreads[k][rows] = spreads_in(block.moments, size)
        if belief and belief.outlying:
            outlying[k][block.entries] = belief.judged(block, tally)[0] > _LISTED
    common = _common(holding, state, mix.total(grams)[0], tally)
    each = enumerate(zip(means, spreads, residuals, outlying, strict=True))
    return [_site_fit(holding, state, common, k, *arrays) for k, arrays in each]


def _common(holding: Eliminated, state: State, gram: Array, tally: Tally) -> Common:
    totals, seen, (columns, _) = holding.totals, tally.counts > 0, holding.columns_in(state)
    width, places = totals.nodes.shape[1], np.array(totals.values.columns)[seen]
    unmeasured, vectors = np.setdiff1d(np.arange(width), places), columns.vectors[seen]

    def spread_out(known: Array, unseen: Array | float) -> Array:
        whole = np.full((width + 1, *known.shape[1:]), unseen)
        whole[places] = known
        return whole

    if not isinstance(state, BayesState):
        sides = Sides.of(gram, spread_out(vectors, 0.0)[:-1])
        rank, squares = holding.plan.experiment.solver.rank, cast(Any, state).squares[0]
        sides = sides.at_rank(int(np.sum(sides.values**2 > _VANISHED * squares * tally.unit)))
        rank = rank if isinstance(rank, int) else columns.size
        return Common(sides.at_rank(rank), None, unmeasured)

    # An unseen column is like one drawn from the others, and an unseen row like its prior.
    belief, size = state.belief, columns.size
    spreads, noise = spreads_in(belief.moments[seen], size), belief.noise[seen] * tally.unit
    usual, apart = vectors.mean(axis=0), packed(np.cov(vectors.T, bias=True)) + spreads.mean(axis=0)
    row = np.diag([*np.ones(size - 2), float(belief.offsets), 0])
    posterior = Posterior(
        rows=np.eye(size)[-1:],
        row_spreads=packed(row)[None].astype(np.float32),
        columns=spread_out(columns.means[seen], usual),
        column_spreads=spread_out(spreads, apart),
        centres=spread_out(belief.centres[seen], 0.0),
        noise=spread_out(noise, noise.mean()),
        outlying=belief.outlying,
        leeway=belief.leeway,
    )
    return Common(Sides.of(gram, spread_out(vectors, usual)[:-1]), posterior, unmeasured)


def _site_fit(
    holding: Eliminated,
    state: State,
    common: Common,
    k: int,
    means: Array,
    spreads: Array,
    residuals: Array,
    outlying: Array,
) -> SiteFit:
    problem, site, own, totals = holding.problem, holding.sites[k], holding.own[k], holding.totals
    rows, columns = problem.sites[k], holding.columns_in(state)[0]
    squares, weight, held_loss = rows.weights @ residuals**2, rows.weights.sum(), 0.0
    if held := site.held_out:
        missed = held.y - gathered(means, columns.vectors, *cast(Cells, held.operator).pairs.T)
        held_loss = problem.loss_unit * totals.weight / totals.held_weight * held.weight @ missed**2
    loss = problem.loss_unit * squares if holding.bayesian else state.loss[k]
    sizes = [(site.fitted.size, float(np.sqrt(squares / weight)))]
    goodness = Goodness(
        loss, held_loss, squares, rows.weights @ rows.values**2, weight, 0, 0, 0, sizes
    )

    predictions, roots = rows.values - residuals, np.sqrt(rows.weights)
    listed = np.flatnonzero(outlying)
    i, j = own.sequence[rows.starts.searchsorted(listed, "right") - 1], rows.columns[listed]
    names = totals.nodes.sides[1].named_at(np.array(totals.values.columns)[j])
    outliers = {
        "i": np.array([own.names[row] for row in i], object),
        "j": np.array([*map(str, names)], object),
        "value": rows.values[listed],
        "expected": predictions[listed],
    }
    if columns.centres is not None and columns.noise is not None:
        predictions -= columns.centres.take(rows.columns)
        roots /= np.sqrt(columns.noise).take(rows.columns)
    pattern = findings.Residuals.of(predictions, residuals, roots)
    return SiteFit(
        common, site, own, means, spreads, residuals, outlying, outliers, goodness, pattern
    )


class Part(NamedTuple):
    """What the leader gets of a site's fit."""

    goodness: Goodness
    pattern: findings.Residuals
    outliers: int
    rows: tuple[Array, Array] | None  # their means and spreads, unless they are private

    @classmethod
    def of(cls, fit: SiteFit, private: bool) -> "Part":
        rows = None if private else (fit.means, fit.spreads)
        return cls(fit.goodness, fit.pattern, int(fit.outlying.sum()), rows)


class TableConclusion(Conclusion):
    """`places` are those of each site's rows, unless they are private."""

    def __init__(
        self,
        logger: Logger,
        endings: list[Ending],
        common: Common,
        parts: list[Part],
        places: Sequence[Array] | None,
        shared: int,
    ) -> None:
        super().__init__(logger, endings)
        self._common, self._parts, self._places, self._sharing = common, parts, places, shared > 0
        self._goodness = Goodness.of_all([part.goodness for part in parts])
        self._fitted = Fitted(common.sides.right[:0], common.sides.right, common.posterior)
        if places is not None:
            rows = ((own, *part.rows) for own, part in zip(places, parts, strict=True) if part.rows)
            self._fitted = common.with_rows(rows, self._totals.nodes.shape[0])
        self.estimate = np.vstack(self._fitted[:2])
        self.predictor = self._fitted.predictor(self._totals.unmeasured)

    def answers(self) -> Answers:
        application, goodness = cast(TableCompletion, self._plan.application), self._goodness
        (left, right, posterior), tables = self._fitted, self._fitted.tables
        values: dict[str, Any] = {"shape": list(self._totals.nodes.shape)}
        patterns = [part.pattern for part in self._parts]
        warnings = findings.of_the_sites(patterns, self._plan.topology, self._sharing)
        warnings *= self.status == "converged"
        refuted = any(warning.code == "site_contradicts" for warning in warnings)
        if self._places is None:
            del tables[result.LEFT]
        else:
            mean_square = goodness.squared_data / goodness.weight
            warnings += application.of_sides(self._totals, left, right, mean_square).warnings
        if posterior:
            values["rank"] = posterior.rows.shape[1] - 2
            values["effective_rank"] = right.shape[1]
            variances = np.delete(posterior.noise[:-1], self._common.unmeasured)
            values["noise"] = float(np.median(variances) ** 0.5)
            values["outliers"] = sum(part.outliers for part in self._parts)
        return Answers(values, tables, warnings, refuted)

    def _factor_files(self) -> dict[str, Array]:
        """Each agent's factor has zeros for the rows that it does not hold."""
        agents, estimate, height = len(self._parts), self.estimate, len(self._fitted.left)
        if agents * estimate.size > _LARGE:
            return {result.ESTIMATE: estimate}
        factors = np.zeros((agents, *estimate.shape))
        factors[:, height:] = estimate[height:]
        for factor, places in zip(factors, self._places or (), strict=False):
            factor[places] = estimate[places]
        return {result.ESTIMATE: estimate, result.FACTORS: factors}

    @cached_property
    def _spectrum(self) -> Array:
        return self._common.sides.values if len(self._common.sides.values) else np.zeros(1)
