"""Variational Bayes for a table (Lim and Teh, 2007; Ilin and Raiko, JMLR 2010).

The model is y = l·r + a + b + noise. A row has x = (l, a, 1), and a column v = (r, 1, b). The
rows' l is standard normal, and their offsets a have a variance. The columns' (r, b) are normal
about a common mean, with a covariance that is proportional to the variance of the column's noise.
So a column in other units has the same fit. All those variances are estimated, which takes the
place of a ridge, and a component that the data do not bear out gets the variance 0.

A sweep is one of alternating least squares, in which each x and v also keeps its covariance. As in
iteratively reweighted least squares, an outlier keeps only a share of its weight: its *credence*.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.applications.tables import kernels, noise
from dmsense_mpi.applications.tables.directions import Sides, leading_axes
from dmsense_mpi.applications.tables.elimination import (
    Block,
    Columns,
    Elimination,
    read_only,
    solve,
)
from dmsense_mpi.arrays import CHUNK, TINY, Array, compiled, copies, slices
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.results.posterior import (
    means_in,
    moments_of,
    packed,
    spreads_in,
    triangle,
    unpacked,
    width_of,
)

FLOOR = 1e-12  # of a variance, beside the signal's: sums of squares have no more digits
_ROUNDING = 1e-30  # and beside a column's mean square

# A component's strength is the share of its second moments that its means hold.
_DEAD, _WEAK = 1e-3, 0.05  # below the second it dies if it is also fading
_FADING, _STEADY = 0.9, 0.95  # of its strength in the sweep before

_USUAL_SWEEPS = 10
_EXACT = 1e-10  # the tolerance once the noise is at its floor

_MOST_OUTLYING = 0.3
_FREE_SWEEPS = 15  # after these a credence can only fall, so that it cannot swing for ever


class Tally(NamedTuple):
    """What is known of all sites' entries before any fit."""

    counts: Array  # by column
    steps: Array  # `noise.steps_between_ties`
    offsets: bool  # whether the rows have any
    unit: float  # 1 over the mean weight
    variances: Array | float = 0.0  # by column, about its mean; the usual one if it is constant


class Belief(NamedTuple):
    """The posterior of the columns, and the priors. It is the same on all agents."""

    moments: Array  # of each column's v, whose b has the mean 0
    centres: Array  # the means that have been taken off those
    noise: Array  # by column: the variance at the weight 1
    mean: Array  # (K + 1,), of the prior of (r, b),
    covariance: Array  # and its covariance at the noise 1
    offsets: Array  # the variance of a
    outlying: Array  # the share of outliers: 0 for normal noise
    leeway: Array  # residuals are divided by this before they are judged

    @property
    def rank(self) -> int:
        """K, the number of components."""
        return len(self.mean) - 1

    @property
    def columns(self) -> Columns:
        prior = np.append(np.ones(self.rank), [1 / self.offsets, 0])
        return Columns(self.moments, self.rank + 2, prior, self.centres, self.noise)

    @property
    def loadings(self) -> Array:
        return means_in(self.moments, self.rank + 2)[:, :-2]

    def widened(self, loadings: Array, counts: Array) -> "Belief":
        """With these `loadings` as more components, in front of the others."""
        new, size = loadings.shape[1], self.rank + 2
        means, second = np.hstack([loadings, self.columns.means]), triangle(new + size)[1]
        moments = moments_of(means)
        moments[:, np.flatnonzero(second >= new)] += spreads_in(self.moments, size)
        covariance = np.pad(self.covariance, (new, 0))
        variances = np.mean((loadings**2 / self.noise[:, None])[counts > 0], axis=0)
        covariance[range(new), range(new)] = variances + FLOOR * covariance[-1, -1]
        mean = np.pad(self.mean, (new, 0))
        return self._replace(moments=moments, mean=mean, covariance=covariance)

    def with_its_own_prior(self, tally: Tally) -> "Belief":
        """With the mean and the covariance of its columns as their prior."""
        mean, apart, spread = _scatter(self, tally)
        return _with_prior(self, mean, apart + spread, tally)

    def judged(self, block: Block, tally: Tally) -> tuple[Array, Array]:
        """Each entry's chance of being an outlier, and its new credence."""
        squares, noises, chances, kept = np.empty((4, len(block.values)))
        entries = block.starts, block.columns, block.residuals, block.precisions, block.credence
        moments = block.moments, read_only(self.moments), block.size
        compiled(kernels.leave_out)(*entries, *moments, tally.steps**2 / 4, squares, noises)
        squares /= self.leeway**2
        compiled(kernels.reweigh)(
            block.starts, squares, noises, float(self.outlying), chances, kept
        )
        return chances, kept


