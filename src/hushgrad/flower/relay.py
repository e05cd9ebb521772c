"""Carries a study's sealed letters over Flower, between the coordinator's folder and each site's.

The app holds no key, reads no table and loads no PyTorch. A node starts a new process for each message, while
the site that answers keeps running beside it.
"""

import math
import time
from collections.abc import Iterator
from logging import INFO, WARNING

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.serverapp import Grid, ServerApp

from hushgrad.base.markers import FROM_PARTY, TO_PARTY, Format
from hushgrad.errors import ChannelError, MessageError
from hushgrad.flower.records import from_blob, to_blob
from hushgrad.study.store.store import Store, is_box
from hushgrad.study.store.waiting import Wait
from hushgrad.transport.envelope import Envelope

NODE_SETTING = "hushgrad-via"
_PRESENT = "present"
# A node whose site is slower than this many seconds says so, and is asked again.
_NODE_PATIENCE = 20.0
# While some letter has no route, how often to ask an idle node whom it serves: one that named nobody, and
# one that named somebody.
_ASKING_SECONDS, _ASKING_AGAIN_SECONDS = 5.0, 60.0
# The SuperLink drops a message after this long, so a node that died with one does not hold up its box.
_MESSAGE_SECONDS = 300.0
_POLL_SECONDS = 0.1

client = ClientApp()
server = ServerApp()


@client.query()
def deliver(message: Message, context: Context) -> Message:
    """Put each request in the node's folder, and return the replies and which parties are present."""
    if not isinstance(via := context.node_config.get(NODE_SETTING), str):
        raise ValueError(f"give this node {NODE_SETTING}, the folder through which its site joins the study")
    store = Store(via)
    present = store.boxes("present")
    asked = {box: from_blob(message.content, box) for box in present if box in message.content.array_records}
    for box, request in asked.items():
        store.write(box, "request", request)
    content, wait = RecordDict({_PRESENT: ConfigRecord({"boxes": present})}), Wait()
    while asked and wait.seconds < _NODE_PATIENCE:
        wait.pause()
        for box, request in list(asked.items()):
            if _answers(reply := store.read(box, "reply"), request):
                content[box] = to_blob(reply or b"")
                store.remove(box, "request", "reply")
                del asked[box]
    return Message(content, reply_to=message)


@server.main()
def carry(grid: Grid, context: Context) -> None:
    """Relay until no request is open `linger` seconds after a reply, or none is answered for `timeout`."""
    settings = context.run_config
    if not settings["via"]:
        raise ValueError("set via in the run's configuration: the folder through which the coordinator runs")
    Relay(grid, Store(str(settings["via"]))).run(float(settings["timeout"]), float(settings["linger"]))


class Relay:
    """The server's side. A node's word on whom it serves needs no trust: it cannot open or forge a letter."""

    def __init__(self, grid: Grid, store: Store) -> None:
        self._grid, self._store = grid, store
        self._boxes_at: dict[int, list[str]] = {}
        self._asked_at: dict[int, float] = {}
        self._in_flight: dict[str, int] = {}
        self._carried = 0

    def run(self, timeout: float, linger: float) -> None:
        self._store.prepare()
        since_reply = Wait()
        while True:
            carried = self._carried
            try:
                if requests := dict(self._open_requests()):
                    self._push(requests)
                elif self._carried and since_reply.seconds > linger:
                    break
                self._pull()
            except ChannelError as error:
                log(WARNING, "hushgrad: %s", error)
                since_reply.pause()
            if self._carried > carried:
                since_reply = Wait()
            elif since_reply.seconds > timeout:
                raise TimeoutError(f"no site has answered for {timeout:,.0f} s; start the app again to go on")
            time.sleep(_POLL_SECONDS)
        log(INFO, "hushgrad: carried %d replies, and the coordinator asks for no more", self._carried)

    def _open_requests(self) -> Iterator[tuple[str, bytes]]:
        for box in self._store.boxes("request"):
            # In this order, since the coordinator removes a request before its reply.
            reply, request = self._store.read(box, "reply"), self._store.read(box, "request")
            if request and _topic_of(request, TO_PARTY) and not _answers(reply, request):
                yield box, request

    def _push(self, requests: dict[str, bytes]) -> None:
        nodes = set(self._grid.get_node_ids())
        routed = {box for node in nodes for box in self._boxes_at.get(node, ())}
        for node in nodes - set(self._in_flight.values()):
            own = {box: to_blob(requests[box]) for box in self._boxes_at.get(node, ()) if box in requests}
            rest = _ASKING_AGAIN_SECONDS if self._boxes_at.get(node) else _ASKING_SECONDS
            rested = time.monotonic() - self._asked_at.get(node, -math.inf) >= rest
            if own or (rested and requests.keys() - routed):
                message = Message(RecordDict(dict(own)), node, "query", ttl=_MESSAGE_SECONDS)
                self._in_flight |= dict.fromkeys(filter(None, self._grid.push_messages([message])), node)
                self._asked_at[node] = time.monotonic()

    def _pull(self) -> None:
        for message in self._grid.pull_messages(list(self._in_flight)) if self._in_flight else ():
            node = self._in_flight.pop(message.metadata.reply_to_message_id)
            self._boxes_at[node] = [] if message.has_error() else _present(message.content)
            if message.has_error():
                log(WARNING, "hushgrad: node %d failed: %s", node, message.error.reason)
            for box in self._boxes_at[node]:
                for blob in message.content.array_records.get(box, {}).values():
                    if _answers(blob.data, self._store.read(box, "request")):
                        self._store.write(box, "reply", blob.data)
                        self._carried += 1


def _present(content: RecordDict) -> list[str]:
    boxes = content.config_records.get(_PRESENT, ConfigRecord()).get("boxes")
    return [box for box in boxes if isinstance(box, str) and is_box(box)] if isinstance(boxes, list) else []


def _answers(reply: bytes | None, request: bytes | None) -> bool:
    topic = _topic_of(reply, FROM_PARTY)
    return topic is not None and topic == _topic_of(request, TO_PARTY)


def _topic_of(sealed: bytes | None, kind: Format) -> bytes | None:
    """The topic that a letter claims, which shows without a key."""
    try:
        return Envelope.parse(sealed or b"", kind).round_tag
    except MessageError:
        return None
