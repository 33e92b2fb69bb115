"""Error bars from a bootstrap's refits, and what speaks against them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, adjoint
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results import result
from dmsense_mpi.results.facts import Refitted, Totals
from dmsense_mpi.results.measures import in_joint_basis
from dmsense_mpi.sensing.anchors import Anchors
from dmsense_mpi.sensing.kind import Answers
from dmsense_mpi.sensing.models import WithFloor
from dmsense_mpi.settings import Uncertainty

_VANISHED = 1e-4  # a column of this share of the largest has fitted nothing
_FEW_SPARE = 10  # measurements beyond the unknowns, which tell the noise to about a fifth
_BIASED = 1.0  # in standard deviations, between the refits' mean and the estimate
_ROUNDING = 1e-7  # of a quantity: no smaller difference is one
_CERTAIN = 0.1  # n events tell nothing of a state to this share of 1/n
_TAIL = 2  # refits that must lie beyond each end of an interval


def share_left(totals: Totals, estimate: Array) -> float:
    """Of the noise, in the residuals. The fit has absorbed the rest."""
    return max(_spare(totals, estimate), 1) / max(totals.independent, 2)


def _spare(totals: Totals, estimate: Array) -> int:
    """How many more there are than numbers that the estimate has fitted."""
    sizes = np.linalg.svd(totals.model.roots(totals.model.low_rank(estimate)), compute_uv=False)
    return spare_at(totals, int((sizes > _VANISHED * sizes[0]).sum()))


def spare_at(totals: Totals, rank: int) -> int:
    if totals.anchors is None:
        model = replace(totals.model, dimension=totals.measured)
        return totals.independent - model.unknowns(rank, totals.complex_valued)
    return totals.independent - totals.anchors.unknowns(totals.measured)


def with_error_bars(
    answers: Answers, plan: Plan, totals: Totals, estimate: Array, refitted: Refitted, events: float
) -> Answers:
    """The answers with `uncertainty`, the refits in the same form, and a map's errors."""
    wanted = plan.experiment.uncertainty
    assert wanted
    refits, tables = refitted.factors[: wanted.resamples], dict(answers.tables)
    kind, level, model, whole = plan.kind, wanted.level, totals.model, (estimate, refits)
    estimate, refits = map(model.low_rank, whole)
    found = [kind.answers(f, plan.truth).values for f in (estimate, *refits) if kind.uncertain]
    columns = {k: np.array([each[k] for each in found]) for k in kind.uncertain if k in found[0]}
    bars = {k: _bar(v[0], v[1:], level, kind.uncertain[k]) for k, v in columns.items()}
    fitted, others = (kind.comparable(model.roots(each)) for each in (estimate, refits))
    bars["eigenvalues"] = _spectrum(fitted, others, level)
    if isinstance(model, WithFloor):
        bars["floor"] = _bar(model.floor(whole[0]), model.floor(whole[1]), level, np.inf)
    values: dict[str, Any] = {"uncertainty": bars}

    if totals.anchors is not None:
        tables[result.COORDINATES], refits = _located(answers, totals.anchors, refits)
        errors = tables[result.COORDINATES][result.ERROR]
        values["median_node_error"] = float(np.median(errors[errors > 0])) if errors.any() else 0.0
    elif result.STATE in tables:
        refits = refits / np.linalg.norm(refits, axis=(1, 2), keepdims=True)
    tables[result.RESAMPLES] = refits

    doubts = [*_of_refits(wanted, totals, estimate, refitted), *_of_bias(columns)]
    doubts += _of_states(plan, estimate, bars, events) if result.STATE in tables else ()
    return answers + Answers(values, tables, doubts)


def quoted(summary: Mapping[str, Any], name: str, style: str) -> str:
    """A quantity in this style, or with its error bar to the second digit of the deviation."""
    value, bar = summary[name], summary.get("uncertainty", {}).get(name)
    if not bar:
        return format(value, style)
    if bar["std"] > _ROUNDING * abs(value):
        style = f".{max(1 - math.floor(math.log10(bar['std'])), 0)}f"
    value, std, low, high = (format(n, style) for n in (value, bar["std"], bar["low"], bar["high"]))
    return f"{value} ± {std} ({100 * summary['bootstrap']['level']:g}% interval: {low} to {high})"


def _bar(estimate: Array, refits: Array, level: float, ceiling: float) -> dict[str, Any]:
    """The standard deviation, and the basic interval: the percentiles, mirrored in the estimate.

    Near a pure state the refits fall short of the estimate as that does of the truth. Percentiles
    would double this bias, and their mirror image takes it off. It is moved to lie between 0 and
    the ceiling, and stretched to reach the estimate.
    """
    shares = [(1 + level) / 2, (1 - level) / 2]
    low, high = 2 * estimate - np.quantile(refits, shares, axis=0, method="weibull")
    shift = np.maximum(-low, 0) - np.maximum(high - ceiling, 0)
    low, high = np.clip(low + shift, 0, estimate), np.clip(high + shift, estimate, ceiling)
    return {"std": refits.std(axis=0, ddof=1).tolist(), "low": low.tolist(), "high": high.tolist()}


