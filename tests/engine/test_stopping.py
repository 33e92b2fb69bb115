"""Agents decide to stop among themselves, and only where the answer stands."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from tests.support import CASES, ROOT, codes, dense_problem, experiment, measured, relative_distance


@pytest.mark.parametrize("method", ["dgd2", "tracking", "auto"])
def test_every_method_stops_by_itself_without_the_truth(method):
    truth, shares = dense_problem([40] * 5)
    result = dm.solve(measured(shares), nx.path_graph(5), 2, method=method)
    assert result.status == "converged"
    assert "relative_error" not in result.summary
    assert np.abs(result.matrix() - truth @ truth.T).max() < 1e-8


def test_the_truth_has_no_say_in_a_run():
    truth, shares = dense_problem([40] * 3)
    plain, told = (dm.solve(measured(shares), nx.path_graph(3), 2, truth=t) for t in (None, truth))
    assert np.array_equal(plain.factors, told.factors)


def test_a_run_near_its_small_start_has_not_converged():
    result = dm.run(experiment(step_size=1e-13, init_scale=1e-9, iterations=50, tolerance=1e-4))
    assert result.status == "iteration_limit"


def test_a_weak_component_that_still_rises_has_not_converged():
    document = experiment(init_scale=1e-12, iterations=5000, tolerance=1e-7)
    result = dm.run(document, {"data.synthetic.condition_number": 4})
    assert result.status == "converged"
    assert result.summary["relative_error"] < 1e-4  # without the weak component it is 0.06


def test_agents_that_stand_still_but_disagree_have_not_converged():
    settings = {"data.synthetic.noise": 0.5, "network.rounds": 2, "solver.tolerance": 1e-6}
    result = dm.run(experiment(6, step_size=0.05, iterations=1500), settings)
    assert abs(result.metrics["loss"][-1] - result.metrics["loss"][-2]) < 1e-12
    assert result.summary["consensus_error"] > 1e-4
    assert result.status == "iteration_limit"


def test_tolerance_0_never_stops():
    assert dm.run(experiment(tolerance=0, iterations=700)).summary["iterations"] == 700


@pytest.mark.parametrize("method", ["dgd2", "tracking"])
def test_divergence_stops_the_run_and_keeps_the_metrics(method):
    result = dm.run(experiment(method=method, step_size=50.0, iterations=10**6))
    assert result.status == "diverged"
    assert result.summary["iterations"] < 50
    assert np.isfinite(result.metrics["loss"][:3]).all()
    assert np.isfinite(result.factors).all()


def test_a_run_that_was_cut_short_casts_no_doubt_on_the_rank():
    summary = dm.run(experiment(iterations=52)).summary
    assert summary["effective_rank"] == 2
    assert summary["misfit"] > 1e-3
    assert summary["warnings"] == []


@pytest.mark.parametrize("iterations", [5, 20, 30, 40, 60])
def test_nor_does_one_that_has_yet_to_leave_its_start(iterations):
    result = dm.run(
        ROOT / "launch" / "demo.yaml", {"solver.rank": 2, "solver.iterations": iterations}
    )
    assert (result.status, codes(result)) == ("iteration_limit", [])


def test_agents_that_often_skip_their_step_go_on_to_the_answer():
    document = experiment(4, "complete", method=f"{CASES / 'dozing' / 'dozing.py'}:Dozing")
    result = dm.run(document, {"data.synthetic": {"dimension": 20, "measurements": 800}})
    assert result.status == "converged"
    assert result.summary["relative_error"] < 1e-6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", ["dgd2", "tracking"])
@pytest.mark.parametrize("common", [1e6, 1e8])
def test_a_fixed_step_that_has_fitted_only_a_common_part_has_not_converged(method, common):
    truth, shares = dense_problem([40] * 3)
    shares = [(a + common, np.tensordot(a + common, truth @ truth.T)) for a, _ in shares]
    result = dm.solve(measured(shares), nx.complete_graph(3), 2, method=method)
    assert relative_distance(result.matrix(), truth @ truth.T) > 0.1
    assert (result.status, codes(result)) == ("stalled", ["rested_early"])


def test_one_that_rests_at_the_answer_beside_a_common_part_has():
    truth, shares = dense_problem([40] * 3)
    shares = [(a + 1e4, np.tensordot(a + 1e4, truth @ truth.T)) for a, _ in shares]
    result = dm.solve(measured(shares), nx.complete_graph(3), 2, method="dgd2", init=truth)
    assert (result.status, codes(result)) == ("converged", [])


def scripted(last, size=1.0, **keys):
    """The status of three agents that hold one factor still, but for `last(n)` on the third.

    At `size` 1 that factor meets the data.
    """

    class Scripted(dm.Method):
        steps = 0

        def start(self, given):
            factor = size * np.eye(6, 2) * np.array([1, 1, last(self.steps)])[:, None, None]
            return dm.State(factor, self.objective.value(factor))

        def step(self, state):
            self.mix(state.factor)
            self.steps += 1
            return self.start(None)

    data = measured([(a, a[:, 0, 0] + a[:, 1, 1]) for a, _ in dense_problem([30] * 3)[1]])
    return dm.solve(data, nx.path_graph(3), 2, method=Scripted, iterations=20, **keys).status


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("last", "status"),
    [
        pytest.param(lambda n: 1, "converged", id="at rest"),
        pytest.param(lambda n: 1 + 1e-13, "converged", id="within the tolerance"),
        pytest.param(lambda n: 1 + 1e-6, "iteration_limit", id="at rest elsewhere"),
        pytest.param(lambda n: (-1) ** n * 1e-6 + 1, "iteration_limit", id="moving"),
        pytest.param(lambda n: np.nan if n else 1, "diverged", id="NaN"),
        pytest.param(lambda n: 1e200 if n else 1, "diverged", id="overflow"),
    ],
)
def test_one_agent_decides_for_all(last, status):
    assert scripted(last) == status


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rest_at_the_loss_of_zero_is_no_convergence():
    assert scripted(lambda n: 1, size=1e-6) == "iteration_limit"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nor_is_rest_where_the_pooled_gradient_is_not_zero():
    assert scripted(lambda n: 1, size=0.5) == "iteration_limit"
