"""Maps from ranges, on MPI ranks: how often they are right, and what they cost.

    python -m benchmarks.localization [TABLE ...]

The table `protein` reads measured data from the folder that DMSENSE_DATA names. The benchmark
fails if a field or a tag is wrong, if a chain is wrong with no warning, or if exact distances do
not give the protein.
"""

import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.fields import Survey, c_shaped, chain, from_the_truth, square, tags_among_posts
from benchmarks.processes import Finished, dmsense
from benchmarks.races import CORES, site_files
from benchmarks.tables import Rows, check, measured, megabytes, print_chosen
from dmsense_mpi import Result, measurements, solve, topology

AGENTS = 4
FIRST_SEED = 1000
AS_GOOD = 1.5  # a field is right within so many times the error of a fit started from the truth
EXACT = 0.01  # and a chain, whose links are 3.8 long, within this RMSD
LAYOUTS = 500
LARGEST_FOR_SCIPY = 10_000


def in_strips(survey: Survey, sites: int) -> Iterator[dict[str, np.ndarray]]:
    """Each site has the ranges of one strip of the map."""
    order = np.argsort(survey.points[survey.pairs[:, 0], 0], kind="stable")
    for own in np.array_split(order, sites):
        yield {"i": survey.pairs[own, 0], "j": survey.pairs[own, 1], "distance": survey.ranges[own]}


def keys_of(survey: Survey) -> dict[str, Any]:
    """Those of the section `data`, but for its files."""
    points = survey.points
    anchors = {int(row): points[row].tolist() for row in survey.anchors} or None
    shape = {"dimension": len(points), "space": points.shape[1]}
    return {"operator": "distances", **shape, "anchors": anchors}


def on_ranks(
    survey: Survey, seed: int = 0, agents: int = AGENTS, **solver: Any
) -> Finished[Result]:
    """`dmsense run` on a ring of agents."""
    with site_files(in_strips(survey, agents)) as folder:
        data = keys_of(survey) | {"files": f"{folder}/site{{agent}}.npz"}
        network = {"topology": {"generator": "ring", "agents": agents}}
        experiment = {"seed": seed, "data": data, "network": network, "solver": solver}
        return dmsense(experiment, ranks=agents)


def _tally(label: str, surveys: Iterable[Survey]) -> tuple[str, ...]:
    """A warning of a node with too few ranges is true, however near that node has landed."""
    verdicts, iterations = [], []
    for survey in surveys:
        noisy = len(survey.anchors) > 0
        result = on_ranks(survey).value
        bound = AS_GOOD * survey.error(from_the_truth(survey)) if noisy else EXACT
        error, warnings = survey.error(result.coordinates), result.summary["warning_codes"]
        scarce = np.bincount(survey.pairs.ravel()).min() <= survey.points.shape[1]
        true = scarce and warnings == ["loose_nodes"]
        verdicts.append((error <= bound, "true" if true else "warned" if warnings else "silent"))
        name = f"{label}: the one of {len(survey.points)} nodes"
        excused = bool(warnings) and not noisy  # a chain need not be rigid
        check(f"{name} is right{'' if noisy else ', or warned of'}", error <= bound or excused)
        iterations.append(result.summary["iterations"])
        print(
            f"{label}: {len(survey.points)} nodes, error {error:.3g} of {bound:.3g} allowed, "
            f"{iterations[-1]} iterations {warnings}",
            file=sys.stderr,
        )
    right, count = sum(right for right, _ in verdicts), verdicts.count
    counts = count((True, "true")), count((True, "warned")), count((False, "silent"))
    cost = f"{statistics.median(iterations):,.0f}", f"{max(iterations):,}"
    return label, f"{right} of {len(verdicts)}", *map(str, counts), *cost


def _sized(least: int, most: int, count: int) -> list[tuple[int, int]]:
    sizes = np.geomspace(least, most, count).round().astype(int).tolist()
    return list(zip(sizes, range(FIRST_SEED, FIRST_SEED + count), strict=True))


