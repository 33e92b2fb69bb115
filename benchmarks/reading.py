"""Loading a large CSV file of named entries, beside pandas.

    python -m benchmarks.reading

dmsense's time runs from the file to checked measurements whose rows and columns are numbered.
pandas' is that of `read_csv` alone. It holds text as Arrow does where that is installed, and then
reads on all cores. Neither's imports are counted.
"""

import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.processes import work
from benchmarks.tables import Comparison, check, exit_status, print_comparisons
from benchmarks.timing import in_turn
from dmsense_mpi.limits import readable_size

ENTRIES, SHAPE, REPEATS = 10**7, (200_000, 20_000), 3


def write_entries(path: Path) -> float:
    """Gives the sum of the values."""
    rng, total = np.random.default_rng(0), 0.0
    with path.open("w") as file:
        file.write("user,item,rating\n")
        for _ in range(ENTRIES // 10**6):
            i, j = (rng.integers(side, size=10**6).tolist() for side in SHAPE)
            values = rng.normal(3, 1, 10**6).round(3)
            file.writelines(map("user{},item{},{}\n".format, i, j, values.tolist()))
            total += values.sum()
    return total


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        total = write_entries(path := Path(folder, "entries.csv"))
        readers = {
            "dmsense": partial(work, "reading:ours", str(path), SHAPE),
            "read_csv, to Python's strings": partial(work, "reading:pandas", str(path), "python"),
            "read_csv, to Arrow's": partial(work, "reading:pandas", str(path), "pyarrow"),
        }
        runs = in_turn(readers, REPEATS)
    for name, (first, *_) in runs.items():
        check(f"{name}: the values", bool(np.isclose(first.value["total"], total, rtol=1e-12)))
        check(f"{name}: the ids", tuple(first.value["shape"]) == SHAPE)
        print(f"{name}: at most {readable_size(first.peak_bytes)}")
    seconds = {n: statistics.median(r.value["seconds"] for r in each) for n, each in runs.items()}
    ours = seconds.pop("dmsense")
    print_comparisons(Comparison("loading", ours, *peer, slowdown=3) for peer in seconds.items())
    return exit_status()


if __name__ == "__main__":
    sys.exit(main())
