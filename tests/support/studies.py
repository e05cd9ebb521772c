"""A study's parties on one machine, each with its own folder."""

from pathlib import Path

import numpy as np
import polars as pl

import hushgrad as hg


class Parties:
    """Makes keys, and gives the command line of each party."""

    def __init__(self, folder, tables, via=None, keys=None):
        self.folder, self.tables = Path(folder), tables
        self.study, self.via = self.folder / "study.toml", via or self.folder / "store"
        for name in ("hub", *tables):
            (self.folder / name).mkdir(parents=True)
            key = keys[name] if keys else hg.SecretKey.generate()
            key.save(self.folder / name / "own.key")
            key.public_key.save(self.public(name))

    def public(self, name):
        return self.folder / f"{name}.pub"

    def out(self, name):
        return self.folder / name / "out"

    def state(self, name):
        return self.folder / name / "state"

    def new(self, *options):
        """A party with no table is a keeper."""
        roles = [
            ("--site" if table else "--keeper", f"{n}={self.public(n)}") for n, table in self.tables.items()
        ]
        parties = ["--coordinator", self.public("hub"), *(word for role in roles for word in role)]
        return ["study", "new", next(iter(self.tables.values())), *parties, *options, "-o", self.study]

    def command(self, name, *options, via=None):
        own = ["--key", self.folder / name / "own.key", "--via", via or self.via, "--out", self.out(name)]
        if name == "hub":
            return ["study", "run", self.study, *own, "--json", *options]
        table = [self.tables[name]] if self.tables[name] else []
        return ["study", "join", self.study, *table, *own, "--state", self.state(name), "--json", *options]


def write_patients(path, seed, count=120):
    """A small table whose label follows from `pressure` and `ward`."""
    random = np.random.default_rng(seed)
    pressure, ward = random.integers(90, 180, count), random.choice(["alpha", "bravo", "charlie"], count)
    ill = (pressure - 135) / 15 + (ward == "alpha") + random.normal(size=count) > 0
    columns = {"pressure": pressure, "years": random.integers(20, 90, count), "ward": ward}
    pl.DataFrame(columns | {"outcome": np.where(ill, "unwell", "healthy")}).write_csv(path)
    return path
