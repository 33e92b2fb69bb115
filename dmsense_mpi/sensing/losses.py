"""How a misfit between predicted and observed measurements is counted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmsense_mpi.arrays import Array

SMALLEST_RATIO = 1e-100  # of p to y. Below it the likelihood is flat, in place of infinite.
_FARTHEST = 3.0  # a tempered residual, in units of the median |y|


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """A weighted sum over measurements that is never negative, and zero at a perfect fit."""

    observed: Array  # (n,)
    weights: Array  # (n,)

    @abstractmethod
    def __call__(self, predicted: Array) -> tuple[float, Array]:
        """The loss, and its n derivatives in the predictions."""

    def tempered(self, predicted: Array) -> Array:
        """The predictions, moved up to any outliers whose size would hide how well the rest fit."""
        return predicted

    def stiffness(self, predicted: Array) -> Array:
        """The weights of a squared loss that is curved about as this one is here."""
        return self.weights

    def curvature(self, predicted: Array) -> Array:
        """The n second derivatives in the predictions, of this loss or of a parabola above it."""
        return self.weights / 2

    def rounding(self, predicted: Array) -> float:
        """By about so much the rounding of the predictions changes the loss."""
        errors = np.finfo(float).eps * predicted
        first = np.linalg.norm(self(predicted)[1] * errors)
        return float(first + self.curvature(predicted) @ errors**2 / 2)

    def through(self, function: Callable[[Array], tuple[float, Array]]) -> "Loss":
        """This loss as a `function` of other predictions, from which its own follow."""
        return _Composed(self.observed, self.weights, function)


@dataclass(frozen=True, eq=False)
class _Composed(Loss):
    function: Callable[[Array], tuple[float, Array]]

    def __call__(self, predicted: Array) -> tuple[float, Array]:
        return self.function(predicted)


class Squared(Loss):
    """sum_j w_j (p_j − y_j)^2 / 4, as in equation (2) of Maros and Scutari."""

    def __call__(self, predicted: Array) -> tuple[float, Array]:
        residual = predicted - self.observed
        slopes = 0.5 * self.weights * residual
        return 0.5 * float(slopes.dot(residual)), slopes

    def terms(self, predicted: Array) -> Array:
        return self.weights * np.square(predicted - self.observed) / 4


class Relative(Squared):
    """Its weights are 1 over the squares of the measurements' own scales."""


@dataclass(frozen=True, eq=False)
class Robust(Loss):
    """It is `Squared` for residuals below its scale, and grows more slowly beyond."""

    scale: float  # s

    @abstractmethod
    def terms(self, predicted: Array) -> Array:
        """What each measurement adds to the loss."""


class SoftL1(Robust):
    """sum_j w_j s^2 (sqrt(1 + (p_j − y_j)^2 / s^2) − 1) / 2, which is linear far beyond s."""

    def __call__(self, predicted: Array) -> tuple[float, Array]:
        residual = predicted - self.observed
        root = np.sqrt(1 + np.square(residual / self.scale))
        pull = 0.5 * self.weights * residual
        return float(pull.dot(residual / (1 + root))), pull / root

    def terms(self, predicted: Array) -> Array:
        residual = predicted - self.observed
        return self.weights * residual**2 / (2 + 2 * np.hypot(1, residual / self.scale))

    def curvature(self, predicted: Array) -> Array:
        return self.weights / 2 / np.hypot(1, (predicted - self.observed) / self.scale)

    def tempered(self, predicted: Array) -> Array:
        sizes = np.abs(self.observed[self.weights * self.observed != 0])
        reach = _FARTHEST * max(self.scale, float(np.median(sizes)) if len(sizes) else 0.0)
        return np.clip(predicted, self.observed - reach, self.observed + reach)


@dataclass(frozen=True, eq=False)
class Cauchy(Robust):
    """sum_j u s^2 log(1 + w_j (p_j − y_j)^2 / (u s^2)) / 4. The pull of a far outlier fades.

    So s is the scale for a measurement of the weight u, and a lighter one has a wider scale.
    """

    unit: float = 1.0  # u

    def __call__(self, predicted: Array) -> tuple[float, Array]:
        residual, width = predicted - self.observed, self.unit * self.scale**2
        pull = self.weights * residual
        ratio = pull * residual / width
        return _sum_of_log1p(ratio) * width / 4, pull / (2 + 2 * ratio)

    def terms(self, predicted: Array) -> Array:
        return np.log1p(self._ratio(predicted)) * (self.unit * self.scale**2 / 4)

    def curvature(self, predicted: Array) -> Array:
        return self.weights / (2 + 2 * self._ratio(predicted))

    def _ratio(self, predicted: Array) -> Array:
        return self.weights * np.square(predicted - self.observed) / (self.unit * self.scale**2)


def _sum_of_log1p(values: Array) -> float:
    """In pairs, as log1p(a + b + a b), since the logarithms take most of a gradient's time."""
    odd = 0.0
    for _ in range(2):
        half = len(values) // 2
        odd += float(np.log1p(values[2 * half :]).sum())
        a, b = values[:half], values[half : 2 * half]
        values = a * (1 + b) + b
    return odd + float(np.log1p(values).sum())


class Likelihood(Loss):
    """sum_j w_j (p_j − y_j − y_j log(p_j / y_j)) for frequencies y: half the Poisson deviance."""

    @cached_property
    def _seen(self) -> tuple[Array, Array, Array, Array]:
        """The indices, frequencies and weights of outcomes that occurred; the others' weights."""
        seen = np.flatnonzero(self.observed)
        return seen, self.observed[seen], self.weights[seen], self.weights * (self.observed == 0)

    def __call__(self, predicted: Array) -> tuple[float, Array]:
        seen, frequencies, weights, unseen_weights = self._seen
        probabilities = np.maximum(predicted, 0)
        ratio = np.maximum(probabilities[seen] / frequencies, SMALLEST_RATIO)
        excess = ratio - 1
        deviance = excess - np.log(ratio)
        near = np.flatnonzero(np.abs(excess) < 1e-3)  # there this cancels, and its series does not
        x = excess[near]
        deviance[near] = x * x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5)))
        slopes = unseen_weights.copy()
        slopes[seen] = weights * excess / ratio
        value = weights.dot(frequencies * deviance) + unseen_weights.dot(probabilities)
        return float(value), slopes

    def stiffness(self, predicted: Array) -> Array:
        """Unlike a square, a rare outcome's term is as curved in U as a frequent one's."""
        least = np.maximum(SMALLEST_RATIO * self.observed, predicted)
        return self.weights * self.observed / np.where(self.observed > 0, least, 1) ** 2

    curvature = stiffness


def build_loss(name: str | None, scale: float | None, observed: Array, weights: Array) -> Loss:
    """The loss that `solver.loss` and `solver.loss_scale` name."""
    if name == "soft_l1":
        return SoftL1(observed, weights, 1.0 if scale is None else scale)
    return (Likelihood if name == "likelihood" else Squared)(observed, weights)
