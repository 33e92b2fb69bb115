"""An agent's counts by setting, with a row for every outcome or only for those that were seen."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing.counts import Counts
from dmsense_mpi.sensing.kinds import products
from dmsense_mpi.sensing.kinds.pauli.counts import PauliCounts
from dmsense_mpi.sensing.kinds.pauli.readout import Misread, error_rates
from dmsense_mpi.sensing.kinds.pauli.seen import REST, SeenOutcomes
from dmsense_mpi.sensing.measurements import Measurements, Readout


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
        partial = seen < 2**qubits
        ends, sizes = seen.cumsum()[partial], seen + partial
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

    def for_callers(self) -> Measurements:
        return _InFull.of(self) if isinstance(self.operator, SeenOutcomes) else self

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


class _InFull(SettingCounts):
    """Callers may read `y` and the rest by setting and outcome. They are made only if one does."""

    @classmethod
    def of(cls, compact: SettingCounts) -> Self:
        self = object.__new__(cls)
        vars(self).update(_compact=compact, group=compact.operator.dimension)
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in ("operator", "y", "weight", "exposure"):
            raise AttributeError(name)
        vars(self).update(vars(vars(self)["_compact"].in_full()))
        return vars(self)[name]

    def for_a_run(self) -> Measurements:
        return self if "y" in vars(self) else vars(self)["_compact"]


def counted(letters: Array, cells: Array, counts: Array, weights: Array | float = 1.0) -> Counts:
    """From the counts in `cells`, which are setting × d + outcome. Repeated ones add up."""
    qubits, (cells, places) = letters.shape[1], np.unique(cells, return_inverse=True)
    counts = np.bincount(places, counts, len(cells))
    cells, counts = cells[counts > 0], counts[counts > 0]
    shots = np.bincount(cells >> qubits, counts, len(letters)).astype(float)
    tally = _Tally(letters, shots, shots * weights, cells, counts / shots[cells >> qubits])
    sparse = len(letters) << qubits > max(products.WORTH_COMPILING, 2 * len(cells))
    return tally.compact() if sparse else tally.in_full()
