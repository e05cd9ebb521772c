"""How far training moves a model, seen from the command line."""

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.model.checkpoints.tensor_files import read_tensors
from support.training_runs import Slope, model, train, write_table

pytestmark = pytest.mark.usefixtures("no_charts")


def distance(folder, rounds, *options):
    """How far a run goes down a slope that never levels out."""
    table, out = write_table(folder / "rows.csv", rows=100), folder / str(rounds)
    chosen = ("--model", model(Slope), "--method", "plain", "--rounds", rounds)
    train(table, "--label", "y", *chosen, *options, "--out", out)
    return read_tensors(out / "plain.safetensors")["position"].item()


def test_local_gradients_are_clipped_to_norm_1(tmp_path):
    assert distance(tmp_path, 1, "--clients", 2, "--local-steps", 2) == pytest.approx(2 * 0.3)


@pytest.mark.parametrize("clients", [2, "per-row"])
def test_the_rate_falls_linearly_to_zero(tmp_path, clients):
    one, four = (distance(tmp_path, rounds, "--clients", clients) for rounds in (1, 4))
    assert four / one == pytest.approx(1 + 0.75 + 0.5 + 0.25, rel=1e-4)


def test_a_private_update_fills_the_clipping_norm(monkeypatch):
    norms, send = [], hg.Sender.send

    def measuring(sender, update, round_):
        norms.append(np.sqrt(sum(np.square(array).sum() for array in update.values())) / round_.codec.clip)
        return send(sender, update, round_)

    monkeypatch.setattr(hg.Sender, "send", measuring)
    train("--method", "private", "--epsilon", 8, "--clients", 3, "--rounds", 2, "--local-steps", 1)
    assert norms[:6] == pytest.approx([1] * 6, rel=1e-4)
