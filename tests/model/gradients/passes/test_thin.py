from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

import hushgrad as hg
from hushgrad.model.gradients.passes import thin
from support.gradients import assert_gradients

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")

TEXTS = [[3, 1, 4], [1], [5, 9, 2, 6, 5]]
BATCH, LABELS = {"ids": TEXTS, "attention_mask": [[1] * len(text) for text in TEXTS]}, torch.tensor([0, 1, 1])


def penalised(layers, states):
    [slope] = torch.autograd.grad(layers(states).square().sum(), states, create_graph=True)
    return layers(states) + slope.square().sum(-1, keepdim=True) * torch.tensor([1, 0])


USES = {
    "plain": lambda layers, states: layers(states),
    "strided": lambda layers, states: layers(states.mT.contiguous().mT),
    "overwritten": lambda layers, states: layers(states).mul_(2),
    "no rows": lambda layers, states: layers(states) + layers(states[:, :0]).sum(),
    "checkpointed": lambda layers, states: checkpoint(layers, states, use_reentrant=False),
    "second derivative": penalised,
}


class Text(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.use, self.table = use, nn.Embedding(10, 6)
        frozen = nn.Linear(7, 7).requires_grad_(False)
        self.layers = nn.Sequential(
            nn.Linear(6, 7), nn.Tanh(), frozen, nn.Tanh(), nn.Linear(7, 2, bias=False)
        )

    def forward(self, ids, attention_mask=None):
        return self.use(self.layers, self.table(ids)).sum(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", USES)
def test_onednn_gives_autograds_gradients_and_leaves_the_layers_as_they_were(name, dtype, monkeypatch):
    monkeypatch.setattr(thin, "_LEAST_WEIGHTS", 1)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    model = Text(USES[name]).to(dtype)
    losses = (cross_entropy(model(torch.tensor([text])), LABELS[[row]]) for row, text in enumerate(TEXTS))
    with mock.patch.object(thin._Product, "forward", wraps=thin._Product.forward) as product:
        assert_gradients(
            model, hg.person_gradients(model, cross_entropy, BATCH, LABELS, batch_size=1), losses
        )
    assert product.called == (dtype == torch.float32)
    assert not any("forward" in vars(layer) for layer in model.modules())
