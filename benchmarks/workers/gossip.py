"""Rounds of averaging on a ring, by the product, by DISROPT and by a bare mpi4py loop."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
from disropt.agents import Agent
from disropt.algorithms import Consensus
from mpi4py import MPI

from benchmarks.timing import in_turn, require_close
from dmsense_mpi.engine.ballot import HEADER_WIDTH
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.gossip.schedule import Schedule
from dmsense_mpi.mpi.transport import MpiTransport
from dmsense_mpi.mpi.waiting import Waiter
from dmsense_mpi.network.generators import generate
from dmsense_mpi.settings import Generated

_BURST_SECONDS = 0.05
_COMM = MPI.COMM_WORLD
# Lazy weights, since with the others two agents agree after one round and there is little to check.
_RING = generate(Generated("ring", _COMM.size, "lazy_metropolis"))
_NEIGHBOURS = _RING.neighbours(_COMM.rank).tolist()
_WEIGHTS = _RING.matrix()[_COMM.rank]

Step = Callable[[np.ndarray], np.ndarray]


def seconds_per_round(shape: tuple[int, int], rounds: int, repeats: int) -> dict[str, float]:
    """Each contender's median, in mixing steps of so many rounds."""
    blocks = np.random.default_rng(0).standard_normal((_COMM.size, *shape))
    expected = np.tensordot(np.linalg.matrix_power(_RING.matrix(), rounds), blocks, 1)
    with _mix(rounds) as mix:
        steps: dict[str, Step] = {
            "dmsense": mix,
            "DISROPT": _disropt(rounds),
            "bare": _bare(shape, rounds),
        }
        bursts = {}
        for name, step in steps.items():
            own = blocks[[_COMM.rank]] if step is mix else blocks[_COMM.rank]
            require_close(name, step(own), expected[_COMM.rank], 1e-13)
            count = 1 + int(_BURST_SECONDS / _seconds_per_step(step, own, 3))
            bursts[name] = partial(_seconds_per_step, step, own, count)
        times = in_turn(bursts, repeats)
    return {name: statistics.median(seconds) / rounds for name, seconds in times.items()}


def seconds_per_exchange(numbers: int) -> dict[str, float]:
    """The product's median for one round with so many numbers in a message."""
    rounds, block = 100, np.ones((1, numbers))
    with _mix(rounds) as mix:
        seconds = statistics.median(_seconds_per_step(mix, block, 3) for _ in range(31))
    return {"dmsense": seconds / rounds}


@contextmanager
def _mix(rounds: int) -> Iterator[Mix]:
    schedule = Schedule(_RING, "plain", _RING.rho, rounds=rounds)
    with closing(MpiTransport(schedule, 0, Waiter(_COMM.Dup()), _COMM.rank, 0)) as transport:
        mix = Mix(transport)
        mix.header = np.zeros(HEADER_WIDTH)
        yield mix


def _seconds_per_step(step: Step, block: np.ndarray, count: int) -> float:
    _COMM.Barrier()
    began = time.perf_counter()
    for _ in range(count):
        step(block)
    return _COMM.allreduce(time.perf_counter() - began, MPI.MAX) / count


def _disropt(rounds: int) -> Step:
    agent = Agent(_NEIGHBOURS, _NEIGHBOURS, in_weights=_WEIGHTS.tolist())

    def step(block: np.ndarray) -> np.ndarray:
        consensus = Consensus(agent, block)
        consensus.run(rounds)
        return consensus.get_result()

    return step


def _bare(shape: tuple[int, int], rounds: int) -> Step:
    """Preallocated buffers, Irecv, Isend, Waitall and one product: no header and no deadline."""
    comm, weights = _COMM.Dup(), _WEIGHTS[[_COMM.rank, *_NEIGHBOURS]]
    rows = np.empty((len(weights), shape[0] * shape[1]))
    own, inboxes = rows[0], list(zip(rows[1:], _NEIGHBOURS, strict=True))

    def step(block: np.ndarray) -> np.ndarray:
        mixed = block.ravel()
        for _ in range(rounds):
            own[:] = mixed
            requests = [comm.Irecv(inbox, rank) for inbox, rank in inboxes]
            requests += [comm.Isend(own, rank) for rank in _NEIGHBOURS]
            MPI.Request.Waitall(requests)
            mixed = weights.dot(rows)
        return mixed.reshape(shape)

    return step
