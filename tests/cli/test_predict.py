import csv
import io
import json
import sys
from contextlib import suppress

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy.special import softmax

from hushgrad.analyses.prediction.model_file import SavedModel, load_model
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.sgd.networks.by_name import network_named
from hushgrad.cli import main
from support.cli import run
from support.idx_files import write_images
from support.tables import HEADER, customers, load, save, with_column

ROWS = customers()
TIED_MODEL = """
from torch import nn

def make(features, classes):
    model = nn.Sequential(nn.Linear(features, 4), nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, classes))
    model[2].weight = model[1].weight
    return model
"""


def saved(folder, dataset, name="mlp"):
    """Save an untrained model, and return its weights."""
    task = Classes(dataset.label, dataset.classes)
    weights = network_named(name, dataset.preprocessor.shape, task, seed=5).start
    (folder / "m.safetensors").write_bytes(
        bytes(SavedModel(weights, name, dataset.preprocessor, task, "plain"))
    )
    return weights


def chances(weights, features):
    hidden = np.maximum(features @ weights["hidden.weight"].T + weights["hidden.bias"], 0)
    return softmax(hidden @ weights["output.weight"].T + weights["output.bias"], axis=1)


def predict(folder, data, *options):
    result = run("predict", folder / "m.safetensors", data, *options)
    assert result.code == 0, result.err
    return list(csv.DictReader(io.StringIO(result.out, newline=""))), result.err


def refusal(folder, data, *options):
    result = run("predict", folder / "m.safetensors", data, *options)
    assert (result.code, result.out, result.err.count("\n")) == (1, "", 1)
    return result.err


@pytest.fixture
def table(tmp_path):
    path = save(tmp_path / "t.csv", [HEADER, *ROWS])
    saved(tmp_path, load(path))
    return path


@pytest.mark.parametrize("units", [["", "years", "", "EUR", ""], ["", "-", "", "-", ""]])
def test_a_row_of_units_gets_no_prediction(units, table, tmp_path):
    expected, _ = predict(tmp_path, table, "--keep", "id")
    answers, notes = predict(tmp_path, save(tmp_path / "new.csv", [HEADER, units, *ROWS]), "--keep", "id")
    assert answers == [row | {"line": str(int(row["line"]) + 1)} for row in expected]
    assert "Skipped line 2 as a row of units" in notes
    unmeasured = [[1, "", "management", "", "no"], *ROWS]
    assert len(predict(tmp_path, save(tmp_path / "new.csv", [HEADER, *unmeasured]))[0]) == len(unmeasured)


def test_new_rows_get_the_scores_that_they_had_in_training(tmp_path):
    dataset = load(save(tmp_path / "t.csv", [HEADER, *ROWS]), site="id")
    expected = chances(saved(tmp_path, dataset), dataset.test.features)
    rows = [ROWS[int(dataset.data.names[site]) - 1] for site in dataset.test.clients]
    # In another order and locale, and without the label.
    rows = [row[3::-1] for row in with_column(rows, 3, lambda value: str(value).replace(".", ","))]
    path = save(tmp_path / "new.csv", [["Balance ", "JOB", "age", "id"], *rows], delimiter=";")
    answers, _ = predict(tmp_path, path, "--keep", "id")
    np.testing.assert_allclose([float(row["probability_yes"]) for row in answers], expected[:, 1], atol=1e-6)
    assert [row["prediction"] for row in answers] == [dataset.classes[at] for at in expected.argmax(1)]
    assert [(row["line"], row["id"]) for row in answers] == [
        (str(n), str(r[3])) for n, r in enumerate(rows, 2)
    ]


def test_a_pipe_gets_utf_8_whatever_the_locale(table, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "cp1252"))
    with suppress(SystemExit):
        main(["predict", str(table.parent / "m.safetensors"), str(table), "--keep", "job"])
    sys.stdout.flush()
    assert "café".encode() in pipe.getvalue()


@pytest.mark.parametrize("terminal", [True, False])
def test_escapes_in_class_names_are_spelt_out_for_a_terminal_alone(tmp_path, monkeypatch, terminal):
    path = save(tmp_path / "t.csv", [["x", "y"], *([n % 7, ["no", "a\x1b[2Jb"][n % 2]] for n in range(60))])
    saved(tmp_path, load(path))
    monkeypatch.setattr(sys, "stdout", screen := io.StringIO())
    screen.isatty = lambda: terminal
    with suppress(SystemExit):
        main(["predict", str(tmp_path / "m.safetensors"), str(path)])
    assert (r"a\x1b[2Jb" in screen.getvalue(), "\x1b" in screen.getvalue()) == (terminal, not terminal)


def test_a_trained_model_predicts_from_its_folder(tmp_path):
    path = save(tmp_path / "t.csv", [HEADER, *customers(400)])
    options = ("--label", "y", "--method", "plain", "--model", "linear", "--clients", 2, "--rounds", 20)
    assert run("train", path, *options, "--out", tmp_path / "run").code == 0
    new = customers(100, seed=1)
    result = run("predict", tmp_path / "run", save(path, [HEADER, *new]), "-o", tmp_path / "out.csv")
    answers = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    right = sum(answer["prediction"] == row[4] for answer, row in zip(answers, new, strict=True))
    assert right >= 90
    assert f"Accuracy {right}.0% on the 100 rows" in result.err


