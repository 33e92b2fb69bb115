"""Where the measured entries leave a rectangular Z open."""

from collections.abc import Iterator, Sequence

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import listed
from dmsense_mpi.results.facts import Totals
from dmsense_mpi.sensing.components import pieces
from dmsense_mpi.sensing.nodes import SIDES


def unmeasured(totals: Totals) -> Iterator[str]:
    for side, what, places in zip(totals.nodes.sides, SIDES, totals.unmeasured, strict=True):
        if len(places):
            names = [*map(str, side.named_at(places))]
            nameless = f"{len(places) - len(names):,} that no file names"
            which = [listed(names)] * bool(names) + [nameless] * (len(names) < len(places))
            yield (
                f"nobody measured {len(places):,} of the {side.dimension:,} {what}s, so they are "
                f"predicted as 0: {', and '.join(which)}. Check data.shape and data.index_base."
            )


def in_pieces(labels: Sequence[Array]) -> Iterator[str]:
    """`labels` holds each agent's `components`."""
    sizes = np.bincount(pieces(labels)) if labels else np.zeros(0)
    if (count := np.count_nonzero(sizes > 1)) > 1:
        yield (
            f"the measured entries fall into {count:,} blocks that share no row and no column, so "
            "the data say nothing of the entries between them. Measure some of those."
        )


def thin(totals: Totals, rank: int) -> Iterator[str]:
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
            f"rank {rank} needs {rank} entries in each row and column, and there are fewer in "
            f"{listed(names)}. Their predictions are arbitrary. Set solver.ridge: auto."
        )
