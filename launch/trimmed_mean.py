"""A descent that withstands lying neighbours, which trimmed_mean.yaml names."""

from dataclasses import dataclass

import numpy as np

import dmsense_mpi as dm


@dataclass(frozen=True, eq=False)
class Stepping(dm.State):
    step_size: np.ndarray


class TrimmedMean(dm.Method[Stepping]):
    """Each agent takes a gradient step, and then a trimmed mean with its neighbours' results.

    For each entry it leaves out the `trim` highest and the `trim` lowest values. So whatever that
    many neighbours send, the entry stays among those of the honest agents. It needs real data.
    """

    @dataclass(frozen=True)
    class Options:
        trim: int = 1

    def start(self, given: np.ndarray | None) -> Stepping:
        if ((self.mix.neighbours >= 0).sum(axis=1) < 2 * self.options.trim).any():
            raise dm.InputError("a trimmed mean needs twice as many neighbours as it trims")
        if self.objective.dtype.kind == "c":
            raise dm.InputError("a trimmed mean sorts the entries, and so needs real data")
        factor, step_size = self.start_and_step(given)
        return Stepping(factor, self.objective.value(factor), step_size)

    def step(self, state: Stepping) -> Stepping:
        loss, gradient = self.objective.evaluate(state.factor)
        moved, trim = state.factor - state.step_size * gradient, self.options.trim
        heard, means = self.mix.exchange(moved[:, None]), []
        for own, theirs, neighbours in zip(moved, heard, self.mix.neighbours, strict=True):
            values = np.sort([own, *theirs[neighbours >= 0]], axis=0)
            means.append(values[trim : len(values) - trim].mean(axis=0))
        return Stepping(np.array(means), loss, state.step_size)
