"""What a check tells a site: what the study asks, how its table fits, and what the noise will do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from hushgrad.analyses.sections import Bullets, Table
from hushgrad.data.fit.listing import side_by_side
from hushgrad.errors import MisfitError
from hushgrad.report.page import for_notebook
from hushgrad.report.protection import disclosures, guarantee, readers
from hushgrad.study.checking import Checked, forecasts
from hushgrad.study.study import Study

_WIDEST = 36

Part = tuple[str, Bullets | Table]


@dataclass(frozen=True, repr=False)
class Check:
    """Headings, each with its lines or its table. It is text when printed, and HTML in a notebook."""

    title: str
    parts: Sequence[Part]

    def __repr__(self) -> str:
        lines = [line for heading, block in self.parts for line in ("", heading, *_lines(block))]
        return "\n".join([self.title, *lines])

    def _repr_html_(self) -> str:
        return for_notebook(self.title, [(heading, [block]) for heading, block in self.parts])


class FailedCheck(MisfitError):
    """A table does not fit a study. `check` has all else that was found."""

    def __init__(self, refusal: str, check: Check | None = None) -> None:
        super().__init__(refusal)
        self.check = check


def described(study: Study, checked: Checked | None, people: int | None) -> Check:
    """Without `people`, the forecast takes every site to be as large as the one that was `checked`."""
    parts = [*_study(study), *(_fit(study, checked) if checked else ())]
    if checked and checked.rows is not None:
        people = people or len(checked.rows.people) * len(study.sites)
    if study.epsilon is not None and not (checked and checked.refusal):
        parts += _forecast(study, people)
    return Check(f"Study {study.lines.title!r}, digest {study.digest}", parts)


def _study(study: Study) -> list[Part]:
    agreement = study.agreement
    parties = [f"{fingerprint}  {role}" for role, fingerprint in study.roles()]
    parties += [f"A sum holds at least {study.group.quorum} sites."] * bool(study.keepers)
    unnamed = [
        f"The file names none, so it can only be simulated. What follows is for {len(study.sites)} sites."
    ]
    return [
        *_part("Analyses:", [f"{each.name}: {each.purpose()}" for each in agreement.analyses]),
        *_part(
            "Parties. Compare these fingerprints, and the digest, by a route that you trust:",
            parties if study.names_parties else unnamed,
        ),
        *_part("Privacy:", guarantee(agreement)),
        *_part("What would leave a site:", disclosures(agreement)),
        *_part("Who could read it:", [f"{who}: {what}" for who, what in readers(agreement)]),
    ]


def _fit(study: Study, checked: Checked) -> list[Part]:
    """Each column, with a mark if it does not fit, and then who is left out."""
    blamed, rows = {each.column for each in checked.fit.misfits}, checked.rows
    cells = [
        ("!" if name in blamed else "", repr(name)[1:-1], expected, found)
        for name, expected, found in side_by_side(checked.fit, study.schema)
    ]
    size = "" if rows is None else f": {len(rows):,} rows of {len(rows.people):,} people"
    verdict = "does not fit" if checked.refusal else "fits"
    notes = [note for note in checked.notes if not note.startswith(("Missing numbers", "Site map"))]
    return [
        (
            f"The table {verdict}{size}. These figures stay here.",
            Table(["", "Column", "The study expects", "The table has"], cells, labels=4),
        ),
        *_part("How it was read, and who is left out:", notes),
    ]


def _forecast(study: Study, people: int | None) -> list[Part]:
    if people is None:
        advice = "Give a table or `people` for a forecast of the noise."
        return [(advice, Bullets([]))] if forecasts(study, 1000) else []
    return _part(
        f"What the noise will do with {people:,} people in all (`people` sets that):",
        forecasts(study, people),
    )


def _part(heading: str, lines: Sequence[str]) -> list[Part]:
    return [(heading, Bullets(lines))] if lines else []


def _lines(block: Bullets | Table) -> Iterator[str]:
    if isinstance(block, Bullets):
        yield from (f"  {line}" for line in block.lines)
        return
    cells = [block.headings, *block.rows]
    widths = [min(max(cell_len(line[at]) for line in cells), _WIDEST) for at in (1, 2)]
    for mark, name, expected, found in cells:
        yield f"{mark:1} {_padded(name, widths[0])}  {_padded(expected, widths[1])}  {found}"


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))
