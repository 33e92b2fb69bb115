"""The Python interface, in one process. on_ranks/ has it on a communicator."""

import sys
import tempfile

import networkx as nx
import numpy as np
import pytest
import yaml

import dmsense_mpi as dm
from tests.support import dense_problem, dmsense, experiment, measured, relative_distance

TRUTH, SHARES = dense_problem([50] * 3)
GRAPH = nx.path_graph(["oslo", "bergen", "tromsø"])


def test_data_may_be_a_list_a_dict_or_pooled():
    data = measured(SHARES)
    listed = dm.solve(data, GRAPH, 2)
    by_node = dm.solve(dict(reversed(list(zip(GRAPH, data, strict=True)))), GRAPH, 2)
    (pooled,) = measured([tuple(map(np.concatenate, zip(*SHARES, strict=True)))])
    assert np.array_equal(by_node.factors, listed.factors)
    assert relative_distance(dm.solve(pooled, GRAPH, 2).matrix(), TRUTH @ TRUTH.T) < 1e-8


def test_a_notebook_needs_no_mpi_and_gets_no_files(tmp_path):
    script = (
        "import sys; sys.modules['mpi4py'] = None\n"
        f"import dmsense_mpi as dm; print(dm.run({experiment()!r}).status)"
    )
    assert dmsense(program=[sys.executable, "-c", script], cwd=tmp_path) == "converged\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("operator", ["dense", "distances", "pauli"])
def test_a_results_folder_loads_into_the_result_that_a_run_without_one_returns(tmp_path, operator):
    settings = {"data.operator": operator, "log.every": 7, "log.theory": True}
    in_memory = dm.run(experiment(method="auto"), settings)
    dm.run(experiment(method="auto"), settings, out=tmp_path)
    loaded = dm.load(tmp_path)
    for result in in_memory, loaded:
        del (
            result.summary["seconds"],
            result.summary["seconds_by_process"],
            result.metrics["seconds"],
        )
    np.testing.assert_equal(vars(loaded), vars(in_memory))
    assert loaded.summary["operator"] == operator


def test_the_summary_and_the_log_describe_the_estimate():
    result = dm.solve(measured(SHARES), GRAPH, 2, truth=TRUTH, log_every=7)
    assert np.array_equal(result.estimate, result.factors.mean(axis=0))
    last = result.summary["iterations"]
    assert result.metrics["iteration"].tolist() == [*range(0, last, 7), last]
    error = relative_distance(result.matrix(), TRUTH @ TRUTH.T)
    assert result.summary["relative_error"] == pytest.approx(error, rel=1e-4)


def test_a_run_without_a_folder_needs_no_disk(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/null/absent")
    assert dm.solve(measured(SHARES), GRAPH, 2).status == "converged"


@pytest.mark.parametrize(
    ("operator", "keys"), [("rank_one", {"noise": 0.1}), ("pauli", {"shots": 50})]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_python_gets_the_problem_and_the_graph_of_an_experiment(operator, keys):
    problem = {"dimension": 4, "rank": 2, "measurements": 60, **keys}
    graph = {"generator": "erdos_renyi", "agents": 6, "probability": 0.5, "seed": 3}
    document = {"seed": 3, "data": {"operator": operator, "synthetic": problem}}
    document |= {"network": {"topology": graph}, "solver": {"rank": 2, "iterations": 5}}
    data, truth = dm.synthetic(operator, agents=6, seed=3, **problem)
    solved = dm.solve(
        data, dm.topology(**graph), 2, method="dgd2", truth=truth, seed=3, iterations=5
    )
    assert np.array_equal(solved.factors, dm.run(document).factors)
    assert solved.summary["relative_error"] == dm.run(document).summary["relative_error"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dm.synthetic("entry"), "Did you mean 'entries'"),
        (lambda: dm.synthetic(dimension=4, rank=1), "measurements is missing"),
        (lambda: dm.synthetic(dimension=4, rank=1, measurements=9, agents=0), "agents is '0'"),
        (lambda: dm.topology("ring", 5, radius=1), "takes no 'radius'"),
        (lambda: dm.topology("rung", 5), "generator is 'rung'"),
        (lambda: dm.topology("ring", 5, weights="max_degree"), "Pass their rule to solve"),
    ],
)
def test_a_bad_problem_or_graph_is_named(call, message):
    with pytest.raises(dm.InputError, match=message):
        call()


