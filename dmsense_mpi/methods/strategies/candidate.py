"""A fit of `auto`, what the agents can find out about it, and the descents that go on from it."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import TINY, Array, gaussian, inner
from dmsense_mpi.methods.certificate import Column
from dmsense_mpi.methods.gauss_newton import GaussNewton
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.methods.scales import Imbalance, imbalance_at
from dmsense_mpi.methods.starts import leading_axes
from dmsense_mpi.methods.strategies import PATIENCE, Descent, Fit, Strategy
from dmsense_mpi.methods.units import MIXED_TERMS, accuracy_for, equilibrated, in_mixed_units
from dmsense_mpi.sensing.losses import Loss, Relative
from dmsense_mpi.sensing.problem import Problem

_RESOLUTION = 100.0  # the misfit that a descent may leave on noiseless data, in tolerances
_ROUGHEST = 1e-4  # and at most this
_ENTRYWISE = 1e4  # the error of an entry at its own scale, in units of that misfit
_FINEST = 2e-15  # the misfit that rounding alone may leave
_TRIED = 0.1  # the length of a column that is only a try, as a share of ‖U‖_F


def resolution_at(tolerance: float) -> float:
    return min(_RESOLUTION * max(tolerance, ROUNDING), _ROUGHEST)


class _Sums(NamedTuple):
    """How well a factor fits one agent's data, or the mean of that over all."""

    loss: float
    loss_at_zero: float
    residuals: float  # the weighted sum of their squares
    values: float  # and of the squares of y
    unmet: float  # 1 if the misfit is above a limit, in sum or for most measurements
    independent: float  # measurements
    lost: float  # 1 if a value that is not 0 is missed by half of itself

    @classmethod
    def of(cls, loss: Loss, predicted: Array, limit: float, independent: int) -> "_Sums":
        y, used = loss.observed, loss.weights * loss.observed != 0
        residuals, values = loss.weights @ (predicted - y) ** 2, loss.weights @ y**2
        errors = np.abs(predicted[used] / y[used] - 1)
        unmet = not residuals <= limit**2 * values or 2 * np.sum(errors > limit) > len(errors)
        losses, lost = (loss(predicted)[0], loss(0 * predicted)[0]), (errors > 0.5).any()
        return cls(*losses, residuals, values, unmet, independent, lost)