@dataclass(frozen=True, eq=False)
class BayesState(State):
    """`factor` holds the columns' r, and zeros for components that have died."""

    moments: Array  # these eight are the `Belief`
    centres: Array
    noise: Array
    mean: Array
    covariance: Array
    offsets: Array
    outlying: Array
    leeway: Array
    credence: list[Array]  # of each entry: the share of its weight that it keeps
    gram: Array  # of the rows' means
    strengths: Array  # of the components
    progress: Array  # (k, 5): the `Progress`

    @property
    def belief(self) -> Belief:
        return Belief(*(getattr(self, name)[0] for name in Belief._fields))

    def sides(self, height: int) -> Sides:
        """The fit of a table with so many rows, on its singular vectors."""
        return Sides.of(height * self.gram[0], self.belief.columns.vectors)

    @property
    def exact(self) -> bool:
        return bool(Progress(*self.progress[0]).exact)


class Progress(NamedTuple):
    """What the last sweep has changed."""

    sweeps: float = 0
    moved: float = np.inf  # the mean square by which the fit of an entry has, in its variances
    drift: float = np.inf  # the root mean square change in the logarithms of those
    exact: float = 0  # 1 if they are all at their floor
    fading: float = 0  # 1 if a component is


@dataclass(frozen=True, eq=False)
class Sweeps(Method[BayesState]):
    """Sweeps from a `belief` until they settle. The tolerance is for `Progress.moved`."""

    objective: Elimination
    tally: Tally
    belief: Belief
    credence: list[Array]
    losses: Array

    unanimous = searches = True

    def start(self, given: Array | None) -> BayesState:
        losses, size = self.losses, self.belief.rank + 2
        gram = np.diag(np.arange(size) != size - 2)
        return self._state(self.belief, losses, self.credence, gram, np.zeros(size - 2), Progress())

    def step(self, state: BayesState) -> BayesState:
        problem, old, before = self.objective, state.belief, Progress(*state.progress[0])
        agents, size = len(problem.sites), old.rank + 2
        sums = np.zeros((agents, problem.dimension, width_of(size) + 1))
        rows, grams = np.zeros((agents, width_of(size))), np.zeros((agents, size, size))
        losses, outliers = np.zeros(agents), np.zeros(agents)
        credence = problem.empty() if old.outlying else state.credence
        for block in problem.solved(self.mix, old.columns, state.credence):
            k, kept = block.site, block.credence
            if old.outlying:
                chances, kept = old.judged(block, self.tally)
                kept = kept if before.sweeps < _FREE_SWEEPS else np.minimum(block.credence, kept)
                credence[k][block.entries] = kept
                outliers[k] += chances.sum()
            block.scatter(block.weights * kept, sums[k])
            losses[k] += problem.loss_unit * block.weights @ block.residuals**2
            rows[k] += block.portions @ block.moments
            grams[k] += block.gram
        sums, rows, gram, outliers = (s[0] for s in self.mix.total(sums, rows, grams, outliers))

        entries = self.tally.counts.sum()
        share = min((outliers + 1) / entries, _MOST_OUTLYING) if old.outlying else 0.0
        new, moved, exact = _with_columns_from(
            sums, old._replace(outlying=np.array(share)), self.tally
        )
        rows, gram = unpacked(rows, size) / problem.height, gram / problem.height
        strengths, earlier = _strengths(new, rows, gram, self.tally), state.strengths[0]
        alive = (strengths > _DEAD) & ((strengths > _WEAK) | (strengths > _FADING * earlier))
        fading = (strengths < _STEADY * earlier).any()
        new, gram = _in_standard_form(new, rows, gram, np.flatnonzero(alive), self.tally)
        strengths = _strengths(new, np.eye(len(gram)), gram, self.tally)
        drift = np.sqrt(self.tally.counts @ np.log(new.noise / old.noise) ** 2 / entries)
        progress = Progress(before.sweeps + 1, moved, drift, exact, fading)
        return self._state(new, losses, credence, gram, strengths, progress)

    def settled(self, before: BayesState, after: BayesState) -> bool:
        now, tolerance = Progress(*after.progress[0]), self.settings.tolerance
        if now.exact:
            return now.moved < min(tolerance, _EXACT) * max(now.sweeps / _USUAL_SWEEPS, 1) ** 2
        # A fit that still creeps after many sweeps has nothing to gain from more.
        still = now.moved < tolerance * max(now.sweeps / _USUAL_SWEEPS, 1) ** 2
        return now.sweeps >= 2 and still and now.drift**2 < tolerance and not now.fading

    def _state(
        self,
        belief: Belief,
        losses: Array,
        credence: list[Array],
        gram: Array,
        strengths: Array,
        progress: Progress,
    ) -> BayesState:
        factor = np.pad(belief.loadings, [(0, 0), (0, self.settings.columns - belief.rank)])
        common = {"factor": factor, "gram": gram, "strengths": strengths, "progress": progress}
        stacks: dict[str, Any] = {
            name: copies(np.asarray(each, float), len(losses))
            for name, each in (common | belief._asdict()).items()
        }
        return BayesState(loss=losses, credence=credence, **stacks)


