import json

import numpy as np
import pandas as pd
import pytest

import hushgrad as hg
from support.cli import run
from support.idx_files import write_idx
from support.pictures import CLASSES, striped, write_folder

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    return [write_folder(folder / name, 60, seed) for seed, name in enumerate(("north", "south", "new"))]


def accuracy(model, folder):
    table = model.apply(folder).table
    return (table["file"].str.split("/").list.first() == table["prediction"]).mean()


def test_folders_train_a_private_model_that_takes_pictures_in_any_form(sites, tmp_path):
    options = ("--epsilon", 20, "--out", tmp_path, "--json")
    summary = json.loads(run("train", *sites[:2], *options).out)
    assert (summary["model"], summary["values"], summary["epsilon"]) == ("linear", 2 * 1276, 20)
    assert [each["name"] for each in summary["sites"]] == ["north", "south"]
    assert json.loads(run("train", *sites[:2], *options).out)["upload_bytes"] == summary["upload_bytes"]
    model, file = hg.load_model(tmp_path), sites[2] / "across/0.png"
    assert accuracy(model, sites[2]) > 0.9
    expected = model.predict_proba(sites[2])[:1]
    # The first row is all words, as a header is.
    (table := sites[2].with_name("new.csv")).write_text(
        "file,age\nnew/across/0.png,unknown\nnew/down/1.png,50\nnew/down/3.png,60"
    )
    for form in (file, file.parent, table, pd.DataFrame({"path": [str(file)]})):
        np.testing.assert_allclose(model.predict_proba(form)[:1], expected, atol=1e-5)


def test_a_study_of_folders_is_drafted_checked_and_simulated(sites, tmp_path):
    path = tmp_path / "study.toml"
    assert run("study", "new", sites[0], "--epsilon", 20, "-o", path).code == 0
    assert 'pictures = { column = "file", features = "scattering" }' in path.read_text()
    assert "fits: 60 rows of 60 people" in run("study", "check", path, sites[1]).out
    assert accuracy(hg.Study.load(path).simulate(sites[:2]).model, sites[2]) > 0.9


def test_devices_with_idx_images_get_the_features_of_png_files(sites, tmp_path):
    random, labels = np.random.default_rng(0), np.arange(400) % 2
    write_idx(tmp_path / "train-images-idx3-ubyte", np.array([striped(CLASSES[x], random) for x in labels]))
    write_idx(tmp_path / "train-labels-idx1-ubyte", labels)
    model = hg.train(tmp_path, clients="per-row", epsilon=30, rounds=10).model
    assert (model.predict(sites[2]) == np.repeat([0, 1], 30)).mean() > 0.9


def test_a_network_that_learns_its_own_features_gets_the_pixels(sites):
    trained = hg.train(sites[0], model="lenet", method="plain", clients=2, rounds=1)
    assert trained.summaries[0]["values"] == 82_446
    assert trained.model.predict_proba(sites[2]).shape == (60, 2)
    with pytest.raises(ValueError, match="trees take a table's columns"):
        hg.train(sites[0], model="trees")
