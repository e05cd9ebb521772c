"""The models and reports that a study leaves with each party."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hushgrad.analyses.metrics.results import Comparison, Result
from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.report.contents import LocalReport, Report
from hushgrad.report.render import write_local_report, write_report
from hushgrad.study.folders import LOCAL_REPORT, MODEL, REPORT
from hushgrad.study.study_file import Study


def write_joint_results(out: Path, study: Study, result: Result, model: SavedModel) -> None:
    """What every party gets, and what the study's epsilon covers."""
    model.save(out / MODEL)
    settings = {"model": result.model, "rounds": result.rounds, "quorum": study.lines.quorum}
    report = Report(
        title=study.lines.title,
        runs=[(result, model)],
        settings=settings,
        description=study.description,
        disclosures=study.agreement.disclosures(),
        parties=study.roles(),
        has_keepers=bool(study.keepers),
    )
    write_report(out / REPORT, report)


def write_local_results(
    out: Path, study: Study, comparison: Comparison, models: Mapping[str, SavedModel], notes: Sequence[str]
) -> None:
    """What is made from a site's exact rows. Only its owner can read these files."""
    for name in ("own", "tuned"):
        models[name].save(out / f"{name}.safetensors", private=True)
    write_local_report(out / LOCAL_REPORT, LocalReport(study.lines.title, study.digest, comparison, notes))
