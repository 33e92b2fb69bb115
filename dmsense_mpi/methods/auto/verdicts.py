"""What the search's evidence says of a fit that is not shown optimal, and that no trial beats."""

from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.auto.leg import Notes
from dmsense_mpi.methods.method import Conclusion
from dmsense_mpi.methods.pooled import rank_too_low

_AGREEING = 3  # fresh starts that must find a fit again, once there is a sign of other minima

_UNCONFIRMED = (
    "this fit may be a poor local minimum: {agreed} of {starts} fresh starts came to the same loss"
    "{wider}. Try another seed, or a higher solver.rank."
)
_STIFF = Diagnostic(
    "ill_conditioned",
    "the loss still falls in a direction that the descent cannot follow, so this fit may be far "
    "from the best. The measurements are too much alike, as vectors with a large common offset "
    "are, or solver.loss_scale is far too small.",
)
HIDDEN = Diagnostic(
    "negligible_fit",
    "the fit removes less than a millionth of the loss, so that fits cannot be told apart. Some "
    "values may be far off, such as codes for missing data: remove them, or give them weight 0.",
)


def confirmed(notes: Notes) -> bool:
    """Whether enough fresh starts have found the fit again."""
    doubtful = notes.widest or notes.halved or notes.starts > notes.agreed
    return notes.agreed >= (_AGREEING if doubtful else 1)


def verdict(notes: Notes, rank: int) -> Conclusion:
    if notes.owed:
        return Conclusion("stalled", "local", [_STIFF])
    if not confirmed(notes):
        wider = f", and rank {notes.widest} fits far better" if notes.widest else ""
        warning = _UNCONFIRMED.format(agreed=notes.agreed, starts=notes.starts, wider=wider)
        return Conclusion("stalled", "local", [Diagnostic("unconfirmed_minimum", warning)])
    warnings = [rank_too_low(rank, notes.widest, notes.gain)] if notes.widest else []
    return Conclusion("converged", "local", warnings)
