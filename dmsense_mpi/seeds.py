"""Random streams and random orders, all derived from the experiment's one seed."""

import zlib

import numpy as np

from dmsense_mpi.arrays import Array

ROUNDS = 8


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """The generator for one purpose and one agent or block: the same on every rank."""
    key = (zlib.crc32(purpose.encode()), index)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


class Shuffle:
    """A random order of 0, ..., total − 1 that is never stored: a Feistel network on their bits."""

    def __init__(self, total: int, rng: np.random.Generator) -> None:
        self.total = total
        self._half = (total.bit_length() + 1) // 2
        self._keys = rng.integers(2**64, size=ROUNDS, dtype=np.uint64)

    def __call__(self, positions: Array) -> Array:
        """The numbers at these positions. Past the end, the order starts again."""
        numbers = (positions % self.total).astype(np.uint64)
        pending = np.arange(len(numbers))
        while len(pending):  # a number that lands beyond the total follows its cycle back in
            numbers[pending] = self._permute(numbers[pending])
            pending = pending[numbers[pending] >= self.total]
        return numbers.astype(np.int64)

    def _permute(self, numbers: Array) -> Array:
        left, right = np.divmod(numbers, 2**self._half)
        for key in self._keys:
            mixed = (right + key) * 0x9E3779B97F4A7C15  # odd constants that stir all bits upwards
            mixed = (mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9
            left, right = right, left ^ mixed >> (64 - self._half)
        return left << self._half | right
