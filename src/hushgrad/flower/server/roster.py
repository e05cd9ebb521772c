"""A group among Flower's nodes: whom to ask in a round, and the second trip, to the keepers."""

import random
import time
from collections.abc import Callable
from logging import INFO

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.common import log
from flwr.serverapp import Grid

from hushgrad.flower import records
from hushgrad.flower.server.replies import ReplyCollector
from hushgrad.protocol.keeper import Keeper
from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.state import Memory
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey

_POLL_SECONDS = 1.0


class Roster:
    """Who is who is each node's own word. A false one can only fail a round, as messages are signed."""

    def __init__(self, group: Group, key: SecretKey, grid: Grid, timeout: Callable[[], float | None]) -> None:
        self._group, self._grid, self._timeout = group, grid, timeout
        self._signers: dict[int, object] = {}
        own = key.public_key
        self._own_keeper = Keeper(key, group, own, Memory()) if own in group.keepers else None
        self._keepers = tuple(keeper for keeper in group.keepers if keeper != own)

    def complete(self, messages: list[Message]) -> list[Message]:
        """The strategy's requests to members, and copies for as many more as the sum needs."""
        if not messages:
            return []
        members, sampled = self._members(), {message.metadata.dst_node_id: message for message in messages}
        kept = [message for node, message in sampled.items() if node in members]
        others = [node for node in members if node not in sampled]
        if self._group.keepers:
            others = random.sample(others, min(max(self._group.quorum - len(kept), 0), len(others)))
        kind, group_id = messages[0].metadata.message_type, messages[0].metadata.group_id
        return kept + [Message(messages[0].content, node, kind, group_id=group_id) for node in others]

    def unlock(self, receiver: Receiver) -> None:
        """Ask every keeper. Whether all of them answered shows when the sum is read."""
        if not self._group.keepers:
            return
        request = receiver.request()
        if self._own_keeper:
            receiver.unlock(self._own_keeper.answer(request))
        content = RecordDict({records.KEEPER_REQUEST: records.to_blob(request)})
        nodes = self._nodes_of(self._keepers)
        ReplyCollector(nodes).collect(
            self._ask(nodes, content), lambda reply: receiver.unlock(records.from_blob(reply, records.UPLOAD))
        )

    def _members(self) -> list[int]:
        self._wait_for_nodes()
        if not self._group.keepers:
            return list(self._grid.get_node_ids())
        unknown = [node for node in self._grid.get_node_ids() if node not in self._signers]
        collector = ReplyCollector(unknown)
        collector.collect(self._ask(unknown, RecordDict({records.ROLL_CALL: ConfigRecord()})), lambda _: None)
        for node, reply in collector.accepted.items():
            self._signers[node] = reply.content.config_records.get(records.ROLL_CALL, ConfigRecord()).get(
                "signer"
            )
        return self._nodes_of(self._group.members)

    def _wait_for_nodes(self) -> None:
        """With fewer nodes than this the round would fail, and under `SecureDP` still count."""
        group, started = self._group, time.monotonic()
        needed = max(group.quorum + len(set(self._keepers) - set(group.members)), len(self._keepers))
        while (connected := len(list(self._grid.get_node_ids()))) < needed:
            if (timeout := self._timeout()) is not None and time.monotonic() - started >= timeout:
                return
            log(
                INFO,
                "hushgrad: waiting for the group: %d nodes are connected, of %d needed",
                connected,
                needed,
            )
            time.sleep(_POLL_SECONDS)

    def _nodes_of(self, parties: tuple[PublicKey, ...]) -> list[int]:
        signers = [party.signer for party in parties]
        return [node for node in self._grid.get_node_ids() if self._signers.get(node) in signers]

    def _ask(self, nodes: list[int], content: RecordDict) -> list[Message]:
        # Flower calls a mod only for a function that the app has, and every app trains.
        messages = [Message(content, node, MessageType.TRAIN) for node in nodes]
        return list(self._grid.send_and_receive(messages, timeout=self._timeout())) if messages else []
