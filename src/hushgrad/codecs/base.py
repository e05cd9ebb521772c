"""What every codec provides."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

from hushgrad.base.buffers import F32, F64, Buffer
from hushgrad.base.checks import number_in
from hushgrad.codecs.pending import Pending, accumulate
from hushgrad.errors import MessageError
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import MAX_MAGNITUDE, Values, check_constants, restore
from hushgrad.privacy.ledger import Charge
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import LENGTH_BYTES, Payload

MIN_EPSILON, MAX_EPSILON = 1e-6, 1e4


class Frame(NamedTuple):
    """All that a codec knows of a round: the model's layout and the public seed."""

    layout: Layout
    seed: bytes


class HasFrame(Protocol):
    """A round, as users hand it to `encode` and `decode`."""

    def frame_for(self, codec: "Codec") -> Frame: ...


class Sum(Protocol):
    """A running weighted sum of one round's payloads."""

    def add(self, payload: Payload, weight: float, orthogonal: OrthogonalMask | None) -> None:
        """Add a payload, or raise `MessageError` and stay unchanged."""

    def total(self) -> F64:
        """The flat sum so far. Callers do not write to it."""


@dataclass(frozen=True)
class Codec(ABC):
    """A method and its settings. It holds no state."""

    name: ClassVar[str]
    integer_valued: ClassVar[bool] = True
    # Codecs of one kind can take over each other's residual. None keeps no residual.
    residual_kind: ClassVar[str | None] = None

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def private(self) -> bool:
        """Whether a message spends an epsilon."""
        return hasattr(self, "epsilon")

    @cached_property
    def charge(self) -> Charge | None:
        """What one message costs a sender's ledger, or None if it gives no privacy."""
        if not self.private:
            return None
        return Charge(**{name: getattr(self, name) for name in Charge._fields if hasattr(self, name)})

    def read(self, update: Any, layout: Layout) -> Any:
        """@private Match an update to the model, or raise `UpdateError`."""
        values = Values.of(update, layout)
        check_constants(update, layout)
        return values

    def take_in(self, values: Values, residual: F32, weight: float, out: F32) -> Pending:
        """@private Write to `out` what is waiting to be sent. The `residual` is only read."""
        return accumulate(values, residual, weight, out)

    def noise_variance(self, size: int) -> float:
        """@private What one message's privacy noise adds to each of the `size` values of the sum."""
        return 0.0

    def guard(self, layout: Layout) -> Layout:
        """@private The layout to use. A compressor leaves fragile tensors alone; a private method cannot."""
        return (
            layout.at_rest().guarded(False)
            if self.private
            else layout.guarded(self.residual_kind is not None)
        )

    def check(self, layout: Layout) -> None:  # noqa: B027
        """@private Raise `ValueError` if this codec cannot serve the model."""


@dataclass(frozen=True)
class MessageCodec(Codec):
    """A codec whose messages the receiver decodes one by one."""

    @abstractmethod
    def max_payload(self, layout: Layout) -> int:
        """@private The most bytes that a payload's two parts take together, under either mask."""

    @abstractmethod
    def pack(
        self, values: Values, frame: Frame, pending: Pending | None, orthogonal: OrthogonalMask | None
    ) -> Payload:
        """@private Encode. `pending` is what `take_in` gave, and is left holding the next residual."""

    @abstractmethod
    def new_sum(self, frame: Frame) -> Sum:
        """@private"""

    def encode(self, update: Any, round_: HasFrame) -> bytes:
        """The codec alone: no residual, no ledger and no mask. For study and benchmarks.

        Args:
            update: The change to the weights, shaped like the round's model.
            round_: A round that was opened with this codec.
        """
        frame = round_.frame_for(self)
        return bytes(self.pack(Values.of(update, frame.layout), frame, None, None))

    def decode(self, payload: Buffer, round_: HasFrame) -> Any:
        """The update that `payload` stands for, shaped like the round's model.

        Args:
            payload: What `encode` returned.
            round_: The round that it was encoded for.
        """
        frame = round_.frame_for(self)
        if len(payload) > LENGTH_BYTES + self.max_payload(frame.layout):
            raise MessageError("the payload is larger than any that this round can have")
        decoded = self.new_sum(frame)
        decoded.add(Payload.from_bytes(payload), 1.0, None)
        return restore(decoded.total(), frame.layout)


@dataclass(frozen=True)
class PrivateCodec(MessageCodec):
    """A codec whose every report is `epsilon`-locally private, after clipping to norm `clip`."""

    epsilon: float
    clip: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "epsilon", number_in("epsilon", self.epsilon, MIN_EPSILON, MAX_EPSILON))
        object.__setattr__(self, "clip", number_in("clip", self.clip, 1 / MAX_MAGNITUDE, MAX_MAGNITUDE))

    @abstractmethod
    def expected_error(self, size: int) -> float:
        """The mean squared error of one report on an update of `size` values and norm `clip`."""

    def noise_variance(self, size: int) -> float:
        return self.expected_error(size) / size

    def check(self, layout: Layout) -> None:
        refuse_exact(layout, self.name)


def refuse_exact(layout: Layout, method: str) -> None:
    """Raise `ValueError` if the model has a tensor that a `method` which adds noise cannot send."""
    if layout.exact:
        raise ValueError(
            f"{layout.exact[0].name!r} must travel exactly, as BatchNorm statistics do (noise can turn a "
            f"variance negative), which the method {method} cannot allow; use GroupNorm or LayerNorm "
            "for that layer, put it in eval mode, or declare its statistics frozen"
        )
