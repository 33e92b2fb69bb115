"""The link weights that mix fastest (Boyd, Diaconis and Xiao 2004), by an interior-point method.

With b_l = e_i − e_j for the link l = {i, j}, W = I − L(w) and L(w) = sum_l w_l b_l b_l^T. With
J = 1 1^T / m, the gap g = 1 − rho is the largest for which these slacks S are not negative:

    L(w) − g (I − J) + J,    2 I − L(w) − g I,    w,    the diagonal of W.

Each is affine in y = (w, g), S = C + F(y), and has a multiplier X of its own shape. At the
optimum, X S = 0 and sum F*(X) = −e_g, where F* is the adjoint and e_g picks g out of y.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.errors import InputError
from dmsense_mpi.network.topology import Round

MOST_AGENTS = 600  # a step takes products and eigenvalues of m×m matrices
MOST_LINKS = 4000  # and factors one with a row for each link
AIM = 1e-6  # the share of the best gap that may be missing
TOLERANCE = 1e-4  # and that may be missing if rounding ends the search first
STEPS = 60
_TO_THE_BOUNDARY = 0.9  # the share of the way that a step may go
_ROWS = 64  # of the Newton matrix that are formed at once, within the cache
_REMEDY = "Use the weights metropolis"


def fastest_weights(agents: int, links: Array) -> Array:
    """The weights of a connected graph's links, shape (n, 2), that make rho least.

    They are positive, and leave each agent some weight for itself.
    """
    count = len(links)
    if count == agents * (agents - 1) // 2:
        return np.full(count, 1 / agents)  # W = J
    if agents > MOST_AGENTS or count > MOST_LINKS:
        raise InputError(
            f"the fastest weights are found for at most {MOST_AGENTS:,} agents and {MOST_LINKS:,} "
            f"links, but this graph has {agents:,} and {count:,}. {_REMEDY}, or a smaller graph."
        )
    limits.require_memory(8.0 * (2 * count**2 + 32 * agents**2), "finding the fastest weights")
    with threadpool_limits(1):  # so that the rounding does not depend on the cores
        weights, gap, bound = _search(agents, links)
    if not gap >= (1 - TOLERANCE) * bound:
        raise InputError(
            f"the search for the fastest weights stalled at 1 − rho = {gap:.6g}, and the best may "
            f"be up to {bound:.6g}. {_REMEDY}."
        )
    return weights


class _Spectral:
    """A bound on the eigenvalues: S = C + sign L(w) − g Q is positive semidefinite."""

    def __init__(self, incidence: sparse.csr_array, offset: Array, sign: int, shift: Array) -> None:
        self.incidence = incidence  # B, with the rows b_l
        self.offset, self.sign, self.shift = offset, sign, shift  # C, sign, Q

    def linear(self, y: Array) -> Array:
        laplacian = self.incidence.T @ sparse.diags_array(y[:-1]) @ self.incidence
        return self.sign * laplacian.toarray() - y[-1] * self.shift

    def adjoint(self, x: Array) -> Array:
        along_links = self.incidence.multiply(self.incidence @ x).sum(axis=1)  # b_l^T X b_l
        return np.append(self.sign * along_links, -np.sum(self.shift * x))

    def add_curvature(self, newton: Array, x: Array, root: Array) -> None:
        """Add y -> F*(X F(y) S^-1), in the lower triangle.

        The links have rank one, so their entry (k, l) is (b_k^T X b_l) (b_k^T S^-1 b_l).
        """
        links, inverse = self.incidence, self.inverse(root)
        for rows in slices(links.shape[0], _ROWS):
            some, earlier = links[rows], links[: rows.stop]
            block = (earlier @ (some @ x).T) * (earlier @ (some @ inverse).T)
            newton[:-1][rows, : len(block)] += block.T
        newton[-1] -= self.adjoint(self.product(x, self.shift, root))

    @staticmethod
    def root(s: Array) -> Array:
        """R with S^-1 = R^T R."""
        return linalg.lapack.dtrtri(np.linalg.cholesky(s), lower=True)[0]

    @staticmethod
    def inverse(root: Array) -> Array:
        return root.T @ root

    @staticmethod
    def product(x: Array, ds: Array, root: Array) -> Array:
        """X dS S^-1, symmetrized. With S^-1 in full, rounding would swamp X's least eigenvalues."""
        whole = x @ ds @ root.T @ root
        return (whole + whole.T) / 2

    @staticmethod
    def approach(point: Array, move: Array) -> float:
        """1 / t, for the t at which point + t move leaves the cone."""
        return -linalg.eigh(move, point, eigvals_only=True, subset_by_index=(0, 0))[0]


class _Entrywise:
    """No entry of W is negative: S = (w, 1 − |B|^T w)."""

    def __init__(self, incidence: sparse.csr_array) -> None:
        count, agents = incidence.shape
        self.offset = np.repeat([0.0, 1.0], [count, agents])
        self.matrix = sparse.vstack([sparse.eye_array(count), -abs(incidence).T], format="csr")

    def linear(self, y: Array) -> Array:
        return self.matrix @ y[:-1]

    def adjoint(self, x: Array) -> Array:
        return np.append(self.matrix.T @ x, 0)

    def add_curvature(self, newton: Array, x: Array, root: Array) -> None:
        entries = (self.matrix.T @ sparse.diags_array(x * root**2) @ self.matrix).tocoo()
        newton[entries.coords] += entries.data

    @staticmethod
    def root(s: Array) -> Array:
        return 1 / np.sqrt(s)

    @staticmethod
    def inverse(root: Array) -> Array:
        return root**2

    @staticmethod
    def product(x: Array, ds: Array, root: Array) -> Array:
        return x * ds * root**2

    @staticmethod
    def approach(point: Array, move: Array) -> float:
        return -(move / point).min()


