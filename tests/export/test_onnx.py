"""onnxruntime gives what `predict` gives."""

import json
import subprocess
import sys
import warnings

import numpy as np
import onnxruntime
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.prediction.architectures import architecture_named
from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.data.options import Reading
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.data.preprocess.hashed import HashedColumn, hashes_of
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.schema.schema import ColumnSchema
from support.cli import run
from support.studies import patients

WARDS, TOWNS = ["", "east", "west"], [f"town {number}" for number in range(80)]
# Each is a threshold of some tree. In single precision, 0.1 and its neighbours would be one number.
EDGES = [0.1, np.nextafter(0.1, 0), np.nextafter(0.1, 1), 0.0, -1.5, 2.0]
ODD = [np.nan, np.inf, -np.inf, 999.0, -99.0, 99.9, 77.0, -8.0, 40.0, 15.0, 15.1, -1e300]


def hashed(name, values, sure_share=None, **more):
    buckets = hashes_of(pl.Series(values), more.get("cased", False), 22, more.get("leading_zeros", True))
    return HashedColumn(
        name, [0.8 / len(values)] * len(values), buckets.tolist(), sure_share=sure_share, **more
    )


TABLE = Preprocessor(
    columns=(
        NumberColumn("a", 0.3, 2.0, 0.1, range=(-9, 30), plausible=(-50, 50), placeholders=((77, 77),)),
        CategoryColumn("ward", [0.1, 0.5, 0.3], WARDS),
        NumberColumn("probabilities", 0.0, 1.5),
        hashed("town", TOWNS),
    ),
    reading=Reading(missing=("-8", "not asked")),
    declared={"probabilities": ColumnSchema("number", range=(-10, 5))},
)
OTHER = Preprocessor(columns=(CategoryColumn("town", [0.5, 0.5], TOWNS[2:4]), NumberColumn("a", 1.0, 3.0)))
TASKS = {
    "two classes": Classes("y", ("no", "yes")),
    "four classes": Classes("y", ("w", "x", "y", "z")),
    "number": Number("y", 5e5, 2e5),
    "time": Time("y", FollowUp("y", "e", ("0", "1"), "1", None)),
    "competing": Time("y", FollowUp("y", "e", ("0", "1", "2"), "2", None), horizons=(3, 10)),
}


def random_forest(start, columns, random):
    nodes, sets, roots = [], [], []

    def grow(depth):
        node = dict.fromkeys(("column", "left", "right", "set"), -1) | {
            "threshold": 0.0,
            "missing_left": False,
        }
        nodes.append(
            node | {"value": random.normal(size=start["value"].shape[1]) * (random.random() < 0.7) / 5}
        )
        at = len(nodes) - 1
        if depth and random.random() < 0.85:
            column = random.integers(len(columns))
            node = {"column": column, "threshold": random.choice([*EDGES, np.inf, -np.inf])}
            if not isinstance(columns[column], NumberColumn):
                sets.append(random.random(start["sets"].shape[1]) < random.choice([0, 0.1, 0.5, 0.9, 1]))
                node["set"] = len(sets) - 1
            nodes[at] |= node | {"missing_left": random.random() < 0.5, "left": grow(depth - 1)}
            nodes[at]["right"] = grow(depth - 1)
        return at

    roots += (grow(4) for _ in range(25))
    arrays = {name: [node[name] for node in nodes] for name in nodes[0]} | {"roots": roots, "sets": sets}
    return {name: np.array(each, start[name].dtype) for name, each in arrays.items()}


def random_model(name, task, preprocessor=TABLE, **more):
    random, start = np.random.default_rng(0), architecture_named(name, preprocessor, task).start
    weights = {x: (random.normal(size=each.shape) / 3).astype(each.dtype) for x, each in start.items()}
    if name == "trees":
        weights |= random_forest(start, preprocessor.columns, random)
    return SavedModel(weights, name, preprocessor, task, "plain", **more)


