"""The server's side: one hushgrad round for each of Flower's, around an ordinary strategy."""

from collections.abc import Iterable, Mapping
from logging import INFO, WARNING
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower
from flwr.supercore import log

import hushgrad as hg
from hushgrad.base.checks import number_in
from hushgrad.base.files import PathLike
from hushgrad.codecs.base import Codec, PrivateCodec
from hushgrad.flower import inner, records
from hushgrad.flower.downloads import CompressedDownloads, WholeDownloads
from hushgrad.flower.replies import Roll, weight_of
from hushgrad.model.layout import Names
from hushgrad.model.values import named_arrays


class Strategy(flower.Strategy):
    """Wraps a strategy that needs only the mean update, for nodes that run `hushgrad.flower.mod`.

    `key`, `rule_channel` and `senders` are the `Receiver`'s; `frozen`, `exact` and `tied` are the `Round`'s.
    `download` compresses the model on its way to the nodes. A round with fewer than `min_replies` usable
    replies leaves the model as it was. `mean_is_enough` vouches for a subclass's own `aggregate_train`.
    """

    def __init__(
        self,
        strategy: flower.Strategy,
        codec: Codec,
        key: "hg.SecretKey | None" = None,
        *,
        download: Codec | None = None,
        rule_channel: PathLike | None = None,
        senders: "Iterable[hg.PublicKey] | None" = None,
        min_replies: int = 1,
        frozen: Names = (),
        exact: Names = (),
        tied: Mapping[str, str] | None = None,
        mean_is_enough: bool = False,
    ) -> None:
        self.strategy = inner.check_served(strategy, mean_is_enough)
        self._codec, self._private = codec, isinstance(codec, PrivateCodec)
        self._min_replies = number_in("min_replies", min_replies, 1, 1e12)
        self._receiving: dict[str, Any] = {
            "key": key,
            "rule_channel": rule_channel,
            "senders": None if senders is None else list(senders),
        }
        self._roles: dict[str, Any] = {"frozen": _listed(frozen), "exact": _listed(exact), "tied": tied}
        self._downloads = WholeDownloads() if download is None else CompressedDownloads(download, self._roles)

    def summary(self) -> None:
        log(INFO, "\t├──> hushgrad: %s around %s", self._codec, type(self.strategy).__name__)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._arrays = arrays
        self._round = hg.Round.open(self._codec, records.to_model(arrays), **self._roles)
        self._receiver = hg.Receiver(self._round, **self._receiving)
        self._downloads.publish(arrays)
        shown = inner.legible(arrays)
        messages = list(self.strategy.configure_train(server_round, shown, config, grid))
        self._training = self._instruct(messages, shown, bytes(self._round))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        roll = self._training
        roll.call(replies, self._add)
        self._clear_channel()
        self._downloads.confirm(roll.accepted)
        accepted = list(roll.accepted.values())
        sent = sum(len(records.from_blob(reply.content, records.UPLOAD)) for reply in accepted)
        counts = {**roll.counts(), "upload-bytes": sent}
        if len(accepted) < self._min_replies:
            log(
                WARNING,
                "hushgrad: too few replies (%d of %d); the model stays",
                len(accepted),
                self._min_replies,
            )
            return self._arrays, MetricRecord({**counts})
        arrays, metrics = self._next_model(server_round, accepted)
        return arrays, MetricRecord({**(metrics or {}), **counts})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._downloads.publish(arrays)
        shown = inner.legible(arrays)
        messages = list(self.strategy.configure_evaluate(server_round, shown, config, grid))
        self._evaluation = self._instruct(messages, shown, b"")
        return messages

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        roll = self._evaluation
        roll.call(replies, lambda content: None)
        self._downloads.confirm(roll.accepted)
        if type(self.strategy).aggregate_evaluate is flower.FedAvg.aggregate_evaluate:
            roll.keep_comparable(self.strategy.weighted_by_key)
        # A private node's reply is empty, and only confirms the download.
        shared = [reply for reply in roll.accepted.values() if reply.content]
        metrics = self.strategy.aggregate_evaluate(server_round, shared)
        return MetricRecord({**(metrics or {}), **roll.counts()}) if roll.asked else metrics

    def _instruct(self, messages: list[Message], model: ArrayRecord, round_: bytes) -> Roll:
        """Rewrite the strategy's messages for the mod. They share one record, so each gets a new one."""
        key = self.strategy.arrayrecord_key
        instruction = records.Instruction(key, self._private, round_).to_record()
        for message in messages:
            content = dict(message.content)
            if (given := content.pop(key, None)) is not model and given != model:
                raise ValueError(
                    f"{type(self.strategy).__name__} sends a node something other than the global model "
                    f"under {key!r}; hushgrad can average only updates that start from one model"
                )
            download = self._downloads.records_for(message.metadata.dst_node_id)
            message.content = RecordDict({**content, **download, records.INSTRUCTION: instruction})
        return Roll(message.metadata.dst_node_id for message in messages)

    def _add(self, content: RecordDict) -> None:
        upload = records.from_blob(content, records.UPLOAD)
        self._receiver.add(
            upload, 1.0 if self._private else weight_of(content, self.strategy.weighted_by_key)
        )

    def _clear_channel(self) -> None:
        try:
            self._receiver.close()
        except hg.ChannelError as error:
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
            moved |= {entry.name: hg.add(base[entry.name], mean[entry.name]) for entry in layout.exact}
        if moved:
            moved |= {entry.name: moved[entry.holder] for entry in layout.tied}
        return ArrayRecord({**self._arrays, **records.to_record(moved)}), metrics


def _listed(names: Names) -> list[str | int]:
    return [names] if isinstance(names, str) else list(names)
