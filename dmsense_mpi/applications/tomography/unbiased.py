"""The fidelity and the purity of counts, without the bias of a fit near a pure state.

No eigenvalue of a fit is negative, so noise pulls it away from a pure state, and the fits of
resamples further still. One step of weighted least squares from the fit, over all Hermitian
matrices, is linear in the counts, and so has no bias and a normal distribution. It is not worked
out as a matrix: each quantity needs only how much it changes with each count.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from dmsense_mpi.arrays import TINY, Array, adjoint, inner
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.sensing.measurements import Counts, Measurements

# An outcome that the fit rules out may still occur, so it is given a mean of up to so many counts,
# and at most this share of the agent's mean count.
_PRIOR_COUNTS, _PRIOR_SHARE = 2.0, 0.1
_MOST_STEPS, _SOLVED = 1000, 1e-3  # of conjugate gradients


class Unbiased(NamedTuple):
    shift: float  # from the fit's value
    std: float


class LinearStep:
    """All agents make the same calls, and get the same results. Matrices have shape (d, d)."""

    def __init__(self, pooled: Pooled, shares: Sequence[Measurements], estimate: Array) -> None:
        self._pooled, self._estimate = pooled, estimate
        self._shares = [cast(Counts, share.in_full()) for share in shares if len(share.y)]
        self._residuals, self._variances, self._weights = [], [], []
        for share in self._shares:
            exposure = share.grouping.spread(share.exposure)
            predicted = share.operator.measure(estimate)
            exposure = np.where(exposure > 0, exposure, 1)
            prior = min(_PRIOR_COUNTS, _PRIOR_SHARE * np.mean(predicted * exposure)) + TINY**0.25
            self._residuals.append(share.y - predicted)
            self._variances.append((predicted + prior / exposure) / exposure)
            self._weights.append(share.weight / (predicted + prior / exposure))

    def of_mean(self, observable: Array) -> Unbiased | None:
        """For trace(O rho), unless the counts do not determine that."""
        trace, identity = inner(self._estimate, self._estimate), np.eye(len(observable))
        mean = inner(self._estimate, observable @ self._estimate) / trace
        if (dual := self._solved((observable - mean * identity) / trace)) is None:
            return None
        own = zip(self._weighted(dual), self._residuals, self._variances, strict=True)
        shift, variance = self._total([np.array([x @ r, x**2 @ v]) for x, r, v in own], (2,))
        return Unbiased(float(shift.real), float(np.sqrt(variance.real)))

    def _solved(self, gradient: Array) -> Array | None:
        """The V for which sum_j w_j <A_j, V> A_j is this gradient, by conjugate gradients."""
        solution, rest, search = 0 * gradient, gradient, gradient
        identity, size = np.eye(len(gradient), dtype=complex), inner(rest, rest)
        for _ in range(_MOST_STEPS):
            if self._pooled.any(bool(size <= _SOLVED**2 * inner(gradient, gradient))):
                return solution
            pairs = zip(self._shares, self._weighted(search), strict=True)
            image = self._total([s.operator.product(w, identity) for s, w in pairs], search.shape)
            if not (curvature := inner(search, image)) > 0:
                break
            solution, rest = solution + size / curvature * search, rest - size / curvature * image
            before, size = size, inner(rest, rest)
            search = rest + size / before * search
        return None

    def _weighted(self, matrix: Array) -> list[Array]:
        """w_j <A_j, V> for a Hermitian V, which is the difference of two squares."""
        values, vectors = np.linalg.eigh(np.nan_to_num(matrix + adjoint(matrix)) / 2)
        plus, minus = (vectors * np.sqrt((sign * values).clip(0)) for sign in (1, -1))
        pairs = zip(self._shares, self._weights, strict=True)
        return [w * (s.operator.measure(plus) - s.operator.measure(minus)) for s, w in pairs]

    def _total(self, own: list[Array], shape: tuple[int, ...]) -> Array:
        return self._pooled.total(sum(own, np.zeros(shape, complex))[None])
