"""Rounds that are opened from a PyTorch module."""

import copy
import json

import numpy as np
import pytest
import torch
from sklearn.datasets import load_wine
from torch import nn

import hushgrad as hg
from hushgrad.model.weights.arithmetic import accumulate
from hushgrad.model.weights.layout import Layout
from support.exchange import CODECS, COMPRESSORS, each, mean_of


class Zoo(nn.Module):
    """One entry of every kind but statistics."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(8, 20, bias=False)
        self.head.weight = self.embedding.weight
        self.base = nn.Linear(8, 8).requires_grad_(False)
        self.quantised = nn.Parameter(torch.ones(8).to(torch.float8_e4m3fn), requires_grad=False)
        self.register_buffer("eps", torch.tensor(1e-4))
        self.register_buffer("mask", torch.full((4, 4), -torch.inf).triu(1))
        self.register_buffer("graph", torch.eye(3).to_sparse())
        self.register_buffer("positions", torch.arange(4))

    def get_extra_state(self):
        return {"vocabulary": ["a", "b"]}

    def set_extra_state(self, state):
        assert state == self.get_extra_state()


def test_roles_are_read_from_the_module():
    layout = Layout.of(nn.Sequential(Zoo(), nn.BatchNorm1d(8)))
    assert {entry.name for entry in layout.coded} == {"0.embedding.weight", "1.weight", "1.bias"}
    assert {entry.name for entry in layout.exact} == layout.statistics == {"1.running_mean", "1.running_var"}
    assert [(entry.name, entry.source) for entry in layout.tied] == [("0.head.weight", "0.embedding.weight")]
    assert {entry.name for entry in layout.entries if entry.constant} == {"0.eps", "0.mask", "0.graph"}
    assert Layout.from_json(json.loads(layout.json)) == layout


@each(CODECS)
def test_the_recipe_moves_only_what_is_trained(codec, key):
    model = Zoo()
    base = hg.copy_weights(model)
    model.embedding.weight.data += 0.05
    new = hg.add(base, mean_of(codec, key, [hg.subtract(model, base)], like=model))
    model.load_state_dict(new)
    assert not model.head.weight.equal(base["head.weight"])
    assert model.eps == torch.tensor(1e-4) and model.mask.equal(Zoo().mask) and new["graph"].is_sparse
    for name in ("base.weight", "quantised", "positions"):
        assert new[name].data_ptr() == model.state_dict()[name].data_ptr()


def test_a_buffer_that_training_moves_is_not_dropped_silently(key):
    model = Zoo()
    base = hg.copy_weights(model)
    model.eps += 1
    update = hg.subtract(model, base)
    with pytest.raises(hg.UpdateError, match="changed the buffer 'eps'"):
        mean_of(hg.Ternary(), key, [update], like=model)
    assert mean_of(hg.Ternary(), key, [update], like=model, exact=["eps"])["eps"] == update["eps"]
    assert mean_of(hg.Ternary(), key, [update], like=model, frozen=["eps"])["eps"] == 0


def test_a_parameter_that_is_frozen_after_training_keeps_its_change():
    model = nn.Linear(3, 1)
    base = hg.copy_weights(model)
    model.bias.data += 1
    assert hg.subtract(model.requires_grad_(False), base)["bias"].item() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("as_dict", [False, True])
def test_a_frozen_quantised_layer_may_be_shared(as_dict):
    backbone = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(3, 3)))
    base, trained = (nn.Sequential(backbone, nn.Linear(3, 2)) for _ in range(2))
    update = hg.subtract(*(model.state_dict() if as_dict else model for model in (trained, base)))
    assert torch.equal(update["1.bias"], trained[1].bias - base[1].bias)
    assert [entry.name for entry in hg.Round.open(hg.Plain(), like=trained).layout.sent] == [
        "1.bias",
        "1.weight",
    ]


def test_two_views_of_one_model_are_refused():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    one_view = hg.copy_weights(model) | {"0.bias": model[0].bias.detach()}
    for trained, base in [
        (model, model),
        (model, model.state_dict()),
        (model.state_dict(), model.state_dict()),
        (model.state_dict(), arrays),
        (list(arrays.values()), list(arrays.values())),
        (model, one_view),
    ]:
        with pytest.raises(hg.UpdateError, match=r"same memory.*copy_weights"):
            hg.subtract(trained, base)


@pytest.mark.parametrize("prefix", ["module.", "_module.", "_orig_mod.", "module._orig_mod.", "net."])
def test_a_prefix_on_either_side_is_named(prefix, key):
    bare = nn.Linear(3, 2).state_dict()
    wrapped = {prefix + name: tensor.clone() for name, tensor in bare.items()}
    for first, second in (bare, wrapped), (wrapped, bare):
        for call in (hg.subtract, hg.add, lambda a, b: mean_of(hg.Plain(), key, [a], like=b)):
            with pytest.raises(hg.UpdateError, match=f"the prefix '{prefix}'"):
                call(first, second)


def test_a_wrapper_around_one_layer_is_named():
    with pytest.raises(hg.UpdateError, match=r"the prefix '_orig_mod\.'"):
        hg.subtract({"block._orig_mod.bias": np.ones(2)}, {"block.bias": np.ones(2)})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_small_steps_on_narrow_weights_add_up(dtype, key):
    model = nn.Linear(50, 1, bias=False, dtype=dtype)
    nn.init.constant_(model.weight, 0.05)
    start, step = model.weight.detach().float(), {"weight": torch.full((1, 50), 1e-5)}
    mean = mean_of(hg.Plain(), key, [step], like=model)
    wide, narrow, remainder = hg.copy_weights(model), copy.deepcopy(model.state_dict()), {}
    for _ in range(500):
        wide = hg.add(wide, mean)
        narrow, remainder = accumulate(narrow, mean, remainder)
    assert narrow["weight"].dtype == dtype
    torch.testing.assert_close(wide["weight"] - start, torch.full((1, 50), 5e-3), rtol=0.01, atol=0)
    assert narrow["weight"].equal(wide["weight"].to(dtype))


def test_statistics_are_those_of_all_rows_and_leave_the_model_alone():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.BatchNorm1d(4))
    model[0].eval()
    rows, before = torch.randn(90, 3) + 5, copy.deepcopy(model.state_dict())
    measured = hg.statistics(model, [(batch, None) for batch in rows.split(80)])
    torch.testing.assert_close(measured["2.running_mean"], model[0](rows).mean(0))
    torch.testing.assert_close(hg.statistics(model, rows)["2.running_var"], model[0](rows).var(0))
    torch.testing.assert_close(hg.statistics(model, [rows, rows[:1]]), hg.statistics(model, rows))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert ([layer.training for layer in model], model[2].momentum) == ([False, True, True], 0.1)
    with pytest.raises(hg.UpdateError, match="empty"):
        hg.statistics(model, [])


@each(COMPRESSORS | {"one bit": lambda: hg.Multilevel(bits=1)})
def test_batch_norm_on_a_raw_table_fits_the_final_weights(codec, key):
    rows, labels = map(torch.tensor, load_wine(return_X_y=True))
    rows = rows.float()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(13, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 3))
    senders, weights = [hg.Sender(codec, to=key.public_key) for _ in range(2)], hg.copy_weights(model)
    for _ in range(10):
        round_ = hg.Round.open(codec, like=model)
        receiver = hg.Receiver(round_, key)
        for client, sender in enumerate(senders):
            model.load_state_dict(weights)
            optimiser = torch.optim.Adam(model.parameters(), 0.01)
            for _ in range(10):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(rows[client::2]), labels[client::2]).backward()
                optimiser.step()
            receiver.add(sender.send(hg.subtract(model, weights), round_))
        weights = hg.add(weights, receiver.mean())
        model.load_state_dict(weights)

    round_ = hg.Round.open(codec, like=hg.statistics(model))
    receiver = hg.Receiver(round_, key)
    for client, sender in enumerate(senders):
        receiver.add(sender.send(hg.statistics(model, [rows[client::2]]), round_))
    model.load_state_dict(receiver.mean(), strict=False)
    assert (model.eval()(rows).argmax(1) == labels).float().mean() > 0.96
