"""Reads the files of SPSS, Stata and SAS, with their value labels, missing codes and dates."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from hushgrad.data.io.grid import MAX_CELLS, check_size
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import as_text, normalized, stripped, typed_text
from hushgrad.data.parsing.coded import Coded
from hushgrad.errors import DataError

# Each suffix's program, and the library's reader for it.
FORMATS = {
    ".sav": ("an SPSS", "read_sav"),
    ".zsav": ("an SPSS", "read_sav"),
    ".dta": ("a Stata", "read_dta"),
    ".sas7bdat": ("a SAS", "read_sas7bdat"),
    ".xpt": ("a SAS transport", "read_xport"),
}
_TRANSPORT_RECORD = 80
_DAMAGE = (ValueError, OverflowError, LookupError, TypeError, MemoryError, pl.exceptions.PolarsError)
# For each label of a column, the code that it stands for.
Labels = Mapping[str, str]


def read_statistical(path: Path, encoding: str) -> tuple[dict[str, Coded], dict[str, Labels]]:
    """The columns, with labels in the place of codes, and each labelled column's `Labels`."""
    import pyreadstat

    suffix = path.suffix.lower()
    program, reader = FORMATS[suffix]
    # These files state their own encoding, so one is passed on only if the user names it.
    named = None if encoding == Reading.encoding else encoding
    read = partial(getattr(pyreadstat, reader), path, encoding=named, output_format="polars")
    try:
        # The format does not say how many rows it has, so the library would not notice.
        if suffix == ".xpt" and path.stat().st_size % _TRANSPORT_RECORD:
            raise ValueError("it is cut short, or is of another format")
        about = read(metadataonly=True, **({"user_missing": True} if reader == "read_sav" else {}))[1]
        width, height = len(about.column_names), about.number_rows
        check_size(path, width, width * (height or 0))
        frame = read(row_limit=0 if height else MAX_CELLS // max(width, 1) + 1)[0]
        check_size(path, width, width * len(frame))
        sets = about.value_labels
        if (catalog := path.with_suffix(".sas7bcat")).is_file() and reader != "read_dta":
            sets = pyreadstat.read_sas7bcat(catalog, encoding=named, output_format="dict")[1].value_labels
        columns, labels = {}, {}
        for column in frame:
            listed = sets.get(about.variable_to_label.get(column.name), {})
            if found := _labels(listed, about.missing_ranges.get(column.name, []), column.dtype):
                labels[column.name] = found
            columns[column.name] = _cells(column, found)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, *_DAMAGE) as error:
        reason = str(error).partition("\n")[0]
        is_text = isinstance(error, UnicodeError) or "encoding" in reason
        advice = "; name the encoding of its text, for example `encoding=cp1252`" * is_text
        raise DataError(
            f"{path.name} is not {program} file that can be read: {reason!r:.200}{advice}"
        ) from error
    return columns, labels


def _labels(listed: Mapping[Any, str], missing: list[dict[str, Any]], kind: pl.DataType) -> Labels:
    """A single label, such as "not asked", is a remark on a number and makes no category of it."""
    codes = {
        typed_text(code).strip(): " ".join(label.split())
        for code, label in listed.items()
        if isinstance(code, str) == (kind == pl.String)
        and label.strip()
        and not any(each["lo"] <= code <= each["hi"] for each in missing)
    }
    uses = Counter(codes.values())
    unique = {label if uses[label] == 1 else f"{label} ({code})": code for code, label in codes.items()}
    return unique if len(unique) > 1 and not kind.is_temporal() else {}


def _cells(column: pl.Series, labels: Labels) -> Coded:
    if column.dtype.is_numeric() and not labels:
        return Coded(column)
    if column.dtype.is_numeric():
        cells = Coded.of(as_text(column)).map(normalized)
    else:
        cells = Coded.of(column.cast(pl.String).fill_null("")).map(stripped)
    return cells.map(lambda values: values.replace(list(labels.values()), list(labels))) if labels else cells
