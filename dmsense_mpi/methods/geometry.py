"""Where a descent starts, and the preconditioner with which it steps, for a loss in Z = U U^H."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import TINY, Array, adjoint, copies, gaussian, norm
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.lbfgs import Coordinates
from dmsense_mpi.methods.scales import row_scales
from dmsense_mpi.methods.starts import (
    STEP,
    dominant_subspace,
    estimate_scale,
    named_start,
    orthonormal,
)
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.losses import Squared
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.sensing.problem import Problem
from dmsense_mpi.settings import Solver

_DAMPING = 0.5  # mu, in units of the distance from Z to a perfect fit, sqrt(loss × gain)
_EPSILON = float(np.finfo(float).eps)

# A random start has this share of the data's size, so that its first steps are power iterations.
_RANDOM_SIZE = 0.5
# A zero column has no gradient and would stay zero. One of this size changes Z by only 1e-12.
_PERTURBATION = 1e-6
_NOISY_PERTURBATION = 0.1  # its share of Z for data with other noise, in units of that noise
_CONSENSUS = 1e-8  # what is left of the differences between starts that agents made on their own
_KRYLOV_BLOCKS = 4  # each saves about one gradient of the descent, and further ones do not
_WEAKEST = 0.1  # of its eigenvalue: what a column keeps that may be all chance
_POWER_STEPS, _NUDGE = 15, 1e-4


@dataclass(frozen=True, eq=False)
class Geometry:
    """An application whose loss has another shape subclasses this."""

    problem: Problem
    mix: Mix
    settings: Solver
    seed: int
    scales: Any = None  # of the preconditioner, as `scales_at` found them at some factor

    memory: ClassVar[int] = 10  # the pairs that L-BFGS keeps

    def scales_at(self, factor: Array, streams: list[Generator]) -> Any:
        """A scale for each row, shape (d, 1), unless the rows are measured about evenly."""
        return row_scales(Pooled.of(self.problem, self.mix), factor, streams)

    @property
    def rows(self) -> Array | float:
        return 1.0 if self.scales is None else self.scales

    def coordinates(self, factor: Array, misfit: Array | float, gain: Array) -> Coordinates:
        """The preconditioner at each factor of a stack."""
        if len(blocks := self.problem.model.blocks) > 1:
            return ByBlock(blocks, factor, misfit, gain, self.rows)
        return Whitening(factor, misfit, gain, self.rows)

    def start_and_step(self, given: Array | None) -> tuple[Array, float]:
        """For a method with a fixed step."""
        scale, step = None, self.settings.step_size
        if step == "auto":
            scale = estimate_scale(self.problem, self.mix, self.seed)
            step = STEP / (scale.curvature + self.problem.ridge)
        if given is None:
            given = named_start(self.problem, self.mix, self.seed, self.settings, scale)
        return given, step

    def local_curvature(self, start: Array) -> float:
        """The largest of any one agent's loss, at about where a descent from `start` will end.

        That is taken to be on the leading eigenvectors of M, with every column at the size of X.
        """
        problem, mix, columns = self.problem, self.mix, self.settings.columns
        axes, _ = dominant_subspace(
            problem, mix, self.seed, min(columns, problem.dimension), iterations=3, tolerance=0.1
        )
        return self._steepest(estimate_scale(problem, mix, self.seed).size * axes)

    def _steepest(self, factors: Array) -> float:
        """The largest eigenvalue of any agent's Gauss-Newton matrix, by the power method."""
        problem, size = self.problem, norm(factors)[:, None, None]
        pairs = zip(problem.losses, problem.measure(factors), strict=True)
        exact = problem.with_losses([Squared(p, loss.weights) for loss, p in pairs])
        draw = gaussian(stream(self.seed, "curvature"), factors.shape[1:], factors.dtype)
        change = copies(draw, len(factors))
        for _ in range(_POWER_STEPS):
            nudge = _NUDGE * size * change / (norm(change)[:, None, None] + TINY)
            change = (exact.evaluate(factors + nudge)[1] - 2 * problem.shrinkage(factors)) / (
                _NUDGE * size
            )
        return float(self.mix.agree(norm(change)[:, None], accuracy=0.0)[0][0, 0]) + TINY

    def start_and_gain(
        self, given: Array | None, accuracy: float | None = None
    ) -> tuple[Array, Array]:
        """For L-BFGS: a factor that all agents share, and a guess of the inverse curvature in Z.

        By default that is M V, with M = (1/N) sum_j y_j A_j and a random V that all agents draw
        alike. It has no part that the measurements cannot see, such as a translation of measured
        points: no gradient would remove that, and it would keep a surplus column from vanishing.
        Under `solver.coarse`, V is first turned towards the leading eigenvectors of M.
        """
        problem, mix, settings, rows = self.problem, self.mix, self.settings, self.rows
        shape = (problem.dimension, settings.columns)
        draw = gaussian(stream(self.seed, "shared start"), shape, problem.dtype)
        random = np.stack([draw] * len(mix.agents))
        if given is None and settings.init != "spectral" and settings.init_scale is None:
            values = [loss.weights * loss.observed for loss in problem.losses]
            if settings.coarse and _KRYLOV_BLOCKS * settings.columns <= problem.dimension:
                start, size = self._leading_part(values, draw), 1.0
            else:
                start, size = mix(problem.product(values, random), accuracy=accuracy), _RANDOM_SIZE
            # It has the units of A times y, and the squares of its predictions could overflow.
            factor, gain = self._sized(start / (norm(start)[:, None, None] + TINY))
            return size * factor, gain

        random, gain = self._sized(random / rows, rows)
        factor = named_start(problem, mix, self.seed, settings) if given is None else given
        factor = mix(factor, accuracy=_CONSENSUS)
        if given is None and settings.init == "spectral":
            factor, _ = self._sized(factor)
        return perturbed(rows * factor, _PERTURBATION * rows * random, problem.model) / rows, gain

    def _leading_part(self, values: list[Array], draw: Array) -> Array:
        """The factor of M's r largest eigenpairs, as far as a few block Lanczos steps find them.

        Dense data are read once for all their products with M, so each step costs only a sum.
        """
        agents, rank = len(self.mix.agents), draw.shape[1]
        basis, images = draw[None, :, :0], [draw[None]]
        for _ in range(_KRYLOV_BLOCKS):
            basis = orthonormal(np.dstack([basis, images[-1]]))
            own = self.problem.product(values, copies(basis[0, :, -rank:], agents))
            images.append(self.mix(own)[:1])
        image = np.dstack(images[1:])
        heights, axes = np.linalg.eigh(np.nan_to_num(adjoint(basis) @ image))
        # Z has no negative eigenvalue, so M's lowest shows how far chance has raised the others.
        chance, heights, axes = heights.min(initial=0), heights[:, -rank:], axes[..., -rank:]
        heights = np.maximum(heights + chance, _WEAKEST * np.abs(heights))
        columns = image @ axes / (np.abs(image).max() + TINY)  # M times the Ritz vectors
        lengths = norm(columns.mT[..., None]) + _EPSILON
        columns *= np.sqrt(heights / (heights.max() + TINY)) / lengths
        # The rotation towards the draw leaves no signs or order of eigenvectors to disagree on.
        return copies((columns @ orthonormal(adjoint(basis @ axes) @ draw))[0], agents)

    def start_near(self, factor: Array, noise: float) -> Array:
        """A fit as the start for data that differ by the share `noise`: no column stays zero."""
        draw = gaussian(stream(self.seed, "seedlings"), factor.shape, factor.dtype)
        scaled = self.rows * factor
        size = np.sqrt(_NOISY_PERTURBATION * noise) * np.linalg.norm(scaled) / np.linalg.norm(draw)
        return perturbed(scaled, size * draw, self.problem.model) / self.rows

    def _sized(self, factor: Array, rows: Array | float = 1.0) -> tuple[Array, Array]:
        """The multiple of U whose predictions p are as large as y, and ‖Z‖_F^2 / sum_j w_j p_j^2.

        Both may be rough, so the largest agent's sums stand for the pooled ones.
        """
        pairs = zip(self.problem.losses, self.problem.measure(factor), strict=True)
        sums = [(loss.weights @ loss.observed**2, loss.weights @ p**2) for loss, p in pairs]
        largest, factor = self.mix.agree(np.array(sums), factor)
        observed, predicted = largest[0]
        if predicted == 0:
            return np.zeros_like(factor), np.ones(len(factor))
        gain = np.square(norm(adjoint(rows * factor) @ (rows * factor))) / predicted
        return (observed / predicted) ** 0.25 * factor, gain


