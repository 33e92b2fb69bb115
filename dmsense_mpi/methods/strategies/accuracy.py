"""Whether a fit is as near to its minimum as it seems, and the finer descents that bring it there.

L-BFGS rests once its steps are short beside Z. That can leave a small row, a site with small
values, or all but a common part of the measurements unfitted. Then it gets a finer tolerance, and
where that does not do either, Gauss-Newton steps take over.
"""

import numpy as np

from dmsense_mpi.arrays import Array, adjoint, gaussian, in_joint_basis, relative_difference
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.gauss_newton import suits_newton
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.methods.scales import Imbalance
from dmsense_mpi.methods.strategies import PATIENCE, Strategy, Verdict
from dmsense_mpi.methods.strategies.candidate import Candidate
from dmsense_mpi.settings import Solver

NEARLY = 100.0  # a misfit so close to the resolution may be only what the tolerance has left
_NEAR = 3.0  # a well-conditioned descent rests within so many tolerances of a loss of 0
_CRAWLING = 4 * PATIENCE  # iterations of one descent
_SLOW, _STILL = 0.5, 1 - 1e-5  # shares of its loss that such a descent leaves
_NUDGE, _BACK = 0.1, 1e-3  # how far a factor is moved, and how near Z must return, as shares

LOST_DIGITS = Diagnostic(
    "lost_digits",
    "different matrices meet the data to their last digit, so this one may be far from the truth. "
    "The measurements have so large a part in common that rounding hides the rest, or they are "
    "too few. Remove that part when you record them, such as an offset in the vectors.",
)


def refined(fit: Candidate, imbalance: Imbalance) -> Strategy[Candidate | Verdict | None]:
    """The fit after a finer descent, if it needs one; or the verdict, if none can help."""
    search = fit.search
    if fit.descent.method:
        return _given_up(fit, imbalance)

    # A fit of entries mostly crawls along what no entry sees, which those steps would follow.
    crawling = not fit.ended and fit.patience >= _CRAWLING and suits_newton(fit.problem, fit.factor)
    stiff = not fit.problem.design.pairwise or imbalance.weights or fit.inaccurate
    if not (fit.newton or (crawling and stiff)):
        ignoring = not imbalance.gradient <= max(search.tolerance, ROUNDING) ** 0.5
        if not (fit.ended and (fit.inaccurate or ignoring)):
            return None
        if fit.inaccurate:
            search.tolerance = min(search.tolerance, max(fit.noiseless_misfit / NEARLY, ROUNDING))
        if not fit.strict:
            return (yield from fit.strictly(ROUNDING if ignoring else search.tolerance))
    fit.newton = True
    return (yield from fit.descend(fit.factor, PATIENCE))


def _given_up(fit: Candidate, imbalance: Imbalance) -> Verdict | None:
    """Gauss-Newton steps are too dear to crawl with."""
    if fit.ended or fit.patience < _CRAWLING or fit.loss < _SLOW * fit.began:
        return None
    # Steps that solve their model, and gain next to nothing in hundreds, are at a minimum.
    fit.ended = fit.loss > _STILL * fit.began and suits_newton(fit.problem, fit.factor)
    counts = fit.search.settings.loss == "likelihood"
    warning = imbalance.diagnostic(fit.search.mix.schedule.topology, counts)
    return None if fit.ended else Verdict(fit.factors, "stalled", "local", [warning])


def too_loose(fit: Candidate) -> bool:
    """Whether a tolerance above the default may pass a wrong fit for one that meets the data.

    Where the measurements have a large part in common, any fit that meets that part has a small
    misfit and takes short steps, however wrong it is in the rest. So a small misfit is trusted
    only if the gradient puts a loss of 0 within a few tolerances of the fit.
    """
    tolerance = fit.search.tolerance
    if tolerance <= Solver.tolerance or not 0 < fit.misfit <= NEARLY * fit.resolution:
        return False
    return fit.descent.ill_conditioned or not fit.distance <= _NEAR * min(tolerance, fit.misfit)


def undetermined(fit: Candidate, factors: Array) -> Strategy[bool]:
    """Whether a descent from near these factors meets the data without coming back to them.

    It gets one more column if the measurements are enough for that, since the fit may lack one.
    """
    model, start = fit.problem.model, (factor := fit.pooled.mean(factors))
    if fit.oversampling(factor.shape[1] + 1) > 1:
        start = fit.best_column(factor).added_to(factor)
    nudges = _NUDGE * gaussian(fit.search.shared_stream, start.shape, np.float64)
    other = yield from fit.descend(start * (1 + nudges), PATIENCE, best=factors)
    pair = in_joint_basis(*(model.low_rank(model.least(each)) for each in (other.factor, factor)))
    apart = float(relative_difference(*(each @ adjoint(each) for each in pair)))
    return fit.pooled.any(other.misfit <= NEARLY * other.noiseless_misfit and apart > _BACK)
