"""Maps, tables and a quantum state, each beside what its users would pick."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import completion, fields, low_rank, textbook
from benchmarks.localization import AS_GOOD, FIRST_SEED, in_strips, keys_of
from benchmarks.problems import Problem, Synthetic
from benchmarks.races import CORES, Race, ours, print_races, race, script, site_files
from benchmarks.timing import require_close
from dmsense_mpi import Result

FIELDS = (2_000, 9, None), (10_000, 3, 1)  # their nodes, their runs, and any target for the whole
RIDGE, NEARLY = 1.0, 1 + 1e-6  # of the table, and the multiple of the least objective to reach
TUNINGS = (3, 6), (2, 6), (4, 6), (3, 5), (3, 8)  # cmfrec's ridge and sweeps, around its best
STATE_RANK = 8  # no lower than that of the fit over all PSD matrices, so that the fits are one
AGREEMENT = 1e-3  # of those fits. The shots leave both about 3e-2 from the true state.


def field(nodes: int, repeats: int, whole: float | None) -> list[Race]:
    """All start from the product's landmark map, which none is timed for.

    The peers are told the noise. The product finds it, and searches for folds besides.
    """
    survey, errors = fields.square(nodes, FIRST_SEED), {}
    bound = AS_GOOD * survey.error(fields.from_the_truth(survey))

    def check(name: str, points: np.ndarray) -> None:
        errors[name] = survey.error(points)
        if not errors[name] <= bound:
            raise SystemExit(f"error: the map of {name} is {errors[name]:.2g} m off")

    with site_files(in_strips(survey, CORES), anchors=survey.anchors) as folder:
        product = partial(ours, folder, keys_of(survey), lambda run: run.coordinates)
        start = product(iterations=0)().value.answer
        np.save(file := folder / "start.npy", start)
        scripts = {"SciPy's least_squares": "ranges", "GTSAM": "factor_graph"}
        peers = {peer: script(name, folder, fields.NOISE) for peer, name in scripts.items()}
        rows = race(f"a field of {nodes:,} nodes", product(init=str(file)), peers, check, repeats)
    apart = (f"{errors['dmsense']:.2f} m against {errors[row.peer]:.2f} m off" for row in rows)
    pairs = zip(rows, apart, strict=True)
    return [row._replace(work=f"{row.work}, {off}").aiming(3, whole) for row, off in pairs]


def table() -> Race:
    shape, rank = low_rank.SHAPE, low_rank.RANK
    cells = textbook.uneven_table(shape, low_rank.ENTRIES, rank, low_rank.NOISE, 0)[0]

    def objective(factor: np.ndarray) -> float:
        error = cells.error_of(*np.split(factor, [len(factor) - shape[1]]))
        return len(cells.i) * error**2 + RIDGE * float(np.sum(factor**2))

    def check(name: str, factor: np.ndarray) -> None:
        require_close(name, np.array(objective(factor)), np.array(least), 2 * (NEARLY - 1))

    least = objective(np.vstack(textbook.alternating_least_squares(cells, shape, rank, RIDGE)))
    with site_files(cells.only(cells.i % CORES == n)._asdict() for n in range(CORES)) as folder:
        data = {"operator": "entries", "shape": list(shape)}
        product = ours(folder, data, lambda run: run.estimate, rank=rank, ridge=RIDGE)
        peer = script("alternating", folder, rank, RIDGE, NEARLY * least)
        work = f"a table of {shape[0]:,} × {shape[1]:,}"
        return race(work, product, {"alternating least squares": peer}, check, 3)[0]


def large_table() -> list[Race]:
    """cmfrec has the ridge, and once also the solver and the sweeps, that hindsight picks.

    The product has its defaults, and must predict the held-out entries no worse than either.
    """
    shape, rank = completion.LARGE, completion.RANK
    seen, unseen = textbook.ratings(shape, completion.ENTRIES, rank, completion.NOISE, 0)
    errors: dict[str, float] = {}

    def error_of(factor: np.ndarray) -> float:
        return unseen.error_of(*np.split(factor, [len(factor) - shape[1]]))

    def note(name: str, factor: np.ndarray) -> None:
        errors[name] = error_of(factor)

    with site_files(seen.only(seen.i % CORES == n)._asdict() for n in range(CORES)) as folder:
        cmfrec = partial(script, "collective", folder, rank)
        ridge, sweeps = min(TUNINGS, key=lambda tuning: error_of(cmfrec(*tuning)().value.answer))
        peers = {
            f"cmfrec, ridge {ridge}": cmfrec(ridge),
            f"cmfrec, ridge {ridge} and {sweeps} Cholesky sweeps": cmfrec(ridge, sweeps),
        }
        data = {"operator": "entries", "shape": list(shape)}
        product = ours(folder, data, lambda run: run.estimate, rank=rank)
        rows = race(f"a table of {shape[0]:,} × {shape[1]:,}", product, peers, note, 3)
    races = []
    for row in rows:
        apart = f"an error of {errors['dmsense']:.4f} against {errors[row.peer]:.4f}"
        if not errors["dmsense"] <= errors[row.peer]:
            raise SystemExit(f"error: on the large table, dmsense has {apart} of {row.peer}")
        races.append(row._replace(work=f"{row.work}, {apart}").aiming(whole=1))
    return races


def state() -> Race:
    """The peer has least squares, and so the product leaves its default, the likelihood."""
    problem = Problem(Synthetic(2**5, 1, 3**5, shots=1000), STATE_RANK, "pauli")
    with site_files(_counts(problem, site) for site in range(CORES)) as folder:
        product = ours(
            folder, {"operator": "pauli"}, Result.matrix, rank=STATE_RANK, loss="squared"
        )
        check = partial(require_close, reference=product().value.answer, tolerance=AGREEMENT)
        peers = {"qiskit-experiments": script("qiskit_fit", folder)}
        return race("5-qubit tomography", product, peers, check, 3)[0]


def _counts(problem: Problem, site: int) -> dict[str, np.ndarray]:
    share = problem.share(site, CORES)
    words = ["".join("XYZ"[letter] for letter in row) for row in share.operator.letters]
    outcomes = [f"{number:0{len(words[0])}b}" for number in range(share.operator.dimension)]
    return {
        "setting": np.repeat(words, len(outcomes)),
        "outcome": np.tile(outcomes, len(words)),
        "count": np.rint(share.y * share.weight).astype(int),
    }


def races() -> Iterator[Race]:
    for size in FIELDS:
        yield from field(*size)
    yield table()
    yield from large_table()
    yield state()


def main() -> None:
    print_races(races())
