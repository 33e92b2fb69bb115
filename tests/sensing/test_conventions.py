"""The order of qubits and the signs of outcomes, against Qiskit and against measured ions."""

import json
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli, random_statevector

from dmsense_mpi.arrays import gaussian
from dmsense_mpi.sensing.kinds import pauli
from dmsense_mpi.sensing.losses import build_loss
from dmsense_mpi.sensing.reading import measurements
from tests.support import real_data


def test_counts_by_qiskits_labels_describe_qiskits_state_vector(save, read):
    state, counts = random_statevector(8, seed=0), {}
    for label in map("".join, product("XYZ", repeat=3)):
        circuit = QuantumCircuit(3)
        for qubit, letter in enumerate(reversed(label)):
            if letter == "Y":
                circuit.sdg(qubit)
            if letter != "Z":
                circuit.h(qubit)
        probabilities = state.evolve(circuit).probabilities_dict()
        counts[label] = {bits: round(1e12 * p) for bits, p in probabilities.items()}
    found = read(save("counts.json", json.dumps(counts)), "pauli")
    assert_allclose(found.operator.measure(state.data[:, None]), found.y, atol=1e-10)


def test_pauli_strings_are_qiskits_labels():
    state = random_statevector(8, seed=0)
    labels = list(map("".join, product("IXYZ", repeat=3)))
    values = [state.expectation_value(Pauli(label)) for label in labels]
    found = measurements("pauli", pauli=labels, value=values)
    assert_allclose(found.operator.measure(state.data[:, None]), found.y, atol=1e-12)


def test_the_likelihood_fit_of_a_measured_ion_state_is_the_published_one(read, rng):
    folder = real_data("ion3")
    counts, reference = (
        read(folder / "counts/state2.csv", "pauli"),
        np.load(folder / "reference.npz"),
    )
    shots = counts.weight.sum() / counts.group
    loss = build_loss("likelihood", None, counts.y, counts.weight / shots)
    factor = gaussian(rng, (8, 8), complex) / 8
    for _ in range(3000):
        factor -= 0.2 * counts.operator.loss_and_gradient(factor, loss)[1]
    found = pauli.KIND.answers(factor, reference["target_kets"][2][:, None]).values
    assert np.linalg.norm(factor @ factor.conj().T - reference["authors_rho"][2]) < 1e-3
    assert found["fidelity"] == pytest.approx(0.9229, abs=2e-4)
    assert found["trace"] == pytest.approx(1)
