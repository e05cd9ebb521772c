"""Exact scores of predictions. They are shown, and never steer the training."""

import numpy as np

from hushgrad.base.buffers import F64, I64, Array
from hushgrad.base.lazy_scipy import log_softmax


def accuracy(scores: F64, labels: I64) -> float | None:
    return float(np.mean(scores.argmax(1) == labels)) if len(labels) else None


def auc(outputs: F64, labels: I64) -> float | None:
    """The mean over the classes present of each one's AUC against the rest. None if there is only one."""
    # Column by column in memory, since NumPy is slow along a short last axis.
    scores = log_softmax(np.asfortranarray(outputs), axis=1)
    classes = [label for label in np.unique(labels[labels >= 0]) if (labels != label).any()]
    areas = [_area(np.nan_to_num(scores[:, label]), labels == label) for label in classes]
    return float(np.mean(areas)) if areas else None


def _area(scores: F64, positive: Array) -> float:
    """The share of pairs of a positive and a negative that are in order. A tie counts half."""
    others, own = np.sort(scores[~positive]), np.sort(scores[positive])
    below, up_to = (np.searchsorted(others, own, side) for side in ("left", "right"))
    return float((below + up_to).mean()) / (2 * len(others))


def average_precision(scores: F64, cases: Array) -> float | None:
    """The mean over the cases of the share of cases among those whose score is at least theirs."""
    if cases.all() or not cases.any():
        return None
    own, everyone = np.sort(-scores[cases]), np.sort(-scores)
    return float(np.mean(np.searchsorted(own, own, "right") / np.searchsorted(everyone, own, "right")))


def r2(predicted: F64, labels: Array) -> float | None:
    """The share of the labels' variance that the predictions explain."""
    if len(labels) < 2 or not (variance := np.var(labels, dtype=np.float64)):
        return None
    return float(1 - np.mean(np.square(predicted - labels)) / variance)


def concordance(risks: F64, times: Array, events: Array, entries: Array | None = None) -> float | None:
    """Harrell's C: of the pairs in which one had the event while the other was followed, the share in which
    the first has the higher risk. Equal risks count as half."""
    counts = _pairs(risks, times, events)
    if entries is not None and (late := entries > 0).any():
        # Take out the pairs in which the other had yet to enter.
        own = risks[events], times[events], events[events]
        waiting = risks[late], entries[late], np.zeros(late.sum(), bool)
        counts -= _pairs(*map(np.concatenate, zip(own, waiting, strict=True))) - _pairs(*own)
    return float(counts[1] / counts[0]) if counts[0] else None


def _pairs(risks: F64, times: Array, events: Array) -> F64:
    """How many pairs have an event before the other's time, and how many of those are in order."""
    # At one time, those who were censored outlasted those who had the event.
    stages = np.unique(np.unique(times, return_inverse=True)[1] * 2 + ~events, return_inverse=True)[1]
    ranks = np.unique(risks, return_inverse=True)[1]
    pairs = in_order = 0.0
    # Two stages first differ in exactly one bit, so each pair is counted once, in n log^2 n steps.
    for bit in range(int(stages.max(initial=0)).bit_length()):
        groups, later = (stages >> (bit + 1)) * len(ranks), (stages >> bit) & 1 == 1
        others, first = np.sort((groups + ranks)[later]), events & ~later
        own = (groups + ranks)[first]
        start, below, through, end = (
            np.searchsorted(others, edge)
            for edge in (groups[first], own, own + 1, groups[first] + len(ranks))
        )
        pairs += (end - start).sum()
        in_order += ((below + through) / 2 - start).sum()
    return np.array([pairs, in_order])
