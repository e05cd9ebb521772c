"""The client's side: encode, charge, mask, seal and sign."""

import threading
from typing import Any

from hushgrad.base.checks import number_in
from hushgrad.base.files import PathLike
from hushgrad.codecs.base import Codec, PrivateCodec
from hushgrad.errors import StateError
from hushgrad.model.values import Values
from hushgrad.privacy.ledger import Ledger, fits
from hushgrad.protocol.feedback import keep_residual, residual_for
from hushgrad.protocol.round import Round, checked_round
from hushgrad.protocol.sealing import Sealer
from hushgrad.protocol.state import FolderStore, MemoryStore
from hushgrad.transport import envelope
from hushgrad.transport.keys import PublicKey, SecretKey
from hushgrad.transport.masks import MaskKind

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
        mask: MaskKind = "keystream",
        budget: float | None = None,
        delta: float = 0.0,
        state: PathLike | MemoryStore | None = None,
        identity: SecretKey | None = None,
    ) -> None:
        if not isinstance(codec, Codec):
            raise ValueError(f"expected a codec, such as hushgrad.Ternary(), not {codec!r}")
        self._codec, self._sealer = codec, Sealer(to, rule_channel, mask, identity)
        if mask == "orthogonal" and not codec.integer_valued:
            raise ValueError(f"the orthogonal mask needs integers, and the method {codec.name} sends floats")
        self._epsilon = codec.epsilon if isinstance(codec, PrivateCodec) else 0.0
        self._delta = number_in("delta", delta, 0, 0.5)
        if not self._epsilon and (budget is not None or delta):
            raise ValueError(f"the method {codec.name} gives no privacy, so it can keep no budget or delta")
        self._budget = self._epsilon if budget is None else number_in("budget", budget, 1e-6, MAX_BUDGET)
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
        frame = checked_round(round_).frame_for(self._codec)
        values = Values.of(update, frame.layout)
        with self._lock, self._store.change(self._codec.residual_kind is not None) as state:
            if _name(round_) in state.ledger.answered:
                raise StateError("this sender has answered the round; resend gives that message again")
            self._check_room(state.ledger)
            residual = residual_for(state, round_)
            message = self._sealer.seal(
                round_.id, lambda mask: self._codec.pack(values, frame, residual, mask)
            )
            state.latest = message
            state.ledger.answered.add(_name(round_))
            if self._epsilon:
                state.ledger.charge(self._epsilon)
            keep_residual(state, round_, residual)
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


def _name(round_: Round) -> str:
    return checked_round(round_).id[:16].hex()


def _open_store(state: PathLike | MemoryStore | None) -> MemoryStore | FolderStore:
    if state is None:
        return MemoryStore()
    return state if isinstance(state, MemoryStore) else FolderStore(state)
