"""What rounds of gossip do when they follow each other: their product, and how fast it mixes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.network.rounds import ROUNDING, Round

_SPARSE = 16  # pairs of agents for each link, from which a sparse product is the quicker


def product(rounds: Iterable[Round], agents: int, pushing: bool = False) -> Array:
    """The matrix of these rounds, one after another."""
    matrix = np.eye(agents)
    for round_ in rounds:
        matrix = _operator(round_, pushing) @ matrix
    return matrix


def mean_square_rho(rounds: Sequence[Round], failure: float = 0.0) -> float:
    """Of balanced rounds whose product is P: ‖P − 1 1^T / m‖, per round.

    If links fail, it is the root mean square. That comes from M <- E[W^T M W], which a link from a
    to b of weight w raises by Var(w) (M_aa + M_bb − 2 M_ab) (e_a − e_b)(e_a − e_b)^T.
    """
    agents = rounds[0].agents
    if not failure:
        return _per_round(np.linalg.norm(product(rounds, agents) - 1 / agents, 2), rounds)
    moments = np.eye(agents) - 1 / agents
    for round_ in reversed(rounds):
        (a, b), mean = round_.links.T, _operator(round_.scaled(1 - failure)).T
        apart = moments[a, a] + moments[b, b] - 2 * moments[a, b]
        variance = round_.scaled(failure * (1 - failure) * round_.weights * apart)
        moments = mean @ (mean @ moments).T + np.eye(agents) - variance.matrix()
    return _per_round(np.sqrt(np.linalg.eigvalsh(moments)[-1]), rounds)


def lasting_rho(rounds: Sequence[Round]) -> float:
    """Of any rounds: the second largest magnitude of an eigenvalue of R or C, per round."""
    agents = rounds[0].agents
    deflated = (product(rounds, agents, pushing) - 1 / agents for pushing in (False, True))
    return _per_round(max(np.abs(np.linalg.eigvals(each)).max() for each in deflated), rounds)


def gain(rounds: Sequence[Round]) -> float:
    """m u^T v, where u^T R = u^T and C v = v each sum to 1."""
    agents = rounds[0].agents
    u, v = (
        np.linalg.solve(np.eye(agents) - matrix + 1 / agents, np.full(agents, 1 / agents))
        for matrix in (product(rounds, agents).T, product(rounds, agents, pushing=True))
    )
    return float(agents * u @ v)


def _per_round(left: Any, rounds: Sequence[Round]) -> float:
    return float(left ** (1 / len(rounds))) if left > ROUNDING else 0.0


def _operator(round_: Round, pushing: bool = False) -> Any:
    from scipy.sparse import coo_array  # which no rank needs

    agents = np.arange(round_.agents)
    if _SPARSE * (len(round_.links) + len(agents)) > len(agents) ** 2:
        return round_.matrix(pushing)
    arcs = round_.arriving(range(round_.agents))
    entries = np.concatenate([round_.own_weights(pushing), round_.of_links(pushing)[arcs.link]])
    places = np.concatenate([agents, arcs.own]), np.concatenate([agents, arcs.peer])
    return coo_array((entries, places)).tocsr()
