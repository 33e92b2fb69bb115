"""Whether some sites contradict the others, or only have more noise.

A site with more noise is fitted best at a lower weight, and then its residuals are random. One that
measures something else keeps residuals with a pattern, which another matrix would remove.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import TINY, Array, gaussian
from dmsense_mpi.engine.trials import Trials
from dmsense_mpi.errors import Diagnostic, listed
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.results.membership import typed_without
from dmsense_mpi.sensing.losses import Likelihood, Robust
from dmsense_mpi.sensing.measurements import Counts
from dmsense_mpi.sensing.problem import Problem

_SUSPICIOUS, _CERTAIN = 1e-2, 1e-4  # the chance that noise gives any site such a pattern
_FEW_SIGNS, _MANY_SIGNS = 4, 32  # draws of random signs, for a suspicion and for a verdict
# Outliers of one sign leave every site a faint pattern. One that takes more measurements than this
# to show is too faint to be a contradiction.
_TELLING_COUNT = 1000
_UNEVEN = 1.3  # a site's squared residuals over the others', that are worth a look
_FAR = 3.0  # a site's residuals, in units of the others'. Less than that hardly bends a fit.
_FAR_AMONG_UNLIKE = 15.0  # where each site measures a matrix of its own, such as its sample's
_MUCH = 0.25  # of its signal, where no others show how far such matrices may differ
_USELESS = 0.5  # of its signal
_MOST_SUSPECTS = 4
_ROUNDS = 6  # of fitting and reweighting
_FIRST_WEIGHT, _LEAST_WEIGHT = 1e-3, 1e-8  # of a suspect
_PROBES = 4
_SOUND, _SOUND_SQUARE = 0.8, 1.64  # a quantile, and that of the square of a normal number
_MEDIAN_SQUARE = 0.455


class _Levels(NamedTuple):
    """An entry for each of all m sites."""

    counts: Array  # of independent measurements
    misfit: Array  # the mean weighted square of a residual
    signal: Array  # and of a prediction
    bulk: Array  # that of most residuals: less than `misfit` beside outliers that the loss resists

    def usual(self, values: Array) -> float:
        """The highest among the half of the measurements with the lowest."""
        order = np.argsort(values, kind="stable")
        sums = self.counts[order].cumsum()
        return float(values[order][np.searchsorted(sums, sums[-1] / 2)])


class Contradiction(NamedTuple):
    sites: list[int]
    ratio: float  # of their residuals to the others'
    outvoted: bool  # whether the others are more

    def diagnostic(self, topology: Topology) -> Diagnostic:
        labels, one = listed([*map(topology.label, self.sites)]), len(self.sites) == 1
        flags = typed_without([topology.names[site] for site in self.sites])
        times = f"{self.ratio:.2g} times" if self.ratio < 1e3 else "over 1,000 times"
        doubt = "" if self.outvoted else " The data do not tell which side is right."
        return Diagnostic(
            "site_contradicts",
            f"{labels} contradict{'s' * one} the other sites, and bend{'s' * one} the fit. A fit "
            f"of the others misses {'its' if one else 'their'} data {times} as far as their own, "
            f"and in a pattern that noise does not give.{doubt} Check the units, the calibration "
            f"and the order of the rows there, or run again with {flags}.",
        )


def contradiction(trials: Trials, problem: Problem, estimate: Array) -> Contradiction | None:
    """All agents come to the same. If the measurements are linear in Z, any rank may be tried."""
    sites, linear = _Sites(trials, problem.with_ridge(0)), trials.holding.plan.application.linear
    levels = sites.levels(estimate)
    measuring = np.count_nonzero(levels.counts)
    if (
        measuring < 2
        or not levels.misfit.any()
        or not sites.suspicious(estimate, levels, problem.ridge)
    ):
        return None

    sites.in_common_units(estimate)
    suspects = np.argsort(-levels.misfit / sites.gains, kind="stable")
    found, explained = sites.without([suspects[0]], estimate)
    # A rank that is too low for all can feign a contradiction, or hide one.
    if linear and (found or sites.lack_a_column(estimate)):
        worst = found.sites if found else [suspects[0]]
        found, explained = sites.without(worst, estimate, afresh=True)
    if explained or (found and found.outvoted):
        return found
    # A site with much of the data may fit best, and leave the estimate a poor start for the others.
    strongest = (levels.counts * sites.gains).argmax()
    in_turn = [*dict.fromkeys([suspects[0], strongest, *suspects[:measuring]])]
    for suspect in in_turn[:_MOST_SUSPECTS]:
        other, explained = sites.without([suspect], estimate, afresh=linear)
        if other and other.outvoted:
            return other
        if explained:
            break
        found = found or other
    return found


class _Sites:
    """Arrays by site are the same on all agents."""

    gains: Array  # of each site: the mean weighted square of its measurements of random matrices

    def __init__(self, trials: Trials, problem: Problem) -> None:
        self._trials, self._problem, self._search = trials, problem, trials.search
        self._pooled, self._here = self._search.pooled(problem), list(self._search.mix.agents)
        self.counted, self._shares = (
            trials.holding.totals.counted,
            [site.fitted for site in trials.holding.sites],
        )
        if self.counted:  # their noise is known, under whatever loss they were fitted
            self._problem = problem.with_losses(
                [Likelihood(f.observed, f.weights) for f in problem.losses]
            )

    def suspicious(self, estimate: Array, levels: _Levels, ridge: float) -> bool:
        """Whether the fit's residuals are uneven, or large, or have a pattern."""
        others = levels.counts * (levels.misfit < levels.misfit.max())
        if levels.misfit.max() * others.sum() > _UNEVEN * others @ levels.misfit:
            return True
        if ridge:  # it shrinks the fit, which leaves a pattern at every site
            return False
        if not self.counted and levels.counts @ (levels.misfit - _USELESS**2 * levels.signal) > 0:
            return True
        chances = self.chances(estimate, levels, _FEW_SIGNS)
        return bool(chances.min() * len(chances) < _SUSPICIOUS)

    def lack_a_column(self, estimate: Array) -> bool:
        column = self._pooled.best_column(estimate, self._search.shared_stream)
        return self._pooled.evidence(estimate, column.added_to(estimate)).beyond_noise

    def in_common_units(self, estimate: Array) -> None:
        """Counts have no units, and their weights are as their noise is."""
        rng, problem = self._search.shared_stream, self._problem
        probes = gaussian(rng, (_PROBES, *estimate.shape), estimate.dtype)
        responses = zip(*map(self._pooled.measure, probes), strict=True)
        own = zip(problem.losses, responses, problem.independent, strict=True)
        gains = self._by_site([np.var(r, axis=0) @ f.weights / max(n, 1) for f, r, n in own])
        self.gains = np.where((gains > 0) & (not self.counted), gains / (gains.max() or 1), 1)

    def levels(self, factor: Array) -> _Levels:
        own, fits = [], (self._shares, self._problem.losses, self._pooled.measure(factor))
        for share, loss, predicted, count in zip(*fits, self._problem.independent, strict=True):
            squares = (loss.weights * (predicted - loss.observed) ** 2)[loss.weights > 0]
            misfit, signal, bulk = squares.sum(), loss.weights @ predicted**2, np.inf
            if self.counted and isinstance(share, Counts):
                misfit, count = share.deviation(predicted)
                signal = count
            elif isinstance(loss, Robust) and len(squares):  # which is not to go by its outliers
                misfit = np.quantile(squares, _SOUND) / _SOUND_SQUARE * len(squares)
                bulk = np.median(squares) / _MEDIAN_SQUARE * len(squares)
            own.append((count, *np.divide([misfit, signal, min(bulk, misfit)], max(count, 1))))
        return _Levels(*np.nan_to_num(self._by_site(own)).T)

    def without(
        self, suspects: Sequence[Any], factor: Array, afresh: bool = False
    ) -> tuple[Contradiction | None, bool]:
        """Fit with little weight on these sites, and then with the weights that the fits show.

        With any contradiction that this shows, gives whether noise explains all residuals.
        """
        trusted = ~np.isin(np.arange(len(self.gains)), suspects)
        weights = np.where(trusted, 1, _FIRST_WEIGHT)
        if afresh:
            found = self._trials.searched(self._weighted(1.0 * trusted))
            factor = factor if found is None else found
        for _ in range(_ROUNDS):
            factor = self._trials.descended(self._weighted(weights), factor)
            levels = self.levels(factor)
            noise = levels.misfit / self.gains + TINY
            left = self._noise_left(levels, trusted, factor)
            usual = levels._replace(counts=levels.counts * trusted).usual(noise) / (left or 1)
            before, weights = weights, np.clip(usual / noise, _LEAST_WEIGHT, 1)
            trusted = weights > _FAR**-2
            if (np.abs(np.log(weights / before)) < 1).all():
                break

        # A site of large values may have large residuals because the rank is too low for all.
        relative = levels.misfit / (levels.signal + TINY)
        others = levels._replace(counts=levels.counts * trusted).usual(relative) / (left or 1)
        far = ~trusted & (levels.bulk > _FAR**2 * others * levels.signal)
        # Few sites are so noisy that their values say nothing. There a weaker pattern is enough.
        useless = far & (relative > _USELESS**2) & (relative > _FAR**4 * others)
        chances = self.chances(factor, levels, _MANY_SIGNS)
        for site in np.flatnonzero(useless & (chances * far.sum() >= _SUSPICIOUS)).tolist():
            chances[site] = min(chances[site], self._chance_of_its_own_fit(site, factor, levels))
        named = far & (chances * far.sum() < np.where(useless, _SUSPICIOUS, _CERTAIN))
        if np.count_nonzero(witnesses := trusted & (levels.counts > 0)) < 2:
            named &= (relative > _MUCH**2) | self.counted
        elif not self.counted and chances[witnesses].min() * witnesses.sum() < _SUSPICIOUS:
            named &= relative > _FAR_AMONG_UNLIKE**2 * others
        if not (named.any() and self._noise_left(levels, trusted, factor)):
            doubtful = useless | (far & (chances * far.sum() < _SUSPICIOUS))
            return None, not doubtful.any() and chances.min() * len(chances) > _CERTAIN
        ratio = float(np.sqrt(noise[named].min() / usual))
        outvoted = 2 * named.sum() < np.count_nonzero(levels.counts)
        return Contradiction(np.flatnonzero(named).tolist(), ratio, bool(outvoted)), False

    def _chance_of_its_own_fit(self, site: int, factor: Array, levels: _Levels) -> float:
        """That noise lets a fit of this site alone remove so much of its residuals: an F-test."""
        from scipy.special import fdtrc

        unknowns = self._problem.model.unknowns(factor.shape[1], np.iscomplexobj(factor))
        spare, linear = levels.counts[site] - unknowns, self._trials.holding.plan.application.linear
        # One unknown can remove a single entry's residual, however large.
        if self.counted or spare < 1 or not (linear and self._problem.design.dense):
            return 1.0
        alone = self._trials.searched(
            self._weighted(1.0 * (np.arange(len(self.gains)) == site)), factor
        )
        after = self.levels(factor if alone is None else alone).misfit[site] + TINY
        chance = fdtrc(unknowns, spare, max(levels.misfit[site] / after - 1, 0) * spare / unknowns)
        return float(chance * _SUSPICIOUS / _CERTAIN)  # uneven noise makes that test too eager

    def _weighted(self, weights: Array) -> Problem:
        pairs = zip(self._problem.losses, (weights / self.gains)[self._here], strict=True)
        return self._problem.with_weights([loss.weights * weight for loss, weight in pairs])

    def chances(self, factor: Array, levels: _Levels, draws: int) -> Array:
        """For each site, that noise gives its residuals.

        The noise of counts is the same at all sites, so for those it is enough to be too large.
        """
        if self.counted:
            return _excess(levels)
        own = enumerate(zip(self._pooled.measure(factor), self._search.random_streams, strict=True))
        return self._by_site(
            [_chance(self._problem, k, factor, p, draws, rng) for k, (p, rng) in own]
        )

    def _noise_left(self, levels: _Levels, trusted: Array, factor: Array) -> float:
        """The share of the trusted sites' noise in their residuals, if those are small by luck."""
        from scipy.special import chdtri

        unknowns = self._problem.model.unknowns(factor.shape[1], np.iscomplexobj(factor))
        count = levels.counts @ trusted
        return float(chdtri(count - unknowns, 1 - _SUSPICIOUS) / count) if count > unknowns else 0.0

    def _by_site(self, own: Sequence[Any]) -> Array:
        values = np.array(own, float)
        spread = np.zeros((1, self._pooled.agents, *values.shape[1:]))
        spread[0, self._here] = values
        return self._pooled.total(spread)


