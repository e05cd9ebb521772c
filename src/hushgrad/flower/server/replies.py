"""Sorting one round's replies into those that count and those that do not."""

from collections import Counter
from collections.abc import Callable, Iterable
from logging import WARNING

from flwr.app import Message, RecordDict
from flwr.common import log

from hushgrad.errors import HushgradError, MessageError
from hushgrad.protocol.receiving.sums import MAX_WEIGHT, MIN_WEIGHT


class ReplyCollector:
    """Takes at most one reply from each node that was asked, and counts the rest."""

    def __init__(self, asked: Iterable[int]) -> None:
        self.accepted: dict[int, Message] = {}
        self.asked = set(asked)
        self._replied: set[int] = set()
        self._failed = 0
        self._dropped = 0

    def collect(self, replies: Iterable[Message], take: Callable[[RecordDict], object]) -> None:
        """Pass each reply's content to `take`, which raises HushgradError to drop it."""
        for reply in replies:
            node = reply.metadata.src_node_id
            self._replied.add(node)
            if reply.has_error():
                # The SuperLink reports a dead node under its own id. That node counts as silent.
                self._failed += node in self.asked
                log(WARNING, "hushgrad: an error from node %s: %s", node, reply.error.reason)
                continue
            try:
                self._accept(node, reply, take)
            except HushgradError as error:
                self._drop(node, str(error))

    def keep_comparable(self, weight_key: str) -> None:
        """Drop the replies whose metrics cannot be averaged with the rest. Empty ones have none."""
        usual = {reply.metadata.src_node_id for reply in comparable(self.accepted.values(), weight_key)}
        for node in [node for node, reply in self.accepted.items() if reply.content and node not in usual]:
            del self.accepted[node]
            self._drop(node, f"its metrics lack a usable {weight_key!r}, or differ in form from the others'")

    def counts(self) -> dict[str, int]:
        return {
            "replies-accepted": len(self.accepted),
            "replies-dropped": self._dropped,
            "replies-failed": self._failed,
            "nodes-silent": len(self.asked - self._replied),
        }

    def _drop(self, node: int, reason: str) -> None:
        self._dropped += 1
        log(WARNING, "hushgrad: dropped a reply from node %s: %s", node, reason)

    def _accept(self, node: int, reply: Message, take: Callable[[RecordDict], object]) -> None:
        if node not in self.asked:
            raise MessageError("it was not asked in this round")
        if node in self.accepted:
            raise MessageError("it has already replied in this round")
        take(reply.content)
        self.accepted[node] = reply


def weight_of(content: RecordDict, key: str) -> float:
    records = list(content.metric_records.values())
    if len(records) != 1 or key not in records[0]:
        raise MessageError(f"it needs exactly one MetricRecord, with {key!r} in it")
    weight = records[0][key]
    if isinstance(weight, list) or not MIN_WEIGHT <= weight <= MAX_WEIGHT:
        raise MessageError(f"its {key!r} must be one positive, finite number")
    return weight


def comparable(replies: Iterable[Message], weight_key: str) -> list[Message]:
    """The replies whose metrics can be averaged. Flower would end the run over a single odd one."""
    forms = [(reply, _form(reply.content, weight_key)) for reply in replies]
    usual = Counter(form for _, form in forms if form).most_common(1)
    return [reply for reply, form in forms if usual and form == usual[0][0]]


def _form(content: RecordDict, weight_key: str) -> frozenset[tuple[str, str, int | None]]:
    try:
        weight_of(content, weight_key)
    except MessageError:
        return frozenset()
    return frozenset(
        (record_name, name, len(value) if isinstance(value, list) else None)
        for record_name, record in content.metric_records.items()
        for name, value in record.items()
    )