def perturbed(factor: Array, perturbation: Array, model: Model) -> Array:
    """The factor with no column, and no floor, much smaller than the perturbation's."""
    return np.concatenate(
        [_perturbed_block(factor[:, s], perturbation[:, s]) for s in model.blocks], axis=1
    )


def _perturbed_block(factor: Array, perturbation: Array) -> Array:
    """U + N t (U^H U + t I)^-1 with t = ‖N‖_F^2, which adds N only where U is smaller than it."""
    gram = adjoint(factor) @ factor
    squares, vectors = np.linalg.eigh(np.where(np.isfinite(gram), gram, 0))
    threshold = np.square(norm(perturbation))[:, None] + TINY
    weakness = threshold / (np.abs(squares) + threshold)
    return factor + perturbation @ (vectors * weakness[:, None, :]) @ adjoint(vectors)


class Whitening:
    """The `Coordinates` for a loss in Z.

    A step D moves Z by U D^H + D U^H, so the curvature along a column of U grows with its square.
    With P = (U^H U + mu I)^(1/2), a step becomes D P and a gradient G P^-1. The damping mu stands
    for the curvature that a column keeps as it vanishes. P is the Hermitian root, which has no
    signs or order of eigenvectors for the agents to disagree on.

    Where the rows are measured unevenly, all this holds for S U, with `rows` on the diagonal of S.
    """

    def __init__(
        self, factor: Array, misfit: Array | float, gain: Array, rows: Array | float = 1.0
    ) -> None:
        factor, damping, self.rows = rows * factor, _DAMPING * np.sqrt(misfit * gain), rows
        gram = adjoint(factor) @ factor
        squares, self._vectors = np.linalg.eigh(np.where(np.isfinite(gram), gram, 0))
        self._factor = factor
        self._squares = np.abs(squares) + (_EPSILON * squares[:, -1:] + TINY)  # (k, r)
        self.size = squares[:, -1] + _EPSILON * damping  # ‖Z‖, but never 0
        roots = self._roots = np.sqrt(self._squares + damping[:, None])[:, None, :]
        self.root = (self._vectors * roots) @ adjoint(self._vectors)
        self.inverse = (self._vectors / roots) @ adjoint(self._vectors)
        self._basis = factor @ self.inverse

    def of_step(self, step: Array) -> Array:
        return (self.rows * step) @ self.root

    def to_step(self, block: Array) -> Array:
        return block @ self.inverse / self.rows

    def of_gradient(self, gradient: Array) -> Array:
        return (gradient / self.rows) @ self.inverse

    def length(self, step: Array) -> Array:
        """‖D‖_F / ‖U‖_F."""
        return norm(self.rows * step) / norm(self._factor)

    def precondition(self, gradient: Array) -> Array:
        """(I − Q Q^H / 2) G with Q = U P^-1: inside the range of U, both terms of a step move Z."""
        return gradient - self._basis @ (adjoint(self._basis) @ gradient / 2)

    def reach(self, step: Array) -> Array:
        """‖D U^H‖_F / ‖Z‖: about the share by which the step D changes Z."""
        moved = (self.rows * step @ self._vectors) * np.sqrt(self._squares)[:, None, :]
        return norm(moved) / self.size

    def bend(self, step: Array) -> Array:
        """The largest share of its damped length by which the step moves a principal axis of U."""
        return np.linalg.norm(self.rows * step @ self._vectors / self._roots, axis=1).max(axis=1)

    def growth(self, gradient: Array) -> Array:
        """The steepest descent in Z along a principal axis of U, over ‖Z‖, or 0 if there is none.

        It does not depend on the axis's length, so it sees a weak column that has yet to rise.
        """
        axes, gradient = self._factor @ self._vectors, gradient / self.rows @ self._vectors
        slopes = np.vecdot(axes.mT, gradient.mT).real
        return (slopes / self._squares).min(axis=1, initial=0) / -self.size


