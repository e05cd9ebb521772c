"""What a group's codec provides: from an update to integer words, and from their sum to a mean.

The protocol does the rest. It adds a known word and the masks, packs the words, and sums them.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from hushgrad.base.buffers import F32, F64, Array
from hushgrad.codecs.base import Codec
from hushgrad.codecs.secure.lanes import Lane
from hushgrad.model.weights.layout import Layout


class GroupFrame(NamedTuple):
    """All that a group's codec knows of a round. Every party has the same."""

    layout: Layout
    seed: bytes
    parameters: bytes  # what the last sum led to, such as steps and bases; empty in a run's first round
    members: int  # the most payloads that a sum can hold
    quorum: int  # the fewest


class Decoded(NamedTuple):
    """The mean is `total / weight`."""

    total: F64  # flat, in wire order
    weight: float


class Scheme(Protocol):
    """A codec, worked out for one round.

    Words are one signed array for each lane, of the lane's `dtype`. A member's are small enough that the sum
    of `members` of them fits the lane's bits.
    """

    @property
    def lanes(self) -> tuple[Lane, ...]: ...

    def encode(self, update: Any, weight: float, pending: F32 | None) -> list[Array]:
        """A member's words, for what `Codec.read` returned.

        Under error feedback `pending` holds the coded tensors' residual plus `weight` times the update, all
        finite, and is left holding what the words do not carry.
        """

    def take_back(self, words: list[Array], residual: F32) -> None:
        """Add to `residual` what a member's own words carried, since no sum held them."""

    def decode(self, sums: list[Array], count: int) -> Decoded:
        """Read the sum of `count` members' words. Any words give finite values, or `MessageError`."""

    def next_parameters(self, sums: list[Array], count: int) -> bytes:
        """The `parameters` of the run's next round, for the same codec, layout and group."""


@dataclass(frozen=True)
class GroupCodec(Codec):
    """A codec of which the receiver can read only the sum over a group."""

    integer_valued = False  # the orthogonal mask has nothing to add to masks that cancel

    @abstractmethod
    def scheme(self, frame: GroupFrame) -> Scheme:
        """@private Raise `ValueError` for a model, a group or parameters that this codec cannot serve."""
