"""The client's side: encode, charge, mask, seal and sign."""

import threading
from contextlib import suppress
from typing import Any

import numpy as np

from hushgrad.arrays import F32
from hushgrad.checks import number_in
from hushgrad.codecs.base import Codec, PrivateCodec
from hushgrad.errors import ChannelError, StateError
from hushgrad.files import PathLike
from hushgrad.layout import Layout
from hushgrad.privacy.ledger import Ledger, fits
from hushgrad.round import Round, checked_round
from hushgrad.state import FolderStore, MemoryStore
from hushgrad.tensors import Values
from hushgrad.transport import envelope
from hushgrad.transport.channel import RuleChannel
from hushgrad.transport.keys import PublicKey, SecretKey, check_key
from hushgrad.transport.masks import Mask, Rule, checked_mask

MAX_BUDGET = 1e15


class Sender:
    """Turns one client's updates into messages, and holds its residual and privacy ledger.

    The rule that masks each message is sealed `to` the receiver's key, goes by `rule_channel` (a folder or an
    fsspec URL), or both. `budget` is the total epsilon, by default one report's; a `delta` lets more reports
    fit it. With `state` (a folder) the residual and the ledger outlive the process. `identity` signs.
    """

    def __init__(
        self,
        codec: Codec,
        to: PublicKey | None = None,
        rule_channel: PathLike | None = None,
        mask: Mask = "keystream",
        budget: float | None = None,
        delta: float = 0.0,
        state: PathLike | MemoryStore | None = None,
        identity: SecretKey | None = None,
    ) -> None:
        if not isinstance(codec, Codec):
            raise ValueError(f"expected a codec, such as hushgrad.Ternary(), not {codec!r}")
        if to is None and rule_channel is None:
            raise ValueError("a sender needs the receiver's public key (to), a rule_channel, or both")
        check_key("to", to, PublicKey)
        check_key("identity", identity, SecretKey)
        self._mask = checked_mask(mask, codec)
        self._codec, self._to, self._identity = codec, to, identity
        self._epsilon = codec.epsilon if isinstance(codec, PrivateCodec) else 0.0
        self._delta = number_in("delta", delta, 0, 0.5)
        if not self._epsilon and (budget is not None or delta):
            raise ValueError(f"the method {codec.name} gives no privacy, so it can keep no budget or delta")
        self._budget = self._epsilon if budget is None else number_in("budget", budget, 1e-6, MAX_BUDGET)
        self._channel = None if rule_channel is None else RuleChannel(rule_channel)
        self._store = _open_store(state)
        self._lock = threading.Lock()

    @property
    def codec(self) -> Codec:
        return self._codec

    @property
    def spent(self) -> float:
        """The total epsilon of the private reports released so far."""
        with self._lock:
            total = self._store.read_ledger().spent(self._delta)
        # Three reports of 0.1 have spent 0.3, not 0.30000000000000004.
        return min(total, self._budget) if fits(total, self._budget) else total

    def send(self, update: Any, round_: Round) -> bytes:
        """Answer a round, once. After any refusal the residual and the ledger are as they were."""
        checked_round(round_).require(self._codec)
        values = Values.of(update, round_.layout)
        rule, round_name = Rule.fresh(self._mask), _name(round_)
        published = False
        try:
            with self._lock, self._store.change(self._codec.residual_kind is not None) as state:
                if round_name in state.ledger.answered:
                    raise StateError("this sender has answered the round; resend gives that message again")
                self._check_room(state.ledger)
                residual = self._residual(state, round_.layout)
                # The rule goes first. It says nothing of the update, and if it cannot go, nothing is spent.
                front = self._deliver(rule, round_)
                published = self._channel is not None
                state.latest = message = self._message(values, round_, residual, rule, front)
                state.ledger.answered.add(round_name)
                if self._epsilon:
                    state.ledger.charge(self._epsilon)
                if residual is not None:
                    state.residual, state.ledger.residual_owner = residual, self._owner(round_.layout)
                published = False
        finally:
            if published and self._channel:
                with suppress(ChannelError):
                    self._channel.remove(round_.id, rule.name)
        return message

    def has_answered(self, round_: Round) -> bool:
        with self._lock:
            return _name(round_) in self._store.read_ledger().answered

    def check_budget(self) -> None:
        """Raise `BudgetExceeded` unless one more report fits: a look ahead, before the work of training."""
        with self._lock:
            self._check_room(self._store.read_ledger())

    def resend(self, round_: Round) -> bytes:
        """The latest message again, after a lost reply. It spends nothing."""
        with self._lock:
            latest = self._store.read_latest()
        if not latest or not checked_round(round_).id.startswith(envelope.Envelope.parse(latest).round_tag):
            raise StateError("this sender's latest message is not for this round, so it has none to resend")
        return latest

    def forget_residual(self) -> None:
        """Drop the residual, to go on with another model. The privacy spent stays on the ledger."""
        with self._lock, self._store.change(with_residual=False) as state:
            state.residual = state.ledger.residual_owner = None

    def _check_room(self, ledger: Ledger) -> None:
        if self._epsilon:
            ledger.check_room(self._epsilon, self._budget, self._delta)

    def _owner(self, layout: Layout) -> str:
        return f"{self._codec.residual_kind} {layout.fingerprint}"

    def _residual(self, state: MemoryStore, layout: Layout) -> F32 | None:
        if self._codec.residual_kind is None:
            return None
        if state.residual is None:
            return np.zeros(layout.coded_size, np.float32)
        if state.ledger.residual_owner != self._owner(layout) or state.residual.size != layout.coded_size:
            raise StateError(
                "the residual is from another model or another kind of method; drop it with "
                "forget_residual() (pack --forget-residual), which keeps the ledger"
            )
        return state.residual

    def _deliver(self, rule: Rule, round_: Round) -> bytes:
        """Send the rule on its way, and return the part of the message before the body."""
        signer = self._identity.public_key.signer if self._identity else b""
        header = envelope.write_header(round_.id, self._mask, bool(self._to), bool(self._channel), signer)
        carried = envelope.seal(rule, self._to, round_.id + header) if self._to else rule.secret
        if self._channel is None:
            return header + carried
        self._channel.put(round_.id, rule.name, carried)
        return header + rule.name

    def _message(
        self, values: Values, round_: Round, residual: F32 | None, rule: Rule, front: bytes
    ) -> bytes:
        body = rule.hide(self._codec.pack(values, round_, residual, rule.turn), round_.id + front)
        signature = envelope.sign(self._identity, round_.id, front, body) if self._identity else b""
        return b"".join([front, body, signature])


def _name(round_: Round) -> str:
    return checked_round(round_).id[:16].hex()


def _open_store(state: PathLike | MemoryStore | None) -> MemoryStore | FolderStore:
    if state is None:
        return MemoryStore()
    return state if isinstance(state, MemoryStore) else FolderStore(state)
