"""What a user's method is given: starts, random streams, mini-batches and columns of its own."""

import runpy
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.faults import outcome
from tests.support import (
    ROOT,
    dense_problem,
    experiment,
    measured,
    metropolis,
    naive_gradients,
    relative_distance,
)

HEAVY_BALL = ROOT / "launch" / "heavy_ball.py"
TRUTH, SHARES = dense_problem([40, 50, 60])
GRAPH, START = nx.path_graph(3), np.random.default_rng(0).normal(size=(3, 6, 2)) / 4

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of runs that are cut short


def solve(method, data=None, **keys):
    return dm.solve(data or measured(SHARES), GRAPH, 2, method=method, **keys)


@pytest.mark.parametrize("by_name", [True, False])
def test_the_heavy_ball_is_its_equation_and_logs_its_speed(by_name):
    factors, velocity, mixing = START, 0 * START, metropolis(GRAPH)
    for _ in range(15):
        velocity = np.tensordot(mixing, 0.6 * velocity - 0.1 * naive_gradients(SHARES, factors), 1)
        factors = np.tensordot(mixing, factors, 1) + velocity
    method = f"{HEAVY_BALL}:HeavyBall" if by_name else runpy.run_path(HEAVY_BALL)["HeavyBall"]
    options = {"momentum": 0.6} if by_name else method.Options(0.6)
    result = solve(method, options=options, init=START, step_size=0.1, rounds=1, iterations=15)
    assert np.abs(result.factors - factors).max() < 1e-12
    speed = np.linalg.norm(velocity, axis=(1, 2)).mean()
    assert result.metrics["speed"][-1] == pytest.approx(speed, rel=1e-9)


@pytest.mark.parametrize("init", ["small_random", "spectral"])
def test_it_gets_the_starts_and_the_step_of_the_shipped_methods(init):
    own, shipped = (
        solve(method, init=init, iterations=0, rounds=4)
        for method in (f"{HEAVY_BALL}:HeavyBall", "tracking")
    )
    assert np.array_equal(own.factors, shipped.factors)
    assert own.summary["step_size"] == shipped.summary["step_size"]


def test_the_automatic_step_is_refused_for_the_likelihood():
    settings = {"data.operator": "pauli", "data.synthetic.shots": 9, "solver.loss": "likelihood"}
    for method in f"{HEAVY_BALL}:HeavyBall", "dgd2":
        with pytest.raises(dm.InputError, match="no fixed step suits the likelihood"):
            dm.run(experiment(method=method), settings)


@dataclass(frozen=True, eq=False)
class Drawn(dm.State):
    draw: np.ndarray


class Stochastic(dm.Method[Drawn]):
    """Local steps on mini-batches, and mixing when a shared coin says so."""

    log_columns = ("draw",)

    def start(self, given):
        return Drawn(START[self.mix.agents], np.ones(3), np.zeros(3))

    def step(self, state):
        loss, gradient = self.minibatch(state.factor, 20)
        factor = state.factor - 0.1 * gradient
        if self.shared_stream.random() < 0.7:
            factor = self.mix(factor)
        return Drawn(factor, loss, np.array([rng.normal() for rng in self.random_streams]))


def test_mini_batches_converge_and_the_streams_follow_the_seed_through_a_resume(tmp_path):
    whole = solve(Stochastic, out=tmp_path / "whole")
    assert relative_distance(whole.matrix(), TRUTH @ TRUTH.T) < 1e-7
    solve(Stochastic, out=tmp_path / "parts", iterations=11)
    solve(Stochastic, out=tmp_path / "parts", resume=True)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")
    draws = whole.metrics["draw"]
    assert draws.std() == pytest.approx(3**-0.5, rel=0.2)  # the mean of three independent agents
    assert solve(Stochastic, seed=1, iterations=1).metrics["draw"][1] != draws[1]


@pytest.mark.parametrize("counts", [False, True])
def test_a_mini_batch_is_unbiased_and_a_large_one_is_the_gradient(counts):
    keys = {"operator": "pauli", "shots": 100} if counts else {"noise": 0.1}
    data, _ = dm.synthetic(agents=3, dimension=4, rank=2, measurements=14, **keys)
    errors = {}

    class Sampling(dm.Method):
        def start(self, given):
            loss, exact = self.objective.evaluate(given)
            batches = [self.minibatch(given, 2)[1] for _ in range(1000)]
            found = {"one": batches[0], "mean": np.mean(batches, axis=0)}
            found["all"] = self.minibatch(given, 99)[1]
            errors.update({name: relative_distance(each, exact) for name, each in found.items()})
            return dm.State(given, loss)

        step = None

    solve(Sampling, data, init=START[:, :4], iterations=0)
    assert errors["all"] < 1e-14 and errors["mean"] < 0.06 and errors["one"] > 0.2


def test_a_step_that_works_in_place_does_not_seem_to_have_converged():
    class InPlace(dm.Method):
        def start(self, given):
            return dm.State(given, self.objective.value(given))

        def step(self, state):
            state.loss[:], gradient = self.objective.evaluate(state.factor)
            state.factor[:] = self.mix(state.factor - 0.2 * gradient, accuracy=1e-14)
            return state

    assert relative_distance(solve(InPlace, init=START).matrix(), TRUTH @ TRUTH.T) < 1e-8


def test_a_method_may_have_attributes_of_its_own_with_the_names_of_ours():
    class Older(dm.Method):
        @dataclass
        class Options:
            mask: np.ndarray = None
            rate = 0.2

        def start(self, given):
            self.options = self.minibatch = self.Options()
            return dm.State(given, self.objective.value(given))

        def step(self, state):
            loss, gradient = self.objective.evaluate(state.factor)
            return dm.State(self.mix(state.factor - self.options.rate * gradient), loss)

    assert solve(Older, init=START).status == "converged"


@dataclass(frozen=True, eq=False, slots=True)
class Remembering(dm.State):
    predictions: list  # of another length for each agent


class Lagging(dm.Method[Remembering]):
    def start(self, given):
        return Remembering(given, self.objective.value(given), self.objective.measure(given))

    def step(self, state):
        pairs = zip(self.objective.losses, state.predictions, strict=True)
        gradient = self.objective.product([2 * loss(p)[1] for loss, p in pairs], state.factor)
        return self.start(self.mix(state.factor - 0.1 * gradient))


def test_a_state_with_slots_and_arrays_of_unequal_lengths_resumes(tmp_path):
    solve(Lagging, init=START, iterations=4, out=tmp_path)
    resumed = solve(Lagging, init=START, iterations=9, out=tmp_path, resume=True)
    assert np.array_equal(resumed.factors, solve(Lagging, init=START, iterations=9).factors)
