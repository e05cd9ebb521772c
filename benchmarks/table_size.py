"""Time and memory to read a table, at one size and at ten times that size.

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

from hushgrad.data.dataset import load_dataset
from hushgrad.data.options import Roles

SIZES = (50_000, 500_000)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure(path, label):
    memory, start = peak_megabytes(), time.process_time()
    load_dataset(path, Roles(label=label))
    return time.process_time() - start, peak_megabytes() - memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV file with one header line; its rows are repeated")
    parser.add_argument("--label", required=True)
    arguments = parser.parse_args()
    header, *rows = arguments.table.read_bytes().splitlines()
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for size in SIZES:
            with path.open("wb") as file:
                file.writelines(line + b"\n" for line in (header, *islice(cycle(rows), size)))
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
                seconds, megabytes = fresh_process.submit(measure, path, arguments.label).result()
            print(f"{size:>7,} rows: {seconds:.2f} s of CPU, {megabytes:.0f} MB of extra peak memory")
            costs.append((seconds, megabytes))
    seconds, megabytes = (large / small for small, large in zip(*costs, strict=True))
    print(f"Ten times the rows: {seconds:.1f} times the time, {megabytes:.1f} times the memory")


if __name__ == "__main__":
    main()
