"""Where a descent of `auto` has ended, and how the next one is sent off."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, gaussian, inner
from dmsense_mpi.methods.auto.quasi_newton import ROUNDING, Coordinates
from dmsense_mpi.methods.method import Method, Next, Stage
from dmsense_mpi.methods.pooled import Column, Pooled
from dmsense_mpi.methods.subspace import leading_axes
from dmsense_mpi.sensing.losses import Loss

PATIENCE = 100  # iterations before the first review; a well-posed problem needs a third of them
_EXACT = 100.0  # the misfit of an exact fit, in tolerances
_ROUGHEST = 1e-4  # and at most this


class Notes(NamedTuple):
    """What the search remembers from one descent to the next."""

    tolerance: float  # the experiment's
    choosing: bool  # whether it chooses the rank too
    phase: str = "fit"
    patience: int = PATIENCE
    began: float = np.inf  # the loss at which this descent began
    evened: bool = False  # whether loud terms are turned down, or have been
    tried: float = np.inf  # the loss that the last trial set out to beat
    resting: bool = False  # whether the fit that did so was at rest
    rough: float = 0.0  # the tolerance of the trial
    owed: float = 0.0  # the least that it must remove from that loss, unless it has
    halved: bool = False  # whether a wider fit has halved that loss, for whatever reason
    gain: float = 0.0  # the share of that loss which wider fits have removed beyond noise
    widest: int = 0  # and the rank at which they did
    starts: int = 0  # fresh ones, since the fit last changed
    agreed: int = 0  # those that came to the same loss
    held: float = np.inf  # the lowest held-out loss
    misses: int = 0  # columns in a row that did not lower it


class _Fit(NamedTuple):
    """How well a factor fits one agent's data, or the mean of that over all."""

    loss: float
    loss_at_zero: float
    residuals: float  # the weighted sum of their squares
    values: float  # and of the squares of y
    unmet: float  # 1 if the misfit is above a limit, in sum or for most measurements

    @classmethod
    def of(cls, loss: Loss, predicted: Array, limit: float) -> "_Fit":
        y, used = loss.observed, loss.weights * loss.observed != 0
        residuals, values = loss.weights @ (predicted - y) ** 2, loss.weights @ y**2
        missed = np.abs(predicted[used] / y[used] - 1) > limit
        unmet = not residuals <= limit**2 * values or 2 * missed.sum() > len(missed)
        return cls(loss(predicted)[0], loss(0 * predicted)[0], residuals, values, unmet)


