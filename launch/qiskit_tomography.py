"""From Qiskit's counts to a fidelity with its error bar: `python launch/qiskit_tomography.py`.

It needs `pip install qiskit`. For a device, put its sampler in place of the simulator's.
"""

import sys
from itertools import product

import networkx as nx
import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.primitives import StatevectorSampler

import dmsense_mpi as dm

QUBITS, SHOTS = 3, 1000
LEAK = 0.06  # the chance that a further qubit, which nobody measures, flips qubit 0

ghz = QuantumCircuit(QUBITS + 1)
ghz.h(0)
ghz.cx(0, [1, 2])
ghz.ry(2 * np.arcsin(LEAK**0.5), QUBITS)
ghz.cx(QUBITS, 0)


def measured_in(setting):
    """As in Qiskit's Pauli labels, the rightmost letter is that of qubit 0."""
    circuit = ghz.copy()
    circuit.add_register(ClassicalRegister(QUBITS, "bits"))
    for qubit, letter in enumerate(reversed(setting)):
        if letter == "Y":
            circuit.sdg(qubit)
        if letter != "Z":
            circuit.h(qubit)
        circuit.measure(qubit, qubit)
    return circuit


settings = ["".join(letters) for letters in product("XYZ", repeat=QUBITS)]
sampler = StatevectorSampler(seed=np.random.default_rng(0))
results = sampler.run([measured_in(setting) for setting in settings], shots=SHOTS).result()

rows = [
    (setting, outcome, count)
    for setting, result in zip(settings, results, strict=True)
    for outcome, count in result.data.bits.get_counts().items()
]
setting, outcome, count = zip(*rows, strict=True)
# With a calibration, add readout=[(prob_meas1_prep0, prob_meas0_prep1), ...] for qubit 0, 1, 2.
data = dm.measurements("pauli", setting=setting, outcome=outcome, count=count)
fit = dm.solve(
    data,
    nx.path_graph(3),
    rank=2**QUBITS,
    loss="likelihood",
    truth="ghz",
    uncertainty={"resamples": 200},
    out=sys.argv[1] if sys.argv[1:] else None,  # a folder for `dmsense plot`
)

bar = fit.summary["uncertainty"]["fidelity"]
print(f"fidelity {fit.summary['fidelity']:.4f} ± {bar['std']:.4f}")
print(f"95% interval {bar['low']:.4f} to {bar['high']:.4f}; the circuit's own is {1 - LEAK}")
