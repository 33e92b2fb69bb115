"""An agent's counts by setting, and the errors of readout with which they were recorded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.applications.tomography.products import REST, WORTH_COMPILING, SeenOutcomes
from dmsense_mpi.applications.tomography.settings import PauliCounts
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, listed, located
from dmsense_mpi.formats.headings import unit_of
from dmsense_mpi.formats.numerals import PERCENT
from dmsense_mpi.formats.table import Table, Wanted, cells_naming, read_table
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.measurements import Counts, Readout
from dmsense_mpi.sensing.operator import Operator

QUBIT, RATES = "qubit", ("prob_meas1_prep0", "prob_meas0_prep1")
_NAMES = QUBIT, *RATES
_WHOLES = {"": 1, "fraction": 1} | dict.fromkeys(PERCENT, 100)


class Misread(Operator):
    """The probabilities with which outcomes are recorded, given those of `ideal`."""

    kind = "pauli"

    def __init__(self, ideal: PauliCounts, rates: Array) -> None:
        self.ideal, self.rates, self.letters = ideal, rates, ideal.letters
        self.dimension, self.count, self.dtype = ideal.dimension, ideal.count, ideal.dtype
        # For each qubit from the rightmost, the chance of a recorded bit given the true one.
        self._confusion = np.array([[[1 - up, down], [up, 1 - down]] for up, down in rates])

    def measure(self, factor: Array) -> Array:
        return _bit_by_bit(self._confusion, self.ideal.measure(factor))

    def product(self, weights: Array, block: Array) -> Array:
        return self.ideal.product(_bit_by_bit(self._confusion.mT, weights), block)

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        def of_ideal(probabilities: Array) -> tuple[float, Array]:
            value, slopes = loss(_bit_by_bit(self._confusion, probabilities))
            return value, _bit_by_bit(self._confusion.mT, slopes)

        return self.ideal.loss_and_gradient(factor, loss.through(of_ideal))

    def select(self, indices: Array) -> "Misread":
        return Misread(self.ideal.select(indices), self.rates)


def _bit_by_bit(matrices: Array, values: Array) -> Array:
    """Each product acts on the last bit of the index, and moves it to the front."""
    for matrix in matrices:
        values = matrix @ values.reshape(-1, 2).T
    return values.reshape(2 ** len(matrices), -1).T.ravel()


def error_rates(given: Readout, qubits: int) -> Array:
    """The two `RATES` of qubit 0, 1, ..., from a file or from such rows."""
    if isinstance(given, Path):
        header = partial(cells_naming, _NAMES, spelled=_spelled)
        table = read_table(given, Wanted(header, ",".join(_NAMES), _NAMES, whole=(QUBIT,)))
        arrays = {_spelled(name): array for name, array in table.arrays.items()}
        with located(given):
            if len(arrays) < len(table.arrays):
                raise InputError("two columns have the same name. Remove one.")
            return _checked(replace(table, arrays=arrays), qubits)
    with located("readout"):
        if not (isinstance(given, Sequence) and all(np.shape(row) == (2,) for row in given)):
            raise InputError(f"needs a row for each qubit, with {' and '.join(RATES)}.")
        arrays = dict(zip(RATES, np.reshape(given, (-1, 2)).T, strict=True))
        return _checked(Table({QUBIT: np.arange(len(given)), **arrays}), qubits)


def _spelled(name: str) -> str:
    """IBM's tables have spaces for the underscores."""
    return re.sub(r"(?i)^prob[ _]meas([01])[ _]prep", r"prob_meas\1_prep", name.strip())


def _whole(header: str) -> int:
    """What stands for certainty under this header."""
    if (unit := unit_of(header).lower()) not in _WHOLES:
        raise InputError(
            f"the unit of '{header}' is not known. Write (%) for percentages, or no unit."
        )
    return _WHOLES[unit]


