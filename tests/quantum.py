"""Tomography experiments for the product, and a maximum-likelihood fit that is none of its own."""

import warnings

import networkx as nx
import numpy as np
from scipy.optimize import minimize

import dmsense_mpi as dm
from tests.support import CASES

# X, Y, Z and I
PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]], [[1, 0], [0, 1]]])


def case(name, file="counts.csv", operator="pauli", rank=4, **data):
    """The experiment of a stored case, on one agent."""
    files = {"files": str(CASES / name / file), "truth": str(CASES / name / "ket.npy")}
    return {
        "data": {"operator": operator, **files, **data},
        "network": {"topology": {"generator": "path", "agents": 1}},
        "solver": {"method": "auto", "rank": rank, "loss": "likelihood"},
    }


def fitted(data, rank, agents=2, **keys):
    """The result, whose warnings are left to its summary."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        keys = {"method": "auto", "loss": "likelihood"} | keys
        graph = nx.path_graph(len(data) if isinstance(data, list) else agents)
        return dm.solve(data, graph, rank, **keys)


def density(factor):
    return factor @ factor.conj().swapaxes(-1, -2)


def likeliest(effects, counts):
    """The state under which counts with the means intensity × trace(E_j rho) are likeliest."""
    size = effects.shape[-1]
    effects, counts = effects.reshape(-1, size, size), counts.ravel() / counts.sum()
    total, effects, counts = effects.sum(axis=0), effects[counts > 0], counts[counts > 0]
    total = total * size / np.trace(total).real

    def loss(x):
        factor = x.view(complex).reshape(size, size)
        means = np.einsum("jab,ba->j", effects, density(factor)).real
        slope = total - np.tensordot(counts / means, effects, 1)
        value = np.trace(total @ density(factor)).real - counts @ np.log(means)
        return value, 2 * (slope @ factor).ravel().view(float)

    start = np.eye(size, dtype=complex).ravel().view(float) / size**0.5
    found = minimize(loss, start, jac=True, method="BFGS", options={"gtol": 1e-10}).x
    state = density(found.view(complex).reshape(size, size))
    return state / np.trace(state).real
