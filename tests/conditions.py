"""Slow, late, sleeping and lying neighbours, message by message, and the methods on them."""

from collections import defaultdict

import numpy as np

from dmsense_mpi.seeds import stream
from tests.networks import HEADER, KINDS, START, M, NaiveMix, gradient
from tests.support import ROOT

ALPHA, ITERATIONS = 0.05, 9
ADMM, TRIMMED = f"{ROOT}/launch/admm.py:Admm", f"{ROOT}/launch/trimmed_mean.py:TrimmedMean"
CLOCK = {"latency": 0.05, "bandwidth": 4000, "gradient_seconds": [0.01, 0.2, 0.01, 0.03, 0, 0.02]}
CONDITIONS = {
    "prompt": {},
    "failing": {"link_failure": 0.3},
    "sleep": {"activation": 0.5},
    "delay": {"delay": 3},
    "flip": {"faults": {"agents": [2], "attack": "flip", "scale": 0.5}},
    "all": {
        "activation": 0.6,
        "delay": 2,
        "link_failure": 0.2,
        "faults": {"agents": [0, 4], "attack": "noise"},
    },
}


class NaiveNetwork:
    """`sent` lists each message as sender, receiver and bytes, and `times` has the clocks."""

    def __init__(self, rounds, steps, activation=1, delay=0, faults=None, link_failure=0):
        self.plain, self.steps = NaiveMix(rounds, steps, link_failure), steps
        self.activation, self.delay, self.faults = activation, delay, faults or {"agents": []}
        self.heard, self.pushed = defaultdict(list), defaultdict(list)
        self.sent, self.times, self.gradients, self.awake = [], np.zeros(M), 0, np.ones(M, bool)

    def begin(self, iteration):
        if iteration:
            self.awake = stream(0, "activation", iteration).random(M) < self.activation

    def gradient(self, factors):
        self.times += self.awake * CLOCK["gradient_seconds"]
        self.gradients += self.awake.mean()
        return gradient(factors)

    def keep(self, old, new):
        return np.array([new[i] if self.awake[i] else old[i] for i in range(M)])

    def forged(self, sender, message, rng):
        if sender not in self.faults["agents"]:
            return message
        if self.faults["attack"] == "flip":
            return -self.faults["scale"] * message
        return message + np.sqrt(np.mean(message**2)) * rng.standard_normal(message.shape)

    def round(self, name, messages):
        """`messages(a, b)` lists arrays. For each link it gives any new ones, and those to use."""
        arcs, *_ = self.plain.rounds[self.plain.number % len(self.plain.rounds)]
        links = sorted((a, b) for a, b in arcs if a < b or not self.plain.two_way)
        draws = stream(0, "delay", self.plain.number).integers(self.delay + 1, size=(len(links), 2))
        noises = [stream(0, f"attack of {agent}", self.plain.number) for agent in range(M)]
        down, before, found = self.plain.down(arcs), self.times.copy(), {}
        for a, b in sorted(arcs):
            age = draws[links.index((a, b) if (a, b) in links else (b, a)), int(a > b)]
            size = HEADER + self.awake[a] * sum(each.nbytes for each in messages(a, b))
            self.sent.append((a, b, size))
            heard, new = self.heard[name, a, b], None
            if self.awake[a]:
                forged = [self.forged(a, each, noises[a]) for each in messages(a, b)]
                new = None if (a, b) in down else forged
            arrival = before[a] + CLOCK["latency"] + size / CLOCK["bandwidth"]
            heard += heard[-1:] if new is None else [(new, arrival)]
            used, arrival = heard[max(len(heard) - 1 - age, 0)] if heard else (None, 0)
            if self.awake[b]:
                self.times[b] = max(self.times[b], arrival)
            found[a, b] = new, used, age, (a, b) not in down
        self.plain.number += 1
        return found

    def mix(self, name, *arrays):
        """The first array is pulled, and any second one is pushed."""
        for _ in range(self.steps):
            _, pull, push = self.plain.rounds[self.plain.number % len(self.plain.rounds)]
            found = self.round(name, lambda a, b, arrays=arrays: [each[a] for each in arrays])
            after = [each.copy() for each in arrays]
            for (a, b), (new, used, age, up) in found.items():
                if used and up and self.awake[b]:
                    after[0][b] += pull[b, a] * (used[0] - arrays[0][b])
                if arrays[1:]:
                    waiting = [(part, old + 1) for part, old in self.pushed[name, a, b]]
                    if new:
                        after[1][a] -= push[b, a] * arrays[1][a]
                        waiting.append((push[b, a] * new[1], 0))
                    due = age if self.awake[b] else np.inf
                    after[1][b] += sum(part for part, old in waiting if old >= due)
                    self.pushed[name, a, b] = [each for each in waiting if each[1] < due]
            arrays = after
        return arrays if arrays[1:] else arrays[0]

    def exchange(self, messages):
        """A message for each link (a, b) gives what b uses of it."""
        found = self.round("exchange", lambda a, b: [messages[a, b]])
        return {
            (a, b): used[0] if used else messages[b, a] for (a, b), (_, used, *_) in found.items()
        }


