"""A round: the public facts that senders and the receiver must agree on."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self, cast

import msgspec

from hushgrad.base.buffers import F32, Buffer
from hushgrad.base.checks import whole_number_in
from hushgrad.base.files import PathLike, read_at_most
from hushgrad.base.framing import join_parts, split_parts
from hushgrad.base.markers import MARKER_BYTES, ROUND
from hushgrad.codecs.base import Codec, Frame, MessageCodec
from hushgrad.codecs.secure.base import GroupCodec, GroupFrame, Scheme
from hushgrad.codecs.secure.lanes import Lane, signed, unpack_words
from hushgrad.errors import MessageError, UpdateError
from hushgrad.model.weights.digest import ModelDigest
from hushgrad.model.weights.layout import MAX_SENT_VALUES, Layout, Names
from hushgrad.model.weights.pieces import MAX_PIECE_VALUES, PIECE_VALUES, Piece, cut_into_pieces, source_of
from hushgrad.privacy.ledger import Run
from hushgrad.protocol.formats import round_format
from hushgrad.protocol.formats.round_format import ID_BYTES, MAX_ROUND_BYTES, SEED_BYTES, Header, RoundNumber
from hushgrad.transport.envelope import ROUND_TAG_BYTES
from hushgrad.transport.group import Group
from hushgrad.transport.payload import LENGTH_BYTES

# One AEAD call takes less than 2 GiB.
MAX_PAYLOAD_BYTES = 2**31 - 2**11
# Each member sends a 1 here, so a sum in which the masks did not cancel shows itself.
CHECK_LANE = Lane(1, 64)
_PARAMETERS_LENGTH = 4


class _TooLarge(ValueError):
    """One payload cannot hold the model."""


class Succession(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a run's next round takes over from the last. All of it is public."""

    run: str
    number: RoundNumber
    group: str = ""  # the fingerprint of the group that `last_summed` is about
    last_summed: tuple[RoundNumber, ...] = ()
    description: str = ""  # a digest of the codec and layout that `parameters` are for
    parameters: bytes = b""


