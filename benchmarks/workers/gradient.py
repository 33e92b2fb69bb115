"""The dense gradient on one thread."""

import statistics
import warnings
from typing import Any

import numpy as np

import dmsense_mpi as dm
from benchmarks.problems import Problem
from benchmarks.timing import Timed, in_turn, require_close, timed


def seconds_per_pass(problem: Problem, repeats: int) -> dict[str, float]:
    """The medians of the gradient, of a bare pass (one BLAS product), and of two BLAS passes."""
    share = problem.share()
    dense, objective = share.operator, _objective_of(share, problem.rank)
    factors = np.random.default_rng(0).standard_normal((1, dense.dimension, problem.rank))
    vector = dense.packing.gram(factors[0])

    def two_passes() -> np.ndarray:
        """Not by the operator's own methods, which would remember their last results."""
        residual = dense.packed.dot(dense.packing.gram(factors[0])) - share.y
        return dense.packing.unpack(residual.dot(dense.packed) / len(residual)).dot(factors[0])

    runs = in_turn(
        {
            "dmsense": lambda: timed(lambda: objective.evaluate(factors)[1][0]),
            "bare": lambda: timed(lambda: dense.packed.dot(vector)),
            "BLAS": lambda: timed(two_passes),
        },
        repeats,
    )
    require_close("the gradient", runs["dmsense"][-1].answer, runs["BLAS"][-1].answer, 1e-12)
    return {name: _median(timings) for name, timings in runs.items()}


def _objective_of(share: dm.Measurements, rank: int) -> Any:
    """What a method is given as its `objective`, in a run of one agent with these measurements."""
    objectives = []

    class Keeping(dm.Method[dm.State]):
        def start(self, given: np.ndarray | None) -> dm.State:
            objectives.append(self.objective)
            factor = self.start_and_step(given)[0]
            return dm.State(factor, self.objective.value(factor))

        def step(self, state: dm.State) -> dm.State:
            return state

    with warnings.catch_warnings(action="ignore"):  # of a fit that was never made
        dm.solve(share, dm.topology("path", 1), rank, method=Keeping, iterations=0, step_size=1)
    return objectives[0]


def _median(timings: list[Timed]) -> float:
    return statistics.median(timing.seconds for timing in timings)
