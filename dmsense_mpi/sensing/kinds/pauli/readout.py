"""Readout errors, which flip each qubit's bit by its own two chances, as part of the model."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, listed, located
from dmsense_mpi.formats.table import Table, Wanted, cells_naming, read_table, unit_of
from dmsense_mpi.sensing.kinds.pauli.counts import PauliCounts
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.measurements import Readout
from dmsense_mpi.sensing.operator import Operator

QUBIT, RATES = "qubit", ("prob_meas1_prep0", "prob_meas0_prep1")
_NAMES = QUBIT, *RATES
_WHOLES = {"": 1, "fraction": 1, "%": 100, "percent": 100, "pct": 100}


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
