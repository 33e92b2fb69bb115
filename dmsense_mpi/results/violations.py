"""What a run says of its exact measurements."""

from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.outer.multipliers import TELLING
from dmsense_mpi.results.facts import Violations
from dmsense_mpi.sensing.kind import Answers

MOST_NAMED = 3
_AT_REST = (
    "They may contradict each other, or hold for no positive semidefinite matrix, or for none of "
    "this rank. Correct them, take off their mark `exact`, or raise solver.rank."
)
_CUT = "This method's cut to the rank breaks them. Use solver.method: auto."
_ON_THE_WAY = "Unless they cannot all hold, raise solver.iterations, or use solver.method: auto."


def of_exact(found: list[Violations], count: int, status: str, iterative: bool) -> Answers:
    """`count` is that of all exact measurements."""
    if not count:
        return Answers()
    values = {"exact_measurements": count, "worst_violation": max(each.worst for each in found)}
    if not (unmet := sum(each.unmet for each in found)):
        return Answers(values)
    worst = sorted((pair for each in found for pair in each.named), key=lambda pair: -pair[0])
    names = [name for share, name in worst[:MOST_NAMED] if not share < TELLING * worst[0][0]]
    remedy = _ON_THE_WAY if status == "iteration_limit" else _AT_REST if iterative else _CUT
    warning = Diagnostic(
        "exact_violated",
        f"the fit misses {unmet:,} of the {count:,} exact measurements: {', '.join(names)}"
        f"{', and others by less' * (unmet > len(names))}. "
        f"{remedy}",
    )
    return Answers(values, warnings=[warning], refuted=True)