def _spectrum(estimate: Array, refits: Array, level: float) -> dict[str, Any]:
    """The bars of the eigenvalues.

    Noise pushes apart those that lie close to each other or to 0, in the refits as in the estimate.
    Their interval is therefore Weyl's: none moves by more than the spectral norm of Z's change.
    """
    values, others = (np.linalg.svd(each, compute_uv=False) ** 2 for each in (estimate, refits))
    moved, fitted = in_joint_basis(refits, estimate)
    changes = np.linalg.norm(moved @ adjoint(moved) - fitted @ adjoint(fitted), 2, axis=(1, 2))
    radius, gaps = np.quantile(changes, level, method="weibull"), -np.diff([np.inf, *values, 0])
    bar = _bar(values, others, level, np.inf)
    for i in np.flatnonzero(np.minimum(gaps[:-1], gaps[1:]) < 2 * radius):
        bar["low"][i], bar["high"][i] = float(max(values[i] - radius, 0)), float(values[i] + radius)
    return bar


def _located(answers: Answers, anchors: Anchors, refits: Array) -> tuple[Any, Array]:
    """The map's table with each node's error, and the refits in its frame."""
    table = dict(answers.tables[result.COORDINATES])
    points = np.column_stack([table[axis] for axis in "xyz" if axis in table])
    placed = np.isfinite(points[:, 0])
    if len(anchors):
        refits = anchors.in_frame(refits)
    else:
        centre = points[placed].mean(axis=0)
        refits = refits - refits[:, placed].mean(axis=1, keepdims=True)
        left, _, right = np.linalg.svd(adjoint(refits[:, placed]) @ (points[placed] - centre))
        refits = refits @ (left @ right) + centre
    refits[:, ~placed] = np.nan
    errors = np.sqrt(np.square(refits - points).sum(axis=2).mean(axis=0))
    errors[placed & answers.unbounded] = np.inf
    return table | {result.ERROR: errors}, refits


def _of_refits(
    wanted: Uncertainty, totals: Totals, estimate: Array, refitted: Refitted
) -> Iterator[Diagnostic]:
    if refitted.unrested:
        yield (
            Diagnostic(
                "refits_unfinished",
                f"{refitted.unrested:,} of the {wanted.resamples:,} refits had not come to rest, "
                "so the error bars may be too small. Raise solver.iterations, and start anew.",
            )
        )
    if (needed := round(2 * _TAIL / (1 - wanted.level)) - 1) > wanted.resamples:
        yield (
            Diagnostic(
                "too_few_resamples",
                f"{wanted.resamples:,} resamples are too few for the ends of a "
                f"{100 * wanted.level:g}% interval. Raise uncertainty.resamples to at least "
                f"{needed:,}.",
            )
        )
    if not totals.counted and (spare := _spare(totals, estimate)) < _FEW_SPARE:
        yield (
            Diagnostic(
                "few_residuals",
                f"the error bars take the noise from the residuals, and with {max(spare, 0)} more "
                "measurements than unknowns those hardly tell it. Lower solver.rank, or measure "
                "more.",
            )
        )


def _of_states(
    plan: Plan, estimate: Array, bars: dict[str, Any], events: float
) -> Iterator[Diagnostic]:
    dimension, rank = estimate.shape
    if plan.experiment.solver.rank == "auto" and rank < dimension:
        yield (
            Diagnostic(
                "bars_assume_rank",
                f"the error bars hold only if the state has rank {rank}. rank: auto leaves out "
                "what is too weak to be seen on its own, which flatters a noisy state. For a "
                f"figure to quote, fit counts at solver.rank: {dimension}, or as high as you can.",
            )
        )
    for name in ("fidelity", "purity")[: 1 + (rank > 1)]:
        if events and name in bars and bars[name]["std"] < _CERTAIN / events:
            yield (
                Diagnostic(
                    "bars_too_small",
                    f"the error bar of the {name} is too small for {events:,.0f} counts: the "
                    "refits do not differ in it, as when outcomes that would lower it never "
                    "occurred. A bootstrap cannot draw those. Take more shots.",
                )
            )


def _of_bias(columns: dict[str, Array]) -> Iterator[Diagnostic]:
    for name, column in columns.items():
        shift, spread = column[1:].mean() - column[0], column[1:].std(ddof=1)
        if abs(shift) > max(_BIASED * spread, _ROUNDING * column[0]):
            yield (
                Diagnostic(
                    "biased",
                    f"the {name} is biased: the bootstrap's refits lie {abs(shift):.2g} "
                    f"{'above' if shift > 0 else 'below'} the estimate, against a deviation of "
                    f"{spread:.2g}. The estimate may be as far from the truth, and the interval "
                    "allows for only part of that. It happens near a pure state, and with few "
                    "counts.",
                )
            )
