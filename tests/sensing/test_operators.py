"""Every operator and loss, against measurement matrices written out in full."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dmsense_mpi import arrays
from dmsense_mpi.arrays import gaussian, inner
from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing.blocks import Block
from dmsense_mpi.sensing.kinds import entries as completion
from dmsense_mpi.sensing.kinds import rank_one as sketches
from dmsense_mpi.sensing.kinds import vectors
from dmsense_mpi.sensing.kinds.dense.operator import Dense
from dmsense_mpi.sensing.kinds.dense.packing import packing_for
from dmsense_mpi.sensing.kinds.dense.rectangles import DenseBlock
from dmsense_mpi.sensing.kinds.distances import Distances
from dmsense_mpi.sensing.kinds.pauli import counts as pauli_counts
from dmsense_mpi.sensing.kinds.pauli import expectations as pauli_expectations
from dmsense_mpi.sensing.kinds.pauli.readout import Misread
from dmsense_mpi.sensing.kinds.pauli.seen import REST, SeenOutcomes
from dmsense_mpi.sensing.kinds.products import Products
from dmsense_mpi.sensing.losses import build_loss
from dmsense_mpi.sensing.models import WithFloor

PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]], [[1, 0], [0, 1]]])


def dense(rng, dtype):
    draw = gaussian(rng, (9, 5, 5), dtype)
    matrices = draw + draw.conj().swapaxes(1, 2)
    packing = packing_for(5, dtype is complex)
    return Dense(packing.pack(matrices), packing), matrices


def rank_one(rng, dtype):
    rows = gaussian(rng, (40, 5), dtype)
    return sketches.RankOne(rows), np.einsum("ja,jb->jab", rows, rows.conj())


def entries(rng, dimension):
    indices = rng.integers(dimension, size=(40, 2))
    half = np.einsum("ja,jb->jab", *np.eye(dimension)[indices.T]) / 2
    return completion.Entries(indices, dimension), half + half.swapaxes(1, 2)


def distances(rng, dimension):
    indices = rng.integers(dimension, size=(40, 2))
    gaps = np.subtract(*np.eye(dimension)[indices.T])
    return Distances(indices, dimension), np.einsum("ja,jb->jab", gaps, gaps)


def expectations(rng, qubits):
    letters = rng.integers(4, size=(40, qubits), dtype=np.uint8)
    matrices = [reduce(np.kron, PAULIS[string]) for string in letters]
    return pauli_expectations.PauliExpectations(letters), np.array(matrices)


def counts(rng, qubits):
    letters = rng.integers(3, size=(12 if qubits < 6 else 3, qubits), dtype=np.uint8)
    projectors = np.stack([np.eye(2) + PAULIS, np.eye(2) - PAULIS], axis=1) / 2
    matrices = [reduce(np.kron, projectors[setting]) for setting in letters]
    return pauli_counts.PauliCounts(letters), np.concatenate(matrices)


def product_kets(rng, qubits):
    states = rng.integers(6, size=(40, qubits), dtype=np.uint8)
    projectors = np.stack([np.eye(2) + PAULIS, np.eye(2) - PAULIS], axis=1).reshape(-1, 2, 2) / 2
    return Products(states), np.array([reduce(np.kron, projectors[each]) for each in states])


def misread(rng, qubits):
    (ideal, matrices), rates = counts(rng, qubits), rng.random((qubits, 2)) / 3
    confusion = reduce(np.kron, [np.array([[1 - a, b], [a, 1 - b]]) for a, b in rates[::-1]])
    by_setting = matrices.reshape(-1, 2**qubits, 4**qubits)
    return Misread(ideal, rates), (confusion @ by_setting).reshape(matrices.shape)


def seen(rng, qubits):
    """Each setting has three rows, of which the last is the mean of all other outcomes."""
    ideal, matrices = counts(rng, qubits)
    rows, outcomes = [], []
    for effects in matrices.reshape(-1, 2**qubits, *matrices.shape[1:]):
        order = rng.permutation(2**qubits)
        rows += [*effects[order[:2]], effects[order[2:]].mean(axis=0)]
        outcomes += [*order[:2], REST]
    return SeenOutcomes(ideal.letters, np.arange(len(rows)) // 3, np.array(outcomes)), np.array(
        rows
    )


def as_block(operator, matrices, parts):
    """Each A as the measurement of U U^H for the real part, and perhaps for the imaginary one."""
    both = np.stack([matrices, 1j * matrices], axis=1)[:, :parts].reshape(-1, *operator.shape)
    upper = np.pad(both if parts > 1 else matrices, [(0, 0), (0, 3), (4, 0)])
    return operator.in_parts() if parts > 1 else operator, (upper + upper.conj().mT) / 2


def cells(rng, parts):
    pairs = rng.integers((4, 3), size=(20, 2))
    matrices = np.einsum("ja,jb->jab", np.eye(4)[pairs[:, 0]], np.eye(3)[pairs[:, 1]])
    return as_block(completion.Cells(pairs, (4, 3)), matrices, parts)


def dense_block(rng, form):
    matrices = gaussian(rng, (9, 4, 3), form[0])
    return as_block(DenseBlock(matrices), matrices, form[1])


def floored(rng, form):
    operator, matrices = form[0](rng, form[1])
    padded = np.pad(matrices, [(0, 0), (0, 1), (0, 1)])
    padded[:, -1, -1] = np.einsum("jaa->j", matrices) / operator.dimension
    return WithFloor(operator.dimension).wrapped(operator), padded


CASES = [
    *[(cells, parts) for parts in (1, 2)],
    *[(dense_block, (dtype, parts)) for dtype in (float, complex) for parts in (1, 2)],
    *[(floored, form) for form in [(dense, complex), (rank_one, float), (entries, 6)]],
    (floored, (distances, 40)),
    *[(build, qubits) for build in (product_kets, misread) for qubits in (1, 3)],
    *[(seen, qubits) for qubits in (2, 5)],
    *[(build, dtype) for build in (dense, rank_one) for dtype in (float, complex)],
    *[(build, dimension) for build in (entries, distances) for dimension in (2, 6)],
    *[(expectations, qubits) for qubits in (1, 3, 6)],
    *[(counts, qubits) for qubits in (1, 2, 3, 5, 6)],
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["whole", "in chunks"])
def chunking(request, monkeypatch):
    if request.param == "in chunks":
        for module in (arrays, pauli_counts, pauli_expectations, vectors):
            monkeypatch.setattr(module, "CHUNK", 16)
        monkeypatch.setattr(pauli_counts, "KEPT_BYTES", 4096)


@pytest.fixture(params=CASES, ids=lambda case: case[0].__name__)
def case(request, rng, chunking):
    build, argument = request.param
    return build(rng, argument)


def naive_measure(matrices, factor):
    return np.einsum("jab,ba->j", matrices, factor @ factor.conj().T).real


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("dtype", [None, complex])
def test_measure_and_product_are_adjoint_and_match_the_full_matrices(case, rng, rank, dtype):
    operator, matrices = case
    factor = gaussian(rng, (operator.dimension, rank), dtype or operator.dtype)
    weights = rng.standard_normal(operator.count)
    measured, product = operator.measure(factor), operator.product(weights, factor)
    assert_allclose(measured, naive_measure(matrices, factor), atol=1e-11)
    assert_allclose(product, np.tensordot(weights, matrices, 1) @ factor, atol=1e-11)
    assert weights @ measured == pytest.approx(inner(factor, product))


@pytest.mark.parametrize("loss_name", ["squared", "soft_l1", "likelihood"])
def test_gradient_matches_finite_differences(case, rng, loss_name):
    operator, matrices = case
    factor, direction = gaussian(rng, (2, operator.dimension, 3), operator.dtype)
    observed, weights = rng.random((2, operator.count))
    observed[::3] = 0
    if loss_name == "likelihood":  # it is defined for positive predictions
        weights *= naive_measure(matrices, factor) > 0.01
    loss = build_loss(loss_name, 0.5, observed, weights)
    value, gradient = operator.loss_and_gradient(factor, loss)
    behind, here, ahead = (
        loss(naive_measure(matrices, factor + step * direction))[0] for step in (-1e-6, 0, 1e-6)
    )
    assert value == pytest.approx(here)
    assert inner(gradient, direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("groups", [[], [2, 0]])
def test_a_selection_measures_its_own_part_even_if_empty(case, rng, groups):
    operator, matrices = case
    size = operator.dimension if isinstance(operator, pauli_counts.PauliCounts | Misread) else 1
    size = 3 if isinstance(operator, SeenOutcomes) else size
    size = operator.parts if isinstance(operator, Block) else size
    indices = np.arange(operator.count).reshape(-1, size)[groups].ravel()
    part = operator.select(indices)
    factor = gaussian(rng, (operator.dimension, 2), operator.dtype)
    predicted = naive_measure(matrices[indices], factor)
    loss = build_loss("squared", None, np.zeros(part.count), np.ones(part.count))
    value, gradient = part.loss_and_gradient(factor, loss)
    assert value == pytest.approx(predicted @ predicted / 4)
    assert_allclose(gradient, np.tensordot(predicted, matrices[indices], 1) @ factor, atol=1e-9)


@pytest.mark.parametrize("build", [entries, distances])
def test_pairs_measure_the_same_in_a_wider_matrix(build, rng):
    operator, _ = build(rng, 4)
    factor = rng.standard_normal((7, 2))
    assert_allclose(operator.widened(7).measure(factor), operator.measure(factor[:4]))


def test_other_operators_refuse_another_dimension(rng):
    operator, _ = rank_one(rng, float)
    assert operator.widened(5) is operator
    with pytest.raises(InputError, match=r"dimension 5.*dimension 7"):
        operator.widened(7)
