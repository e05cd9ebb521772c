"""Accuracy and AUC on the test rows. They are reported, and never steer the training."""

import numpy as np
import torch
from scipy.stats import rankdata

from hushgrad.base.buffers import F64, I64
from hushgrad.training.report.contents import SiteScore
from hushgrad.training.task import Task, Weights

_ROWS_AT_ONCE = 256


def log_probabilities(task: Task, weights: Weights) -> F64:
    task.load(weights)
    task.model.eval()
    batches = torch.split(torch.from_numpy(task.data.test.features), _ROWS_AT_ONCE)
    with torch.no_grad():
        scores = [task.model(rows) for rows in batches]
    return torch.cat(scores).double().log_softmax(1).numpy()


def accuracy(scores: F64, labels: I64) -> float:
    return float(np.mean(scores.argmax(1) == labels))


def auc(scores: F64, labels: I64) -> float | None:
    """The mean over the classes present of each one's AUC against the rest. None if there is only one."""
    areas = []
    for label in np.unique(labels[labels >= 0]):
        members = labels == label
        if (count := int(members.sum())) < len(labels):
            pairs_won = rankdata(scores[:, label])[members].sum() - count * (count + 1) / 2
            areas.append(pairs_won / (count * (len(labels) - count)))
    return float(np.mean(areas)) if areas else None


def site_scores(task: Task, weights: Weights) -> list[SiteScore]:
    train, test, names = task.data.train, task.data.test, task.data.site_names
    if train.sites is None or test.sites is None:
        return []
    scores = log_probabilities(task, weights)
    train_rows, test_rows = (np.bincount(sites, minlength=len(names)) for sites in (train.sites, test.sites))
    members = np.split(np.argsort(test.sites, kind="stable"), np.cumsum(test_rows)[:-1])
    return [
        SiteScore(
            name=name,
            train_rows=int(count),
            test_rows=len(rows),
            accuracy=accuracy(scores[rows], test.labels[rows]) if len(rows) else None,
            auc=auc(scores[rows], test.labels[rows]),
        )
        for name, count, rows in zip(names, train_rows, members, strict=True)
    ]
