"""Is joining worth it? Models that are trained in one place, and their scores on the rows held there."""

import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from hushgrad.analyses.analysis import LocalResults, Weights
from hushgrad.analyses.metrics.exact_scores import concordance
from hushgrad.analyses.metrics.scores import SCORE_NAMES, Scores, meanings, shown_score
from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.sections import Block, Paragraph, Table
from hushgrad.analyses.sgd.local_training import BATCH, RATE, LocalSgd
from hushgrad.base.buffers import I64
from hushgrad.data.rows import Rows
from hushgrad.data.site_data import SiteData

# A model of one's own gets 10 passes over the rows, within these numbers of steps.
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 10, 200, 3000
# Tuning takes fewer and shorter steps, so that what the other sites taught is kept.
_TUNING = 0.25
_STAGES = 10
# A weak or noisy model can be this far off at an honest site: in the share of pairs that it puts in order,
# and in R2, where its error is twice the label's deviation.
_WORST_ORDER, _WORST_R2, _FEWEST_CASES = 0.4, -3.0, 15
_MODELS = {
    "own": ("Trained on this site's rows alone", "own"),
    "joint": ("The joint model", "model"),
    "tuned": ("The joint model, tuned on this site's rows", "tuned"),
}


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """Three models on one site's own test rows. These figures are exact, so no epsilon covers them."""

    name: str
    train_rows: int
    test_rows: int
    own: Scores = {}
    joint: Scores
    tuned: Scores = {}


def compare(
    model: Model, joint: Weights, data: SiteData, site: int, train: bool = True
) -> tuple[Comparison, dict[str, Weights]]:
    """One site's comparison, and the weights of its "own" and "tuned" models, if they are to `train`."""
    usable = model.task.usable(data.rows)
    rows, test = (own[usable[own]] for own in (data.training.rows_of(site), data.test.rows_of(site)))
    starts = {"own": (model.start(), 1.0), "tuned": (joint, _TUNING)} if train else {}
    local = {name: fitted(model, start, data.rows, rows, effort) for name, (start, effort) in starts.items()}
    tested = data.rows.take(test)
    scores = {name: model.scores(weights, tested) for name, weights in (local | {"joint": joint}).items()}
    return Comparison(name=data.names[site], train_rows=len(rows), test_rows=len(test), **scores), local


def fitted(model: Model, weights: Weights, rows: Rows, chosen: I64, effort: float = 1.0) -> Weights:
    """The weights after plain SGD on the `chosen` rows, at a rate that falls to zero."""
    steps = min(max(_PASSES * len(chosen) // BATCH, _FEWEST_STEPS), _MOST_STEPS)
    random = np.random.default_rng(0)
    for stage in range(_STAGES):
        sgd = LocalSgd(int(effort * steps / _STAGES), BATCH, effort * RATE * (1 - stage / _STAGES))
        weights = sgd.run(model.network, weights, model.examples_of(rows), chosen, random)
    return weights


def contradiction(model: Model, joint: Weights, rows: Rows) -> list[str]:
    """A warning if, on a site's rows, the joint model is plainly worse than guessing."""
    rows = rows.take(np.flatnonzero(model.task.usable(rows)))
    task, outputs = model.task, model.outputs(joint, rows)
    name, cases = task.score_names[0], task.informative(rows)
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


def local_results(model: Model, joint: SavedModel, data: SiteData) -> LocalResults:
    comparison, local = compare(model, joint.weights, data, 0)
    models = {name: replace(joint, weights=each, epsilon=None, delta=None) for name, each in local.items()}
    return LocalResults(
        warnings=contradiction(model, joint.weights, data.rows),
        section=_section(comparison, model.task.score_names),
        files={f"{name}.safetensors": bytes(each) for name, each in models.items()},
        figures={"local": msgspec.to_builtins(comparison)},
    )


def _section(site: Comparison, names: tuple[str, ...]) -> Sequence[Block]:
    rows = [
        [what, f"{file}.safetensors", *(shown_score(getattr(site, model), name) for name in names)]
        for model, (what, file) in _MODELS.items()
    ]
    return [
        Table(
            ["Model", "File", *map(SCORE_NAMES.__getitem__, names)], rows, "Was joining worth it?", labels=2
        ),
        Paragraph(
            f"Scores are on this site's {site.test_rows:,} test rows, which none of the models saw. It "
            f"trained on {site.train_rows:,} others. With fewer than some hundreds of test rows, small "
            f"differences are chance. A dash means that the rows cannot give the score. {meanings(names)}"
        ),
    ]
