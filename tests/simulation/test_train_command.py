import json
import re
import subprocess
import sys

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.analyses.sgd.networks.torch_modules import build_model
from hushgrad.codecs.registry import METHODS
from hushgrad.model.checkpoints.tensor_files import read_tensors
from hushgrad.transport.envelope import Envelope
from support import training_runs as runs
from support.cli import run
from support.training_runs import model, refusal, train, write_table


def test_with_no_data_every_method_learns_the_digits():
    lines = train("--rounds", 40, "--model", "linear")
    assert list(lines) == ["secure", "plain", "ternary", "multilevel", "sqsgd", "private"]
    # Chance is 0.1. The noisiest, sqsgd, scores 0.93, deviation 0.01: a false alarm is far below 1e-6.
    assert all(line["accuracy"] > 0.7 and line["auc"] > 0.9 for line in lines.values())
    assert [line["epsilon"] for line in lines.values()] == [3, None, None, None, 16_000, 16_000]
    assert all((line["clients"], line["rounds"]) == (10, 40) for line in lines.values())
    assert (
        lines["plain"]["upload_bytes"]
        > lines["plain"]["float32_bytes"]
        > 5 * lines["ternary"]["upload_bytes"]
    )


def test_per_row_clients_each_report_once_within_the_budget(tmp_path):
    table = write_table(tmp_path / "rows.csv", rows=3000)
    [line] = train(table, "--label", "y", "--clients", "per-row", "--epsilon", 8).values()
    assert (line["method"], line["epsilon"], line["updates"]) == ("private", 8, line["clients"])
    assert line["clients"] > 2000 and line["upload_bytes"] <= 200 * line["clients"]
    # They are about 0.99 and 0.94, with a long tail: the least of 17 runs were 0.88 and 0.77.
    assert line["auc"] > 0.6 and line["noisy_scores"]["accuracy"]["value"] > 0.55


@pytest.mark.parametrize(
    "options", [("--rounds", 3), ("--rounds", 7, "--cohort", 3), ("--rounds", 9, "--delta", 1e-3)]
)
def test_the_epsilon_typed_is_the_most_spent(options):
    line = train("--method", "private", "--epsilon", 0.3, *options)["private"]
    assert 0.299 < line["epsilon"] <= 0.3


def test_a_seed_fixes_the_training_but_not_the_privacy_draws(tmp_path):
    def weights(name, seed):
        methods = ("--method", "plain", "--method", "private")
        train(*methods, "--model", "linear", "--rounds", 2, "--seed", seed, "--out", tmp_path / name)
        return [(tmp_path / name / f"{method}.safetensors").read_bytes() for method in ("plain", "private")]

    first, again, other = weights("first", 1), weights("again", 1), weights("other", 2)
    assert first[0] == again[0] != other[0]
    assert first[1] != again[1]
    assert "private" in (tmp_path / "first/report.html").read_text(encoding="utf-8")


def test_a_site_that_lacks_a_class_and_a_class_of_one_row(tmp_path):
    def site_of(index, label):
        return "tiny" if index == 5 else "[red]only no" if label == "no" and index % 2 else "both"

    table = write_table(tmp_path / "rows.csv", site_of=site_of, rare=1)
    line = train(table, "--label", "y", "--site", "place", "--method", "ternary", "--rounds", 20)["ternary"]
    sites = {site["name"]: site for site in line["sites"]}
    assert line["accuracy"] > 0.9 and sites["both"]["auc"] > 0.95
    assert sites["[red]only no"]["accuracy"] > 0.8 and sites["[red]only no"]["auc"] is None
    assert sum(site["train_rows"] + site["test_rows"] for site in sites.values()) == 600


def test_the_table_goes_to_standard_output_and_progress_to_standard_error():
    result = run("train", "--method", "plain", "--method", "private", "--model", "linear", "--rounds", 2)
    rows = {line.split()[0]: line.split() for line in reversed(result.out.splitlines()) if line.strip()}
    assert rows["plain"][1].endswith("%") and "800" in rows["private"]
    assert "no meaningful guarantee" in result.out
    assert "round 1 of 2" in result.err and "round 1" not in result.out


