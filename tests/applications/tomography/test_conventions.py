"""The order of qubits and the signs of outcomes, against Qiskit."""

import json
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli, random_statevector

import dmsense_mpi as dm
from tests.quantum import case


def test_counts_by_qiskits_labels_describe_qiskits_state_vector(save):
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
    path = save("counts.json", json.dumps(counts))
    result = dm.run(case("counts", rank=1, files=str(path), truth=None))
    assert abs(np.vdot(result.state, state.data)) == pytest.approx(1, abs=1e-9)


def test_pauli_strings_are_qiskits_labels():
    state = random_statevector(8, seed=0)
    labels = list(map("".join, product("IXYZ", repeat=3)))
    values = [state.expectation_value(Pauli(label)) for label in labels]
    found = dm.measurements("pauli", pauli=labels, value=values)
    assert_allclose(found.operator.measure(state.data[:, None]), found.y, atol=1e-12)
