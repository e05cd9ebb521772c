"""Writes a report: one HTML file that loads nothing and runs nothing."""

import base64
import io
import warnings
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

from hushgrad.analyses.sections import Block, Bullets, Figure, Heading, Paragraph, Table
from hushgrad.base.files import write_atomically

REPORT = "report.html"
# A heading, which may be empty, and what stands under it.
Section: TypeAlias = tuple[str, Sequence[Block]]

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.hashsalt": "hushgrad",
    # The browser draws the text, so that a name in any script shows.
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
}


def write_page(path: Path, title: str, sections: Sequence[Section], private: bool = False) -> None:
    """A `private` page is for its owner alone. Any other has room for a reviewer's signature."""
    from importlib.metadata import version

    made = f"{datetime.now(UTC):%Y-%m-%d} (UTC), by hushgrad {version('hushgrad')}"
    page = _rendered("page", title=title, made=made, sections=sections, signed=not private)
    write_atomically(path, page.encode(errors="backslashreplace"), private)


def for_notebook(title: str, sections: Sequence[Section], folded: Collection[str] = ()) -> str:
    """HTML to stand within a page. The sections with `folded` headings open on a click."""
    return _rendered("notebook", title=title, sections=sections, folded=folded)


def _rendered(template: str, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hushgrad.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    for kind in (Heading, Paragraph, Bullets, Table):
        environment.tests[kind.__name__] = lambda block, kind=kind: isinstance(block, kind)
    return environment.get_template(f"{template}.html.jinja").render(image=_image, **values)


def _image(block: Figure) -> str:
    import matplotlib.figure  # slow to import, and many pages have no figure

    svg = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = matplotlib.figure.Figure(figsize=block.size, layout="constrained")
        block.draw(figure)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
