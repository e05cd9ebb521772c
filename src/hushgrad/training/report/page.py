"""Writes a run's report: one HTML page that loads nothing and runs nothing."""

from importlib.resources import files
from pathlib import Path

import jinja2
from rich.filesize import decimal

from hushgrad.base.files import write_atomically
from hushgrad.training.display import WEAK_EPSILON
from hushgrad.training.report.charts import colour, draw_charts
from hushgrad.training.report.contents import Report, SiteScore

MAX_SITES = 200


def write_report(path: Path, report: Report) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"bytes": decimal, "number": _number, "setting": _setting}
    template = files("hushgrad.training.report").joinpath("page.html.jinja").read_text(encoding="utf-8")
    sites = _scores_by_site(report)
    page = environment.from_string(template).render(
        report=report,
        charts=draw_charts(report.runs),
        colour=colour,
        weak_epsilon=WEAK_EPSILON,
        sites=sites[:MAX_SITES],
        site_count=len(sites),
    )
    write_atomically(path, page.encode(errors="backslashreplace"))


def _scores_by_site(report: Report) -> list[tuple[SiteScore, list[SiteScore | None]]]:
    """Each site, the largest first, with its score under each method."""
    scores = [{site.name: site for site in run.sites} for run in report.runs]
    sites = {name: site for run in scores for name, site in run.items()}
    largest_first = sorted(sites.values(), key=lambda site: -site.train_rows)
    return [(site, [run.get(site.name) for run in scores]) for site in largest_first]


def _number(value: float | None, form: str) -> str:
    return "\u2013" if value is None else format(value, form)


def _setting(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
