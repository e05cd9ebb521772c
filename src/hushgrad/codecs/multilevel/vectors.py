"""Sparse integer vectors as bytes, under a fixed family of models, so that no table is sent."""

from functools import cache

import numpy as np

from hushgrad.arrays import F32, F64, I64, Array, Buffer
from hushgrad.kernels import ans
from hushgrad.kernels.ans import Sparse

# Each shape is the tail (1 + (linear * x + square * x^2) / 2^halvings) ^ -(2^halvings).
_SHAPES = [(1.0, 0.0, 1), (1.0, 0.0, 3), (1.0, 0.0, 10), (0.64, 0.22, 10)]


def _tails(linear: float, square: float, halvings: int) -> F64:
    """Only + * and / are used, which round alike on every machine."""
    scales = np.cumprod([0.125] + [1.25] * (ans.MODELS // len(_SHAPES) - 1))
    x = ans.EDGES / scales[:, None]
    tails: F64 = 1 / (1 + (linear * x + square * x * x) / 2**halvings)
    for _ in range(halvings):
        tails = np.where(tails > 1e-100, tails, 0)
        tails *= tails
    return tails


@cache
def frequencies() -> I64:
    """How many of the coder's states each model gives to each symbol: at least one."""
    tails = np.stack([_tails(*shape) for shape in _SHAPES], axis=1).reshape(ans.MODELS, -1)
    shares: I64 = np.maximum(np.rint((tails[:, :-1] - tails[:, 1:]) * ans.STATES), 1).astype(np.int64)
    shares[np.arange(ans.MODELS), shares.argmax(axis=1)] += ans.STATES - shares.sum(axis=1)
    return shares


@cache
def _tables() -> tuple[F32, Array, Array, Array]:
    costs = np.ascontiguousarray(-np.log2(frequencies().T / ans.STATES), np.float32)
    return costs, *ans.build_tables(frequencies())


def write_vectors(vectors: Sparse) -> tuple[bytes, I64]:
    """The stream, and how many of its bits each vector took."""
    stream, spent = ans.write_vectors(*vectors, *_tables()[:3])
    return stream.tobytes(), spent


def to_sparse(dense: list[Array]) -> Sparse:
    places = [np.flatnonzero(vector != 0) for vector in dense]
    counts = np.array([part.size for part in places], np.int64)
    integers = [vector[part] for vector, part in zip(dense, places, strict=True)]
    return Sparse(
        counts.cumsum() - counts,
        counts,
        np.concatenate(places, dtype=np.int32),
        np.concatenate(integers, dtype=np.int32),
    )


def to_dense(vectors: Sparse, index: int, length: int) -> ans.I32:
    stored = slice(vectors.begins[index], vectors.begins[index] + vectors.counts[index])
    dense = np.zeros(length, np.int32)
    dense[vectors.positions[stored]] = vectors.integers[stored]
    return dense


class Reader:
    """Reads fields in order. Past the end it finds zeros, so any bytes decode."""

    def __init__(self, data: Buffer) -> None:
        self._data = b"".join([data, bytes(ans.PADDING)])
        self._at = 0

    def take(self, count: int) -> bytes:
        self._at += count
        return self._data[self._at - count : self._at].ljust(count, b"\0")

    def vectors(self, lengths: I64) -> Sparse:
        data = np.frombuffer(self._data, np.uint8)
        begins, counts, positions, integers, self._at = ans.read_vectors(
            data, self._at, lengths, _tables()[3]
        )
        return Sparse(begins, counts, positions, integers)
