"""Simulated tomography, with every projector written out and nothing of the product's."""

from functools import cache, reduce
from itertools import product

import numpy as np

import dmsense_mpi as dm

PAULI = {"X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}


def words(letters: str, qubits: int) -> list[str]:
    return ["".join(word) for word in product(letters, repeat=qubits)]


def effect(setting: str, outcome: str) -> np.ndarray:
    pairs = zip(setting, outcome, strict=True)
    halves = [(np.eye(2) + (-1) ** int(bit) * np.array(PAULI[p])) / 2 for p, bit in pairs]
    return reduce(np.kron, halves)


@cache
def effects(qubits: int) -> np.ndarray:
    """Shape (settings, outcomes, d, d)."""
    return np.array([[effect(s, o) for o in words("01", qubits)] for s in words("XYZ", qubits)])


def noisy_state(qubits: int, fidelity: float) -> tuple[np.ndarray, np.ndarray]:
    """A random ket, and a state with this fidelity to it whose other eigenvalues are equal."""
    ket = np.random.default_rng(qubits).normal(size=(2**qubits, 2)) @ [1, 1j]
    pure = np.outer(ket, ket.conj()) / np.vdot(ket, ket).real
    rest = (np.eye(len(ket)) - pure) / (len(ket) - 1)
    return ket / np.linalg.norm(ket), fidelity * pure + (1 - fidelity) * rest


def drawn_counts(state: np.ndarray, shots: int | np.ndarray, seed: int) -> np.ndarray:
    """Shape (settings, outcomes)."""
    qubits = len(state).bit_length() - 1
    chances = np.abs(np.einsum("soab,ba->so", effects(qubits), state))
    return np.random.default_rng(seed).multinomial(shots, chances / chances.sum(1, keepdims=True))


def as_measurements(counts: np.ndarray, **keywords: np.ndarray) -> dm.Measurements:
    qubits, (settings, outcomes) = counts.shape[1].bit_length() - 1, np.nonzero(counts)
    return dm.measurements(
        "pauli",
        setting=np.array(words("XYZ", qubits))[settings],
        outcome=np.array(words("01", qubits))[outcomes],
        count=counts[settings, outcomes],
        **keywords,
    )
