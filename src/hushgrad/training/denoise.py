"""The server's filter for noisy per-row means. It sees only the mean and public rows: it costs no privacy."""

from collections.abc import Callable

import numpy as np

from hushgrad.training.task import Task, Weights


def denoiser(task: Task) -> Callable[[Weights], Weights] | None:
    """None without public rows, or if the first layer is not a dense one of its own.

    That layer's gradient is a sum of rows, so it is large only along directions in which rows vary, while
    the noise is the same along all. A direction of variance `v` is weighted by `2v / (v + average)`.
    """
    public = task.data.public.features
    name, first = next(iter(task.model.named_parameters()))
    shared = any(entry.source == name for entry in task.layout.tied)
    if first.shape[1:] != public.shape[1:] or shared or not public.any():
        return None
    _, singular_values, directions = np.linalg.svd(public, full_matrices=False)
    variances = singular_values**2
    gains = 2 * variances / (variances + variances.sum() / public.shape[1])
    return lambda mean: mean | {name: (mean[name] @ directions.T * gains) @ directions}
