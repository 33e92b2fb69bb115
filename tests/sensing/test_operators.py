"""Every operator and loss, against measurement matrices written out in full."""

import tracemalloc
from functools import reduce
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dmsense_mpi as dm
from benchmarks.states import words
from tests.quantum import PAULIS
from tests.support import gaussian, loss_and_gradient, seen_by_a_method

# By letter and outcome, the eigenvectors of X, Y and Z.
KETS = np.array([[[1, 1], [1, -1]], [[1, 1j], [1, -1j]], 2**0.5 * np.eye(2)]) / 2**0.5


class Case(NamedTuple):
    data: dm.Measurements
    effects: np.ndarray  # each A_j, or where that is a a^H, each a
    y: np.ndarray
    weights: np.ndarray
    group: int = 1  # how many belong together

    def measure(self, factor):
        matrix = factor @ factor.conj().T
        if self.effects.ndim == 2:
            return np.sum(self.effects.conj() @ matrix * self.effects, axis=1).real
        return np.einsum("jab,ba->j", self.effects, matrix).real

    def product(self, weights, block):
        if self.effects.ndim == 2:
            return self.effects.T * weights @ self.effects.conj() @ block
        return np.tensordot(weights, self.effects, 1) @ block

    def factor(self, rng, rank):
        return gaussian(rng, (self.effects.shape[1], rank), self.effects.dtype)


def weighted(rng, operator, effects, **arrays):
    y, weights = rng.random((2, len(effects)))
    return Case(dm.measurements(operator, y=y, weight=weights, **arrays), effects, y, weights)


def dense(rng, dtype):
    draw = gaussian(rng, (9, 5, 5), dtype)
    return weighted(rng, "dense", draw + draw.conj().mT, A=draw + draw.conj().mT)


def rank_one(rng, dtype, count):
    vectors = gaussian(rng, (count, 5), dtype)
    return weighted(rng, "rank_one", vectors, a=vectors)


def entries(rng, count):
    i, j = rng.integers(6, size=(2, count))
    half = np.einsum("ja,jb->jab", np.eye(6)[i], np.eye(6)[j]) / 2
    return weighted(rng, "entries", half + half.mT, i=i, j=j, dimension=6)


def distances(rng, count):
    i, (lengths, weights) = rng.integers(6, size=count), rng.random((2, count))
    j = (i + rng.integers(1, 6, count)) % 6
    data = dm.measurements("distances", i=i, j=j, distance=lengths, weight=weights, dimension=6)
    return Case(data, np.eye(6)[i] - np.eye(6)[j], lengths**2, weights)


def spelled(letters, alphabet):
    return ["".join(word) for word in np.array([*alphabet])[letters]]


def expectations(rng, qubits, count):
    letters = rng.integers(4, size=(count, qubits))
    matrices = np.array([reduce(np.kron, PAULIS[string]) for string in letters])
    return weighted(rng, "pauli", matrices, pauli=spelled(letters, "XYZI"))


def projectors(rng, qubits, count):
    letters = rng.integers(6, size=(count, qubits))
    kets = np.array([reduce(np.kron, KETS.reshape(6, 2)[word]) for word in letters])
    counts, exposure = rng.integers(9, size=count), rng.uniform(1, 2, count)
    columns = {"projector": spelled(letters, "DARLHV"), "count": counts, "exposure": exposure}
    return Case(dm.measurements("projectors", **columns), kets, counts / exposure, exposure)


def counts(rng, qubits, settings, misread=False):
    size, chosen = 2**qubits, np.sort(rng.choice(3**qubits, settings, replace=False))
    letters = np.column_stack(np.unravel_index(chosen, [3] * qubits))
    effects = np.concatenate([reduce(np.kron, KETS[setting]) for setting in letters])
    rates = rng.random((qubits, 2)) / 3 if misread else None
    if misread:
        confusion = reduce(np.kron, [np.array([[1 - a, b], [a, 1 - b]]) for a, b in rates[::-1]])
        ideal = np.einsum("ja,jb->jab", effects, effects.conj()).reshape(settings, size, -1)
        effects = (confusion @ ideal).reshape(-1, size, size)
    drawn = rng.integers(5, size=(settings, size)) + np.eye(1, size, dtype=int)
    shots, names = drawn.sum(axis=1).repeat(size), np.repeat(spelled(letters, "XYZ"), size)
    columns = {"setting": names, "outcome": words("01", qubits) * settings, "count": drawn.ravel()}
    data = dm.measurements("pauli", **columns, readout=rates)
    return Case(data, effects, drawn.ravel() / shots, shots, size)


def table(rng, operator, dtype):
    """A measurement of U U^H for the real part of each value, and for any imaginary one."""
    i, j = rng.integers((4, 3), size=(20, 2)).T
    arrays, matrices = {"i": i, "j": j}, np.einsum("ja,jb->jab", np.eye(4)[i], np.eye(3)[j])
    if operator == "dense":
        arrays = {"A": (matrices := gaussian(rng, (20, 4, 3), dtype))}
    y, weights = gaussian(rng, 20, dtype), rng.random(20)
    data = dm.measurements(operator, y=y, weight=weights, shape=(4, 3), **arrays)
    if dtype is complex:
        matrices, y, weights = [*matrices, *1j * matrices], np.r_[y.real, y.imag], [*weights] * 2
    upper = np.pad(matrices, [(0, 0), (0, 3), (4, 0)])
    return Case(data, (upper + upper.conj().mT) / 2, y, np.array(weights))


