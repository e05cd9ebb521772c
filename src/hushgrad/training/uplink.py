"""From the clients to the server: every update is sent and received as a sealed message."""

import json
from collections.abc import Iterable

import numpy as np

from hushgrad.privacy.ledger import Ledger
from hushgrad.receiver import Receiver
from hushgrad.round import Round
from hushgrad.sender import Sender
from hushgrad.state import MemoryStore
from hushgrad.training.plan import Plan
from hushgrad.training.task import Weights
from hushgrad.transport.keys import SecretKey


class Uplink:
    """Holds every client's residual and ledger, and the server's key."""

    def __init__(self, plan: Plan, delta: float) -> None:
        self._plan, self._delta = plan, delta if plan.private else 0.0
        self._key = SecretKey.generate()
        self._stores: dict[int, MemoryStore] = {}
        # A client that has made its last report shrinks to one line of text.
        self._closed_ledgers = bytearray()

    def collect(
        self, round_: Round, round_index: int, updates: Iterable[Weights], shares: Iterable[int]
    ) -> tuple[Weights, int, float]:
        """The mean of the cohort's updates, the bytes that they took, and the largest epsilon so far."""
        schedule, public_key = self._plan.schedule, self._key.public_key
        receiver, sent, spent = Receiver(round_, self._key), 0, 0.0
        for client, update, share in zip(schedule.cohort(round_index), updates, shares, strict=True):
            store = self._stores.pop(client, None) or MemoryStore()
            sender = Sender(round_.codec, public_key, budget=schedule.budget, delta=self._delta, state=store)
            message = sender.send(update, round_)
            receiver.add(message, share)
            sent, spent = sent + len(message), max(spent, sender.spent)
            if schedule.is_last_turn(round_index):
                self._closed_ledgers += _ledger_line(client, store.ledger)
            else:
                self._stores[client] = MemoryStore(store.ledger, store.residual)
        return receiver.mean(), sent, spent

    def state(self) -> Weights:
        stores = self._stores.items()
        open_ledgers = b"".join(_ledger_line(client, store.ledger) for client, store in stores)
        return {
            "open_ledgers": np.frombuffer(open_ledgers, np.uint8),
            "closed_ledgers": np.frombuffer(bytes(self._closed_ledgers), np.uint8),
            **{
                f"residual/{client}": store.residual for client, store in stores if store.residual is not None
            },
        }

    def restore(self, state: Weights) -> None:
        self._closed_ledgers = bytearray(state["closed_ledgers"].tobytes())
        for client, fields in map(json.loads, state["open_ledgers"].tobytes().splitlines()):
            self._stores[client] = MemoryStore(Ledger.from_json(fields), state.get(f"residual/{client}"))


def _ledger_line(client: int, ledger: Ledger) -> bytes:
    return json.dumps([client, ledger.to_json()]).encode() + b"\n"
