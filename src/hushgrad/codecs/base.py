"""What every codec provides."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

from hushgrad.arrays import F32, F64, Buffer, joined
from hushgrad.checks import number_in
from hushgrad.errors import MessageError
from hushgrad.framing import take_part
from hushgrad.layout import Layout
from hushgrad.tensors import MAX_MAGNITUDE, Values, restore
from hushgrad.turn import Turn

if TYPE_CHECKING:
    from hushgrad.round import Round

LENGTH_BYTES = 4
MIN_EPSILON, MAX_EPSILON = 1e-6, 1e4


class Payload(NamedTuple):
    """An encoded update. Every mask encrypts `hidden`; the orthogonal one shows the turned `integers`."""

    hidden: Buffer
    integers: Buffer = b""

    def framed(self) -> Buffer:
        return joined([len(self.hidden).to_bytes(LENGTH_BYTES, "little"), *self])

    def __bytes__(self) -> bytes:
        return bytes(self.framed())

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        return cls(*take_part(data, LENGTH_BYTES))


class Sum(Protocol):
    """A running weighted sum of one round's payloads."""

    def add(self, payload: Payload, weight: float, turn: Turn | None) -> None:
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

    def check(self, layout: Layout) -> None:  # noqa: B027
        """Raise `ValueError` if this codec cannot serve the model."""

    @abstractmethod
    def max_payload(self, layout: Layout) -> int:
        """The most bytes that a payload's two parts take together, under either mask."""

    @abstractmethod
    def pack(self, values: Values, round_: "Round", residual: F32 | None, turn: Turn | None) -> Payload:
        """Encode, and update `residual` in place. A refusal leaves it unchanged."""

    @abstractmethod
    def new_sum(self, round_: "Round") -> Sum: ...

    def encode(self, update: Any, round_: "Round") -> bytes:
        """The codec alone: no residual, no ledger and no mask. For study and benchmarks."""
        round_.require(self)
        return bytes(self.pack(Values.of(update, round_.layout), round_, None, None))

    def decode(self, payload: Buffer, round_: "Round") -> Any:
        """The update that `payload` stands for, shaped like the round's model."""
        round_.require(self)
        if len(payload) > round_.max_payload:
            raise MessageError("the payload is larger than any that this round can have")
        decoded = self.new_sum(round_)
        decoded.add(Payload.from_bytes(payload), 1.0, None)
        return restore(decoded.total(), round_.layout)


@dataclass(frozen=True)
class PrivateCodec(Codec):
    """A codec whose every report is `epsilon`-locally private, after clipping to norm `clip`."""

    epsilon: float
    clip: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "epsilon", number_in("epsilon", self.epsilon, MIN_EPSILON, MAX_EPSILON))
        object.__setattr__(self, "clip", number_in("clip", self.clip, 1 / MAX_MAGNITUDE, MAX_MAGNITUDE))

    def check(self, layout: Layout) -> None:
        if layout.exact:
            raise ValueError(
                f"{layout.exact[0].name!r} must travel exactly, as BatchNorm statistics do (noise can turn a "
                f"variance negative), which the method {self.name} cannot allow; use GroupNorm or LayerNorm "
                "for that layer, or declare its statistics frozen"
            )