def maps() -> Rows:
    """Fields with 0.2 m of noise, a tenth of the paths blocked and 10 anchors; exact chains."""
    yield (
        "maps",
        "right",
        "right, with a node of too few ranges",
        "right, and otherwise warned",
        "wrong, and not warned",
        "iterations: median",
        "most",
    )
    yield _tally("squares of 200 to 2,000", (square(*each) for each in _sized(200, 2000, 20)))
    yield _tally("C-shapes of 200 to 1,000", (c_shaped(*each) for each in _sized(200, 1000, 20)))
    for reach in 15, 10:
        chains = (chain(*each, reach) for each in _sized(60, 200, 10))
        yield _tally(f"chains of 60 to 200, distances below {reach}", chains)


def protein() -> Rows:
    """The 70 C-alpha atoms of 1A8O from their 511 distances below 10 Å, with 20 seeds."""
    table, atoms = (
        np.loadtxt(measured(f"protein/{name}.csv"), delimiter=",", skiprows=1)
        for name in ("distances", "coordinates")
    )
    yield "doubled", "loss", "warned", "iterations: median", "most", "RMSD in Å: median", "most"
    for doubled, loss in (0, "auto"), (0.05, "auto"), (0.05, "squared"):
        summaries, errors = [], []
        for seed in range(20):
            wrong = np.random.default_rng(seed).permutation(len(table)) < doubled * len(table)
            survey = Survey(atoms, table[:, :2].astype(int), table[:, 2] * (1 + wrong), np.zeros(0))
            result = on_ranks(survey, seed, loss=loss).value
            summaries.append(result.summary)
            errors.append(survey.error(result.coordinates))
        if not doubled:
            check(f"exact distances give the protein to {EXACT} Å", np.max(errors) <= EXACT)
        iterations = np.quantile([summary["iterations"] for summary in summaries], [0.5, 1])
        yield (
            f"{doubled:.0%}",
            loss,
            str(sum(bool(summary["warning_codes"]) for summary in summaries)),
            *(f"{value:,.0f}" for value in iterations),
            *(f"{value:.2g}" for value in np.quantile(errors, [0.5, 1])),
        )


def tags() -> Rows:
    """A few tags among a few posts, with exact ranges, on 2 agents in one process."""
    errors, warned = [], 0
    for survey in map(tags_among_posts, range(FIRST_SEED, FIRST_SEED + LAYOUTS)):
        shares = [measurements("distances", **own) for own in in_strips(survey, 2)]
        result = solve(shares, topology("path", 2), anchors=keys_of(survey)["anchors"])
        errors.append(np.abs(result.coordinates - survey.points).max())
        warned += bool(result.summary["warning_codes"])
    check("every tag is in its place", max(errors) <= 1e-5)
    yield "layouts", "warned", "the largest error"
    yield str(LAYOUTS), str(warned), f"{max(errors):.1g} m"


def sizes() -> Rows:
    """Square fields as above, on 2 ranks. The solve includes the start and the search."""
    yield "nodes", "ranges", "error", "SciPy's", "iterations", "sent", "solve", "command", "a rank"
    for nodes in 2_000, 10_000, 100_000:
        survey = square(nodes, FIRST_SEED)
        runs = [on_ranks(survey, agents=CORES) for _ in range(3)]
        result, peak = runs[0].value, runs[0].peak_bytes
        error, theirs = survey.error(result.coordinates), "not run"
        check(f"the field of {nodes:,} nodes has converged", result.status == "converged")
        if nodes <= LARGEST_FOR_SCIPY:
            best = survey.error(from_the_truth(survey))
            check(f"the field of {nodes:,} nodes is right", error <= AS_GOOD * best)
            theirs = f"{best:.2f} m"
        yield (
            f"{nodes:,}",
            f"{len(survey.ranges):,}",
            f"{error:.2f} m",
            theirs,
            f"{result.summary['iterations']:,}",
            megabytes(result.summary["bytes_sent"]),
            f"{statistics.median(run.value.summary['seconds'] for run in runs):.2f} s",
            f"{statistics.median(run.seconds for run in runs):.1f} s",
            megabytes(peak),
        )


def main(arguments: Sequence[str] = ()) -> int:
    # A child's peak memory counts that of this process when it forked, so `sizes` comes first.
    return print_chosen(
        (sizes, maps, tags, protein), arguments, "Find maps from ranges on MPI ranks."
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
