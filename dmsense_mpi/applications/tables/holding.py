"""The agents of one process, for a table whose rows stay at their sites."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.applications.tables.bayes import BayesState
from dmsense_mpi.applications.tables.elimination import Columns, Elimination
from dmsense_mpi.applications.tables.learning import learned
from dmsense_mpi.applications.tables.least_squares import LeastSquares, RidgeState, columns_of
from dmsense_mpi.applications.tables.rectangle import Rectangle
from dmsense_mpi.applications.tables.ridged import ridged
from dmsense_mpi.arrays import Array, copies
from dmsense_mpi.engine.setup import Holding
from dmsense_mpi.experiment.application import Site
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.method import State
from dmsense_mpi.methods.strategies import Search, Strategy, Verdict
from dmsense_mpi.results.posterior import Posterior, width_of
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.sensing.totals import Totals

_COPIES = 8  # of the columns' moments, that a sweep holds at once


@dataclass(frozen=True)
class Spectrum(Model):
    """For the log, a factor is one row: the roots of the table's singular values."""

    def roots(self, low_rank: Array) -> Array:
        return low_rank * np.eye(low_rank.shape[-1])


@dataclass(frozen=True)
class Scattered(Rectangle):
    """For a log with a truth, each agent has its part of the factor, and zeros elsewhere."""

    def low_rank(self, factors: Array) -> Array:
        return np.broadcast_to(factors.sum(axis=-3, keepdims=True), factors.shape)


class Own(NamedTuple):
    """A site's rows, in the order in which its measurements number them."""

    names: list[str]
    sequence: Array  # the number of each of the rows of its `Rows`
    places: Array | None  # among all rows, if the log needs them


class Eliminated(Holding):
    """The sites held here. The factor that they iterate is that of the fitted columns alone."""

    problem: Elimination

    def __init__(
        self,
        plan: Plan,
        totals: Totals,
        agents: Sequence[int],
        sites: list[Site],
        own: list[Own],
        problem: Elimination,
        start: Posterior | Array | None,
    ) -> None:
        self.plan, self.totals, self.agents, self.sites = plan, totals, agents, sites
        self.own, self._start, ridge = own, start, plan.experiment.solver.ridge
        self.problem = problem.with_ridge(0 if ridge == "auto" else ridge or 0)
        self.bayesian = ridge == "auto"
        self.require_memory(plan.experiment.solver.columns * (not self.bayesian))

    def strategy(self, search: Search, inherited: Array | None) -> Strategy[Verdict]:
        start = self._start if inherited is None or not inherited.any() else inherited[0]
        if not self.bayesian:
            assert not isinstance(start, Posterior)
            return (yield from ridged(search, self.problem, start))
        offsets, robust = self.plan.application.kind.name != "table", search.settings.loss == "auto"
        state = yield from learned(search, self.problem, start, offsets, robust)
        return Verdict(state.factor)

    def last_state(self, arrays: dict[str, Any]) -> State:
        return (BayesState if "credence" in arrays else RidgeState)(**arrays)

    def state_at(self, factors: Array | None, state: State, search: Search) -> State:
        """A fit at a given ridge may have stopped in a trial, or in its Bayesian start."""
        factors = state.factor if factors is None else factors
        if self.bayesian or (
            isinstance(state, RidgeState) and np.array_equal(factors, state.factor)
        ):
            return state
        with self._uncounted(search.mix):
            return LeastSquares(self.problem, search.mix, search.settings, 0).start(factors)

    def report(self, state: State, mix: Mix) -> Array:
        vectors = state.belief.columns.vectors if isinstance(state, BayesState) else state.factor[0]
        agents = len(self.sites)
        if isinstance(self.totals.logged, Spectrum):
            gram = self.gram_in(state) @ (vectors.T @ vectors)
            squares = np.linalg.eigvals(gram).real if np.isfinite(gram).all() else np.diag(gram)
            return copies(np.sort(squares.clip(0))[None, ::-1] ** 0.25, agents)

        columns, credence = self.columns_in(state)
        factors = np.zeros((agents, self.totals.dimension, columns.size))
        height = self.totals.nodes.shape[0]
        factors[:, np.add(height, self.totals.values.columns)] = vectors / self.plan.topology.agents
        with self._uncounted(mix):
            for block in self.problem.solved(mix, columns, credence):
                own = self.own[block.site]
                assert own.places is not None
                places = own.places[own.sequence[block.rows]]
                factors[block.site, places] = block.means * block.portions[:, None]
        return factors

    def columns_in(self, state: State) -> tuple[Columns, list[Array] | None]:
        """The state's columns, and the entries' credence if they have any."""
        if isinstance(state, BayesState):
            return state.belief.columns, state.credence
        return columns_of(state.factor[0], self.problem.ridge), None

    def gram_in(self, state: Any) -> Array:
        """X^T X, for the means X of all rows."""
        return state.gram[0] * (self.problem.height if isinstance(state, BayesState) else 1)

    def require_memory(self, columns: int) -> None:
        limits.require_memory(self.bytes_at(columns), f"the sums at rank {columns} (solver.rank)")

    def bytes_at(self, rank: int) -> int:
        """The size of a sweep's arrays that do not grow with a site's own rows."""
        summed = self.problem.dimension + self.problem.shared
        return 8 * summed * width_of(rank + 2) * (_COPIES + 2 * len(self.sites))

    @contextmanager
    def _uncounted(self, mix: Mix) -> Iterator[None]:
        """What serves only the log is no cost of the method."""
        counts = mix.rounds, mix.transport.bytes_sent, self.problem.work.evaluations
        clock, timer = mix.clock, self.problem.work.timer
        mix.clock = self.problem.work.timer = None
        yield
        mix.clock, self.problem.work.timer = clock, timer
        mix.rounds, mix.transport.bytes_sent, self.problem.work.evaluations = counts
