"""How often the check of misfits refuses an honest table, and how often it catches one in other units.

    python -m benchmarks.tables.misfits DATA_FOLDER [--deals 200] [--seed 0] [--table NAME]...

The folder has tables/adult.data, tables/bank-full.csv, tables/credit-default.csv, tables/flchain.csv and
heart/, whose Cleveland and Hungarian files are pooled. Each deal draws 2 to 5 sites of 10 to 3,000 people
from one table, evenly on a log scale. In every second deal, each site's shares of the classes are drawn
from a Dirichlet distribution.
"""

import argparse
from collections import Counter
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from hushgrad.data.fit.between import against_earlier
from hushgrad.data.fit.examining import examined
from hushgrad.data.fit.number_misfits import against_range, against_scale
from hushgrad.data.io.table import Table, TableSource, read_table
from hushgrad.data.options import Reading, Roles
from hushgrad.data.preprocess.columns import NumberColumn
from hushgrad.data.schema.draft import draft_tables
from hushgrad.data.schema.schema import Schema
from hushgrad.data.schema.stacked import stacked
from hushgrad.errors import DataError, MisfitError
from hushgrad.simulation.checked_files import checked_files

TABLES = {
    "adult": ("tables/adult.data", Roles(label="column 15"), Reading(no_header=True)),
    "bank": ("tables/bank-full.csv", Roles(label="y"), Reading()),
    "credit": ("tables/credit-default.csv", Roles(label="default payment next month"), Reading()),
    "flchain": ("tables/flchain.csv", Roles(label="futime", event="death"), Reading()),
    "heart": ("heart/cleveland.csv heart/hungarian.csv", Roles(label="disease"), Reading()),
}
# A column without a long tail in each table, and a factor between two of its units.
UNITS = {
    "adult": ("column 1", 12),
    "bank": ("age", 12),
    "credit": ("LIMIT_BAL", 30),
    "flchain": ("futime", 365.25),
    "heart": ("chol", 38.67),
}
SMALLEST, LARGEST = 10, 3000


class Site(TableSource):
    """Some rows of a table that has been read already."""

    def __init__(self, table: Table, name: str) -> None:
        super().__init__(name, name, name)
        self.table = replace(table, file=name, stem=name)

    def read(self, reading, wanted=(), *, private=False):
        return replace(self.table, reading=reading, private=private)


def deal(table, outcome, random, uneven):
    sizes = np.exp(
        random.uniform(np.log(SMALLEST), np.log(min(LARGEST, len(table) // 4)), random.integers(2, 6))
    )
    classes = np.unique(table.categories(outcome).cells().to_numpy(), return_inverse=True)[1]
    free, sites = np.ones(len(table)), []
    for index, size in enumerate(sizes):
        weights = free * (
            (random.dirichlet([0.5, 0.5]) / np.bincount(classes))[classes] + 1e-12 if uneven else 1
        )
        chosen = random.choice(len(table), min(int(size), int(free.sum())), False, weights / weights.sum())
        free[chosen] = 0
        sites.append(Site(table.filter(np.isin(np.arange(len(table)), chosen)), f"site{index}.csv"))
    return sites


def trials(name, sites, roles, reading, classes):
    """For each use of the check, whether it refused, and why."""
    for use, private in (("train", False), ("train, private", True)):
        try:
            checked_files(sites, roles, reading, private)
            yield use, ""
        except MisfitError as error:
            yield use, " | ".join(str(error).split("\n")[1:2])
        except DataError as error:
            yield f"{use}: no draft", str(error)
    # A small sample may have too few people of one class to name it, so the study declares the classes.
    sample, (column, factor) = [sites[0].read(reading, private=True)], UNITS[name]
    for use, describe in (("study", False), ("study, described", True)):
        try:
            schema = draft_tables(sample, roles, classes, describe=describe).schema
        except DataError as error:
            yield f"{use}: no draft", str(error)
            return
        fits = [examined(site, schema, reading, [roles.event or roles.label]) for site in sites]
        yield from ((use, " | ".join(map(str, fit.misfits))) for fit in fits)
    for fit in fits[1:]:
        models = {each: NumberColumn.fit(each, values) for each, values in fits[0].numbers.items()}
        odd = [x for x, model in models.items() if against_scale(fit.numbers[x], model.centre, model.scale)]
        yield "predict", ", ".join(odd)
        for values in (fit.numbers[column] * factor, fit.numbers[column] / factor):
            moved, model = replace(fit, numbers={**fit.numbers, column: values}), models[column]
            if declared := schema.columns[column].range:
                yield "other units: study, described", "caught" * any(against_range(column, values, declared))
            bare = Schema.from_dict({"columns": {column: "number"}})
            yield "other units: train", "caught" * any(against_earlier(moved, fits[:1], bare, None))
            yield "other units: predict", "caught" * against_scale(values, model.centre, model.scale)


def refusals(name, folder, seed):
    """The trials of one deal after another."""
    files, roles, reading = TABLES[name]
    whole = stacked([read_table(folder / each, reading, roles.named) for each in files.split()])
    table = Table(name, whole.columns, np.arange(len(whole)), reading, whole.separator)
    outcome, random = roles.event or roles.label, np.random.default_rng(seed)
    values = sorted(table.categories(outcome).values.unique())
    classes = Schema.from_dict({"columns": {outcome: {"kind": "category", "values": values}}})
    for uneven in cycle([False, True]):
        sites = deal(table, outcome, random, uneven)
        yield [(f"{name}, {use}", reason) for use, reason in trials(name, sites, roles, reading, classes)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--deals", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--table", action="append", choices=TABLES)
    parser.add_argument("--reasons", action="store_true", help="print each refusal")
    given = parser.parse_args()
    runs = [refusals(name, given.folder, given.seed) for name in given.table or TABLES]
    tried, refused = Counter(), Counter()
    # The tables take turns, so that a run which is stopped early has results for each.
    for done in range(1, given.deals + 1):
        for use, reason in [each for run in runs for each in next(run)]:
            tried[use] += 1
            refused[use] += bool(reason)
            if given.reasons and reason not in ("", "caught"):
                print(f"  {use}: {reason:.230}")
        if done % 10 == 0 or done == given.deals:
            print(f"After {done} deals of each table:")
            print(*(f"{use}: refused {refused[use]} of {tried[use]}" for use in sorted(tried)), sep="\n")


if __name__ == "__main__":
    main()
