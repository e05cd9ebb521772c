"""The server's side: one hushgrad round for each of Flower's, around an ordinary strategy."""

from collections.abc import Iterable, Mapping
from functools import partial
from logging import INFO, WARNING
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower
from flwr.supercore import log

from hushgrad.base.checks import number_in
from hushgrad.base.files import PathLike
from hushgrad.codecs.base import Codec
from hushgrad.errors import ChannelError
from hushgrad.flower import inner, records
from hushgrad.flower.downloads import Downloads
from hushgrad.flower.replies import ReplyCollector, weight_of
from hushgrad.model.layout import Names
from hushgrad.model.values import named_arrays
from hushgrad.model.weights import add
from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.round import Round
from hushgrad.transport.keys import PublicKey, SecretKey


class Strategy(flower.Strategy):
    """Wraps a strategy that needs only the mean update, for nodes that run `hushgrad.flower.mod`.

    Args:
        strategy: `FedAvg`, `FedAvgM`, `FedAdam`, `FedYogi`, `FedAdagrad`, `FedProx` or a subclass.
        codec: The method that nodes are asked to use. Each node's own settings may refuse it.
        key: The secret key to which nodes seal their messages.
        download: A codec for the model on its way to the nodes. By default it goes uncompressed.
        rule_channel: The second channel, as for a `Receiver`.
        senders: The only identities that may send, one message each.
        min_replies: With fewer usable replies, a round leaves the model as it was.
        frozen: Names or shell patterns of tensors that never travel up and never change.
        exact: Names or shell patterns of tensors to send uncompressed and average plainly.
        tied: Maps the name of each tied copy to its source's.
        mean_is_enough: Vouches that a subclass's `aggregate_train` can do with one reply, the mean.

    Raises:
        ValueError: The strategy needs each node's reply, or a setting is out of range.

    Example:
        >>> import hushgrad as hg
        >>> from flwr.serverapp.strategy import FedAvg
        >>> strategy = hg.flower.Strategy(FedAvg(), hg.Multilevel(bits=1), hg.SecretKey.generate())
    """

    def __init__(
        self,
        strategy: flower.Strategy,
        codec: Codec,
        key: SecretKey | None = None,
        *,
        download: Codec | None = None,
        rule_channel: PathLike | None = None,
        senders: Iterable[PublicKey] | None = None,
        min_replies: int = 1,
        frozen: Names = (),
        exact: Names = (),
        tied: Mapping[str, str] | None = None,
        mean_is_enough: bool = False,
    ) -> None:
        self.strategy = inner.check_served(strategy, mean_is_enough)
        self._codec = codec
        self._min_replies = number_in("min_replies", min_replies, 1, 1e12)
        admitted = None if senders is None else list(senders)
        self._new_receiver = partial(Receiver, key=key, rule_channel=rule_channel, senders=admitted)
        self._roles: dict[str, Any] = {"frozen": _listed(frozen), "exact": _listed(exact), "tied": tied}
        self._downloads = Downloads(download, self._roles)

    def summary(self) -> None:
        """Log the codec, then the wrapped strategy's own summary."""
        log(INFO, "\t├──> hushgrad: %s around %s", self._codec, type(self.strategy).__name__)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Open a round, and add it to the wrapped strategy's training requests."""
        self._arrays = arrays
        self._round = Round.open(self._codec, records.to_model(arrays), **self._roles)
        self._receiver = self._new_receiver(self._round)
        self._downloads.publish(arrays)
        shown = inner.widen_bfloat16(arrays)
        messages = list(self.strategy.configure_train(server_round, shown, config, grid))
        self._training = self._instruct(messages, shown, bytes(self._round))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """The next model, and metrics with counts of the replies. A bad reply is logged and left out."""
        collector = self._training
        collector.collect(replies, self._add)
        self._clear_channel()
        self._downloads.confirm(collector.accepted)
        accepted = list(collector.accepted.values())
        sent = sum(len(records.from_blob(reply.content, records.UPLOAD)) for reply in accepted)
        counts = {**collector.counts(), "upload-bytes": sent}
        if len(accepted) < self._min_replies:
            tally = len(accepted), self._min_replies
            log(WARNING, "hushgrad: too few replies (%d of %d); the model stays", *tally)
            return self._arrays, MetricRecord({**counts})
        arrays, metrics = self._next_model(server_round, accepted)
        return arrays, MetricRecord({**(metrics or {}), **counts})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """The wrapped strategy's evaluation requests, rewritten for the mod."""
        self._downloads.publish(arrays)
        shown = inner.widen_bfloat16(arrays)
        messages = list(self.strategy.configure_evaluate(server_round, shown, config, grid))
        self._evaluation = self._instruct(messages, shown, b"")
        return messages

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """The wrapped strategy's metrics, with counts of the replies."""
        collector = self._evaluation
        collector.collect(replies, lambda content: None)
        self._downloads.confirm(collector.accepted)
        if type(self.strategy).aggregate_evaluate is flower.FedAvg.aggregate_evaluate:
            collector.keep_comparable(self.strategy.weighted_by_key)
        # A private node's reply is empty, and only confirms the download.
        shared = [reply for reply in collector.accepted.values() if reply.content]
        metrics = self.strategy.aggregate_evaluate(server_round, shared)
        return MetricRecord({**(metrics or {}), **collector.counts()}) if collector.asked else metrics

    def _instruct(self, messages: list[Message], model: ArrayRecord, round_: bytes) -> ReplyCollector:
        """Rewrite the strategy's messages for the mod. They share one record, so each gets a new one."""
        key = self.strategy.arrayrecord_key
        instruction = records.Instruction(key, self._codec.private, round_).to_record()
        for message in messages:
            content = dict(message.content)
            if (given := content.pop(key, None)) is not model and given != model:
                raise ValueError(
                    f"{type(self.strategy).__name__} sends a node something other than the global model "
                    f"under {key!r}; hushgrad can average only updates that start from one model"
                )
            download = self._downloads.records_for(message.metadata.dst_node_id)
            message.content = RecordDict({**content, **download, records.INSTRUCTION: instruction})
        return ReplyCollector(message.metadata.dst_node_id for message in messages)

    def _add(self, content: RecordDict) -> None:
        """A private node keeps its count of examples to itself."""
        examples = 0 if self._codec.private else weight_of(content, self.strategy.weighted_by_key)
        self._receiver.add(records.from_blob(content, records.UPLOAD), self._codec.weight_for(examples))

    def _clear_channel(self) -> None:
        try:
            self._receiver.close()
        except ChannelError as error:
            log(WARNING, "hushgrad: this round's unused rules were not removed: %s", error)

    def _next_model(
        self, server_round: int, replies: list[Message]
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        layout, mean = self._round.layout, named_arrays(self._receiver.mean())
        weights = records.to_weights(self._arrays)
        moved, metrics = inner.step(self.strategy, server_round, weights, mean, layout, replies)
        if moved and layout.exact:
            # Statistics get the nodes' plain average: a step with momentum can take a variance below zero.
            base = self._downloads.weights()
            moved |= {entry.name: add(base[entry.name], mean[entry.name]) for entry in layout.exact}
        if moved:
            moved |= {entry.name: moved[entry.holder] for entry in layout.tied}
        return ArrayRecord({**self._arrays, **records.to_record(moved)}), metrics


def _listed(names: Names) -> list[str | int]:
    return [names] if isinstance(names, str) else list(names)
