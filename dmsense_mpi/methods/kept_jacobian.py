"""Newton steps for the squared loss, on Jacobians that the agents keep for several steps.

With the Jacobian J at a factor near U, and the gradient G in Z at U, the Hessian times D is
2 J^T J D + G D. That reads no dense data. So L-BFGS goes on along the quadratic model, with exact
line searches, which makes it the method of conjugate gradients with a memory of earlier steps.
Only the sum of its steps is tried on the data. It takes about as many sums as L-BFGS alone.

The model leaves out the part D D^H of the change in Z. Beside the part that it has, that is as
large as the step's *bend*: the largest share of its own length by which an axis of U moves.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, copies, inner
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.geometry import Whitening
from dmsense_mpi.methods.lbfgs import Iterates, Memory
from dmsense_mpi.sensing.losses import Squared
from dmsense_mpi.sensing.problem import Problem

_FARTHEST = 0.5  # the bend beyond which the model says nothing
_SINGLE = 1e-5  # the error of the model that is due to single precision
_MOST_PRODUCTS = 50  # for one step
_FORMING = 2  # the passes over the data that a Jacobian is counted as
# The share of the gradient left after the step under way and a last one, which needs no sum.
_AHEAD = 0.1


class Solution(NamedTuple):
    """The least of the model, as far as it was worth finding."""

    step: Array
    memory: Memory
    base: Array  # the factor at which its Jacobians were formed
    remaining: float  # the distance to it before the last two steps, as a share of ‖Z‖
    arrived: bool = False  # whether that was within the tolerance from the start


def suits_jacobians(problem: Problem, rank: int) -> bool:
    """Above a rank of d/4, a product with J^T J takes over half as long as a gradient."""
    return isinstance(problem.losses[0], Squared) and 4 * rank <= problem.dimension


class KeptJacobians:
    """Those of the agents held here, for one descent."""

    def __init__(self, problem: Problem, mix: Mix, tolerance: float) -> None:
        self._problem, self._mix, self._tolerance = problem, mix, tolerance
        self._base = np.zeros(0)
        self._products: list[Callable[[Array], Array]] = []

    def solve(self, now: Iterates, whitening: Whitening, base: Array | None) -> Solution:
        """Step on the model until its gradient is within its own error. Each step takes one sum.

        `base` is the factor at which the Jacobians were last formed, if they have been.
        """
        memory, gradient, total = Memory(now.pairs, now.gain), now.gradient, 0 * now.factors
        step, agents = memory.step(gradient, whitening), len(self._mix.agents)
        if base is None or not self._still_good(now.factors - base, step, whitening):
            base = now.factors
            self._problem.work.add(_FORMING)
        hessian, age = self._hessian(now.factors[0], base[0]), whitening.bend(now.factors - base)
        for earlier in range(_MOST_PRODUCTS):
            remaining = memory.remaining(whitening.reach(step), gradient, whitening)
            bend = whitening.bend(total + step)
            error = np.maximum(bend + age, _SINGLE) * whitening.reach(total + step)
            # Not the step's own reach: in a flat model, even the error has long steps.
            steepest = whitening.to_step(whitening.precondition(whitening.of_gradient(gradient)))
            signal = memory.gain * whitening.reach(steepest) / error  # in units of the error

            # As in `Step.take`, all that decides goes through the relay.
            opinions = copies(np.fmin(np.concatenate([remaining, bend, signal]), np.inf), agents)
            own = hessian(step[0])
            terms = np.column_stack([inner(step, own), inner(step, gradient).repeat(agents)])
            largest, terms, change = self._mix.agree(opinions, terms, own, accuracy=0.0)
            (remaining, bend, signal), (curvature, slope) = largest[0], terms[0]
            length = -slope / curvature
            if not (length > 0 and max(length - 1, 1) * bend < _FARTHEST):
                break
            if not earlier and max(length, 1) * remaining <= self._tolerance:
                return Solution(step, memory, base, float(remaining), arrived=True)

            total, gradient = total + length * step, gradient + length * change[:1]
            memory = memory.with_pair(step, change[:1], whitening)
            step = memory.step(gradient, whitening)
            if not (_AHEAD * signal > 1 and _AHEAD * remaining > self._tolerance / 2):
                break
        return Solution(total + step, memory, base, float(remaining))

    def _still_good(self, moved: Array, step: Array, whitening: Whitening) -> bool:
        """Whether Jacobians may stay after U has `moved` so far. It takes no agreement.

        They do while their error is near the next step's own, or if three more steps with that
        error reach the tolerance.
        """
        error, reach = whitening.bend(moved), whitening.reach(step)
        return bool(error <= 3 * whitening.bend(step) or error**3 * reach <= self._tolerance)

    def _hessian(self, factor: Array, base: Array) -> Callable[[Array], Array]:
        """Each agent's own, as its product with a direction that they share."""
        problem = self._problem
        agents = list(zip(problem.operators, problem.losses, strict=True))
        if not np.array_equal(base, self._base):
            self._products.clear()  # first, so that the old ones and the new are never held at once
            self._products += [operator.linearized(base, f.weights) for operator, f in agents]
            self._base = base
        slopes = [2 * loss(operator.measure(factor))[1] for operator, loss in agents]

        def times(direction: Array) -> Array:
            problem.work.add(2 * factor.shape[1] / len(factor))  # its share of a pass's bytes
            parts = zip(self._products, problem.operators, slopes, strict=True)
            own = [first(direction) + op.product(s, direction) for first, op, s in parts]
            return np.stack(own) + 2 * problem.shrinkage(direction)

        return times
