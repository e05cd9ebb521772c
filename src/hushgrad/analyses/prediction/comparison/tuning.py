"""A site's own model, and its blend with the joint one. Both are chosen on its training rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hushgrad.analyses.prediction.comparison.alone import Alone, Trained, folds
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.base.buffers import F64, Array
from hushgrad.data.rows import Rows

# What a site believes before it looks: the shares of its own and the joint model, and their deviation, and
# that of its own level. Few rows then leave the joint model nearly as it is.
_USUAL_SHARES, _SHARE_DEVIATION, _LEVEL_DEVIATION = (0.25, 0.75), 0.2, 0.5
# A share is never 0, since the shift is stored in the own model.
_LEAST_SHARE, _MOST_SHARE = 1e-3, 2.0


class Blend(NamedTuple):
    """The tuned model's outputs are each model's times its share, and the `shift`."""

    own: float
    joint: float
    shift: F64

    def outputs(self, own: F64, joint: F64) -> F64:
        return self.own * own + self.joint * joint + self.shift


@dataclass(frozen=True)
class Contest:
    """The best rival, and the outputs of the `best` and of the first for the rows `held_out` from them."""

    own: Trained
    held_out: Rows
    best: F64
    simplest: F64


@dataclass(frozen=True)
class Tuning(Contest):
    blend: Blend


def contest(rivals: list[Alone], rows: Rows) -> Contest:
    """By cross-validation."""
    task, split = rivals[0].model.task, list(folds(rows))
    held = np.concatenate([out for _, out in split])
    order, checked = np.argsort(held), rows.take(np.sort(held))

    def held_out_outputs(rival: Alone) -> F64:
        outputs = [rival.trained(rows.take(kept)).outputs(rows.take(out)) for kept, out in split]
        return np.concatenate(outputs)[order]

    outputs = list(map(held_out_outputs, rivals))
    best = int(np.argmax([task.chief_score(each, checked) or -np.inf for each in outputs]))
    return Contest(rivals[best].trained(rows), checked, outputs[best], outputs[0])


def tuned(held: Contest, joint: Trained) -> Tuning:
    """With the blend that fits the held-out outputs best."""
    task, rows = joint.model.task, held.held_out
    return Tuning(**vars(held), blend=best_blend(task, held.best, joint.outputs(rows), task.targets(rows)))


def best_blend(task: Task, own: F64, joint: F64, targets: Array) -> Blend:
    """That of the least loss, with a prior on its terms."""
    from scipy.optimize import minimize  # slow to import, and only a site's last step needs it

    usual = np.append(_USUAL_SHARES, np.zeros(task.outputs))
    deviations = np.append([_SHARE_DEVIATION] * 2, np.full(task.outputs, _LEVEL_DEVIATION))
    if not len(targets):
        return Blend(_LEAST_SHARE, 1.0, usual[2:])
    means = np.stack([own.mean(axis=0), joint.mean(axis=0)])
    # Centred, so that the shares say how the rows differ and the rest says what their level is.
    centred, level = np.stack([own, joint]) - means[:, None], usual[:2] @ means

    def loss_and_gradient(terms: F64) -> tuple[float, F64]:
        outputs, doubt = np.tensordot(terms[:2], centred, 1) + level + terms[2:], (terms - usual) / deviations
        errors = task.output_gradients(outputs, targets)
        gradient = np.append(np.tensordot(centred, errors), errors.sum(axis=0))
        return task.row_losses(outputs, targets).sum() + doubt @ doubt / 2, gradient + doubt / deviations

    bounds = [(_LEAST_SHARE, _MOST_SHARE)] * 2 + [(None, None)] * task.outputs
    terms = minimize(loss_and_gradient, usual, jac=True, bounds=bounds).x
    return Blend(float(terms[0]), float(terms[1]), level + terms[2:] - terms[:2] @ means)