def _checked(table: Table, qubits: int) -> Array:
    if missing := [name for name in _NAMES if not table.key(name)]:
        raise InputError(f"a readout needs {', '.join(_NAMES)}, but there is no {missing[0]}.")
    numbers = table.whole(QUBIT)
    if sorted(numbers) != list(range(qubits)):
        raise InputError(
            f"it lists the qubits {listed([f'{n:.0f}' for n in numbers], 8) or '(none)'}, but the "
            f"settings have {qubits} letters. List 0 to {qubits - 1} once each, with qubit 0 for "
            "the rightmost letter, whatever the device calls them."
        )
    up, down = (table.non_negative(name, qubits) / _whole(table.key(name) or "") for name in RATES)
    table.refuse(
        RATES[0],
        up + down >= 1,
        f"and with {RATES[1]} that makes 1 or more. Both must be chances of a wrong reading, as "
        "fractions: 0.02 for 2%.",
    )
    return np.column_stack([up, down])[np.argsort(numbers)]


class _Tally(NamedTuple):
    """Settings with their shots and weights, and the seen outcomes with their frequencies."""

    letters: Array
    shots: Array
    weight: Array  # of one outcome
    cells: Array  # setting × d + outcome, in rising order
    frequencies: Array

    def in_full(self) -> "SettingCounts":
        settings, qubits = self.letters.shape
        limits.require_memory(64.0 * settings * 2**qubits, f"the outcomes of {qubits} qubits")
        y = np.zeros(settings << qubits)
        y[self.cells] = self.frequencies
        operator, weight = PauliCounts(self.letters), np.repeat(self.weight, 2**qubits)
        return SettingCounts(operator, y, weight, 2**qubits, exposure=self.shots)

    def compact(self) -> "SettingCounts":
        settings, qubits = self.letters.shape
        places, outcomes = np.divmod(self.cells, 2**qubits)
        seen = np.bincount(places, minlength=settings)
        has_rest = seen < 2**qubits
        ends, sizes = seen.cumsum()[has_rest], seen + has_rest
        places, outcomes = np.repeat(np.arange(settings), sizes), np.insert(outcomes, ends, REST)
        operator = SeenOutcomes(self.letters, places, outcomes)
        weight = self.weight[places] * np.where(outcomes == REST, operator.unseen[places], 1)
        y = np.insert(self.frequencies, ends, 0)
        return SettingCounts(operator, y, weight, sizes, exposure=self.shots)


@dataclass(frozen=True, eq=False)
class SettingCounts(Counts):
    """A group is a setting, and its exposure the shots."""

    @property
    def size(self) -> int:
        return self.groups * self.operator.dimension

    def in_full(self) -> "SettingCounts":
        if not isinstance(self.operator, SeenOutcomes):
            return self
        return replace(self.tally().in_full(), unit=self.unit)

    def with_readout(self, readout: Readout) -> "SettingCounts":
        if isinstance(self.operator, Misread):
            raise InputError("these measurements have a readout of their own. Give only one.")
        rates, full = error_rates(readout, self._letters.shape[1]), self.in_full()
        return replace(full, operator=Misread(PauliCounts(self._letters), rates))

    def tally(self) -> _Tally:
        operator, seen = self.operator, np.flatnonzero(self.y)
        cells = seen
        if isinstance(operator, SeenOutcomes):
            cells = operator.places[seen] * operator.dimension + operator.outcomes[seen]
        weight = self.weight[self.grouping.starts]
        return _Tally(self._letters, self.exposure, weight, cells, self.y[seen])

    @property
    def _letters(self) -> Array:
        assert isinstance(self.operator, PauliCounts | SeenOutcomes | Misread)
        return self.operator.letters


def counted(letters: Array, cells: Array, counts: Array, weights: Array | float = 1.0) -> Counts:
    """From the counts in `cells`, which are setting × d + outcome. Repeated ones add up."""
    qubits, (cells, places) = letters.shape[1], np.unique(cells, return_inverse=True)
    counts = np.bincount(places, counts, len(cells))
    cells, counts = cells[counts > 0], counts[counts > 0]
    shots = np.bincount(cells >> qubits, counts, len(letters)).astype(float)
    tally = _Tally(letters, shots, shots * weights, cells, counts / shots[cells >> qubits])
    sparse = len(letters) << qubits > max(WORTH_COMPILING, 2 * len(cells))
    return tally.compact() if sparse else tally.in_full()
