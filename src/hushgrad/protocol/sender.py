"""The client's side. A send passes through the budget, error feedback, the codec and sealing."""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from hushgrad.base.buffers import Buffer
from hushgrad.base.checks import number_in
from hushgrad.base.files import PathLike
from hushgrad.codecs.base import Codec, MessageCodec
from hushgrad.codecs.compressor import Compressor
from hushgrad.errors import StateError
from hushgrad.model.weights.pieces import Source, source_of
from hushgrad.privacy.ledger import NAME_BYTES, Run
from hushgrad.protocol.formats.bundle import framed, fresh_head
from hushgrad.protocol.key_state import note_answer
from hushgrad.protocol.round import Round, check_group, checked_codec, checked_round
from hushgrad.protocol.sealing import Sealer
from hushgrad.protocol.sending.budget import Budget
from hushgrad.protocol.sending.feedback import Feedback
from hushgrad.protocol.sending.member import Member
from hushgrad.protocol.sending.residuals import Known, Residuals
from hushgrad.protocol.state import Memory, Record, Staged, piece_of
from hushgrad.protocol.state_folder import open_store
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey
from hushgrad.transport.masks import MaskKind
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload

# A weight multiplies float32 values, and is itself summed in fixed point.
MIN_MEMBER_WEIGHT, MAX_MEMBER_WEIGHT = 1e-6, 1e12


