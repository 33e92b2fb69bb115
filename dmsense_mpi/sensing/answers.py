"""What an estimate says in the user's terms: a quantum state, or the positions of points."""

from dataclasses import dataclass, field

import numpy as np

from dmsense_mpi.arrays import Array, adjoint
from dmsense_mpi.results.measures import distance

TRACE_TOLERANCE = 0.1  # a fitted state whose trace is further from 1 earns a warning
_NEGLIGIBLE = 1e-4  # of the largest singular value: such a column changes Z by only 1e-8
_DOMINANT = 0.2  # the share of a direction that one row must hold to earn a warning
_CHANCE = 25  # a row of a random factor holds r/d, and hardly ever more than (2 r + this)/d


@dataclass(frozen=True)
class Answers:
    """Numbers for the summary, arrays by the name of their file, and reasons for doubt."""

    values: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Array] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def answers(operator_name: str, estimate: Array, truth: Array | None) -> Answers:
    """What the factor `estimate` tells a user of this operator. `truth` is a factor too."""
    interpret = {"pauli": _state, "distances": _positions, "entries": _completed}.get(operator_name)
    with np.errstate(over="ignore", invalid="ignore"):
        usable = 0 < np.linalg.norm(estimate) < np.inf
    return interpret(estimate, truth) if interpret and usable else Answers()


def comparable(operator_name: str, factors: Array) -> Array:
    """A factor, or a stack of them, without what the operator cannot see: the points' centre."""
    if operator_name == "distances":
        return factors - factors.mean(axis=-2, keepdims=True)
    return factors


def disconnection_warning(labels: list[Array]) -> str | None:
    """A warning if all agents' pairs together leave the points in several pieces.

    `labels` holds each agent's `Operator.components()`.
    """
    if not labels:
        return None
    from dmsense_mpi.sensing.kinds.pairs import joined_components

    sizes = np.bincount(joined_components(labels))
    if len(sizes) == 1:
        return None
    return (
        f"the measured pairs leave the {sizes.sum()} points in {len(sizes)} disconnected pieces, "
        f"the largest with {sizes.max()}. The data do not say how the pieces lie to each other. "
        "Measure pairs between them, and check data.index_base and data.dimension."
    )


def _state(estimate: Array, truth: Array | None) -> Answers:
    """For states U U^H and X X^H of trace 1, the fidelity is the squared nuclear norm of X^H U."""
    trace = float(np.linalg.norm(estimate) ** 2)
    state = estimate / np.sqrt(trace)
    values = {"trace": trace, "purity": float(np.linalg.norm(adjoint(state) @ state) ** 2)}
    if truth is not None:
        overlap = adjoint(truth) @ state / np.linalg.norm(truth)
        values["fidelity"] = min(1.0, float(np.linalg.norm(overlap, "nuc") ** 2))
    doubt = (
        f"the fit has trace {trace:.3g}, and scaling it to 1 changes its predictions. Raise "
        "solver.rank or solver.iterations; with expectations, list the identity with value 1."
    )
    return Answers(values, {"state.npy": state}, [doubt] * (abs(trace - 1) > TRACE_TOLERANCE))


def _completed(estimate: Array, truth: Array | None) -> Answers:
    """A spare column on a few rows, no pair of which is measured, changes no prediction."""
    axes, lengths, _ = np.linalg.svd(estimate, full_matrices=False)
    axes = axes[:, lengths > _NEGLIGIBLE * lengths[0]]
    leverage = np.linalg.norm(axes, axis=1) ** 2
    if leverage.max() <= max(_DOMINANT, (2 * axes.shape[1] + _CHANCE) / len(axes)):
        return Answers()
    doubt = (
        f"one of the {len(axes):,} rows holds {leverage.max():.0%} of a direction of the fit. "
        "Unless the diagonal is measured, that may be a spare column which the data do not "
        "determine. Lower solver.rank, or add the diagonal entries."
    )
    return Answers(warnings=[doubt])


def _positions(estimate: Array, truth: Array | None) -> Answers:
    centred = comparable("distances", estimate.real)
    axes, lengths, _ = np.linalg.svd(centred, full_matrices=False)
    farthest = np.abs(axes).argmax(axis=0)  # it lies on the positive side, which fixes the signs
    coordinates = axes * lengths * np.sign(axes[farthest, np.arange(len(lengths))])
    values = {} if truth is None else {"rmsd": _rmsd(coordinates, comparable("distances", truth))}
    return Answers(values, {"coordinates.csv": coordinates})


def _rmsd(coordinates: Array, truth: Array) -> float:
    """The points' root mean square distance, after the best rotation or reflection."""
    return float(distance(coordinates[:, : truth.shape[1]], truth) / np.sqrt(len(truth)))
