"""The wrapped strategy: which ones a mean can serve, and how one is given the mean."""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.app.message.message import make_message
from flwr.serverapp.strategy import FedAdagrad, FedAdam, FedAvg, FedAvgM, FedProx, FedYogi, Strategy
from flwr.serverapp.strategy.fedopt import FedOpt

from hushgrad.errors import UpdateError
from hushgrad.flower.records import Weights, to_record, to_weights
from hushgrad.flower.replies import comparable
from hushgrad.model.arrays import narrowed
from hushgrad.model.layout import Layout

SERVED = (FedAvg, FedAvgM, FedAdam, FedYogi, FedAdagrad, FedProx)
_SEE_REPLIES = ("aggregate_train", "_check_and_log_replies")


def check_served(strategy: object, mean_is_enough: bool) -> FedAvg:
    """Refuse a strategy that could go wrong without a sign when it gets the mean for the replies."""
    name = type(strategy).__name__
    ancestry = type(strategy).__mro__
    flowers = {kind for kind in ancestry if kind.__module__.startswith("flwr.")}
    if not isinstance(strategy, FedAvg) or not flowers <= {*SERVED, FedOpt, Strategy}:
        raise ValueError(
            f"{name} is not known to need only the mean of the updates, which is all that hushgrad gives; "
            f"wrap {', '.join(kind.__name__ for kind in SERVED)} (from flwr.serverapp.strategy) or a subclass"
        )
    added = {member for own in [strategy, *(set(ancestry) - flowers)] for member in vars(own)}
    if "start" in added:
        raise ValueError(f"{name} overrides start, which would not run; subclass hushgrad.flower.Strategy")
    if not mean_is_enough and (overridden := [method for method in _SEE_REPLIES if method in added]):
        raise ValueError(
            f"{name} overrides {overridden[0]}, and would get one reply that holds the mean instead of "
            "each node's; if that is all it needs, pass mean_is_enough=True"
        )
    return strategy


def widen_bfloat16(arrays: ArrayRecord) -> ArrayRecord:
    """The model with bfloat16 widened, since Flower's strategies cannot read it."""
    narrow = ArrayRecord({name: array for name, array in arrays.items() if array.dtype == "bfloat16"})
    wide = to_record({name: values.astype(np.float32) for name, values in to_weights(narrow).items()})
    return ArrayRecord({**arrays, **wide}) if narrow else arrays


def average_metrics(strategy: FedAvg, replies: Iterable[Message]) -> MetricRecord:
    contents = [reply.content for reply in comparable(replies, strategy.weighted_by_key)]
    return strategy.train_metrics_aggr_fn(contents, strategy.weighted_by_key) if contents else MetricRecord()


def step(
    strategy: FedAvg,
    server_round: int,
    weights: Weights,
    mean: Weights,
    layout: Layout,
    replies: list[Message],
) -> tuple[Weights, MetricRecord | None]:
    """Run the strategy on the mean update. Returns the new values of the trained tensors, and the metrics."""
    trained = {
        entry.name: np.asarray(weights[entry.name].astype(np.float64) + mean[entry.name].astype(np.float64))
        for entry in layout.coded + layout.tied
    }
    dense = ArrayRecord({**widen_bfloat16(to_record(weights)), **to_record(trained)})
    content = RecordDict(
        {strategy.arrayrecord_key: dense, "metrics": MetricRecord({strategy.weighted_by_key: 1})}
    )
    metrics = average_metrics(strategy, replies)
    # The strategy's own function has just seen the real metrics. It must not see the stand-in's.
    own_function, strategy.train_metrics_aggr_fn = strategy.train_metrics_aggr_fn, lambda *_: metrics
    try:
        arrays, reported = strategy.aggregate_train(
            server_round, [make_message(replies[0].metadata, content)]
        )
    finally:
        strategy.train_metrics_aggr_fn = own_function
    return {} if arrays is None else _narrow(arrays, layout), reported


def _narrow(arrays: ArrayRecord, layout: Layout) -> Weights:
    moved = {}
    for entry in layout.coded:
        values = arrays[entry.name].numpy()
        if not np.isfinite(values).all():
            raise UpdateError(f"the wrapped strategy put NaN or infinity into {entry.name!r}")
        moved[entry.name] = narrowed(values, entry.dtype)
    return moved