@dataclass(frozen=True)
class Round:
    """A codec's settings, a model's layout and a fresh public seed, in one run of training.

    The receiver makes a run's first round with `Round.open`, and each later one with `Receiver.next_round`.
    Senders get `bytes(round_)`, and read it with `Round.from_bytes`. A round holds nothing secret.

    Attributes:
        codec: The method and its settings.
        layout: The model's names, shapes and dtypes, and which tensors travel.
        seed: The public randomness that senders and the receiver share.
        run: The run that this round belongs to. `run.id` names it.
        number: How many rounds of the run came before this one.
        model: The digest of the weights that the round was opened from, if it records any.
        group: The group, under `Secure` and `SecureDP`.
        last_summed: For each member, the number of the last round whose sum held its message.
        parameters: What the last sum showed, such as steps and bases, which makes a group's messages small.
        piece_values: The most values in a piece, if the model travels in pieces.

    Example:
        >>> import numpy as np, hushgrad as hg
        >>> round_ = hg.Round.open(hg.Ternary(), like={"dense": np.ones((3, 2), np.float32)})
        >>> hg.Round.from_bytes(bytes(round_)) == round_
        True
    """

    codec: Codec
    layout: Layout = field(repr=False)
    seed: bytes = field(repr=False)
    run: Run = field(default_factory=lambda: Run("", standalone=True))
    number: int = 0
    model: ModelDigest | None = field(default=None, repr=False)
    group: Group | None = None
    last_summed: tuple[int, ...] = field(default=(), repr=False)
    parameters: bytes = field(default=b"", repr=False)
    piece_values: int | None = None

    def __post_init__(self) -> None:
        codec = checked_codec(self.codec)
        check_group(codec, self.group)
        if len(self.last_summed) != (len(self.group.members) if self.group else 0) or (
            self.parameters and not self.group
        ):
            raise ValueError("the round's account of earlier sums does not fit its group")
        codec.check(self.layout)
        if self.piece_values is not None:
            whole_number_in("`piece_values`", self.piece_values, 1, MAX_PIECE_VALUES)
            if codec.private:
                raise ValueError(f"the method {codec.name} clips a whole update, so it cannot work in pieces")
            if len(self._piece_parameters) != len(self.pieces):
                raise ValueError("the round's parameters do not fit its pieces")
        elif self.layout.size > MAX_SENT_VALUES or self.max_payload > MAX_PAYLOAD_BYTES:
            raise _TooLarge(
                f"under the method {codec.name} this model's messages could pass the limit of 2 GiB or "
                f"{MAX_SENT_VALUES:,} values; freeze some tensors"
            )

    @classmethod
    def open(
        cls,
        codec: Codec,
        like: Any,
        *,
        frozen: Names = (),
        exact: Names = (),
        tied: Mapping[str, str] | None = None,
        group: Group | None = None,
        run: str | None = None,
        after: "Round | Succession | None" = None,
        weights: Any = None,
        piece_values: int | None = None,
    ) -> Self:
        """Open the first round of a run.

        A sender drops its residual when a new run starts. Rounds that are opened one after another with
        neither `run` nor `after` count as one run, so such a loop keeps its error feedback.

        Args:
            codec: The method and its settings.
            like: The model, as a PyTorch module or as its weights. The round records their digest. An
                earlier round's `layout` also serves.
            frozen: Names or shell patterns of tensors that never travel.
            exact: The same, for tensors that travel uncompressed.
            tied: A copy's name for its source's, where the sharing of memory was lost, as in a file.
            group: The members, for `Secure` and `SecureDP`.
            run: A name for the run, in place of a random one. Rounds with one name are one run.
            after: Continue the run of this round, or of a `Receiver.succession()`, instead of starting one.
            weights: The weights to record, where `like` is a layout.
            piece_values: Send a larger model in pieces of at most so many values. By default that is done
                only where one message could not hold it. Private codecs cannot work in pieces.

        Raises:
            ValueError: The codec cannot serve this model or group, or a limit of size is passed.
            UpdateError: `like` is not a model's weights.
        """
        if not isinstance(like, Layout):
            layout = Layout.of(like, frozen, exact, tied)
            like, weights = layout, like if weights is None else weights
        elif frozen or exact or tied:
            raise ValueError("a layout already says which tensors are frozen, exact and tied")
        check_group(checked_codec(codec), group)
        like = codec.guard(like)
        if run is not None and (after is not None or not 0 < len(str(run)) <= 200):
            raise ValueError("`run` names a new run in 1 to 200 characters, and cannot go with `after`")
        last = after if after is None or isinstance(after, Succession) else checked_round(after).succession()
        standalone = run is None and last is None
        last = last or Succession(os.urandom(16).hex() if run is None else str(run), 0)
        same_group = group is not None and last.group == group.fingerprint
        summed = last.last_summed if same_group else (last.number - 1,) * len(group.members if group else ())
        most = None if piece_values is None or like.size <= piece_values else piece_values
        opened = partial(cls, codec, like, os.urandom(SEED_BYTES), Run(last.run, standalone), last.number)
        opened = partial(opened, group=group, last_summed=summed)

        def parameters(most: int | None) -> bytes:
            return last.parameters if same_group and last.description == _digest(codec, like, most) else b""

        try:
            round_ = opened(parameters=parameters(most), piece_values=most)
        except _TooLarge as error:
            if codec.private:
                raise ValueError(str(error)) from None
            round_ = opened(parameters=parameters(PIECE_VALUES), piece_values=PIECE_VALUES)
        # Hashing comes last, so that a model past a limit is refused at once. Meta tensors have no values.
        if weights is not None and not any(str(like.devices.get(e.name)) == "meta" for e in like.sent):
            object.__setattr__(round_, "model", ModelDigest.of(source_of(weights, like), like))
        bytes(round_)
        return round_

    @staticmethod
    def from_bytes(data: Buffer) -> "Round":
        """Read what `bytes(round_)` wrote, in any format version. The round decodes to NumPy.

        Args:
            data: The round's bytes.

        Raises:
            MessageError: The bytes are not a round, or are damaged.
        """
        with round_format.refusing_malformed():
            seed, header, parameters = round_format.split_round(data)
            codec, layout = round_format.read_description(memoryview(header.description))
            group = Group.from_fields(header.group) if header.group else None
            history = (header.run, header.number, header.model, group, header.last_summed, parameters)
            round_ = Round(codec, layout, seed, *history, header.piece_values)
        # The id covers the bytes as they came, in their own version.
        round_.__dict__["_bytes"] = bytes(data)
        return round_

    def __bytes__(self) -> bytes:
        return self._bytes

    @cached_property
    def _bytes(self) -> bytes:
        description = msgspec.Raw(round_format.describe(self.codec, self.layout))
        group = self.group.fields() if self.group else None
        header = Header(
            description, self.run, self.number, self.model, group, self.last_summed, self.piece_values
        )
        return round_format.write_round(self.seed, header, self.parameters)

    @cached_property
    def id(self) -> bytes:
        """The SHA-256 of the round, to which its messages and masks are bound."""
        return self._bytes[-ID_BYTES:]

    def check_weights(self, weights: Any) -> None:
        """Make sure that these are the weights that the round was opened from, if it records any.

        Args:
            weights: The model, as a PyTorch module or as its weights.

        Raises:
            UpdateError: They are not. An update from other weights, or added to them, gives a wrong model.
        """
        source = source_of(weights, self.layout)
        if self.model and ModelDigest.of(source, self.layout).sha256 != self.model.sha256:
            raise UpdateError("these are not the weights that the round was opened from")

    @cached_property
    def max_payload(self) -> int:
        """The most bytes that an encoded update of this round can take."""
        if self.pieces:
            if self.codec.name == "multilevel":
                from hushgrad.codecs.multilevel import MIN_BITS  # loads numba
                from hushgrad.protocol.sending.bit_shares import Share

                least = Share(MIN_BITS).max_payload(Layout("list", ())) + LENGTH_BYTES
                return cast(MessageCodec, self.codec).max_payload(self.layout) + least * len(self.pieces)
            return sum(self.piece(index).max_payload for index in range(len(self.pieces)))
        if isinstance(self.codec, MessageCodec):
            return LENGTH_BYTES + self.codec.max_payload(self.layout)
        return LENGTH_BYTES + sum(lane.nbytes for lane in self.lanes)

    def succession(
        self, summed: Sequence[bool] | None = None, parameters: Sequence[bytes] | None = None
    ) -> Succession:
        """@private `summed` says whose messages this round's sum held. Unless told, all are taken to be.

        `parameters` are each piece's for the next round, if they are to change.
        """
        if self.group is None:
            return Succession(self.run.id, self.number + 1)
        held = [True] * len(self.last_summed) if summed is None else summed
        following = self.parameters
        if parameters is not None:
            following = join_parts(parameters, _PARAMETERS_LENGTH) if self.pieces else b"".join(parameters)
        return Succession(
            self.run.id,
            self.number + 1,
            self.group.fingerprint,
            tuple(self.number if now else last for now, last in zip(held, self.last_summed, strict=True)),
            _digest(self.codec, self.layout, self.piece_values),
            following,
        )

    @cached_property
    def pieces(self) -> tuple[Piece, ...]:
        """@private Empty where the model travels whole."""
        return cut_into_pieces(self.layout, self.piece_values) if self.piece_values else ()

    def piece(self, index: int) -> "Round":
        """@private A piece as a round of its own. Its id starts as this round's does, and then differs."""
        if not self.pieces:
            return self
        digest = hashlib.sha256(b"piece" + index.to_bytes(4, "little") + self.id).digest()
        if (codec := self.codec).name == "multilevel":
            from hushgrad.codecs.multilevel import MAX_BITS  # loads numba
            from hushgrad.protocol.sending.bit_shares import Share

            codec = Share(MAX_BITS)
        history = (self.run, self.number, None, self.group, self.last_summed, self._piece_parameters[index])
        with round_format.refusing_malformed():
            piece = Round(codec, self.pieces[index].layout, digest, *history)
        piece.__dict__["id"] = self.id[:ROUND_TAG_BYTES] + digest[ROUND_TAG_BYTES:]
        return piece

    @cached_property
    def _piece_parameters(self) -> list[bytes]:
        parts = split_parts(self.parameters, _PARAMETERS_LENGTH, len(self.pieces))
        return list(map(bytes, parts)) or [b""] * len(self.pieces)

    @property
    def frame(self) -> Frame:
        """@private"""
        return Frame(self.layout, self.seed)

    def frame_for(self, codec: Codec) -> Frame:
        """@private The frame, for a side with the round's own settings."""
        self.require_codec(codec)
        if self.piece_values:
            raise ValueError("a round in pieces has no single payload; use a Sender and a Receiver")
        return self.frame

    def require_codec(self, codec: Codec) -> None:
        """@private Refuse a round of any settings but one's own: no server may weaken a sender's."""
        if codec is not self.codec and codec != self.codec:
            raise MessageError(f"the round asks for {self.codec}, but this side uses {codec}")

    def require_group(self, group: Group | None) -> None:
        """@private Refuse a round of any group but one's own copy."""
        if group != self.group:
            raise MessageError(f"the round is for another group: {self.group}, where this side has {group}")

    @cached_property
    def scheme(self) -> Scheme:
        """@private A group's codec, worked out for this round."""
        if not isinstance(self.codec, GroupCodec) or self.group is None:
            raise ValueError(f"the method {self.codec.name} has no group")
        sizes = len(self.group.members), self.group.quorum
        return self.codec.scheme(GroupFrame(self.layout, self.seed, self.parameters, *sizes))

    @cached_property
    def lanes(self) -> tuple[Lane, ...]:
        """@private The scheme's lanes, then the check."""
        return (*self.scheme.lanes, CHECK_LANE)

    def take_back(self, packed: Buffer, residual: F32) -> None:
        """@private Add to a member's residual what its own unmasked words carried."""
        self.scheme.take_back(signed(unpack_words(packed, self.lanes), self.lanes)[:-1], residual)


