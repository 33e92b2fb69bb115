"""Counts as Qiskit gives them, by setting: {"XZ": {"00": 51, "11": 49}, ...}."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.table import Table, Wanted
from dmsense_mpi.sensing.kinds.pauli.columns import COUNTS

FORM = 'The file must look like {"XZ": {"00": 51, "11": 49}, "YY": {...}}.'


def read(path: Path, wanted: Wanted) -> Table:
    """A row for each setting and outcome."""
    settings = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    if not isinstance(settings, dict):
        raise InputError(f"the top level is not an object. {FORM}")
    rows = []
    for setting, counts in settings.items():
        if not isinstance(counts, dict):
            raise InputError(f"'{setting}' is not a setting with counts. {FORM}")
        rows += [(setting, outcome, str(count)) for outcome, count in counts.items()]
    columns = np.array(rows, StringDType()).reshape(-1, 3).T
    return Table(
        dict(zip(COUNTS.names, columns, strict=True)),
        row_name=lambda index: f"at {columns[0, index]!r}, {columns[1, index]!r}",
    )


def write(path: Path, table: Table, original: Path) -> None:
    """Save the counts."""
    settings: dict[str, Counter[str]] = {}
    rows = zip(table["setting"], table["outcome"], table.whole("count"), strict=True)
    for setting, outcome, count in rows:
        settings.setdefault(setting, Counter())[outcome] += int(count)
    path.write_text(json.dumps(settings, indent=1) + "\n", encoding="utf-8")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).most_common(1):
        if times > 1:
            raise InputError(f"the key '{key}' is repeated in one object. Add its counts up.")
    return dict(pairs)
