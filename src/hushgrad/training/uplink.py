"""From the clients to the server: every update is sent and received as a sealed message."""

import json
from collections.abc import Iterable
from functools import partial
from itertools import islice

import msgspec
import numpy as np

from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender
from hushgrad.protocol.state import Memory, Record
from hushgrad.protocol.state_folder import record_of_version_1
from hushgrad.training.method_setup import MethodSetup
from hushgrad.training.settings import Settings
from hushgrad.training.task import Weights
from hushgrad.transport.keys import SecretKey

# Small messages are sent and then received in runs, which keeps each side's code in the processor's cache.
_BYTES_IN_FLIGHT = 1 << 14


class Uplink:
    """Holds every client's residual and ledger, and the server's key."""

    def __init__(self, setup: MethodSetup, settings: Settings) -> None:
        self._schedule, self._key = setup.schedule, SecretKey.generate()
        budget, delta = setup.schedule.budget, settings.delta if setup.codec.private else 0.0
        self._sender = partial(Sender, mask=settings.mask, budget=budget, delta=delta)
        self._stores: dict[int, Memory] = {}
        # A client that has sent its last message shrinks to one line of text.
        self._closed_ledgers = bytearray()

    def collect(
        self, round_: Round, round_index: int, updates: Iterable[Weights], weights: Iterable[float]
    ) -> tuple[Weights, int, float]:
        """The mean of the cohort's updates, the bytes that they took, and the largest epsilon so far."""
        returning = self._schedule.cohort_returns(round_index)
        senders = zip(self._schedule.cohort(round_index), updates, weights, strict=True)
        replies = (
            (*self._send(client, update, round_, returning), weight) for client, update, weight in senders
        )
        receiver, sent, most_spent = Receiver(round_, self._key), 0, 0.0
        while in_flight := list(islice(replies, max(_BYTES_IN_FLIGHT // round_.max_payload, 1))):
            for message, spent, weight in in_flight:
                receiver.add(message, weight)
                sent, most_spent = sent + len(message), max(most_spent, spent)
        return receiver.mean(), sent, most_spent

    def _send(self, client: int, update: Weights, round_: Round, returning: bool) -> tuple[bytes, float]:
        store = self._stores.pop(client, None) or Memory()
        sender = self._sender(round_.codec, self._key.public_key, state=store)
        message = sender.send(update, round_)
        if returning:
            self._stores[client] = store
        else:
            self._closed_ledgers += _ledger_line(client, store)
        return message, sender.spent

    def state(self) -> Weights:
        lines = b"".join(_ledger_line(client, store) for client, store in self._stores.items())
        state = {
            "key": np.frombuffer(self._key.raw, np.uint8),
            "open_ledgers": np.frombuffer(lines, np.uint8),
            "closed_ledgers": np.frombuffer(bytes(self._closed_ledgers), np.uint8),
        }
        for client, store in self._stores.items():
            for residual in store.load().residuals:
                state[f"residual/{client}"] = store.export()[f"residual {residual.owner}"].view(np.float32)
        return state

    def restore(self, state: Weights) -> None:
        self._key = SecretKey(state["key"].tobytes()) if "key" in state else self._key
        self._closed_ledgers = bytearray(state["closed_ledgers"].tobytes())
        for client, fields in map(json.loads, state["open_ledgers"].tobytes().splitlines()):
            record = msgspec.convert(fields, Record) if "key" in state else record_of_version_1(fields)
            parts = {
                f"residual {each.owner}": state[f"residual/{client}"].view(np.uint8).copy()
                for each in record.residuals
            }
            self._stores[client] = Memory()
            self._stores[client].commit(record, parts)


def _ledger_line(client: int, store: Memory) -> bytes:
    return msgspec.json.encode([client, store.load()]) + b"\n"
