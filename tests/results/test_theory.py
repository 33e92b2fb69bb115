"""The claims and quantities of Maros and Scutari, computed with full matrices."""

import re

import networkx as nx
import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes, subspace_angles

import dmsense_mpi as dm
from tests.support import (
    ROOT,
    dense_problem,
    experiment,
    full_matrices,
    measured,
    metropolis,
    write_yaml,
)

GRAPH = nx.path_graph(4)


def augmented(shares, mixing):
    """The N matrices of size md×md in equation (8)."""
    agents, total = len(shares), sum(len(y) for _, y in shares)
    return np.array(
        [
            agents / np.sqrt(total) * np.kron(np.outer(row, row), matrix)
            for row, (matrices, _) in zip(mixing, shares, strict=True)
            for matrix in matrices
        ]
    )


def test_form_9_equals_form_3():
    truth, shares = dense_problem([25] * 4)
    start = np.random.default_rng(0).normal(size=(4, 6, 3)) / 4
    mixing = np.linalg.matrix_power(metropolis(GRAPH), 2)
    operator, target = augmented(shares, mixing), np.kron(np.ones((4, 4)), truth @ truth.T)
    stacked = start.reshape(24, 3)
    for _ in range(10):
        residual = np.tensordot(operator, target - stacked @ stacked.T)
        pull = 0.1 / 4 * np.tensordot(residual, operator, 1)
        stacked = (np.kron(mixing @ mixing, np.eye(6)) + pull) @ stacked
    result = dm.solve(
        measured(shares), GRAPH, 3, init=start, step_size=0.1, rounds=2, iterations=10
    )
    assert np.abs(result.factors.reshape(24, 3) - stacked).max() < 1e-12


def synthetic(agents, problem, **solver):
    """An experiment, and its agents' full matrices and values."""
    shares = [(full_matrices(s.operator), s.y) for s in dm.synthetic(agents=agents, **problem)[0]]
    return experiment(agents, "path", **solver) | {"data": {"synthetic": problem}}, shares


@pytest.fixture
def checked(command, tmp_path):
    """The RIP constant and the in-network tolerance that `dmsense check` prints."""

    def checked(document):
        printed = command("check", write_yaml(tmp_path / "e.yaml", document))
        patterns = r"RIP constant +at least (\S+)", r"in-network tolerance +(\S+)"
        return [float(re.search(pattern, printed)[1]) for pattern in patterns]

    return checked


def test_inequality_10_holds_at_the_papers_k_and_not_at_k_1(checked):
    document, shares = synthetic(4, {"dimension": 6, "rank": 2, "measurements": 400}, iterations=0)
    (delta, tolerance), rounds = checked(document), dm.run(document).summary["rounds_per_mix"]
    assert 2 * delta < 0.6 and tolerance < 0.01  # small enough to mean something

    rng, average = np.random.default_rng(1), np.kron(np.full((4, 4), 1 / 4), np.eye(6))
    samples = []
    for disagreement in np.geomspace(1e-2, 1e3, 100):
        apart = rng.normal(size=(4, 6, 2))
        stacked = rng.normal(size=(6, 2)) + disagreement * (apart - apart.mean(axis=0))
        samples.append(stacked.reshape(24, 2) @ stacked.reshape(24, 2).T)

    def holds(rounds):
        operator = augmented(shares, np.linalg.matrix_power(metropolis(GRAPH), rounds))
        for z in samples:
            agreed, energy = average @ z @ average, np.sum(np.tensordot(operator, z) ** 2)
            slack = 2 * delta * np.sum(agreed**2) + tolerance * np.sum((z - agreed) ** 2)
            yield abs(energy - np.sum(agreed**2)) <= slack

    assert all(holds(rounds))
    assert not all(holds(1))


