"""Fair timing on a noisy machine, and the check that contenders did the same work."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")


class Timed(NamedTuple):
    """An answer, and the time that it took."""

    seconds: float
    answer: np.ndarray


def timed(action: Callable[[], np.ndarray]) -> Timed:
    began = time.perf_counter()
    answer = action()
    return Timed(time.perf_counter() - began, answer)


def in_turn(contenders: Mapping[str, Callable[[], T]], repeats: int) -> dict[str, list[T]]:
    """Each one's results. They take turns, so that a slow spell of the machine slows all."""
    turns = [{name: run() for name, run in contenders.items()} for _ in range(repeats)]
    return {name: [turn[name] for turn in turns] for name in contenders}


def relative_distance(answer: np.ndarray, reference: np.ndarray) -> float:
    return float(np.linalg.norm(answer - reference) / np.linalg.norm(reference))


def require_close(who: str, answer: np.ndarray, reference: np.ndarray, tolerance: float) -> float:
    """The relative distance of two answers. Beyond `tolerance` the benchmark ends."""
    distance = relative_distance(answer, reference)
    if not distance <= tolerance:
        raise SystemExit(f"error: the answer of {who} is off by {distance:.1e} > {tolerance:.0e}")
    return distance
