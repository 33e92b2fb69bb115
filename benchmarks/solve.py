"""Dense measurements from .npz files, beside SciPy, Pymanopt and CVXPY."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from benchmarks.problems import PAPER, Problem, large
from benchmarks.races import CORES, Contender, Race, ours, print_races, race, script, site_files
from benchmarks.timing import relative_distance, require_close
from dmsense_mpi import Result

SCIPY = "SciPy's L-BFGS"


def files_of(problem: Problem) -> AbstractContextManager[Path]:
    """The matrices are saved in full, as users have them."""
    size = problem.synthetic.dimension
    shares = (problem.in_full(agent, CORES) for agent in range(CORES))
    sites = ({"A": share.rows.reshape(-1, size, size), "y": share.y} for share in shares)
    return site_files(sites, truth=problem.true_factor())


def _race(
    work: str,
    problem: Problem,
    folder: Path,
    peers: dict[str, Contender],
    accuracy: float,
    repeats: int,
) -> list[Race]:
    check = partial(require_close, reference=problem.truth(), tolerance=accuracy)
    return race(work, ours(folder, {}, Result.matrix, rank=problem.rank), peers, check, repeats)


def beside_factored_solvers(count: int, kappa: float, repeats: int = 5) -> list[Race]:
    problem, accuracy = large(kappa, count), 1e-8
    with files_of(problem) as folder:
        pymanopt = partial(script, "manifold", folder, accuracy)
        peers = {
            SCIPY: script("lbfgs", folder, accuracy),
            "Pymanopt, conjugate gradients": pymanopt("ConjugateGradient"),
        }
        work = f"d=100, N={count:,}, kappa {kappa:g}, to 1e-8"
        return _race(work, problem, folder, peers, accuracy, repeats)


def beside_the_convex_program() -> list[Race]:
    """SCS gets the largest power of ten as tolerance that is enough."""
    accuracy = 1e-6
    with files_of(PAPER) as folder:
        for power in 1, 0, -1, -2:
            convex = script("convex", folder, accuracy * 10.0**power)
            if relative_distance(convex().value.answer, PAPER.truth()) <= accuracy:
                break
        peers = {"CVXPY with SCS": convex}
        return _race("the paper's problem, to 1e-6", PAPER, folder, peers, accuracy, 5)


def races() -> Iterator[Race]:
    for count, kappa, repeats, solve, whole in (
        (4000, 1, 7, 3.5, None),
        (4000, 10, 5, 15, None),
        (40_000, 1, 3, None, 2.5),
    ):
        scipy, pymanopt = beside_factored_solvers(count, kappa, repeats)
        yield from (scipy.aiming(solve, whole), pymanopt.aiming(solve and 4))
    yield from beside_the_convex_program()


def main() -> None:
    print_races(races())
