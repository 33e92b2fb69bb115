"""The arrays and the tables of answers in a results folder, written and read."""

import csv
import io
from pathlib import Path

import numpy as np

from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.errors import reading
from dmsense_mpi.formats.rows import inert, restored
from dmsense_mpi.formats.writing import replacing

Columns = dict[str, Array]
TEXT = "name", "i", "j"  # the columns that hold the names of nodes
_CHUNK = 2**12


def write_answer(path: Path, table: Array | Columns) -> None:
    """Numbers keep all their digits, and names never turn into a spreadsheet's formulas."""
    with replacing(path) as file:
        if not isinstance(table, dict):
            np.save(file, table)
            return
        with io.TextIOWrapper(file, "utf-8", newline="") as text:
            writer = csv.writer(text, lineterminator="\n")
            writer.writerow(table)
            for chunk in slices(len(next(iter(table.values()))), _CHUNK):
                cells = {name: column[chunk].tolist() for name, column in table.items()}
                columns = (map(inert, map(str, v)) if k in TEXT else v for k, v in cells.items())
                writer.writerows(zip(*columns, strict=True))


def read_answer(path: Path) -> Columns:
    with reading(path, "a table of results"), path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
        cells = np.array(rows, object).reshape(len(rows), len(header)).T
        return {
            name: np.array([*map(restored, each)], object) if name in TEXT else _numbers(each)
            for name, each in zip(header, cells, strict=True)
        }


def _numbers(cells: Array) -> Array:
    return cells.astype(complex if any("j" in cell for cell in cells[:1]) else float)