@pytest.mark.parametrize("method", ["plain", "ternary", "multilevel"])
def test_batch_norm_statistics_are_learned_and_stay_valid(tmp_path, method):
    options = ("--model", model(runs.with_batch_norm), "--compress-download", "--rounds", 8, "--clients", 4)
    assert train("--method", method, *options, "--out", tmp_path)[method]["accuracy"] > 0.7
    variance = read_tensors(tmp_path / f"{method}.safetensors")["1.running_var"]
    assert (variance > 0).all() and (variance != 1).all()


def test_batch_norm_trains_at_clients_of_one_row(tmp_path):
    table = write_table(tmp_path / "rows.csv", rows=50)
    options = ("--model", model(runs.with_batch_norm), "--clients", 40, "--rounds", 1, "--method", "plain")
    assert train(table, "--label", "y", *options)["plain"]["updates"] == 40 + 40  # with the statistics


@pytest.mark.parametrize("options", [("--method", "plain", "--method", "private"), ("--clients", "per-row")])
def test_batch_norm_is_refused_by_name_before_any_training(tmp_path, options):
    reason = refusal("--model", model(runs.with_batch_norm), *options, "--out", tmp_path / "out")
    assert "1.running_mean" in reason and "LayerNorm" in reason
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("ternary", ("--compress-download",)),
        ("private", ()),
        ("plain", ("--clients", "per-row", "--cohort", 50)),
    ],
)
def test_frozen_and_constant_tensors_stay_and_tied_ones_are_sent_once(tmp_path, method, options):
    name = model(runs.Assorted)
    line = train("--model", name, "--method", method, "--rounds", 3, *options, "--out", tmp_path)[method]
    assert line["values"] == 24 * 24 + 24 * 10 + 10 + 1 + 1
    start, end = build_model(name, (64,), 10).state_dict(), read_tensors(tmp_path / f"{method}.safetensors")
    unchanged = {key for key in start if np.array_equal(start[key], end[key])} - {"unused.weight"}
    assert unchanged == {"base.weight", "base.bias", "shift"}
    assert np.array_equal(end["first.weight"], end["second.weight"])


@pytest.mark.parametrize("factory", [runs.for_images, runs.with_dropout])
@pytest.mark.parametrize("clients", [("--clients", 2), ("--clients", "per-row", "--cohort", 30)])
def test_a_user_s_model_gets_images_or_flat_rows_as_it_needs(factory, clients):
    line = train("--model", model(factory), "--method", "plain", "--rounds", 10, *clients)["plain"]
    assert line["accuracy"] > 0.6


