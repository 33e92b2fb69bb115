"""A quantum state from counts or expectations: what both of its operators have in common."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from dmsense_mpi.applications.tomography.unbiased import LinearStep, Unbiased
from dmsense_mpi.arrays import Array, adjoint, in_joint_basis, inner
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.application import Answers, Application, Site, Solution
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.results import result
from dmsense_mpi.sensing.measurements import Counts
from dmsense_mpi.sensing.totals import Extent, Totals

_CERTAIN = 0.1  # n events tell nothing of a state to this share of 1/n
_PURE = 1e-6  # a target's further singular values, as a share of its first
_USUAL_RANK = 4  # that `rank: auto` is taken to reach


class Tomography(Application):
    files = (result.STATE,)
    uncertain: ClassVar[Mapping[str, float]] = {"fidelity": 1.0, "purity": 1.0}
    figures: ClassVar[Mapping[str, tuple[str, str]]] = {
        "fidelity": ("fidelity", ".4f"),
        "purity": ("purity", ".4f"),
    }
    plots = f"{__name__}.plots"

    def defaults_for(self, extent: Extent) -> dict[str, Any]:
        """Counts get their likelihood, and every state is allowed if they can tell all apart.

        A choice of the rank leaves out what is too weak to be seen, which flatters a noisy state.
        """
        if not extent.counted:
            return {}
        complete = extent.independent >= extent.dimension**2
        return {"loss": "likelihood"} | ({"rank": extent.dimension} if complete else {})

    def target(self, truth: Array | None) -> Array | None:
        """The fidelity is linear in the state only if the target is pure."""
        if truth is None or not self.experiment.uncertainty:
            return None
        axes, sizes, _ = np.linalg.svd(truth, full_matrices=False)
        return axes[:, :1] if (sizes[1:] < _PURE * sizes[0]).all() else None

    def examine(
        self,
        pooled: Pooled,
        sites: Sequence[Site],
        totals: Totals,
        estimate: Array,
        target: Array | None,
        out: Path | None,
    ) -> dict[str, Unbiased]:
        """The unbiased purity and fidelity, from a step over matrices of any rank.

        There are none at rank 1, which takes the state to be pure, or from fewer than d^2 counts.
        """
        size, shares = len(estimate), [site.fitted for site in sites]
        wanted = self.experiment.uncertainty and self.experiment.solver.rank != 1
        if not (wanted and totals.counted and 0 < np.linalg.norm(estimate) < np.inf):
            return {}
        events = np.array([s.counts.sum() if isinstance(s, Counts) else 0 for s in shares])
        if min(float(pooled.total(events)), totals.measurements) < size**2:
            return {}
        step, state = LinearStep(pooled, shares, estimate), of_trace_one(estimate)
        observables = {"purity": 2 * state @ adjoint(state)}  # the gradient of trace(rho^2)
        if target is not None:
            observables["fidelity"] = (target @ adjoint(target)).astype(complex)
        return {k: found for k, each in observables.items() if (found := step.of_mean(each))}

    def unbiased(self, solution: Solution, others: Array) -> Mapping[str, tuple[float, float]]:
        """The purity's gradient comes from the same noise, which adds the fit's squared error."""
        found = dict(solution.findings or {})
        if "purity" in found:
            moved, fitted = in_joint_basis(of_trace_one(others), of_trace_one(solution.estimate))
            errors = moved @ adjoint(moved) - fitted @ adjoint(fitted)
            shift, std = found["purity"]
            found["purity"] = shift - inner(errors, errors).mean(), std
        return found

    def error_bars(
        self, solution: Solution, answers: Answers, others: Array
    ) -> tuple[Answers, Array]:
        choosing, bars = self.experiment.solver.rank == "auto", answers.values["uncertainty"]
        bars = {name: bar for name, bar in bars.items() if name not in (solution.findings or ())}
        choosing = choosing and bool(bars.keys() & {"fidelity", "purity"})
        warnings = [*_of_error_bars(choosing, solution.estimate, bars, solution.events)]
        return Answers(warnings=warnings), of_trace_one(others)


def of_trace_one(factors: Array) -> Array:
    """A factor, or each of a stack, scaled to be that of a state. Zero stays zero."""
    traces = inner(factors, factors)[..., None, None]
    return factors / np.sqrt(np.where(traces > 0, traces, 1))


def figures_of(state: Array, truth: Array | None) -> dict[str, float]:
    """For states U U^H and X X^H of trace 1, the fidelity is the squared nuclear norm of X^H U."""
    values = {"purity": min(1.0, float(np.linalg.norm(adjoint(state) @ state) ** 2))}
    if truth is not None:
        overlap = adjoint(of_trace_one(truth)) @ state
        values["fidelity"] = min(1.0, float(np.linalg.norm(overlap, "nuc") ** 2))
    return values


def left_open(what: str, span: int, dimension: int, rank: int | str | None) -> list[Diagnostic]:
    """A warning if measurements span neither all matrices nor twice the unknowns at this rank."""
    rank = min(rank if isinstance(rank, int) else _USUAL_RANK, dimension)
    warning = Diagnostic(
        "incomplete_span",
        f"the {what} span only {span:,} of the {dimension**2:,} dimensions of a state, so other "
        f"states may fit as well, and no error bar shows it. Add {what} in other bases.",
    )
    return [warning] * (span < min(dimension**2, 2 * rank * (2 * dimension - rank)))


def _of_error_bars(
    choosing: bool, estimate: Array, bars: dict[str, Any], events: float
) -> Iterator[Diagnostic]:
    dimension, rank = estimate.shape
    if choosing and rank < dimension:
        yield Diagnostic(
            "bars_assume_rank",
            f"the error bars hold only if the state has rank {rank}. rank: auto leaves out "
            "what is too weak to be seen on its own, which flatters a noisy state. For a "
            f"figure to quote, fit counts at solver.rank: {dimension}, or as high as you can.",
        )
    for name in ("fidelity", "purity")[: 1 + (rank > 1)]:
        if events and name in bars and bars[name]["std"] < _CERTAIN / events:
            yield Diagnostic(
                "bars_too_small",
                f"the error bar of the {name} is too small for {events:,.0f} counts: the "
                "refits do not differ in it, as when outcomes that would lower it never "
                "occurred. A bootstrap cannot draw those. Take more shots.",
            )


def as_numbers(digits: Array, base: int) -> Array:
    """Each row as one number, whose first digit counts most."""
    return digits @ base ** np.arange(digits.shape[1])[::-1]