def test_the_sampled_rip_constant_is_a_lower_bound(checked):
    """At full rank the constant is known exactly, from the operator's singular values."""
    document, shares = synthetic(1, {"dimension": 3, "rank": 2, "measurements": 80})
    values = np.linalg.svd(shares[0][0].reshape(80, 9), compute_uv=False)[:6]
    exact = np.abs(values**2 / 80 - 1).max()
    assert exact / 2 < checked(document)[0] <= exact


def test_the_logged_quantities_follow_their_definitions(tmp_path, rng):
    problem = {"dimension": 6, "rank": 2, "measurements": 90, "condition_number": 2}
    factors, truth = rng.normal(size=(3, 6, 4)), dm.synthetic(**problem)[1]
    np.save(start := tmp_path / "start.npy", factors)
    document, shares = synthetic(3, problem, rank=4, init=str(start), iterations=0)
    subspace = np.linalg.eigh(sum(np.tensordot(y, a, 1) for a, y in shares)).eigenvectors[:, -2:]
    stacked, target = factors.reshape(18, 4), np.tile(truth, (3, 1))
    left, values, _ = np.linalg.svd(stacked, full_matrices=False)
    q = np.linalg.svd(np.linalg.qr(target).Q.T @ stacked).Vh.T
    z = target @ target.T
    expected = {
        "test_error": np.linalg.norm(stacked @ stacked.T - z) / np.linalg.norm(z, 2),
        "singular_ratio": values[1] / np.sqrt(3) / np.linalg.norm(truth, -2),
        "signal": np.linalg.norm(stacked @ q[:, :2], -2) / np.sqrt(3),
        "noise": np.linalg.norm(stacked @ q[:, 2:], 2) / np.sqrt(3),
        "misalignment": np.sin(subspace_angles(left[:, :2], np.tile(subspace, (3, 1))).max()),
    }
    columns = dm.run(document, {"log.theory": True}).metrics
    assert {key: columns[key][0] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("size", [1, 1e-12])
def test_errors_are_accurate_down_to_rounding(size):
    rng = np.random.default_rng(0)
    truth, step = rng.normal(size=(9, 2)), size * rng.normal(size=(9, 3))
    padded, rotation = np.pad(truth, ((0, 0), (0, 1))), np.linalg.qr(rng.normal(size=(3, 3))).Q
    data, keys = (
        measured(dense_problem([40], 9)[1]),
        {"truth": truth, "method": "dgd2", "iterations": 0},
    )
    summary = dm.solve(data, np.eye(1), 3, init=(padded + step) @ rotation, **keys).summary
    change = padded @ step.T + step @ padded.T + step @ step.T
    error = np.linalg.norm(change) / np.linalg.norm(truth @ truth.T)
    best = orthogonal_procrustes(padded + step, padded)[0]
    distance = np.linalg.norm((padded + step) @ best - padded)
    assert summary["relative_error"] == pytest.approx(error, rel=1e-2, abs=0)
    assert summary["distance"] == pytest.approx(distance, rel=1e-2, abs=0)


def test_the_summary_marks_the_spectral_phase_and_the_interval_of_low_error():
    result = dm.run(ROOT / "launch/demo.yaml", {"log.theory": True})
    phase, (first, last) = (result.summary[k] for k in ("spectral_phase_end", "low_error_interval"))
    metrics = result.metrics
    assert metrics["misalignment"][phase] < 0.1 < metrics["misalignment"][0]
    assert metrics["test_error"][phase] > 0.9  # aligned, but still small
    assert phase < first < last
    assert metrics["test_error"][first : last + 1].max() < 1e-5


@pytest.mark.slow
def test_at_the_papers_k_a_network_follows_centralized_descent():
    def iterations_to_1e_minus_4(agents):
        topology = {"generator": "erdos_renyi", "probability": 0.05, "agents": agents}
        result = dm.run(ROOT / "launch/demo.yaml", {"network.topology": topology})
        return np.flatnonzero(result.metrics["relative_error"] < 1e-4)[0]

    assert iterations_to_1e_minus_4(100) == pytest.approx(iterations_to_1e_minus_4(1), rel=0.1)
