"""The peers, as scripts that a user would write: `python -m benchmarks.scripts.NAME FOLDER ...`.

Each pools the sites' files in that folder, solves, and saves its answer and the solve's seconds.
They import only what they need, since the whole process is timed too.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ANSWER = "answer.npz"


def folder() -> Path:
    return Path(sys.argv[1])


def sites() -> list[Any]:
    return [np.load(path) for path in sorted(folder().glob("site*.npz"))]


def pooled(*names: str) -> list[Any]:
    return [np.concatenate([site[name] for site in sites()]) for name in names]


def save(solve: Callable[[], Any]) -> None:
    began = time.perf_counter()
    answer = solve()
    np.savez(folder() / ANSWER, seconds=time.perf_counter() - began, answer=answer)
