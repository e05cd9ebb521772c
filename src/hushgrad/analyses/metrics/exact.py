"""Exact scores of predictions. They are shown, and never steer the training."""

import numpy as np

from hushgrad.base.buffers import F64, I64, Array


def accuracy(scores: F64, labels: I64) -> float | None:
    return float(np.mean(scores.argmax(1) == labels)) if len(labels) else None


def auc(scores: F64, labels: I64) -> float | None:
    """The mean over the classes present of each one's AUC against the rest. None if there is only one."""
    classes = [label for label in np.unique(labels[labels >= 0]) if (labels != label).any()]
    areas = [_area(np.nan_to_num(scores[:, label]), labels == label) for label in classes]
    return float(np.mean(areas)) if areas else None


def _area(scores: F64, positive: Array) -> float:
    """By Mann and Whitney's sum of ranks."""
    from scipy.stats import rankdata  # takes half a second, and `predict` seldom needs it

    count = int(positive.sum())
    return float(rankdata(scores)[positive].mean() - (count + 1) / 2) / (len(positive) - count)


def r2(predicted: F64, labels: Array) -> float | None:
    """The share of the labels' variance that the predictions explain."""
    if len(labels) < 2 or not (variance := np.var(labels, dtype=np.float64)):
        return None
    return float(1 - np.mean(np.square(predicted - labels)) / variance)


def concordance(risks: F64, times: Array, events: Array) -> float | None:
    """Harrell's C: of the pairs in which one had the event while the other was still followed, the share
    in which the first has the higher risk. Equal risks count as half."""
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
    return float(in_order / pairs) if pairs else None
