"""Each person's gradient as hushgrad finds it, and as plain autograd does."""

from unittest import mock

import numpy as np
import torch
from scipy.spatial.distance import cdist

from hushgrad.model.gradients import backprop
from hushgrad.model.gradients.per_person import Lookups, Outer
from hushgrad.model.weights.arrays import to_numpy


def trained(model):
    return {name: weight for name, weight in sorted(model.named_parameters()) if weight.requires_grad}


def by_autograd(model, loss):
    model.zero_grad()
    loss.backward()
    parts = [torch.zeros_like(w) if w.grad is None else w.grad.to_dense() for w in trained(model).values()]
    model.zero_grad()
    return torch.cat([part.ravel() for part in parts]).double().cpu().numpy()


def each_gradient(model, update, drawn=None):
    """A line for each person, in any order."""
    batches = update.batches(np.arange(update.people) if drawn is None else np.array(drawn))
    return np.vstack([np.hstack([_flat(batch[name]) for name in trained(model)]) for batch in batches])


def _flat(part):
    if isinstance(part, Outer):
        part = part.left.astype(float)[:, :, None] * part.right.astype(float)[:, None]
    elif isinstance(part, Lookups):
        part = np.eye(part.height)[part.rows].mT @ part.values.astype(float)
    return to_numpy(part).astype(float).reshape(len(part), -1)


def assert_gradients(model, update, losses, together=None, tolerance=1e-4):
    """`losses` yields each person's. With `together`, also check whether everyone passed in a block."""
    expected = np.array([by_autograd(model, loss) for loss in losses])
    each_gradient(model, update)  # past the trials
    with mock.patch.object(backprop, "alone", wraps=backprop.alone) as alone:
        found = each_gradient(model, update)
    assert together in (None, not alone.called)
    errors = cdist(expected, found) / np.linalg.norm(expected, axis=1)[:, None]
    assert sorted(errors.argmin(1)) == list(range(len(found))) and errors.min(1).max() < tolerance
