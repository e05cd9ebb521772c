"""Time and memory that `train` and `predict` take to read a table, beside a bare polars read.

python -m benchmarks.speed.table_size TABLE --label COL    # its rows, repeated
python -m benchmarks.speed.table_size                      # made-up measurements, no two alike
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from hushgrad.data.io.table import read_table
from hushgrad.data.options import Reading, Roles
from hushgrad.data.preprocess.new_rows import read_new_rows
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.settings import Settings

MEASUREMENTS = 40
# Wall time is shown too where it is this far from CPU time, through threads or a busy machine.
NOTABLE = 0.1


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def seconds(call):
    cpu, wall = time.process_time(), time.perf_counter()
    call()
    return time.process_time() - cpu, time.perf_counter() - wall


def bare_read(path, layout):
    return pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path, **layout)


def measure(path, layout, label, reading, repeats, private):
    """Each call's least CPU and wall time, and the peak memory of reading for `train`."""
    source = Source([path], Roles(label=label, rows_are_people=True), reading)

    def train(settings):
        inputs = load_inputs(source, settings)
        if not inputs.exact:
            return None
        features = [name for name in inputs.schema.columns if name != inputs.label]
        preprocessor = Preprocessor.of(inputs.schema, inputs.exact, features, inputs.reading)
        preprocessor.features(inputs.data.rows)
        return preprocessor

    memory = peak_megabytes()
    preprocessor = train(Settings())
    memory = peak_megabytes() - memory
    shape = len(bare_read(path, layout)), preprocessor.width
    calls = {
        "polars alone": lambda: bare_read(path, layout),
        f"fill {preprocessor.width} features": lambda: np.ones(shape, np.float32),
        "to a table": lambda: read_table(path, reading, [label]),
        "predict": lambda: read_new_rows(path, preprocessor, Reading()),
        "train": lambda: train(Settings()),
    }
    if private:
        calls["train, private"] = lambda: train(Settings(methods=("secure-dp",), epsilon=3.0))
    runs = np.min([[seconds(call) for call in calls.values()] for _ in range(repeats)], axis=0)
    return dict(zip(calls, runs, strict=True)), memory


def write_repeated(source, label, reading, rows, path):
    """Returns what polars must be told of the file."""
    table, lines = read_table(source, reading, [label]), source.read_bytes().splitlines()
    top, body = lines[: table.lines[0] - 1], [lines[line - 1] for line in table.lines]
    path.write_bytes(b"\n".join([*top, *islice(cycle(body), rows), b""]))
    return {"separator": table.separator, "has_header": bool(top), "skip_rows": max(len(top) - 1, 0)}


def write_measurements(label, rows, path):
    values = np.random.default_rng(0).normal(size=(rows, MEASUREMENTS))
    pl.DataFrame(values).with_columns(pl.Series(label, values[:, 0] > values[:, 1])).write_csv(path)
    return {}


def write_files(arguments, reading, text, parquet):
    if arguments.table:
        layout = write_repeated(arguments.table, arguments.label, reading, arguments.rows, text)
    else:
        layout = write_measurements(arguments.label, arguments.rows, text)
    bare_read(text, layout | {"infer_schema_length": None}).write_parquet(parquet)
    return layout


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def report(times):
    bare_cpu, bare_wall = times["polars alone"]
    for name, (cpu, wall) in times.items():
        differs = abs(wall / cpu - 1) > NOTABLE or abs(bare_wall / bare_cpu - 1) > NOTABLE
        on_the_wall = f"; wall {wall:.3f} s, {wall / bare_wall:.1f}x" if differs else ""
        print(f"  {name:<24}CPU {cpu:.3f} s, {cpu / bare_cpu:.1f}x{on_the_wall}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path, nargs="?", help="a CSV file with one line for each row")
    parser.add_argument("--label", default="last")
    parser.add_argument("--no-header", action="store_true")
    parser.add_argument(
        "--private", action="store_true", help="time a private run too, up to its sites' rows"
    )
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    reading = Reading(no_header=arguments.no_header)
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder) / "table.csv", Path(folder) / "table.parquet"
        layout = in_fresh_process(write_files, arguments, reading, *paths)
        for path in paths:
            times, memory = in_fresh_process(
                measure, path, layout, arguments.label, reading, arguments.repeats, arguments.private
            )
            print(f"{arguments.rows:,} rows of {path.suffix}, {memory:.0f} MB")
            report(times)


if __name__ == "__main__":
    main()
