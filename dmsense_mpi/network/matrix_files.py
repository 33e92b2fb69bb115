"""The gossip matrix W in a file: an array, the variable W, or rows of numbers."""

from itertools import dropwhile
from pathlib import Path

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, listed, located, reading
from dmsense_mpi.formats.files import ENDINGS, read_table
from dmsense_mpi.formats.npz import read_npy
from dmsense_mpi.formats.rows import NUMBER
from dmsense_mpi.formats.table import Wanted
from dmsense_mpi.formats.text import TABLES, ending, read_lines
from dmsense_mpi.network.graphs import ROOM
from dmsense_mpi.network.lists.lines import cut
from dmsense_mpi.network.spelled import from_matrix
from dmsense_mpi.network.weights import Weighted

ARRAY = ".npy"


def read_matrix(path: Path, rule: str | None, directed: bool) -> Weighted:
    """Its links with their weights, or with those of a `rule`."""
    kind = ending(path).lower()
    if kind not in (ARRAY, *ENDINGS):
        raise InputError(f"{path}: a file with W must end in one of {ARRAY}, {', '.join(ENDINGS)}")
    if kind == ARRAY:
        matrix = read_npy(path, "W")
    else:
        matrix = _rows(path) if kind in TABLES else _variable(path)
    with located(path):
        return from_matrix(matrix, directed).with_rule(rule)


def _variable(path: Path) -> Array:
    table = read_table(path, Wanted(lambda cells: [], "W", names=("W",)))
    with located(path):
        if not table.key("W"):
            raise InputError(f"has no variable W. It has {listed(table.unread) or 'none'}.")
        return table["W"]


def _rows(path: Path) -> Array:
    """Below any title or names. No weight has thousands to group."""
    with reading(path, "rows of numbers"):
        lines = cut(read_lines(path, ROOM))
        rows = [[cell for cell in row if cell] for row in lines.rows]
        body = [*dropwhile(_mostly_words, rows)] or rows
        lines = lines.below(len(rows) - len(body))
        for index, row in enumerate(body):
            for cell in (cell for cell in row if not NUMBER.fullmatch(cell)):
                raise InputError(f"{lines.cite(index)}: '{cell}' is no number. W has only those.")
        for index, row in enumerate(body):
            if len(row) != len(body):
                raise InputError(
                    f"W must be square, but has {len(body)} rows, and {len(row)} numbers on "
                    f"{lines.cite(index)}. Write every 0, and do not number the rows or columns."
                )
        numbers = [[float(c.replace(",", ".").replace("−", "-")) for c in row] for row in body]
        return np.array(numbers).reshape(len(body), len(body))


def _mostly_words(row: list[str]) -> bool:
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in row) < len(row)
