"""What the agents find out together about the common estimate, in the final collection.

The sums and maxima go through the leader, and change no iterate.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, copies, gaussian
from dmsense_mpi.engine.setup import Holding
from dmsense_mpi.engine.sites import contradiction
from dmsense_mpi.engine.team import Team
from dmsense_mpi.engine.trials import Pool, Trials
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.application import Answers
from dmsense_mpi.methods.certificate import Pooled, rank_too_low
from dmsense_mpi.methods.strategies import Choices
from dmsense_mpi.methods.strategies.multipliers import TELLING, tolerated
from dmsense_mpi.methods.units import MIXED_TERMS, equilibrated, in_mixed_units, worst_entry
from dmsense_mpi.results.summary import CLOSE_FIT, Due
from dmsense_mpi.seeds import stream

_ITERATIONS = 500
_UNSEEN = 1e-6  # what the data show of a free direction, beside what they show of a random one
_LEAST = 1e-5  # a smaller part of a random direction may be rounding; one in 10^8 is 10 times it
_STEP = 1e-2  # along a direction, to see how far it moves the answer
_WRONG = 0.01  # the error of an entry, as a share of its scale

_MOST_NAMED = 3
_AT_REST = (
    "They may contradict each other, or hold for no positive semidefinite matrix, or for none of "
    "this rank. Correct them, take off their mark `exact`, or raise solver.rank."
)
_CUT = "This method's cut to the rank breaks them. Use solver.method: auto."
_ON_THE_WAY = "Unless they cannot all hold, raise solver.iterations, or use solver.method: auto."
_UNDETERMINED = Diagnostic(
    "undetermined",
    "the measurements that remain do not determine the answer: other matrices fit them as "
    "well. Where they are silent, the fit is arbitrary, or left over from before the loss.",
)


class Findings(NamedTuple):
    """What all agents have found alike."""

    warnings: list[Diagnostic]
    application: Any  # what its `examine` gave
    refuted: bool  # whether a fit at rest has only stalled


@np.errstate(all="ignore")
def examine(
    team: Team,
    holding: Holding | None,
    choices: Choices,
    estimate: Array,
    due: Due,
    out: Path | None,
) -> Findings:
    """The tests that are `due`, and the application's own. Only the leader needs the result."""
    pool = Pool(team)
    if not holding:
        return pool.serve()
    plan, warnings = holding.plan, []
    pooled = Pooled(holding.problem_under(choices), pool.total, pool.largest, plan.topology.agents)
    trials = Trials(holding, pool.total, pool.largest)
    if due.sites and (found := contradiction(trials, pooled.problem, estimate)):
        warnings.append(found.diagnostic(plan.topology))
    elif due.rest:
        warnings += _rested_early(trials, pooled, estimate)
    refuted = bool(warnings)
    if due.rank and not refuted:
        warnings += _of_the_rank(
            trials, pooled, estimate, stream(plan.experiment.seed, "examination")
        )
    if due.axes is not None:
        rng, comparable = stream(plan.experiment.seed, "remains"), plan.application.comparable
        if _in_pieces(pooled, due.axes, rng) | _can_move(pooled, due.axes, comparable, rng):
            warnings.append(_UNDETERMINED)
    own = None
    if due.application:
        own = plan.application.examine(
            pooled, holding.sites, holding.totals, estimate, due.target, out
        )
    return pool.close(Findings(warnings, own, refuted))


def _of_the_rank(
    trials: Trials, pooled: Pooled, estimate: Array, rng: np.random.Generator
) -> list[Diagnostic]:
    """A column also helps a fit that is still on its way, so it must help the minimum too."""

    def gain_at(factor: Array) -> float:
        column = pooled.best_column(factor, rng)
        return column.gain * pooled.evidence(factor, column.added_to(factor)).beyond_noise

    if not gain_at(estimate):
        return []
    minimum = trials.descended(pooled.problem, estimate)
    loss, at_zero = (
        pooled.mean(pooled.problem.value(pooled.stack(f))) for f in (minimum, 0 * minimum)
    )
    gain = gain_at(minimum) if loss > CLOSE_FIT**2 * at_zero else 0.0
    return [rank_too_low(estimate.shape[1], estimate.shape[1] + 1, gain)] if gain else []


def _rested_early(trials: Trials, pooled: Pooled, estimate: Array) -> list[Diagnostic]:
    """Beside a common part or larger units, a gradient is too small to show what is left to fit."""
    problem, rng = pooled.problem, trials.search.shared_stream
    common = problem.design.common_part
    if not (common or (in_mixed_units(estimate) and equilibrated(pooled, rng, MIXED_TERMS))):
        return []
    better = trials.searched(problem, estimate)
    if (
        better is not None
        and not worst_entry(*map(problem.model.low_rank, (estimate, better))) > _WRONG
    ):
        return []
    cause = "have a large part in common" if common else "are of rows in very different units"
    warning = Diagnostic(
        "rested_early",
        f"the method has come to rest far from the best fit: the measurements {cause}, and a step "
        "that suits the largest part is too short for the rest. Use solver.method: auto.",
    )
    return [warning]


class Violations(NamedTuple):
    """Of one agent's exact measurements, at the common estimate."""

    worst: float  # the largest |p − y|
    unmet: int
    named: list[tuple[float, str]]  # the worst of those: by what share of its scale, and which


