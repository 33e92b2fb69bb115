"""The problem that a stack of agents solves: the terms of each one's loss, and a penalty."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dmsense_mpi.arrays import Array, inner, number_type
from dmsense_mpi.sensing.design import Design
from dmsense_mpi.sensing.losses import Loss, SoftL1
from dmsense_mpi.sensing.measurements import Groups
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.sensing.operator import Operator


@dataclass
class Work:
    """A problem shares this count with all that are made from it."""

    # Gradients and products, which cost about the same: the mean over all m agents.
    evaluations: float = 0
    groups: Sequence[int] = ()  # how many each of the m has, for a mini-batch to draw from
    awake: Array | None = None  # (m,): during an iteration in which some may sleep
    timer: Callable[[Array | float], None] | None = None  # is told of each agent's

    def add(self, gradients: Array | float = 1) -> None:
        """So many, by all agents or by each."""
        if self.awake is not None:
            gradients = gradients * self.awake
        self.evaluations += gradients.mean() if isinstance(gradients, np.ndarray) else gradients
        if self.timer:
            self.timer(gradients)


class Problem:
    """The functions f_i of the k agents in this process, over stacks of shape (k, d, r).

    The losses' weights include the factor m/N, so the mean of all m functions is the pooled loss
    however unequal the shares are. Each f_i adds `ridge` ‖U‖_F^2 to its loss. The `model` says
    which blocks of parameters the factor holds. Strategies make new problems from old ones.
    """

    def __init__(
        self,
        operators: Sequence[Operator],
        losses: Sequence[Loss],
        complex_valued: bool,
        groups: Sequence[Groups] = (),
        model: Model | None = None,
        exact: Sequence[Array] = (),
        constrained: bool = False,
        ridge_unit: float = 1.0,
        robust: Callable[[Array, Array, float], Loss] = SoftL1,
    ) -> None:
        self.operators = [
            operator.tuned(loss, len(operators))
            for operator, loss in zip(operators, losses, strict=True)
        ]
        self.losses = losses
        self.groups = groups or [Groups(1, len(loss.observed)) for loss in losses]
        self.dimension = int(operators[0].dimension)
        self.model = model or Model(self.dimension)
        self.dtype = number_type(complex_valued)
        self.exact = exact or [np.zeros(len(loss.observed), bool) for loss in losses]
        self.constrained = constrained  # whether any agent, here or not, has exact measurements
        self.ridge, self.ridge_unit = 0.0, ridge_unit  # the second is what `solver.ridge: 1` makes
        self.robust = robust  # the loss that a scale makes, from the values and the weights
        self.design = Design()  # of all agents' measurements, here or not
        self.work = Work()

    def with_losses(self, losses: Sequence[Loss]) -> Self:
        """The same operators under other losses."""
        other = copy(self)
        other.losses = losses
        return other

    def with_weights(self, weights: Sequence[Array]) -> Self:
        pairs = zip(self.losses, weights, strict=True)
        return self.with_losses([replace(loss, weights=each) for loss, each in pairs])

    def with_scale(self, scale: float | None) -> Self:
        """Under its `robust` loss at this scale, if that is a number."""
        if scale is None:
            return self
        return self.with_losses([self.robust(f.observed, f.weights, scale) for f in self.losses])

    def with_ridge(self, ridge: float) -> Self:
        """With this as `solver.ridge`."""
        other = copy(self)
        other.ridge = ridge * self.ridge_unit
        return other

    @property
    def independent(self) -> list[int]:
        """At most so many independent numbers count for each agent."""
        pairs = zip(self.losses, self.groups, strict=True)
        return [groups.independent(loss.observed, loss.weights) for loss, groups in pairs]

    def evaluate(self, factors: Array) -> tuple[Array, Array]:
        """Each agent's loss, shape (k,), and gradient, shape (k, d, r), at its own factor."""
        self.work.add()
        values, gradients = np.empty(len(factors)), np.empty_like(factors)
        for i, (operator, loss) in enumerate(zip(self.operators, self.losses, strict=True)):
            values[i], gradients[i] = operator.loss_and_gradient(factors[i], loss)
        return self._ridged(factors, values, gradients)

    def sample(
        self, factors: Array, size: int, streams: Sequence[np.random.Generator]
    ) -> tuple[Array, Array]:
        """`evaluate` on `size` groups that each agent draws, scaled up to stand for all its own."""
        if not (isinstance(size, int | np.integer) and size > 0):
            raise ValueError(f"a mini-batch needs a whole size of at least 1, not {size!r}")
        self.work.add(np.minimum(size, self.work.groups) / np.maximum(self.work.groups, 1))
        values, gradients = np.empty(len(factors)), np.empty_like(factors)
        for i, (operator, loss) in enumerate(zip(self.operators, self.losses, strict=True)):
            total = len(self.groups[i])
            drawn = np.sort(streams[i].choice(total, min(size, total), replace=False))
            rows = self.groups[i].rows(drawn)
            weights = loss.weights[rows] * max(total / size, 1)
            part = replace(loss, observed=loss.observed[rows], weights=weights)
            values[i], gradients[i] = operator.select(rows).loss_and_gradient(factors[i], part)
        return self._ridged(factors, values, gradients)

    def measure(self, factors: Array) -> list[Array]:
        """Each agent's predictions <A_j, U U^H> at its own factor."""
        return [op.measure(factor) for op, factor in zip(self.operators, factors, strict=True)]

    def value(self, factors: Array) -> Array:
        """Each agent's loss at its own factor, without the gradient."""
        pairs = zip(self.losses, self.measure(factors), strict=True)
        return np.array([loss(predicted)[0] for loss, predicted in pairs]) + self.penalty(factors)

    def penalty(self, factors: Array) -> Array | float:
        """What the ridge adds to the loss of a factor, or of each in a stack."""
        return self.ridge and inner(factors, self.shrinkage(factors))

    def shrinkage(self, blocks: Array) -> Array:
        """What the ridge adds to the product of the gradient in Z with V. It spares a floor."""
        shrunk = self.ridge * blocks
        shrunk[..., self.model.dimension :, :] = 0
        return shrunk

    def product(self, weights: Sequence[Array], blocks: Array) -> Array:
        """(sum_j w_j A_j) V for each agent's own weights w and block V."""
        self.work.add()
        triples = zip(self.operators, weights, blocks, strict=True)
        return np.stack([operator.product(w, block) for operator, w, block in triples])

    def _ridged(self, factors: Array, values: Array, gradients: Array) -> tuple[Array, Array]:
        if self.ridge:
            shrunk = self.shrinkage(factors)
            values += inner(factors, shrunk)
            gradients += 2 * shrunk
        return values, gradients