def test_a_model_is_found_in_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "my_own_net.py").write_text("import torch\nmake = lambda: torch.nn.Linear(64, 10)\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert train("--model", "my_own_net:make", "--method", "plain", "--rounds", 1)["plain"]["values"] == 650


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--method", "ternary", "--epsilon", 8), "no privacy"),
        (("--epsilon", 8, "--epsilon-per-round", 1), "not both"),
        (("--epsilon", 0), "--epsilon must"),
        (("--epsilon", "nan"), "--epsilon must"),
        (("--method", "private", "--epsilon", 1e-6, "--rounds", 5), "too small"),
        (("--epsilon", 1, "--delta", 1), "--delta must"),
        (("--rounds", 0), "--rounds must"),
        (("--seed", -1), "--seed must"),
        (("--clients", "some"), "whole number or per-row"),
        (("--clients", 0), "--clients must"),
        (("--clients", 5000), "cannot share"),
        (("--clients", 3, "--site", "place"), "not both"),
        (("--clients", "per-row", "--dirichlet", 1), "--dirichlet"),
        (("--method", "plain", "--bits", 1), "--bits applies"),
        (("--method", "multilevel", "--bits", 0), "bits must"),
        (("--method", "plain", "--mask", "orthogonal"), "--method plain sends floats"),
        (("--mask", "ortho"), "choose from keystream, orthogonal"),
        (("--method", "secure", "--clients", "per-row"), "--method private suits"),
        (("--method", "secure", "--clients", 1), "for 2 to 1,000 sites"),
        (("--method", "secure", "--cohort", 3), "--cohort does not apply"),
        (("--method", "secure", "--epsilon", 1, "--bits", 1), "--bits applies"),
        (("--method", "secure", "--epsilon", 1, "--local-steps", 2), "--local-steps does not"),
        (("--method", "secure", "--epsilon", 1, "--delta", 0), "--delta above 0"),
        (("--method", "secure", "--epsilon-per-round", 1), "no privacy"),
        (("--model", "cnn"), "at least 14x14"),
        (("--model", "resnet"), "unknown model"),
        (("--model", "lenet"), "at least 12x12"),
        (("--model", "no_such_module:make"), "cannot import"),
        (("--model", "os:getcwd"), "not a torch.nn.Module"),
        (("--model", model(runs.with_wrong_output)), "does not fit"),
        (("--model", model(runs.Branching), "--clients", "per-row"), "torch.func"),
        (("--model", model(runs.Exploding), "--method", "plain"), "diverged in round 1"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_the_cause(options, cause):
    assert cause in refusal(*options)


def test_residuals_that_cannot_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr("hushgrad.simulation.methods.MAX_RESIDUAL_BYTES", 10 * 650 * 4 - 1)
    assert "residuals" in refusal("--method", "ternary", "--model", "linear", "--rounds", 2)
    assert train("--method", "ternary", "--model", "linear", "--rounds", 1)


WITHOUT_TORCH = """
import shlex, sys
class Absent:
    def find_spec(name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
from hushgrad.cli import main
for command in sys.argv[1:]:
    try:
        main(shlex.split(command))
    except SystemExit as stop:
        print("ended", stop.code or 0)
"""


def test_tables_need_no_pytorch(tmp_path):
    write_table(tmp_path / "rows.csv", rows=200)
    common = "train rows.csv --label y --rounds 3"
    commands = [
        f"{common} --model mlp --method plain --site place --out open",
        f"{common} --model linear --epsilon 3 --out private",
        f"{common} --model mlp --epsilon 3 --clients 2",
        f"{common} --clients per-row --epsilon 8",
        "predict open rows.csv",
        "predict private rows.csv",
        f"{common} --model my_own:make",
    ]
    result = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *commands], capture_output=True, text=True, cwd=tmp_path
    )
    assert re.findall(r"^ended (\d+)", result.stdout, re.M) == list("0000001"), result.stderr
    assert "train extra" in result.stderr.splitlines()[-1]


def test_without_the_extras_one_line_says_what_to_install():
    code = "import sys; sys.modules.update(torch=None, polars=None); from hushgrad.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "train"], capture_output=True, text=True)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "study extra" in line


@pytest.mark.parametrize("mask", ["keystream", "orthogonal"])
def test_every_message_takes_the_chosen_mask(monkeypatch, mask):
    masks, add = set(), hg.Receiver.add

    def recording(receiver, message, weight):
        masks.add(Envelope.parse(message).mask)
        add(receiver, message, weight)

    monkeypatch.setattr(hg.Receiver, "add", recording)
    result = run("train", "--model", "linear", "--clients", 2, "--rounds", 2, "--mask", mask, "--json")
    lines = {line["method"]: line for line in map(json.loads, result.out.splitlines())}
    assert masks == {mask} and lines["multilevel"]["accuracy"] > 0.6
    assert METHODS.keys() - lines.keys() - {"secure", "secure-dp"} == (
        {"plain"} if mask == "orthogonal" else set()
    )
    assert ("plain is left out" in result.err) == (mask == "orthogonal")


def test_notes_and_the_page_name_real_options(tmp_path):
    options = ("--label", "y", "--drop", "place", "--epsilon", 8, "--rounds", 2, "--out", tmp_path)
    notes = " ".join(train(write_table(tmp_path / "rows.csv"), *options)["secure"]["notes"])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "--drop" in notes and "`" not in notes + page
    assert all(option in page for option in ("--drop", "--method<", "--step-scale<"))