def awkward_rows(count=400):
    random = np.random.default_rng(1)
    numbers = [*EDGES * 4, *random.normal(size=30), *ODD]
    return pl.DataFrame(
        {
            "a": random.choice(numbers, count),
            "ward": random.choice([*WARDS, *WARDS, "NA", " East", "new", "Not asked"], count),
            "probabilities": random.choice([*numbers, 12.5, 12.51, -17.5], count),
            "town": random.choice([*TOWNS, *TOWNS[2:4] * 9, "", "new", "TOWN  3."], count),
        }
    )


def served(path, frame):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {x.name: frame[x.name].to_numpy()[:, None] for x in session.get_inputs()})


def assert_agrees(model, frame, path):
    found = served(path, frame)
    with warnings.catch_warnings(action="ignore"):
        expected = getattr(model, "predict_proba" if hasattr(model, "classes_") else "predict")(frame)
        if hasattr(model, "classes_"):
            assert found[1].ravel().tolist() == model.predict(frame).tolist()
    assert np.ptp(expected, axis=0).min() > 0
    np.testing.assert_allclose(found[0], expected.reshape(len(frame), -1), rtol=0, atol=1e-6)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
@pytest.mark.parametrize("name", ["linear", "mlp", "trees", "tuned"])
def test_every_model_agrees_on_awkward_rows(name, task, tmp_path, monkeypatch):
    monkeypatch.setattr("hushgrad.export.trees._SETS_AT_ONCE", 40)
    added = {"share": 0.3, "plus": random_model("trees", task, OTHER, share=0.7)} if name == "tuned" else {}
    model = hg.Model(random_model("linear" if added else name, task, **added))
    model.export(tmp_path / "m.onnx", data=pl.DataFrame({"town": TOWNS, "ward": "east"}))
    assert_agrees(model, awkward_rows(), tmp_path / "m.onnx")


NAMES = ["1", "01", "0", "-3", "1.5", "1.50", "yes", "No", "a", "A", "a.", "a..", "a b", "(x+", "é", "", "."]
PIECES = [*"01,.-35aAbÉ \t\xa0\u200b", "yes", "True", "no", "NA", "(x+", "00", ".0"]


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(NAMES), min_size=1, max_size=6, unique=True),
    st.sampled_from([None, {}, {"cased": True}, {"leading_zeros": False}]),
    st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), max_size=30),
)
def test_every_spelling_is_read_as_predict_reads_it(tmp_path_factory, names, hashing, cells):
    path = tmp_path_factory.mktemp("onnx") / "m.onnx"
    if hashing is not None:
        keys = hashes_of(
            pl.Series(names), hashing.get("cased", False), 22, hashing.get("leading_zeros", True)
        )
        column = hashed("c", list(dict(zip(keys, names, strict=True)).values()), sure_share=0.0, **hashing)
    else:
        column = CategoryColumn("c", [0.01] * len(names), names)
    model = hg.Model(random_model("linear", TASKS["number"], Preprocessor(columns=(column,))))
    model.export(path, data=pl.DataFrame({"c": names, "other": 1}))
    ends = ["", ".", "..", ".0", ",00", ".000", ".0.", ",", ",.", "0", " "]
    varied = [
        f"{x}{y}{z}" for x in ("", "0", " ") for name in NAMES for y in (name, name.upper()) for z in ends
    ]
    frame = pl.DataFrame({"c": [*cells, *varied, *names * len(varied)]})
    expected = model.apply(frame).table["prediction"]
    wrong = abs(served(path, frame)[0].ravel() - expected.to_numpy()) > 1e-6
    assert frame.filter(wrong)["c"].to_list() == []


