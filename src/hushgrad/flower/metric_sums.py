"""A group's metrics, as one more exact tensor in its sum.

The tensor has a column for each name that the server lists. The sum weighs it by the node's rows, so its
first row adds up to the weighted metrics, and its second counts the nodes that had each of them.
"""

from dataclasses import replace
from logging import INFO

import numpy as np
from flwr.app import MetricRecord, RecordDict
from flwr.common import log

from hushgrad.base.buffers import F64, Array
from hushgrad.errors import UpdateError
from hushgrad.flower.records import Instruction, Weights
from hushgrad.model.weights.layout import Entry, Layout
from hushgrad.protocol.sender import MIN_MEMBER_WEIGHT

TENSOR = "hushgrad-metrics"
# A larger product of a metric and its rows counts as missing, so that it cannot cost the update its place.
_LARGEST = 1e12


def with_metrics(layout: Layout | None, names: list[str]) -> Layout:
    """A model's layout, or none, and then the tensor of metrics."""
    layout = layout or Layout("mapping", ())
    return replace(layout, entries=(*layout.entries, Entry(TENSOR, (2, len(names)), "float64", "exact")))


def zeros(names: list[str]) -> Weights:
    """What stands for the tensor among the weights, whose digest a round records."""
    return {TENSOR: np.zeros((2, len(names)))}


def written(content: RecordDict, instruction: Instruction) -> tuple[F64, float]:
    """A node's tensor and its weight, from its app's reply."""
    metrics = {name: value for record in content.metric_records.values() for name, value in record.items()}
    rows = metrics.pop(instruction.weight_key, None)
    if rows is None or isinstance(rows, list) or not rows >= 0:
        raise UpdateError(
            f"the reply needs a MetricRecord with its number of rows as {instruction.weight_key!r}"
        )
    if unlisted := sorted(metrics.keys() - set(instruction.metrics)):
        log(INFO, "hushgrad: not sent, as the strategy's `metrics` lack them: %s", ", ".join(unlisted))
    # A node with no rows answers like any other.
    tensor, weight = np.zeros((2, len(instruction.metrics))), max(rows, MIN_MEMBER_WEIGHT)
    for column, name in enumerate(instruction.metrics):
        value = metrics.get(name) if rows else 0.0
        if isinstance(value, int | float) and abs(value) * weight < _LARGEST:
            tensor[:, column] = value, 1 / weight
    return tensor, weight


def read(mean: Array, rows: float, nodes: int, instruction: Instruction) -> RecordDict:
    """The group's reply as one node's would be: its total rows, and the mean of each metric that all had."""
    columns = zip(instruction.metrics, *mean.tolist(), strict=True)
    means = {name: value for name, value, share in columns if round(share * rows) == nodes}
    total = round(rows) if abs(rows - round(rows)) < 1e-3 < round(rows) else rows
    return RecordDict({"metrics": MetricRecord({**means, instruction.weight_key: total})})