def dgd(net, u):
    for iteration in range(ITERATIONS):
        net.begin(iteration)
        slope = net.gradient(u)
        u = net.keep(u, net.mix(0, u) - ALPHA * slope)
    return u


def dgd2(net, u):
    for iteration in range(ITERATIONS):
        net.begin(iteration)
        v = net.mix(0, u)
        u = net.keep(u, net.mix(1, v - ALPHA * net.gradient(v)))
    return u


def tracking(net, u):
    tracker = net.gradient(u)
    for iteration in range(ITERATIONS):
        net.begin(iteration)
        moved, pushed = net.mix(0, u - ALPHA * tracker, tracker)
        tracker = net.keep(tracker, pushed + net.gradient(moved) - gradient(u))
        u = net.keep(u, moved)
    return u


def admm(net, u):
    arcs, rho = net.plain.rounds[0].arcs, 0.25 / ALPHA
    duals = {(a, b): rho * u[a] for a, b in arcs}
    for iteration in range(ITERATIONS):
        net.begin(iteration)
        v = u.copy()
        for _ in range(2):
            slope = net.gradient(v)
            for i in range(M):
                own = [z for (a, _), z in duals.items() if a == i]
                v[i] -= (slope[i] + sum(rho * v[i] - z for z in own)) / (1 / ALPHA + rho * len(own))
        heard = net.exchange({(a, b): 2 * rho * v[a] - duals[a, b] for a, b in arcs})
        duals |= {(a, b): (duals[a, b] + heard[b, a]) / 2 for a, b in arcs if net.awake[a]}
        u = net.keep(u, v)
    return u


METHODS = {"dgd": dgd, "dgd2": dgd2, "tracking": tracking, "push_pull": tracking, ADMM: admm}


def cases(kind, condition):
    """For each method that suits: the keywords of `solve`, its factors, and the naive network."""
    (keywords, rounds), keys = KINDS[kind], CONDITIONS[condition]
    methods = {"fixed": ["dgd", "dgd2", "tracking", ADMM], "matchings": ["dgd2", "tracking"]}
    for steps, method in enumerate(methods.get(kind, ["push_pull"]), 1):
        net = NaiveNetwork(rounds, steps, **keys)
        factors = METHODS[method](net, START)
        settings = {"method": method, "rounds": steps, "step_size": ALPHA, "iterations": ITERATIONS}
        yield keywords | keys | CLOCK | settings | {"rank": 2, "init": START}, factors, net


def assert_equal(result, factors, net):
    summary, honest = result.summary, np.delete(factors, net.faults["agents"], axis=0)
    assert np.abs(factors - START).max() > 0.01
    assert np.abs(result.factors - factors).max() < 1e-12
    assert np.abs(result.estimate - honest.mean(axis=0)).max() < 1e-12
    assert summary["bytes_sent"] == sum(size for *_, size in net.sent)
    assert summary["gossip_rounds"] == net.plain.number
    assert np.isclose(summary["gradient_evaluations"], net.gradients, 1e-12)
    assert np.isclose(summary["simulated_seconds"], net.times.max(), 1e-12)
