"""An experiment that names only its files, operator and network gives the right answer."""

import shutil

import networkx as nx
import numpy as np
import pytest
import yaml
from scipy.optimize import minimize
from scipy.spatial.distance import pdist

import dmsense_mpi as dm
from benchmarks.states import as_measurements, drawn_counts, noisy_state
from tests.support import (
    CASES,
    SAMPLES,
    codes,
    dense_problem,
    experiment,
    measured,
    relative_distance,
    write_sites,
    write_yaml,
)

ALONE, PATH = {"topology": {"generator": "path", "agents": 1}}, nx.path_graph(3)
COUNTS = {
    "data": {
        "operator": "pauli",
        "files": str(CASES / "default_counts" / "counts.csv"),
        "truth": "ghz",
    },
    "network": ALONE,
}


def stored(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())["solver"]


def in_files(folder, **solver):
    truth, shares = dense_problem([60] * 3)
    write_sites(folder, shares)
    document = {"data": {"files": str(folder / "agent{agent}.npz")}, "solver": solver}
    return truth @ truth.T, document | {"network": {"topology": {"generator": "ring", "agents": 3}}}


def test_measured_data_get_auto_and_their_rank(tmp_path, command):
    truth, document = in_files(tmp_path)
    del document["solver"]
    assert "auto, rank auto" in command("check", write_yaml(tmp_path / "e.yaml", document))
    result = dm.run(document)
    assert [result.summary[key] for key in ("method", "status", "rank")] == ["auto", "converged", 2]
    assert relative_distance(result.matrix(), truth) < 1e-8


@pytest.mark.parametrize("keys", [{"step_size": 0.1}, {"compression": {"bits": 8}}])
def test_a_key_of_a_fixed_step_and_a_synthetic_problem_keep_dgd2(keys):
    data = measured(dense_problem([60] * 3)[1])
    assert dm.solve(data, PATH, 2, iterations=1, **keys).summary["method"] == "dgd2"
    assert dm.run(experiment(iterations=1)).summary["method"] == "dgd2"
    with pytest.raises(dm.InputError, match=r"solver\.rank is missing"):
        dm.solve(data, PATH, **keys)


@pytest.mark.parametrize("solver", [{}, {"rank": 4}])
def test_counts_get_the_state_of_the_greatest_likelihood(solver, tmp_path):
    result = dm.run(COUNTS | {"solver": solver}, out=tmp_path)
    assert (result.status, codes(result)) == ("converged", [])
    assert result.summary["fidelity"] == pytest.approx(0.84940, abs=1e-5)
    assert [stored(tmp_path)[key] for key in ("method", "rank", "loss")] == [
        "auto",
        4,
        "likelihood",
    ]


def test_a_few_shots_get_their_likelihood_at_a_rank_that_is_chosen(tmp_path):
    dm.solve(as_measurements(drawn_counts(noisy_state(3, 1)[1], 2, 0)), np.eye(1), out=tmp_path)
    assert [stored(tmp_path)[key] for key in ("rank", "loss")] == ["auto", "likelihood"]


def test_expectations_keep_the_squared_loss(tmp_path):
    data, truth = dm.synthetic("pauli", agents=3, dimension=8, rank=1, measurements=64)
    assert dm.solve(data, PATH, truth=truth, out=tmp_path).summary["relative_error"] < 1e-8
    assert stored(tmp_path)["loss"] == "squared"


@pytest.mark.parametrize("noise", [0, 0.003])
@pytest.mark.parametrize("space", [2, 3])
def test_distances_get_a_map_in_the_space_that_they_show(space, noise):
    rng = np.random.default_rng(space)
    lengths, (i, j) = pdist(rng.random((50, space))), np.triu_indices(50, 1)
    near = lengths < 0.75
    measured_ = np.abs(lengths + noise * rng.normal(size=len(i)))
    result = dm.solve(
        dm.measurements("distances", i=i[near], j=j[near], distance=measured_[near]), PATH
    )
    assert (result.status, result.coordinates.shape) == ("converged", (50, space))
    assert np.abs(pdist(result.coordinates) - lengths).max() < 1e-6 + 5 * noise


