"""Writes the files in this folder: three sites' counts of a noisy GHZ state, and their readouts."""

from functools import reduce
from itertools import product
from pathlib import Path

import numpy as np

FOLDER, SHOTS = Path(__file__).parent, 2000
PAULI = {"X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}

ket = np.array([1, 0, 0, 0, 0, 0, 0, np.exp(0.2j)]) / 2**0.5  # its phase is a little off
state = 0.9 * np.outer(ket, ket.conj()) + 0.1 * np.eye(8) / 8  # fidelity 0.9035
settings, rng = ["".join(word) for word in product("XYZ", repeat=3)], np.random.default_rng(0)


def recorded(letter, up, down):
    """The effects of reading 0 and of reading 1."""
    zero = (np.eye(2) + PAULI[letter]) / 2
    zero = (1 - up) * zero + down * (np.eye(2) - zero)
    return np.array([zero, np.eye(2) - zero])


for site in range(3):
    rates = rng.uniform([0.005, 0.02], [0.02, 0.06], (3, 2)).round(3)
    readout, counts = ["qubit,prob_meas1_prep0,prob_meas0_prep1"], ["setting,outcome,count"]
    readout += [f"{qubit},{up},{down}" for qubit, (up, down) in enumerate(rates)]
    for setting in settings[site::3]:
        each = [recorded(letter, *own) for letter, own in zip(setting, rates[::-1], strict=True)]
        chances = np.einsum("oab,ba->o", reduce(np.kron, each), state).real
        counts += [f"{setting},{o:03b},{n}" for o, n in enumerate(rng.multinomial(SHOTS, chances))]
    for name, lines in ("readout", readout), ("counts", counts):
        (FOLDER / f"{name}{site}.csv").write_text("\n".join(lines) + "\n")
