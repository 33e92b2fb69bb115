"""`pauli`: a quantum state, from the counts of Pauli settings or from expectations."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi import limits
from dmsense_mpi.applications.tomography import Tomography, figures_of, left_open, of_trace_one
from dmsense_mpi.applications.tomography.columns import COUNTS, EXPECTATIONS
from dmsense_mpi.applications.tomography.counts import SettingCounts, counted
from dmsense_mpi.applications.tomography.expectations import LETTERS, PauliExpectations
from dmsense_mpi.applications.tomography.settings import PauliCounts
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic, InputError, listed
from dmsense_mpi.experiment.application import Answers
from dmsense_mpi.formats.table import Format
from dmsense_mpi.methods.method import Method
from dmsense_mpi.results import result
from dmsense_mpi.seeds import Shuffle
from dmsense_mpi.sensing.kind import Ensemble, Kind, random_axes
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.settings import Experiment, Synthetic

# With so many shots, and so many for each seen outcome, two sites' outcomes are sure to overlap.
_SHOTS, _REPEATS = 20, 5
_SPANNED = 12  # up to so many qubits, the Pauli strings that settings measure are counted
_TRACE_TOLERANCE = 0.1  # a fitted state whose trace is further from 1 earns a warning


class _Told(NamedTuple):
    settings: Array  # the letters of those that count
    seen: Array | None  # only where it matters: letters and an outcome, for each that occurred


def _missing(settings: Array, rank: int | str | None) -> list[Diagnostic]:
    """A warning if the settings leave the state open.

    A setting measures every Pauli string that has its letter or I on each qubit.
    """
    qubits = settings.shape[1]
    for qubit, letters in enumerate(settings.T[::-1]):
        if len(unused := np.setdiff1d(range(3), letters)):
            message = (
                f"no setting measures qubit {qubit} (from the right) in {LETTERS[unused[0]]}, so "
                "other states may fit as well, and no error bar shows it. Add such settings."
            )
            return [Diagnostic("missing_basis", message)]
    if qubits > _SPANNED:
        return []
    strings = np.zeros((3,) * qubits, bool)
    strings[tuple(settings.T)] = True
    for axis in reversed(range(qubits)):
        strings = np.concatenate([strings, strings.any(axis, keepdims=True)], axis)
    return left_open("settings", int(np.count_nonzero(strings)), 2**qubits, rank)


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
    """The first key in use that needs each agent's settings whole, or nothing."""
    data, solver = experiment.data, experiment.solver
    keys = {
        "data.holdout": data.holdout,
        "data.balance": data.balance,
        "solver.rank: auto": solver.rank == "auto",
        "solver.loss: soft_l1": solver.loss == "soft_l1",
    }
    return next((key for key, used in keys.items() if used), "")


def _ensemble(problem: Synthetic, order: Generator) -> Ensemble:
    """Settings or strings without replacement. The identity comes first: it fixes the trace."""
    qubits = problem.dimension.bit_length() - 1
    if problem.dimension != 2**qubits or not 1 <= qubits <= limits.QUBITS:
        raise InputError(
            f"dimension is {problem.dimension}, but the operator pauli needs 2^q for q qubits: "
            f"2, 4, 8, ..., up to 2^{limits.QUBITS}."
        )
    base = 3 if problem.shots else len(LETTERS)
    shuffle = Shuffle(base**qubits, order)
    offset = shuffle.total - 1 - shuffle(np.array([0]))  # the last string is all I, or all Z

    def draw(rng: Generator, positions: Array) -> Array:
        numbers = (shuffle(positions) + offset) % shuffle.total
        return (numbers[:, None] // base ** np.arange(qubits) % base).astype(np.uint8)

    if problem.shots:
        return Ensemble(draw, PauliCounts, width=8, group=problem.dimension, counted=counted)
    return Ensemble(draw, PauliExpectations, width=8)


def _truth(problem: Synthetic, rng: Generator, spectrum: Array) -> Array:
    return random_axes(replace(problem, complex=True), rng, spectrum / np.linalg.norm(spectrum))


class PauliTomography(Tomography):
    """Each qubit is measured in the basis X, Y or Z."""

    KIND = Kind(
        PauliCounts.kind,
        (COUNTS, EXPECTATIONS),
        formats={".json": Format(f"{__package__}.columns", "JSON")},
        keys=("readout",),
        ensemble=_ensemble,
        truth=_truth,
        takes=("complex", "shots"),
    )

    @classmethod
    def implied(cls, experiment: Experiment) -> Experiment:
        """The data decide on the loss, unless other keys rule out the likelihood."""
        data, solver = experiment.data, experiment.solver
        expectations = data.synthetic and not data.synthetic.shots
        if solver.method not in (None, "auto") or solver.ridge or data.balance or expectations:
            return super().implied(experiment)
        return experiment

    def planned(self, method: type[Method[Any]], folder: Path) -> Experiment:
        if self.experiment.data.synthetic and self.experiment.data.readout is not None:
            raise InputError("synthetic counts have no errors of readout. Remove data.readout.")
        return super().planned(method, folder)

    def prepared(
        self, share: Measurements, model: Model, file: Callable[[str], Path]
    ) -> Measurements:
        if (readout := self.experiment.data.readout) is None:
            return share
        return share.with_readout(file("readout") if isinstance(readout, str) else readout)

    def tell(self, share: Measurements) -> _Told | None:
        if not (isinstance(share, SettingCounts) and share.weight.any()):
            return None
        tally, seen = share.tally(), None
        if _needs_whole(self.experiment):
            places, outcomes = np.divmod(tally.cells, share.operator.dimension)
            fewest = np.maximum(_SHOTS, _REPEATS * np.bincount(places, minlength=len(tally.shots)))
            kept = ((tally.shots >= fewest) & (tally.weight > 0))[places]
            seen = np.column_stack([tally.letters[places[kept]], outcomes[kept].astype(np.int32)])
        return _Told(tally.letters[tally.weight > 0], seen)

    def review(self, told: list[tuple[str, _Told]]) -> list[Diagnostic]:
        seen = [(label, each.seen) for label, each in told if each.seen is not None]
        _require_whole(seen, self.experiment)
        settings = np.concatenate([each.settings for _, each in told])
        return _missing(settings, self.experiment.solver.rank)

    def interpret(self, estimate: Array, truth: Array | None) -> Answers:
        trace, state = float(np.linalg.norm(estimate) ** 2), of_trace_one(estimate)
        values = {"trace": trace} | figures_of(state, truth)
        warning = Diagnostic(
            "trace_not_one",
            f"the fit has trace {trace:.3g}, and scaling it to 1 changes its predictions. Raise "
            "solver.rank or solver.iterations; with expectations, list the identity with value 1, "
            "and mark it `exact`.",
        )
        warnings = [warning] if abs(trace - 1) > _TRACE_TOLERANCE else []
        return Answers(values, {result.STATE: state}, warnings)
