"""Where the measured entries leave a rectangular Z open."""

from collections.abc import Iterator, Sequence

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic, listed
from dmsense_mpi.results.facts import Totals
from dmsense_mpi.sensing.components import pieces
from dmsense_mpi.sensing.models import DOMINANT, leverage
from dmsense_mpi.sensing.nodes import SIDES

_LARGER = 3.0  # the root mean square of all entries, over that of the measured ones
_CHANCE = 1e-4  # that a row of a random factor draws the warning
_REMEDY = "Set solver.ridge: auto, or lower solver.rank."


def unmeasured(totals: Totals) -> Iterator[Diagnostic]:
    for side, what, places in zip(totals.nodes.sides, SIDES, totals.unmeasured, strict=True):
        if len(places):
            names = [*map(str, side.named_at(places))]
            which = f": {listed(names)}" * bool(names)
            hint = "Check data.shape and data.index_base"
            yield (
                Diagnostic(
                    "unmeasured_rows",
                    f"nobody measured {len(places):,} of the {side.dimension:,} {what}s, whose "
                    f"entries are predicted as 0{which}. "
                    f"{f'The data name {len(side.names):,} {what}s' if side.names else hint}.",
                )
            )


def in_pieces(labels: Sequence[Array]) -> Iterator[Diagnostic]:
    """`labels` holds each agent's `components`."""
    sizes = np.bincount(pieces(labels)) if labels else np.zeros(0)
    if (count := np.count_nonzero(sizes > 1)) > 1:
        yield (
            Diagnostic(
                "disconnected",
                f"the measured entries fall into {count:,} blocks that share no row and no column, "
                "so the data say nothing of the entries between them. Measure some of those.",
            )
        )


def thin(totals: Totals, rank: int) -> Iterator[Diagnostic]:
    """Without a ridge, r entries are the least that determine a row."""
    if totals.coverage is None or not totals.nodes.table:
        return
    counts = np.split(totals.coverage, totals.nodes.shape[:1])
    rank, names = min(rank, totals.model.highest_rank), []
    for side, what, count in zip(totals.nodes.table, SIDES, counts, strict=True):
        names += [
            f"{what} {n}" for n in side.named_at(np.flatnonzero((count > 0) & (count < rank)))
        ]
    if names:
        yield (
            Diagnostic(
                "thin_rows",
                f"rank {rank} needs {rank} entries in each row and column, and there are fewer in "
                f"{listed(names)}. Their predictions are arbitrary. Set solver.ridge: auto.",
            )
        )


def between_entries(
    totals: Totals, left: Array, right: Array, mean_square: float
) -> list[Diagnostic]:
    """Without a ridge, a column of the factors can be of any size where no entry is measured.

    The factors are balanced. In a random one, each row's leverage has a beta distribution.
    """
    from scipy.special import betainccinv

    cells, parts = len(left) * len(right), 1 + totals.values.in_parts
    if totals.independent >= parts * cells or not (left.any() and mean_square):
        return []
    ratio = np.linalg.norm(np.vecdot(left.T, left.T)) / (cells * parts * mean_square) ** 0.5
    if ratio > _LARGER:
        return [
            Diagnostic(
                "large_entries",
                f"the fit's entries are {ratio:.2g} times as large as the measured ones. {_REMEDY}",
            )
        ]
    for what, factor in zip(SIDES, (left, right), strict=True):
        (share, rank), size = leverage(factor), np.count_nonzero(factor.any(axis=1))
        if share > max(betainccinv(rank / 2, (size - rank) / 2, _CHANCE / size), DOMINANT):
            return [
                Diagnostic(
                    "spare_column",
                    f"one of the {len(factor):,} {what}s holds {share:.0%} of a direction of the "
                    "fit. That may be a spare column, which the entries do not determine. "
                    f"{_REMEDY}",
                )
            ]
    return []
