"""Trials that try to beat a fit: more columns that are cut back again, and fresh starts."""

from dataclasses import dataclass
from functools import partial

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.certificate import Column, rank_too_low
from dmsense_mpi.methods.strategies import PATIENCE, Strategy, Verdict
from dmsense_mpi.methods.strategies.accuracy import NEARLY
from dmsense_mpi.methods.strategies.candidate import Candidate, resolution_at

# Shares of another loss.
LOWER = 1 - 1e-6  # below this a loss is lower, and above it the difference may be rounding
ALIKE = 0.99  # minima that are so close fit equally well
_UNSEEN = 1e-10  # a trial may fail to show a smaller gain
_FAR_LOWER = 0.5  # a trial must reach this to replace a fit that is still on its way down

_TRIAL = 1e-3  # the tolerance of a trial, as a share of the misfit that it sets out to beat
_NEWTON_TRIAL = 1e-4  # or the radius at which one of Gauss-Newton steps ends
_FEEBLE = 1e-3  # a trial that gains less, as a share of its column's promise, could not descend
_POOR = 0.25  # a misfit that is as likely that of a bad minimum as that of noise
_MOST_COLUMNS = 3  # that a trial adds, while each gains more than noise would
_MOST_STARTS = 16
AGREEING = 3  # fresh starts that must find a fit again, once there is a sign of other minima

_ILL_CONDITIONED = Diagnostic(
    "ill_conditioned",
    "the loss still falls in a direction that the descent cannot follow, so this fit may be far "
    "from the best. The measurements are too much alike, as vectors with a large common offset "
    "are, or solver.loss_scale is far too small.",
)


@dataclass
class Evidence:
    """What trials have shown of the present fit."""

    starts: int = 0  # fresh ones
    agreed: int = 0  # those of them that came to the same loss
    owed: int = 0  # further ones, which need not come to it

    # Of the last trials with more columns.
    stuck: bool = False  # whether they removed far less of the loss than a column promised
    poor: bool = False  # whether they halved the loss, or the fit misses much of the data
    gain: float = 0.0  # the share of the loss that they removed, if noise does not explain that
    widest: int = 0  # and the rank at which they did
    # Columns can fit the noise of a few dominant terms, so once a reweighted problem has given
    # these four, trials on the experiment's own problem do not change them.
    final: bool = False

    @property
    def doubtful(self) -> bool:
        """Whether there is any sign of other minima."""
        return bool(self.widest or self.poor or self.starts > self.agreed)

    @property
    def confirmed(self) -> bool:
        """Whether enough fresh starts have found the fit again."""
        return self.agreed >= (AGREEING if self.doubtful else 1)


def challenge(
    fit: Candidate, column: Column, evidence: Evidence
) -> Strategy[tuple[Candidate, Array]]:
    """Trials, until one beats the fit. Gives the last, and the widest factor that was tried."""
    if evidence.final and not fit.problem.design.common_part:
        fit.newton = False  # its steps are dear, and the reweighted problem has had these trials
    rough = _NEWTON_TRIAL if fit.newton else _TRIAL * fit.misfit
    patience = PATIENCE if fit.newton else fit.patience
    tolerance = fit.search.tolerance and max(fit.search.tolerance, rough)
    attempt = partial(fit.descend, patience=patience, tolerance=tolerance, best=fit.factors)

    if not evidence.final:
        evidence.stuck, evidence.widest = fit.ended and column.promise > 0, 0

    # Add a column, descend, cut back to the rank, and descend again. While that fails, but the
    # column has gained more than noise would, add one more.
    wide, promised = fit.factor, column.promise
    while True:
        wider = yield from attempt(column.added_to(wide))
        if not evidence.final:
            if _FEEBLE * promised < max(fit.loss - wider.loss, _UNSEEN * fit.loss):
                evidence.stuck = False
            missing = fit.misfit > _POOR and not fit.problem.ridge
            evidence.poor = missing or wider.loss < fit.loss / 2
            if fit.pooled.evidence(wide, wider.factor).beyond_noise:
                evidence.gain, evidence.widest = 1 - wider.loss / fit.loss, wider.rank
        wide = wider.factor
        trial = yield from attempt(fit.cut(wide, fit.rank))
        promising = fit.ended and evidence.widest == wider.rank < fit.rank + _MOST_COLUMNS
        if beats(trial, fit) or not (promising and (column := fit.best_column(wide)).helps):
            break

    # Start afresh, with one column at a time.
    while (fit.ended or evidence.widest) and evidence.starts < _MOST_STARTS:
        if (evidence.confirmed and not evidence.owed) or beats(trial, fit):
            break
        evidence.starts, evidence.owed = evidence.starts + 1, max(evidence.owed - 1, 0)
        trial = yield from attempt(fit.fresh_column(blind=evidence.starts % 2 == 0))
        while trial.rank < fit.rank:
            trial = yield from attempt(fit.best_column(trial.factor).added_to(trial.factor))
        alike = 1 - ALIKE + fit.blur
        if trial.loss > (1 + alike) * fit.loss:  # it gets the way out that the fit has had
            wider = yield from attempt(fit.best_column(trial.factor).added_to(trial.factor))
            trial = yield from attempt(fit.cut(wider.factor, fit.rank))
        evidence.agreed += abs(trial.loss / fit.loss - 1) < alike
    return trial, wide


def beats(trial: Candidate, fit: Candidate) -> bool:
    return trial.loss < (LOWER - fit.blur if fit.ended else _FAR_LOWER) * fit.loss


def verdict_on(fit: Candidate, evidence: Evidence) -> Verdict:
    """On a fit that is not shown optimal, and that no trial beats."""
    common, tolerance = fit.problem.design.common_part, fit.search.settings.tolerance
    met = fit.misfit <= (NEARLY * fit.noiseless_misfit if common else resolution_at(tolerance))
    if met and not (fit.problem.ridge or evidence.widest):
        return Verdict(fit.factors, optimality="global")
    if evidence.stuck and not fit.newton:
        return Verdict(fit.factors, "stalled", "local", [_ILL_CONDITIONED])
    if not evidence.confirmed:
        wider = f", and rank {evidence.widest} fits far better" if evidence.widest else ""
        warning = Diagnostic(
            "unconfirmed_minimum",
            f"this fit may be a poor local minimum: {evidence.agreed} of {evidence.starts} fresh "
            f"starts came to the same loss{wider}. Try another seed, or a higher solver.rank.",
        )
        return Verdict(fit.factors, "stalled", "local", [warning])
    warnings = [rank_too_low(fit.rank, evidence.widest, evidence.gain)] if evidence.widest else []
    return Verdict(fit.factors, "converged", "local", warnings)
