"""Accuracy and AUC on the test rows. They are shown, and never steer the training."""

import numpy as np
from sklearn.metrics import roc_auc_score

from hushgrad.base.buffers import F64, I64
from hushgrad.training.models import logits
from hushgrad.training.page.contents import SiteScore
from hushgrad.training.task import Task, Weights


def log_probabilities(task: Task, weights: Weights) -> F64:
    task.load(weights)
    return logits(task.model, task.data.test.features).double().log_softmax(1).numpy()


def accuracy(scores: F64, labels: I64) -> float:
    return float(np.mean(scores.argmax(1) == labels))


def auc(scores: F64, labels: I64) -> float | None:
    """The mean over the classes present of each one's AUC against the rest. None if there is only one."""
    classes = [label for label in np.unique(labels[labels >= 0]) if (labels != label).any()]
    # scikit-learn refuses the infinite score of a class that a model rules out.
    areas = [
        roc_auc_score(labels == label, np.nan_to_num(scores[:, label], neginf=-1e30)) for label in classes
    ]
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
