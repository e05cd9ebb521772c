"""Writes a report: one HTML file that loads nothing and runs nothing."""

from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import jinja2
from rich.filesize import decimal

from hushgrad.analyses.metrics.results import Result
from hushgrad.analyses.prediction.effects import effects_of
from hushgrad.base.files import write_atomically
from hushgrad.report import charts, wording
from hushgrad.report.contents import LocalReport, Report
from hushgrad.report.protection import hidden

MAX_SITES = 200


def write_report(path: Path, report: Report) -> None:
    results = [result for result, _ in report.runs]
    scored = {name for result in results if result.scorecard for name in result.scorecard.scores}
    page = _render(
        "report.html.jinja",
        report=report,
        results=results,
        simulated=any(result.simulated for result in results),
        score_keys=[name for name in wording.SCORE_NAMES if name in scored],
        guarantees=[_guarantee(result, report) for result in results],
        charts=charts,
        effects_of=effects_of,
        hidden=hidden,
        digests=[(result.method, result.digest) for result in results],
        max_sites=MAX_SITES,
    )
    write_atomically(path, page)


def write_local_report(path: Path, report: LocalReport) -> None:
    write_atomically(path, _render("local.html.jinja", report=report), private=True)


def _guarantee(result: Result, report: Report) -> list[str]:
    if result.epsilon is not None and result.method != "secure":
        return wording.local_guarantee(result.epsilon, result.delta)
    return wording.guarantee(result.epsilon, result.delta, report.description)


def _render(template: str, **values: object) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hushgrad.training.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"bytes": decimal, "number": _number, "score": _score, "setting": _setting}
    made = f"{datetime.now(UTC):%Y-%m-%d} (UTC), by hushgrad {version('hushgrad')}"
    page = environment.get_template(template).render(made=made, wording=wording, **values)
    return page.encode(errors="backslashreplace")


def _number(value: float | None, form: str) -> str:
    return "\u2013" if value is None else format(value, form)


def _score(value: float | None, name: str) -> str:
    return _number(value, wording.score_form(name))


def _setting(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