def _digest(codec: Codec, layout: Layout, piece_values: int | None) -> str:
    """Equal for two rounds exactly when the parameters of one fit the other."""
    sent = [(entry.name, entry.shape, entry.role) for entry in layout.sent]
    return hashlib.sha256(repr((codec, sent, piece_values)).encode()).hexdigest()[:32]


def check_group(codec: Codec, group: object) -> None:
    if group is not None and not isinstance(group, Group):
        raise ValueError(f"`group` must be a hushgrad.Group, not a {type(group).__name__}")
    if isinstance(codec, GroupCodec) and group is None:
        raise ValueError(f"the method {codec.name} needs a `group`")
    if group is not None and not isinstance(codec, GroupCodec):
        raise ValueError(f"the method {codec.name} shows the receiver each update, so it takes no `group`")


def checked_codec(codec: object) -> Codec:
    if not isinstance(codec, Codec):
        raise ValueError(f"expected a codec, such as hushgrad.Ternary(), not {codec!r}")
    return codec


def checked_round(round_: object) -> Round:
    if not isinstance(round_, Round):
        raise ValueError(f"expected a Round, not a {type(round_).__name__}; Round.from_bytes reads its bytes")
    return round_


def read_round(path: PathLike) -> Round:
    try:
        ROUND.check(read_at_most(path, MARKER_BYTES))  # before a large file of another kind is read
        return Round.from_bytes(read_at_most(path, MAX_ROUND_BYTES + 1))
    except MessageError as error:
        raise MessageError(f"{path}: {error}") from None
