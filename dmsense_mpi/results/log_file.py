"""metrics.csv across a resume: whether it is whole up to the checkpoint, and cutting it there."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dmsense_mpi.errors import InputError, reading
from dmsense_mpi.formats.writing import writing


def require_whole(path: Path, header: str, checkpoint: int, every: int) -> None:
    """The log reached the disk before the checkpoint did, with a row `every` so many iterations."""
    with reading(path, "a log"), path.open("rb") as file:
        found = file.readline()
        if found.endswith(b"\n") and found.rstrip() != header.encode().rstrip():
            raise InputError(
                "cannot resume: it has other columns. Keep solver.rank, data.truth, log.theory and "
                "the method's log_columns as they were."
            )
        last, gap = -1, 0
        for iteration, _ in _whole_rows(file, header):
            last, gap = iteration, iteration - last
        # A resume that has logged nothing yet may have lowered log.every.
        if checkpoint and (last < 0 or checkpoint - last > max(every, gap)):
            raise InputError(
                f"cannot resume: it is truncated or damaged "
                f"{f'after iteration {last}' if last >= 0 else 'from its start'}, but the "
                f"checkpoint is at iteration {checkpoint}. Copy it again, or remove it to go on "
                "without the earlier rows."
            )


def cut(path: Path, header: str, checkpoint: int) -> None:
    """Begin the log, keeping the rows before the checkpoint."""
    with writing(path), path.open("a+b") as file:
        file.seek(0)
        kept = len(file.readline()) if checkpoint else 0
        for iteration, size in _whole_rows(file, header) if kept else ():
            if iteration >= checkpoint:
                break
            kept += size
        file.truncate(kept)
        if not kept:
            file.write(header.encode())


def _whole_rows(file: BinaryIO, header: str) -> Iterator[tuple[int, int]]:
    """Each row's iteration and bytes, up to the first that is damaged."""
    commas = header.count(",")
    for row in file:
        first = row.partition(b",")[0]
        whole = row.endswith(b"\n") and row.count(b",") == commas and b"\0" not in row
        if not (whole and first.isdigit()):
            return
        yield int(first), len(row)
