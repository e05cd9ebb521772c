"""A study's parties on one machine, each with its own folder."""

import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl

import hushgrad as hg
from hushgrad.protocol.state_folder import read_ledger_file
from hushgrad.study.checking import SiteTable
from hushgrad.study.coordinating import coordinate, resumed
from hushgrad.study.joining import SiteSettings, join
from hushgrad.study.party import Party
from hushgrad.study.store.store import Store
from hushgrad.study.store.waiting import Limits
from hushgrad.study.study import Study
from support.cli import run

QUIET = SimpleNamespace(advance=lambda *_: None, tell=lambda _: None)
VECTORS = Path(__file__).parents[1] / "vectors" / "0.2.0"


class Killed(BaseException):
    pass


class Parties:
    """Makes keys, and plays each party. One with no table is a keeper, and "hub" is the coordinator."""

    def __init__(self, folder, tables, via=None, keys=None):
        self.folder, self.tables = Path(folder), tables
        self.study, self.via = self.folder / "study.toml", via or self.folder / "store"
        for name in ("hub", *tables):
            if not self.key_file(name).exists():
                (self.folder / name).mkdir(parents=True)
                key = keys[name] if keys else hg.SecretKey.generate()
                key.save(self.key_file(name))
                key.public_key.save(self.public(name))

    @classmethod
    def stored(cls, folder, study, stage):
        """As release 0.2.0 left them."""
        with zipfile.ZipFile(VECTORS / "studies.zip") as archive:
            archive.extractall(
                folder, [name for name in archive.namelist() if name.startswith(f"{study}/{stage}/")]
            )
        folder = folder / study / stage
        tables = {name: folder / name / "table.csv" for name in ("north", "south", "east")}
        return cls(folder, tables | ({"notary": None} if (folder / "notary").exists() else {}))

    def key_file(self, name):
        return self.folder / name / "own.key"

    def key(self, name):
        return hg.SecretKey.load(self.key_file(name))

    def public(self, name):
        return self.folder / f"{name}.pub"

    def out(self, name):
        return self.folder / name / "out"

    def state(self, name):
        return self.folder / name / "state"

    def new(self, *options):
        roles = [
            ("--site" if table else "--keeper", f"{n}={self.public(n)}") for n, table in self.tables.items()
        ]
        parties = ["--coordinator", self.public("hub"), *(word for role in roles for word in role)]
        return ["study", "new", next(iter(self.tables.values())), *parties, *options, "-o", self.study]

    def draft(self, *options):
        drafted = run(*self.new(*options))
        assert drafted.code == 0, drafted.err
        return Study.load(self.study)

    def edit(self, old, new):
        text = self.study.read_text()
        assert old in text
        self.study.write_text(text.replace(old, new))
        return Study.load(self.study)

    def command(self, name, *options, via=None):
        own = ["--key", self.key_file(name), "--via", via or self.via, "--out", self.out(name)]
        own += ["--timeout", 60]
        if name == "hub":
            return ["study", "run", self.study, *own, "--json", *options]
        table = [self.tables[name]] if self.tables[name] else []
        return ["study", "join", self.study, *table, *own, "--state", self.state(name), "--json", *options]

    def take_part(self, name, patience=60, display=QUIET, **own):
        """What `study run` or `study join` does, through the store."""
        study, given = Study.load(self.study), (Store(self.via), Limits(60, patience))
        if name == "hub":
            return coordinate(
                study, self.key_file(name), given[0], own.get("out", self.out(name)), given[1], display
            )
        usual = {
            "key": self.key_file(name),
            "table": self._table(name),
            "state": self.state(name),
            "out": self.out(name),
        }
        return join(study, SiteSettings(**usual | own), *given, display)

    def play(self, without=(), part=None):
        """Each party in a thread of its own."""
        names = [name for name in ("hub", *self.tables) if name not in without]
        with ThreadPoolExecutor(len(names)) as threads:
            return dict(zip(names, threads.map(part or self.take_part, names), strict=True))

    def party(self, name, budget=None):
        """A site with no store, as after a restart."""
        return Party(Study.load(self.study), self.key(name), self._table(name), self.state(name), budget)

    def coordinator(self, checkpoint="checkpoint"):
        return resumed(Study.load(self.study), self.key("hub"), self.folder / checkpoint)

    def ledger(self, name, kind):
        return read_ledger_file(self.state(name) / kind / "ledger.json")[0].ledger

    def spent(self, name):
        """On each ledger that the party has."""
        return [
            self.ledger(name, path.parent.name).spent() for path in self.state(name).glob("*/ledger.json")
        ]

    def model(self, name):
        return (self.out(name) / "model.safetensors").read_bytes()

    def _table(self, name):
        return self.tables[name] and SiteTable(self.tables[name])


class FailingLink:
    """Every party is made anew for every request, as after a kill. So is the coordinator, after `kill_at`."""

    def __init__(self, parties, kill_at=(), absent=lambda name: False, budget=None):
        self.parties, self.kill_at, self.absent, self.budget, self.requests = (
            parties,
            kill_at,
            absent,
            budget,
            [],
        )

    def exchange(self, request, names, needed, accept):
        self.requests.append(request)
        for name in names:
            if needed == len(names) or not self.absent(name):
                accept(name, self.parties.party(name, self.budget).answer(request))
        if len(self.requests) in self.kill_at:
            raise Killed

    def run(self, checkpoint="checkpoint", restarts=True):
        while True:
            try:
                return self.parties.coordinator(checkpoint).run(self)
            except Killed:
                if not restarts:
                    return None


def patients(seed, count=120):
    """A small table whose label follows from `pressure` and `ward`."""
    random = np.random.default_rng(seed)
    pressure, ward = random.integers(90, 180, count), random.choice(["alpha", "bravo", "charlie"], count)
    ill = (pressure - 135) / 15 + (ward == "alpha") + random.normal(size=count) > 0
    columns = {"pressure": pressure, "years": random.integers(20, 90, count), "ward": ward}
    return pl.DataFrame(columns | {"outcome": np.where(ill, "unwell", "healthy")})


def write_patients(path, seed, count=120):
    patients(seed, count).write_csv(path)
    return path
