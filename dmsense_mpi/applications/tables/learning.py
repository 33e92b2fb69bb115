"""The strategy of the Bayesian fit: the offsets first, and then components while they survive."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from dmsense_mpi.applications.tables import noise
from dmsense_mpi.applications.tables.bayes import (
    FLOOR,
    BayesState,
    Belief,
    Sweeps,
    Tally,
    transformed,
)
from dmsense_mpi.applications.tables.directions import Sides, directions, random_start
from dmsense_mpi.applications.tables.elimination import Elimination
from dmsense_mpi.applications.tables.least_squares import LeastSquares
from dmsense_mpi.arrays import TINY, Array, copies
from dmsense_mpi.methods.strategies import PATIENCE, Descent, Search, Strategy
from dmsense_mpi.results.posterior import Posterior, moments_of

# Tolerances: the mean square by which a sweep moves the fit, as a share of the noise's variance.
_FIRST, _ROUGH, _FINE = 1e-2, 1e-3, 1e-4
_BATCH = 8  # components that are tried at once, or as many as there are already
_WORTH_MORE = 0.02  # the share of the noise's variance that they must remove for more to be tried

_FIRST_OUTLYING = 0.1
_RARE = 1e-4  # a share of outliers that changes no fit
_LEEWAY = 10.0  # under noise with heavy tails, whose outliers are that much farther out
_FIRST_JUDGEMENTS = 3  # of the entries, before the columns of an earlier fit may move
# A column of so many entries has changed at this ratio of variances, or this share of outliers.
_ENOUGH, _UNLIKE, _ASIDE = 10, 25.0, 0.5

_SMALL = 5000  # entries, up to which it costs nothing to try whether a table is exact
_MET = 1e-20  # the squared residuals of such a fit, as a share of the data's


def learned(
    search: Search,
    problem: Elimination,
    start: Posterior | Array | None = None,
    offsets: bool = True,
    robust: bool = False,
    best: Array | None = None,
) -> Strategy[BayesState]:
    """`start` is an earlier fit, or columns. Both have zeros for the columns that they lack.

    `offsets` are those of the rows. `best` is the answer meanwhile, if this fit is only a start.
    """
    tally, first, credence, losses = _initial(search, problem, offsets, robust)
    fits = _Fits(search, problem, tally, best)
    if isinstance(start, Posterior) and (warm := fits.continued(first, start, credence)):
        state = yield from fits.descend(*warm, losses, _ROUGH)
    else:
        state = yield from fits.descend(first, credence, losses, _FIRST)
    state = yield from fits.grown(state, None if isinstance(start, Posterior) else start)

    belief = state.belief
    frequent = belief.outlying > _RARE
    if frequent and noise.has_heavy_tails(problem, search.mix, belief.columns, state.credence):
        state = yield from fits.after(state, belief._replace(leeway=np.array(_LEEWAY)), _ROUGH)
        state = yield from fits.grown(state)
    state = yield from fits.after(state, state.belief, _FINE)
    if not state.exact and tally.counts.sum() <= _SMALL and (exact := fits.exact_fit(state)):
        state = yield from fits.descend(exact, problem.ones(), state.loss, _FINE)
    return state


@dataclass
class _Fits:
    search: Search
    problem: Elimination
    tally: Tally
    best: Array | None

    @property
    def most(self) -> int:
        """The most components. The offsets of the columns take one row's worth of the data."""
        named, width = self.search.settings.rank, np.count_nonzero(self.tally.counts)
        most = min(int(width), self.problem.height) - 1
        return min(most, named) if isinstance(named, int) else most

    def descend(
        self, belief: Belief, credence: list[Array], losses: Array, tolerance: float
    ) -> Strategy[BayesState]:
        start = np.pad(belief.loadings, [(0, 0), (0, int(not belief.rank))])
        method = partial(Sweeps, tally=self.tally, belief=belief, credence=credence, losses=losses)
        fit = yield Descent(
            self.problem,
            copies(start, len(losses)),
            tolerance if self.search.tolerance or tolerance > _FINE else 0.0,
            method=method,
            remembered=True,
            best=self.best,
        )
        return cast(BayesState, fit.state)

    def after(self, state: BayesState, belief: Belief, tolerance: float) -> Strategy[BayesState]:
        return self.descend(belief, state.credence, state.loss, tolerance)

    def grown(self, state: BayesState, hints: Array | None = None) -> Strategy[BayesState]:
        """Add components where the residuals stand out from noise, until no new one survives.

        The first are all tried, since many components of one size hide each other.
        """
        problem, mix, counts = self.problem, self.search.mix, self.tally.counts
        named = isinstance(self.search.settings.rank, int)
        while (rank := state.belief.rank) < self.most and not state.exact:
            belief, count = state.belief, min(self.most - rank, max((1 + named) * _BATCH, rank))
            roots = np.sqrt(belief.noise)
            start = random_start(problem, count, self.search.shared_stream)
            if hints is not None and not rank:
                given = np.flatnonzero(hints[:, :count].any(axis=0))
                start[:, given] = hints[:, given] / roots[:, None]
            residuals = problem.residuals(mix, belief.columns, state.credence)
            for site, own in zip(problem.sites, residuals, strict=True):
                own /= roots.take(site.columns)
            weights = [s.weights * c for s, c in zip(problem.sites, state.credence, strict=True)]
            found = directions(problem, mix, residuals, weights, start)
            del residuals, weights
            if not (chosen := found.strengths > bool(rank)).any():
                break
            wider = belief.widened(roots[:, None] * found.loadings[:, chosen], counts)
            state = yield from self.after(state, wider, _ROUGH)
            gain = counts @ np.log(belief.noise / state.belief.noise) / counts.sum()
            added = state.belief.rank - rank
            if added <= 0 or (gain < _WORTH_MORE and added < count):
                break
        return state

    def continued(
        self, first: Belief, earlier: Posterior, credence: list[Array]
    ) -> tuple[Belief, list[Array]] | None:
        """The belief and the credence to go on from an `earlier` fit.

        None if a column has changed, as by a new unit, since that fit would take it for outliers.
        """
        before = np.sum(earlier.columns[:, :-2] ** 2, axis=1) + earlier.noise + earlier.row_offsets
        now, counts = first.noise * self.tally.unit, self.tally.counts
        unlike = (now > _UNLIKE * before) & (earlier.noise > 0)
        unlike |= _UNLIKE * now < earlier.row_offsets
        belief = _continued(first, earlier, self.tally, self.most)
        credence = self._credence_under(belief, credence)
        aside = self.problem.by_column(self.search.mix, [1.0 * (own < 0.5) for own in credence])
        changed = (counts >= _ENOUGH) & (unlike | (aside > _ASIDE * counts))
        return None if changed.any() else (belief, credence)

    def _credence_under(self, belief: Belief, credence: list[Array]) -> list[Array]:
        """The entries' credence under this belief, which stays as it is."""
        for _ in range(_FIRST_JUDGEMENTS if belief.outlying else 0):
            earlier, credence = credence, self.problem.empty()
            for block in self.problem.solved(self.search.mix, belief.columns, earlier):
                credence[block.site][block.entries] = belief.judged(block, self.tally)[1]
        return credence

    def exact_fit(self, state: BayesState) -> Belief | None:
        """A fit by plain least squares, if that meets the entries and has fewer unknowns than they.

        With hardly more entries than unknowns, a weak component can pass for noise.
        """
        search, problem, belief = self.search, self.problem, state.belief
        size = problem.height + np.count_nonzero(self.tally.counts)
        sides, own = state.sides(problem.height), problem.squares()
        at_zero, plain = search.mix.total(own)[0], problem.with_ridge(0)
        method = LeastSquares(plain, search.mix, replace(search.settings, tolerance=0), search.seed)
        for rank in range(max(belief.rank, 1), min(len(sides.values), self.most) + 1):
            if rank * (size - rank) >= self.tally.counts.sum():
                break
            fit = method.start(copies(sides.at_rank(rank).right, len(own)))
            for _ in range(PATIENCE):
                before, fit = fit, method.step(fit)
                level = (1 - _FINE) * before.squares[0] < fit.squares[0] < before.squares[0]
                if level or method.settled(before, fit):
                    break
            if fit.squares[0] <= _MET * at_zero:
                found = Sides.of(fit.gram[0], fit.factor[0])
                loadings = found.right * np.sqrt(found.values / problem.height)
                return _of_exact(loadings, belief, self.tally)
        return None


