"""Seeded problems of every kind, and SciPy's pooled fits of them, all made without the product."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.optimize import least_squares, minimize
from scipy.special import xlogy

import dmsense_mpi

KINDS = (
    "dense",
    "complex dense",
    "rank_one",
    "complex rank_one",
    "entries",
    "distances",
    "expectations",
    "counts",
)
PAULI = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}
TELLING = 50  # measurements of a faulty site, about. With few, no test can tell a fault from noise.


@dataclass(frozen=True)
class Problem:
    """Pooled measurements y_j = <A_j, X X^H> + noise, and the agents' shares of them."""

    truth: np.ndarray
    matrices: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    owners: np.ndarray  # the agent of each measurement
    shares: list[dmsense_mpi.Measurements]
    keys: dict[str, Any]  # of `solve`: the loss and its scale

    def predict(self, factor: np.ndarray) -> np.ndarray:
        return _measured(self.matrices, factor)

    def terms(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each measurement's part of the loss, and its derivative."""
        y, residual = self.y, predicted - self.y
        if self.keys["loss"] == "likelihood":
            p = np.maximum(predicted, 1e-100)
            return self.weight * (residual + xlogy(y, y / p)), self.weight * (1 - y / p)
        root = np.hypot(1, residual / self.keys.get("loss_scale", np.inf))
        return self.weight * residual**2 / (1 + root), self.weight * residual / root

    def loss(self, factor: np.ndarray) -> float:
        return float(self.terms(self.predict(factor))[0].sum())

    def fit(self, start: np.ndarray) -> np.ndarray:
        """The minimum that SciPy reaches from `start`."""
        size = (
            np.linalg.norm(start, axis=1, keepdims=True)
            + np.linalg.norm(self.truth, axis=1)[:, None]
        )

        def factor(numbers: np.ndarray) -> np.ndarray:
            return size * np.ascontiguousarray(numbers).view(start.dtype).reshape(start.shape)

        def slopes(numbers: np.ndarray) -> np.ndarray:
            return 2 * (size * (self.matrices @ factor(numbers))).reshape(len(self.y), -1).view(
                float
            )

        def loss_and_gradient(numbers: np.ndarray) -> tuple[float, np.ndarray]:
            terms, derivatives = self.terms(self.predict(factor(numbers)))
            return terms.sum(), derivatives @ slopes(numbers)

        def residuals(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Their squares are the terms, so that least squares minimizes the loss itself."""
            residual = self.predict(factor(numbers)) - self.y
            root = np.hypot(1, residual / self.keys.get("loss_scale", np.inf))
            gain = np.sqrt(self.weight / (1 + root))
            return gain * residual, gain * (1 + root) / (2 * root)

        first = (start / size).ravel().view(float)
        if self.keys["loss"] == "likelihood":
            options = {"ftol": 1e-14, "gtol": 0, "maxiter": 2000}
            return factor(
                minimize(loss_and_gradient, first, jac=True, method="L-BFGS-B", options=options).x
            )
        fit = least_squares(
            lambda x: residuals(x)[0],
            first,
            lambda x: residuals(x)[1][:, None] * slopes(x),
            ftol=1e-12,
            xtol=1e-15,
            gtol=None,
            max_nfev=150,
        )
        return factor(fit.x)


def draw_problem(
    rng: Generator,
    kind: str,
    rank: int,
    *,
    loss: str = "squared",
    kappa: float = 1,
    noise: float = 0,
    oversampling: float = 4,
    agents: int = 4,
    scale: float = 1,
    loud: float = 1,
    rows: float = 1,
    units: float = 1,
    matched: bool = False,
    common: float = 0,
    noisier: float = 1,
    fault: str = "",
) -> Problem:
    """A problem with `oversampling` times as many measurements as unknowns, in unequal shares.

    `noise` is relative to y. `scale` multiplies X. Agent 0's values are `loud` times the others',
    or else count as if they were, and the rows are measured with gains from 1 to `rows`.

    The rows of X are in `units` up to so far apart, which the A_j may have `matched`. The A_j have
    a `common` part of so many times the rest. The last agent has `noisier` times the noise. With a
    `fault` it contradicts the others, who alone have the stated oversampling.
    """
    quantum = kind in ("expectations", "counts")
    sparse = kind in ("entries", "distances")
    size = (
        2 ** rng.integers(3 + bool(fault), 5)
        if quantum
        else rng.integers(20, 36)
        if sparse
        else rng.integers(8, 20)
    )
    parts = 2 if quantum or kind.startswith("complex") else 1
    truth = np.linalg.qr(_normal(rng, parts, size, rank)).Q * np.geomspace(1, 1 / kappa, rank)
    truth *= 1 / np.linalg.norm(truth) if quantum else scale
    count = int(oversampling * parts * size * rank)
    if fault:
        count = max(count // (agents - 1), TELLING) * agents
    gains, sizes = np.geomspace(1, rows, size), np.ones(size)
    if units > 1:
        sizes = units ** rng.permutation(
            [np.linspace(0, 1, size), np.arange(size) % 2][rng.integers(2)]
        )
        truth, gains = sizes[:, None] * truth, gains / sizes if matched else gains
    operator, columns, matrices = _design(rng, kind, parts, gains, count)
    own = _measured(matrices, truth)  # which sets the noise, with no common part
    if common:
        columns, matrices = _with_common_part(rng, parts, columns, common)

    group = size if kind == "counts" else 1
    portions = rng.dirichlet(np.full(agents, 1.5))
    if fault:
        portions = np.append(portions[:-1] / portions[:-1].sum() * (agents - 1), 1) / agents
    owners = np.sort(rng.choice(agents, len(matrices) // group, p=portions))
    owners[-agents:] = np.arange(agents)
    owners = owners.repeat(group)
    y = _measured(matrices, truth)
    if fault:
        y = np.where(owners == agents - 1, _faulty(rng, fault, matrices, truth), y)
    level, louder = np.sqrt(np.mean(own**2)), np.where(owners == 0, loud, 1.0)
    keys: dict[str, Any] = {"loss": loss}
    if loss == "soft_l1":
        keys["loss_scale"] = max(noise, 0.01) * level

    if kind == "counts":
        shots = min(size / noise**2, 1e9) if noise else 1e6
        chances = y.reshape(-1, size).clip(0)
        counts = rng.multinomial(int(shots), chances / chances.sum(axis=1, keepdims=True)).ravel()
        y, weight = counts / int(shots), np.full(len(y), float(int(shots)))
        columns["count"] = counts
    else:
        if kind == "entries":  # each in its own unit
            level = sizes[columns["i"]] * sizes[columns["j"]]
            level = level * np.sqrt(np.mean((own / level) ** 2))
        y = y + np.where(owners == agents - 1, noisier, 1) * noise * level * rng.standard_normal(
            len(y)
        )
        if loss == "soft_l1" and noise:
            y += level * (rng.random(len(y)) < 0.03)
        weight = louder**2
        if "A" in columns or "a" in columns:
            weight, y, matrices = np.ones(len(y)), louder * y, louder[:, None, None] * matrices
            columns = (
                {"A": matrices}
                if "A" in columns
                else {"a": np.sqrt(louder)[:, None] * columns["a"]}
            )
        y = np.abs(y) if kind == "distances" else y
        columns |= {"distance": np.sqrt(y)} if kind == "distances" else {"y": y}
        columns["weight"] = weight
    shares = [
        dmsense_mpi.measurements(
            operator, dimension=int(size), **{k: v[owners == agent] for k, v in columns.items()}
        )
        for agent in range(agents)
    ]
    return Problem(truth, matrices, y, weight, owners, shares, keys)


def _measured(matrices: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return np.einsum("jab,ba->j", matrices, factor @ factor.conj().T).real


def _faulty(rng: Generator, fault: str, matrices: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The values of a site with another unit, or with the rows in another order."""
    if fault == "order":
        return _measured(matrices, rng.permutation(truth))
    return {"unit": 10.0, "small unit": 0.01}[fault] * _measured(matrices, truth)


def _with_common_part(
    rng: Generator, parts: int, columns: dict[str, np.ndarray], common: float
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """One more matrix in every A_j, or an offset in every vector."""
    if "A" in columns:
        square = _normal(rng, parts, *columns["A"].shape[1:])
        matrices = columns["A"] + common * (square + square.conj().T) / 2
        return {"A": matrices}, matrices
    vectors = columns["a"] + common**0.5 * _normal(rng, parts, columns["a"].shape[1])
    return {"a": vectors}, vectors[:, :, None] * vectors[:, None].conj()


def _normal(rng: Generator, parts: int, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if parts == 2 else 0)


def _design(
    rng: Generator, kind: str, parts: int, gains: np.ndarray, count: int
) -> tuple[str, dict[str, np.ndarray], np.ndarray]:
    """The operator's name, its columns, and the matrices A_j in full."""
    size = len(gains)
    if kind.endswith("dense"):
        square = _normal(rng, parts, count, size, size) * np.outer(gains, gains)
        matrices = (square + square.conj().mT) / 2
        return "dense", {"A": matrices}, matrices
    if kind.endswith("rank_one"):
        vectors = _normal(rng, parts, count, size) * gains
        return "rank_one", {"a": vectors}, vectors[:, :, None] * vectors[:, None].conj()
    if kind in ("entries", "distances"):
        pairs = np.transpose(np.triu_indices(size, kind == "distances"))
        i, j = rng.permutation(pairs)[:count].T
        left, right = np.eye(size)[i], np.eye(size)[j]
        if kind == "distances":
            left = right = left - right
        outer = left[:, :, None] * right[:, None]
        return kind, {"i": i, "j": j}, (outer + outer.mT) / 2

    qubits = size.bit_length() - 1
    if kind == "expectations":
        identity, *others = map("".join, product("IXYZ", repeat=qubits))
        strings = np.array([identity, *rng.permutation(others)[:count]])
        matrices = [reduce(np.kron, [PAULI[letter] for letter in each]) for each in strings]
        return "pauli", {"pauli": strings}, np.array(matrices, complex)
    settings = rng.permutation([*map("".join, product("XYZ", repeat=qubits))])[: 2 * count // size]
    rows = list(product(settings, map("".join, product("01", repeat=qubits))))
    matrices = [
        reduce(
            np.kron,
            [
                (PAULI["I"] + (-1) ** int(bit) * PAULI[axis]) / 2
                for axis, bit in zip(*row, strict=True)
            ],
        )
        for row in rows
    ]
    setting, outcome = np.transpose(rows)
    return "pauli", {"setting": setting, "outcome": outcome}, np.array(matrices, complex)
