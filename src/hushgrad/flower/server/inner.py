"""The wrapped strategy: which ones a mean can serve, and how one is given the mean."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAdagrad, FedAdam, FedAvg, FedAvgM, FedProx, FedYogi

from hushgrad.flower.records import with_content
from hushgrad.flower.server.replies import comparable

SERVED = (FedAvg, FedAvgM, FedAdam, FedYogi, FedAdagrad, FedProx)
_SEE_REPLIES = ("aggregate_train", "aggregate_fit", "_check_and_log_replies")


def check_served(strategy: object, served: tuple[type, ...], mean_is_enough: bool) -> None:
    """Refuse a strategy that could go wrong without a sign when it gets the mean for the replies."""
    name = type(strategy).__name__
    ancestry = type(strategy).__mro__
    flowers = {kind for kind in ancestry if kind.__module__.startswith("flwr.")}
    if not isinstance(strategy, served) or not flowers <= {base for kind in served for base in kind.__mro__}:
        raise ValueError(
            f"{name} is not known to need only the mean of the updates, which is all that hushgrad gives; "
            f"wrap {', '.join(kind.__name__ for kind in served)} or a subclass"
        )
    added = {member for own in [strategy, *(set(ancestry) - flowers)] for member in vars(own)}
    if "start" in added:
        raise ValueError(f"{name} overrides start, which would not run; subclass hushgrad.flower.Strategy")
    if not mean_is_enough and (overridden := [method for method in _SEE_REPLIES if method in added]):
        raise ValueError(
            f"{name} overrides {overridden[0]}, and would get one reply that holds the mean instead of "
            "each node's; if that is all it needs, pass mean_is_enough=True"
        )


@contextmanager
def answering(strategy: object, function: str, metrics: object) -> Iterator[None]:
    """Within the block, the strategy's `function` gives these metrics: it must not see a stand-in's."""
    own = getattr(strategy, function)
    setattr(strategy, function, lambda *_: metrics)
    try:
        yield
    finally:
        setattr(strategy, function, own)


def average_metrics(strategy: FedAvg, replies: Iterable[Message]) -> MetricRecord:
    contents = [reply.content for reply in comparable(replies, strategy.weighted_by_key)]
    return strategy.train_metrics_aggr_fn(contents, strategy.weighted_by_key) if contents else MetricRecord()


def step(
    strategy: FedAvg, server_round: int, trained: ArrayRecord, replies: list[Message]
) -> tuple[ArrayRecord | None, MetricRecord | None]:
    """Run the strategy on one reply that holds the mean trained model, and on the replies' metrics."""
    content = RecordDict(
        {strategy.arrayrecord_key: trained, "metrics": MetricRecord({strategy.weighted_by_key: 1})}
    )
    with answering(strategy, "train_metrics_aggr_fn", average_metrics(strategy, replies)):
        return strategy.aggregate_train(server_round, [with_content(replies[0], content)])