def test_a_stored_run_resumes_with_the_settings_that_it_was_made_with(tmp_path):
    _, document = in_files(tmp_path, rank=2, loss="soft_l1")
    earlier = {"solver.method": "dgd2", "solver.loss_scale": 1}
    dm.run(document, earlier | {"solver.iterations": 10}, out=tmp_path / "out")
    result = dm.run(document, out=tmp_path / "out", resume=True)
    assert np.array_equal(result.factors, dm.run(document, earlier).factors)
    keys = "method", "loss_scale", "iterations"
    assert [stored(tmp_path / "out")[key] for key in keys] == ["dgd2", 1, 1000]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_and_counts_with_their_squared_loss(tmp_path):
    document, earlier = (
        COUNTS | {"solver": {"method": "auto", "rank": 4}},
        {"solver.loss": "squared"},
    )
    dm.run(document, earlier | {"solver.iterations": 5}, out=tmp_path)
    result = dm.run(document, out=tmp_path, resume=True)
    assert np.array_equal(result.estimate, dm.run(document, earlier).estimate)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_map_that_was_stored_with_no_scale_keeps_the_scale_1(tmp_path):
    """The folder was written by the released version."""
    folder = SAMPLES / "format1" / "in-a-map-of-scale-1"
    out = shutil.copytree(folder, tmp_path / "out")
    resumed = dm.run(folder / "config.yaml", {"solver.iterations": 2000}, out=out, resume=True)
    given = dm.run(folder / "config.yaml", {"solver.iterations": 2000, "solver.loss_scale": 1})
    assert (resumed.status, stored(out)["loss_scale"]) == ("converged", 1)
    assert resumed.summary["loss"] == pytest.approx(given.summary["loss"], rel=1e-6)


class Intensities(dm.Operator):
    def __init__(self, a):
        self.a, self.dtype, (self.count, self.dimension) = a, a.dtype, a.shape

    def measure(self, factor):
        return np.square(self.a @ factor).sum(axis=1)

    def product(self, weights, block):
        return (self.a.T * weights) @ (self.a @ block)


@pytest.mark.parametrize("own", [False, True])
def test_photon_counts_of_any_operator_have_a_likelihood(own):
    rng = np.random.default_rng(0)
    signal, a = rng.normal(size=8), rng.normal(size=(400, 8))
    y = rng.poisson((a @ signal) ** 2)

    def deviance(x):
        return np.sum((a @ x) ** 2 - y * np.log((a @ x) ** 2))

    data = dm.measurements(Intensities(a), y=y) if own else dm.measurements("rank_one", a=a, y=y)
    keys = {"loss": "likelihood", "uncertainty": {"resamples": 20, "level": 0.8}}
    result = dm.solve(data, np.eye(1), 1, **keys)
    best = minimize(deviance, signal, method="BFGS").x
    assert (result.status, codes(result)) == ("converged", [])
    assert deviance(result.estimate[:, 0]) < deviance(best) + 1e-6
    assert relative_distance(result.matrix(), np.outer(signal, signal)) < 0.1


def test_what_cannot_be_counts_has_none():
    a = np.random.default_rng(0).normal(size=(30, 4))
    faults = {
        "negative": dm.measurements("rank_one", a=a, y=a[:, 0]),
        "exact": dm.measurements("rank_one", a=a, y=a[:, 0] ** 2, exact=a[:, 0] > 0),
        "not positive semidefinite": measured([(m, abs(y)) for m, y in dense_problem([30])[1]])[0],
    }
    for cause, data in faults.items():
        with pytest.raises(dm.InputError, match=f"likelihood needs counts.*{cause}"):
            dm.solve(data, np.eye(1), 1, loss="likelihood")