class Sender:
    """Turns one client's updates into messages, and holds its residual and its privacy ledger.

    Each message is masked by a fresh secret, its rule. The rule is sealed `to` the receiver's key, goes
    apart by `rule_channel`, or both.

    Args:
        codec: The method and its settings. A round that asks for any other is refused.
        to: The receiver's public key.
        rule_channel: A folder or an fsspec URL that carries the rules.
        mask: "keystream" or "orthogonal".
        budget: The total epsilon over all rounds and runs. By default it is the codec's own.
        delta: The total delta. Above 0, more of `Private`'s reports fit the budget. Under `SecureDP` the
            runs' deltas add up, and by default every run is admitted whose epsilon fits the budget.
        state: A folder, in which the ledger and the residual outlive the process, or `Memory()`. A budget
            and a group both need one.
        identity: The secret key that signs each message. A group's member needs one.
        group: This member's own copy of the group, for `Secure` and `SecureDP`.
        waive_privacy: Send with no privacy although the ledger holds private messages.

    Raises:
        ValueError: A setting is missing, out of range, or at odds with another.
        StateError: The state folder is damaged or cannot be used.

    Example:
        >>> import numpy as np, hushgrad as hg
        >>> codec, key, update = hg.Private(epsilon=2, clip=1), hg.SecretKey.generate(), np.ones(1000)
        >>> sender = hg.Sender(codec, to=key.public_key, budget=8, state=hg.Memory())
        >>> len(sender.send(update, hg.Round.open(codec, like=update))), sender.spent
        (185, 2.0)
    """

    def __init__(
        self,
        codec: Codec,
        to: PublicKey | None = None,
        rule_channel: PathLike | None = None,
        mask: MaskKind = "keystream",
        budget: float | None = None,
        delta: float = 0.0,
        state: PathLike | Memory | None = None,
        identity: SecretKey | None = None,
        *,
        group: Group | None = None,
        waive_privacy: bool = False,
    ) -> None:
        self._codec, self._group = checked_codec(codec), group
        self._sealer = Sealer(to, rule_channel, mask, identity)
        self._budget = Budget(codec, budget, delta, waive_privacy)
        if mask == "orthogonal" and not codec.integer_valued:
            raise ValueError(
                f"the orthogonal mask needs integers, and the method {codec.name} has none for it"
            )
        check_group(codec, group)
        self._member = Member(codec, group, identity, to) if group else None
        if state is None and (budget is not None or group):
            raise ValueError(
                f"a {'group' if group else 'budget'} needs a `state` that remembers what was sent: a folder, "
                "or hushgrad.Memory() for one that ends with the process"
            )
        self._store, self._state, self._identity = open_store(state), state, identity
        index = self._member.index if self._member else None
        self._residuals = Residuals(self._store, self._sealer.route, index)
        self._interrupted: Round | None = None

    @property
    def codec(self) -> Codec:
        """The method and its settings."""
        return self._codec

    @property
    def spent(self) -> float:
        """The total epsilon of the private messages so far, or infinity if others have left beside them.

        With a delta, the guarantee is the budget: this figure holds only if the number of rounds was not
        chosen from what the messages showed.
        """
        with self._store.locked():
            return self._budget.spent(self._store.load().ledger)

    @property
    def delta(self) -> float:
        """The delta that goes with the budget. Unless it was stated, it includes every run on the ledger."""
        with self._store.locked():
            return self._budget.delta(self._store.load().ledger)

    @property
    def unsent(self) -> float | None:
        """The share, in squared norm, of the latest update and the residual before it that is still unsent.

        Near 1 round after round, the model gets little of its updates: spend more bits. None before the first
        send, and where nothing is compressed.
        """
        if self._codec.private or self._codec.residual_kind is None:
            return None
        with self._store.locked():
            return self._residuals.unsent(self._store.load())

    def send(self, update: Any, round_: Round, weight: float = 1.0, *, label: str | None = None) -> bytes:
        """Answer a round, once. A send changes all of the sender's state or none of it.

        Args:
            update: The change to the weights, shaped like the round's model, or a `PerPerson`.
            round_: The round to answer.
            weight: Under `Secure`, this member's weight in the mean, such as its number of rows.
            label: A note to keep with the message, for `resend` to check.

        Returns:
            The sealed message for `Receiver.add`.

        Raises:
            UpdateError: The update does not fit the model, or holds NaN or infinity.
            MessageError: The round asks for another codec or another group.
            BudgetExceeded: The message would pass the budget.
            StateError: The round is already answered, or the state is damaged or does not allow it.
            ChannelError: The second channel cannot be reached. The call can be repeated.
        """
        message = self.answer(update, round_, weight, label=label)
        return self.resend(round_) if message is None else message

    def answer(
        self,
        update: Any,
        round_: Round,
        weight: float = 1.0,
        *,
        label: str | None = None,
        known: Known = "shapes",
    ) -> bytes | None:
        """@private `send`, but a message that only the state holds is left there, for `stored_message`.

        `update` may be a `Source`.
        """
        checked_round(round_).require_codec(self._codec)
        round_.require_group(self._group)
        weight, values = self._checked(weight), self._read(update, round_)
        if self._interrupted and round_ == self._interrupted and self.has_answered(round_):
            self._interrupted = None
            return None
        try:
            return self._send(values, round_, weight, label, known)
        except KeyboardInterrupt:
            # If this came just after the commit, repeating the call must still give the message.
            self._interrupted = round_
            raise

    def has_answered(self, round_: Round) -> bool:
        """Whether a message for this round has been made.

        Args:
            round_: The round to look up.
        """
        with self._store.locked():
            return self._store.load().ledger.has_answered(_name(round_))

    def check_budget(self, round_: Round | None = None) -> None:
        """Look ahead, before the work of training: raise as `send` would if the ledger has no room.

        Args:
            round_: The round to be answered. Under `SecureDP`, the default is one more of the latest run.
        """
        with self._store.locked():
            ledger = self._store.load().ledger
        latest = ledger.reservations[-1].run if ledger.reservations else Run("")
        self._budget.charge(ledger, checked_round(round_).run if round_ else latest)

    def resend(self, round_: Round, *, label: str | None = None) -> bytes:
        """The latest message again, after a lost reply. It spends nothing.

        Args:
            round_: The round that it answered.
            label: If given, the label that it must have been sent with.

        Raises:
            StateError: That message is for another round or receiver, or from another identity, or it was
                sent with a label other than the one given.
        """
        return b"".join(self.stored_message(round_, label))

    def stored_message(self, round_: Round, label: str | None = None) -> Iterator[Buffer]:
        """@private The bytes of `resend`, with one piece in memory at a time."""
        with self._store.locked():
            record, start = self._store.load(), self._store.read("message")
            if record.route not in (None, self._sealer.route):
                raise StateError(
                    "this state's latest message is for another receiver, or from another identity"
                )
            first = self._store.read(piece_of("message", 0)) if checked_round(round_).pieces else start
            if start is None or first is None or not self._sealer.sealed(first.data, round_.id):
                raise StateError(
                    "this sender's latest message is not for this round, so it has none to resend"
                )
            if label and record.label not in (None, label):
                raise StateError("this state's latest message was made from another update")
            yield from framed(start.data, map(self._stored_piece, range(len(round_.pieces))))

    def _stored_piece(self, index: int) -> Buffer:
        if (piece := self._store.read(piece_of("message", index))) is None:
            raise StateError("a piece of this state's latest message is missing")
        return piece.data

    def forget_residual(self) -> None:
        """Drop every residual that the state holds. The privacy spent stays on the ledger."""
        with self._store.locked():
            self._residuals.forget(self._store.load())

    def _checked(self, weight: float) -> float:
        weight = number_in("a member's weight", weight, MIN_MEMBER_WEIGHT, MAX_MEMBER_WEIGHT)
        if weight != 1 and self._codec.private:
            raise ValueError(f"the method {self._codec.name} sends no weight, as a count of rows is private")
        if weight != 1 and not self._member:
            raise ValueError(f"under the method {self._codec.name}, give the weight to Receiver.add")
        return weight

    def _read(self, update: Any, round_: Round) -> Any:
        if round_.pieces:
            return source_of(update, round_.layout)
        return self._codec.read(
            update.whole(round_.layout) if isinstance(update, Source) else update, round_.layout
        )

    def _send(
        self, values: Any, round_: Round, weight: float, label: str | None, known: Known
    ) -> bytes | None:
        with self._store.locked():
            record = self._store.load()
            if record.ledger.has_answered(_name(round_)):
                raise StateError("this sender has answered the round; `resend` gives that message again")
            ledger = self._budget.charge(record.ledger, round_.run).answering(_name(round_))
            record = replace(record, ledger=ledger, route=self._sealer.route, label=label)
            try:
                return self._commit(record, values, round_, weight, known)
            except BaseException:
                self._store.tidy()
                raise

    def _commit(
        self, record: Record, update: Any, round_: Round, weight: float, known: Known
    ) -> bytes | None:
        """Each piece is sent as a round of its own would be. All are staged, and then committed at once."""
        codec, pieces, shares = self._codec, round_.pieces, None
        feedback = Feedback(self._residuals, record, round_, known) if codec.residual_kind else None
        # Where every value travels exactly, no residual is left to store.
        keeping = feedback if round_.layout.coded_size else None
        if pieces and feedback and isinstance(codec, Compressor) and codec.name == "multilevel":
            from hushgrad.protocol.sending.bit_shares import Shares  # loads numba

            shares = Shares(codec.max_compressed(round_.layout), pieces, update, feedback.variances)

        def pack(index: int, own: Round, mask: OrthogonalMask | None) -> Payload:
            values, words = pieces[index].read(update) if pieces else update, None
            pending = feedback.take_in(values, weight) if feedback else None
            if self._member:
                payload, words = self._member.pack(values, own, weight, pending)
            else:
                coder = shares.codec_for(index) if shares else cast(MessageCodec, codec)
                payload = coder.pack(values, own.frame, pending, mask)
            if shares:
                shares.spend(payload)
            if keeping and pending:
                keeping.stage(pending, words)
            return payload

        parts: dict[str, Staged] = {"message": (head := fresh_head(len(pieces)))}
        for index in range(len(pieces) or 1):
            own, part = round_.piece(index), piece_of("message", index if pieces else None)
            message = self._sealer.seal(own.id + head, partial(pack, index, own))
            parts[part] = self._store.stage(part, message)
        if self._identity:
            note_answer(self._state, self._identity.public_key)
        (keeping or self._store).commit(record, parts)
        return None if pieces else message


def _name(round_: Round) -> bytes:
    return checked_round(round_).id[:NAME_BYTES]
