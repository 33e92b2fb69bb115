"""How true the bootstrap's error bars are, and what they cost.

    python -m benchmarks.uncertainty [TABLE ...]

`coverage` takes some minutes on two cores.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial, reduce
from itertools import product
from typing import Any

import networkx as nx
import numpy as np
from threadpoolctl import threadpool_limits

import dmsense_mpi as dm
from benchmarks import states
from benchmarks.fields import NOISE, square
from benchmarks.processes import dmsense
from benchmarks.tables import Rows, check, duration, print_chosen, verdict
from dmsense_mpi.mpi.environment import available_cores

EXPERIMENTS, SHOTS = 200, 500
RESAMPLES = 20  # they bear only on the purity's interval, and little
ROUNDING = 1e-12
QUBITS, FIDELITIES = (2, 3), (0.8, 0.99, 1.0)
READOUT = 0.01, 0.04  # the chances of reading 0 as 1, and 1 as 0, on every qubit
REPEATS = 100  # experiments, whose scatter a bootstrap is to tell
LEAST_COVERAGE = 0.9  # of a 95% interval: three standard errors less, over these experiments
LEEWAY = 0.1  # the share by which the median error bar may miss the actual scatter


def _solve(data: dm.Measurements, rank: int | None, resamples: int, **keys: Any) -> dm.Result:
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", UserWarning)
        wanted = {"resamples": resamples} if resamples else None
        return dm.solve(data, nx.path_graph(1), rank, method="auto", uncertainty=wanted, **keys)


def _each(experiment: Callable[[int], Any], count: int) -> np.ndarray:
    with ProcessPoolExecutor(len(available_cores())) as pool:
        return np.array(list(pool.map(experiment, range(count))))


def _figures(qubits: int, fidelity: float, misread: bool, seed: int) -> list[list[float]]:
    """For the fidelity and the purity: the true value, the fit's, and its error bar."""
    (ket, state), (up, down) = states.noisy_state(qubits, fidelity), READOUT if misread else (0, 0)
    confusion = reduce(np.kron, [np.array([[1 - up, down], [up, 1 - down]])] * qubits)
    chances = np.abs(np.einsum("soab,ba->so", states.effects(qubits), state)) @ confusion.T
    counts = np.random.default_rng(seed).multinomial(SHOTS, chances / chances.sum(1, keepdims=True))
    keys = {"truth": ket, "seed": seed, "readout": [READOUT] * qubits if misread else None}
    summary = _solve(states.as_measurements(counts), None, RESAMPLES, **keys).summary
    true = {"fidelity": fidelity, "purity": np.vdot(state, state).real}
    return [[true[key], summary[key], *summary["uncertainty"][key].values()] for key in true]


def coverage() -> Rows:
    """200 experiments of 500 shots in each setting, with the default rank and loss."""
    figures = (
        "bias",
        "scatter",
        "mean std",
        "width",
        "in ± 1.96 std",
        "in the interval",
        "purity in its",
    )
    yield "qubits", "fidelity", "readout errors", *figures
    for qubits, fidelity, misread in product(QUBITS, FIDELITIES, (False, True)):
        runs = _each(partial(_figures, qubits, fidelity, misread), EXPERIMENTS)
        true, found, std, low, high = runs.T
        inside = ((low <= true + ROUNDING) & (true - ROUNDING <= high)).mean(axis=1)
        label = str(qubits), f"{fidelity:g}", "yes" if misread else "no"
        check(f"{', '.join(label)}: the 95% intervals cover", inside.min() >= LEAST_COVERAGE)
        errors = (found - true)[0]
        sizes = errors.mean(), errors.std(ddof=1), std[0].mean(), (high - low)[0].mean()
        shares = np.mean(np.abs(errors) <= 1.96 * std[0]), *inside
        yield *label, *(f"{n:.4f}" for n in sizes), *(f"{n:.1%}" for n in shares)


def _sketches(seed: int, resamples: int) -> dm.Result:
    truth, vectors = np.split(np.random.default_rng(0).normal(size=(152, 12)), [2])
    y = np.square(vectors @ truth.T).sum(axis=1) * np.random.default_rng(seed).normal(1, 0.05, 150)
    return _solve(dm.measurements("rank_one", a=vectors, y=y), 2, resamples)


