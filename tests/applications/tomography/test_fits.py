"""Quantum states from counts and from expectations."""

from functools import reduce

import networkx as nx
import numpy as np
import pytest
from scipy.linalg import sqrtm

import dmsense_mpi
from benchmarks import states
from benchmarks.states import effect, words
from tests.support import ROOT, real_data, write_yaml

ABILENE = ROOT / "topologies" / "abilene.yaml"
PAULI = {"I": np.eye(2)} | states.PAULI
KET = np.array([1, 0, 0.5, 0, 0, 0, 0, 1j]) / 1.5  # it is changed by any reordering of the qubits
MIXED = 0.8 * np.outer(KET, KET.conj()) + 0.2 * np.eye(8) / 8


def counts_of(state, shots):
    """The rows (setting, outcome, count) of the outcomes that occurred."""
    rng, rows = np.random.default_rng(0), []
    for setting in words("XYZ", 3):
        chances = [abs(np.trace(effect(setting, outcome) @ state)) for outcome in words("01", 3)]
        drawn = rng.multinomial(shots, np.divide(chances, sum(chances)))
        rows += [
            (setting, outcome, n) for outcome, n in zip(words("01", 3), drawn, strict=True) if n
        ]
    return rows


def fit_counts(rows, rank, **options):
    setting, outcome, count = zip(*rows, strict=True)
    data = dmsense_mpi.measurements("pauli", setting=setting, outcome=outcome, count=count)
    graph = nx.cycle_graph(5)
    return dmsense_mpi.solve(data, graph, rank, method="auto", loss="likelihood", **options)


def density(result):
    return result.state @ result.state.conj().T


@pytest.mark.parametrize("state", [MIXED, np.outer(KET, KET.conj())], ids=["mixed", "pure"])
def test_the_likelihood_fit_is_the_maximum_over_all_states(state):
    """At the maximum, R = sum_j (n_j / p_j) E_j / sum_j n_j has R rho = rho and R <= I."""
    rows = counts_of(state, shots=200)
    result = fit_counts(rows, rank=8)
    fit = density(result)
    pull = sum(n * effect(s, o) / np.trace(effect(s, o) @ fit) for s, o, n in rows) / (27 * 200)
    assert result.status == "converged"
    assert result.summary["trace"] == pytest.approx(1, abs=1e-8)
    assert pull @ fit == pytest.approx(fit, abs=1e-8)
    assert np.linalg.eigvalsh(pull)[-1] < 1 + 1e-6


def test_the_summary_has_the_purity_and_fidelity_of_the_state():
    result = fit_counts(counts_of(MIXED, shots=20_000), rank=8, truth=KET)
    fit, summary = density(result), result.summary
    assert (result.status, summary["optimality"]) == ("converged", "global")
    assert summary["purity"] == pytest.approx(np.trace(fit @ fit).real)
    assert summary["fidelity"] == pytest.approx((KET.conj() @ fit @ KET).real)
    assert summary["purity"] == pytest.approx(np.trace(MIXED @ MIXED).real, abs=0.01)
    assert summary["fidelity"] == pytest.approx(0.825, abs=0.01)


def test_too_low_a_rank_flatters_the_fidelity_and_the_holdout_shows_it():
    rows = counts_of(MIXED, shots=2000)
    with pytest.warns(UserWarning):
        low = fit_counts(rows, rank=2, truth=KET, holdout=0.2).summary
    full = fit_counts(rows, rank=8, truth=KET, holdout=0.2).summary
    assert low["warning_codes"][0] == "unconfirmed_minimum" and "rank 3" in low["warnings"][0]
    assert (low["status"], full["status"]) == ("stalled", "converged")
    assert low["fidelity"] > full["fidelity"] + 0.03
    assert low["holdout_loss"] > 2 * full["holdout_loss"]


def test_a_pure_state_comes_from_part_of_its_expectations():
    strings = ["III", *np.random.default_rng(0).choice(words("IXYZ", 3)[1:], 50, replace=False)]
    values = [(KET.conj() @ reduce(np.kron, map(PAULI.get, s)) @ KET).real for s in strings]
    data = dmsense_mpi.measurements("pauli", pauli=strings, value=values)
    result = dmsense_mpi.solve(data, nx.path_graph(3), 2, method="auto")
    assert density(result) == pytest.approx(np.outer(KET, KET.conj()), abs=1e-8)


@pytest.fixture
def ion_experiment(command, tmp_path):
    def ion_experiment(number):
        pooled = real_data(f"ion3/counts/state{number}.csv")
        command("split", pooled, "--agents", 11, "--out", "sites", "--overwrite")
        return {
            "data": {"operator": "pauli", "files": str(tmp_path / "sites/agent{agent}.csv")},
            "network": {"topology": str(ABILENE)},
            "solver": {"method": "auto", "rank": 8, "loss": "likelihood"},
        }

    return ion_experiment


@pytest.mark.slow
def test_ten_measured_states_over_abilene_are_the_published_ones(ion_experiment):
    reference = np.load(real_data("ion3/reference.npz"))
    experiments = (ion_experiment(number) for number in range(10))
    fits = np.array([density(dmsense_mpi.run(experiment)) for experiment in experiments])
    assert np.linalg.norm(fits - reference["authors_rho"], axis=(1, 2)).max() < 1e-3

    weights, kets = reference["weights"], reference["target_kets"]
    root = sqrtm(np.tensordot(weights, fits, 1))
    overlaps = np.linalg.eigvalsh(root @ (kets.T * weights) @ kets.conj() @ root)
    assert np.sqrt(np.abs(overlaps)).sum() ** 2 == pytest.approx(0.9746, abs=5e-5)


def test_a_measured_state_has_the_published_fidelity(tmp_path, command, ion_experiment):
    np.save(tmp_path / "target.npy", np.load(real_data("ion3/reference.npz"))["target_kets"][2])
    config = write_yaml(tmp_path / "ion.yaml", ion_experiment(2))
    assert "0.9229" in command(
        "run", config, "--backend", "local", "--set", "data.truth=target.npy"
    )
