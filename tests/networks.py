"""Kinds of network among six agents, and naive references for them and for the methods."""

import warnings
from collections import defaultdict
from typing import NamedTuple

import networkx as nx
import numpy as np

import dmsense_mpi as dm
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.gossip.transport import LocalTransport
from dmsense_mpi.seeds import stream
from tests.support import dense_problem, metropolis, naive_gradients

M = 6
LOLLIPOP = nx.lollipop_graph(3, 3)
ONE_WAY = nx.cycle_graph(M, nx.DiGraph)
ONE_WAY.add_edges_from([(0, 2), (0, 3), (4, 1), (2, 1)])
PARTS = [nx.path_graph(4), nx.Graph([(5, 3), (4, 5)]), nx.Graph([(0, 5)])]
ARCS = [nx.DiGraph([(0, 1), (1, 2), (2, 3), (0, 3)]), nx.DiGraph([(3, 4), (4, 5), (5, 0), (2, 0)])]
BOUNCING = (np.eye(M, k=1) + np.eye(M, k=-1) + np.diag([1, 0, 0, 0, 0, 1])) / 2
HEADER = 96  # bytes
SHARES = dense_problem(range(30, 30 + 3 * M, 3), noise=0.05)[1]
START = np.random.default_rng(1).normal(size=(M, 6, 2)) / 4


def mix_on(graph, agents=None, **keys):
    """An unused `mix`, like the one that `solve` hands to a method of one's own."""
    given = []

    class Idle(dm.Method):
        directed = compressible = True

        def start(self, factor):
            given.append(self.mix)
            return dm.State(factor, np.zeros(len(factor)))

        def step(self, state):
            return state

    data = [dm.measurements("rank_one", a=[[1]], y=[1])] * (agents or len(graph))
    with warnings.catch_warnings(action="ignore"):  # of the fit, which never begins
        dm.solve(data, graph, 1, method=Idle, init=np.ones((1, 1)), iterations=0, **keys)
    return Mix(LocalTransport(given[0].schedule, keys.get("seed", 0)))


def topology_of(graph, agents=None, **keys):
    return mix_on(graph, agents, **keys).schedule.topology


class Naive(NamedTuple):
    """A round: who sends to whom, and the matrices R and C."""

    arcs: list
    pull: np.ndarray
    push: np.ndarray


def both_ways(matrix):
    return Naive([(a, b) for a, b in np.argwhere(matrix).tolist() if a != b], matrix, matrix)


def among_all(graph):
    return nx.compose(nx.empty_graph(M, type(graph)), graph)


def one_way(graph):
    """Each agent splits evenly among itself and its links."""
    adjacent = np.eye(M) + nx.to_numpy_array(among_all(graph), range(M)).T
    return Naive(
        sorted(graph.edges), adjacent / adjacent.sum(1)[:, None], adjacent / adjacent.sum(0)
    )


FIXED = [both_ways(metropolis(LOLLIPOP))]
PAIRS = [[(0, 1), (2, 3), (4, 5)], [(1, 2), (3, 4), (0, 5)]]
MATCHED = [both_ways(metropolis(nx.Graph(pairs))) for pairs in PAIRS]
PEERS = [one_way(nx.DiGraph([(i, (i + s) % M) for i in range(M)])) for s in (1, 2, 4)]
# The keywords of `solve`, and the rounds that they should stand for.
KINDS = {
    "fixed": ({"graph": LOLLIPOP}, FIXED),
    "matrix": ({"graph": BOUNCING}, [both_ways(BOUNCING)]),
    "directed": ({"graph": ONE_WAY}, [one_way(ONE_WAY)]),
    "matchings": ({"graph": nx.cycle_graph(M), "sequence": "matchings"}, MATCHED),
    "one peer": ({"graph": nx.complete_graph(M), "sequence": "one_peer"}, PEERS),
    "listed": (
        {"graph": nx.complete_graph(M), "sequence": PARTS},
        [both_ways(metropolis(among_all(part))) for part in PARTS],
    ),
    "listed arcs": ({"graph": None, "sequence": ARCS}, [*map(one_way, ARCS)]),
}
EXTRAS = [
    {},
    {"link_failure": 0.3},
    {"compression": {"bits": 5}},
    {"compression": {"keep": 0.25}, "link_failure": 0.3},
]


def keeps_the_mean(kind, extra):
    return kind not in ("directed", "listed arcs") and not (
        kind == "one peer" and "link_failure" in extra
    )