def _initial(
    search: Search, problem: Elimination, offsets: bool, robust: bool
) -> tuple[Tally, Belief, list[Array], Array]:
    """The tally, the belief that a column is just its mean and noise, and the credence and loss."""
    mix, sites = search.mix, problem.sites
    counts = problem.counts(mix)
    unit = counts.sum() / problem.weight
    steps = noise.steps_between_ties(problem, mix, counts) if robust else 0 * counts
    credence = noise.first_credence(problem, mix, counts, steps) if robust else problem.ones()
    kept = [site.weights * (own == 1) for site, own in zip(sites, credence, strict=True)]
    weights = problem.by_column(mix, kept) + TINY
    centres, totals = problem.about_means(mix, kept, weights)
    totals[totals <= 1e-28 * weights * centres**2] = 0  # which is the rounding of the means
    seen, varied = weights > TINY, (totals > 0) & (centres != 0)
    if varied.any():  # in mixed units, the size of a lone entry is all that tells its column's
        ratio = np.median(totals[varied] / (counts[varied] - 1).clip(1) / centres[varied] ** 2)
        totals = np.where(counts == 1, ratio * centres**2, totals)
    variances = noise.pooled_variances(totals, (counts - 1).clip(1))
    mean = np.average(centres[seen], weights=1 / variances[seen])
    belief = Belief(
        moments=moments_of(np.tile([1.0, 0.0], (len(counts), 1))),
        centres=np.where(seen, centres, mean),
        noise=variances,
        mean=np.array([mean]),
        covariance=np.array([[np.mean((centres - mean)[seen] ** 2 / variances[seen]) + unit]]),
        offsets=np.array(variances[seen].min() * unit * (0.5 if offsets else FLOOR)),
        outlying=np.array(_FIRST_OUTLYING * robust),
        leeway=np.array(1.0),
    )
    losses = [s.weights @ (s.values - centres.take(s.columns)) ** 2 for s in sites]
    tally = Tally(counts, steps, offsets, unit, variances)
    return tally, belief, credence, problem.loss_unit * np.array(losses)


