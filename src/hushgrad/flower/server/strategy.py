"""The server's side: one hushgrad round for each of Flower's, around an ordinary strategy."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from logging import INFO
from typing import Any, Literal

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.server import strategy as legacy
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower
from msgspec.structs import replace

from hushgrad.base.checks import number_in
from hushgrad.base.files import PathLike
from hushgrad.codecs.base import Codec
from hushgrad.codecs.secure.dp import SecureDP
from hushgrad.codecs.secure.secure import MAX_BITS, Secure
from hushgrad.flower import metric_sums, records
from hushgrad.flower.records import Instruction, Weights
from hushgrad.flower.server import inner
from hushgrad.flower.server.aggregation import Aggregation
from hushgrad.flower.server.downloads import Downloads
from hushgrad.flower.server.global_model import GlobalModel, declared_roles, roles_in
from hushgrad.flower.server.legacy_strategy import LEGACY_SERVED, LegacyLoop, Translated
from hushgrad.flower.server.noisy_mean import NoisyMean, checked_rate
from hushgrad.flower.server.replies import ReplyCollector
from hushgrad.flower.server.roster import Roster
from hushgrad.model.weights.layout import Names
from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.round import Round, Succession, check_group, checked_codec
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey

_FLOWERS_TIMEOUT = 3600.0


@dataclass
class _Run:
    """All that lasts from one round to the next. Flower's own ids of runs can repeat, so this has its own."""

    model: GlobalModel
    downloads: Downloads
    roster: Roster | None
    noisy_mean: NoisyMean | None
    next_round: Succession = field(default_factory=lambda: Succession(secrets.token_hex(16), 0))
    server_round: int = 0


