"""Reads the files of SPSS, Stata and SAS, with their value labels, missing codes and dates."""

import json
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from hushgrad.data.io.grid import check_size, most_cells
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
_PROCESS = Path(__file__).with_name("readstat_process.py")
# For each label of a column, the code that it stands for.
Labels = Mapping[str, str]


def read_statistical(path: Path, encoding: str) -> tuple[dict[str, Coded], dict[str, Labels]]:
    """The columns, with labels in the place of codes, and each labelled column's `Labels`."""
    program, reader = FORMATS[path.suffix.lower()]
    # These files state their own encoding, so one is passed on only if the user names it.
    named = None if encoding == Reading.encoding else encoding
    request = {"path": str(path), "reader": reader, "encoding": named, "most_cells": most_cells(path)}
    done = subprocess.run(
        [sys.executable, "-P", _PROCESS], input=json.dumps(request).encode(), capture_output=True, check=False
    )
    line, _, content = done.stdout.partition(b"\n")
    about: dict[str, Any] = {"error": _last_words(done.stderr)} if done.returncode else json.loads(line)
    # The format does not say how many rows it has, so the library would not notice.
    if reader == "read_xport" and path.stat().st_size % _TRANSPORT_RECORD:
        about = {"error": "it is cut short, or is of another format"}
    if (reason := about.get("error")) is not None:
        advice = "; name the encoding of its text, such as `encoding=cp1252`" * ("cod" in reason)
        raise DataError(f"{path.name} is not {program} file that can be read: {reason!r:.200}{advice}")
    check_size(path, about["width"], about["width"] * about["height"])
    frame = pl.read_ipc_stream(content)
    labels = {each.name: _labels(about["labels"].get(each.name, []), each.dtype) for each in frame}
    columns = {each.name: _cells(each, labels[each.name]) for each in frame}
    return columns, {name: each for name, each in labels.items() if each}


def _last_words(errors: bytes) -> str:
    """Python's own, such as that a package is absent. A crash in C leaves none."""
    text = errors.decode(errors="replace").strip()
    return text.splitlines()[-1] if text.startswith("Traceback") else "it is damaged"


def _labels(listed: Sequence[tuple[Any, str]], kind: pl.DataType) -> Labels:
    """A single label, such as "not asked", is a remark on a number and makes no category of it."""
    codes = {
        typed_text(code).strip(): " ".join(label.split())
        for code, label in listed
        if isinstance(code, str) == (kind == pl.String) and label and label.strip()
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