def test_a_spelling_that_cannot_be_read_gets_no_answer_until_it_is_shown(tmp_path):
    column = CategoryColumn("c", [0.3, 0.3, 0.3], ["m2", "é", "x"])
    model = hg.Model(random_model("linear", TASKS["two classes"], Preprocessor(columns=(column,))))
    frame = pl.DataFrame({"c": ["m²", "m2", "e\u0301", "ñ"]})
    model.export(tmp_path / "m.onnx")
    chances, classes = served(tmp_path / "m.onnx", frame)
    assert np.isnan(chances).any(axis=1).tolist() == [True, False, False, False] and classes[0] == ""
    model.export(tmp_path / "m.onnx", data=pl.DataFrame({"c": ["m²", "a secret"]}))
    assert_agrees(model, frame, tmp_path / "m.onnx")
    assert b"secret" not in (tmp_path / "m.onnx").read_bytes()


def test_hashed_categories_need_their_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hg.Model(random_model("linear", TASKS["number"])).save("m.safetensors")
    pl.DataFrame({"town": TOWNS[:70], "ward": "east"}).write_csv("site.csv")
    pl.DataFrame({"town": TOWNS[70:]}).write_csv("more.csv")
    command = ["export", "m.safetensors", "-o", "m.onnx"]
    assert "'town' only by their hashes" in (refused := run(*command)).err and "--data FILE" in refused.err
    assert "10 of the 80 in 'town', about 10.0% of the rows" in run(*command, "--data", "site.csv").err
    assert "typo.csv does not exist" in run(*command, "--data", "site.csv", "--data", "typo.csv").err
    assert not (tmp_path / "m.onnx").exists()
    allowed = run(*command, "--data", "site.csv", "--allow-unnamed")
    assert allowed.code == 0 and "no name, which read as new ones" in allowed.err
    assert "no name" not in run(*command, "--data", "site.csv", "--data", "more.csv").err
    assert_agrees(hg.load_model("m.safetensors"), awkward_rows(), "m.onnx")
    assert "also an input" in run(*command[:3], "site.csv", "--data", "site.csv").err


def test_derived_columns_are_inputs_that_say_so(tmp_path):
    declared = {
        "age": ColumnSchema("number", source="age / 12"),
        "bmi": ColumnSchema("number", source="kg / (m * m)"),
    }
    columns = (NumberColumn("age", 50, 10), NumberColumn("bmi", 25, 5))
    model = hg.Model(
        random_model("linear", TASKS["number"], Preprocessor(columns=columns, declared=declared))
    )
    assert "'bmi' is derived, so work it out first, as kg / (m * m)" in model.export(tmp_path / "m.onnx")[1]
    found = served(tmp_path / "m.onnx", pl.DataFrame({"age (derived)": [40.0], "bmi": [20.0]}))
    assert found[0][0] == pytest.approx(model.predict(pl.DataFrame({"age": [480], "kg": [80], "m": [2]})))


def test_other_models_are_refused(tmp_path):
    with pytest.raises(hg.DataError, match="only these models of a table"):
        hg.Model(SavedModel({}, "own:make", TABLE, TASKS["number"], "plain")).export(tmp_path / "m.onnx")


SERVER = """
import json, sys
sys.modules["hushgrad"] = sys.modules["onnx"] = None
import numpy as np, onnxruntime
session, rows = onnxruntime.InferenceSession("m.onnx"), json.load(sys.stdin)
kinds = {x.name: float if "double" in x.type else object for x in session.get_inputs()}
(found,) = session.run(["probabilities"], {x: np.array(rows[x], kind)[:, None] for x, kind in kinds.items()})
print(json.dumps([found.tolist(), session.get_modelmeta().custom_metadata_map]))
"""


def test_a_trained_model_is_served_without_hushgrad(tmp_path):
    model, new = hg.train(patients(0), label="outcome", method="plain", rounds=3).model, patients(1, 9)
    model.export(tmp_path / "m.onnx")
    rows = json.dumps(new.to_dict(as_series=False)).encode()
    done = subprocess.run(
        [sys.executable, "-c", SERVER], input=rows, cwd=tmp_path, capture_output=True, check=True
    )
    chances, about = json.loads(done.stdout)
    np.testing.assert_allclose(chances, model.predict_proba(new), atol=1e-9)
    assert json.loads(about["classes"]) == ["healthy", "unwell"]
