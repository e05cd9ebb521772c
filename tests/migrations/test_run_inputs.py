"""Stored runs of `train` get the inputs that they had."""

import json
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from hushgrad.data.options import Roles
from hushgrad.migrations.run_inputs import inputs_then
from hushgrad.simulation.inputs import Source
from hushgrad.simulation.settings import Settings
from support.idx_files import write_idx, write_images
from support.tables import HEADER, customers, save

VECTORS = Path(__file__).parents[1] / "vectors"
RUNS = json.loads((VECTORS / "0.2.0/facts.json").read_text(encoding="utf-8"))["runs"]
PRIVATE = Settings(methods=("private",), epsilon=12.0, clients=3)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with zipfile.ZipFile(VECTORS / "0.2.0/runs.zip") as archive:
        archive.extractall(folder)
    return folder


def stored(folder):
    record = json.loads((folder / "checkpoints/run.json").read_text(encoding="utf-8"))
    chosen = {name: record[f"--{name}"] for name in ("model", "clients", "dirichlet", "epsilon")}
    return record, Settings(methods=tuple(record["--method"]), **chosen).completed()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_format_2_has_its_fingerprint(name, runs):
    words = RUNS[name]
    given = list(pairwise(words))
    roles = {role: dict(given).get(f"--{role}") for role in ("label", "site", "person", "event", "schema")}
    roles["schema"] = roles["schema"] and runs / roles["schema"]
    drop = tuple(value for option, value in given if option == "--drop")
    source = Source([runs / word for word in words if word.endswith(".csv")], Roles(**roles, drop=drop))
    record, settings = stored(runs / name / "middle")
    assert inputs_then(2, source, settings)[1] == record["the data"]


@pytest.mark.parametrize("name", ["multilevel", "private"])
def test_a_run_of_format_1_has_its_fingerprint(name):
    folder = VECTORS / "training"
    record, settings = stored(folder / name)
    source = Source([folder / "rows.csv"], Roles(label="y", schema=folder / "schema.toml"))
    assert inputs_then(1, source, settings)[1] == record["the data"]


def test_the_public_slice_alone_gives_the_scaling_and_is_announced(tmp_path):
    rows = customers()
    source = Source([save(tmp_path / "t.csv", [HEADER, *rows])], Roles(label="y"))
    before, fingerprint = inputs_then(1, source, PRIVATE)
    used = set(before.data.rows.numbers["balance"])
    public = [row for row in rows if row[3] not in used]
    assert (len(before.data.training.order), len(before.data.test.order), len(public)) == (72, 24, 24)
    assert before.free.columns["age"].centre == pytest.approx(np.mean([row[1] for row in public]), 0.02)
    assert "24 more rows, set aside as public" in before.notes[-1]
    changed = [[row[0], 1e9, "secret", *row[3:]] if row[3] in used else row for row in rows]
    save(tmp_path / "t.csv", [HEADER, *changed])
    after, other = inputs_then(1, source, PRIVATE)
    assert (after.schema, after.free, after.notes) == (before.schema, before.free, before.notes)
    assert other != fingerprint


def test_images_outside_the_public_slice_have_no_effect_on_the_scaling(tmp_path):
    images, labels = write_images(tmp_path, "train", 60)
    write_images(tmp_path, "t10k", 7)
    before, _ = inputs_then(1, Source([tmp_path]), PRIVATE)
    private = (images[:, None] == before.data.rows.images[before.data.training.order, 0]).all((2, 3)).any(1)
    images[private], labels[private & (np.arange(60) < 9)] = 255, 9
    write_idx(tmp_path / "train-images-idx3-ubyte", images)
    write_idx(tmp_path / "train-labels-idx1-ubyte", labels)
    after, _ = inputs_then(1, Source([tmp_path]), PRIVATE)
    assert (private.sum(), len(after.data.training.order)) == (45, 45)
    assert (after.schema, after.free) == (before.schema, before.free)
