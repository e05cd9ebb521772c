"""A program that runs ReadStat, whose C code can crash on a damaged file and would take its caller along.

It takes `read`'s arguments as JSON. It prints a line of JSON, and then any table in Arrow's stream format.
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyreadstat


def read(
    path: str, reader: str, encoding: str | None, most_cells: int
) -> tuple[dict[str, Any], pl.DataFrame]:
    """The file's size and value labels; and its table, unless that has more than `most_cells`."""
    load = partial(getattr(pyreadstat, reader), path, encoding=encoding, output_format="polars")
    about = load(metadataonly=True, **({"user_missing": True} if reader == "read_sav" else {}))[1]
    width, height, frame = len(about.column_names), about.number_rows or 0, pl.DataFrame()
    if width * height <= most_cells:
        # Some files do not say how many rows they have.
        frame = load(row_limit=0 if height > 0 else most_cells // max(width, 1) + 1)[0]
        if len(frame) < height:
            raise ValueError("it is cut short")
        # Stata's usual type has 32 bits. Widened as it is, 5.1 would be less than 5.1.
        short = [name for name, kind in about.readstat_variable_types.items() if kind == "float"]
        frame = frame.with_columns(
            frame[name].cast(pl.Float32).cast(pl.String).cast(pl.Float64)
            for name in short
            if frame[name].dtype.is_float()
        )
    sets = about.value_labels
    if reader == "read_sas7bdat" and (catalog := Path(path).with_suffix(".sas7bcat")).is_file():
        sets = pyreadstat.read_sas7bcat(catalog, encoding=encoding, output_format="dict")[1].value_labels
    labels = {
        name: [
            (code, label)
            for code, label in sets.get(named, {}).items()
            if not any(each["lo"] <= code <= each["hi"] for each in about.missing_ranges.get(name, []))
        ]
        for name, named in about.variable_to_label.items()
    }
    return {"width": width, "height": max(height, len(frame)), "labels": labels}, frame


def main() -> None:
    try:
        about, frame = read(**json.load(sys.stdin))
    except Exception as error:  # Damage shows as errors of every kind.
        about, frame = {"error": str(error)}, pl.DataFrame()
    sys.stdout.buffer.write(json.dumps(about).encode() + b"\n")
    sys.stdout.buffer.write(frame.write_ipc_stream(None).getbuffer())


if __name__ == "__main__":
    main()
