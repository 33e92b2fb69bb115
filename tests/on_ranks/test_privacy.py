"""Under `rows: private`, no message and no file takes a row's name or vector off its site."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import dmsense_mpi as dm
from tests.tabular import (
    SITES,
    Ratings,
    as_csv,
    at_named_sites,
    by_row,
    frames,
    patients,
    write_cells,
)

pytestmark = [pytest.mark.mpi(min_size=4), pytest.mark.filterwarnings("ignore::UserWarning")]

SILENT = {"rank", "size", "Dup", "Free", "Iprobe", "Irecv", "Recv", "Recv_init"}  # send no data
SECRET = "patient"  # with which every row's name begins


class Wiretap:
    """All that this rank sends to another, and every file that it opens."""

    def __init__(self):
        self.sent, self.opened, self.persistent, self.listening = [], set(), [], False
        sys.addaudithook(self.audit)

    def audit(self, event, arguments):
        if self.listening and event == "open" and isinstance(arguments[0], str | os.PathLike):
            self.opened.add(Path(arguments[0]))

    def record(self, message):
        self.sent.append(bytes(memoryview(message[0] if isinstance(message, tuple) else message)))

    @contextmanager
    def on(self, comm, monkeypatch):
        tap, plain = self, MPI.Prequest

        class Tapped(MPI.Intracomm):
            def __getattribute__(self, name):
                call = super().__getattribute__(name)
                if name in SILENT or name.startswith(("_", "Get_")):
                    return call
                assert name in ("Isend", "Issend", "Send_init"), f"{name} is not watched"

                def sending(message, *rest):
                    request = call(message, *rest)
                    if name == "Send_init":
                        tap.persistent.append((request, message))
                    else:
                        tap.record(message)
                    return request

                return sending

        class Started(plain):
            @staticmethod
            def Startall(requests):
                for request, message in tap.persistent:
                    if any(request is each for each in requests):
                        tap.record(message)
                plain.Startall(requests)

        monkeypatch.setattr(MPI, "Prequest", Started)
        self.listening = True
        yield Tapped(comm)
        self.listening = False


def rows_in(data, vectors):
    """How many of these rows lie in the bytes, in either precision, and even to a few digits."""
    found = np.zeros(len(vectors), bool)
    for dtype in np.dtype(np.float64), np.dtype(np.float32):
        for start in range(dtype.itemsize):
            with np.errstate(all="ignore"):
                count = (len(data) - start) // dtype.itemsize
                numbers = np.frombuffer(data, dtype, count, start).astype(float)
                runs = np.lib.stride_tricks.sliding_window_view(numbers, vectors.shape[1])
                runs = runs[(np.abs(runs) < 1e6).all(axis=1) & (np.abs(runs) > 1e-9).all(axis=1)]
            found |= [(np.abs(runs / row - 1) < 1e-3).all(axis=1).any() for row in vectors]
    return found.sum()


def experiment(folder, operator, rows):
    table = Ratings.drawn(rank=3)
    table.seen.value[::70] += 30
    cells = [by_row(each) for each in table[1:]]
    for site, sheet, *parts in zip(SITES, frames(patients(90)[1]), *cells, strict=True):
        for name, own in zip([site, f"{site}-wanted"], parts, strict=True):
            ids = np.char.add(SECRET, (own.i + 90 * (own.j == 7) * ("wanted" in name)).astype(str))
            write_cells(
                folder / f"{name}.csv", own._replace(i=ids, j=np.char.add("f", own.j.astype(str)))
            )
        if operator == "table":
            (folder / f"{site}.csv").write_text(as_csv(sheet).replace(f"{SECRET},", "id,"))
    data = {"operator": operator, "rows": rows, "shape": "auto"}
    data |= {"files": str(folder / "{name}.csv"), "predict": str(folder / "{name}-wanted.csv")}
    return at_named_sites(folder, data, checkpoint={"every": 5})


@pytest.mark.parametrize(
    ("operator", "rows", "rank"),
    [
        ("entries", "private", {}),
        ("table", "private", {"solver.rank": 3}),
        ("entries", "collected", {}),
    ],
)
def test_rows_leave_their_site_only_if_they_are_collected(
    comm, tmp_path, monkeypatch, operator, rows, rank
):
    config = experiment(tmp_path, operator, rows) if comm.rank == 0 else None
    folder, tap = comm.bcast(tmp_path), Wiretap()
    with tap.on(comm, monkeypatch) as tapped:
        result = dm.run(config, rank, comm=tapped, out=folder / "out")
    touched = {path.relative_to(folder) for path in tap.opened if path.is_relative_to(folder)}
    everyone = comm.allgather(touched)
    assert result.status == "converged" and touched

    # No file is opened by two ranks, so each could have a disk of its own.
    files = [{p for p in own if not (folder / p).is_dir()} for own in everyone]
    assert sum(map(len, files)) == len(set().union(*files))
    if comm.rank == 0:
        return
    sent = b"".join(tap.sent)
    assert len(sent) > result.summary["bytes_sent"] / 5
    stored = b"".join((folder / "out" / name).read_bytes() for name in files_of_rank_0(folder))
    vectors = [result.left, result.posterior.rows[:-1, : -1 - (operator == "table")]]
    vectors += [result.scores] * (operator == "table")
    for data in sent, stored:
        leaked = SECRET.encode() in data, any(rows_in(data, each) for each in vectors)
        assert leaked == (rows == "collected",) * 2


def files_of_rank_0(folder):
    return [path.name for path in (folder / "out").iterdir() if path.is_file()]
