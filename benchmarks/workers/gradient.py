"""The dense gradient on one thread."""

import statistics

import numpy as np

from benchmarks.problems import Problem
from benchmarks.timing import Timed, in_turn, require_close, timed
from dmsense_mpi.sensing.kinds.dense.operator import Dense
from dmsense_mpi.sensing.losses import Squared
from dmsense_mpi.sensing.objective import Objective


def seconds_per_pass(problem: Problem, repeats: int) -> dict[str, float]:
    """The medians of the gradient, of a bare pass (one BLAS product), and of two BLAS passes."""
    share = problem.share()
    dense, loss = share.operator, Squared(share.y, share.weight / len(share.y))
    assert isinstance(dense, Dense)
    objective = Objective([dense], [loss], complex_valued=False)
    factors = np.random.default_rng(0).standard_normal((1, dense.dimension, problem.rank))
    vector = dense.packing.gram(factors[0])
    runs = in_turn(
        {
            "dmsense": lambda: timed(lambda: objective.evaluate(factors)[1][0]),
            "bare": lambda: timed(lambda: dense.packed.dot(vector)),
            "BLAS": lambda: timed(lambda: dense.loss_and_gradient(factors[0], loss)[1]),
        },
        repeats,
    )
    require_close("the gradient", runs["dmsense"][-1].answer, runs["BLAS"][-1].answer, 1e-12)
    return {name: _median(timings) for name, timings in runs.items()}


def _median(timings: list[Timed]) -> float:
    return statistics.median(timing.seconds for timing in timings)
