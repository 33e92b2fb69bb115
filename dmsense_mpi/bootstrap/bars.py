"""Error bars from a bootstrap's refits, and what speaks against them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from statistics import NormalDist
from typing import Any

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, adjoint, in_joint_basis
from dmsense_mpi.bootstrap.refits import Refitted
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.experiment.application import Answers, Solution
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results import result
from dmsense_mpi.results.facts import Ending
from dmsense_mpi.sensing.totals import Totals
from dmsense_mpi.settings import Uncertainty

_FEW_SPARE = 10  # measurements beyond the unknowns, which tell the noise to about a fifth
_BIASED = 1.0  # in standard deviations, between the refits' mean and the estimate
_ROUNDING = 1e-7  # of a quantity: no smaller difference is one
_TAIL = 2  # refits that must lie beyond each end of an interval


def require_resampling(plan: Plan, totals: Totals) -> None:
    """Refuse data that a bootstrap would misjudge."""
    rank, wanted = plan.experiment.solver.columns, plan.experiment.uncertainty
    assert wanted
    if totals.exact:
        raise InputError(
            "`exact` measurements do not go with uncertainty, whose refits would not hold to "
            "them. Give them a large weight instead."
        )
    if not totals.counted and (spare := totals.spare_at(rank)) <= 0:
        remedy = "Lower solver.rank, or measure" if plan.application.linear else "Measure"
        raise InputError(
            f"uncertainty takes the noise from the residuals, but {totals.independent:,} "
            f"measurements leave none beside {totals.independent - spare:,} unknowns. "
            f"{remedy} more."
        )
    size = 4.0 * wanted.resamples * totals.dimension * rank * totals.dtype.itemsize
    limits.require_memory(size, "the refits (uncertainty.resamples)")


def with_error_bars(answers: Answers, plan: Plan, solution: Solution, ending: Ending) -> Answers:
    """The answers with `uncertainty` and the refits, or with the reason why there are none."""
    wanted, refitted = plan.experiment.uncertainty, ending.sequel
    assert wanted
    cost = {
        "gossip_rounds": ending.counters.gossip_rounds - ending.fitted.gossip_rounds,
        "seconds": ending.counters.seconds - ending.fitted.seconds,
    }
    answers += Answers({"bootstrap": asdict(wanted) | cost})
    if not (refitted and np.any(solution.estimate)):
        cause = "is zero." if refitted else "has not ended. Raise solver.iterations, and resume."
        warning = Diagnostic("no_error_bars", f"there are no error bars, since the fit {cause}")
        return answers + Answers(warnings=[warning])

    application, model, level = plan.application, solution.totals.model, wanted.level
    whole = np.concatenate([solution.estimate[None], refitted.factors[: wanted.resamples]])
    factors, ceilings = model.low_rank(whole), application.uncertain
    found = [application.interpret(each, plan.truth).values for each in factors if ceilings]
    columns = {key: np.array([each[key] for each in found]) for key in ceilings if key in found[0]}
    bars = {key: _bar(v[0], v[1:], level, ceilings[key]) for key, v in columns.items()}
    for key, (shift, std) in application.unbiased(solution, factors[1:]).items():
        bars[key] = _normal_bar(columns.pop(key)[0], shift, std, level, ceilings[key])
    roots = application.comparable(model.roots(factors))
    bars["eigenvalues"] = _spectrum(roots[0], roots[1:], level)
    bars |= {key: _bar(v[0], v[1:], level, np.inf) for key, v in model.values(whole).items()}
    warnings = [*_of_refits(wanted, solution.totals, factors[0], refitted), *_of_bias(columns)]
    answers += Answers({"uncertainty": bars}, warnings=warnings)

    more, refits = application.error_bars(solution, answers, factors[1:])
    return answers + more + Answers(tables={result.RESAMPLES: refits})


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


def _normal_bar(
    estimate: float, shift: float, std: float, level: float, ceiling: float
) -> dict[str, Any]:
    """The interval around the unbiased value, stretched to reach the estimate.

    The deviation includes the estimate's bias, so that estimate ± deviation means what it seems to.
    """
    centre, radius = estimate + shift, std * NormalDist().inv_cdf((1 + level) / 2)
    low, high = np.clip(centre - radius, 0, estimate), np.clip(centre + radius, estimate, ceiling)
    bias = np.clip(centre, 0, ceiling) - estimate
    return {"std": math.hypot(std, bias), "low": float(low), "high": float(high)}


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


def _of_refits(
    wanted: Uncertainty, totals: Totals, estimate: Array, refitted: Refitted
) -> Iterator[Diagnostic]:
    if refitted.unrested:
        yield Diagnostic(
            "refits_unfinished",
            f"{refitted.unrested:,} of the {wanted.resamples:,} refits had not come to rest, "
            "so the error bars may be too small. Raise solver.iterations, and start anew.",
        )
    if (needed := round(2 * _TAIL / (1 - wanted.level)) - 1) > wanted.resamples:
        yield Diagnostic(
            "too_few_resamples",
            f"{wanted.resamples:,} resamples are too few for the ends of a "
            f"{100 * wanted.level:g}% interval. Raise uncertainty.resamples to at least "
            f"{needed:,}.",
        )
    if not totals.counted and (spare := totals.spare(estimate)) < _FEW_SPARE:
        yield Diagnostic(
            "few_residuals",
            f"the error bars take the noise from the residuals, and with {max(spare, 0)} more "
            "measurements than unknowns those hardly tell it. Lower solver.rank, or measure "
            "more.",
        )


def _of_bias(columns: dict[str, Array]) -> Iterator[Diagnostic]:
    for name, column in columns.items():
        shift, spread = column[1:].mean() - column[0], column[1:].std(ddof=1)
        if abs(shift) > max(_BIASED * spread, _ROUNDING * column[0]):
            yield Diagnostic(
                "biased",
                f"the {name} is biased: the bootstrap's refits lie {abs(shift):.2g} "
                f"{'above' if shift > 0 else 'below'} the estimate, against a deviation of "
                f"{spread:.2g}. The estimate may be as far from the truth, and the interval "
                "allows for only part of that. It happens near a pure state, and with few "
                "counts.",
            )