class ByBlock:
    """A `Whitening` for each block of rows, as for U and for the floor's row.

    In one for both, the floor would hide that a column of U is vanishing.
    """

    def __init__(
        self,
        blocks: list[slice],
        factor: Array,
        misfit: Array | float,
        gain: Array,
        rows: Array | float,
    ) -> None:
        self._rows = np.broadcast_to(rows, (factor.shape[1], 1))
        self._parts = [(s, Whitening(factor[:, s], misfit, gain, self._rows[s])) for s in blocks]
        self._length, size = norm(rows * factor), sum(part.size for _, part in self._parts)
        for _, part in self._parts:
            part.size = size

    def of_step(self, step: Array) -> Array:
        return np.hstack(self._each(Whitening.of_step, step))

    def to_step(self, block: Array) -> Array:
        return np.hstack(self._each(Whitening.to_step, block))

    def of_gradient(self, gradient: Array) -> Array:
        return np.hstack(self._each(Whitening.of_gradient, gradient))

    def precondition(self, gradient: Array) -> Array:
        return np.hstack(self._each(Whitening.precondition, gradient))

    def length(self, step: Array) -> Array:
        return norm(self._rows * step) / self._length

    def reach(self, step: Array) -> Array:
        return np.sum(self._each(Whitening.reach, step), axis=0)

    def growth(self, gradient: Array) -> Array:
        return np.max(self._each(Whitening.growth, gradient), axis=0)

    def _each(self, method: Callable[[Whitening, Array], Array], stack: Array) -> list[Array]:
        return [method(part, stack[:, rows]) for rows, part in self._parts]
