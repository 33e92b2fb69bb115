"""Launching the product as users do, each launch under a timeout, and naive references."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

import dmsense_mpi as dm
from dmsense_mpi.mpi.library import mpiexec

ROOT = Path(__file__).parents[1]
DMSENSE = [sys.executable, "-m", "dmsense_mpi"]
TIMEOUT = 240
SAMPLES = ROOT / "tests" / "engine" / "samples"
CASES = ROOT / "tests" / "cases"
RECORDED = json.loads((SAMPLES / "recorded_runs.json").read_text())
# Released versions estimated the automatic step and start by gossip: what they chose, and paid.
SET_UPS = json.loads((SAMPLES / "recorded_set_ups.json").read_text())
for _name, _run in RECORDED.items():
    _solver, _set_up = _run["experiment"]["solver"], SET_UPS.get(f"runs/{_name}", {})
    if _solver["method"] == "auto":  # the first release's took this gossip by default
        _run["experiment"]["network"].setdefault("gossip", "chebyshev")
    _solver.setdefault("loss", "squared")
    _solver.update(_set_up.get("solver", {}))
    for _key, _count in _set_up.get("counts", {}).items():
        _run["counts"][_key] -= _count


@contextmanager
def started(*arguments, ranks=None, program=DMSENSE, **options):
    """A running command, alone or under mpiexec, that leaves no process behind."""
    command = [*(mpiexec(ranks) if ranks else []), *program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes | options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()


def dmsense(*arguments, status=0, **options):
    """Run a command to its end, check its exit status, and return all that it printed."""
    with started(*arguments, **options) as process:
        return finished(process, status)


def finished(process, status):
    """All that a process printed. `status` is its exit status, or None for any."""
    output = b"".join(filter(None, process.communicate(timeout=TIMEOUT))).decode()  # keeps each \r
    assert status in (None, process.returncode), output
    return output


def experiment(agents=3, generator="ring", **solver):
    """A small synthetic experiment, as a dict."""
    return {
        "data": {"synthetic": {"dimension": 8, "rank": 2, "measurements": 240}},
        "network": {"topology": {"generator": generator, "agents": agents}},
        "solver": {"rank": 2, **solver},
    }


def write_yaml(path, document):
    path.write_text(yaml.safe_dump(document, sort_keys=False))
    return path


def real_data(name):
    """A file of the real data sets."""
    if "DMSENSE_DATA" not in os.environ:
        pytest.skip("DMSENSE_DATA is not set")
    return ROOT / os.environ["DMSENSE_DATA"] / name


def codes(result):
    return result.summary["warning_codes"]


def message(result, code):
    """The text of the one warning with this code."""
    pairs = zip(codes(result), result.summary["warnings"], strict=True)
    (text,) = (text for each, text in pairs if each == code)
    return text


def seen_by_a_method(look, data, rank=1, **keys):
    """What `look` makes of the objective that a user's method gets. Each share is an agent's."""

    class Seen(Exception):
        pass

    class Looking(dm.Method):
        def start(self, given):
            raise Seen(look(self.objective))

        step = None

    with pytest.raises(Seen) as caught:
        graph = np.full((len(data), len(data)), 1 / len(data))
        dm.solve(data, graph, rank, method=Looking, **keys)
    return caught.value.args[0]


def loss_and_gradient(data, factor, **keys):
    """Those of one agent with these measurements."""
    losses, gradients = seen_by_a_method(lambda f: f.evaluate(factor[None]), [data], **keys)
    return losses[0], gradients[0]


def gaussian(rng, shape, dtype=float):
    draw = rng.normal(size=shape)
    return (draw + 1j * rng.normal(size=shape)) / 2**0.5 if np.dtype(dtype).kind == "c" else draw


def full_matrices(operator):
    """Every A_j."""
    identity = np.eye(operator.dimension, dtype=operator.dtype)
    return np.array([operator.product(unit, identity) for unit in np.eye(operator.count)])


def read_csv(path):
    """Its columns by name, as numbers where they are."""
    return np.genfromtxt(path, None, delimiter=",", names=True, encoding="utf-8")


def dense_problem(counts, dimension=6, rank=2, complex_valued=False, noise=0.0, seed=0):
    """A truth X, and each agent's full matrices and values, made without the product."""
    rng = np.random.default_rng(seed)

    def draw(*shape):
        return rng.normal(size=shape) + (1j * rng.normal(size=shape) if complex_valued else 0)

    truth = np.linalg.qr(draw(dimension, rank)).Q
    shares = []
    for count in counts:
        square = draw(count, dimension, dimension)
        matrices = (square + square.conj().transpose(0, 2, 1)) / 2
        y = np.einsum("nij,ji->n", matrices, truth @ truth.conj().T).real
        shares.append((matrices, y + noise * rng.normal(size=count)))
    return truth, shares


def measured(shares):
    return [dm.measurements("dense", A=matrices, y=y) for matrices, y in shares]


def write_sites(folder, shares):
    for agent, (matrices, y) in enumerate(shares):
        np.savez(folder / f"agent{agent}.npz", A=matrices, y=y)


def metropolis(graph):
    """The Metropolis matrix, straight from its definition."""
    matrix = np.zeros((len(graph), len(graph)))
    for a, b in graph.edges:
        matrix[a, b] = matrix[b, a] = 1 / (1 + max(graph.degree[a], graph.degree[b]))
    return matrix + np.diag(1 - matrix.sum(axis=1))


def naive_gradients(shares, factors):
    """Each agent's gradient, with the weight m/N."""
    weight, gradients = len(shares) / sum(len(y) for _, y in shares), []
    for (matrices, y), factor in zip(shares, factors, strict=True):
        residual = np.einsum("nij,ji->n", matrices, factor @ factor.conj().T).real - y
        gradients.append(weight * np.einsum("n,nij->ij", residual, matrices) @ factor)
    return np.array(gradients)


def naive_dgd2(shares, mixing, factors, step_size, iterations):
    """Equation (3) of Maros and Scutari."""
    for _ in range(iterations):
        mixed = np.einsum("ij,jdr->idr", mixing, factors)
        factors = np.einsum(
            "ij,jdr->idr", mixing, mixed - step_size * naive_gradients(shares, mixed)
        )
    return factors


def relative_distance(matrix, reference):
    return np.linalg.norm(matrix - reference) / np.linalg.norm(reference)


def assert_repeats(recorded, result):
    """To rounding, since the record comes from another machine."""
    counts, estimate = recorded["counts"], np.array(recorded["estimate"]) @ [1, 1j]
    assert {key: result.summary[key] for key in counts} == counts
    assert relative_distance(result.matrix(), estimate @ estimate.conj().T) < recorded["tolerance"]
