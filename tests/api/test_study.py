import json

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hushgrad as hg
from support.cli import run
from support.pages import HOSTILE, Parsed

STUDY = f"""
hushgrad_study = 2
title = {json.dumps(HOSTILE)}
privacy = {{ epsilon = "none", unit = "row" }}
[data.columns]
pressure = {{ kind = "number", range = [80, 200] }}
ward = {{ kind = "category", values = ["alpha", "bravo", "charlie"] }}
outcome = {{ kind = "category", values = ["healthy", "unwell"] }}
[[analyses]]
kind = "regression"
family = "logistic"
outcome = "outcome"
terms = ["pressure", "ward"]
"""


@pytest.fixture
def study(tmp_path, no_charts):
    (tmp_path / "study.toml").write_text(STUDY)
    return hg.Study.load(str(tmp_path / "study.toml"))


def test_a_simulation_of_frames_gives_the_tables_of_the_command(study, tables, tmp_path, monkeypatch):
    assert (
        run("study", "simulate", tmp_path / "study.toml", *tables.values(), "--out", tmp_path / "o").code == 0
    )
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    results = study.simulate(
        tables | {"north": pd.read_csv(tables["north"]), "east": pl.read_csv(tables["east"])}
    )
    assert set(tmp_path.rglob("*")) == before and list(results) == ["regression"]
    columns = ["term", "estimate", "std_error"]
    assert_frame_equal(results["regression"][columns], pl.read_csv(tmp_path / "o/regression.csv")[columns])
    with pytest.raises(KeyError, match="analyses are 'regression', not 'table'"):
        results["table"]
    for shown in (study, study.check(tables["north"]), results, results.local["north"]):
        (tmp_path / "cell.html").write_text(shown._repr_html_())
        page = Parsed(tmp_path / "cell.html")
        assert "<script>alert(1)</script>" in page.text and "script" not in dict(page.tags)


def test_a_frame_that_does_not_fit_is_refused_with_a_map_that_mends_it(study, tables, tmp_path):
    frame = pd.read_csv(tables["north"]).rename(columns={"pressure": "pressur"})
    with pytest.raises(hg.MisfitError, match="'pressure' is not in the table"):
        study.check(frame)
    sites = {"St. Mary": frame, "south": tables["south"]}
    with pytest.raises(hg.MisfitError, match=r"`map=\{'St. Mary': FILE\}`") as caught:
        study.simulate(sites)
    (tmp_path / "m.toml").write_text(str(caught.value).partition("\n\n")[2])
    assert "The table fits: 120 rows" in str(study.check(frame, map=tmp_path / "m.toml"))
    assert len(study.simulate(sites, map={"St. Mary": tmp_path / "m.toml"})["regression"]) == 3


def test_a_sites_name_cannot_lead_out_of_the_folder(study, tables, tmp_path):
    with pytest.raises(ValueError, match="a folder of its name, which cannot be"):
        study.simulate({"../../x": tables["north"], "south": tables["south"]}, out=tmp_path / "o")
    assert not (tmp_path / "o").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_ledger_holds_a_site_to_its_rows_and_its_budget_in_frames_as_in_files(parties):
    parties.draft("--label", "outcome", "--rounds", 2)
    study = hg.Study.load(parties.study)

    def take_part(name, data=None, study=study, out=None):
        own = {
            "key": parties.key_file(name),
            "via": parties.via,
            "out": out or parties.out(name),
            "timeout": 60,
        }
        if name == "hub":
            return study.run(**own)
        return study.join(pd.read_csv(parties.tables[name]) if data is None else data, **own)

    results = parties.play(part=take_part)
    assert_frame_equal(results["hub"]["prediction"], results["north"]["prediction"])
    assert list(results["north"].local) == ["north"] and not results["hub"].local
    north = pl.read_csv(parties.tables["north"])
    assert results["hub"].model.predict_proba(north).shape == (120, 2)
    for same in (parties.tables["north"], north.reverse()):
        assert take_part("north", same).figures()["spent"]["epsilon"] == 3
    with pytest.raises(hg.StateError, match="rows"):
        take_part("north", north[1:])
    parties.edit("rounds = 2", "rounds = 3")
    with pytest.raises(hg.BudgetExceeded):
        take_part("north", north, hg.Study.load(parties.study), parties.folder / "second")
