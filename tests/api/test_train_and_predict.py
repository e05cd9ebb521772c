import io
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import hushgrad as hg
from support.cli import run
from support.pages import HOSTILE, Parsed
from support.studies import patients

pytestmark = pytest.mark.usefixtures("no_charts")
QUICK = {"method": "plain", "rounds": 3}


def in_pandas(frame):
    return pd.DataFrame(frame.to_dict(as_series=False))


@pytest.fixture(scope="module")
def model():
    frame = in_pandas(patients(0, 300))
    return hg.train(frame.assign(outcome=1 * (frame.outcome == "unwell")), label="outcome", **QUICK).model


def test_frames_give_the_run_of_their_files_and_resume_it(tables, tmp_path):
    options = ["--label", "outcome", "--method", "plain", "--rounds", 3, "--drop", "years"]
    printed = run("train", *tables.values(), *options, "--out", tmp_path / "out", "--json")
    frames = {name: pl.read_csv(path) for name, path in tables.items()}
    frames["south"] = pd.read_csv(tables["south"], dtype={"ward": "category"})
    for out in (None, tmp_path / "out"):
        found = hg.train(frames, label="outcome", drop="years", out=out, **QUICK)
        assert found.summaries[0]["sites"] == json.loads(printed.out)["sites"]
        assert found.scores["auc"].to_list() == [json.loads(printed.out)["auc"]]
    written = pl.read_csv(io.StringIO(run("predict", tmp_path / "out", tables["east"]).out))
    chances = found.model.predict_proba(frames["east"])
    np.testing.assert_allclose(chances[:, 1], written["probability_unwell"], atol=1e-6)
    assert found.model.predict(tables["east"]).tolist() == written["prediction"].to_list()

    with pytest.raises(hg.StateError, match="the data differs"):
        hg.train(frames | {"east": frames["east"][1:]}, label="outcome", drop="years", out=out, **QUICK)
    with pytest.raises(hg.StateError, match="`seed` differs: 0 there, 1 here"):
        hg.train(frames, label="outcome", drop="years", out=out, seed=np.int64(1), **QUICK)


def test_a_model_serves_scikit_learn(model, tmp_path):
    new = in_pandas(patients(1, 200))
    truth = 1 * (new.pop("outcome") == "unwell")
    chances = model.predict_proba(new)
    assert model.classes_.tolist() == [0, 1] and list(model.feature_names_in_) == list(new)
    assert roc_auc_score(truth, chances[:, 1]) > 0.8 and log_loss(truth, chances) < np.log(2)
    assert (model.predict(new) == truth).mean() > 0.7
    model.save(tmp_path / "m.safetensors")
    np.testing.assert_array_equal(hg.load_model(str(tmp_path / "m.safetensors")).predict_proba(new), chances)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(new), chances)


def test_every_row_of_a_frame_gets_its_own_answer_in_order(model):
    new = in_pandas(patients(1, 5)).set_index(pd.Index([9, 9, 4, 0, 2]))
    new.iloc[2] = None
    with pytest.warns(UserWarning, match="Missing numbers|New categories"):
        together = model.predict_proba(new)
        alone = [model.predict_proba(new.iloc[[at]])[0] for at in range(5)]
    np.testing.assert_allclose(together, alone, atol=1e-6)
    assert model.apply(new.rename_axis("id"), keep="id").table["id"].to_list() == list("99402")


def test_numbers_and_times_have_no_classes():
    number = hg.train(patients(0), label="pressure", **QUICK).model
    assert number.predict(patients(1, 4)).shape == (4,) and not hasattr(number, "classes_")
    with pytest.raises(AttributeError, match="no classes"):
        number.predict_proba(patients(1, 4))
    frame = patients(0).with_columns(pl.col("outcome") == "unwell")
    risks = hg.train(frame, label="years", event="outcome", event_value=True, **QUICK).model.predict(
        frame[:4]
    )
    assert len(risks) == 4 and (np.diff(risks) >= 0).all() and risks.shape[1] > 1
    assert hg.train(frame, label="outcome", **QUICK).model.predict(frame).dtype == bool


def test_a_site_map_mends_a_frame_that_is_refused(model, tmp_path):
    new = patients(1).with_columns(pl.col("pressure") * 100)
    with pytest.raises(hg.MisfitError, match=r"the frame does not fit the model:\n  'pressure'"):
        model.predict(new)
    (tmp_path / "m.toml").write_text('[columns]\npressure = "pressure / 100"')
    np.testing.assert_allclose(
        model.predict_proba(new, map=tmp_path / "m.toml"), model.predict_proba(patients(1)), atol=1e-6
    )


FRAME = patients(0)


@pytest.mark.parametrize(
    ("data", "keywords", "error", "words"),
    [
        (FRAME, {"epsilom": 1}, TypeError, "no keyword `epsilom`; did you mean `epsilon`"),
        (
            FRAME,
            {"label": "nope"},
            hg.DataError,
            "no column 'nope' for `label`. Its columns are .*'outcome'$",
        ),
        (FRAME, {"category": "nope"}, hg.DataError, "for `category`"),
        (FRAME, {"epsilon": "1"}, ValueError, "`epsilon` takes a number, not '1'"),
        (FRAME, {"rounds": 0}, ValueError, "`rounds` must be at least 1"),
        (FRAME, {"method": "plane"}, ValueError, "`method` is one of"),
        (FRAME, {"method": "plain", "epsilon": 1}, ValueError, "`method=secure`"),
        (FRAME, {"map": {"south": "m.toml"}}, ValueError, "`map` names 'south'"),
        (FRAME[:0], {}, hg.DataError, "has no rows"),
        (FRAME.to_numpy(), {}, TypeError, "not ndarray"),
        ({}, {}, ValueError, "no table"),
        (None, {}, ValueError, "no table"),
        ({"a": FRAME, "b": FRAME}, {}, hg.DataError, "a frame is named twice"),
        ({"a": FRAME, "b": FRAME.clone()}, {"epsilon": 1}, hg.DataError, "rows in common"),
        ([FRAME, patients(1)], {"clients": 3}, ValueError, "`clients` and `site` do not apply"),
    ],
)
def test_errors_name_keywords(data, keywords, error, words):
    with pytest.raises(error, match=words) as caught:
        hg.train(data, **{"label": "outcome"} | keywords)
    assert "--" not in str(caught.value)


def test_a_notebook_shows_users_text_as_text(tmp_path):
    frames = {HOSTILE: patients(0), "south": patients(1)}
    found = hg.train({x: y.rename({"ward": HOSTILE}) for x, y in frames.items()}, label="outcome", **QUICK)
    for shown in (found, found.model):
        (tmp_path / "cell.html").write_text(shown._repr_html_())
        page = Parsed(tmp_path / "cell.html")
        assert "<script>alert(1)</script>" in page.text and "script" not in dict(page.tags)
        assert "mathjax_ignore" in page.tags[0][1]["class"]