def test_the_keywords_of_solve_are_keys_of_the_experiment(tmp_path):
    keys = {"holdout": 0.1, "rounds": 2, "log_every": 3, "checkpoint_seconds": 9.0, "timeout": 8.0}
    dm.solve(measured(SHARES), GRAPH, 2, iterations=1, out=tmp_path, **keys)
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    found = config["data"]["holdout"], config["network"]["rounds"], config["log"]["every"]
    assert [*found, config["checkpoint"]["seconds"], config["timeout"]] == [*keys.values()]
    with pytest.raises(dm.InputError, match="unknown option 'files'"):
        dm.solve(measured(SHARES), GRAPH, 2, files="agent{agent}.npz")


class Bilinear(dm.Operator):
    """Measurements a_j^T Z b_j."""

    def __init__(self, a, b):
        self.a, self.b, self.dtype = a, b, a.dtype
        self.count, self.dimension = a.shape

    def measure(self, factor):
        return np.sum((self.a @ factor) * (self.b @ factor), axis=1)

    def product(self, weights, block):
        a, b = self.a, self.b
        return ((a.T * weights) @ (b @ block) + (b.T * weights) @ (a @ block)) / 2


def test_an_operator_of_ones_own():
    operators = [Bilinear(*pair) for pair in np.random.default_rng(0).normal(size=(3, 2, 40, 6))]
    data = [dm.measurements(each, y=each.measure(TRUTH)) for each in operators]
    result = dm.solve(data, GRAPH, 3, method="auto")
    assert relative_distance(result.matrix(), TRUTH @ TRUTH.T) < 1e-7
    assert result.summary["operator"] == "Bilinear"


class Diffusion(dm.Method):
    """Descend, then mix once."""

    def start(self, given):
        return dm.State(given, self.objective.value(given))

    def step(self, state):
        loss, gradient = self.objective.evaluate(state.factor)
        return dm.State(self.mix(state.factor - self.settings.step_size * gradient), loss)


def test_a_method_of_ones_own_gets_stopping_and_checkpoints(tmp_path):
    start = np.random.default_rng(0).normal(size=(6, 2)) / 10
    settings = {"method": Diffusion, "init": start, "step_size": 0.2}
    whole = dm.solve(measured(SHARES), GRAPH, 2, **settings)
    assert whole.status == "converged"
    assert relative_distance(whole.matrix(), TRUTH @ TRUTH.T) < 1e-8
    dm.solve(measured(SHARES), GRAPH, 2, iterations=10, out=tmp_path, **settings)
    resumed = dm.solve(measured(SHARES), GRAPH, 2, out=tmp_path, resume=True, **settings)
    assert np.array_equal(resumed.factors, whole.factors)


def test_the_exception_of_a_class_that_was_handed_over_is_the_callers_to_catch():
    with pytest.raises(TypeError):
        dm.solve(measured(SHARES), GRAPH, 2, method=Diffusion)  # which needs a start


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": measured(SHARES[:2])}, "a graph of 3 nodes needs 3 Measurements, but got 2"),
        ({"data": SHARES}, "must be Measurements"),
        ({"graph": nx.empty_graph(3)}, "disconnected"),
        ({"graph": {0: [1]}}, "must be a networkx graph"),
        ({"graph": np.ones((3, 3))}, "Each row of W must sum to 1"),
        ({"rank": 0}, "rank"),
        ({"iteration": 5}, "Did you mean 'iterations'"),
        ({"truth": np.ones((5, 2))}, "truth"),
        ({"init": np.full((6, 2), np.nan)}, "init must hold finite numbers"),
        ({"init": "absent.npy"}, "absent.npy: no such file"),
        ({"method": 3}, "unknown method"),
        ({"weights": np.eye(3)}, "weights must name a rule"),
        ({"resume": True}, "resume needs"),
    ],
)
def test_a_bad_argument_is_named(changes, message):
    with pytest.raises(dm.InputError, match=message):
        dm.solve(**{"data": measured(SHARES), "graph": GRAPH, "rank": 2} | changes)


def test_a_problem_larger_than_memory_is_refused():
    with pytest.raises(dm.InputError, match="of memory"):
        dm.run(experiment(), {"data.synthetic.dimension": 10**5})


def test_each_warning_has_a_code_and_is_a_python_warning():
    with pytest.warns(UserWarning) as told:
        summary = dm.solve(measured(SHARES), GRAPH, 1, method="auto", step_size=0.1).summary
    assert [str(each.message) for each in told] == summary["warnings"]
    assert summary["warning_codes"] == ["step_size_ignored", "rank_too_low"]
