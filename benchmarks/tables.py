"""The printed results, as Markdown, and the claims that they are checked against."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from dmsense_mpi.mpi.environment import available_cores

_OURS = ("numpy", "numba", "mpi4py", "mpich", "openmpi")
_PEERS = ("disropt", "scipy", "pymanopt", "cmfrec", "gtsam", "cvxpy", "scs", "qiskit-experiments")
FAILED: list[str] = []  # the claims that did not hold in this process

Rows = Iterator[tuple[str, ...]]  # the first holds the headings


class Ratio(NamedTuple):
    """The median seconds of the product and of a peer, with at most one target."""

    ours: float
    theirs: float
    speedup: float | None = None  # the target: at least so many times as fast
    slowdown: float | None = None  # or: at most so many times the peer's time

    @property
    def found(self) -> str:
        ratio = self.ours / self.theirs
        slower = self.slowdown or ratio > 1
        return f"{ratio:.2f} × its time" if slower else f"{1 / ratio:.3g} × as fast"

    @property
    def verdict(self) -> str:
        if self.slowdown:
            return verdict(f"≤ {self.slowdown:g}", self.ours <= self.slowdown * self.theirs)
        if self.speedup:
            return verdict(f"≥ {self.speedup:g}", self.theirs >= self.speedup * self.ours)
        return "none"


class Comparison(NamedTuple):
    """A `Ratio`, with what was timed."""

    work: str
    ours: float
    peer: str
    theirs: float
    speedup: float | None = None
    slowdown: float | None = None

    def cells(self) -> list[str]:
        ratio = Ratio(self.ours, self.theirs, self.speedup, self.slowdown)
        ours, theirs = duration(self.ours), duration(self.theirs)
        return [self.work, ours, self.peer, theirs, ratio.found, ratio.verdict]


def check(claim: str, holds: bool) -> None:
    """A claim that does not hold fails the benchmark, once that has printed all its figures."""
    if not holds:
        FAILED.append(claim)


def exit_status() -> int:
    """1 if a claim did not hold. Each of those is named."""
    for claim in FAILED:
        print(f"FAILED: {claim}", file=sys.stderr)
    return int(bool(FAILED))


def print_comparisons(comparisons: Iterable[Comparison]) -> None:
    header = ("work", "dmsense", "beside", "its time", "ratio", "target")
    print_table(header, (comparison.cells() for comparison in comparisons))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print each row as soon as it is measured."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def print_chosen(tables: Sequence[Callable[[], Rows]], arguments: Sequence[str], what: str) -> int:
    """Print the tables that the command line names, or all, and give the exit status."""
    named, parser = {table.__name__: table for table in tables}, argparse.ArgumentParser()
    parser.description = what
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(named)}")
    chosen = parser.parse_args(arguments).tables
    if unknown := set(chosen) - set(named):
        parser.error(f"no such table: {', '.join(sorted(unknown))}")
    for name in chosen or named:
        print(f"\n{named[name].__doc__}")
        try:
            rows = named[name]()
            print_table(next(rows), rows)
        except _NoDataError:
            print("Skipped: DMSENSE_DATA is not set.")
    return exit_status()


class _NoDataError(Exception):
    pass


def measured(name: str) -> Path:
    """A file of the measured data. Without those, the table that asks for it is skipped."""
    if "DMSENSE_DATA" not in os.environ:
        raise _NoDataError
    return Path(os.environ["DMSENSE_DATA"], name)


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else 'MISSED'}"


def duration(seconds: float) -> str:
    unit, size = ("µs", 1e-6) if seconds < 1e-3 else ("ms", 1e-3) if seconds < 1 else ("s", 1.0)
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def machine() -> str:
    """The hardware and the versions that a figure should be quoted with."""
    processor, versions = platform.machine(), [f"Python {platform.python_version()}"]
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    for name in (*_OURS, *_PEERS):
        with suppress(PackageNotFoundError):
            versions.append(f"{name} {version(name)}")
    return f"{processor}, {len(available_cores())} cores. {', '.join(versions)}."
