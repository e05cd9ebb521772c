"""How a site's table fits a study. `check`, `join` and `simulate` all read it this way."""

from dataclasses import dataclass, field
from pathlib import Path

from hushgrad.data.fit.examining import Fit, examined
from hushgrad.data.fit.layouts import refuse_visit_rows
from hushgrad.data.io.table import TableSource, as_source
from hushgrad.data.options import Reading
from hushgrad.data.reading import rows_of
from hushgrad.data.rows import Rows
from hushgrad.errors import DataError, MisfitError
from hushgrad.study.study import Study


@dataclass(frozen=True)
class SiteTable:
    """A site's file or frame, and how to read it."""

    file: Path | TableSource
    reading: Reading = field(default_factory=Reading)


@dataclass(frozen=True)
class Checked:
    """What a site learns of its table before anything is sent. It is exact, so it must stay there.

    Attributes:
        fit: What each column holds, and its misfits.
        rows: The included rows, unless it cannot be told whose they are.
        notes: How the file was read, and who is left out and why.
        refusal: Why the table cannot take part, with the remedy. It is "" for a table that fits.
    """

    fit: Fit
    rows: Rows | None
    notes: list[str]
    refusal: str


def check_table(study: Study, table: SiteTable, embed: bool = False) -> Checked:
    """All of a table's misfits at once. Raises `DataError` only if the file or its map cannot be read.

    Unless they are to `embed`, which can take minutes, any pictures are only checked.
    """
    schema, analyses = study.schema, study.agreement.analyses
    outcomes = [name for name in schema.columns if name in analyses[0].context.outcomes]
    fit, rows = examined(as_source(table.file), schema, table.reading, outcomes), None
    notes, faults = list[str](), list[str]()
    try:
        refuse_visit_rows(fit.table, schema.person, list(schema.columns), outcomes)
        rows = rows_of(fit.table, schema, embed)
        if rows.excluded and not len(rows):
            raise DataError(f"no row meets the study's criteria, {schema.include!r:.200}")
        for follow_up in dict.fromkeys(each.follow_up for each in analyses if each.follow_up):
            fit.add_follow_up(follow_up.misfits(rows), follow_up.event)
        notes += rows.notes
        for each in analyses:
            notes += [f"{each.name}: " * (len(analyses) > 1) + line for line in each.check_rows(rows)]
    except DataError as error:
        # A column that does not fit is the likelier cause of an analysis without rows.
        faults += [str(error)] * (rows is None or not fit.misfits)
    return Checked(fit, rows, notes, fit.refusal("the study", faults))


def checked_rows(study: Study, table: SiteTable) -> tuple[Rows, list[str]]:
    """A site's rows, and notes on them that must stay there. Raises `DataError` if the table does not fit."""
    checked = check_table(study, table, embed=True)
    if checked.refusal or checked.rows is None:
        raise MisfitError(checked.refusal)
    return checked.rows, checked.notes


def forecasts(study: Study, people: int) -> list[str]:
    """What the noise will do to the results, if the sites hold so many people together."""
    agreement = study.agreement
    return [
        f"{each.name}: {line}"
        for index, each in enumerate(agreement.analyses)
        for line in each.forecast(people, lambda step, index=index: agreement.deviation(index, step))  # type: ignore[misc]
    ]
