"""`network.compression`: rows of numbers as short rows of bytes, and roughly back."""

import math
from dataclasses import dataclass

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.settings import Compression


@dataclass(frozen=True)
class Quantizer:
    """A row's largest magnitude s, and in which of 2^bits parts of [−s, s] each number is."""

    bits: int

    @property
    def damping(self) -> float:
        """The error is at most the share 2^-bits of s, and both ends of a link make one."""
        return (1 - 2.0**-self.bits) ** 2

    def size(self, length: int) -> int:
        return 8 + math.ceil(self.bits * length / 8)

    def pack(self, rows: Array) -> Array:
        scale, half = np.abs(rows).max(axis=1, keepdims=True), 2.0 ** (self.bits - 1)
        with np.errstate(invalid="ignore"):  # where the scale is 0 or no number, it says all
            parts = np.fmin(np.floor(rows / scale * half) + half, 2 * half - 1).astype(self._word)
        words = np.unpackbits(_bytes(parts), bitorder="little")
        digits = words.reshape(*rows.shape, 8 * self._word.itemsize)[..., : self.bits]
        digits = digits.reshape(len(rows), rows.shape[1] * self.bits)
        return np.hstack([_bytes(scale), np.packbits(digits, axis=1, bitorder="little")])

    def unpack(self, packed: Array, length: int) -> Array:
        digits = np.unpackbits(packed[:, 8:], axis=1, count=length * self.bits, bitorder="little")
        words = np.zeros((len(packed), length, 8 * self._word.itemsize), np.uint8)
        words[..., : self.bits] = digits.reshape(len(packed), length, self.bits)
        parts = np.packbits(words, bitorder="little").view(self._word).reshape(len(packed), length)
        return _numbers(packed[:, :8], np.float64) * ((parts + 0.5) / 2.0 ** (self.bits - 1) - 1)

    @property
    def _word(self) -> np.dtype[np.generic]:
        return np.min_scalar_type(2**self.bits - 1).newbyteorder("<")


@dataclass(frozen=True)
class Sparsifier:
    """The largest numbers of a row in full, and their places."""

    keep: float

    @property
    def damping(self) -> float:
        """A number is sent once in 1 / keep rounds, and is acted on in each of them."""
        return self.keep

    def size(self, length: int) -> int:
        return self._count(length) * (8 + np.min_scalar_type(length - 1).itemsize)

    def pack(self, rows: Array) -> Array:
        length = rows.shape[1]
        left_out = length - self._count(length)
        places = np.argpartition(np.abs(rows), left_out, axis=1)[:, left_out:]
        values = np.take_along_axis(rows, places, axis=1)
        return np.hstack([_bytes(values), _bytes(places.astype(np.min_scalar_type(length - 1)))])

    def unpack(self, packed: Array, length: int) -> Array:
        cut, rows = 8 * self._count(length), np.zeros((len(packed), length))
        places = _numbers(packed[:, cut:], np.min_scalar_type(length - 1))
        np.put_along_axis(rows, places, _numbers(packed[:, :cut], np.float64), axis=1)
        return rows

    def _count(self, length: int) -> int:
        return max(1, round(self.keep * length))


Coder = Quantizer | Sparsifier


def coder_for(compression: Compression) -> Coder:
    return Sparsifier(compression.keep) if compression.keep else Quantizer(compression.bits or 0)


def damping_of(compression: Compression) -> float:
    """The user's, or else the coding's own."""
    return compression.damping or coder_for(compression).damping


def _bytes(rows: Array) -> Array:
    return np.ascontiguousarray(rows).view(np.uint8)


def _numbers(packed: Array, dtype: np.typing.DTypeLike) -> Array:
    return np.ascontiguousarray(packed).view(dtype)
