"""The programs in release 0.2.0's manual run unchanged."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.model.checkpoints.tensor_files import read_tensors, write_tensors
from support.exchange import gaussian
from support.file_rounds import succeeds

PROGRAMS = Path(__file__).parents[1] / "vectors" / "0.2.0" / "docs"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(page, **names):
    exec((PROGRAMS / f"{page}.txt").read_text(), names)
    return names


def test_readme():
    names = run("readme")
    assert len(names["message"]) < 2500 and np.vdot(names["mean"]["dense"], names["update"]["dense"]) > 0


def test_library():
    names = run("library")
    np.testing.assert_allclose(names["weights"]["dense"], 0.01, atol=0.005)
    assert names["client"].version == names["server"].version


def test_groups():
    np.testing.assert_allclose(run("groups")["weights"]["dense"], 1, atol=0.01)


def test_person_privacy():
    pytest.importorskip("torch")
    names = run("person-privacy")
    assert [sender.spent for sender, _ in names["members"]] == [1, 1, 1]
    assert names["model"].weight[1, 0] > names["model"].weight[0, 0]


def test_models(key):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 2))
    batches, codec = [torch.randn(64, 3) + 7], hg.Multilevel(bits=8)

    def train(model):
        model[1].bias.data = model[1].bias.data + 1

    before = model[1].bias.detach().clone()
    sender = hg.Sender(codec, to=key.public_key)
    run("models", hg=hg, model=model, codec=codec, key=key, sender=sender, train=train, batches=batches)
    np.testing.assert_allclose(model[1].bias.detach(), before + 1, atol=0.05)
    np.testing.assert_allclose(model[0].running_mean, batches[0].mean(0), atol=1e-4)


def test_training(monkeypatch):
    pytest.importorskip("torch")
    names = run("training")
    assert (names["receiver"].count, names["round_"].number) == (50, 3) and names["weights"].any()
    Path("nets.py").write_text("#" + (PROGRAMS / "training.txt").read_text().partition("# nets.py")[2])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "nets", raising=False)
    succeeds("train --model nets:wide --method plain --clients 2 --rounds 1 --out run")
    sys.modules.pop("nets", None)
    assert any(512 in tensor.shape for tensor in read_tensors(Path("run/plain.safetensors")).values())


def test_files():
    start, means = gaussian(20, 30), []
    Path("gpt").mkdir()
    Path("gpt-trained").mkdir()
    for name, step in [("model", 0), ("north", 1), ("south", 5), ("gpt/model", 0), ("gpt-trained/model", 2)]:
        write_tensors(f"{name}.safetensors", {"w": start + step})
    for name in ("city", "county"):
        write_tensors(f"{name}.safetensors", {"w": gaussian(9, 20, 30)})
    for line in (PROGRAMS / "files.txt").read_text().replace("\\\n", "").splitlines():
        if words := shlex.split(line, comments=True):
            succeeds(" ".join(words[1:]))
        if words[-2:] == ["-o", "model-2.safetensors"]:
            means.append(np.mean(read_tensors(Path(words[-1]))["w"] - start))
    # At one bit a value, the first program leaves part of the mean of 2 for a later round.
    assert 1 < means[0] < 2 and means[1:] == pytest.approx([2, 2], abs=0.01)
    assert Path("mean.safetensors").exists() and Path("gpt-2/model.safetensors").exists()
