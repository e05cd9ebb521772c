"""The server's edge: a strategy of `flwr.server.strategy` inside the wrapper, and the legacy loop outside."""

from collections.abc import Iterable
from typing import Any, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common import Code, EvaluateRes, FitRes, Metrics, Parameters, Status, parameters_to_ndarrays
from flwr.server import ClientManager
from flwr.server import strategy as legacy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Strategy

from hushgrad.flower import records
from hushgrad.flower.client.legacy_client import SCALARS
from hushgrad.flower.server.inner import SERVED, answering
from hushgrad.flower.server.replies import comparable

LEGACY_SERVED: tuple[type, ...] = tuple(getattr(legacy, kind.__name__) for kind in SERVED)
_OK, _ROWS = Status(Code.OK, ""), "num-examples"


class Translated(FedAvg):
    """A legacy strategy, with the methods of the Message API."""

    def __init__(self, strategy: legacy.FedAvg) -> None:
        super().__init__(train_metrics_aggr_fn=self._fit_metrics)
        self.legacy = strategy
        self.manager: ClientManager
        self.failures: list[Any] = []
        self._proxies: dict[int, Any] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._messages(self.legacy.configure_fit, server_round, arrays, MessageType.TRAIN)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._messages(self.legacy.configure_evaluate, server_round, arrays, MessageType.EVALUATE)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        [reply] = replies
        result = FitRes(_OK, _parameters(reply.content.array_records["arrays"]), 1, {})
        with answering(
            self.legacy, "fit_metrics_aggregation_fn", dict(self.train_metrics_aggr_fn([], _ROWS))
        ):
            parameters, metrics = self.legacy.aggregate_fit(
                server_round, [(self._proxy(reply), result)], self.failures
            )
        return _record(parameters) if parameters else None, _numbers(metrics)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        results = []
        for reply in comparable(replies, _ROWS):
            [numbers] = reply.content.metric_records.values()
            loss = cast(float, numbers.get("loss", float("nan")))
            results.append((self._proxy(reply), EvaluateRes(_OK, loss, *_scalars(reply.content))))
        self.evaluation = self.legacy.aggregate_evaluate(server_round, results, self.failures)
        return None

    def _fit_metrics(self, contents: list[RecordDict], _: str) -> MetricRecord:
        function = self.legacy.fit_metrics_aggregation_fn
        return _numbers(function([_scalars(content) for content in contents]) if function else {})

    def _messages(self, configure: Any, server_round: int, arrays: ArrayRecord, kind: str) -> list[Message]:
        parameters, messages = _parameters(arrays), []
        pairs = configure(server_round=server_round, parameters=parameters, client_manager=self.manager)
        self._proxies |= {proxy.node_id: proxy for proxy in self.manager.all().values()}
        for proxy, ins in pairs:
            model = arrays if ins.parameters == parameters else _record(ins.parameters)
            content = RecordDict({"arrays": model, "config": ConfigRecord(ins.config)})
            messages.append(Message(content, proxy.node_id, kind, group_id=str(server_round)))
        return messages

    def _proxy(self, reply: Message) -> Any:
        return self._proxies.get(reply.metadata.src_node_id)


class _Courier:
    """Stands for a node in the legacy loop, whose own proxies carry nothing but weights."""

    def __init__(self, grid: Grid, message: Message, loop: "LegacyLoop") -> None:
        self._grid, self._message, self._loop = grid, message, loop

    def fit(self, ins: object, timeout: float | None, group_id: int | None) -> FitRes:
        replies = list(self._grid.send_and_receive([self._message], timeout=timeout))
        self._loop.replies.extend(replies)
        self._loop.wrapper.timeout = timeout
        if not replies or replies[0].has_error():
            raise ValueError(replies[0].error.reason if replies else "the node did not reply in time")
        return FitRes(_OK, Parameters([], ""), 0, {})

    evaluate = fit


class LegacyLoop(legacy.Strategy):
    """The wrapper, with the methods that `ServerAppComponents(strategy=)` expects."""

    def __init__(self, wrapper: Strategy, translated: Translated) -> None:
        self.wrapper: Any = wrapper
        self.strategy, self._translated = translated.legacy, translated
        self.replies: list[Message] = []

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        if (parameters := self.strategy.initialize_parameters(client_manager)) is None:
            raise ValueError("give the strategy initial_parameters: a node's own weights never leave it")
        return parameters

    def evaluate(self, server_round: int, parameters: Parameters) -> tuple[float, Metrics] | None:
        return self.strategy.evaluate(server_round, parameters)

    def configure_fit(self, server_round: int, parameters: Parameters, client_manager: ClientManager) -> Any:
        return self._couriers(self.wrapper.configure_train, server_round, parameters, client_manager)

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> Any:
        return self._couriers(self.wrapper.configure_evaluate, server_round, parameters, client_manager)

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> tuple[Parameters, Metrics]:
        self._translated.failures = failures
        arrays, metrics = self.wrapper.aggregate_train(server_round, self.replies)
        return _parameters(arrays), dict(metrics)

    def aggregate_evaluate(
        self, server_round: int, results: Any, failures: Any
    ) -> tuple[float | None, Metrics]:
        self._translated.failures = failures
        counts = self.wrapper.aggregate_evaluate(server_round, self.replies)
        loss, metrics = self._translated.evaluation
        return loss, {**metrics, **counts}

    def _couriers(
        self, configure: Any, server_round: int, parameters: Parameters, manager: ClientManager
    ) -> Any:
        # A ServerApp gives a legacy strategy its Grid in no other way than through a node's proxy.
        grid = cast(Any, manager.sample(1)[0]).grid
        self._translated.manager, self.replies = manager, []
        messages = configure(server_round, _record(parameters), ConfigRecord(), grid)
        return [(_Courier(grid, message, self), None) for message in messages]


def _parameters(arrays: ArrayRecord) -> Parameters:
    return Parameters([array.data for array in arrays.values()], "numpy.ndarray")


def _record(parameters: Parameters) -> ArrayRecord:
    return records.to_record(list(parameters_to_ndarrays(parameters)))


def _numbers(metrics: Metrics) -> MetricRecord:
    """Adding 0 makes a number of a boolean, which a MetricRecord refuses."""
    return MetricRecord(
        {name: value + 0 for name, value in metrics.items() if isinstance(value, int | float)}
    )


def _scalars(content: RecordDict) -> tuple[Any, Any]:
    """A reply's number of rows, and its other metrics."""
    [numbers] = map(dict, content.metric_records.values())
    return numbers.pop(_ROWS), dict(content.config_records.get(SCALARS, numbers))
