"""What the report of a study shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hushgrad.analyses.analysis import Analysis
from hushgrad.analyses.sections import Block, Bullets, Heading, Paragraph, Table
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.schema.schema import Schema
from hushgrad.federation.agreement import Agreement
from hushgrad.report.page import Section
from hushgrad.report.protection import disclosures, guarantee, readers
from hushgrad.study.study import Study


@dataclass(frozen=True)
class StudyReport:
    """Each analysis with what it `found`; the `sites` that took part; and each site's share of the `sums`."""

    study: Study
    agreement: Agreement
    found: Sequence[tuple[Analysis[Any, Any], Any]]
    sites: Sequence[str]
    attendance: Mapping[str, int]
    sums: int

    def sections(self) -> list[Section]:
        study, agreement = self.study, self.agreement
        noise = ", without noise" if study.epsilon is None else " with noise, and is covered by the epsilon"
        sites = f"{len(self.sites):,}" + f" of its {len(study.sites):,}" * (
            len(self.sites) < len(study.sites)
        )
        opening = f"A real study of {sites} sites, each of which kept its own rows."
        if study.simulated:
            opening = f"A simulation of {sites} sites. One machine held all the rows and played every part."
        opening += f" Every figure from the data comes from secure sums{noise}."
        privacy: list[Block] = [
            *(Bullets(guarantee(agreement)), Heading("What left each site"), Bullets(disclosures(agreement))),
            *(
                Heading("Who could read it"),
                Table(["Party", "What it could read"], readers(agreement), labels=2),
            ),
            Paragraph(
                "This assumes that each party checked the keys below, kept its secret key, and ran this "
                "software."
            ),
        ]
        return [
            (
                "",
                [
                    Paragraph(opening, study.simulated or study.epsilon is None),
                    Paragraph(f"Study digest: {study.digest}"),
                ],
            ),
            *(
                (title_of(each.name), [Paragraph(each.purpose()), *each.section(findings)])
                for each, findings in self.found
            ),
            ("Methods", [Paragraph(text) for text in self._methods() if text]),
            ("Privacy", privacy),
            ("Parties", [self._parties()]),
        ]

    def _methods(self) -> list[str]:
        study, agreement = self.study, self.agreement
        design = (
            f"Data from {len(self.sites):,} sites were analysed with hushgrad. Rows stayed at their sites, "
            "and only sums over sites were revealed, by secure aggregation."
        )
        if study.epsilon is not None:
            shares = ", ".join(f"{each.name} {each.context.share:.0%}" for each in agreement.analyses)
            design += (
                " The sites added Gaussian noise, so that all results together are differentially private "
                f"for each {study.lines.privacy.unit} at epsilon {study.epsilon:g} and delta "
                f"{agreement.delta:g}."
            ) + f" The budget was shared as follows: {shares}." * (len(agreement.analyses) > 1)
        return [design, _cohort(study.schema), *(each.methods(findings) for each, findings in self.found)]

    def _parties(self) -> Table:
        taken = {
            f"Site {name!r}": f"{count:,} of {self.sums:,}" if count else "none"
            for name, count in self.attendance.items()
            if self.sums
        }
        rows = [[role, fingerprint, taken.get(role, "")] for role, fingerprint in self.study.roles()]
        return Table(["Party", "Its key's fingerprint", "Rounds that it took part in"], rows, labels=2)


def _cohort(schema: Schema) -> str:
    """What was done to the rows before any analysis saw them."""
    derived = [f"{name!r} as {each.source}" for name, each in schema.columns.items() if each.source]
    ranges = [
        f"{name!r} {each.range[0]:g} to {each.range[1]:g}"
        for name, each in schema.columns.items()
        if each.range
    ]
    sentences = {
        f"Rows were included if they met the condition {schema.include}.": schema.include,
        f"These columns were derived: {'; '.join(derived)}.": derived,
        f"Rows that shared a value of {schema.person!r} within a site were one person's.": schema.person,
        f"Besides the usual marks, these meant a missing value: {quoted(schema.missing)}.": schema.missing,
        "A number counted as missing if it lay outside its declared range by more than half of that range's "
        f"width ({'; '.join(ranges)}).": ranges,
        "Any recoding or conversion of units was done by each site, and is in its own report.": True,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def title_of(name: str) -> str:
    return name[:1].upper() + name[1:]
