"""Studies that release 0.2.0 drafted, began and finished."""

import io
import json
import zipfile

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushgrad.analyses.prediction.model_file import load_model
from hushgrad.study.study import Study
from support.cli import run
from support.studies import VECTORS, Parties

FACTS = json.loads((VECTORS / "facts.json").read_text())["studies"]
BEGUN = [("classes", stage) for stage in ("first", "second", "middle", "last")] + [
    ("number", "middle"),
    ("time", "middle"),
]

pytestmark = pytest.mark.usefixtures("no_charts", "quick_reviews")


def predictions(model, folder):
    with zipfile.ZipFile(VECTORS / "models.zip") as archive:
        archive.extractall(folder / "models")
    result = run("predict", folder / model, folder / "models" / "new.csv")
    assert result.code == 0, result.err
    return pl.read_csv(io.StringIO(result.out))


@pytest.mark.parametrize("study", FACTS)
def test_a_stored_study_file_keeps_its_digest(study):
    assert Study.load(VECTORS / "study-files" / f"{study}.toml").digest == FACTS[study]["digest"]


@pytest.mark.parametrize("study", FACTS)
def test_a_stored_model_predicts_the_same(study, tmp_path):
    found = predictions(f"models/{study}.safetensors", tmp_path)
    assert_frame_equal(found, pl.read_csv(tmp_path / "models" / f"{study}.csv"), rel_tol=1e-5, abs_tol=1e-6)


@pytest.mark.parametrize("study", FACTS)
def test_a_finished_study_is_still_finished(study, tmp_path):
    parties = Parties.stored(tmp_path, study, "finished")
    before, own = parties.spent("north"), (parties.out("north") / "own.safetensors").read_bytes()
    for name in ("hub", *parties.tables):
        (parties.out(name) / "model.safetensors").unlink()
        result = run(*parties.command(name, via="gone://store"))
        assert result.code == 0 and json.loads(result.out)["digest"] == FACTS[study]["digest"], result.err
        found = predictions(parties.out(name) / "model.safetensors", tmp_path)
        assert_frame_equal(
            found, pl.read_csv(tmp_path / "models" / f"{study}.csv"), rel_tol=1e-5, abs_tol=1e-6
        )
    assert parties.spent("north") == before
    assert (parties.out("north") / "earlier-own.safetensors").read_bytes() == own


@pytest.mark.parametrize(("study", "stage"), BEGUN)
def test_a_begun_study_goes_on_with_its_split_at_no_further_cost(study, stage, tmp_path):
    parties = Parties.stored(tmp_path, study, stage)
    results = parties.play()
    epsilon = Study.load(parties.study).epsilon
    for name in ("north", "south", "east"):
        data = parties.party(name)._data
        assert (
            sorted(data.rows.numbers["pressure"][data.test.order])
            == FACTS[study]["pressures_of_test_rows"][name]
        )
        assert parties.model(name) == parties.model("hub")
        assert parties.spent(name) == [epsilon or 0] * 2
        if epsilon:
            (reserved,) = parties.ledger(name, "training").reservations
            assert reserved.used == reserved.rounds
    assert results["hub"].sites == ["east", "north", "south"]


def test_a_study_without_noise_ends_as_it_would_have(tmp_path):
    parties = Parties.stored(tmp_path, "number", "middle")
    parties.play()
    found = predictions(parties.out("hub") / "model.safetensors", tmp_path)
    assert_frame_equal(found, pl.read_csv(tmp_path / "models" / "number.csv"), rel_tol=5e-3)


def test_a_site_that_missed_the_stored_first_round_takes_it_up(tmp_path):
    parties, new = (Parties.stored(tmp_path, "classes", stage) for stage in ("first", "new"))
    parties.state("east").rename(tmp_path / "unused")
    new.state("east").rename(parties.state("east"))
    parties.play()
    assert parties.spent("east") == [3, 3] and parties.model("east") == parties.model("hub")


def test_results_that_wait_in_the_store_reach_a_site(tmp_path):
    from hushgrad.study.store.letters import Correspondence, Letter
    from hushgrad.study.store.store import Store

    parties, finished = (Parties.stored(tmp_path, "classes", stage) for stage in ("last", "finished"))
    digest = FACTS["classes"]["digest"]
    hub = Correspondence(digest, parties.key("hub"), parties.key("north").public_key, coordinating=True)
    final = (finished.state("north") / f"final-{digest[:16]}").read_bytes()
    Store(parties.via).write(hub.box, "request", hub.seal(Letter.new("parting", final)))
    parties.take_part("north")
    stored, fetched = (load_model(each.out("north") / "model.safetensors") for each in (finished, parties))
    assert (stored.weights["output.weight"] == fetched.weights["output.weight"]).all()


@pytest.mark.parametrize("study", FACTS)
def test_a_study_that_was_only_joined_runs(study, tmp_path):
    parties = Parties.stored(tmp_path, study, "new")
    parties.play()
    assert parties.spent("south") == [Study.load(parties.study).epsilon or 0] * 2


def test_a_stored_ledger_counts_against_a_new_study_and_binds_its_key(tmp_path):
    parties = Parties.stored(tmp_path, "classes", "finished")
    parties.edit("Stored classes", "Another")
    elsewhere = ("north", "--out", tmp_path / "new")
    assert "past the budget of 3 (3 is spent)" in run(*parties.command(*elsewhere)).err
    assert "keeps its state in" in run(*parties.command(*elsewhere, "--state", tmp_path / "second")).err
