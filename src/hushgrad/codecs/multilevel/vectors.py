"""Sparse integer vectors as bytes, under a fixed family of models, so that no table is sent."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from hushgrad.base.buffers import F32, F64, I32, I64, Array, Buffer
from hushgrad.codecs.multilevel import ans
from hushgrad.codecs.multilevel.ans import Sparse

_SHAPES = [(1.0, 0.0, 1, 4 * ans.LIMIT), (1.0, 0.0, 3, 256), (1.0, 0.0, 10, 24), (0.64, 0.22, 10, 12)]
"""Four distributions, as the arguments of `_shares`: two power laws, a geometric and a half-Gaussian one."""


def _shares(linear: float, square: float, halvings: int, reach: float) -> F64:
    """The states that each symbol gets, at each of 64 scales.

    The chance of reaching `x` scales is `(1 + (linear * x + square * x^2) / 2^halvings) ^ -(2^halvings)`.
    Numbers past `reach` times (scale + 1/4) have no symbol, which keeps the rest cheap.
    Only + * and / are used, which round alike on every machine.
    """
    scales = np.cumprod([0.125] + [1.25] * 63)[:, None]
    x = ans.EDGES / scales
    tails = 1 / (1 + (linear * x + square * x * x) / 2**halvings)
    for _ in range(halvings):
        tails = np.square(np.where(tails > 1e-100, tails, 0))
    shares = np.maximum(np.rint((tails[:, :-1] - tails[:, 1:]) * ans.STATES), 1)
    return np.where(ans.EDGES[:-1] <= reach * (scales + 0.25), shares, 0)


@cache
def frequencies() -> I64:
    """How many of the coder's states each model gives to each symbol."""
    shares = np.concatenate([_shares(*shape) for shape in _SHAPES]).astype(np.int64)
    shares[np.arange(ans.MODELS), shares.argmax(axis=1)] += ans.STATES - shares.sum(axis=1)
    return shares


@cache
def _tables() -> tuple[F32, I32, I32]:
    shares = frequencies().T / ans.STATES
    costs = np.where(shares > 0, -np.log2(shares + 1e-30), np.inf).astype(np.float32, order="C")
    return costs, *ans.build_tables(frequencies())


def write_vectors(vectors: Sparse) -> bytes:
    costs, writing, _ = _tables()
    return ans.write_vectors(vectors, costs, writing).tobytes()


def to_sparse(dense: list[Array]) -> Sparse:
    positions = [np.flatnonzero(vector != 0) for vector in dense]
    return _joined(positions, [vector[part] for vector, part in zip(dense, positions, strict=True)])


def to_dense(vectors: Sparse, index: int, length: int) -> I32:
    (positions, integers), dense = _entries(vectors, index), np.zeros(length, np.int32)
    dense[positions] = integers
    return dense


def spliced(head: Sparse, tail: Sparse, cuts: I64) -> tuple[Sparse, I64]:
    """Each vector as in `head` before its cut and as in `tail` from there, and the counts from `head`."""
    parts, leading = [], []
    for index, cut in enumerate(cuts.astype(np.int32)):
        first, second = _entries(head, index), _entries(tail, index)
        end, begin = first[0].searchsorted(cut), second[0].searchsorted(cut)
        parts.append([np.concatenate([a[:end], b[begin:]]) for a, b in zip(first, second, strict=True)])
        leading.append(end)
    return _joined(*zip(*parts, strict=True)), np.array(leading, np.int64)


def _entries(vectors: Sparse, index: int) -> tuple[I32, I32]:
    stored = slice(vectors.begins[index], vectors.begins[index] + vectors.counts[index])
    return vectors.positions[stored], vectors.integers[stored]


def _joined(positions: Sequence[Array], integers: Sequence[Array]) -> Sparse:
    counts = np.array([part.size for part in positions], np.int64)
    entries = (np.concatenate(parts, dtype=np.int32) for parts in (positions, integers))
    return Sparse(counts.cumsum() - counts, counts, *entries)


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
        vectors, self._at = ans.read_vectors(data, self._at, lengths, _tables()[2])
        return Sparse(*vectors)