# The larger sizes are worked through in several pieces, or by a compiled kernel.
FLOORED = [(dense, float), (dense, complex), (rank_one, float, 7000), (rank_one, complex, 40)]
FLOORED += [(entries, 40), (entries, 5000)]
COUNTED = [(counts, 1, 3), (counts, 3, 12), (counts, 6, 70), (counts, 1, 3, True)]
COUNTED += [(counts, 3, 12, True), (projectors, 3, 40), (projectors, 6, 1100)]
SQUARE = [*FLOORED, *COUNTED, (distances, 40), (distances, 5000)]
SQUARE += [(expectations, 1, 9), (expectations, 3, 40), (expectations, 8, 80)]
TABLES = [(table, name, dtype) for name in ("entries", "dense") for dtype in (float, complex)]
LOSSES = {  # each term and its derivative, for a prediction p
    "squared": lambda p, y: ((p - y) ** 2 / 4, (p - y) / 2),
    "soft_l1": lambda p, y: ((np.hypot(1, p - y) - 1) / 2, (p - y) / np.hypot(1, p - y) / 2),
    "likelihood": lambda p, y: (p - y - y * np.log(p / np.where(y, y, 1)), 1 - y / p),
}


def over(cases):
    def name(case):
        return "-".join(getattr(part, "__name__", str(part)) for part in case)

    return pytest.mark.parametrize("case", cases, indirect=True, ids=name)


@pytest.fixture(scope="module")
def case(request):
    build, *arguments = request.param
    return build(np.random.default_rng(0), *arguments)


def assert_objective(case, factor, loss, **keys):
    terms, slopes = LOSSES[loss](case.measure(factor), case.y)
    weights = case.weights / case.weights.sum()
    scale = 1 if loss == "soft_l1" else None
    value, gradient = loss_and_gradient(case.data, factor, loss=loss, loss_scale=scale, **keys)
    assert value == pytest.approx(weights @ terms, rel=1e-9)
    assert_allclose(gradient, case.product(2 * weights * slopes, factor), 1e-8, 1e-11)


@over(SQUARE)
def test_measure_and_product_match_the_full_matrices(case, rng):
    operator, weights = case.data.operator, rng.normal(size=len(case.y))
    for factor in (
        case.factor(rng, 1),
        case.factor(rng, 3),
        gaussian(rng, (operator.dimension, 2), complex),
    ):
        assert_allclose(operator.measure(factor), case.measure(factor), atol=1e-10)
        assert_allclose(
            operator.product(weights, factor), case.product(weights, factor), atol=1e-10
        )


@over(SQUARE)
def test_a_selection_measures_its_own_part_even_if_empty(case, rng):
    for groups in [], [2, 0]:
        rows = np.arange(len(case.y)).reshape(-1, case.group)[groups].ravel()
        part, expected = case.data.operator.select(rows), case._replace(effects=case.effects[rows])
        factor, weights = case.factor(rng, 2), rng.normal(size=len(rows))
        assert_allclose(part.measure(factor), expected.measure(factor), atol=1e-10)
        assert_allclose(
            part.product(weights, factor), expected.product(weights, factor), atol=1e-10
        )


@over(SQUARE + TABLES)
def test_the_objective_is_the_weighted_mean_of_the_documented_terms(case, rng):
    for loss in "squared", "soft_l1":
        assert_objective(case, case.factor(rng, 3), loss)


@over(COUNTED)
def test_the_likelihood_of_counts_is_their_deviance(case, rng):
    assert_objective(case, case.factor(rng, 3), "likelihood")


@over(FLOORED)
def test_a_floor_is_one_more_row_of_the_factor(case, rng):
    effects = case.effects
    matrices = effects if effects.ndim == 3 else np.einsum("ja,jb->jab", effects, effects.conj())
    padded = np.pad(matrices, [(0, 0), (0, 1), (0, 1)])
    padded[:, -1, -1] = np.einsum("jaa->j", matrices) / matrices.shape[1]
    floored = case._replace(effects=padded)
    assert_objective(floored, floored.factor(rng, 3), "squared", floor=True)


@pytest.mark.slow
def test_counts_whose_rotated_factors_are_too_large_to_keep(rng):
    case = counts(rng, 6, 70)
    assert_objective(case, case.factor(rng, 1100) / 100, "likelihood")


@pytest.mark.parametrize("operator", ["entries", "distances"])
def test_pairs_take_the_dimension_of_the_agent_that_reaches_furthest(operator, rng):
    column, factor = "y" if operator == "entries" else "distance", rng.normal(size=(7, 2))
    data = [dm.measurements(operator, i=[0], j=[j], **{column: [0]}) for j in (3, 6)]
    losses = seen_by_a_method(lambda objective: objective.value(np.stack([factor] * 2)), data)
    ends = factor[[3, 6]]
    predicted = ends @ factor[0] if operator == "entries" else np.square(ends - factor[0]).sum(1)
    assert losses == pytest.approx(predicted**2 / 4)


def test_other_operators_refuse_another_dimension():
    data = [dm.measurements("rank_one", a=np.ones((9, size)), y=np.ones(9)) for size in (5, 7)]
    with pytest.raises(dm.InputError, match=r"dimension [57].*dimension [57]"):
        dm.solve(data, dm.topology("path", 2), 1)


@pytest.mark.filterwarnings("ignore::UserWarning")  # so few measurements determine nothing
@pytest.mark.parametrize("operator", ["entries", "distances", "rank_one", "pauli"])
def test_neither_an_operator_nor_the_logger_forms_a_square_matrix(operator):
    def run(dimension):
        dm.run(
            {
                "data": {
                    "operator": operator,
                    "synthetic": {"dimension": dimension, "rank": 1, "measurements": 40},
                },
                "network": {"topology": {"generator": "path", "agents": 2}},
                "solver": {"method": "auto", "rank": 1, "iterations": 3},
            }
        )

    run(4)  # so that imports are not counted
    tracemalloc.start()
    try:
        run(2**13)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**26  # one byte for each entry of Z
