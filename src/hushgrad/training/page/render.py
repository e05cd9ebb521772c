"""Writes a run's page: one HTML file that loads nothing and runs nothing."""

from importlib.resources import files
from pathlib import Path

import jinja2
from rich.filesize import decimal

from hushgrad.base.files import write_atomically
from hushgrad.training.page.charts import colour, draw_charts
from hushgrad.training.page.contents import WEAK_EPSILON, Page, SiteScore

MAX_SITES = 200


def write_page(path: Path, page: Page) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"bytes": decimal, "number": _number, "setting": _setting}
    template = files("hushgrad.training.page").joinpath("page.html.jinja").read_text(encoding="utf-8")
    sites = _scores_by_site(page)
    environment.globals |= {"colour": colour, "weak_epsilon": WEAK_EPSILON, "max_sites": MAX_SITES}
    html = environment.from_string(template).render(page=page, charts=draw_charts(page.runs), sites=sites)
    write_atomically(path, html.encode(errors="backslashreplace"))


def _scores_by_site(page: Page) -> list[tuple[SiteScore, ...]]:
    """Each site's score under each method, the largest site first. All methods have the same sites."""
    by_site = zip(*(run.sites for run in page.runs), strict=True)
    return sorted(by_site, key=lambda scores: -scores[0].train_rows)


def _number(value: float | None, form: str) -> str:
    return "\u2013" if value is None else format(value, form)


def _setting(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