_Cone = _Spectral | _Entrywise


def _search(agents: int, links: Array) -> tuple[Array, float, float]:
    """The best weights from Metropolis's on, their gap, and a gap that no weights exceed."""
    identity, mean = np.eye(agents), np.full((agents, agents), 1 / agents)
    ends = sparse.eye_array(agents, format="csr")
    incidence = ends[links[:, 0]] - ends[links[:, 1]]
    cones: list[_Cone] = [
        _Spectral(incidence, mean, 1, identity - mean),
        _Spectral(incidence, 2 * identity, -1, identity),
        _Entrywise(incidence),
    ]
    best = 1 / (1 + np.bincount(links.ravel())[links].max(axis=1))
    gap, bound = _gap(agents, links, best), 1.0
    y = np.append(best / 2, -gap)  # well inside every cone
    multipliers = [gap * cone.inverse(cone.root(cone.offset + cone.linear(y))) for cone in cones]
    with suppress(np.linalg.LinAlgError):  # rounding has reached a boundary
        for _ in range(STEPS):
            missing = 1 - gap / bound
            y, multipliers = _step(cones, y, multipliers)
            if (reached := _gap(agents, links, y[:-1])) > gap:
                best, gap = y[:-1], reached
            bound = min(bound, _bound(cones, links, multipliers))
            if 1 - gap / bound <= AIM or missing <= 1 - gap / bound <= TOLERANCE:  # or no gain
                break
    return best, gap, bound


def _step(cones: Sequence[_Cone], y: Array, xs: Sequence[Array]) -> tuple[Array, list[Array]]:
    """Newton's step towards X S = mu I, with Mehrotra's choice of mu and his correction.

    For a target T, dX = T − X − X dS S^-1, and dy solves F*(X F(dy) S^-1) = e_g + F*(T).
    """
    slacks = [cone.offset + cone.linear(y) for cone in cones]
    roots = [cone.root(s) for cone, s in zip(cones, slacks, strict=True)]
    parts = list(zip(cones, xs, roots, strict=True))
    newton = np.zeros((len(y), len(y)))
    for cone, x, root in parts:
        cone.add_curvature(newton, x, root)
    factor = linalg.cho_factor(newton.T, overwrite_a=True, check_finite=False)

    def towards(targets: Sequence[Array]) -> tuple[Array, list[Array], list[Array]]:
        pull = np.sum([cone.adjoint(t) for cone, t in zip(cones, targets, strict=True)], axis=0)
        pull[-1] += 1
        dy = linalg.cho_solve(factor, pull, check_finite=False)
        dss = [cone.linear(dy) for cone in cones]
        dxs = [
            target - x - cone.product(x, ds, root)
            for (cone, x, root), target, ds in zip(parts, targets, dss, strict=True)
        ]
        return dy, dss, dxs

    _, dss, dxs = towards([np.zeros_like(x) for x in xs])
    now = sum(map(np.vdot, xs, slacks))
    hoped = sum(map(np.vdot, _moved(cones, xs, dxs), _moved(cones, slacks, dss)))
    mu = (hoped / now) ** 2 * now / sum(map(len, xs))
    dy, dss, dxs = towards(
        [
            mu * cone.inverse(root) - cone.product(dx, ds, root)
            for (cone, _, root), dx, ds in zip(parts, dxs, dss, strict=True)
        ]
    )
    return y + _length(cones, slacks, dss) * dy, _moved(cones, xs, dxs)


def _length(cones: Sequence[_Cone], points: Sequence[Array], moves: Sequence[Array]) -> float:
    """Of a step that stays inside the cones: at most 1."""
    nearest = max(cone.approach(*pair) for cone, *pair in zip(cones, points, moves, strict=True))
    return _TO_THE_BOUNDARY / max(nearest, _TO_THE_BOUNDARY)


def _moved(cones: Sequence[_Cone], points: Sequence[Array], moves: Sequence[Array]) -> list[Array]:
    length = _length(cones, points, moves)
    return [point + length * move for point, move in zip(points, moves, strict=True)]


def _gap(agents: int, links: Array, weights: Array) -> float:
    return 1 - np.abs(np.linalg.eigvalsh(Round(agents, links, weights).matrix() - 1 / agents)).max()


def _bound(cones: Sequence[_Cone], links: Array, xs: Sequence[Array]) -> float:
    """Weak duality, for multipliers that need not meet their equations.

    With (r, −t) = sum F*(X), any feasible y has 0 <= <X, S> = <X, C> + r·w − t g. No agent's
    weights sum to more than 1, so r·w is at most half the sum of each agent's largest r, or 0.
    """
    residual = np.sum([cone.adjoint(x) for cone, x in zip(cones, xs, strict=True)], axis=0)
    largest = np.zeros(len(xs[0]))
    np.maximum.at(largest, links, residual[:-1, None])
    constant = sum(np.vdot(cone.offset, x) for cone, x in zip(cones, xs, strict=True))
    return (constant + largest.sum() / 2) / -residual[-1]