def test_a_table_with_no_header_may_lose_its_label_column(tmp_path):
    rows = [[row[4], *row[1:4]] for row in ROWS]
    path = save(tmp_path / "t.csv", rows)
    saved(tmp_path, load(path, "1", reading={"no_header": True}))
    whole, _ = predict(tmp_path, path)
    assert predict(tmp_path, save(path, [row[1:] for row in rows]))[0] == whole
    assert "needs its 4 columns" in refusal(tmp_path, save(path, [row[2:] for row in rows]))


def test_one_row_with_a_gap_and_a_new_category_is_answered_and_noted(table, tmp_path):
    answers, notes = predict(tmp_path, save(table, [HEADER[:4], [1, "?", "pilot", 2.5]]))
    assert len(answers) == 1
    assert "Missing numbers in 'age'" in notes
    assert "'pilot'" in notes


def test_rows_that_do_not_fit_are_refused(table, tmp_path):
    assert "also an input" in refusal(tmp_path, table, "-o", table)
    assert "lacks the model's columns 'balance'" in refusal(tmp_path, save(table, [HEADER[:3], ROWS[0][:3]]))
    assert "line 2: 'old'" in refusal(tmp_path, save(table, [HEADER, [1, "old", "café", 2, "no"]]))


def test_users_text_is_never_a_formula(tmp_path):
    rows = with_column(ROWS, 4, {"yes": "=1+1", "no": "@SUM(A1)"}.get)
    remarks = ["+cmd|x", "-2+3", "a\r=1", "-3.5", "-"]
    path = save(tmp_path / "t.csv", [[*HEADER, "=A1"], *([*row, remarks[row[0] % 5]] for row in rows)])
    saved(tmp_path, load(path))
    answers, _ = predict(tmp_path, path, "--keep", "=A1")
    assert {row["prediction"] for row in answers} <= {"'=1+1", "'@SUM(A1)"}
    assert {row["'=A1"] for row in answers} == {"'+cmd|x", "'-2+3", "a\r=1", "-3.5", "-"}


@pytest.mark.parametrize("option", ["--label", "--site"])
def test_two_columns_for_one_role_are_refused(option, table):
    result = run("train", table, option, "job", option, "y")
    assert (result.code, result.err) == (1, f"error: {option} takes one column, not 'job' and 'y'\n")


def test_images_are_predicted_from_a_folder_or_a_file(tmp_path):
    write_images(tmp_path, "train", 60)
    write_images(tmp_path, "t10k", 7, seed=1)
    dataset = load(tmp_path, None)
    expected = chances(saved(tmp_path, dataset), dataset.test.features).argmax(1).tolist()
    for data in (tmp_path, tmp_path / "t10k-images-idx3-ubyte"):
        assert [int(row["prediction"]) for row in predict(tmp_path, data)[0]] == expected


def test_code_is_imported_only_when_the_user_names_it(table, tmp_path, monkeypatch):
    (tmp_path / "tied_model.py").write_text(TIED_MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    weights = saved(tmp_path, load(table), "tied_model:make")
    del sys.modules["tied_model"]
    assert "--model" in refusal(tmp_path, table)
    assert "tied_model" not in sys.modules
    assert len(predict(tmp_path, table, "--model", "tied_model:make")[0]) == len(ROWS)
    np.testing.assert_array_equal(load_model(tmp_path).weights["2.weight"], weights["1.weight"])
    assert "do not fit linear" in refusal(tmp_path, table, "--model", "linear")


VERSION_1 = {
    "version": 1,
    "model": "linear",
    "method": "private",
    "epsilon": 8.0,
    "recipe": {
        "classes": ["no", "yes"],
        "label": "y",
        "columns": [
            {"name": "age", "centre": 40.0, "scale": 10.0, "missing_share": 0.0},
            {"name": "job", "categories": ["café", "pilot"], "shares": [0.75, 0.25]},
        ],
        "positions": None,
        "pixels": None,
    },
}


def write_version_1(folder, metadata):
    weights = {"output.weight": torch.tensor([[0.0, 0, 0], [1, 0, 2]]), "output.bias": torch.zeros(2)}
    safetensors.torch.save_file(weights, folder / "m.safetensors", metadata)


def test_a_version_1_file_keeps_its_meaning(tmp_path):
    write_version_1(tmp_path, {"hushgrad": json.dumps(VERSION_1)})
    (answer,), _ = predict(tmp_path, save(tmp_path / "t.csv", [["age", "job"], [30, "pilot"]]))
    assert float(answer["probability_yes"]) == pytest.approx(1 / (1 + np.exp(-(-1 + 2 * 0.75))))


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "not a model saved by"),
        ({"hushgrad": "{"}, "damaged"),
        ({"hushgrad": json.dumps(VERSION_1 | {"version": 4})}, "newer hushgrad"),
        ({"hushgrad": json.dumps(VERSION_1 | {"recipe": {}})}, "damaged"),
        ({"hushgrad": json.dumps(VERSION_1).replace("10.0", "0.0")}, "damaged"),
    ],
)
def test_other_model_files_are_refused(metadata, message, table, tmp_path):
    write_version_1(tmp_path, metadata)
    assert message in refusal(tmp_path, table)
