"""The joint model, a site's own and their blend, on the site's test rows; and which of them to use."""

from typing import Any, Literal, NamedTuple

import msgspec

from hushgrad.analyses.metrics.scores import Scores
from hushgrad.analyses.prediction.comparison.alone import Trained, rivals
from hushgrad.analyses.prediction.comparison.contradiction import contradiction
from hushgrad.analyses.prediction.comparison.jackknife import Jackknife
from hushgrad.analyses.prediction.comparison.tuning import Contest, Tuning, contest, tuned
from hushgrad.analyses.prediction.learner import Learner
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.data.rows import Rows
from hushgrad.data.site_data import SiteData

Choice = Literal["own", "joint", "tuned"]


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


class Compared(NamedTuple):
    comparison: Comparison
    tuning: Tuning | None
    warnings: list[str]


class OwnModels:
    """Trains the own models of one table's sites. Joint models of the same task and columns share them."""

    def __init__(self) -> None:
        self._trained: dict[tuple[int, str], Contest] = {}

    def of(self, site: int, rows: Rows, learner: Learner, findings: PredictionFindings) -> Contest:
        """From the site's labelled training `rows`."""
        joint, context = learner.model(findings), learner.context
        key = site, repr((joint.task, context.schema, learner.settings.inputs(context)))
        # A model of pictures takes its scales and its architecture from the joint one.
        if key not in self._trained or not joint.preprocessor.columns:
            self._trained[key] = contest(rivals(learner, findings, rows), rows)
        return self._trained[key]


def compare(
    learner: Learner, findings: PredictionFindings, data: SiteData, site: int, own_models: OwnModels | None
) -> Compared:
    """For one site. Without `own_models`, only the joint model is scored."""
    joint = Trained(learner.model(findings), findings.weights)
    task, usable = joint.model.task, joint.model.task.usable(data.rows)
    rows, test = (
        data.rows.take(own[usable[own]]) for own in (data.training.rows_of(site), data.test.rows_of(site))
    )
    outputs, found, tuning = {"joint": joint.outputs(test)}, dict[str, Any](), None
    if own_models and len(rows):
        tuning = tuned(own_models.of(site, rows, learner, findings), joint)
        outputs["own"] = tuning.own.outputs(test)
        outputs["tuned"] = tuning.blend.outputs(outputs["own"], outputs["joint"])
        use, worth_joining = verdict(Jackknife(task.chief_score, outputs, test))
        found = {"own_model": tuning.own.model.architecture.name, "use": use, "worth_joining": worth_joining}
    found |= {name: task.scores(each, test) for name, each in outputs.items()}
    comparison = Comparison(name=data.names[site], train_rows=len(rows), test_rows=len(test), **found)
    everyone = data.rows.take(data.rows_of(site, "all"))
    return Compared(comparison, tuning, contradiction(joint, everyone, tuning))


def verdict(test: Jackknife) -> tuple[Choice, bool | None]:
    """A comparison's `use` and `worth_joining`."""
    if test.beats("own", "tuned") and not test.beats("joint", "own"):
        return "own", False
    use: Choice = "joint" if test.beats("joint", "tuned") else "tuned"
    return use, test.beats(use, "own") or None
