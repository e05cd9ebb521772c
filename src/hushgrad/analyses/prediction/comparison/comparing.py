"""The joint model, a site's own and their blend, on the site's test rows; and which of them to use."""

import math
from typing import Literal

import msgspec
import numpy as np

from hushgrad.analyses.metrics.scores import Scores
from hushgrad.analyses.prediction.comparison.alone import Trained, rivals
from hushgrad.analyses.prediction.comparison.tuning import Tuning, tuned
from hushgrad.analyses.prediction.learner import Learner
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.base.buffers import F64
from hushgrad.data.rows import Rows
from hushgrad.data.site_data import SiteData

Choice = Literal["own", "joint", "tuned"]
# A difference is clear at Student's 97.5% point, by a jackknife over so many groups of people.
_CLEAR, _GROUPS = 2.09, 20


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """Three models on one site's own test rows. These figures are exact, so no epsilon covers them.

    Attributes:
        own_model: The name of the own model's architecture.
        use: The tuned model, unless another is clearly better on the test rows.
        worth_joining: Whether that one is clearly better than the own model. None if the rows cannot tell.
    """

    name: str
    train_rows: int
    test_rows: int
    own: Scores = {}
    joint: Scores
    tuned: Scores = {}
    own_model: str | None = None
    use: Choice = "joint"
    worth_joining: bool | None = None


def compare(
    learner: Learner, findings: PredictionFindings, data: SiteData, site: int, train: bool = True
) -> tuple[Comparison, Tuning | None]:
    """One site's comparison. Unless it is to `train`, only the joint model is scored."""
    joint = Trained(learner.model(findings), findings.weights)
    task = joint.model.task
    usable = task.usable(data.rows)
    rows, test = (
        data.rows.take(own[usable[own]]) for own in (data.training.rows_of(site), data.test.rows_of(site))
    )
    outputs = {"joint": joint.outputs(test)}
    found = Comparison(
        name=data.names[site],
        train_rows=len(rows),
        test_rows=len(test),
        joint=task.scores(outputs["joint"], test),
    )
    if not (train and len(rows)):
        return found, None
    tuning = tuned(rivals(learner, findings, rows), joint, rows)
    outputs["own"] = tuning.own.outputs(test)
    outputs["tuned"] = tuning.blend.outputs(outputs["own"], outputs["joint"])
    scores = {name: task.scores(each, test) for name, each in outputs.items()}
    use, worth_joining = _verdict(task, outputs, test)
    own_model = tuning.own.model.architecture.name
    return msgspec.structs.replace(
        found, **scores, own_model=own_model, use=use, worth_joining=worth_joining
    ), tuning


def _verdict(task: Task, outputs: dict[str, F64], test: Rows) -> tuple[Choice, bool | None]:
    scores: dict[str, list[float | None]] = {name: [] for name in outputs}
    for group in range(_GROUPS):
        rest = test.take(kept := np.flatnonzero(test.persons % _GROUPS != group))
        for name, each in outputs.items():
            scores[name].append(task.scores(each[kept], rest)[task.score_names[0]])

    def beats(one: Choice, other: Choice) -> bool:
        gains = np.array(scores[one], float) - np.array(scores[other], float)
        return bool(gains.mean() > _CLEAR * math.sqrt(_GROUPS - 1) * gains.std())

    if beats("own", "tuned") and not beats("joint", "own"):
        return "own", False
    use: Choice = "joint" if beats("joint", "tuned") else "tuned"
    return use, beats(use, "own") or None
