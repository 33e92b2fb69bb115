"""A fit of `auto`, what the agents can find out about it, and the descents that go on from it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, gaussian, inner
from dmsense_mpi.methods.certificate import Column
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.methods.scales import Imbalance, imbalance_at
from dmsense_mpi.methods.starts import leading_axes
from dmsense_mpi.methods.strategies import PATIENCE, Descent, Fit, Strategy
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.problem import Problem

_RESOLUTION = 100.0  # the misfit that a descent may leave on noiseless data, in tolerances
_ROUGHEST = 1e-4  # and at most this


class _Sums(NamedTuple):
    """How well a factor fits one agent's data, or the mean of that over all."""

    loss: float
    loss_at_zero: float
    residuals: float  # the weighted sum of their squares
    values: float  # and of the squares of y
    unmet: float  # 1 if the misfit is above a limit, in sum or for most measurements

    @classmethod
    def of(cls, loss: Loss, predicted: Array, limit: float) -> "_Sums":
        y, used = loss.observed, loss.weights * loss.observed != 0
        residuals, values = loss.weights @ (predicted - y) ** 2, loss.weights @ y**2
        missed = np.abs(predicted[used] / y[used] - 1) > limit
        unmet = not residuals <= limit**2 * values or 2 * missed.sum() > len(missed)
        return cls(loss(predicted)[0], loss(0 * predicted)[0], residuals, values, unmet)


class Candidate:
    """Factors here have shape (d, r), and are the same on all agents."""

    def __init__(self, fit: Fit, began: float = np.inf, reweighted: bool = False) -> None:
        self.search, self.descent, self.pooled = fit.search, fit.descent, fit.pooled
        self.problem, self.at_rest = fit.descent.problem, fit.at_rest
        self.factors, self.factor, self.rank = fit.factors, fit.factor, fit.factor.shape[1]
        self.began = began  # the loss at which its descent began, if that is known
        self.reweighted = reweighted  # whether its problem has other weights than the search's
        self.scales = fit.descent.scales  # of the rows, for all that goes on from here
        self.patience = fit.descent.patience or PATIENCE

    def descend(
        self,
        factor: Array,
        patience: int | None = None,
        tolerance: float | None = None,
        best: Array | None = None,
    ) -> "Strategy[Candidate]":
        """On the same problem. By default it has this one's patience and the search's tolerance."""
        patience, began = patience or self.patience, self.loss
        fit = yield Descent(
            self.problem,
            self.pooled.stack(self.problem.model.least(factor)),
            tolerance or self.search.tolerance,
            patience,
            self.scales,
            ill_conditioned=patience > PATIENCE or self.scales is not None or self.reweighted,
            best=best,
        )
        return Candidate(fit, began, self.reweighted)

    def moved_to(
        self, problem: Problem, factor: Array, scales: Array | None, reweighted: bool
    ) -> "Strategy[Candidate]":
        """A first descent on another problem."""
        start, uneven = self.pooled.stack(problem.model.least(factor)), scales is not None
        fit = yield Descent(
            problem,
            start,
            self.search.tolerance,
            PATIENCE,
            scales,
            ill_conditioned=uneven or reweighted,
        )
        return Candidate(fit, reweighted=reweighted)

    @cached_property
    def _sums(self) -> _Sums:
        pairs = zip(self.problem.losses, self.pooled.measure(self.factor), strict=True)
        own = [_Sums.of(*pair, self.noiseless_misfit) for pair in pairs]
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
        return min(_RESOLUTION * max(self.search.tolerance, ROUNDING), _ROUGHEST)

    @property
    def noiseless_misfit(self) -> float:
        """Up to this the fit is optimal. Under a ridge, one that meets the data need not be."""
        return 0.0 if self.problem.ridge else self.resolution

    @property
    def unresolved(self) -> float:
        """Under a ridge, the loss that the tolerance may have left."""
        return self.resolution**2 * self.loss_at_zero if self.problem.ridge else 0.0

    @property
    def interpolates(self) -> bool:
        """Whether every agent's data are met, in their own units."""
        return not self._sums.unmet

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

    def best_column(self, factor: Array) -> Column:
        return self.pooled.best_column(factor, self.search.shared_stream, self.rows)

    def fresh_column(self) -> Array:
        """M v for a random v, like the first start, at half the size that predicts y."""
        pooled, rows = self.pooled, self.rows
        draw = gaussian(self.search.shared_stream, (len(self.factor), 1), self.factor.dtype)
        values = [loss.weights * loss.observed for loss in self.problem.losses]
        column = pooled.mean(self.problem.product(values, pooled.stack(draw / rows))) / rows**2
        column /= np.abs(column).max() or 1
        return column * np.sqrt(pooled.size_for(pooled.measure(column))) / 2

    def cut(self, factor: Array, rank: int) -> Array:
        """The leading axes, in a basis that is the same on any processor."""
        model = self.problem.model
        basis = leading_axes(model.low_rank(factor * self.rows), rank, self.search.shared_stream)
        return model.joined(model.low_rank(factor) @ basis, factor)
