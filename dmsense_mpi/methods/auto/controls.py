"""The decisions of the tracked `auto`. They rest on agreed scalars, so all take them alike."""

import math
from typing import NamedTuple

from dmsense_mpi.methods.auto.quasi_newton import Trust

_COARSEST = 0.5  # a weaker mix cannot show how far the agents are apart
_FINEST = 1e-6  # a spread that survives such a mix comes from rounding
_TIGHTEN, _RELAX = 0.25, 1.25  # the most that the accuracy changes in one iteration
_STEP_SPREAD = 0.1  # the share by which the agents' steps may differ

_LEAK = 0.5  # the disagreement that forgetting may add to the tracker, in units of a step's own


class Verdict(NamedTuple):
    """What the agents make of a trial step: each number is the largest that any of them found."""

    rise: float  # of the pooled loss
    curvature: float  # <D, C>, for the step D and the change C of the pooled gradient
    concavity: float  # −<D, C>
    misfit: float  # the pooled loss after the step
    length: float  # of the full quasi-Newton step, as a share of ‖U‖_F
    remaining: float  # the distance to the solution that it suggests, as a share of ‖Z‖
    step_spread: float  # how far an agent's own step is from the mean, as a share of the mean
    change_spread: float  # the same for the change of its gradient
    change: float  # the norm of that change
    correction: float  # the norm of its tracker less its own gradient

    @property
    def accepted(self) -> bool:
        return self.rise < 0 and self.misfit < math.inf


class Controls(NamedTuple):
    """The numbers that steer an iteration."""

    misfit: float  # the pooled loss, roughly
    accuracy: float  # of the first mix
    radius: float = Trust().radius
    leak: float = 0.0  # the share of its correction that the tracker forgets
    remaining: float = Trust().remaining

    @property
    def trust(self) -> Trust:
        return Trust(self.radius, self.remaining)

    def after(self, verdict: Verdict) -> "Controls":
        """The controls for the next iteration."""
        accuracy = self._accuracy_after(verdict)
        radius, remaining = self.trust.after(verdict.accepted, verdict.length, verdict.remaining)
        if not verdict.accepted:
            return Controls(self.misfit, accuracy, radius, 0.0, remaining)
        leak = min(_LEAK * verdict.change / verdict.correction, 1.0) if verdict.correction else 0.0
        return Controls(verdict.misfit, accuracy, radius, leak, remaining)

    def _accuracy_after(self, verdict: Verdict) -> float:
        """Fine enough that the error left in C is below C, and that the agents' steps agree."""
        wanted = min(1 / verdict.change_spread, self.accuracy * _STEP_SPREAD / verdict.step_spread)
        finest = max(_TIGHTEN * self.accuracy, _FINEST)
        return min(max(wanted, finest), _RELAX * self.accuracy, _COARSEST)


def first_accuracy(agents: int) -> float:
    """Until the spread is measured, assume that of independent shares: sqrt(m) times their mean."""
    return min(agents**-0.5, _COARSEST)


def rounded(accuracy: float) -> float:
    """The nearest power of two, so that a run uses only a few different mixing steps."""
    return 2.0 ** round(math.log2(accuracy))