class Candidate:
    """Factors here have shape (d, r), and are the same on all agents."""

    def __init__(self, fit: Fit, began: float = np.inf, reweighted: bool = False) -> None:
        self.search, self.descent, self.pooled = fit.search, fit.descent, fit.pooled
        self.problem, self.at_rest = fit.descent.problem, fit.at_rest
        self.factors, self.factor, self.rank = fit.factors, fit.factor, fit.factor.shape[1]
        self.began = began  # the loss at which its descent began, if that is known
        self.reweighted = reweighted  # whether its problem has other weights than the search's
        self.ended = fit.at_rest  # or as near to rest as rounding allows
        self.strict = False  # whether its descent has aimed that far
        self.scales = fit.descent.scales  # of the rows, for all that goes on from here
        self.patience = fit.descent.patience or PATIENCE
        # Whether all that goes on from here takes Gauss-Newton steps.
        self.newton = self.problem.design.common_part or fit.descent.method is GaussNewton

    def descend(
        self,
        factor: Array,
        patience: int | None = None,
        tolerance: float | None = None,
        best: Array | None = None,
    ) -> "Strategy[Candidate]":
        """On the same problem. By default it has this one's patience and the search's tolerance."""
        patience, began = patience or self.patience, self.loss
        descent = self._descent(self.problem, factor, patience, self.scales, self.reweighted)
        fit = yield replace(descent, tolerance=tolerance or descent.tolerance, best=best)
        return Candidate(fit, began, self.reweighted)

    def strictly(self, tolerance: float) -> "Strategy[Candidate]":
        """A finer descent. Rounding may keep it from its tolerance, so it counts as ended."""
        fit = yield from self.descend(self.factor, 2 * self.patience, tolerance)
        fit.ended = fit.strict = True
        return fit

    def moved_to(
        self,
        problem: Problem,
        factor: Array,
        scales: Array | None,
        reweighted: bool,
        best: Array | None = None,
    ) -> "Strategy[Candidate]":
        """A first descent on another problem."""
        descent = self._descent(problem, factor, PATIENCE, scales, reweighted)
        return Candidate((yield replace(descent, best=best)), reweighted=reweighted)

    def _descent(
        self, problem: Problem, factor: Array, patience: int, scales: Array | None, reweighted: bool
    ) -> Descent:
        start, tolerance = self.pooled.stack(problem.model.least(factor)), self.search.tolerance
        ill_conditioned = patience > PATIENCE or scales is not None or reweighted
        descent = Descent(problem, start, tolerance, patience, scales)
        method = GaussNewton if self.newton else None
        return replace(descent, ill_conditioned=ill_conditioned, method=method)

    @cached_property
    def _sums(self) -> _Sums:
        problem, limit = self.problem, self.noiseless_misfit
        fits = problem.losses, self.pooled.measure(self.factor), problem.independent
        own = [_Sums.of(loss, p, limit, count) for loss, p, count in zip(*fits, strict=True)]
        return _Sums(*self.pooled.mean(own).tolist())

    @property
    def rows(self) -> Array | float:
        return 1.0 if self.scales is None else self.scales

    @property
    def loss(self) -> float:
        return self._sums.loss + float(self.problem.penalty(self.factor))

    @property
    def loss_at_zero(self) -> float:
        return self._sums.loss_at_zero

    @property
    def misfit(self) -> float:
        """‖p − y‖ / ‖y‖."""
        return (self._sums.residuals / (self._sums.values or 1)) ** 0.5

    @property
    def resolution(self) -> float:
        """The misfit that the tolerance may leave on noiseless data."""
        return resolution_at(self.search.tolerance)

    @cached_property
    def noiseless_misfit(self) -> float:
        """Up to this the fit is optimal, and each entry of Z is accurate at its own scale.

        A common part of the measurements can hide any error in a misfit above rounding. Under a
        ridge, a fit that meets the data need not be optimal.
        """
        if self.problem.ridge:
            return 0.0
        if self.problem.design.common_part:
            return _FINEST
        if isinstance(self.problem.losses[0], Relative):
            return self.resolution
        scaled = self.problem.model.low_rank(self.rows * self.factor)
        share = _ENTRYWISE * resolution_at(self.search.settings.tolerance)
        return max(min(accuracy_for(scaled, share), self.resolution), _FINEST)

    def oversampling(self, rank: int) -> float:
        """How many measurements there are for each unknown at this rank."""
        unknowns = self.problem.model.unknowns(rank, np.iscomplexobj(self.factor))
        return self._sums.independent * self.pooled.agents / unknowns

    @property
    def blur(self) -> float:
        """The share by which rounding may change the loss."""
        return min(_FINEST / (self.misfit or _FINEST), 0.5)

    @property
    def unresolved(self) -> float:
        """Under a ridge, the loss that the tolerance may have left."""
        return self.resolution**2 * self.loss_at_zero if self.problem.ridge else 0.0

    @property
    def interpolates(self) -> bool:
        """Whether every agent's data are met, in their own units."""
        return not (self._sums.unmet or self._overlooks_a_row)

    @property
    def meets(self) -> bool:
        """Whether the pooled data are met."""
        return self.misfit <= self.noiseless_misfit and not self._overlooks_a_row

    @property
    def inaccurate(self) -> bool:
        """Whether the data are met as a whole, but perhaps not at the scale of every row."""
        whole = self.misfit <= resolution_at(self.search.settings.tolerance)
        return whole and not (self.meets or self.problem.ridge)

    @property
    def _overlooks_a_row(self) -> bool:
        """A row may have been left at zero, if its values are lost in the others' rounding."""
        absolute = self.problem.design.pairwise and not isinstance(self.problem.losses[0], Relative)
        return bool(self._sums.lost and absolute and in_mixed_units(self.factor))

    @property
    def distance(self) -> float:
        """The least share of Z that must change for the loss f to vanish, going by its gradient G.

        That takes the step 2 f G / ‖G‖^2, in the coordinates of a fit that is a tolerance away.
        """
        factor = self.factor[None]
        away = self.search.tolerance * inner(factor, factor)
        geometry = self.search.geometry_of(self.problem, self.descent.scales)
        coordinates = geometry.coordinates(factor, away, away)
        own = self.problem.evaluate(self.pooled.stack(self.factor))[1]
        gradient = coordinates.of_gradient(self.pooled.mean(own)[None])
        reach, slope = coordinates.reach(coordinates.to_step(gradient)), inner(gradient, gradient)
        return float(self.pooled.mean(self.pooled.stack(2 * self.loss * reach / slope))[0])

    def imbalance(self) -> Imbalance:
        search = self.search
        return imbalance_at(self.pooled, search.mix, self.factor, self.rows, search.shared_stream)

    def reweighting(self, weights: list[Array] | None) -> Problem | None:
        """The problem in which all terms count alike, if they are far from that in this one.

        `weights` are those of its `imbalance`, which goes by the sizes of the A_j alone.
        """
        rng, mixed = self.search.shared_stream, in_mixed_units(self.factor)
        if mixed and (problem := equilibrated(self.pooled, rng, MIXED_TERMS)):
            return problem
        return self.problem.with_weights(weights) if weights else None

    def best_column(self, factor: Array) -> Column:
        """Beside a common part, no column gains until the others give way, so it is only a try."""
        rng, common = self.search.shared_stream, self.problem.design.common_part
        column = self.pooled.best_column(factor, rng, self.rows)
        if not common or factor.shape[1] >= self.problem.model.highest_rank:
            return column
        draw = gaussian(rng, column.vector.shape, factor.dtype) / self.rows
        vector = column.vector if column.vector.any() else draw
        whole, own = (np.linalg.norm(self.rows * each) for each in (factor, vector))
        return Column(_TRIED * whole / own * vector, 0.0, 1.0, TINY)

    def fresh_column(self, blind: bool = False) -> Array:
        """M v for a random v, like the first start, at half the size that predicts y.

        The largest values of y can lead every such start to one minimum. A `blind` one takes random
        numbers in their place.
        """
        pooled, rows = self.pooled, self.rows
        draw = gaussian(self.search.shared_stream, (len(self.factor), 1), self.factor.dtype)
        values = [loss.weights * loss.observed for loss in self.problem.losses]
        if blind:
            pairs = zip(values, self.search.random_streams, strict=True)
            values = [(each != 0) * rng.standard_normal(len(each)) for each, rng in pairs]
        column = pooled.mean(self.problem.product(values, pooled.stack(draw / rows))) / rows**2
        column /= np.abs(column).max() or 1
        return column * np.sqrt(pooled.size_for(pooled.measure(column))) / 2

    def cut(self, factor: Array, rank: int) -> Array:
        """The leading axes, in a basis that is the same on any processor."""
        model = self.problem.model
        basis = leading_axes(model.low_rank(factor * self.rows), rank, self.search.shared_stream)
        return model.joined(model.low_rank(factor) @ basis, factor)