@dataclass(frozen=True, eq=False)
class Leg:
    """One finished descent. Factors here have shape (d, r), and are the same on all agents."""

    method: Method[Any]
    stage: Stage
    factors: Array  # (k, d, r): each agent's own
    at_rest: bool
    easy: bool  # whether nothing showed the problem to be badly conditioned
    coordinates: Callable[[Array, Array, Array], Coordinates]  # by factor, misfit and gain

    @cached_property
    def notes(self) -> Notes:
        return Notes(**self.stage.notes)

    @cached_property
    def pooled(self) -> Pooled:
        return Pooled.of(self.method.objective, self.method.mix)

    @cached_property
    def factor(self) -> Array:
        return self.factors[0] if self.method.unanimous else self.pooled.mean(self.factors)

    @cached_property
    def _fit(self) -> _Fit:
        pairs = zip(self.pooled.objective.losses, self.pooled.measure(self.factor), strict=True)
        return _Fit(
            *self.pooled.mean([_Fit.of(*pair, self.exact_misfit) for pair in pairs]).tolist()
        )

    @property
    def loss(self) -> float:
        return self._fit.loss + float(self.method.objective.penalty(self.factor))

    @property
    def loss_at_zero(self) -> float:
        return self._fit.loss_at_zero

    @property
    def misfit(self) -> float:
        """‖p − y‖ / ‖y‖."""
        return (self._fit.residuals / (self._fit.values or 1)) ** 0.5

    @property
    def exact_misfit(self) -> float:
        """Under a ridge, a fit that meets the data need not be the best."""
        return 0.0 if self.method.objective.ridge else self.resolution

    @property
    def unresolved(self) -> float:
        """Under a ridge, the loss that the tolerance may have left."""
        return self.resolution**2 * self.loss_at_zero if self.method.objective.ridge else 0.0

    @property
    def resolution(self) -> float:
        """The misfit that the tolerance may leave on exact data."""
        return min(_EXACT * max(self.notes.tolerance, ROUNDING), _ROUGHEST)

    @property
    def exact(self) -> bool:
        """Whether every agent's data are met, in their own units."""
        return not self._fit.unmet

    @property
    def distance(self) -> float:
        """The least share of Z that must change for the loss f to vanish, going by its gradient G.

        That takes the step 2 f G / ‖G‖^2, in the coordinates of a fit that is a tolerance away.
        """
        factor = self.factor[None]
        away = self.notes.tolerance * inner(factor, factor)
        coordinates = self.coordinates(factor, away, away)
        own = self.pooled.objective.evaluate(self.pooled.stack(self.factor))[1]
        gradient = coordinates.of_gradient(self.pooled.mean(own)[None])
        reach, slope = coordinates.reach(coordinates.to_step(gradient)), inner(gradient, gradient)
        return float(self.pooled.mean(self.pooled.stack(2 * self.loss * reach / slope))[0])

    @property
    def uneven(self) -> bool:
        """Whether the loss has loud terms again, after a search with them turned down."""
        return self.notes.evened and "weight" not in self.stage.arrays

    def kept(self, name: str) -> Array:
        """One of the stage's arrays that all agents hold alike."""
        return self.stage.arrays[name][0]

    def column(self, factor: Array) -> Column:
        return self.pooled.best_column(factor, self.method.shared_stream, rows_of(self.stage))

    def fresh_column(self) -> Array:
        """M v for a random v, like the first start, at half the size that predicts y."""
        pooled, rows = self.pooled, rows_of(self.stage)
        losses = pooled.objective.losses
        draw = gaussian(self.method.shared_stream, (len(self.factor), 1), self.factor.dtype)
        values = [loss.weights * loss.observed for loss in losses]
        column = pooled.mean(pooled.objective.product(values, pooled.stack(draw / rows))) / rows**2
        column /= np.abs(column).max() or 1
        return column * np.sqrt(pooled.size_for(pooled.measure(column))) / 2

    def cut(self, factor: Array, rank: int) -> Array:
        """The leading axes, in a basis that is the same on any processor."""
        model = self.method.objective.model
        scaled = model.low_rank(factor * rows_of(self.stage))
        basis = leading_axes(scaled, rank, self.method.shared_stream)
        return model.joined(model.low_rank(factor) @ basis, factor)

    def noting(self, **changes: Any) -> "Leg":
        """The same, for a next descent with these notes."""
        return self._with(self.stage.noting(**changes))

    def keeping(self, **arrays: Any) -> "Leg":
        """The same, for a next descent with these arrays of each agent. None drops one."""
        return self._with(self.stage.keeping(**arrays))

    def descend(self, phase: str, factor: Array, tolerance: float | None = None) -> Next:
        """The next descent."""
        notes = self.notes._replace(phase=phase)
        settings = {"rank": factor.shape[1], "tolerance": tolerance or notes.tolerance}
        stage = Stage(settings, notes._asdict(), self.stage.arrays, notes.patience)
        return stage, self.pooled.stack(self.method.objective.model.least(factor))

    def _with(self, stage: Stage) -> "Leg":
        other = replace(self, stage=stage)
        vars(other).update({k: v for k, v in vars(self).items() if k not in ("stage", "notes")})
        return other


def rows_of(stage: Stage) -> Array | float:
    """The scales of the rows, shape (d, 1), once they have proved uneven."""
    return stage.arrays["rows"][0] if "rows" in stage.arrays else 1.0
