"""A simulation's clients, with their keys, residuals and ledgers in memory."""

import hashlib
from collections.abc import Callable

import msgspec

from hushgrad.analyses.analysis import Weights
from hushgrad.codecs.base import Codec
from hushgrad.errors import MessageError
from hushgrad.federation.agreement import Agreement, LedgerName
from hushgrad.federation.state_file import stored, under
from hushgrad.protocol.keeper import Keeper
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender
from hushgrad.protocol.state import Memory
from hushgrad.transport.keys import SecretKey


def simulated_key(secret: bytes, party: int | str) -> SecretKey:
    return SecretKey(hashlib.sha512(secret + str(party).encode()).digest())


class SimulatedClients:
    """`state` is what an earlier one's `state()` gave."""

    def __init__(self, agreement: Agreement, secret: bytes, state: Weights) -> None:
        self._agreement, self._secret = agreement, secret
        exported: dict[int, Weights] = {}
        for name, array in state.items():
            if name.startswith("client/"):
                _, client, own = name.split("/", 2)
                exported.setdefault(int(client), {})[own] = array
        self._stores = {client: Memory.restore(parts) for client, parts in exported.items()}
        self._senders: dict[int, Sender] = {}
        # A private client that has sent its last message shrinks to one line of text.
        self._closed_ledgers = bytearray(state["closed_ledgers"].tobytes() if state else b"")
        self._leaving: tuple[int, Memory] | None = None

    def among(self, cohort: range) -> dict[int, int]:
        return {client: client for client in cohort}

    def admit(self, start: str, round_: Round, sender: Callable[[], Sender]) -> None:
        """A round is answered afresh after a restart, as nothing of the lost one was written or shown."""

    def sender(self, client: int, codec: Codec, ledger: LedgerName, returning: bool) -> Sender:
        if ledger == "test":
            return self._new_sender(client, codec, Memory())
        self._close_ledger()
        store, sender = self._stores.pop(client, None) or Memory(), self._senders.pop(client, None)
        if sender is None or sender.codec != codec:
            sender = self._new_sender(client, codec, store)
        if returning:
            self._stores[client], self._senders[client] = store, sender
        elif codec.private:
            self._leaving = client, store
        return sender

    def keeper(self) -> Keeper:
        raise MessageError("a simulation has no keepers")

    def state(self) -> Weights:
        self._close_ledger()
        state = {"closed_ledgers": stored(bytes(self._closed_ledgers))}
        for client, store in self._stores.items():
            # The open round is answered afresh, so the latest message is of no more use.
            state |= under(f"client/{client}", {n: a for n, a in store.export().items() if n != "message"})
        return state

    def _new_sender(self, client: int, codec: Codec, store: Memory) -> Sender:
        agreement, group = self._agreement, self._agreement.group
        identity, delta = (
            (simulated_key(self._secret, client), 0.0) if group else (None, agreement.delta or 0.0)
        )
        budget = agreement.schedule.budget
        return Sender(
            codec, agreement.coordinator, None, agreement.mask, budget, delta, store, identity, group=group
        )

    def _close_ledger(self) -> None:
        if self._leaving:
            client, store = self._leaving
            self._closed_ledgers += msgspec.json.encode([client, store.load()]) + b"\n"
            self._leaving = None
