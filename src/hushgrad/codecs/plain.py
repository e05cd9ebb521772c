"""No compression: every tensor travels in its own dtype."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushgrad.base.buffers import F64, Array, Buffer, joined, raw_bytes
from hushgrad.base.dense_passes import add_scaled
from hushgrad.codecs.base import Frame, MessageCodec, Sum
from hushgrad.codecs.pending import Pending
from hushgrad.errors import MessageError, UpdateError
from hushgrad.model.weights.arrays import FLOATS, numpy_dtype
from hushgrad.model.weights.halves import as_float32
from hushgrad.model.weights.layout import Entry, Layout
from hushgrad.model.weights.values import Values
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload


@dataclass(frozen=True)
class Plain(MessageCodec):
    """No compression: lossless, and still masked and sealed by a `Sender`. It has no settings.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> codec, update = hg.Plain(), np.array([0.1, -2.0])
        >>> round_ = hg.Round.open(codec, like=update)
        >>> codec.decode(codec.encode(update, round_), round_)
        array([ 0.1, -2. ])
    """

    name = "plain"
    integer_valued = False

    def max_payload(self, layout: Layout) -> int:
        return sum(entry.nbytes for entry in layout.sent)

    def pack(
        self, values: Values, frame: Frame, pending: Pending | None, orthogonal: OrthogonalMask | None
    ) -> Payload:
        values.check()
        return Payload(write_exactly(values))

    def new_sum(self, frame: Frame) -> Sum:
        return _PlainSum(frame.layout)


class _PlainSum:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._total = np.zeros(layout.size)

    def add(self, payload: Payload, weight: float, orthogonal: OrthogonalMask | None) -> None:
        if len(payload.integers):
            raise MessageError("a plain payload has no integers")
        add_exactly(self._total, read_exactly(payload.hidden, self._layout), weight)

    def total(self) -> F64:
        return self._total


def write_exactly(values: Values) -> Buffer:
    """Checked values, one tensor after another, in the model's dtypes."""
    return joined(list(map(_in_model_dtype, values.arrays, values.layout.sent)))


def _in_model_dtype(array: Array, entry: Entry) -> memoryview:
    dtype = numpy_dtype(entry.dtype)
    if array.dtype != dtype and array.size and float(np.abs(array).max()) > FLOATS[entry.dtype]:
        raise UpdateError(f"the tensor {entry.name!r} holds a value too large for the model's {entry.dtype}")
    return raw_bytes(array.astype(dtype, copy=False))


def read_exactly(data: Buffer, layout: Layout) -> Values:
    """The inverse of `write_exactly`, refusing what no sender writes."""
    arrays = split_arrays(data, layout.sent)
    values = Values(layout, arrays)
    try:
        values.check()
    except UpdateError as error:
        raise MessageError(f"in the payload, {error}") from None
    return values


def split_arrays(data: Buffer, entries: Sequence[Entry]) -> list[Array]:
    """Views of the arrays that lie one after another in `data`."""
    if len(data) != sum(entry.nbytes for entry in entries):
        raise MessageError("the payload's length does not fit the model")
    arrays, offset = [], 0
    for entry in entries:
        arrays.append(np.ndarray(entry.shape, numpy_dtype(entry.dtype), data, offset))
        offset += entry.nbytes
    return arrays


def add_exactly(total: F64, values: Values, weight: float) -> None:
    for array, start in zip(values.arrays, values.layout.bounds.tolist(), strict=False):
        # Float32 holds the narrower dtypes exactly, and the kernel takes no other.
        flat = array.ravel() if array.itemsize >= 4 else as_float32(array.ravel())
        add_scaled(total, start, flat, weight)