def _excess(levels: _Levels) -> Array:
    """For each site, the chance of its misfit if it had twice the usual variance."""
    from scipy.special import chdtrc

    return chdtrc(
        levels.counts.clip(1),
        levels.counts * levels.misfit / (2 * levels.usual(levels.misfit) + TINY),
    )


def _chance(
    problem: Problem, k: int, factor: Array, predicted: Array, draws: int, rng: Generator
) -> float:
    """That random residuals show as much of a pattern as those of the k-th agent held here.

    One pattern is a gain or an offset. Any other shows in a gradient that is longer than it would
    be if the residuals had random signs.
    """
    from scipy.special import chdtrc, fdtrc

    loss, operator = problem.losses[k], problem.operators[k]
    roots = np.sqrt(loss.weights)
    residuals, count = roots * (loss.observed - predicted), np.count_nonzero(roots)
    if isinstance(loss, Robust):  # outliers count as far as they pull
        residuals *= 2 * loss.curvature(predicted) / np.where(roots > 0, loss.weights, 1)
    if count < 4 or not np.isfinite(residuals).all() or not residuals.any():
        return 1.0
    axes, sizes, _ = np.linalg.svd(
        np.column_stack([_unit(roots * predicted), _unit(roots)]), full_matrices=False
    )
    axes = axes[:, sizes > ROUNDING * sizes[0]]
    along = axes.T @ residuals
    rest = residuals - axes @ along
    # Each residual stands for its own noise, so that this holds for noise of any uneven size.
    spread = axes * (rest / np.sqrt((1 - np.square(axes).sum(axis=1)).clip(ROUNDING)))[:, None]
    variances, turn = np.linalg.eigh(spread.T @ spread)
    least = ROUNDING * variances[-1] + (ROUNDING * np.linalg.norm(residuals)) ** 2
    wald = np.mean((along @ turn) ** 2 / variances.clip(least))

    def squared_gradient(slopes: Array) -> float:
        gradient = operator.loss_and_gradient(factor, loss.through(lambda p: (0.0, slopes)))[1]
        return float(np.vdot(gradient, gradient).real)

    slopes = roots * rest / (np.abs(roots * rest).max() or 1)
    random = [squared_gradient(slopes * rng.choice([-1.0, 1.0], len(slopes))) for _ in range(draws)]
    mean = np.mean(random) + TINY
    # Those squares are about chi-squared. Few draws tell their spread poorly, so it is widened.
    freedom = max(1.0, 2 / ((1 + 16 / draws) * np.var(np.array(random) / mean, ddof=1) + TINY))
    if draws == _FEW_SIGNS and isinstance(loss, Robust):
        wald *= min(_TELLING_COUNT / count, 1)
    longer = chdtrc(
        freedom, freedom * squared_gradient(slopes) / mean / (1 + 2 / (freedom * draws) ** 0.5)
    )
    return 2 * float(min(fdtrc(len(along), count - len(along), wald), longer))


def _unit(vector: Array) -> Array:
    return vector / (np.linalg.norm(vector) or 1)
