"""Settings whose outcomes lie with different agents, as when a table is cut by its rows.

The likelihood and the squared loss add up to what they would be for the whole setting, but for a
constant. Whatever else takes one agent's part for a whole setting would be wrong, and is refused.
"""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, listed
from dmsense_mpi.sensing.kinds.pauli.expectations import LETTERS
from dmsense_mpi.sensing.kinds.pauli.tallies import SettingCounts
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.settings import Experiment

# With so many shots, and so many for each seen outcome, two sites' outcomes are sure to overlap.
_SHOTS, _REPEATS = 20, 5


def tell(share: Measurements, experiment: Experiment) -> Array | None:
    """Only where it matters: a row of a setting's letters and an outcome, for each seen outcome."""
    if not (isinstance(share, SettingCounts) and _needs_whole(experiment)):
        return None
    tally = share.tally()
    places, outcomes = np.divmod(tally.cells, share.operator.dimension)
    fewest = np.maximum(_SHOTS, _REPEATS * np.bincount(places, minlength=len(tally.shots)))
    telling = ((tally.shots >= fewest) & (tally.weight > 0))[places]
    return np.column_stack([tally.letters[places[telling]], outcomes[telling].astype(np.int32)])


def review(told: list[tuple[str, Array]], experiment: Experiment) -> list[str]:
    """Refuse a setting of which several agents have outcomes, and no two the same."""
    if len(told) < 2:
        return []
    rows = np.concatenate([each for _, each in told])
    labels, agents = np.unique([label for label, _ in told], return_inverse=True)
    agents = np.repeat(agents, [len(each) for _, each in told])
    numbers = rows[:, :-1] @ 3 ** np.arange(rows.shape[1] - 1)
    settings = np.unique(numbers, return_inverse=True)[1]

    def distinct(*columns: Array) -> Array:
        return np.bincount(np.unique(np.column_stack([settings, *columns]), axis=0)[:, 0])

    apart = distinct(rows[:, -1]) == distinct(rows[:, -1], agents)
    for setting in np.flatnonzero(apart & (distinct(agents) > 1)):
        word = "".join(LETTERS[letter] for letter in rows[settings == setting][0, :-1])
        holders = labels[np.unique(agents[settings == setting])].tolist()
        raise InputError(
            f"the outcomes of the setting {word} are split over {listed(holders)}, but "
            f"{_needs_whole(experiment)} needs each agent's settings whole. Cut the pooled file "
            "with `dmsense split`, or do without that."
        )
    return []


def _needs_whole(experiment: Experiment) -> str:
    data, solver = experiment.data, experiment.solver
    keys = {
        "data.holdout": data.holdout,
        "data.balance": data.balance,
        "solver.rank: auto": solver.rank == "auto",
        "solver.loss: soft_l1": solver.loss == "soft_l1",
    }
    return next((key for key, used in keys.items() if used), "")