def _entries(seed: int, resamples: int) -> dm.Result:
    rng = np.random.default_rng(0)
    truth, (i, j) = rng.normal(size=(30, 2)), rng.integers(30, size=(2, 300))
    y = np.vecdot(truth[i], truth[j]) + np.random.default_rng(seed).normal(0, 0.05, 300)
    return _solve(dm.measurements("entries", i=i, j=j, value=y), 2, resamples)


def _single_shots(seed: int, resamples: int) -> dm.Result:
    chances = np.abs(np.einsum("soab,ba->so", states.effects(5), states.noisy_state(5, 1.0)[1]))
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(3, chances / chances.sum(axis=1, keepdims=True))
    return _solve(states.as_measurements(counts), 1, resamples, loss="likelihood")


def _ranges(wrong: float, seed: int, resamples: int) -> dm.Result:
    survey, rng = square(80, 0, anchors=6, reach=24), np.random.default_rng(seed)
    i, j = survey.pairs.T
    ranges = np.linalg.norm(survey.points[i] - survey.points[j], axis=1)
    ranges += rng.normal(0, NOISE, len(i)) + (rng.random(len(i)) < wrong) * rng.uniform(
        1, 10, len(i)
    )
    anchors = {int(row): survey.points[row] for row in survey.anchors}
    return _solve(
        dm.measurements("distances", i=i, j=j, distance=abs(ranges)),
        None,
        resamples,
        anchors=anchors,
    )


def _estimate_and_variance(experiment: Callable[[int, int], dm.Result], seed: int) -> np.ndarray:
    """Of each entry of Z, or of each coordinate of a map."""
    result = experiment(seed, 50)
    if result.coordinates is not None:
        return np.stack([result.coordinates, result.resamples.var(axis=0, ddof=1)])
    refits = result.resamples @ result.resamples.conj().mT
    return np.stack([result.matrix(), refits.var(axis=0, ddof=1)])


def scatter() -> Rows:
    """A bootstrap's deviation over the scatter of 100 experiments, for each number of an answer."""
    yield "data", "lowest tenth", "median", "highest tenth"
    experiments = {
        "150 sketches of 23 unknowns, 5% noise": _sketches,
        "300 entries of 59 unknowns": _entries,
        "5 qubits, 3 shots in each setting": _single_shots,
        "a map of 80 nodes": partial(_ranges, 0.0),
        "the same with a tenth of the ranges wrong": partial(_ranges, 0.1),
    }
    for label, experiment in experiments.items():
        found, told = _each(partial(_estimate_and_variance, experiment), REPEATS).swapaxes(0, 1)
        actual, told = found.var(axis=0, ddof=1), np.median(told.real, axis=0)
        ratios = np.sqrt(told[actual > 1e-20] / actual[actual > 1e-20])
        check(f"{label}: within {LEEWAY:.0%}", abs(np.median(ratios) - 1) <= LEEWAY)
        yield label, *(f"{n:.2f}" for n in np.quantile(ratios, [0.1, 0.5, 0.9]))


def cost() -> Rows:
    """200 resamples of 3 qubits on 3 ranks, beside the fit in the same run. Medians of 5 seeds."""
    yield "rank", "fit", "bootstrap", "its rounds over the fit's", "its time over the fit's"
    for rank in 2, 8:
        synthetic = {"dimension": 8, "rank": min(rank, 4), "measurements": 27, "shots": 1000}
        experiment = {
            "data": {"operator": "pauli", "synthetic": synthetic | {"condition_number": 4}},
            "network": {"topology": {"generator": "ring", "agents": 3}},
            "solver": {"rank": rank, "loss": "likelihood"},
            "uncertainty": {"resamples": 200},
        }
        runs = [dmsense(experiment | {"seed": seed}, ranks=3).value.summary for seed in range(5)]
        whole, own = (
            np.array([[part["seconds"], part["gossip_rounds"]] for part in parts])
            for parts in (runs, [run["bootstrap"] for run in runs])
        )
        (seconds, rounds), most = (
            np.median(own / (whole - own), axis=0),
            max((own / (whole - own))[:, 0]),
        )
        times = (duration(np.median(each[:, 0])) for each in (whole - own, own))
        ratio = f"{seconds:.0f}, at most {most:.0f} ({verdict('≤ 30', most <= 30)})"
        yield str(rank), *times, f"{rounds:.1f}", ratio


def main(arguments: Sequence[str] = ()) -> int:
    return print_chosen((cost, scatter, coverage), arguments, "Try the bootstrap's error bars.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
