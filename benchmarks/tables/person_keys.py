"""Whether honest tables are taken to have a person's key: whole and in part, and sorted by each column.

python -m benchmarks.tables.person_keys TABLE...
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from hushgrad.data.io.table import read_table
from hushgrad.data.options import Reading
from hushgrad.data.person_keys import behaving_as_keys
from hushgrad.errors import DataError

SIZES = (100, 300, 1000, 5000)


def taken(table, rows):
    columns = {name: cells[rows] for name, cells in table.columns.items()}
    return replace(table, columns=columns, lines=table.lines[rows], private=True)


def orders(table):
    yield "as it is", np.arange(len(table))
    for name, cells in table.columns.items():
        text = cells.cells()
        numbers = text.cast(float, strict=False)
        key = text if numbers.null_count() == len(text) else numbers
        yield f"sorted by {name!r}", key.arg_sort().to_numpy().astype(np.int64)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random, tried, wrong = np.random.default_rng(arguments.seed), 0, 0
    for path in arguments.tables:
        try:
            whole = read_table(path, Reading())
        except DataError:
            whole = read_table(path, Reading(no_header=True))
        for size in [*(size for size in SIZES if size < len(whole)), len(whole)]:
            table = taken(whole, np.sort(random.permutation(len(whole))[:size]))
            for how, order in orders(table):
                tried += 1
                if keys := behaving_as_keys(taken(table, order)):
                    wrong += 1
                    print(f"{path.name}, {size:,} rows, {how}: {keys}")
    print(f"A key was found in {wrong} of {tried} tables.")


if __name__ == "__main__":
    main()
