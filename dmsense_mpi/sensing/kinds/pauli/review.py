"""What only all agents' settings together show: bases that are missing, and settings in parts."""

from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic, InputError, listed
from dmsense_mpi.sensing.kinds import states
from dmsense_mpi.sensing.kinds.pauli.expectations import LETTERS
from dmsense_mpi.sensing.kinds.pauli.tallies import SettingCounts
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.settings import Experiment

# With so many shots, and so many for each seen outcome, two sites' outcomes are sure to overlap.
_SHOTS, _REPEATS = 20, 5
_SPANNED = 12  # up to so many qubits, the Pauli strings that settings measure are counted


class _Told(NamedTuple):
    settings: Array  # the letters of those that count
    seen: Array | None  # only where it matters: letters and an outcome, for each that occurred


def tell(share: Measurements, experiment: Experiment) -> _Told | None:
    if not (isinstance(share, SettingCounts) and share.weight.any()):
        return None
    tally, seen = share.tally(), None
    if _needs_whole(experiment):
        places, outcomes = np.divmod(tally.cells, share.operator.dimension)
        fewest = np.maximum(_SHOTS, _REPEATS * np.bincount(places, minlength=len(tally.shots)))
        kept = ((tally.shots >= fewest) & (tally.weight > 0))[places]
        seen = np.column_stack([tally.letters[places[kept]], outcomes[kept].astype(np.int32)])
    return _Told(tally.letters[tally.weight > 0], seen)


def review(told: list[tuple[str, _Told]], experiment: Experiment) -> list[Diagnostic]:
    _require_whole(
        [(label, each.seen) for label, each in told if each.seen is not None], experiment
    )
    return _missing(np.concatenate([each.settings for _, each in told]), experiment.solver.rank)


def _missing(settings: Array, rank: int | str) -> list[Diagnostic]:
    """A setting measures every string that has its letter or I on each qubit."""
    qubits = settings.shape[1]
    for qubit, letters in enumerate(settings.T[::-1]):
        for letter in np.setdiff1d(range(3), letters):
            return [
                Diagnostic(
                    "missing_basis",
                    f"no setting measures qubit {qubit} (from the right) in {LETTERS[letter]}, so "
                    "other states may fit as well, and no error bar shows it. Add such settings.",
                )
            ]
    if qubits > _SPANNED:
        return []
    strings = np.zeros((3,) * qubits, bool)
    strings[tuple(settings.T)] = True
    for axis in reversed(range(qubits)):
        strings = np.concatenate([strings, strings.any(axis, keepdims=True)], axis)
    return states.left_open("settings", int(np.count_nonzero(strings)), 2**qubits, rank)


def _require_whole(told: list[tuple[str, Array]], experiment: Experiment) -> None:
    """Refuse a setting of which several agents have outcomes, and no two the same.

    Over such parts the likelihood and the squared loss add up to those of the whole setting, but
    for a constant. Whatever else takes a part for the whole would be wrong.
    """
    if len(told) < 2:
        return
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


def _needs_whole(experiment: Experiment) -> str:
    data, solver = experiment.data, experiment.solver
    keys = {
        "data.holdout": data.holdout,
        "data.balance": data.balance,
        "solver.rank: auto": solver.rank == "auto",
        "solver.loss: soft_l1": solver.loss == "soft_l1",
    }
    return next((key for key, used in keys.items() if used), "")
