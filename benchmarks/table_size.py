"""Time and memory to read a table, beside a bare polars read, at one size and at ten times that size.

python -m benchmarks.table_size TABLE --label COL
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import polars as pl

from hushgrad.data.dataset import load_dataset
from hushgrad.data.options import Reading, Roles
from hushgrad.data.table import read_table

SIZES = (50_000, 500_000)
REPEATS = 5


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def bare_read(path, separator):
    if path.suffix == ".parquet":
        return pl.read_parquet(path)
    return pl.read_csv(path, separator=separator)


def measure(path, label, separator):
    """The least CPU time of a bare read, of file to table and of file to features; then peak memory."""
    calls = (
        lambda: bare_read(path, separator),
        lambda: read_table(path, Reading(), [label]),
        lambda: load_dataset(path, Roles(label=label)),
    )
    memory = peak_megabytes()
    calls[-1]()
    memory = peak_megabytes() - memory
    runs = [[seconds(call) for call in calls] for _ in range(REPEATS)]
    return *map(min, zip(*runs, strict=True)), memory


def write_files(source, size, separator, text, parquet):
    header, *rows = source.read_bytes().splitlines()
    with text.open("wb") as file:
        file.writelines(line + b"\n" for line in (header, *islice(cycle(rows), size)))
    bare_read(text, separator).write_parquet(parquet)


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV file with one header line; its rows are repeated")
    parser.add_argument("--label", required=True)
    arguments = parser.parse_args()
    separator = read_table(arguments.table, Reading(), [arguments.label]).separator
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder) / "table.csv", Path(folder) / "table.parquet"
        for size in SIZES:
            in_fresh_process(write_files, arguments.table, size, separator, *paths)
            for path in paths:
                bare, table, features, memory = in_fresh_process(measure, path, arguments.label, separator)
                print(
                    f"{size:>7,} rows of {path.suffix:<8} polars {bare:.3f} s; "
                    f"to a table {table:.3f} s ({table / bare:.1f}x); "
                    f"to features {features:.2f} s ({features / bare:.1f}x), {memory:.0f} MB"
                )


if __name__ == "__main__":
    main()
