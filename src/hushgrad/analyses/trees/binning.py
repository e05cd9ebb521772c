"""The bins of a table's columns, and each row's place in them."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from hushgrad.base.buffers import F64, I64, Array
from hushgrad.base.jit import kernel
from hushgrad.data.preprocess.columns import NumberColumn
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.rows import Rows

# A row's bins then fit in a byte each.
MOST_EDGES = 254
# Several fits may go on side by side, each with bins of its own.
_KEPT = 32
_codes: WeakKeyDictionary[Rows, dict[bytes, Array]] = WeakKeyDictionary()


class Binning:
    """A number has a bin up to each edge, one above them, and last one for gaps.

    Each listed category has a bin, and the last is for all others. Raises ValueError for unfit edges.
    """

    def __init__(self, preprocessor: Preprocessor, edges: Sequence[F64], most: int = MOST_EDGES) -> None:
        self.preprocessor, self.edges = preprocessor, edges
        if len(edges) != len(preprocessor.columns) or not all(_rise(each, most) for each in edges):
            raise ValueError(f"each column needs at most {most:,} edges of bins, which are finite and rise")
        self.numeric = np.array([isinstance(column, NumberColumn) for column in preprocessor.columns])
        listed = [column.width for column in preprocessor.columns]
        self.sizes: I64 = np.where(self.numeric, [len(each) + 1 for each in edges], listed) + 1

    @cached_property
    def digest(self) -> bytes:
        content = [self.preprocessor.columns, [each.tobytes() for each in self.edges]]
        return hashlib.sha256(msgspec.msgpack.encode(content)).digest()

    def examples(self, column: int) -> F64:
        """A value in each bin, as `Preprocessor.values` would give it."""
        if not self.numeric[column]:
            return np.arange(self.sizes[column], dtype=np.float64)
        return np.append(self.edges[column], [np.finfo(np.float64).max, np.nan])

    def located(self, rows: Rows) -> Array:
        """Each row's bins, in an array of shape (rows, columns)."""
        values = self.preprocessor.values(rows)
        codes = np.empty(values.shape, np.uint8 if self.sizes.max() <= 256 else np.uint16, order="F")
        for column, edges in enumerate(self.edges):
            if self.numeric[column]:
                padded = np.append(edges, np.full(2 ** len(edges).bit_length() - len(edges), np.inf))
                _locate(np.ascontiguousarray(values[:, column]), padded, len(edges) + 1, codes[:, column])
            else:
                codes[:, column] = values[:, column]
        return codes

    def codes(self, rows: Rows) -> Array:
        """As `located`, with a row's bins side by side. They are kept for the next step."""
        kept = _codes.setdefault(rows, {})
        if self.digest not in kept:
            if len(kept) >= _KEPT:
                kept.clear()
            kept[self.digest] = np.ascontiguousarray(self.located(rows))
        return kept[self.digest]


def row_weights(rows: Rows) -> F64:
    """A person counts once, however many rows they have."""
    return np.asarray(1 / np.bincount(rows.persons)[rows.persons])


def _rise(edges: F64, most: int) -> bool:
    if edges.dtype != np.float64 or edges.ndim != 1 or len(edges) > most:
        return False
    return bool(np.isfinite(edges).all() and (edges[1:] > edges[:-1]).all())


@kernel
def _locate(values: F64, edges: F64, missing: int, codes: Array) -> None:
    """Bisection with no branch to mispredict. The edges are padded to a power of two."""
    for row in range(len(values)):
        value, below, step = values[row], np.uint64(0), np.uint64(len(edges) // 2)
        while step:
            below += step * np.uint64(edges[below + step - np.uint64(1)] < value)
            step >>= np.uint64(1)
        codes[row] = below if value == value else np.uint64(missing)