def _continued(first: Belief, earlier: Posterior, tally: Tally, most: int) -> Belief:
    """The columns of an earlier fit. New ones begin with their mean and their variance."""
    known, size = earlier.noise > 0, earlier.columns.shape[1]
    rank = min(size - 2, most)
    kept = np.eye(size)[:, [*range(rank), size - 2, size - 1]]
    moments = transformed(moments_of(earlier.columns, earlier.column_spreads), kept)
    variances = np.where(known, earlier.noise / tally.unit, first.noise)
    belief = first._replace(noise=variances).widened(earlier.columns[:, :rank], tally.counts)
    return belief._replace(
        moments=np.where(known[:, None], moments, belief.moments),
        centres=np.where(known, earlier.centres, first.centres),
        offsets=earlier.row_offsets if tally.offsets else first.offsets,
        outlying=first.outlying and np.array(max(earlier.outlying, 1 / tally.counts.sum())),
        leeway=earlier.leeway,
    ).with_its_own_prior(tally)


def _of_exact(loadings: Array, belief: Belief, tally: Tally) -> Belief:
    """The belief in a table of these components alone, with next to no noise."""
    squares = np.sum(loadings**2, axis=1)
    variances = FLOOR * (squares + FLOOR * squares.mean()) / tally.unit
    empty = belief._replace(
        moments=moments_of(np.tile([1.0, 0.0], (len(squares), 1))),
        centres=0 * squares,
        noise=variances,
        mean=np.zeros(1),
        covariance=np.full((1, 1), tally.unit),
        offsets=np.array(1e-3 * variances[tally.counts > 0].min() * tally.unit),
    )
    return empty.widened(loadings, tally.counts)
