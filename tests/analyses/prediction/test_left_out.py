"""Leave-one-site-out, against scikit-learn on the other sites' rows."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

import hushgrad as hg
from hushgrad.study.results import Results
from support.studies import Parties, write_patients

STUDY = """
hushgrad_study = 2
title = "Doses"
privacy = {{ epsilon = {epsilon}, unit = "row" }}
[data.columns]
dose = {{ kind = "number", range = [-9, 9] }}
other = {{ kind = "number", range = [-9, 9] }}
y = {{ kind = "category", values = ["no", "yes"] }}
[[analyses]]
kind = "prediction"
label = "y"
model = "{model}"
rounds = 12
leave_one_site_out = true
"""


def site(seed, dose_effect, other_effect, count=1500, place=0.0):
    random = np.random.default_rng(seed)
    dose, other = random.standard_normal((2, count))
    ill = random.logistic(size=count) < dose_effect * dose + other_effect * other
    return pl.DataFrame({"dose": dose, "other": other + place, "y": np.where(ill, "yes", "no")})


def study(tmp_path, model="linear", epsilon='"none"'):
    (tmp_path / "study.toml").write_text(STUDY.format(model=model, epsilon=epsilon))
    return hg.Study.load(tmp_path / "study.toml")


@pytest.mark.filterwarnings("ignore")
def test_each_site_is_scored_on_all_its_rows_by_a_model_of_the_others(tmp_path, no_charts):
    sites = {"north": site(0, 2, 0), "south": site(1, 1, 1), "east": site(2, 0, 2)}
    results = study(tmp_path).simulate(sites, out=tmp_path / "out")
    for name, own in sites.items():
        others = pl.concat(frame for other, frame in sites.items() if other != name)
        risks = LogisticRegression().fit(others.drop("y"), others["y"]).predict_proba(own.drop("y"))[:, 1]
        found = dict(results["prediction"].filter(group=f"left_out={name}")["score", "estimate"].rows())
        # The study trains on four fifths of those rows. With the site in, its AUC would be 0.1 higher.
        assert found["auc"] == pytest.approx(roc_auc_score(own["y"], risks), abs=0.025)
        assert found["brier"] == pytest.approx(brier_score_loss(own["y"] == "yes", risks), abs=0.01)
        assert found["people"] == len(own)
    page = (tmp_path / "out/report.html").read_text()
    assert "Site left out" in page and "can work out each site" in page and "sees no single site" not in page


@pytest.mark.filterwarnings("ignore")
def test_trees_that_know_a_reversed_site_by_its_columns_fail_there_once_it_is_left_out(no_charts):
    sites = {"north": site(0, 3, 0, 400), "south": site(1, 3, 0, 400), "reversed": site(2, -3, 0, 300, 20)}
    [line] = hg.train(sites, label="y", model="trees", rounds=30, leave_one_site_out=True).summaries
    assert line["left_out"]["reversed"]["auc"] < 0.2 < 0.8 < line["left_out"]["north"]["auc"]
    assert line["sites"][2]["auc"] > 0.5


def test_a_site_that_drops_out_after_a_table_does_not_hold_up_the_others(tmp_path):
    names = "north", "south", "east"
    tables = {name: write_patients(tmp_path / f"{name}.csv", seed) for seed, name in enumerate(names)}
    parties = Parties(tmp_path, tables | {"notary": None})
    analyses = "--analysis", "table", "--analysis", "prediction", "--leave-one-site-out"
    agreed = parties.draft("--label", "outcome", "--no-epsilon", "--rounds", 2, *analyses)
    everyone, coordinator = {name: parties.party(name) for name in parties.tables}, parties.coordinator()

    def exchange(request, asked, needed, accept):
        gone = coordinator.state.index >= len(agreed.agreement.analyses[0].steps())
        present = [name for name in asked if not (gone and name == "east")]
        assert len(present) >= needed
        for name in present:
            accept(name, everyone[name].answer(request))

    scores = Results(agreed, coordinator.run(SimpleNamespace(exchange=exchange))).tables["prediction"]
    found = dict(scores.filter(score="auc")["group", "estimate"].rows())
    assert found["left_out=east"] is None and min(found["left_out=north"], found["left_out=south"]) > 0.8


def test_it_is_refused_where_it_cannot_work(tmp_path):
    with pytest.raises(hg.DataError, match="cannot go with an epsilon"):
        study(tmp_path, epsilon="3, delta = 1e-6")
    with pytest.raises(hg.DataError, match="is for trees, or a table's linear model"):
        study(tmp_path, model="mlp")
    with pytest.raises(ValueError, match="needs real sites"):
        hg.train(site(0, 1, 1), label="y", leave_one_site_out=True)
    with pytest.raises(ValueError, match="takes 2 to 20 sites, not 21"):
        hg.train([site(seed, 1, 1, 30) for seed in range(21)], label="y", leave_one_site_out=True)
