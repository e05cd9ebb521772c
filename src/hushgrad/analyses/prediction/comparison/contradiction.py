"""Signs, in a site's exact rows, that it records the label unlike the other sites."""

import math
from functools import partial

import numpy as np

from hushgrad.analyses.metrics.exact_scores import concordance
from hushgrad.analyses.metrics.scores import SCORE_NAMES
from hushgrad.analyses.prediction.comparison.alone import Trained
from hushgrad.analyses.prediction.comparison.jackknife import Jackknife
from hushgrad.analyses.prediction.comparison.tuning import Tuning
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.base.buffers import F64
from hushgrad.data.rows import Rows

# A weak or noisy model can be this far off at an honest site: in the share of pairs that it puts in order,
# and in R2, where its error is twice the label's deviation.
_WORST_ORDER, _WORST_R2, _FEWEST_CASES = 0.4, -3.0, 15
# Beside a site's own linear model, it can put so many times as many pairs out of order, or this share more.
# Chosen on the heart files, and confirmed with benchmarks/analyses/joining.py.
_MOST_TIMES, _MOST_MORE = 1.5, 0.05


def contradiction(joint: Trained, rows: Rows, tuning: Tuning | None) -> list[str]:
    """A warning if, on a site's rows, the joint model is worse than guessing or far worse than its own."""
    task = joint.model.task
    rows = rows.take(np.flatnonzero(task.usable(rows)))
    if task.informative(rows) < _FEWEST_CASES:
        return []
    sign = _worse_than_guessing(joint, rows) or (tuning and _far_worse_than_own(joint, tuning))
    return [
        f"The joint model is {sign}. Check that this site records {' and '.join(map(repr, task.columns))} as "
        "the other sites do. If it is the other way round or in other units, the joint model is wrong for "
        "everyone."
    ] * bool(sign)


def _worse_than_guessing(joint: Trained, rows: Rows) -> str | None:
    task, outputs = joint.model.task, joint.outputs(rows)
    score, in_order = task.chief_score(outputs, rows), _in_order(task, outputs, rows)
    if score is None or in_order is None:
        return None
    # The second bound is at least 2.4 standard errors below guessing.
    if in_order > min(_WORST_ORDER, 0.5 - 1 / math.sqrt(task.informative(rows))) and score > _WORST_R2:
        return None
    return f"worse than guessing on this site's rows ({SCORE_NAMES[task.score_names[0]]} {score:.2f})"


def _far_worse_than_own(joint: Trained, tuning: Tuning) -> str | None:
    """Where sites fill in different columns, the joint model can beat chance at a reversed site."""
    task, rows = joint.model.task, tuning.held_out
    outputs = {"own": tuning.simplest, "joint": joint.outputs(rows)}
    own, theirs = (1 - (_in_order(task, each, rows) or 0.5) for each in outputs.values())
    if theirs < max(_MOST_TIMES * own, own + _MOST_MORE):
        return None
    if not Jackknife(partial(_in_order, task), outputs, rows).beats("own", "joint"):
        return None
    return (
        f"far worse on this site's rows than a simple model of them alone ({theirs:.0%} of pairs of people "
        f"out of order, against {own:.0%})"
    )


def _in_order(task: Task, outputs: F64, rows: Rows) -> float | None:
    """R2 is below 0 wherever a site has a level of its own, so a number is judged by its order."""
    if isinstance(task, Number):
        return concordance(-outputs[:, 0], rows.numbers[task.label], np.ones(len(rows), bool))
    return task.chief_score(outputs, rows)
