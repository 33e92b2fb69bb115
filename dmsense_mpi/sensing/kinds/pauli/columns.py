"""Tomography data: settings with the counts of their outcomes, or Pauli strings with values."""

from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.table import Table
from dmsense_mpi.sensing.kind import Layout
from dmsense_mpi.sensing.kinds.pauli.expectations import LETTERS, PauliExpectations
from dmsense_mpi.sensing.kinds.pauli.outcomes import lengthened, outcome_bits, wide_columns
from dmsense_mpi.sensing.kinds.pauli.tallies import counted
from dmsense_mpi.sensing.kinds.words import as_numbers, letters_in, spelled_out
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.settings import Data


def _from_expectations(table: Table, data: Data) -> Measurements:
    """One measurement for each row of `pauli` and `value`."""
    values = table.reals("value")
    letters = letters_in(table, "pauli", len(values), LETTERS)
    return Measurements(PauliExpectations(letters), values, table.weights(len(values)))


def _from_counts(table: Table, data: Data) -> Measurements:
    """An outcome that is not listed has the count 0."""
    counts = table.whole("count")
    settings, places = _settings(table)
    qubits = settings.shape[1]
    outcomes = as_numbers(spelled_out(outcome_bits(table, qubits), "01"), 2)
    row_weights = table.weights(len(counts))
    weights = row_weights[np.unique_all(places).indices]
    table.refuse(
        "weight",
        row_weights != weights[places],
        "unlike in an earlier row of this setting. Give all of a setting's rows the same weight.",
    )
    return counted(settings, places << qubits | outcomes, counts, weights)


def _by_setting(table: Table) -> tuple[Table, Array]:
    """Outcomes become bits while all rows are there to show how they are written."""
    settings, places = _settings(table)
    if table.row_name:
        outcomes = {str(table.key("outcome")): outcome_bits(table, settings.shape[1])}
        table = replace(table, arrays=table.arrays | outcomes)
    return table, places


def _settings(table: Table) -> tuple[Array, Array]:
    """The letters of the distinct settings, sorted, and each row's place among them."""
    letters = letters_in(table, "setting", table["count"].size, LETTERS[:3])
    unique = np.unique_all(as_numbers(letters, 3))
    return letters[unique.indices], unique.inverse_indices


COUNTS = Layout(
    ("setting", "outcome", "count"), _from_counts,
    text=("setting", "outcome"), whole=("count",), dealt="settings", groups=_by_setting,
    other_header=wide_columns, reshaped=lengthened,
)  # fmt: skip
EXPECTATIONS = Layout(("pauli", "value"), _from_expectations, text=("pauli",))
