"""Measurements that are counts of events, and so have a likelihood and a noise of their own."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.measurements import Measurements

_FEWEST_EXPECTED = 5
_MOST_DRAWN = 1e15  # NumPy draws no Poisson number of any size, and these have no noise to speak of


@dataclass(frozen=True, eq=False)
class Counts(Measurements):
    """y is a count over its exposure, by which the weight is multiplied too."""

    exposure: Array = field(kw_only=True)  # one for each group; for a setting, its shots

    @property
    def counts(self) -> Array:
        return self.y * self.grouping.spread(self.exposure)

    def require_suits(self, loss: str) -> None:
        """Every loss does."""

    def select(self, indices: Array) -> Self:
        exposure = self.exposure[self.grouping.numbers(indices)]
        return replace(super().select(indices), exposure=exposure)

    def pearson(self, predicted: Array) -> tuple[float, int, float]:
        """Of those that are expected often enough to be about normal.

        A setting's are compared among themselves, since other agents may hold its other outcomes.
        """
        groups, counts = self.grouping, self.counts * (self.weight > 0)
        means = predicted * groups.spread(self.exposure)
        tested = (means >= _FEWEST_EXPECTED) & (self.weight > 0) & ((counts > 0) | groups.single)
        freedom = int(tested.sum())
        if not groups.single:
            found, expected = groups.sums(counts * tested), groups.sums(means * tested)
            means = means * groups.spread(found / np.where(found > 0, expected, 1))
            freedom -= int(np.count_nonzero(found))
        terms = (counts - means)[tested] ** 2 / means[tested]
        return float(terms.sum()), freedom, float(counts.sum())

    def resampled(
        self, predicted: Array, inflation: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Each count is drawn from the Poisson distribution that has it as its mean.

        A setting's shots are then their sum. With many, that is as drawing the same number of
        shots again. Unlike that, it keeps the noise of a setting with one shot, or of one whose
        outcomes lie with several agents.
        """
        seen, groups, y = np.flatnonzero(self.y), self.grouping, self.y.copy()
        means = np.minimum(self.counts[seen], _MOST_DRAWN)
        y[seen] *= rng.poisson(means) / means
        if groups.single:
            return y, self.weight
        share = groups.spread(groups.sums(y))
        return y / np.where(share > 0, share, 1), self.weight * share
