"""What a site is told of its comparison, and the two models that it keeps."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from hushgrad.analyses.analysis import LocalResults
from hushgrad.analyses.metrics.scores import SCORE_NAMES, meanings, shown_score
from hushgrad.analyses.prediction.comparison.comparing import Comparison, OwnModels, compare
from hushgrad.analyses.prediction.comparison.tuning import Tuning
from hushgrad.analyses.prediction.learner import Learner
from hushgrad.analyses.prediction.model_file import MODEL_FILE, SavedModel
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.sections import Block, Paragraph, Table
from hushgrad.data.site_data import SiteData

_FILES = {"own": "own.safetensors", "joint": MODEL_FILE, "tuned": "tuned.safetensors"}


def local_results(
    learner: Learner, findings: PredictionFindings, joint: SavedModel, data: SiteData
) -> LocalResults:
    comparison, tuning, warnings = compare(learner, findings, data, 0, OwnModels())
    names = joint.task.score_names
    verdict = _verdict(comparison, names[0])
    return LocalResults(
        warnings=warnings,
        advice=[verdict],
        section=[Paragraph(verdict), *(_details(comparison, tuning, names) if tuning else ())],
        files={_FILES[name]: bytes(each) for name, each in saved_models(tuning, joint).items()}
        if tuning
        else {},
        figures={"local": msgspec.to_builtins(comparison)},
    )


def saved_models(tuning: Tuning, joint: SavedModel) -> dict[str, SavedModel]:
    """The "own" and the "tuned" model, which no epsilon covers."""
    model, blend = tuning.own.model, tuning.blend
    own = SavedModel(
        tuning.own.weights, model.architecture.name, model.preprocessor, model.task, joint.method
    )
    shifted = model.architecture.shifted(own.weights, blend.shift / blend.own)
    return {
        "own": own,
        "tuned": replace(own, weights=shifted, share=blend.own, plus=replace(joint, share=blend.joint)),
    }


def _verdict(site: Comparison, chief: str) -> str:
    opening, own = f"Use {_FILES[site.use]}", shown_score(site.own, chief)
    if site.own_model is None:
        return f"{opening}: this site has no training rows for a model of its own."
    if site.own[chief] is None:
        return (
            f"{opening}, which this site's training rows favour; its test rows are too few to give a score."
        )
    rival = "tuned" if site.use == "own" else site.use
    scores = f"{SCORE_NAMES[chief]} {shown_score(getattr(site, rival), chief)} against {own}"
    return {
        True: f"{opening}: it clearly beats this site's own model ({scores}), so joining was worth it.",
        False: f"{opening}: the joint model clearly does not help here, even when tuned ({scores}).",
        None: f"{opening}, which this site's training rows favour; its {site.test_rows:,} test rows "
        f"cannot tell it from the site's own model ({scores}).",
    }[site.worth_joining]


def _details(site: Comparison, tuning: Tuning, names: tuple[str, ...]) -> Sequence[Block]:
    blend = tuning.blend
    models = {
        "own": f"This site's own ({site.own_model})",
        "joint": "The joint model",
        "tuned": f"Tuned: {blend.own / (blend.own + blend.joint):.0%} own, and the rest joint",
    }
    rows = [
        [what, _FILES[model], *(shown_score(getattr(site, model), name) for name in names)]
        for model, what in models.items()
    ]
    return [
        Table(
            ["Model", "File", *map(SCORE_NAMES.__getitem__, names)], rows, "Was joining worth it?", labels=2
        ),
        Paragraph(
            f"Scores are on this site's {site.test_rows:,} test rows, which none of the models saw. The own "
            f"model and the tuned one's shares were chosen by cross-validation on its {site.train_rows:,} "
            f"other rows. A dash means that the rows cannot give the score. {meanings(names)}"
        ),
    ]
