"""A model on a GPU gives what its copy on the processor gives, and gets it back on the GPU."""

import copy

import pytest
import torch
from torch import nn

import hushgrad as hg
from support.exchange import CODECS, LOSSLESS_OR_CLOSE, each, mean_of
from support.groups import Consortium

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

GPU = "cuda"
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
each_form = pytest.mark.parametrize(
    "form", [lambda model: model, nn.Module.state_dict], ids=["module", "dict"]
)


def network(dtype, norm=nn.LayerNorm):
    """It has a large frozen layer and a tied one."""
    frozen, tied = nn.Linear(200, 100).requires_grad_(False), nn.Linear(30, 30)
    return nn.Sequential(frozen, nn.Linear(100, 30), norm(30), tied, nn.Tanh(), tied).to(GPU, dtype)


def train(model):
    model(torch.randn(8, 200).to(model[0].weight)).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()


def assert_same(found, on_processor, like):
    for name, tensor in like.items():
        assert (found[name].device, found[name].dtype) == (tensor.device, tensor.dtype)
        assert found[name].cpu().equal(on_processor[name])


@each_form
@each_dtype
@each(CODECS)
def test_a_round_of_training(codec, dtype, form, key, without_noise):
    model = network(dtype, nn.BatchNorm1d if codec.name in LOSSLESS_OR_CLOSE else nn.LayerNorm)
    before = copy.deepcopy(model)
    train(model)
    results = []
    for device in "cpu", GPU:
        trained, server = (copy.deepcopy(each).to(device) for each in (model, before))
        base = hg.copy_weights(form(server))
        mean = mean_of(codec, key, [hg.subtract(form(trained), base)], like=form(server))
        server.load_state_dict(hg.add(base, mean))
        results.append((mean, server.state_dict()))
    for on_processor, found in zip(*results, strict=True):
        assert_same(found, on_processor, model.state_dict())
    assert not server[1].weight.equal(before[1].weight)


@each_form
@each_dtype
@pytest.mark.parametrize("codec", [hg.Secure(bits=16), hg.SecureDP(epsilon=1e4, rounds=1, clip=10)], ids=str)
def test_a_secure_sum(codec, dtype, form):
    model, parties = network(dtype), Consortium(codec)
    base = hg.copy_weights(form(model))
    train(model)
    update = hg.subtract(form(model), base)
    total = parties.play(parties.open(form(model)), [update] * 3).total()
    error = 6 * codec.noise_deviation(3) if isinstance(codec, hg.SecureDP) else 1e-3
    for name, change in update.items():
        assert (total[name].device, total[name].dtype) == (change.device, dtype)
        assert torch.allclose(total[name].float(), 3 * change.float(), rtol=0.01, atol=error)


@each_dtype
def test_a_coordinator_on_the_processor_serves_a_site_on_the_gpu(dtype, key):
    model = network(dtype)
    server = copy.deepcopy(model).cpu()
    weights = hg.copy_weights(server)
    train(model)
    mean = mean_of(hg.Plain(), key, [hg.subtract(model, weights)], like=weights)
    server.load_state_dict(hg.add(weights, mean))
    torch.testing.assert_close(server.state_dict(), model.state_dict(), check_device=False)


@each_form
@each_dtype
@each(LOSSLESS_OR_CLOSE)
def test_a_download(codec, dtype, form):
    model, site, replica = network(dtype, nn.BatchNorm1d), network(dtype, nn.BatchNorm1d), hg.Replica()
    broadcaster = hg.Broadcaster(codec, form(model))
    replica.apply(broadcaster.download())
    train(model)
    broadcaster.publish(form(model))
    replica.apply(broadcaster.download(replica.version))
    site.load_state_dict({name: torch.tensor(array.astype(float)) for name, array in replica.weights.items()})
    assert_same(broadcaster.weights, site.cpu().state_dict(), model.state_dict())


@pytest.mark.parametrize("place", ["cpu", GPU])
def test_statistics_are_measured_on_batches_from_anywhere(place):
    rows = torch.randn(20, 3)
    found = hg.statistics(nn.BatchNorm1d(3).to(GPU), [rows.to(place)])
    assert torch.allclose(found["running_mean"], rows.mean(0).to(GPU), atol=1e-6)
