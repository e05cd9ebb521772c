"""How a site's table fits a study. `check`, `join` and `simulate` all read it this way."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hushgrad.data.options import Reading
from hushgrad.data.reading import read_rows
from hushgrad.data.rows import Rows
from hushgrad.errors import DataError
from hushgrad.study.study import Study


@dataclass(frozen=True)
class SiteTable:
    """A site's file, and how to read it."""

    path: Path
    reading: Reading = field(default_factory=Reading)


def checked_rows(study: Study, table: SiteTable) -> tuple[Rows, list[str]]:
    """A site's rows, and notes on them that must stay there. Raises `DataError` if the table does not fit."""
    rows, analyses = read_rows(table.path, study.schema, table.reading), study.agreement.analyses
    try:
        left_out = [
            f"{each.name}: " * (len(analyses) > 1) + line
            for each in analyses
            for line in each.check_rows(rows)
        ]
    except DataError as error:
        raise DataError(f"{table.path.name} does not fit the study: {error}") from None
    return rows, [*rows.notes, *left_out]


def describe_columns(study: Study, rows: Rows) -> list[str]:
    lines = []
    for name, column in study.schema.columns.items():
        if column.kind == "number":
            present = rows.numbers[name][~np.isnan(rows.numbers[name])]
            found = f"numbers from {present.min():g} to {present.max():g}" if len(present) else "no numbers"
        elif column.values:
            present = (levels := rows.levels(name, column.values))[levels >= 0]
            counts = zip(column.values, np.bincount(present, minlength=len(column.values)), strict=True)
            found = ", ".join(f"{count:,} {value!r}" for value, count in counts)
        else:
            cells = rows.categories[name].filter(rows.categories[name] != "")
            present, found = cells.to_numpy(), f"{cells.n_unique():,} categories"
        lines.append(
            f"{name!r}: {found}" + f", {len(rows) - len(present):,} missing" * (len(present) < len(rows))
        )
    return lines


def forecasts(study: Study, people: int) -> list[str]:
    """What the noise will do to the results, if the sites hold so many people together."""
    agreement = study.agreement
    return [
        f"{each.name}: {line}"
        for index, each in enumerate(agreement.analyses)
        for line in each.forecast(people, lambda step, index=index: agreement.deviation(index, step))  # type: ignore[misc]
    ]
