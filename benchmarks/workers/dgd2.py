"""Equation (3) with K=1 on two agents. All contenders take their turns inside one MPI job."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import networkx as nx
import numpy as np
from disropt.agents import Agent
from disropt.algorithms import Consensus
from mpi4py import MPI

import dmsense_mpi
from benchmarks.problems import FullMatrices, Problem
from benchmarks.timing import Timed, in_turn, require_close, timed

_STEP_SIZE = 0.25
_COMM = MPI.COMM_WORLD
_AGENT = _COMM.rank - (_COMM.size - 2)  # −1 on a third rank, which only logs


def seconds_per_iteration(
    problem: Problem, iterations: int, names: Sequence[str], repeats: int
) -> dict[str, float]:
    """The medians of the named contenders, all of which must end at the first one's iterate."""
    descent = _Descent(problem, iterations)
    solvers: dict[str, Callable[[], Timed]] = {
        "dmsense": descent.product,
        "logging off": partial(descent.product, logging=False),
        "1 agent": partial(_alone, partial(descent.product, pooled=True)),
        "DISROPT": descent.disropt,
        "script": descent.plain_script,
    }
    contenders: dict[str, Callable[[], Timed]] = {
        **solvers,
        "reading": descent.read,
        "reading alone": partial(_alone, partial(descent.read, pooled=True)),
    }
    runs = in_turn({name: contenders[name] for name in names}, repeats)
    for name in solvers.keys() & runs.keys():
        for run in runs[name]:
            require_close(name, run.answer, runs[names[0]][0].answer, 1e-9)
    slowest = {name: [_COMM.allreduce(run.seconds, MPI.MAX) for run in runs[name]] for name in runs}
    return {name: statistics.median(seconds) / iterations for name, seconds in slowest.items()}


@dataclass
class _Descent:
    """A fixed number of iterations from one small start."""

    problem: Problem
    iterations: int

    def product(self, logging: bool = True, pooled: bool = False) -> Timed:
        """The log has every default column, the error against the truth among them."""
        result = dmsense_mpi.solve(
            self._pooled if pooled else self._share,
            nx.path_graph(1 if pooled else 2),
            self.problem.rank,
            init=self._start,
            truth=self.problem.true_factor(),
            comm=MPI.COMM_SELF if pooled else _COMM,
            step_size=_STEP_SIZE,
            rounds=1,
            iterations=self.iterations,
            tolerance=0,
            log_every=1 if logging else self.iterations,
        )
        return Timed(result.summary["seconds"], result.estimate)

    def plain_script(self) -> Timed:
        """Full matrices through BLAS, buffers on the wire, and no log."""
        data, inbox, other = self._in_full, np.empty_like(self._start), 1 - _AGENT

        def mix(block: np.ndarray) -> np.ndarray:
            _COMM.Sendrecv(block, other, recvbuf=inbox, source=other)
            return (block + inbox) / 2

        def run() -> np.ndarray:
            factor = self._start
            for _ in range(self.iterations):
                mixed = mix(factor)
                factor = mix(mixed - _STEP_SIZE * data.loss_and_gradient(mixed)[1])
            return factor

        _COMM.Barrier()
        return timed(run)

    def disropt(self) -> Timed:
        """With its log on, and the gradient through BLAS in place of automatic differentiation."""
        data, others = self._in_full, [1 - _AGENT]

        class Dgd2(Consensus):  # type: ignore[misc]
            x: np.ndarray

            def iterate_run(self, **_: Any) -> None:
                super().iterate_run()
                self.x = self.x - _STEP_SIZE * data.loss_and_gradient(self.x)[1]
                super().iterate_run()

        algorithm = Dgd2(Agent(others, others, in_weights=[0.5, 0.5]), self._start, enable_log=True)
        _COMM.Barrier()
        return timed(lambda: algorithm.run(self.iterations)[-1])

    def read(self, pooled: bool = False) -> Timed:
        """One bare pass over the packed data for each iteration: the bound that memory sets."""
        share = self._pooled if pooled else self._share
        assert share
        packed, vector = share.operator.packed, np.ones(share.operator.packing.width)
        (MPI.COMM_SELF if pooled else _COMM).Barrier()
        return timed(lambda: [packed.dot(vector) for _ in range(self.iterations)][-1])

    @cached_property
    def _start(self) -> np.ndarray:
        dimension = self.problem.synthetic.dimension
        return np.random.default_rng(0).normal(0, dimension**-3, (dimension, self.problem.rank))

    @cached_property
    def _share(self) -> dmsense_mpi.Measurements | None:
        return self.problem.share(_AGENT, 2) if _AGENT >= 0 else None

    @cached_property
    def _pooled(self) -> dmsense_mpi.Measurements:
        return self.problem.share()

    @cached_property
    def _in_full(self) -> FullMatrices:
        return self.problem.in_full(_AGENT, 2)


def _alone(action: Callable[[], Timed]) -> Timed:
    """Run on rank 0, while the others sleep."""
    result = action() if _COMM.rank == 0 else None
    done = _COMM.Ibarrier()
    while not done.Test():
        time.sleep(0.02)
    return _COMM.bcast(result)