@np.errstate(all="ignore")
def violations_in(holding: Holding, choices: Choices, estimate: Array) -> list[Violations]:
    """Those of each agent held here that has any exact measurements."""
    if choices.violation_scales is None:
        return []
    plan, found = holding.plan, []
    predictions = holding.problem.measure(copies(estimate, len(holding.sites)))
    own = holding.agents, holding.sites, predictions, choices.violation_scales
    for agent, (_, share, _), predicted, scale in zip(*own, strict=True):
        if not (share.exact and (rows := np.flatnonzero(share.binding)).size):
            continue
        sizes = np.abs(predicted - share.y)[rows]
        unmet = np.flatnonzero(~(sizes <= tolerated(plan.experiment.solver.tolerance) * scale))
        worst = unmet[np.argsort(-sizes[unmet] / scale[unmet], kind="stable")]
        places = share.exact.places[rows[worst]]  # the parts of a complex value have one
        worst = worst[np.sort(np.unique(places, return_index=True)[1])]
        label = plan.topology.label(agent)
        named = [
            (sizes[k] / scale[k], f"{share.exact.where(rows[k])} of {label} by {sizes[k]:.2g}")
            for k in worst[:_MOST_NAMED]
        ]
        found.append(Violations(float(sizes.max()), len(worst), named))
    return found


def answers_of_exact(found: list[Violations], count: int, status: str, iterative: bool) -> Answers:
    """`count` is that of all exact measurements."""
    if not count:
        return Answers()
    values = {"exact_measurements": count, "worst_violation": max(each.worst for each in found)}
    if not (unmet := sum(each.unmet for each in found)):
        return Answers(values)
    worst = sorted((pair for each in found for pair in each.named), key=lambda pair: -pair[0])
    names = [name for share, name in worst[:_MOST_NAMED] if not share < TELLING * worst[0][0]]
    remedy = _ON_THE_WAY if status == "iteration_limit" else _AT_REST if iterative else _CUT
    warning = Diagnostic(
        "exact_violated",
        f"the fit misses {unmet:,} of the {count:,} exact measurements: {', '.join(names)}"
        f"{', and others by less' * (unmet > len(names))}. "
        f"{remedy}",
    )
    return Answers(values, warnings=[warning], refuted=True)


def _in_pieces(pooled: Pooled, axes: Array, rng: np.random.Generator) -> bool:
    """Whether the fit has rows that no chain of measurements ties to its largest.

    At rank 1 only their sign is then open, which no small move shows.
    """
    problem, sizes = pooled.problem, np.linalg.norm(axes, axis=1)
    reached = np.arange(problem.dimension) == sizes.argmax()
    # Uneven weights, under which no two measurements cancel.
    weights = [loss.weights * np.cos(np.arange(len(loss.weights))) for loss in problem.losses]
    for _ in range(_ITERATIONS):
        probe = reached[:, None] * gaussian(rng, (len(reached), 1), problem.dtype)
        beside = pooled.mean(np.abs(problem.product(weights, pooled.stack(probe))))[:, 0] > 0
        if not (beside & ~reached).any():
            return bool((sizes[~reached[: len(sizes)]] > _LEAST**0.5 * sizes.max()).any())
        reached |= beside
    return False


def _can_move(
    pooled: Pooled, axes: Array, comparable: Callable[[Array], Array], rng: np.random.Generator
) -> bool:
    """Whether the measurements leave the fit a direction in which to move unseen.

    `axes` is an orthonormal basis Q of the fit. A direction D moves Z by Q D^H + D Q^H.
    Conjugate gradients take from a random D all that the measurements see of it. If what is left
    still moves Z, it is proof. Where they converge too slowly, nothing is claimed.
    """
    problem, model = pooled.problem, pooled.problem.model
    axes = model.joined(axes)  # so that a floor can move too

    def seen(direction: Array) -> list[Array]:
        size = np.linalg.norm(direction) or 1
        ends = (pooled.measure(axes + sign * direction / size) for sign in (1, -1))
        return [size * (plus - minus) for plus, minus in zip(*ends, strict=True)]

    def moved(direction: Array) -> float:
        ends = axes + _STEP * direction, axes - _STEP * direction
        plus, minus = (comparable(model.low_rank(end)) for end in ends)
        return float(model.relative_error(plus, minus))

    first = gaussian(rng, axes.shape, problem.dtype)
    left = first = first / np.linalg.norm(first)
    shown = seen(left)
    # Every agent counts alike, whatever its units.
    pairs = zip(problem.losses, shown, strict=True)
    weights = [loss.weights / (loss.weights @ own**2 or 1) for loss, own in pairs]

    def dot(some: list[Array], others: list[Array]) -> float:
        return pooled.mean([w * a @ b for w, a, b in zip(weights, some, others, strict=True)])

    search, slope = np.zeros_like(left), np.inf
    for _ in range(_ITERATIONS):
        own = [w * each for w, each in zip(weights, shown, strict=True)]
        gradient = pooled.mean(problem.product(own, pooled.stack(axes)))
        before, slope = slope, np.linalg.norm(gradient) ** 2
        search = gradient + slope / before * search
        along = seen(search)
        length = dot(shown, along) / (dot(along, along) or 1)
        left = left - length * search
        shown = [a - length * b for a, b in zip(shown, along, strict=True)]
        if not dot(shown, shown) ** 0.5 > _UNSEEN * _LEAST:
            break
    share, shown = moved(left) / moved(first), seen(left)
    return bool(dot(shown, shown) ** 0.5 < _UNSEEN * share and share > _LEAST)
