"""The senders that a site speaks through: its own, with ledgers on disk, or a simulation's many."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import msgspec

from hushgrad.analyses.sgd.networks.network import Weights
from hushgrad.base.files import write_atomically
from hushgrad.codecs.base import Codec
from hushgrad.data.split import TEST_SHARE
from hushgrad.errors import MessageError, StateError
from hushgrad.federation.agreement import Agreement
from hushgrad.federation.checkpoint import stored, under
from hushgrad.protocol.keeper import Keeper
from hushgrad.protocol.sender import Sender
from hushgrad.protocol.state import Memory
from hushgrad.protocol.state_folder import LEDGER_FILE, read_ledger_file
from hushgrad.training.agenda import Purpose
from hushgrad.transport.keys import SecretKey


class Clients(Protocol):
    """A client is known by its index in the site's partition."""

    def among(self, cohort: range) -> Sequence[int]:
        """This site's clients that take part with the cohort."""

    def sender(self, client: int, codec: Codec, purpose: Purpose, returning: bool) -> Sender:
        """Unless `returning`, the client will send no more after this."""

    def keeper(self) -> Keeper: ...

    def reserved_runs(self) -> list[str]:
        """The ids of the agreement's runs that a real site has reserved an epsilon for."""


def _sender(agreement: Agreement, codec: Codec, budget: float | None, **own: Any) -> Sender:
    # A sender's default delta under shared noise is the codec's, for each run that its budget has room for.
    delta = agreement.settings.delta if agreement.locally_private else 0.0
    return Sender(
        codec,
        agreement.coordinator,
        None,
        agreement.settings.mask,
        budget,
        delta,
        group=agreement.group,
        **own,
    )


class OwnClient:
    """A real site. Its training people and its test people each have a ledger in `folder`."""

    def __init__(self, agreement: Agreement, key: SecretKey, folder: Path, budget: float | None) -> None:
        group = agreement.group
        if group is None or key.public_key not in (*group.members, *group.keepers):
            raise ValueError(f"the key {key.public_key.fingerprint} is neither a site's nor a keeper's")
        self.is_member = key.public_key in group.members
        self._agreement, self._key, self._folder, self._group = agreement, key, folder, group
        self._budget = (
            (agreement.schedule.budget if budget is None else budget) if agreement.private else None
        )
        self._senders: dict[Purpose, Sender] = {}
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def among(self, cohort: range) -> Sequence[int]:
        return [0]

    def sender(self, client: int, codec: Codec, purpose: Purpose, returning: bool = True) -> Sender:
        if purpose not in self._senders or self._senders[purpose].codec != codec:
            own = {"identity": self._key, "state": self._folder / purpose}
            self._senders[purpose] = _sender(self._agreement, codec, self._budget, **own)
        return self._senders[purpose]

    def keeper(self) -> Keeper:
        if self._key.public_key not in self._group.keepers:
            raise MessageError("this site is asked as a keeper, and is none")
        return Keeper(self._key, self._group, self._agreement.coordinator, self._folder / "training")

    def reserved_runs(self) -> list[str]:
        ledgers = (read_ledger_file(path)[0].ledger for path in self._folder.glob(f"*/{LEDGER_FILE}"))
        runs = (each.run.id for ledger in ledgers for each in ledger.reservations)
        return [run for run in runs if run.startswith(self._agreement.digest)]

    def split_key(self, person: str | None) -> bytes:
        """Test people have a budget of their own only while nobody changes sides, so the split is fixed."""
        key = hashlib.sha256(b"hushgrad split" + self._key.raw).digest()
        split = {"key": self._key.public_key.fingerprint, "test share": TEST_SHARE, "person column": person}
        record, path = json.dumps(split), self._folder / "split.json"
        if not path.exists():
            write_atomically(path, record.encode(), private=True)
        if (fingerprint := self._key.public_key.fingerprint) not in (
            earlier := path.read_text(errors="replace")
        ):
            raise StateError(
                f"the ledgers in {self._folder} belong to another key than {fingerprint}; "
                "check `key`, and give each party a `state` of its own"
            )
        if earlier != record:
            raise StateError(
                f"the ledgers in {self._folder} are for people split by {earlier}, and this run has "
                f"{record}; people who changed sides would spend both budgets"
            )
        return key


def simulated_key(secret: bytes, party: int | str) -> SecretKey:
    return SecretKey(hashlib.sha512(secret + str(party).encode()).digest())


class SimulatedClients:
    """Every client's residual and ledger, in memory. `state` is what an earlier one's `state()` gave."""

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

    def among(self, cohort: range) -> Sequence[int]:
        return cohort

    def sender(self, client: int, codec: Codec, purpose: Purpose, returning: bool) -> Sender:
        if purpose == "test":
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

    def reserved_runs(self) -> list[str]:
        return []

    def state(self) -> Weights:
        self._close_ledger()
        state = {"closed_ledgers": stored(bytes(self._closed_ledgers))}
        for client, store in self._stores.items():
            # The open round is answered afresh, so the latest message is of no more use.
            state |= under(f"client/{client}", {n: a for n, a in store.export().items() if n != "message"})
        return state

    def _new_sender(self, client: int, codec: Codec, store: Memory) -> Sender:
        identity = simulated_key(self._secret, client) if self._agreement.group else None
        return _sender(
            self._agreement, codec, self._agreement.schedule.budget, identity=identity, state=store
        )

    def _close_ledger(self) -> None:
        if self._leaving:
            client, store = self._leaving
            self._closed_ledgers += msgspec.json.encode([client, store.load()]) + b"\n"
            self._leaving = None
