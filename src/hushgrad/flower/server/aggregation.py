"""One hushgrad round as the server sees it: from the nodes' replies to their mean."""

from collections.abc import Iterable
from dataclasses import dataclass
from logging import WARNING

from flwr.app import Message, RecordDict
from flwr.common import log

from hushgrad.errors import ChannelError, MessageError, StateError
from hushgrad.flower import metric_sums, records
from hushgrad.flower.records import Instruction, Weights
from hushgrad.flower.server.replies import ReplyCollector, weight_of
from hushgrad.flower.server.roster import Roster
from hushgrad.model.weights.values import named_arrays
from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.round import Round


@dataclass
class Aggregation:
    """A round, its receiver, and the nodes that were asked."""

    round_: Round
    receiver: Receiver
    instruction: Instruction
    collector: ReplyCollector
    roster: Roster | None

    def finish(self, replies: Iterable[Message], min_replies: float) -> tuple[Weights, list[Message]] | None:
        """The mean, and the replies that hold the metrics: in a group, one for all. None if it failed."""
        self.collector.collect(replies, self._add)
        try:
            return self._read(list(self.collector.accepted.values()), min_replies)
        except (StateError, MessageError) as error:
            log(WARNING, "hushgrad: this round is given up: %s", error)
            return None
        finally:
            self._clear_channel()

    def counts(self, summed: bool) -> dict[str, int]:
        """A group's replies that no sum held are not counted as accepted."""
        accepted, counts = self.collector.accepted.values(), self.collector.counts()
        if self.roster and not summed:
            counts |= {"replies-accepted": 0, "replies-dropped": counts["replies-dropped"] + len(accepted)}
        return counts | {
            "upload-bytes": sum(len(records.from_blob(r.content, records.UPLOAD)) for r in accepted)
        }

    def _add(self, content: RecordDict) -> None:
        """A private node keeps its count of examples to itself, and a member puts it in the sum."""
        hidden = self.round_.codec.private or self.roster
        weight = 1.0 if hidden else weight_of(content, self.instruction.weight_key)
        self.receiver.add(records.from_blob(content, records.UPLOAD), weight)

    def _read(self, accepted: list[Message], min_replies: float) -> tuple[Weights, list[Message]]:
        receiver = self.receiver
        if len(accepted) < min_replies:
            raise StateError(f"too few replies ({len(accepted)} of {min_replies:g})")
        if self.roster:
            self.roster.unlock(receiver)
        mean = dict(zip(self.round_.layout.by_name, named_arrays(receiver.mean()).values(), strict=True))
        if (metrics := mean.pop(metric_sums.TENSOR, None)) is None:
            return mean, accepted
        content = metric_sums.read(metrics, receiver.weight, receiver.count, self.instruction)
        return mean, [records.with_content(accepted[0], content)]

    def _clear_channel(self) -> None:
        try:
            self.receiver.close()
        except ChannelError as error:
            log(WARNING, "hushgrad: this round's unused rules were not removed: %s", error)