def coded(change, bits=None, keep=None):
    """What arrives of one agent's array, and its bytes."""
    if keep:
        count = round(keep * change.size)
        return change * (np.abs(change) >= np.sort(np.abs(change), None)[-count]), 9 * count
    edges = np.linspace(-1, 1, 2**bits + 1) * np.abs(change).max()
    cells = np.digitize(change, edges[1:-1])
    return (edges[cells] + edges[cells + 1]) / 2, 8 + -(-bits * change.size // 8)


class NaiveMix:
    """Round by round and link by link. `sent` lists each message: sender, receiver and bytes."""

    def __init__(self, rounds, steps, link_failure=0, compression=None):
        self.rounds, self.steps, self.failure, self.coding = (
            rounds,
            steps,
            link_failure,
            compression,
        )
        self.number, self.sent, self.copies = 0, [], defaultdict(float)
        self.damping = 1
        if compression:
            self.damping = compression.get("keep") or (1 - 0.5 ** compression["bits"]) ** 2
        symmetric = all((each.pull == each.pull.T).all() for each in rounds)
        balanced = all(np.allclose(each.pull, each.push) for each in rounds)
        self.two_way, self.pulling = symmetric, not (symmetric or (balanced and not link_failure))

    def __call__(self, *arrays, pushed=0, stream=0):
        for _ in range(self.steps):
            (arcs, pull, push), after = self.rounds[self.number % len(self.rounds)], []
            sizes, down = defaultdict(lambda: HEADER), self.down(arcs)
            for place, x in enumerate(arrays):
                after.append(new := x.copy())
                for a, b in arcs:
                    key, heard, size = (stream, place, a, b), x[a], x[a].nbytes
                    if self.coding:
                        change, size = coded(x[a] - self.copies[key], **self.coding)
                        heard = self.copies[key] + change
                    sizes[a, b] += size
                    if (a, b) in down:
                        continue
                    self.copies[key] = heard
                    if self.pulling and place < len(arrays) - pushed:
                        new[b] += self.damping * pull[b, a] * (heard - x[b])
                    else:
                        new[b] += self.damping * push[b, a] * heard
                        new[a] -= self.damping * push[b, a] * heard
            self.sent += [(a, b, sizes[a, b]) for a, b in sorted(arcs)]
            arrays, self.number = after, self.number + 1
        return arrays[0] if len(arrays) == 1 else arrays

    def down(self, arcs):
        links = sorted((a, b) for a, b in arcs if a < b or not self.two_way)
        draws = stream(0, "link failures", self.number).random(len(links))
        lost = {link for link, draw in zip(links, draws, strict=True) if draw < self.failure}
        return lost | {(b, a) for a, b in lost if self.two_way}


def gradient(factors):
    return naive_gradients(SHARES, factors)


def dgd(mix, u, alpha, iterations):
    for _ in range(iterations):
        u = mix(u) - alpha * gradient(u)
    return u


def dgd2(mix, u, alpha, iterations):
    for _ in range(iterations):
        v = mix(u)
        u = mix(v - alpha * gradient(v), stream=1)
    return u


def extra(mix, u, alpha, iterations):
    """As its paper has it, in two steps."""
    before, mixed = u, mix(u)
    u = mixed - alpha * gradient(u)
    for _ in range(iterations - 1):
        earlier, mixed = (before + mixed) / 2, mix(u)
        before, u = u, u + mixed - earlier - alpha * (gradient(u) - gradient(before))
    return u


def push_pull(mix, u, alpha, iterations):
    tracker = gradient(u)
    for _ in range(iterations):
        moved, tracker = mix(u - alpha * tracker, tracker, pushed=1)
        u, tracker = moved, tracker + gradient(moved) - gradient(u)
    return u


METHODS = {"dgd": dgd, "dgd2": dgd2, "extra": extra, "tracking": push_pull, "push_pull": push_pull}


def cases(kind, extra):
    """For each method that suits: the keywords of `solve`, its factors, and all messages."""
    keywords, rounds = KINDS[kind]
    for steps, method in enumerate(METHODS if keeps_the_mean(kind, extra) else ["push_pull"], 1):
        mix = NaiveMix(rounds, steps, **extra)
        factors = METHODS[method](mix, START, 0.05, 7)
        settings = {"method": method, "rounds": steps, "step_size": 0.05, "iterations": 7}
        yield keywords | extra | settings | {"rank": 2, "init": START}, factors, mix.sent
