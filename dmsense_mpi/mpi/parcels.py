"""Python objects between the leader and the other ranks, for the set-up and the final collection.

MPI's own collectives would have no deadline, and in many libraries stop at 2 GiB.
"""

import pickle
from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from dmsense_mpi.arrays import slices
from dmsense_mpi.mpi.waiting import Tag, Waiter

PIECE_BYTES = 2**30


def send(waiter: Waiter, value: object, ranks: Sequence[int], patience: float) -> None:
    """The same value to each of these ranks: its size, and then its pieces."""
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL) if ranks else b""
    pieces = [memoryview(len(data).to_bytes(8)), *_pieces(data)]
    pairs = [(rank, piece) for rank in ranks for piece in pieces]
    requests = [waiter.comm.Isend((piece, MPI.BYTE), rank, Tag.PARCEL) for rank, piece in pairs]
    waiter.wait(requests, [rank for rank, _ in pairs], patience)


def receive(waiter: Waiter, ranks: Sequence[int], patience: float) -> list[Any]:
    """A value from each of these ranks."""

    def filled(sizes: Sequence[int]) -> list[bytearray]:
        buffers = [bytearray(size) for size in sizes]
        pairs = [(r, piece) for r, b in zip(ranks, buffers, strict=True) for piece in _pieces(b)]
        requests = [waiter.comm.Irecv((piece, MPI.BYTE), rank, Tag.PARCEL) for rank, piece in pairs]
        waiter.wait(requests, [rank for rank, _ in pairs], patience)
        return buffers

    sizes = [int.from_bytes(size) for size in filled([8] * len(ranks))]
    return [pickle.loads(data) for data in filled(sizes)]


def _pieces(data: bytes | bytearray) -> list[memoryview]:
    return [memoryview(data)[piece] for piece in slices(len(data), PIECE_BYTES)]