class Strategy(flower.Strategy):
    """Wraps a strategy that needs only the mean update, for nodes that run `hushgrad.flower.mod`.

    Around a strategy of `flwr.server.strategy`, the result is one for `ServerAppComponents(strategy=)`.

    Args:
        strategy: `FedAvg`, `FedAvgM`, `FedAdam`, `FedYogi`, `FedAdagrad`, `FedProx` or a subclass.
        codec: The method that nodes are asked to use. Each node's own settings may refuse it.
        key: The secret key to which nodes seal their messages.
        group: The members and keepers, for secure aggregation under `Secure` or `SecureDP`.
        metrics: Under `Secure`, the names of the app's metrics to average. No others leave a node.
        learning_rate: `SecureDP` needs it, and an app that answers with `gradient_reply` or
            `gradient_result`. The wrapped strategy gets a step of this size against the noisy mean gradient.
        unit: What `SecureDP` protects. With "node", the app returns trained weights, and a node's whole
            update is clipped as one person's. The noise then drowns the updates of all but very many nodes.
        download: A codec for the model on its way to the nodes. By default it goes uncompressed.
        rule_channel: The second channel, as for a `Receiver`.
        senders: The only identities that may send, one message each.
        min_replies: With fewer usable replies, a round leaves the model as it was.
        like: The PyTorch module, from which to read what is frozen, constant, tied or a statistic.
        frozen: Names or shell patterns of tensors that never travel up and never change.
        exact: Names or shell patterns of tensors to send uncompressed and average plainly.
        tied: Maps the name of each tied copy to its source's.
        statistics_round: The number of a round, usually the last, that moves only BatchNorm's statistics.
            The app's config then holds "hushgrad-statistics".
        mean_is_enough: Vouches that a subclass's `aggregate_train` can do with one reply, the mean.

    Raises:
        ValueError: The strategy needs each node's reply, or a setting does not fit.

    Example:
        >>> import hushgrad as hg
        >>> from flwr.serverapp.strategy import FedAvg
        >>> strategy = hg.flower.Strategy(FedAvg(), hg.Multilevel(bits=1), hg.SecretKey.generate())
    """

    def __new__(cls, strategy: Any = None, *arguments: Any, **options: Any) -> Any:
        if not isinstance(strategy, legacy.Strategy):
            return super().__new__(cls)
        inner.check_served(strategy, LEGACY_SERVED, options.get("mean_is_enough", False))
        translated = Translated(strategy)  # type: ignore[arg-type]
        return LegacyLoop(cls(translated, *arguments, **options), translated)

    def __init__(
        self,
        strategy: Any,
        codec: Codec,
        key: SecretKey | None = None,
        *,
        group: Group | None = None,
        metrics: Iterable[str] = ("loss", "accuracy"),
        learning_rate: float | None = None,
        unit: Literal["person", "node"] = "person",
        download: Codec | None = None,
        rule_channel: PathLike | None = None,
        senders: Iterable[PublicKey] | None = None,
        min_replies: int = 1,
        like: Any = None,
        frozen: Names = (),
        exact: Names = (),
        tied: Mapping[str, str] | None = None,
        statistics_round: int | None = None,
        mean_is_enough: bool = False,
    ) -> None:
        if not isinstance(strategy, Translated):
            inner.check_served(strategy, inner.SERVED, mean_is_enough)
        check_group(checked_codec(codec), group)
        if group and key is None:
            raise ValueError("a group's receiver needs its secret `key`")
        self.strategy: flower.FedAvg = strategy
        self.timeout: float | None = _FLOWERS_TIMEOUT
        """@private How long a trip to the keepers may take."""
        self._codec, self._key, self._group, self._download = codec, key, group, download
        self._learning_rate = checked_rate(learning_rate, unit, codec)
        self._min_replies = number_in("min_replies", min_replies, 1, len(group.members) if group else 1e12)
        admitted = None if senders is None else list(senders)
        self._new_receiver = partial(Receiver, key=key, rule_channel=rule_channel, senders=admitted)
        roles = declared_roles(like, frozen, exact, tied, codec.private)
        self._roles_in = partial(roles_in, roles=roles, like=like)
        self._statistics_round = statistics_round
        self._sums_metrics = group is not None and not codec.private
        names = [metrics] if isinstance(metrics, str) else list(metrics)
        if not names or not all(isinstance(name, str) for name in names):
            raise ValueError("`metrics` must list at least one name")
        self._instruction = Instruction(
            strategy.arrayrecord_key,
            codec.private,
            weight_key=strategy.weighted_by_key,
            metrics=names if self._sums_metrics else [],
            gradients=learning_rate is not None,
            legacy=isinstance(strategy, Translated),
        )
        self._run: _Run | None = None

    def summary(self) -> None:
        """Log the codec, then the wrapped strategy's own summary."""
        log(INFO, "\t├──> hushgrad: %s around %s", self._codec, type(self.strategy).__name__)
        self.strategy.summary()

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = _FLOWERS_TIMEOUT,
        *arguments: Any,
        **options: Any,
    ) -> flower.Result:
        """Flower's own loop. Each call is a new run: nodes drop their residuals, and keep their ledgers.

        Args:
            grid: The nodes, as the ServerApp was given them.
            initial_arrays: The model's first weights.
            num_rounds: How many rounds to run.
            timeout: The seconds to wait for the replies to each request.
            *arguments: The rest of Flower's `Strategy.start`, such as `train_config` and `evaluate_fn`.
            **options: The same, by name.
        """
        self._run, self.timeout = None, timeout
        return super().start(grid, initial_arrays, num_rounds, timeout, *arguments, **options)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Open a round, and add it to the wrapped strategy's training requests.

        Args:
            server_round: The round's number, from 1.
            arrays: The global model.
            config: The settings for the app.
            grid: The nodes.
        """
        if self._run and server_round <= self._run.server_round:
            self._run = None
        run, measuring = self._run_for(arrays, grid), server_round == self._statistics_round
        run.server_round = server_round
        run.downloads.publish(arrays, exactly=measuring)
        layout = run.model.statistics_layout() if measuring else run.model.layout
        weights = run.downloads.weights()
        if self._sums_metrics:
            names = self._instruction.metrics
            layout, weights = metric_sums.with_metrics(layout, names), weights | metric_sums.zeros(names)
        round_ = Round.open(self._codec, layout, group=self._group, after=run.next_round, weights=weights)
        receiver = self._new_receiver(round_)
        messages = self._requests(
            self.strategy.configure_train, server_round, config, grid, round_, measuring
        )
        self._training = Aggregation(round_, receiver, self._instruction, _collector(messages), run.roster)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """The next model, and metrics with counts of the replies. A bad reply is logged and left out.

        Args:
            server_round: The round's number, from 1.
            replies: The nodes' answers to this round's requests.
        """
        run, aggregation = self._started(), self._training
        outcome = aggregation.finish(replies, self._min_replies)
        run.next_round = aggregation.receiver.succession()
        run.downloads.confirm(aggregation.collector.accepted)
        metrics = self._step(server_round, *outcome) if outcome else None
        return run.model.arrays, MetricRecord({**(metrics or {}), **aggregation.counts(outcome is not None)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """The wrapped strategy's evaluation requests, rewritten for the mod.

        Args:
            server_round: The round's number, from 1.
            arrays: The global model.
            config: The settings for the app.
            grid: The nodes.
        """
        run, round_ = self._run_for(arrays, grid), None
        run.downloads.publish(arrays, exactly=server_round == self._statistics_round)
        if self._sums_metrics:
            layout = metric_sums.with_metrics(None, self._instruction.metrics)
            round_ = Round.open(Secure(MAX_BITS), layout, group=self._group, run=secrets.token_hex(16))
        messages = self._requests(self.strategy.configure_evaluate, server_round, config, grid, round_)
        self._evaluation, self._summed_evaluation = _collector(messages), None
        if round_ and messages:
            self._summed_evaluation = Aggregation(
                round_, self._new_receiver(round_), self._instruction, self._evaluation, run.roster
            )
        return messages

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """The wrapped strategy's metrics, with counts of the replies.

        Args:
            server_round: The round's number, from 1.
            replies: The nodes' answers to this round's requests.
        """
        collector = self._evaluation
        if aggregation := self._summed_evaluation:
            outcome = aggregation.finish(replies, self._min_replies)
            shared, counts = outcome[1] if outcome else [], aggregation.counts(outcome is not None)
        else:
            collector.collect(replies, lambda content: None)
            if type(self.strategy).aggregate_evaluate is flower.FedAvg.aggregate_evaluate:
                collector.keep_comparable(self.strategy.weighted_by_key)
            # A private node's reply is empty, and only confirms the download.
            shared = [reply for reply in collector.accepted.values() if reply.content]
            counts = collector.counts()
        self._started().downloads.confirm(collector.accepted)
        metrics = self.strategy.aggregate_evaluate(server_round, shared)
        return MetricRecord({**(metrics or {}), **counts}) if collector.asked else metrics

    def _started(self) -> _Run:
        assert self._run is not None  # Flower configures a round before it aggregates one
        return self._run

    def _run_for(self, arrays: ArrayRecord, grid: Grid) -> _Run:
        if self._run is None or not self._run.model.continues(arrays):
            model = GlobalModel(arrays, self._roles_in(arrays), self._codec.private)
            if self._statistics_round is not None:
                model.statistics_layout()
            roster = (
                Roster(self._group, self._key, grid, lambda: self.timeout)
                if self._group and self._key
                else None
            )
            noisy = NoisyMean(self._codec, self._learning_rate) if isinstance(self._codec, SecureDP) else None
            self._run = _Run(model, Downloads(self._download, model.roles), roster, noisy)
        return self._run

    def _requests(
        self,
        configure: Callable[[int, ArrayRecord, ConfigRecord, Grid], Iterable[Message]],
        server_round: int,
        config: ConfigRecord,
        grid: Grid,
        round_: Round | None,
        measuring: bool = False,
    ) -> list[Message]:
        """The strategy's messages, rewritten for the mod. They share one record, so each gets a new one."""
        run, key = self._started(), self.strategy.arrayrecord_key
        model = run.model.widened()
        messages = list(configure(server_round, model, config, grid))
        messages = run.roster.complete(messages) if run.roster else messages
        instruction = replace(self._instruction, round_=bytes(round_) if round_ else b"").to_record()
        for message in messages:
            content = dict(message.content)
            if (given := content.pop(key, None)) is not model and given != model:
                raise ValueError(
                    f"{type(self.strategy).__name__} sends a node something other than the global model "
                    f"under {key!r}; hushgrad can average only updates that start from one model"
                )
            if measuring:
                own = message.content.config_records.get(self.strategy.configrecord_key, ConfigRecord())
                content[self.strategy.configrecord_key] = ConfigRecord({**own, records.STATISTICS: True})
            download = run.downloads.records_for(message.metadata.dst_node_id)
            message.content = RecordDict({**content, **download, records.INSTRUCTION: instruction})
        return messages

    def _step(self, server_round: int, mean: Weights, replies: list[Message]) -> MetricRecord | None:
        run = self._started()
        if server_round == self._statistics_round:
            run.model.move(None, run.downloads.weights(), mean)
            return inner.average_metrics(self.strategy, replies)
        if run.noisy_mean and self._group:
            factor = run.noisy_mean.factor(self._training.receiver, self._group.quorum)
            mean |= {
                e.name: factor * mean[e.name].astype(np.float64)
                for e in run.model.layout.coded + run.model.layout.tied
            }
        with np.errstate(invalid="ignore"):
            stepped, metrics = inner.step(self.strategy, server_round, run.model.trained(mean), replies)
        if stepped is not None:
            run.model.move(stepped, run.downloads.weights(), mean)
        return metrics


def _collector(messages: list[Message]) -> ReplyCollector:
    return ReplyCollector(message.metadata.dst_node_id for message in messages)
