"""The strategy at a given ridge: descend, test optimality, and try to do better."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from dmsense_mpi.applications.tables.directions import Sides, directions, random_start
from dmsense_mpi.applications.tables.elimination import Elimination
from dmsense_mpi.applications.tables.learning import learned
from dmsense_mpi.applications.tables.least_squares import LeastSquares, RidgeState, columns_of
from dmsense_mpi.arrays import Array, copies
from dmsense_mpi.methods.certificate import beyond_noise, lowest_eigenpair, rank_too_low
from dmsense_mpi.methods.strategies import PATIENCE, Descent, Search, Strategy, Verdict
from dmsense_mpi.methods.strategies.challenge import LOWER

_MET = 1e-16  # the squared residuals of a fit that meets the data, as a share of theirs
_ROUNDING = 1e-24  # and the square of a singular value of them
_NOISE = 1.1  # such a value, over the largest that noise has, below which it may be chance
_SLACK = 1e-5  # of the ridge, by which a singular value of the residuals may pass it
_ROUGH = 3e-3  # the tolerance of a trial, as a share of the misfit
_EASY = 30  # iterations. A descent that needs more has a landscape in which starts matter.
_SPARE = 1e-3  # the size of a column that is added to a start, beside the others


def ridged(search: Search, problem: Elimination, given: Array | None) -> Strategy[Verdict]:
    """`given` holds columns to start from, in any number."""
    fits, choosing = _Fits(search, problem), search.settings.rank == "auto"
    rank, spectral = search.settings.columns, False
    if given is not None:
        start = fits.widened(given, given.shape[1] if choosing else rank)
    elif choosing or not problem.ridge:
        start = yield from fits.bayesian_start()
    else:
        start, spectral = fits.spectral_start(rank), True
    fit = yield from fits.descend(start, patience=_EASY if spectral else None)
    easy = spectral and fits.at_rest
    if not fits.at_rest:
        other = yield from fits.descend((yield from fits.bayesian_start(fit)), fit, rough=True)
        fit = yield from fits.descend(min(fit, other, key=_objective).factor[0])

    while not fits.meets(fit):
        factor, residuals = fits.cut(fit), fits.residuals(fit)
        if (column := fits.best_column(factor, residuals)) is None:
            break
        start = np.hstack([factor, column])
        if factor.shape[1] < min(rank, fits.highest_rank):  # there is room for it
            if not _lower(wider := (yield from fits.descend(start, fit)), fit):
                return Verdict(fit.factor, optimality="local")
            fit = wider
            continue
        if easy and not fits.stands_out(column, residuals):
            return Verdict(fit.factor, optimality="local")

        # Try one more column, and then the strongest ones of that fit.
        wider = yield from fits.descend(start, fit, rough=True)
        if (helps := fits.beyond_noise(fit, wider)) and choosing:
            fit = yield from fits.descend(wider.factor[0])
            continue
        trial = yield from fits.descend(fits.cut(wider, factor.shape[1]), fit, rough=True)
        if not _lower(trial, fit):
            warning = rank_too_low(rank, rank + 1, 1 - _objective(wider) / _objective(fit))
            return Verdict(fit.factor, optimality="local", warnings=[warning] * helps)
        fit = yield from fits.descend(trial.factor[0])
    return Verdict(fit.factor, optimality="global")


def _lower(state: RidgeState, other: RidgeState) -> bool:
    return _objective(state) < LOWER * _objective(other)


def _objective(state: RidgeState) -> float:
    return float(state.objective[0])


@dataclass
class _Fits:
    search: Search
    problem: Elimination
    at_rest: bool = False  # whether the last descent has ended so

    def __post_init__(self) -> None:
        self._mix, sites = self.search.mix, self.problem.sites
        own = np.column_stack([self.problem.squares(), [len(site.values) for site in sites]])
        self._at_zero, self._count = self._mix.total(own)[0]
        self._weights = [site.weights for site in sites]
        self.highest_rank = min(self.problem.height, self.problem.dimension)

    def descend(
        self,
        start: Array,
        best: RidgeState | None = None,
        rough: bool = False,
        patience: int | None = None,
    ) -> Strategy[RidgeState]:
        """`best` is the answer meanwhile. A `rough` descent only has to be compared with it."""
        tolerance, stack = self.search.tolerance, copies(start, len(self.problem.sites))
        if rough and best and tolerance:
            misfit = (best.squares[0] / self._at_zero) ** 0.5
            tolerance, patience = max(tolerance, _ROUGH * misfit), PATIENCE
        fit = yield Descent(
            self.problem,
            stack,
            tolerance,
            patience if tolerance else None,
            method=LeastSquares,
            remembered=True,
            best=best.factor if best else None,
        )
        self.at_rest = fit.at_rest
        return cast(RidgeState, fit.state)

    def bayesian_start(self, best: RidgeState | None = None) -> Strategy[Array]:
        """The Bayesian fit seldom ends in a poor minimum, and has no more rank than it needs."""
        named, standby = self.search.settings.rank, best.factor if best else None
        state = yield from learned(self.search, self.problem, best=standby)
        sides = state.sides(self.problem.height)
        count = named if isinstance(named, int) else state.belief.rank
        return sides.at_rank(max(min(count, len(sides.values)), 1)).right

    def spectral_start(self, rank: int) -> Array:
        problem, count = self.problem, min(rank, self.highest_rank)
        values = [site.values for site in problem.sites]
        start = random_start(problem, count, self.search.shared_stream)
        loadings = directions(problem, self._mix, values, self._weights, start).loadings
        return Sides.of(problem.height * np.eye(count), loadings).at_rank(count).right

    def widened(self, factor: Array, rank: int) -> Array:
        """The factor at this rank. What it lacks is drawn small, since a 0 would stay 0."""
        axes = np.linalg.svd(factor, full_matrices=False).Vh.T
        factor = factor if factor.shape[1] <= rank else factor @ axes[:, :rank]
        factor = np.pad(factor, [(0, 0), (0, rank - factor.shape[1])])
        size = _SPARE * np.linalg.norm(factor) / factor.size**0.5
        draw = size * random_start(self.problem, rank, self.search.shared_stream)
        return np.where(factor.any(axis=0) & np.any(factor, 1, keepdims=True), factor, draw)

    def cut(self, state: RidgeState, rank: int | None = None) -> Array:
        """Its strongest components: so many, or all that the ridge has left."""
        sides = Sides.of(state.gram[0], state.factor[0])
        alive = np.count_nonzero(sides.values**2 > _MET * self._at_zero)
        return sides.right[:, :alive] if rank is None else sides.at_rank(rank).right

    def meets(self, state: RidgeState) -> bool:
        return not self.problem.ridge and state.squares[0] <= _MET * self._at_zero

    def residuals(self, state: RidgeState) -> list[Array]:
        return self.problem.residuals(self._mix, columns_of(state.factor[0], self.problem.ridge))

    def best_column(self, factor: Array, residuals: list[Array]) -> Array | None:
        """The column to add, or None if the fit with these columns is the best of any rank.

        The objective is convex in Z, with the nuclear norm for the ridge. So that is the case if
        no singular value of the weighted residuals passes the ridge.
        """
        problem, pairs = self.problem, zip(self._weights, residuals, strict=True)
        matrix = problem.matrix(self._mix, [weights * own for weights, own in pairs])
        axes, bound = np.linalg.qr(factor).Q, ((1 + _SLACK) * problem.ridge) ** 2

        def applied(vector: Array) -> Array:
            """On the fit's own axes the singular values equal the ridge, so those are left out."""
            image = matrix.transposed_times(matrix.times(vector - axes @ (axes.T @ vector)))
            return bound * vector - image + axes @ (axes.T @ image)

        start = random_start(problem, 1, self.search.shared_stream)
        lowest, _, vector = lowest_eigenpair(applied, start)
        if not lowest < -_ROUNDING * self._at_zero * problem.weight / self._count:
            return None
        density = problem.weight / (problem.height * problem.dimension)
        return vector * (((bound - lowest) ** 0.5 - problem.ridge) / density) ** 0.5

    def stands_out(self, column: Array, residuals: list[Array]) -> bool:
        """Whether the residuals have a direction, near this one, that noise would not have."""
        found = directions(self.problem, self._mix, residuals, self._weights, column)
        return bool(found.strengths[0] > _NOISE)

    def beyond_noise(self, narrow: RidgeState, wide: RidgeState) -> bool:
        size, ranks = self.problem.height + self.problem.dimension, wide.factor.shape[2]
        few, many = (rank * (size - rank) for rank in (ranks - 1, ranks))
        return beyond_noise(_objective(narrow), _objective(wide), few, many, self._count)
