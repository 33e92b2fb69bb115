"""The warnings of a table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import TINY, Array
from dmsense_mpi.errors import Diagnostic, listed
from dmsense_mpi.methods.strategies.rank_choice import FEWEST_GROUPS
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.results.membership import typed_without
from dmsense_mpi.sensing.models import DOMINANT, leverage
from dmsense_mpi.sensing.nodes import SIDES, pieces
from dmsense_mpi.sensing.totals import Totals

_LARGER = 3.0  # the root mean square of all entries, over that of the measured ones
_CHANCE = 1e-4  # that a row of a random factor draws the warning

_FEWEST = 20  # entries of a site, for its residuals to tell anything
_FAR = 3.0  # its typical residual, in units of the others'
_PATTERN = 0.25  # the share of its squares that a gain removes
_SURE = 30.0  # and that share times their count
_MET = 1e-12  # squared residuals, as a share of the predictions'


def remedy(totals: Totals) -> str:
    ridge = ": auto" if totals.values.columns or totals.free >= FEWEST_GROUPS else " to a number"
    return f"Set solver.ridge{ridge}, or lower solver.rank."


def unmeasured(totals: Totals, fate: str) -> Iterator[Diagnostic]:
    for side, what, places in zip(totals.nodes.sides, SIDES, totals.unmeasured, strict=True):
        if len(places):
            names = [*map(str, side.named_at(places))]
            which = f": {listed(names)}" * bool(names)
            hint = "Check data.shape and data.index_base"
            yield Diagnostic(
                "unmeasured_rows",
                f"nobody measured {len(places):,} of the {side.dimension:,} {what}s, whose "
                f"entries are {fate}{which}. "
                f"{f'The data name {len(side.names):,} {what}s' if side.names else hint}.",
            )


def in_pieces(labels: Sequence[Array], coverage: Array | None) -> Iterator[Diagnostic]:
    """`labels` holds each agent's `components`, and `coverage` the entries of their first nodes."""
    if not labels or coverage is None:
        return
    if (count := len(np.unique(pieces(labels)[np.flatnonzero(coverage)]))) > 1:
        yield Diagnostic(
            "disconnected",
            f"the measured entries fall into {count:,} blocks that share no row and no column, "
            "so the data say nothing of the entries between them. Measure some of those.",
        )


def thin(totals: Totals, rank: int) -> Iterator[Diagnostic]:
    """Without a ridge, r entries are the least that determine a row."""
    if totals.coverage is None:
        return
    counts = np.split(totals.coverage, totals.nodes.shape[:1])
    rank, names = min(rank, totals.model.highest_rank), []
    for side, what, count in zip(totals.nodes.sides, SIDES, counts, strict=True):
        names += [
            f"{what} {n}" for n in side.named_at(np.flatnonzero((count > 0) & (count < rank)))
        ]
    if names:
        yield Diagnostic(
            "thin_rows",
            f"rank {rank} needs {rank} entries in each row and column, and there are fewer in "
            f"{listed(names)}. Their predictions are arbitrary. {remedy(totals)}",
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
                f"the fit's entries are {ratio:.2g} times as large as the measured ones. "
                f"{remedy(totals)}",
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
                    f"{remedy(totals)}",
                )
            ]
    return []


class Residuals(NamedTuple):
    """What one site tells of its residuals e beside its predictions p, in units of the noise."""

    entries: int
    median: float  # of e^2
    gram: Array  # of 1, p and e

    @classmethod
    def of(cls, predictions: Array, residuals: Array, roots: Array) -> "Residuals":
        """Each is multiplied by its entry of `roots`."""
        terms = [roots, roots * predictions, roots * residuals]
        median = np.median(terms[2] ** 2, overwrite_input=True) if len(roots) >= _FEWEST else 0.0
        return cls(len(roots), float(median), np.array([[a @ b for a in terms] for b in terms]))


def of_the_sites(sites: Sequence[Residuals], topology: Topology, sharing: bool) -> list[Diagnostic]:
    """A warning of the site that fits worst, if that is far worse.

    Where sites are `sharing` rows, one whose values are off by a gain or an offset bends the fit.
    A row that is one site's alone takes up such a gain.
    """
    telling = [
        n
        for n, s in enumerate(sites)
        if s.entries >= _FEWEST and s.gram[2, 2] > _MET * s.gram[1, 1]
    ]
    worst = max(telling, key=lambda n: sites[n].median, default=None)
    others = [site for n, site in enumerate(sites) if n != worst and site.entries >= _FEWEST]
    if worst is None or not others:
        return []
    own, label, rest = sites[worst], topology.label(worst), sum(site.gram for site in others)
    apart = _gain(own.gram) - _gain(own.gram + rest)  # so that a ridge's shrinking does not count
    share = apart @ own.gram[:2, :2] @ apart / own.gram[2, 2]
    flags = typed_without([topology.names[worst]])
    check = f"Check the units and the ids there, or run again with {flags}."
    if sharing and share > max(_PATTERN, _SURE / own.entries):
        doubt = " The data do not tell which side is right." * (len(others) == 1)
        message = f"{label} contradicts the other sites: its residuals follow a gain or an offset."
        return [Diagnostic("site_contradicts", f"{message}{doubt} {check}")]
    ratio = (own.median / (np.median([site.median for site in others]) + TINY)) ** 0.5
    times = f"{ratio:.2g}" if ratio < 1e3 else "over 1,000"
    warning = Diagnostic(
        "site_misfit",
        f"the fit misses the entries of {label} {times} times as far as the other sites'. If they "
        f"are only noisier, give them a lower weight. {check}",
    )
    return [warning] if ratio > _FAR else []


def _gain(gram: Array) -> Array:
    """The offset and the gain of the predictions that remove most of the residuals."""
    lengths = np.sqrt(np.diag(gram)[:2]) + TINY
    scaled = gram[:2, :2] / lengths / lengths[:, None]
    return np.linalg.lstsq(scaled, gram[:2, 2] / lengths)[0] / lengths
