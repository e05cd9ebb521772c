"""What a finished study leaves with each party."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hushgrad.analyses.prediction.analysis import Prediction
from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.sections import Bullets, Paragraph
from hushgrad.base.files import write_atomically
from hushgrad.data.fit.joint import unlike_the_others
from hushgrad.data.io.csv_output import as_csv
from hushgrad.data.site_data import SiteData
from hushgrad.errors import MessageError
from hushgrad.federation.link import Request, Totals, read_findings
from hushgrad.federation.site import MALFORMED
from hushgrad.federation.site_state import Spent
from hushgrad.report.page import REPORT, Section, for_notebook, write_page
from hushgrad.study.study import Study
from hushgrad.study.study_report import StudyReport, title_of

LOCAL_REPORT = "local-report.html"


@dataclass(frozen=True, repr=False)
class OwnResults:
    """The `LocalResults` of all analyses at one site. No epsilon covers them."""

    site: str
    title: str
    sections: Sequence[Section]
    files: Mapping[str, bytes]
    warnings: Sequence[str]
    advice: Sequence[str]
    figures: Mapping[str, Any]

    def write(self, out: Path) -> None:
        """Only their owner can read these files."""
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, content in self.files.items():
            write_atomically(out / name, content, private=True)
        write_page(out / LOCAL_REPORT, self.title, self.sections, private=True)

    def __repr__(self) -> str:
        return "\n".join([*self.warnings, *self.advice])

    def _repr_html_(self) -> str:
        return for_notebook(self.title, self.sections)


class Results:
    """What every party gets, and what the study's epsilon covers.

    The findings are the coordinator's word. What was promised is each party's own knowledge.

    Raises:
        MessageError: The coordinator's last request does not hold findings of this study.
    """

    def __init__(self, study: Study, final: Request) -> None:
        self.study, self._agreement = study, study.edition_of(final.start)
        self._totals = final.totals or Totals()
        try:
            self._found = [
                (each, read_findings(final.findings[at], each.findings_type))
                for at, each in enumerate(self._agreement.analyses)
            ]
            self.tables = {each.name: each.table(findings) for each, findings in self._found}
            self.files = {
                f"{name}.csv": as_csv(table.get_columns()).encode() for name, table in self.tables.items()
            }
            self.files |= self._named(each.files(findings) for each, findings in self._found)
        except MALFORMED as error:
            raise MessageError(f"the coordinator's results are malformed: {error}") from None
        counts = self._totals.attendance or [0] * len(study.sites)
        self._attendance = dict(zip(study.sites, counts, strict=False))
        self.sites = [name for name in study.sites if self._attendance.get(name) or not self._totals.sums]

    def write(self, out: Path) -> None:
        for name, content in self.files.items():
            write_atomically(out / name, content)
        write_page(out / REPORT, self.study.lines.title, self.sections())

    def sections(self) -> list[Section]:
        return StudyReport(
            self.study, self._agreement, self._found, self.sites, self._attendance, self._totals.sums
        ).sections()

    def models(self) -> dict[str, SavedModel]:
        """Each prediction's, by its name."""
        return {
            each.name: each.saved(found)
            for each, found in self._found
            if isinstance(each, Prediction) and isinstance(found, PredictionFindings)
        }

    def summary(self) -> list[str]:
        """For a terminal."""
        several, agreement = len(self._found) > 1, self._agreement
        lines = [
            f"{each.name}: " * several + line
            for each, findings in self._found
            for line in each.summary(findings)
        ]
        if absent := [name for name in self.study.sites if name not in self.sites]:
            lines.append(f"Took no part: {', '.join(map(repr, absent))}.")
        return [
            *lines,
            "No epsilon."
            if agreement.epsilon is None
            else f"Epsilon {agreement.epsilon:g}, delta {agreement.delta:g}.",
        ]

    def figures(self) -> dict[str, Any]:
        """For JSON. Where several analyses give a figure of one name, it is the first one's."""
        own = {
            "digest": self.study.digest,
            "epsilon": self._agreement.epsilon,
            "delta": self._agreement.delta,
        }
        own |= {"sites": len(self.sites), "exchanges": self._totals.sums}
        own |= _first_of(each.figures(findings) for each, findings in self._found)
        return own | {
            "analyses": {name: table.fill_nan(None).to_dicts() for name, table in self.tables.items()}
        }

    def at_site(self, data: SiteData, notes: Sequence[str], spent: Spent) -> OwnResults:
        """What one site makes of its exact rows."""
        local = [(each, each.at_site(findings, data)) for each, findings in self._found]
        files = self._named(own.files for _, own in local)
        warnings = [*self._unlike(data), *(line for _, own in local for line in own.warnings)]
        alone = (
            f"For {data.names[0]} alone. This page, and any models of the site's own, come from its exact "
            "rows. No epsilon covers them, and they were sent nowhere. Keep them as you keep the rows."
        )
        opening = [Paragraph(text, warning=True) for text in (*warnings, alone)]
        sections: list[Section] = [("", [*opening, Paragraph(f"Study digest: {self.study.digest}")])]
        sections += [(title_of(each.name), own.section) for each, own in local]
        sections += [
            ("Privacy spent", [Paragraph(_total(spent))]),
            ("How the file fitted", [Bullets(notes)] * bool(notes)),
        ]
        advice = [line for _, own in local for line in own.advice]
        advice += [_total(spent), f"For this site alone: {', '.join([LOCAL_REPORT, *files])}."]
        figures = _first_of(own.figures for _, own in local) | {
            "spent": spent._asdict(),
            "warnings": warnings,
        }
        return OwnResults(data.names[0], self.study.lines.title, sections, files, warnings, advice, figures)

    def _unlike(self, data: SiteData) -> list[str]:
        """Where several analyses have measured a column, one warning is enough."""
        measured = filter(None, (each.column_statistics(findings) for each, findings in self._found))
        return list(
            _first_of(unlike_the_others(data.rows, each, self.study.schema) for each in measured).values()
        )

    def _named(self, files: Iterable[Mapping[str, bytes]]) -> dict[str, bytes]:
        """Each analysis's files. Where a name is taken, the analysis's own goes in front."""
        named: dict[str, bytes] = {}
        for (analysis, _), own in zip(self._found, files, strict=True):
            named |= {f"{analysis.name}-" * (name in named) + name: content for name, content in own.items()}
        return named


def _first_of(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for mapping in reversed(list(mappings)) for name, value in mapping.items()}


def _total(spent: Spent) -> str:
    if spent.exposed:
        return (
            "This site has taken part in a study with no epsilon, so no epsilon holds for its people overall."
        )
    studies = f"{spent.studies:,} {'study' if spent.studies == 1 else 'studies'}"
    total = f"epsilon {spent.epsilon:g} and delta {spent.delta:g}"
    return f"Over {studies}, this site's people have spent at most {total}."