def _with_columns_from(sums: Array, old: Belief, tally: Tally) -> tuple[Belief, float, bool]:
    """The new columns and noise, by how much they have moved the fit, and whether that is exact."""
    rank, counts, size = old.rank, tally.counts, old.rank + 2
    free, (first, second) = [*range(rank), rank + 1], triangle(size)
    twice, count = 2.0 - (first == second), len(first)
    roots = np.sqrt(np.diag(old.covariance))
    precision = np.zeros((size, size))
    inverse = np.linalg.inv(old.covariance / np.outer(roots, roots)) / np.outer(roots, roots)
    precision[np.ix_(free, free)] = inverse
    prior = np.tile(np.insert(old.mean, rank, 0), (len(sums), 1))
    prior[:, -1] -= old.centres

    moments, squares, moved = np.empty_like(old.moments), np.empty(len(sums)), np.empty(len(sums))
    for chunk in slices(len(sums), CHUNK // 4):
        own, variances = sums[chunk], old.noise[chunk, None]
        system = own[:, :-1] + np.hstack(
            [np.tile(packed(precision), (len(own), 1)), prior[chunk] @ precision]
        )
        new = moments[chunk] = solve(system / variances, size, size - 2, 1.0)
        grams, step = own[:, :count] * twice, means_in(new - old.moments[chunk], size)
        squares[chunk] = own[:, -1] + np.vecdot(grams, new[:, :count])
        squares[chunk] -= 2 * np.vecdot(own[:, count:-1], new[:, count:])
        moved[chunk] = np.vecdot(grams, step[:, first] * step[:, second])

    # Centre each column anew, so that no sum has to cancel an offset.
    shifts = moments[:, -1].copy()
    moments[:, count - 1] -= shifts**2
    moments[:, count - size : count - 1] -= shifts[:, None] * moments[:, count:-1]
    moments[:, -1], centres = 0, old.centres + shifts

    # A column's noise is also the unit of its loadings, so those have a say in it.
    loadings, among = moments[:, count : count + rank], np.linalg.inv(old.covariance[:-1, :-1])
    pull = moments[:, : width_of(rank) - rank] @ (packed(among) * twice[: width_of(rank) - rank])
    pull += (old.mean[:-1] - 2 * loadings) @ among @ old.mean[:-1]
    signal = moments[:, np.flatnonzero(first == second)[:rank]].sum(axis=1) + old.offsets
    floor = FLOOR * signal + _ROUNDING * (centres**2 + tally.variances) + TINY**0.25
    weight = sums[:, count - 1]
    squares = np.maximum(squares, floor * weight)
    exact = bool((squares <= 4 * floor * weight).all())
    variances = noise.pooled_variances(squares + pull.clip(0), np.where(counts, counts + rank, 0))
    variances *= np.sum(squares / variances) / counts.sum()
    belief = old._replace(moments=moments, centres=centres, noise=variances)
    return belief, float(np.sum(moved / old.noise) / counts.sum()), exact


def _scatter(belief: Belief, tally: Tally) -> tuple[Array, Array, Array]:
    """The mean of the columns' v, and the covariance of their means and their mean covariance.

    Each counts in the unit of its noise. Where the rows have no offsets, the mean of r is 0.
    """
    size, seen = belief.rank + 2, tally.counts > 0
    precisions, columns = seen / belief.noise / seen.sum(), belief.columns
    total = unpacked(precisions @ belief.moments, size)
    spread, vectors = total - columns.means.T * precisions @ columns.means, columns.vectors
    mean = precisions @ vectors / precisions.sum()
    mean[:-2] *= tally.offsets
    return mean, (vectors - mean).T * precisions @ (vectors - mean), spread


def _strengths(belief: Belief, rows: Array, gram: Array, tally: Tally) -> Array:
    _, apart, spread = _scatter(belief, tally)
    apart, spread, rows, gram = (np.diag(each)[:-2] for each in (apart, spread, rows, gram))
    return apart / (apart + spread) * gram / rows


def _in_standard_form(
    belief: Belief, rows: Array, gram: Array, alive: Array, tally: Tally
) -> tuple[Belief, Array]:
    """The same fit with the best priors, and with only the components that are `alive`.

    Rows and columns can trade any linear map. Sweeps would find the best one very slowly, so it is
    taken here: the one that gives the rows their prior, and the loadings a diagonal covariance.
    `rows` is the mean of E[x x^T], and `gram` that of E[x] E[x]^T, which is given in the new form.
    """
    old, rank, seen = belief.rank, len(alive), tally.counts > 0
    mean, apart, spread = _scatter(belief, tally)

    # All that a dead component adds is its mean loading, which is an offset of the rows.
    cut = np.eye(old + 2)[[*alive, old, old + 1]]
    cut[rank, :old] = np.where(np.isin(range(old), alive), 0, mean[:old])
    rows, gram = cut @ rows @ cut.T, cut @ gram @ cut.T

    # Regress each of 1, l and a on those before it: x = turn x', and so v' = turn^T v.
    order = np.ix_(*[np.roll(range(rank + 2), 1)] * 2)
    turn = np.zeros((rank + 2, rank + 2))
    turn[order] = np.linalg.cholesky(
        (rows + FLOOR * np.diag(np.diag(rows)) * np.append(np.ones(rank + 1), 0))[order]
    )
    offsets = turn[rank, rank] ** 2
    turn[rank, rank] = 1
    turn[rank] = turn[rank] if tally.offsets else np.eye(rank + 2)[rank]
    kept = np.eye(old + 2)[:, [*alive, old, old + 1]]
    whole = turn.T @ kept.T @ (apart + spread) @ kept @ turn
    turn[:, :rank] = turn[:, :rank] @ leading_axes(whole[:rank, :rank])[1]
    gram, turn = np.linalg.solve(turn, np.linalg.solve(turn, gram).T), kept @ turn

    least = 1e-3 * belief.noise[seen].min() * tally.unit
    belief = belief._replace(
        moments=transformed(belief.moments, turn),
        offsets=np.array(max(offsets, least) if tally.offsets else FLOOR * least),
    )
    return _with_prior(belief, mean @ turn, turn.T @ (apart + spread) @ turn, tally), gram


def _with_prior(belief: Belief, mean: Array, covariance: Array, tally: Tally) -> Belief:
    """The belief with the prior that this mean and covariance of the columns' v give."""
    rank = len(mean) - 2
    free = [*range(rank), rank + 1]
    covariance = covariance[np.ix_(free, free)]
    if not tally.offsets or np.count_nonzero(tally.counts) < 2 * len(mean):
        covariance[-1, :-1] = covariance[:-1, -1] = 0  # too few columns to regress b on r
    signal = np.trace(covariance[:-1, :-1]) + tally.unit
    covariance[-1, -1] += FLOOR * (signal + covariance[-1, -1])
    covariance[range(rank), range(rank)] += 1e-3 * FLOOR * signal
    return belief._replace(mean=mean[free], covariance=covariance)


def transformed(moments: Array, turn: Array) -> Array:
    """The moments of turn^T v, from those of v."""
    size, kept = turn.shape
    found, count = np.empty((len(moments), width_of(kept))), width_of(kept) - kept
    for chunk in slices(len(moments), max(2**15 // size**2, 1)):
        half = (unpacked(moments[chunk], size).reshape(-1, size) @ turn).reshape(-1, size, kept)
        found[chunk, :count] = packed((half.mT.reshape(-1, size) @ turn).reshape(-1, kept, kept))
    found[:, count:] = means_in(moments, size) @ turn
    return found
