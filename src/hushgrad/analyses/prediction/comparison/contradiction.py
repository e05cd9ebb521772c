"""Signs, in a site's exact rows, that it records the label unlike the other sites."""

import math

import numpy as np

from hushgrad.analyses.metrics.exact_scores import concordance
from hushgrad.analyses.metrics.scores import SCORE_NAMES
from hushgrad.analyses.prediction.comparison.alone import Trained
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.data.rows import Rows

# A weak or noisy model can be this far off at an honest site: in the share of pairs that it puts in order,
# and in R2, where its error is twice the label's deviation.
_WORST_ORDER, _WORST_R2, _FEWEST_CASES = 0.4, -3.0, 15


def contradiction(joint: Trained, rows: Rows) -> list[str]:
    """A warning if, on a site's rows, the joint model is plainly worse than guessing."""
    task = joint.model.task
    rows = rows.take(np.flatnonzero(task.usable(rows)))
    name, cases, outputs = task.score_names[0], task.informative(rows), joint.outputs(rows)
    score = task.scores(outputs, rows)[name]
    if score is None or cases < _FEWEST_CASES:
        return []
    in_order = score
    if isinstance(task, Number):
        # R2 is below 0 wherever a site has a level of its own, so the order is judged apart from the size.
        in_order = concordance(-outputs[:, 0], rows.numbers[task.label], np.ones(cases, bool)) or 0.0
    # The second bound is at least 2.4 standard errors below guessing.
    if in_order > min(_WORST_ORDER, 0.5 - 1 / math.sqrt(cases)) and score > _WORST_R2:
        return []
    return [
        f"The joint model is worse than guessing on this site's rows ({SCORE_NAMES[name]} {score:.2f}). "
        f"Check that this site records {' and '.join(map(repr, task.columns))} as the other sites "
        "do. If it is the other way round or in other units, the joint model is wrong for everyone."
    ]
