"""What the lossy codecs share: error feedback, and sending BatchNorm statistics exactly."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from hushgrad.base.buffers import F64, joined
from hushgrad.codecs.base import Frame, MessageCodec, Sum
from hushgrad.codecs.pending import Pending
from hushgrad.codecs.plain import add_exactly, read_exactly, write_exactly
from hushgrad.errors import MessageError
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import Values
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload


@dataclass(frozen=True)
class Compressor(MessageCodec):
    """A biased codec. What it leaves out stays in the residual, and goes with the next update."""

    residual_kind = "feedback"

    @abstractmethod
    def write(self, pending: Pending, layout: Layout, orthogonal: OrthogonalMask | None) -> Payload:
        """@private Encode the coded tensors, leaving in `pending` what was not sent."""

    @abstractmethod
    def expand(
        self, payload: Payload, layout: Layout, orthogonal: OrthogonalMask | None, total: F64, weight: float
    ) -> None:
        """@private Add `weight` times the values to `total`, or raise `MessageError` and add nothing."""

    @abstractmethod
    def max_compressed(self, layout: Layout) -> int:
        """@private"""

    def max_payload(self, layout: Layout) -> int:
        return layout.exact_bytes + self.max_compressed(layout)

    def pack(
        self, values: Values, frame: Frame, pending: Pending | None, orthogonal: OrthogonalMask | None
    ) -> Payload:
        layout = frame.layout
        if pending is None:
            zeros = np.zeros(layout.coded_size, np.float32)
            pending = self.take_in(values, zeros, 1.0, np.empty_like(zeros))
        exact = write_exactly(Values(layout.exact_part, values.arrays[len(layout.coded) :]))
        if not layout.coded_size:
            return Payload(exact)
        hidden, integers = self.write(pending, layout, orthogonal)
        return Payload(joined([exact, hidden]), integers)

    def new_sum(self, frame: Frame) -> Sum:
        return _CompressedSum(self, frame.layout)


class _CompressedSum:
    def __init__(self, codec: Compressor, layout: Layout) -> None:
        self._codec, self._layout = codec, layout
        self._total = np.zeros(layout.size)

    def add(self, payload: Payload, weight: float, orthogonal: OrthogonalMask | None) -> None:
        layout, hidden = self._layout, memoryview(payload.hidden)
        exact = read_exactly(hidden[: layout.exact_bytes], layout.exact_part) if layout.exact else None
        coded = Payload(hidden[layout.exact_bytes :], payload.integers)
        if layout.coded_size:
            self._codec.expand(coded, layout, orthogonal, self._total[: layout.coded_size], weight)
        elif any(map(len, coded)):
            raise MessageError("the payload's length does not fit the model")
        if exact:
            add_exactly(self._total[layout.coded_size :], exact, weight)

    def total(self) -> F64:
        return self._total
