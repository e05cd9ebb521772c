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

# So many rows take a step together. They do not wait for each other, so the processor overlaps them.
TOGETHER = 256
# A row's bins then fit in a byte each.
MOST_EDGES = 254
# Several fits may go on side by side, each with bins of its own.
KEPT = 32
_codes: WeakKeyDictionary[Rows, dict[bytes, Array]] = WeakKeyDictionary()


class Binning:
    """A number has a bin up to each edge, one above them, and last one for gaps.

    Each listed category has a bin, and the last is for all others. Raises ValueError for unfit edges.
    """

    def __init__(self, preprocessor: Preprocessor, edges: Sequence[F64], most: int = MOST_EDGES) -> None:
        self.preprocessor, self.edges = preprocessor, edges
        if len(edges) != len(preprocessor.columns) or not _rise(edges, most):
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
            if len(kept) >= KEPT:
                kept.clear()
            kept[self.digest] = np.ascontiguousarray(self.located(rows))
        return kept[self.digest]


def _rise(edges: Sequence[F64], most: int) -> bool:
    if not all(each.dtype == np.float64 and each.ndim == 1 and len(each) <= most for each in edges):
        return False
    joined, columns = np.concatenate(edges), np.arange(len(edges)).repeat([len(each) for each in edges])
    return bool(np.isfinite(joined).all() and ((joined[1:] > joined[:-1]) | (np.diff(columns) > 0)).all())


@kernel
def _locate(values: F64, edges: F64, missing: int, codes: Array) -> None:
    """Bisection, of many rows abreast so that none waits. The edges are padded to a power of two."""
    below = np.empty(TOGETHER, np.uint32)
    for first in range(0, len(values), TOGETHER):
        some, step = values[first : first + TOGETHER], len(edges) // 2
        below[:] = 0
        while step:
            ahead = edges[step - 1 :]
            for row in range(len(some)):
                below[row] += step * (ahead[below[row]] < some[row])
            step //= 2
        for row in range(len(some)):
            codes[first + row] = below[row] if some[row] == some[row] else missing
