"""One reading of a file of entries."""

import time
from pathlib import Path
from typing import Any


def ours(path: str, shape: tuple[int, int]) -> dict[str, Any]:
    import ftfy  # noqa: F401

    import dmsense_mpi.formats.bulk  # noqa: F401
    from dmsense_mpi.sensing.kind import kind_named
    from dmsense_mpi.sensing.reading import read_file
    from dmsense_mpi.settings import Data

    kind, began = kind_named("entries"), time.perf_counter()
    found = read_file(kind, Path(path), Data(shape=list(shape)))
    seconds, pairs = time.perf_counter() - began, vars(found.operator)["pairs"]
    return {"seconds": seconds, "total": found.y.sum(), "shape": pairs.max(axis=0) + 1}


def pandas(path: str, storage: str) -> dict[str, Any]:
    from pandas import read_csv, set_option

    set_option("mode.string_storage", storage)
    began = time.perf_counter()
    frame = read_csv(path)
    seconds, sides = time.perf_counter() - began, frame[["user", "item"]].nunique().to_numpy()
    return {"seconds": seconds, "total": frame["rating"].sum(), "shape": sides}
